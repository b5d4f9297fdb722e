"""One or more label files as one table of text, joined to the samples by id."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pipeprep.config.settings import TableSettings
from pipeprep.files.listing import Samples
from pipeprep.model.arrays import Array
from pipeprep.model.errors import DataError, Fault
from pipeprep.model.labels import find_column, named_column
from pipeprep.model.wording import counted, listed
from pipeprep.tables.columns import has_decimal_comma, typed
from pipeprep.tables.matching import NO_FILE, SEVERAL_FILES, Matcher, find_id_column
from pipeprep.tables.sheet import Sheet


@dataclass
class Table:
    id_column: str
    ids: list[str]
    columns: dict[str, list[str]]  # all but the ids
    order: list[str] = field(default_factory=list)  # all, the ids among them
    sheets: Sequence[Sheet] = ()
    decimal_commas: frozenset[str] = frozenset()  # the columns that show them

    def where(self, row: int) -> str:
        """The file and line of a row."""
        for sheet in self.sheets:
            if row < len(sheet.lines):
                return f"{sheet.label}, line {sheet.lines[row]}"
            row -= len(sheet.lines)
        return "its folder"

    def typed(self, name: str, like: Array | None = None) -> Array:
        return typed(name, self.columns[name], bool(self.decimal_commas), like)


def merge(sheets: Sequence[Sheet], id_columns: Sequence[str]) -> Table:
    """Rows follow each other; a column that a file lacks is blank there.

    But a file with the first one's ids and only new columns goes beside it.
    """
    first, ids = sheets[0], sheets[0].columns[id_columns[0]]
    for sheet, id_column in zip(sheets[1:], id_columns[1:], strict=True):
        place = {name: row for row, name in enumerate(sheet.columns[id_column])}
        extra = {
            n: cells
            for n, cells in sheet.columns.items()
            if n not in (id_column, sheet.row_numbers)
        }
        same_ids = len(sheet.lines) == len(place) and place.keys() == set(ids)
        if not same_ids or not extra or any(find_column(name, first.columns) for name in extra):
            break
        beside = {name: [cells[place[key]] for key in ids] for name, cells in extra.items()}
        first = replace(first, columns=first.columns | beside)
    else:
        sheets, id_columns = [first], id_columns[:1]
    table = Table(id_columns[0], [], {}, sheets=sheets)
    for sheet, id_column in zip(sheets, id_columns, strict=True):
        before = len(table.ids)
        table.ids += sheet.columns[id_column]
        for name, cells in sheet.columns.items():
            if name == id_column:
                name = table.id_column
            elif name == sheet.row_numbers:
                continue
            elif find_column(name, [table.id_column]):
                raise DataError(f"{sheet.label} has ids in {id_column!r} and a column {name!r} too")
            else:
                name = find_column(name, table.columns) or name
                table.columns.setdefault(name, [""] * before).extend(cells)
            if name not in table.order:
                table.order.append(name)
        for cells in table.columns.values():
            cells.extend([""] * (len(table.ids) - len(cells)))
    if any(sheet.delimiter != "," for sheet in sheets):
        table.decimal_commas = frozenset(
            name for name, cells in table.columns.items() if has_decimal_comma(cells)
        )
    return table


def choose_id_columns(
    sheets: Sequence[Sheet], settings: TableSettings, samples: Samples, matcher: Matcher
) -> list[str]:
    if given := settings.id:
        return [named_column(given, sheet.columns, f"--id, in {sheet.label}") for sheet in sheets]
    found = [find_id_column(sheet, matcher, settings.target) for sheet in sheets]
    known = next(filter(None, found), "")
    chosen = []
    for sheet, name in zip(sheets, found, strict=True):
        if name and matcher.match([name])[0] >= 0 and name not in sheet.columns[name]:
            raise DataError(
                f"{sheet.label} has no header: its first row names the image {name}",
                advice="Add a first line with the column names, such as id,label.",
            )
        # One file of several may cover none of the images that are here.
        name = name or find_column(known, sheet.columns)
        if name is None:
            first_row = listed((f"{name}={cells[0]}" for name, cells in sheet.columns.items()), 4)
            raise DataError(
                f"no column of {sheet.label} names any of the images",
                [Fault("first row:", first_row), Fault("images:", listed(samples.names, 3))],
                "Check that the table belongs to this folder.",
            )
        chosen.append(name)
    return chosen


def join(table: Table, samples: Samples, matcher: Matcher, subset: bool) -> tuple[Array, Array]:
    """(the table's rows that are kept, the sample of each)."""
    found = matcher.match(table.ids)

    def refuse(rows: Array, headline: str, advice: str) -> None:
        if len(rows):
            faults = [Fault(table.ids[row] or "(blank)", table.where(row)) for row in rows.tolist()]
            raise DataError(f"{counted(len(rows), 'row')} of the table: {headline}", faults, advice)

    refuse(
        np.flatnonzero(found == SEVERAL_FILES),
        "the id names more than one file",
        "Write these ids with their folder and extension, or remove the extra files.",
    )
    rows = np.flatnonzero(found >= 0)
    uses = np.bincount(found[rows], minlength=len(samples.names))
    repeats = rows[uses[found[rows]] > 1]
    refuse(
        repeats[np.argsort(found[repeats], kind="stable")],
        "duplicate ids",
        "Keep one row for each image.",
    )
    lacking, unlisted = np.flatnonzero(found == NO_FILE), np.flatnonzero(uses == 0)
    if not len(rows) or (not subset and len(lacking) + len(unlisted)):
        no_image = [
            Fault(table.ids[row] or "(blank)", f"has no image ({table.where(row)})")
            for row in lacking.tolist()
        ]
        no_row = [Fault(name, "has no row") for name in sorted(samples.names[k] for k in unlisted)]
        raise DataError(
            f"the table and the images do not match: {counted(len(no_image), 'row')} without an "
            f"image, {counted(len(no_row), 'image')} without a row",
            no_image[:5] + no_row[:5] + no_image[5:] + no_row[5:],
            f"Add --subset to keep the {len(rows):,} that match." if len(rows) else "",
        )
    return rows, found[rows]
