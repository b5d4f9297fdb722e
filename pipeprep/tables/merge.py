"""One or more label files as one table of text."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Self

import numpy as np

from pipeprep.imaging.registry import IMAGE_SUFFIXES, split_suffix
from pipeprep.model.arrays import Array, is_text, text_array
from pipeprep.model.errors import DataError, Fault
from pipeprep.model.labels import find_column
from pipeprep.model.wording import counted
from pipeprep.tables.readers.contract import CellKind, Sheet
from pipeprep.tables.spelling import (
    has_decimal_comma,
    has_decimal_point,
    numbers_from,
    typed,
    with_decimal_points,
)


@dataclass(frozen=True)
class DecimalMarks:
    """How numbers are written in the files that have one delimiter."""

    semicolons: bool = False
    comma_columns: frozenset[str] = frozenset()  # those that certainly have decimal commas
    is_comma: bool = False  # so that the point in 1.200 may separate thousands

    @classmethod
    def of(cls, sheets: Sequence[Sheet], delimiter: str) -> Self:
        if delimiter == ",":
            return cls()
        columns: dict[str, list[str]] = {}
        for sheet in (sheet for sheet in sheets if sheet.delimiter == delimiter):
            for name in sheet.columns.keys() - {sheet.id_column}:
                columns.setdefault(name.casefold(), []).extend(sheet.columns[name])
        commas = frozenset(name for name, cells in columns.items() if has_decimal_comma(cells))
        # Spreadsheets put semicolons between cells where the comma is the decimal mark.
        semicolons = delimiter == ";"
        is_likely = semicolons and not any(map(has_decimal_point, columns.values()))
        return cls(semicolons, commas, bool(commas) or is_likely)


@dataclass
class Table:
    id_column: str
    ids: list[str]
    columns: dict[str, list[str]]  # all but the ids
    order: list[str] = field(default_factory=list)  # all, the ids among them
    sheets: Sequence[Sheet] = ()
    # For each column, how it is written in each of the sheets.
    marks: dict[str, list[DecimalMarks]] = field(default_factory=dict)
    needs_target: bool = True  # if so, a lone column beside the ids is taken for the target
    kinds: dict[str, CellKind] = field(default_factory=dict)  # where all files agree
    listed: set[str] | None = None  # the ids in the job's lists of ids, if it has any
    # Whether the job takes each row, once --where and the lists have been applied.
    chosen: Array = field(default_factory=lambda: np.zeros(0, bool))
    own: list[str] = field(default_factory=list)  # the columns that only the source has
    classes: dict[str, list[str]] = field(default_factory=dict)  # these two are as in `Sheet`
    is_target: dict[str, bool] = field(default_factory=dict)

    def where(self, row: int) -> str:
        """The file and line of a row."""
        for sheet in self.sheets:
            if row < len(sheet.lines):
                return f"{sheet.label}, {sheet.unit} {sheet.lines[row]}"
            row -= len(sheet.lines)
        return "its path"

    def fault(self, row: int, name: str) -> Fault:
        """A row, with its cell of this column and its place."""
        cell = self.columns[name][row]
        if not cell:
            return Fault(self.ids[row], self.where(row))
        shown = cell if len(cell) <= 40 else cell[:40] + "..."
        return Fault(self.ids[row], f"has {shown!r} ({self.where(row)})")

    def typed(self, name: str, like: Array | None = None) -> Array:
        cells, kind = self.columns[name], self.kinds.get(name)
        if kind in (CellKind.INTEGER, CellKind.REAL):
            return numbers_from(cells, like)
        if kind and like is None:
            return text_array(cells)
        return self.from_text(name, like)

    def comma_is_decimal(self, name: str) -> bool:
        return any(one.is_comma for one in self.marks.get(name, ()))

    def from_text(self, name: str, like: Array | None = None) -> Array:
        """Typed by its cells alone. Where files differ in their decimal mark, each has its own."""
        cells, marks = self.columns[name], self.marks.get(name, [])
        if len({one.is_comma for one in marks}) < 2:
            return typed(name, cells, self.comma_is_decimal(name), like)
        plain: list[str] = []
        for sheet, one in zip(self.sheets, marks, strict=True):
            own = cells[len(plain) : len(plain) + len(sheet.lines)]
            plain += with_decimal_points(name, own, one.is_comma)
        values = typed(name, plain, False, like)
        return text_array(cells) if is_text(values) else values


def merge(sheets: Sequence[Sheet]) -> Table:
    """The files' rows, one file after another. A column that a file lacks is blank there.

    But files that all have the same ids, and no other column in common, are put side by side.
    A list of ids beside other files only chooses among their rows.
    """
    lists = [sheet for sheet in sheets if sheet.is_list]
    table = _merged([sheet for sheet in sheets if not sheet.is_list] or lists)
    if lists:
        table.listed = _listed_ids(table, _merged(lists))
    return table


def _listed_ids(table: Table, lists: Table) -> set[str]:
    """As the table spells them, which may be with another extension or none."""
    own, names = list(map(without_extension, table.ids)), list(map(without_extension, lists.ids))
    known, chosen = set(own), set(names)
    if unknown := [row for row, name in enumerate(names) if name not in known]:
        raise DataError(
            f"{table.sheets[0].label} lacks {counted(len(unknown), 'listed id')}",
            [Fault(lists.ids[row], lists.where(row)) for row in unknown],
            "Give the table that the list belongs to, and spell the ids alike in both.",
        )
    return set(compress(table.ids, map(chosen.__contains__, own)))


def without_extension(name: str) -> str:
    stem, suffix = split_suffix(name)
    return stem if suffix in IMAGE_SUFFIXES else name


def _merged(sheets: Sequence[Sheet]) -> Table:
    files, id_column = sheets, sheets[0].id_column
    marks = {one: DecimalMarks.of(files, one) for one in {file.delimiter for file in files}}
    if widened := _side_by_side(sheets):
        sheets = [widened]
    columns: dict[str, list[str]] = {}
    rows = 0
    for sheet in sheets:
        for name, cells in sheet.columns.items():
            if name == sheet.id_column:
                name = id_column
            elif name == sheet.row_numbers:
                continue
            elif find_column(name, [id_column]):
                raise DataError(
                    f"{sheet.label} has ids in {sheet.id_column!r} and a column {name!r} too"
                )
            columns.setdefault(find_column(name, columns) or name, [""] * rows).extend(cells)
        rows += len(sheet.lines)
        for cells in columns.values():
            cells.extend([""] * (rows - len(cells)))
    order = list(columns)
    table = Table(id_column, columns.pop(id_column), columns, order, sheets)
    table.classes, table.is_target = sheets[0].classes, sheets[0].is_target
    for name in table.columns:
        twins = ((sheet, find_column(name, sheet.kinds)) for sheet in sheets)
        kind, *others = {sheet.kinds[twin] if twin else None for sheet, twin in twins}
        if kind and not others:
            table.kinds[name] = kind
        own = [marks[file.delimiter] if find_column(name, file.columns) else None for file in files]
        last = next(filter(None, reversed(own)))
        table.marks[name] = [last] if widened else [one or last for one in own]
    return table


def _side_by_side(sheets: Sequence[Sheet]) -> Sheet | None:
    """The first sheet with the columns of the others, if all have its ids and only new columns."""
    first, ids = sheets[0], sheets[0].ids
    for sheet in sheets[1:]:
        place = {name: row for row, name in enumerate(sheet.ids)}
        extra = {
            name: cells
            for name, cells in sheet.columns.items()
            if name not in (sheet.id_column, sheet.row_numbers)
        }
        same_ids = len(sheet.lines) == len(place) and place.keys() == set(ids)
        if not same_ids or not extra or any(find_column(name, first.columns) for name in extra):
            return None
        beside = {name: [cells[place[key]] for key in ids] for name, cells in extra.items()}
        first = replace(first, columns=first.columns | beside, kinds=sheet.kinds | first.kinds)
    return first
