"""A table with a row for each box. A row whose numbers are blank says that its image has none."""

import ast
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pipeprep.fields.boxes.annotations import Annotations, numbered
from pipeprep.fields.boxes.edges import as_edges
from pipeprep.model.arrays import Array, is_text
from pipeprep.model.errors import DataError, Fault, UsageError
from pipeprep.model.labels import find_column, named_column
from pipeprep.model.wording import counted, listed, printable
from pipeprep.tables.merge import Table
from pipeprep.tables.readers.contract import Sheet
from pipeprep.tables.readers.values import typed_sheet
from pipeprep.tables.rows.options import chosen_rows, column_of
from pipeprep.tables.spelling import MISSING_NUMBERS

NO_CLASS = "none"
_PLACES = {"xmin ymin": "xywh", "left top": "xywh", "x1 y1": "xywh", "x0 y0": "xywh", "x y": None}
_PLACES |= dict.fromkeys(
    ["cx cy", "xc yc", "xcenter ycenter", "centerx centery", "xcentre ycentre"], "cxcywh"
)
# Names of columns, and the format that they say. Corners come first, since beside them a width is
# the image's. The third and fourth corner give a polygon's table two readings.
_CORNERS = ["xmin ymin xmax ymax", "minx miny maxx maxy", "left top right bottom", "x0 y0 x1 y1"]
_READINGS: list[dict[str, str | None]] = [
    dict.fromkeys([*_CORNERS, "x1 y1 x2 y2", "x3 y3 x4 y4"], "xyxy"),
    {f"{xy} {wh}": said for xy, said in _PLACES.items() for wh in ("w h", "width height")},
    dict.fromkeys(["bbox", "box", "boundingbox"]),
]
_CLASS_NAME = re.compile(r"(class|label|target|category)(id|name)?|cls")


class BoxColumns(NamedTuple):
    numbers: list[str]  # four, or one
    box_format: str
    classes: str | None

    @property
    def names(self) -> list[str]:
        return [*self.numbers, *filter(None, [self.classes])]


def with_box_columns(
    written: Sheet, given: tuple[str, ...], box_format: str | None, box_class: str | None
) -> tuple[Sheet, BoxColumns]:
    """The sheet with a row for each box, and its columns by the options or by their names."""
    sheet = _unnested(written, given)
    # The column that held the records may be named in place of their keys.
    gone = [name for name in written.columns if name not in sheet.columns]
    given = () if len(given) == 1 and find_column(given[0], gone) else given
    named = [named_column(name, sheet.columns, "--box-columns") for name in given]
    if len(named) not in (0, 1, 4) or len(set(named)) < len(named):
        raise UsageError("--box-columns takes four columns, or one with four numbers in each cell")
    found = _readings(named or list(sheet.columns))
    if not named and len(found) != 1:
        either = " or ".join(printable(",".join(columns)) for columns, _ in found)
        raise DataError(
            f"{sheet.label}: "
            + (f"the boxes could be {either}" if found else "no boxes are named"),
            advice="Say which columns hold them, as in --box-columns xmin,ymin,xmax,ymax. "
            f"Columns: {listed(sheet.columns, 30)}",
        )
    numbers, said = found[0] if found and len(named) in (0, len(found[0][0])) else (named, None)
    if not (chosen := box_format or said):
        first = " ".join(sheet.columns[name][0] for name in numbers)
        raise DataError(
            f"{sheet.label}: the names {listed(numbers)} do not say what a box's numbers mean",
            [Fault(f"{sheet.unit} {sheet.lines[0]}", f"has {first or 'blanks'}")],
            "Add --box-format xyxy for two corners, xywh for the top left corner and the size, or "
            "cxcywh for the centre and the size. Check with `pipeprep info --preview`.",
        )
    classes = _class_column(sheet, box_class)
    if gone and not box_class and classes in written.columns:  # It may be the image's label.
        raise _which_class(sheet, [str(classes)])
    return sheet, BoxColumns(numbers, chosen, classes)


def _plain(name: str) -> str:
    return re.sub(r"^b?box(?=.)|[\W_]", "", name.casefold())


def _readings(columns: list[str]) -> list[tuple[list[str], str | None]]:
    by_name = {_plain(name): name for name in columns}
    for readings in _READINGS:
        found = [
            ([by_name[word] for word in words.split()], said)
            for words, said in readings.items()
            if by_name.keys() >= set(words.split())
        ]
        if found:
            return found
    return []


def _class_column(sheet: Sheet, given: str | None) -> str | None:
    if given:
        is_none = given.lower() == NO_CLASS and not find_column(given, sheet.columns)
        return None if is_none else named_column(given, sheet.columns, "--box-class")
    found = [name for name in sheet.columns if _CLASS_NAME.fullmatch(_plain(name))]
    if len(found) > 1:
        raise _which_class(sheet, found)
    return found[0] if found else None


def _which_class(sheet: Sheet, columns: list[str]) -> DataError:
    return DataError(
        f"{sheet.label}: the boxes' classes may be in {' or '.join(map(printable, columns))}",
        [Fault(name, f"has {listed(dict.fromkeys(sheet.columns[name]), 4)}") for name in columns],
        f"Say which with --box-class, or give --box-class {NO_CLASS} for one class.",
    )


def read_table(
    table: Table, columns: BoxColumns, class_is_given: bool, where: Sequence[str]
) -> Annotations:
    """The classes come from all rows, so that each choice by `where` numbers them alike."""
    places = {name: place for place, name in enumerate(dict.fromkeys(table.ids))}
    owners = np.array([places[name] for name in table.ids])
    numbers = np.column_stack([_numbers(table, name, columns) for name in columns.numbers])
    has_box = ~np.isnan(numbers).all(axis=1)
    for name, own in zip(columns.numbers, numbers.T, strict=False):
        _refuse(table, has_box & ~np.isfinite(own), name, "only part of a box")
    names, edges = ["0"] * len(owners), as_edges(numbers, columns.box_format)
    if columns.classes:
        # pandas writes 7 as 7.0 in a column that has a blank.
        names = [re.sub(r"^(\d+)\.0+$", r"\1", cell) for cell in table.columns[columns.classes]]
        _refuse(table, has_box & (np.array(names) == ""), columns.classes, "a box and no class")
    elif not class_is_given and (doubtful := _possible_classes(table, columns, edges, has_box)):
        raise _which_class(table.sheets[0], doubtful)
    label = table.sheets[0].label
    classes, class_of = numbered(label, [names[row] for row in np.flatnonzero(has_box)])
    sizes = _stated_sizes(table, owners, edges, columns)
    chosen = chosen_rows(table, [one for one in where if find_column(column_of(one), table.order)])
    boxes = owners[has_box & chosen], numbers[has_box & chosen], class_of[chosen[has_box]]
    return Annotations(label, list(places), sizes, classes, columns.box_format, *boxes)


def _refuse(table: Table, is_bad: Array, column: str, what: str) -> None:
    if len(rows := np.flatnonzero(is_bad).tolist()):
        raise DataError(
            f"{counted(len(rows), 'row')} with {what}, in the column {printable(column)}",
            [table.fault(row, column) for row in rows],
            "Correct them. For an image with no box, leave all four numbers blank.",
        )


def _numbers(table: Table, name: str, columns: BoxColumns) -> Array:
    """A column's one number in each row, or its four. Blanks are NaN."""
    count = 4 // len(columns.numbers)
    if count == 1 and not is_text(values := table.typed(name)):
        return values.astype(float)
    rows = [_in_cell(cell, count) for cell in table.columns[name]]
    wanted = "four numbers" if count == 4 else "a number"
    _refuse(table, np.array([row is None for row in rows]), name, f"something else than {wanted}")
    return np.array(rows)


def _in_cell(cell: str, count: int) -> list[float] | None:
    if cell in MISSING_NUMBERS or not (words := re.findall(r"[^\s,;()\[\]]+", cell)):
        return [np.nan] * count
    try:
        numbers = list(map(float, words))
    except ValueError:
        return None
    return numbers if len(numbers) == count and np.isfinite(numbers).all() else None


def _possible_classes(table: Table, columns: BoxColumns, edges: Array, has_box: Array) -> list[str]:
    """Columns of names or whole numbers that repeat, and differ among the boxes of an image."""
    found, rows = [], np.flatnonzero(has_box).tolist()
    for name, cells in table.columns.items():
        pairs = {(table.ids[row], cells[row]) for row in rows}
        differs = len(pairs) > len({image for image, _ in pairs})
        repeats = len({cell for _, cell in pairs}) < len(rows)
        if name not in columns.numbers and differs and repeats:
            values = table.typed(name)[has_box]
            if is_text(values) or not ((values % 1).any() or _measures(values, edges[has_box])):
                found.append(name)
    return found


def _measures(values: Array, edges: Array) -> bool:
    """Whether the values only say the boxes' edges, centres, sides or areas again."""
    sides = edges[:, 2:] - edges[:, :2]
    measures = np.column_stack([edges, edges[:, :2] + sides / 2, sides, sides.prod(axis=1)])
    return bool((np.abs(measures - values[:, None]) <= 1).all(axis=0).any())


def _stated_sizes(table: Table, owners: Array, edges: Array, columns: BoxColumns) -> Array:
    """Of each image. A width and height that are those of the boxes state nothing."""
    others = {_plain(name): name for name in table.columns if name not in columns.numbers}
    sizes = np.zeros((owners.max() + 1, 2))
    for prefix in ("", "img", "image"):
        if all(prefix + side in others for side in ("height", "width")):
            sides = [table.typed(others[prefix + side]) for side in ("height", "width")]
            if not any(map(is_text, sides)):
                stated = np.column_stack(sides)
                if prefix or (np.abs(edges[:, 2:] - edges[:, :2] - stated[:, ::-1]) > 1).any():
                    np.fmax.at(sizes, owners, stated)
    return sizes


def _unnested(sheet: Sheet, given: tuple[str, ...]) -> Sheet:
    """One cell may hold all of an image's boxes: a record of lists, or a list of records."""
    nested = [name for name, cells in sheet.columns.items() if _holds_records(cells)]
    nested = [name for name in nested if find_column(name, given)] or nested
    others = {name: cells for name, cells in sheet.columns.items() if name not in nested}
    if len(nested) != 1 or _readings(list(others)):
        return sheet
    try:
        groups = [_records(cell or "[]") or [{}] for cell in sheet.columns[nested[0]]]
    except (TypeError, ValueError, SyntaxError, RecursionError, MemoryError):
        return sheet
    rows = [row for row, group in enumerate(groups) for _ in group]
    records = [record for group in groups for record in group]
    keys = [key for key in {key: 0 for one in records for key in one} if key not in sheet.columns]
    cells = [[one.get(key) for one in records] for key in keys]
    cells += [[own[row] for row in rows] for own in others.values()]
    lines = [sheet.lines[row] for row in rows]
    flat = typed_sheet(sheet.label, [*keys, *others], cells, lines, sheet.unit)
    kinds = {key: kind for key, kind in flat.kinds.items() if key in keys}
    return replace(flat, kinds=kinds, id_column=sheet.id_column)


def _holds_records(cells: list[str]) -> bool:
    return next((cell for cell in cells if len(cell) > len("[]")), "").lstrip("[ ").startswith("{")


def _records(cell: str) -> list[dict[str, Any]]:
    try:
        value = json.loads(cell)
    except ValueError:
        value = ast.literal_eval(cell)  # as pandas writes it into a CSV
    if isinstance(value, dict):
        return [dict(zip(value, one, strict=True)) for one in zip(*value.values(), strict=True)]
    return [{str(key): own for key, own in dict(one).items()} for one in value]
