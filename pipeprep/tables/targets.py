"""Choosing the target columns, and turning their cells into numbers a model can learn."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from pipeprep.config.settings import TableSettings
from pipeprep.model.arrays import Array, blanks, check_stored_size, is_text
from pipeprep.model.errors import DataError, Fault, UsageError
from pipeprep.model.labels import FOLD, Target, find_column, named_column
from pipeprep.model.wording import counted, listed
from pipeprep.tables.cell_types import INTEGER
from pipeprep.tables.join import TARGET_NAMES
from pipeprep.tables.merge import Table

_LISTED_INTEGERS = re.compile(r"[0-9]+( +[0-9]+)*")
_TWO_CLASSES = re.compile(r"[0-9]+,(0|[1-9][0-9]*)")
# No list of classes has a sign, grouped thousands, a leading zero or one class twice.
_ONE_NUMBER = re.compile(r".*[^0-9].*,.*|[0-9]+,0[0-9]+|([0-9]+),\1")
_SPACED_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}( [0-9]{3})+")
# Larger integers are quantities or codes; a list that named each number up to them would be absurd.
_MOST_CLASSES = 2**18


def choose_columns(table: Table, settings: TableSettings, like: Target | None) -> list[str]:
    if settings.target:
        given = [named_column(name, table.columns, "--target") for name in settings.target]
        in_order = list(
            filter(None, (find_column(name, given) for name in (like.columns if like else ())))
        )
        return in_order if len(in_order) == len(given) else given
    if like:
        inherited = [find_column(name, table.columns) for name in like.columns]
        if all(inherited):
            return list(filter(None, inherited))
        if like.columns[0].casefold() not in TARGET_NAMES:
            return []
    named = [name for name in table.columns if name.casefold() in TARGET_NAMES]
    if len(named) > 1:
        raise UsageError(f"the target could be any of {listed(named)}; say which with --target")
    if named or like:
        return named
    not_targets = (FOLD, (settings.group or "").casefold())
    others = [name for name in table.columns if name.casefold() not in not_targets]
    return others if len(others) == 1 else []


def encode_targets(
    table: Table, names: list[str], rows: Array, multi_label: bool | None, like: Target | None
) -> tuple[Target, Array]:
    """Classes come from the whole table, so that they do not depend on which images are present.

    `multi_label` is None where a cell is one class whatever it looks like: a folder's name.
    """
    if like and len(names) != len(like.columns):
        raise UsageError(f"the --like store's target is {like}, but here it is {listed(names)}")
    if len(names) > 1:
        if multi_label:
            raise UsageError("--multi-label takes one --target column, whose cells list classes")
        values = np.stack([_real_values(table, name, rows) for name in names], axis=1)
        return Target("columns", names, names), values
    (name,) = names
    cells = _class_names(table.columns[name], like)
    distinct = [cell for cell in dict.fromkeys(cells) if cell]
    separator = _separator(distinct, multi_label, like)
    if separator:
        return _multi_hot(table, name, cells, rows, separator, like)
    names_only = multi_label is None and not all(map(INTEGER.fullmatch, distinct))
    present = None if like or names_only else table.typed(name)
    if (like and like.kind == "real") or (present is not None and _is_real(present, distinct)):
        _refuse_commas(table, name, distinct)
        return Target("real", names), _real_values(table, name, rows)
    absent = blanks(present) if present is not None else np.array([not cell for cell in cells])
    _refuse_rows(
        table, rows[absent[rows]], "a blank target", f"Fill in {name}, or remove the rows."
    )
    if present is not None and not is_text(present):
        integers = present[~absent].astype(np.int64)
        numbered = integers.min() >= 0 and integers.max() < _MOST_CLASSES
        classes = list(map(str, range(integers.max() + 1))) if numbered else None
        return Target("class", names, classes), present[rows].astype(np.int64)
    if like and like.classes is None:
        odd = [row for row in rows.tolist() if not INTEGER.fullmatch(cells[row])]
        _refuse_rows(table, np.array(odd), "a target that is no integer", "")
        return Target("class", names), np.array([int(cells[row]) for row in rows], np.int64)
    if multi_label is not None and not like:
        _refuse_text_among_reals(table, cells, distinct)
    classes = like.classes if like and like.classes else sorted(distinct)
    numbers = _numbers(table, rows, [[cells[row]] for row in rows.tolist()], classes)
    return Target("class", names, classes), np.array(numbers, np.int64)


def _class_names(cells: list[str], like: Target | None) -> list[str]:
    """One spelling for each class: é as one code point, and the 2.0 of pandas as a known 2."""
    known = set((like and like.classes) or ())

    def spelled(cell: str) -> str:
        whole = cell.removesuffix(".0")
        return whole if whole in known and cell not in known else unicodedata.normalize("NFC", cell)

    return list(map({cell: spelled(cell) for cell in set(cells)}.__getitem__, cells))


def _words(cell: str, separator: str) -> list[str]:
    as_list = cell.startswith("[") and cell.endswith("]")  # as pandas saves a column of lists
    pieces = (cell[1:-1] if as_list else cell).split(separator)
    return list(filter(None, (piece.strip(" '\"" if as_list else None) for piece in pieces)))


def _refuse_text_among_reals(table: Table, cells: list[str], distinct: list[str]) -> None:
    """One stray word would otherwise make a class of every value."""
    words = {cell for cell in distinct if not re.fullmatch(r"-?[0-9]+([.,][0-9]+)?", cell)}
    fractions = sum(not cell.lstrip("-").isdigit() for cell in set(distinct) - words)
    if fractions > 2 * len(words):
        rows = np.flatnonzero([cell in words for cell in cells])
        _refuse_rows(
            table, rows, "text for a target that is otherwise real numbers", "Correct them."
        )


def _is_real(values: Array, distinct: list[str]) -> bool:
    """Integers with gaps are floats too, but were not written as such."""
    written_as_real = any(re.search("[.,eE]|inf", cell) for cell in distinct if cell != "None")
    return values.dtype.kind == "f" and written_as_real


def _separator(cells: list[str], asked: bool | None, like: Target | None) -> str | None:
    if like and like.kind != "multi-label" and not asked:
        return None
    if like and like.separator:
        return like.separator
    if asked is None:
        return None
    if asked:
        return next((mark for mark in "|;," if any(mark in cell for cell in cells)), " ")
    if any("|" in cell for cell in cells):
        return "|"
    spaced = [cell for cell in cells if " " in cell]
    if not spaced or not all(map(_LISTED_INTEGERS.fullmatch, cells)):
        return None
    if all(map(_SPACED_THOUSANDS.fullmatch, spaced)):
        raise DataError(
            f"the target {spaced[0]!r} could be one number or a list of classes",
            advice="Add --multi-label for classes, or save the numbers without spaces.",
        )
    return " "


def _multi_hot(
    table: Table, name: str, cells: list[str], rows: Array, separator: str, like: Target | None
) -> tuple[Target, Array]:
    words = {cell: _words(cell, separator) for cell in set(cells)}
    per_row = [words[cells[row]] for row in rows.tolist()]
    empty = rows[[not found for found in per_row]]
    _refuse_rows(table, empty, "a blank target", "Give rows without a label a class such as none.")
    classes = sorted({word for found in words.values() for word in found})
    if like and like.classes:
        classes = like.classes
    elif all(
        word.isdigit() and INTEGER.fullmatch(word) and int(word) < _MOST_CLASSES for word in classes
    ):
        classes = list(map(str, range(max(map(int, classes)) + 1)))
    check_stored_size(4 * len(rows) * len(classes))
    targets = np.zeros((len(rows), len(classes)), np.float32)
    owners = np.repeat(np.arange(len(rows)), list(map(len, per_row)))
    targets[owners, _numbers(table, rows, per_row, classes)] = 1
    return Target("multi-label", [name], classes, separator), targets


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


def _real_values(table: Table, name: str, rows: Array) -> Array:
    values = table.typed(name)
    if is_text(values):
        flags = {"true": 1.0, "false": 0.0, "": np.nan}
        cells = [cell.lower() for cell in table.columns[name]]
        if not flags.keys() >= set(cells):
            raise DataError(f"the target column {name!r} must hold numbers, and holds text")
        values = np.array([flags[cell] for cell in cells])
    with np.errstate(over="ignore"):
        reals: Array = values[rows].astype(np.float32)
    _refuse_rows(
        table, rows[np.isnan(reals)], "a blank target", f"Fill in {name}, or remove the rows."
    )
    _refuse_rows(table, rows[np.isinf(reals)], "a target too large for float32", f"Rescale {name}.")
    return reals


def _refuse_commas(table: Table, name: str, cells: list[str]) -> None:
    """`1,2` is as likely two classes as a number, unless the table shows that it writes them so."""
    if table.decimal_commas - {name} or any(sheet.delimiter == ";" for sheet in table.sheets):
        return
    unclear = next(filter(_TWO_CLASSES.fullmatch, cells), None)
    if unclear and not (table.decimal_commas and any(map(_ONE_NUMBER.fullmatch, cells))):
        raise DataError(
            f"the target {unclear!r} in column {name!r} could be one number or two classes",
            advice="Add --multi-label for classes, or save the table with decimal points.",
        )


def _refuse_rows(table: Table, rows: Array, problem: str, advice: str) -> None:
    if len(rows):
        faults = [Fault(table.ids[row], table.where(row)) for row in rows.tolist()]
        raise DataError(f"{counted(len(rows), 'row')} with {problem}", faults, advice)
