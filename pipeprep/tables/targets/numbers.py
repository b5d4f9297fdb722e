"""Turning a target's cells into the numbers that a model learns, one function for each type.

Classes come from the whole table, so that they do not depend on which images are present.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from pipeprep.model import limits
from pipeprep.model.arrays import Array, blanks, is_text
from pipeprep.model.errors import DataError, Fault, UsageError
from pipeprep.model.labels import Target
from pipeprep.model.multi_hot import MultiHot
from pipeprep.model.wording import counted, listed, printable
from pipeprep.tables.cell_types import INTEGER, MISSING_NUMBERS, number_and_unit, typed
from pipeprep.tables.merge import Table
from pipeprep.tables.readers.contract import CellKind
from pipeprep.tables.spelling import composed, is_missing_marker
from pipeprep.tables.targets.inference import infer_type
from pipeprep.tables.targets.list_cells import classes_in, numbers_in, separator_of

_CLASS_NUMBER = re.compile(r"0|[1-9][0-9]{0,5}")
_FLAGS = {"true": "1", "false": "0"}


def encode_targets(
    table: Table, names: list[str], rows: Array, asked: str | None, like: Target | None
) -> tuple[Target, Array | MultiHot]:
    """The type is the one `asked` for, or that of `like`, or else inferred."""
    if like and len(names) != len(like.columns):
        raise UsageError(f"the --like store's target is {like}, but here it is {listed(names)}")
    for name in names:
        if table.kinds.get(name) is CellKind.NESTED:
            advice = "Flatten it, name another column with --target, or add --no-target."
            _refuse(table, name, rows, "records or nested lists for a target", advice)
    if len(names) > 1:
        if asked in ("class", "multi-label"):
            raise UsageError(
                f"a {asked} target takes one --target column, whose cells name classes"
            )
        values = np.stack([_reals(table, name, rows) for name in names], axis=1)
        return Target("columns", names, names), values
    (name,) = names
    kind = asked or (like.kind if like else infer_type(table, name))
    if kind == "class":
        return encode_classes(table, name, rows, asked is not None, like)
    if kind == "multi-label":
        return _multi_hot(table, name, rows, like)
    if kind == "vector":
        return Target("vector", names), _vectors(table, name, rows)
    if not asked and like and any("," in cell for cell in table.columns[name]):
        infer_type(table, name)  # This table may not write its commas as the other did.
    return Target("real", names), _reals(table, name, rows)


def encode_classes(
    table: Table, name: str, rows: Array, as_written: bool, like: Target | None
) -> tuple[Target, Array]:
    """A class is numbered by its place in the sorted names, but an integer keeps its value.

    With `as_written`, integers keep their values only if none is negative or very large.
    """
    known = like.classes if like else None
    cells = _class_names(table.columns[name], known or ())
    distinct = set(cells) - {""}
    integers_like = like is not None and like.kind == "class" and known is None
    # A folder's name is a number only if it is written as an integer.
    may_be_numbers = bool(table.sheets) or all(map(INTEGER.fullmatch, distinct))
    if integers_like or (not known and not as_written and may_be_numbers):
        # Integers keep their numbers even in a column that has the type of text.
        values = table.from_text(name)
        if not is_text(values):
            return _integers(table, name, rows, values, integers_like)
    _refuse_blanks(table, name, rows[[not cells[row] for row in rows.tolist()]])
    if integers_like:
        odd = rows[[not INTEGER.fullmatch(cells[row]) for row in rows.tolist()]]
        _refuse_non_integers(table, name, odd)
        return Target("class", [name]), np.array([int(cells[row]) for row in rows], np.int64)
    classes = known or _class_list(distinct)
    numbers = _numbers(table, rows, [[cells[row]] for row in rows.tolist()], classes)
    return Target("class", [name], classes), np.array(numbers, np.int64)


def _integers(
    table: Table, name: str, rows: Array, values: Array, unnamed: bool
) -> tuple[Target, Array]:
    absent = blanks(values)
    _refuse_blanks(table, name, rows[absent[rows]])
    _refuse_non_integers(table, name, rows[values[rows] != np.floor(values[rows])])
    least, most = values[~absent].min(), values[~absent].max()
    numbered = not unnamed and least >= 0 and most < limits.NUMBERED_CLASSES
    classes = list(map(str, range(int(most) + 1))) if numbered else None
    return Target("class", [name], classes), values[rows].astype(np.int64)


def _class_names(cells: list[str], known: Collection[str]) -> list[str]:
    """One spelling for each class: é as one code point, and the 2.0 of pandas as a 2."""
    distinct = set(cells)
    if not known and all(cell.endswith(".0") for cell in distinct - {""}):
        known = [cell.removesuffix(".0") for cell in distinct - {""}]
    numbers = set(known) if all(map(INTEGER.fullmatch, known)) else set()

    def spelled(cell: str) -> str:
        whole = cell.removesuffix(".0")
        return whole if whole in numbers else composed(cell)

    return list(map({cell: spelled(cell) for cell in distinct}.__getitem__, cells))


def _class_list(names: Collection[str]) -> list[str]:
    """The names, sorted. If all are numbers, every number up to the largest, so 10 is class 10."""
    if all(_CLASS_NUMBER.fullmatch(name) and int(name) < limits.NUMBERED_CLASSES for name in names):
        return list(map(str, range(max(map(int, names)) + 1)))
    return sorted(names)


def _multi_hot(
    table: Table, name: str, rows: Array, like: Target | None
) -> tuple[Target, Array | MultiHot]:
    cells = table.columns[name]
    known = like.classes if like else None
    distinct = set(cells)
    # `None` is a usual name for the class of rows that have no other.
    missing = {cell for cell in distinct - {"None", *(known or ())} if is_missing_marker(cell)}
    separator = (like and like.separator) or separator_of(distinct - missing)
    words = {cell: [] if cell in missing else classes_in(cell, separator) for cell in distinct}
    per_row = [words[cells[row]] for row in rows.tolist()]
    # In text, an empty list may be how a missing label was saved.
    no_labels = "[]" if table.kinds.get(name) is CellKind.LIST else None
    _refuse(
        table,
        name,
        rows[[not words[cells[row]] and cells[row] != no_labels for row in rows.tolist()]],
        "a blank target",
        "Give rows without a label a class, as with --fill-target none. "
        "A class called NA is written ['NA'].",
    )
    if not (known or any(words.values())):
        _refuse_blanks(table, name, rows)
    classes = known or _class_list({word for found in words.values() for word in found})
    owners = np.repeat(np.arange(len(rows)), list(map(len, per_row)))
    ones = np.unique(owners * len(classes) + _numbers(table, rows, per_row, classes))
    starts = np.searchsorted(ones, np.arange(len(rows) + 1) * len(classes))
    targets = MultiHot(ones % len(classes), starts, len(classes))
    target = Target("multi-label", [name], classes, separator)
    is_large = 4 * len(rows) * len(classes) > limits.LARGE_ARRAY_BYTES
    return target, (targets if is_large else np.asarray(targets))


def _numbers(
    table: Table, rows: Array, words: list[list[str]], classes: Sequence[str]
) -> list[int]:
    number = {name: position for position, name in enumerate(classes)}
    try:
        return [number[word] for found in words for word in found]
    except KeyError:
        unseen = [
            Fault(table.ids[row], f"has the class {word!r} ({table.where(row)})")
            for row, found in zip(rows.tolist(), words, strict=True)
            for word in found
            if word not in number
        ]
    raise DataError(
        f"{counted(len(unseen), 'label')} not among the --like store's classes",
        unseen,
        f"It has: {listed(classes)}. If this is a test set, add --no-target.",
    )


def _vectors(table: Table, name: str, rows: Array) -> Array:
    cells = [table.columns[name][row] for row in rows.tolist()]
    _refuse_blanks(table, name, rows[[cell in MISSING_NUMBERS for cell in cells]])
    parsed = {cell: numbers_in(cell) or [] for cell in set(cells)}
    lengths = np.array([len(parsed[cell]) for cell in cells])
    advice = "Write each as 0.1 0.9 or [0.1, 0.9], with decimal points."
    _refuse(table, name, rows[lengths == 0], "a target that is not a row of numbers", advice)
    usual = int(np.bincount(lengths).argmax())
    problem = f"a target that is not {counted(usual, 'number')} long, as most are"
    _refuse(table, name, rows[lengths != usual], problem, "Make them equally long.")
    return _float32(table, name, rows, np.array([parsed[cell] for cell in cells]))


def _reals(table: Table, name: str, rows: Array) -> Array:
    values = table.typed(name)
    if is_text(values):
        return _float32(table, name, rows, _quantities(table, name, rows))
    return _float32(table, name, rows, values[rows])


def _quantities(table: Table, name: str, rows: Array) -> Array:
    """Numbers from cells that in any other column stay text: True, 007, 12 500, 35% and 12 kg."""
    cells = [table.columns[name][row] for row in rows.tolist()]
    _refuse_blanks(table, name, rows[[cell in MISSING_NUMBERS for cell in cells]])
    # People tick a box with an X. Among other numbers than 0 it means something else.
    flags = {"x": "1"} if set(table.columns[name]) <= {"X", "x", "0", ""} else _FLAGS
    parts = {cell: number_and_unit(flags.get(cell.lower(), cell)) for cell in set(cells)}
    found = [part for cell in cells if (part := parts[cell])]
    advice = f"The target column {name!r} must hold numbers. Correct them."
    _refuse(table, name, rows[[not parts[cell] for cell in cells]], "text for a target", advice)
    unit = Counter(unit for _, unit in found).most_common(1)[0][0]
    odd = rows[[other != unit for _, other in found]]
    _refuse(table, name, odd, "a target in another unit than the others", "Correct them.")
    values = typed(name, [number for number, _ in found], table.comma_is_decimal(name))
    if is_text(values):
        raise DataError(
            f"the numbers in the target column {name!r} are not all written in one way",
            advice="Save the table with decimal points and no thousands separator.",
        )
    return values / 100 if unit == "%" else values


def _float32(table: Table, name: str, rows: Array, values: Array) -> Array:
    with np.errstate(over="ignore"):
        reals: Array = values.astype(np.float32)
    by_row = reals.reshape(len(rows), -1)
    _refuse_blanks(table, name, rows[np.isnan(by_row).any(axis=1)])
    too_large = rows[np.isinf(by_row).any(axis=1)]
    _refuse(table, name, too_large, "a target too large for float32", f"Rescale {printable(name)}.")
    return reals


def _refuse_blanks(table: Table, name: str, rows: Array) -> None:
    advice = (
        f"Fill in {printable(name)}, give blanks a value with --fill-target, or leave the rows out "
        f"with --where '{printable(name)}!='."
    )
    _refuse(table, name, rows, "a blank target", advice)


def _refuse_non_integers(table: Table, name: str, rows: Array) -> None:
    advice = "The --like store's targets are integers."
    _refuse(table, name, rows, "a target that is no integer", advice)


def _refuse(table: Table, name: str, rows: Array, problem: str, advice: str) -> None:
    if len(rows):
        faults = [table.fault(row, name) for row in rows.tolist()]
        raise DataError(f"{counted(len(rows), 'row')} with {problem}", faults, advice)
