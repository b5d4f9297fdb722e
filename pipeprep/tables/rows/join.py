"""Joining a table to the images: which column holds the ids, and which image each row has."""

import re
from collections.abc import Sequence
from itertools import compress

import numpy as np

from pipeprep.config.settings import TableSettings
from pipeprep.files.listing import Samples
from pipeprep.imaging.registry import IMAGE_SUFFIXES, split_suffix
from pipeprep.model.arrays import Array
from pipeprep.model.errors import DataError, Fault, of_both_kinds
from pipeprep.model.labels import TARGET_NAMES, find_column
from pipeprep.model.wording import counted, listed, printable
from pipeprep.tables.merge import Table
from pipeprep.tables.readers.contract import CellKind, Sheet
from pipeprep.tables.rows.matching import NO_FILE, SEVERAL_FILES, Matcher
from pipeprep.tables.rows.options import with_ids

_NOT_CHOSEN = -3
_JOINING_TABLES = (
    " Tables are put side by side only if they have the same ids and no other column in common. "
    "Otherwise their rows are added together."
)
_ID_NAME = re.compile(r"(?i)(image|img|file)?[ _]?(id|name|path)?")


def choose_id_columns(
    sheets: Sequence[Sheet], settings: TableSettings, samples: Samples, matcher: Matcher
) -> list[tuple[Sheet, str]]:
    """Each sheet, and the name of its id column."""
    sheets = [
        sheet.with_padded_ids(lambda cells: len(set(matcher.match(cells).tolist()) - {NO_FILE}))
        for sheet in sheets
    ]
    if settings.id:
        return [with_ids(sheet, settings.id) for sheet in sheets]
    found = [_find_id_column(sheet, matcher, settings.target) for sheet in sheets]
    known = next(filter(None, found), "")
    chosen = []
    for sheet, name in zip(sheets, found, strict=True):
        if name and matcher.match([name])[0] >= 0 and name not in sheet.columns[name]:
            raise DataError(
                f"{sheet.label} has no header: its first row names the image {printable(name)}",
                advice="Name its columns, as in --names id,label.",
            )
        # One file of several may cover none of the images that are here.
        name = name or find_column(known, sheet.columns)
        if name is None:
            first_row = listed((f"{name}={cells[0]}" for name, cells in sheet.columns.items()), 4)
            raise DataError(
                f"no column of {sheet.label} names any of the images",
                [Fault("first row:", first_row), Fault("images:", listed(samples.names, 3))],
                _padding_advice(sheet.columns, samples)
                or "Check that the table belongs to this folder. If the files are named after "
                "several columns, say how, as in --id '{patient}/{image}'. If it has no header, or "
                "has spaces between its cells, name its columns with --names.",
            )
        chosen.append((sheet, name))
    return chosen


def join(
    table: Table, samples: Samples, matcher: Matcher, subset: bool, chosen: Array
) -> tuple[Array, Array]:
    """Returns the table's rows that are kept, and the sample of each.

    A row that is not `chosen` needs no image, and its image needs no other row.
    """
    found = np.full(len(chosen), _NOT_CHOSEN)
    found[chosen] = matcher.match(list(compress(table.ids, chosen.tolist())))
    excused = matcher.match(list(compress(table.ids, (~chosen).tolist())))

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
        "Keep one row for each image." + (_JOINING_TABLES if len(table.sheets) > 1 else ""),
    )
    uses[excused[excused >= 0]] += 1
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
            of_both_kinds(no_image, no_row),
            _padding_advice({table.id_column: [table.ids[row] for row in lacking]}, samples)
            or (f"Add --subset to keep the {len(rows):,} that match." if len(rows) else ""),
        )
    return rows, found[rows]


def _padding_advice(columns: dict[str, list[str]], samples: Samples) -> str:
    """For ids that have lost their zeros, as they do in a spreadsheet."""
    stems = (stem.rpartition("/")[2] for stem in samples.stems)
    widths = {stem.lstrip("0") or "0": len(stem) for stem in stems if re.fullmatch("0[0-9]+", stem)}
    name = max(columns, key=lambda name: len(widths.keys() & columns[name]))
    if not (found := widths.keys() & columns[name]):
        return ""
    template = printable(f"{{{name}:0{widths[min(found)]}d}}")
    return f"The files' names start with zeros that the ids lack. Add --id '{template}'."


def _find_id_column(sheet: Sheet, matcher: Matcher, targets: Sequence[str]) -> str | None:
    """The column whose values name the files; None if none does."""
    never_ids = (CellKind.REAL, CellKind.LIST, CellKind.VECTOR, CellKind.NESTED)
    matches = {
        name: matcher.match(cells)
        for name, cells in sheet.columns.items()
        if sheet.kinds.get(name) not in never_ids
    }
    files_named = {
        name: len(np.unique(found[found >= 0])) + int(np.count_nonzero(found == SEVERAL_FILES))
        for name, found in matches.items()
    }
    # Where files are called 0.jpg, 1.jpg and so on, any column of small numbers names some. So the
    # columns' names count too: targets and row numbers are unlikely, and `id` or `file` is likely.
    unlikely = {name for name in matches if find_column(name, [*TARGET_NAMES, *targets])}
    unlikely |= {sheet.row_numbers or ""}
    with_extension = [
        name for name, cells in sheet.columns.items() if split_suffix(cells[0])[1] in IMAGE_SUFFIXES
    ]
    likely = [
        name
        for name in matches
        if name not in unlikely and (name in with_extension or _ID_NAME.fullmatch(name))
    ]
    candidates = [name for name in matches if not (likely and name in unlikely)]
    best = max(candidates, key=lambda name: (files_named[name], name not in unlikely), default="")
    if not files_named.get(best):
        return None
    # If the best column holds bare numbers, it may be a counter. Then one that looks more like ids
    # is a rival, however few files it names.
    more_like_ids = []
    if all(map(str.isdigit, sheet.columns[best])):
        more_like_ids = with_extension if best in likely else likely

    def is_rival(name: str) -> bool:
        if name in unlikely or np.array_equal(matches[name], matches[best]):
            return False
        rows_matched = int(np.count_nonzero(matches[name] != NO_FILE))
        return name in more_like_ids or 2 * files_named[name] >= max(
            files_named[best], rows_matched
        )

    rivals = list(filter(is_rival, matches))
    if rivals:
        raise DataError(
            f"{sheet.label}: any of the columns {listed([best, *rivals])} could hold the ids",
            advice="Say which with --id.",
        )
    return best
