"""Turning a target's cells into the numbers that a model learns, one method for each type.

Classes come from the whole table, so that they do not depend on which images are present.
"""

import re
import statistics
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pipeprep.model import limits
from pipeprep.model.arrays import Array, is_text
from pipeprep.model.errors import DataError, Fault, UsageError
from pipeprep.model.labels import Target
from pipeprep.model.multi_hot import MultiHot
from pipeprep.model.wording import counted, listed, printable
from pipeprep.tables.merge import Table
from pipeprep.tables.readers.contract import CellKind
from pipeprep.tables.spelling import (
    INTEGER,
    MISSING_NUMBERS,
    composed,
    is_missing_marker,
    number_and_unit,
    typed,
)
from pipeprep.tables.targets.inference import infer_type
from pipeprep.tables.targets.list_cells import classes_in, numbers_in, separator_of

_CLASS_NUMBER = re.compile(r"0|[1-9][0-9]{0,5}")
_FLAGS = {"true": "1", "false": "0"}
_ONE_TARGET = (
    "If several columns hold classes, give one as --target. The store keeps the others, and "
    '"Train two class heads" in docs/how-to.md shows how to learn them too.'
)
_NO_INTEGER = ("a target that is no integer", "The --like store's targets are integers.")


def encode_targets(
    table: Table, names: list[str], rows: Array, asked: str | None, like: Target | None
) -> tuple[Target, Array | MultiHot]:
    """The type is the one `asked` for, or that of `like`, or else inferred."""
    if like and len(names) != len(like.columns):
        raise UsageError(f"the --like store's target is {like}, but here it is {listed(names)}")
    columns = [TargetColumn(table, name, rows, len(names) > 1) for name in names]
    for column in columns:
        if table.kinds.get(column.name) is CellKind.NESTED:
            advice = "Flatten it, name another column with --target, or add --no-target."
            column.refuse([True] * len(rows), "records or nested lists for a target", advice)
    if len(names) > 1 and asked in ("class", "multi-label"):
        raise UsageError(
            f"a {asked} target takes one column as --target, whose cells name classes",
            advice=_ONE_TARGET,
        )
    if len(names) > 1:
        return Target("columns", names, names), np.stack([one.reals() for one in columns], axis=1)
    (column,) = columns
    if not like and column.name in table.classes:
        like = column.as_declared()
    kind = asked or (like.kind if like else infer_type(table, column.name))
    if kind == "class":
        return column.classes(asked is not None, like)
    if kind == "multi-label":
        return column.multi_hot(like)
    if kind == "vector":
        return Target("vector", names), column.vectors()
    if not asked and like and any("," in cell for cell in table.columns[column.name]):
        infer_type(table, column.name)  # This table may not write its commas as the other did.
    return Target("real", names), column.reals()


@dataclass
class TargetColumn:
    table: Table
    name: str
    rows: Array  # those that need a target
    is_one_of_several: bool = False

    def as_declared(self) -> Target:
        """Its source has numbered its classes. Any of --fill-target comes after those."""
        cells, separator = set(self.table.columns[self.name]) - {""}, None
        if self.table.kinds.get(self.name) is CellKind.LIST:
            separator = separator_of(cells)
            cells = {name for cell in cells for name in classes_in(cell, separator)}
        classes = list(dict.fromkeys([*self.table.classes[self.name], *sorted(cells)]))
        return Target("multi-label" if separator else "class", [self.name], classes, separator)

    def classes(self, as_written: bool, like: Target | None) -> tuple[Target, Array]:
        """A class is numbered by its place in the sorted names, but an integer keeps its value.

        With `as_written`, integers keep their values only if none is negative or very large.
        """
        known = like.classes if like else None
        names = _class_names(self.table.columns[self.name], known or ())
        distinct = set(names) - {""}
        integers_like = like is not None and like.kind == "class" and known is None
        # A folder's name is a number only if it is written as an integer.
        may_be_numbers = bool(self.table.sheets) or all(map(INTEGER.fullmatch, distinct))
        if integers_like or (not known and not as_written and may_be_numbers):
            # Integers keep their numbers even in a column that has the type of text.
            values = self.table.from_text(self.name)
            if not is_text(values):
                return self._integers(values, integers_like)
        cells = [names[row] for row in self.rows.tolist()]
        self._refuse_blanks([not cell for cell in cells])
        if integers_like:
            self.refuse([not INTEGER.fullmatch(cell) for cell in cells], *_NO_INTEGER)
            return Target("class", [self.name]), np.array(list(map(int, cells)), np.int64)
        classes = known or _class_list(distinct)
        numbers = self._numbers([[cell] for cell in cells], classes)
        return Target("class", [self.name], classes), np.array(numbers, np.int64)

    def multi_hot(self, like: Target | None) -> tuple[Target, Array | MultiHot]:
        known = like.classes if like else None
        distinct, cells = set(self.table.columns[self.name]), self._cells()
        # `None` is a usual name for the class of rows that have no other.
        missing = set(filter(is_missing_marker, distinct - {"None", *(known or ())}))
        separator = (like and like.separator) or separator_of(distinct - missing)
        words = {cell: [] if cell in missing else classes_in(cell, separator) for cell in distinct}
        # In text, an empty list may be how a missing label was saved.
        no_labels = "[]" if self.table.kinds.get(self.name) is CellKind.LIST else None
        self.refuse(
            [not words[cell] and cell != no_labels for cell in cells],
            "a blank target",
            "Give rows without a label a class, as with --fill-target none. "
            "A class called NA is written ['NA'].",
        )
        if not (known or any(words.values())):
            self._refuse_blanks([True] * len(cells))
        classes = known or _class_list({word for found in words.values() for word in found})
        per_row = [words[cell] for cell in cells]
        owners = np.repeat(np.arange(len(cells)), list(map(len, per_row)))
        ones = np.unique(owners * len(classes) + self._numbers(per_row, classes))
        starts = np.searchsorted(ones, np.arange(len(cells) + 1) * len(classes))
        targets = MultiHot(ones % len(classes), starts, len(classes))
        target = Target("multi-label", [self.name], classes, separator)
        is_large = 4 * len(cells) * len(classes) > limits.LARGE_ARRAY_BYTES
        return target, (targets if is_large else np.asarray(targets))

    def vectors(self) -> Array:
        cells = self._cells()
        self._refuse_blanks([cell in MISSING_NUMBERS for cell in cells])
        parsed = {cell: numbers_in(cell) or [] for cell in set(cells)}
        lengths = np.array([len(parsed[cell]) for cell in cells])
        advice = "Write each as 0.1 0.9 or [0.1, 0.9], with decimal points."
        self.refuse(lengths == 0, "a target that is not a row of numbers", advice)
        usual = int(np.bincount(lengths).argmax())
        problem = f"a target that is not {counted(usual, 'number')} long, as most are"
        self.refuse(lengths != usual, problem, "Make them equally long.")
        return self._float32(np.array([parsed[cell] for cell in cells]))

    def reals(self) -> Array:
        values = self.table.typed(self.name)
        return self._float32(self._quantities() if is_text(values) else values[self.rows])

    def refuse(self, is_wrong: ArrayLike, problem: str, advice: str) -> None:
        if rows := self.rows[np.flatnonzero(is_wrong)].tolist():
            faults = [self.table.fault(row, self.name) for row in rows]
            raise DataError(f"{counted(len(rows), 'row')} with {problem}", faults, advice)

    def _refuse_blanks(self, is_blank: ArrayLike) -> None:
        advice = (
            f"Fill in {printable(self.name)}, give blanks a value with --fill-target, or leave the "
            f"rows out with --where '{printable(self.name)}!='."
        )
        self.refuse(is_blank, "a blank target", advice)

    def _cells(self) -> list[str]:
        return list(map(self.table.columns[self.name].__getitem__, self.rows.tolist()))

    def _integers(self, values: Array, unnamed: bool) -> tuple[Target, Array]:
        own, most = values[self.rows], np.nanmax(values, initial=0)
        self._refuse_blanks(np.isnan(own))
        self.refuse(own != np.floor(own), *_NO_INTEGER)
        numbered = not unnamed and np.nanmin(values) >= 0 and most < limits.NUMBERED_CLASSES
        classes = list(map(str, range(int(most) + 1))) if numbered else None
        return Target("class", [self.name], classes), own.astype(np.int64)

    def _numbers(self, words: list[list[str]], classes: Sequence[str]) -> list[int]:
        number = {name: position for position, name in enumerate(classes)}
        with suppress(KeyError):
            return [number[word] for found in words for word in found]
        unseen = [
            Fault(self.table.ids[row], f"has the class {word!r} ({self.table.where(row)})")
            for row, found in zip(self.rows.tolist(), words, strict=True)
            for word in found
            if word not in number
        ]
        raise DataError(
            f"{counted(len(unseen), 'label')} not among the --like store's classes",
            unseen,
            f"It has: {listed(classes)}. If this is a test set, add --no-target.",
        )

    def _quantities(self) -> Array:
        """Numbers from cells that in other columns stay text: True, 007, 12 500, 35% and 12 kg."""
        cells = self._cells()
        self._refuse_blanks([cell in MISSING_NUMBERS for cell in cells])
        # People tick a box with an X. Among other numbers than 0 it means something else.
        flags = {"x": "1"} if set(self.table.columns[self.name]) <= {"X", "x", "0", ""} else _FLAGS
        parts = {cell: number_and_unit(flags.get(cell.lower(), cell)) for cell in set(cells)}
        advice = f"The target column {self.name!r} must hold numbers. Correct them."
        advice += f"\n{_ONE_TARGET}" * self.is_one_of_several
        self.refuse([not parts[cell] for cell in cells], "text for a target", advice)
        numbers, units = zip(*filter(None, map(parts.get, cells)), strict=True)
        unit = statistics.mode(units)
        differs = [other != unit for other in units]
        self.refuse(differs, "a target in another unit than the others", "Correct them.")
        values = typed(self.name, numbers, self.table.comma_is_decimal(self.name))
        if is_text(values):
            raise DataError(
                f"the numbers in the target column {self.name!r} are not all written in one way",
                advice="Save the table with decimal points and no thousands separator.",
            )
        return values / 100 if unit == "%" else values

    def _float32(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            reals: Array = values.astype(np.float32)
        by_row = reals.reshape(len(self.rows), -1)
        self._refuse_blanks(np.isnan(by_row).any(axis=1))
        advice = f"Rescale {printable(self.name)}."
        self.refuse(np.isinf(by_row).any(axis=1), "a target too large for float32", advice)
        return reals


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
