"""How today's tables differ from those that a store was made from."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeprep import fields
from pipeprep.config.option import Frame
from pipeprep.files.patterns import Pattern
from pipeprep.imaging.registry import IMAGE_SUFFIXES, split_suffix
from pipeprep.model import series
from pipeprep.model.arrays import Array, blanks, is_text, locate, text_array, texts
from pipeprep.model.errors import DataError, Fault
from pipeprep.model.labels import FOLD, Labels, find_column
from pipeprep.store.contents import Contents
from pipeprep.tables.catalog import LEFT_OUT_ID, not_left_out
from pipeprep.tables.folds.drawing import FoldSpec
from pipeprep.tables.lists import read_sheets
from pipeprep.tables.merge import Table, merge, without_extension
from pipeprep.tables.readers.contract import Sheet
from pipeprep.tables.rows.options import chosen_rows, column_of, with_ids
from pipeprep.tables.rows.own_columns import own_names_in, own_sheet, row_for_each_file


def label_changes(
    contents: Contents, locations: Sequence[str | Frame], text_encoding: str | None
) -> list[Fault]:
    labels = contents.labels
    if labels.id_column is None:
        return [Fault("--labels", "the store was made without a table")]
    options = contents.options
    names, ids = tuple(options.get("names", ())), set(texts(labels.ids))
    sheets = read_sheets(locations, text_encoding, names, lambda cells: len(ids & set(cells)))
    if "pattern" in options and own_names_in(options.get("id"), Pattern(options["pattern"]).names):
        files = _own_columns(contents)
        sheets = [row_for_each_file(sheet, options["id"], *files) for sheet in sheets]
    elif "id" in options:
        sheets = [with_ids(sheet, options["id"]) for sheet in sheets]
    return _changes(contents, sheets, ids)


def changes_inside(contents: Contents, sheet: Sheet) -> list[Fault]:
    """For a container's own table, or for those of its columns that joined another table."""
    labels = contents.labels
    if contents.options.get("table_inside"):
        return _changes(contents, [sheet], set(texts(labels.ids)))
    table = merge([sheet])
    # The other table may write its ids with or without their extension.
    rows = locate(
        *(text_array(list(map(without_extension, ids))) for ids in (texts(labels.ids), table.ids))
    )
    own = labels.columns.keys() & contents.options.get("own_columns", ()) & table.columns.keys()
    return [fault for name in sorted(own) for fault in _column_changes(name, labels, table, rows)]


def _changes(contents: Contents, sheets: list[Sheet], ids: set[str]) -> list[Fault]:
    labels, options = contents.labels, contents.options
    id_column, own = labels.id_column or "", options.get("own_columns", ())
    table = merge([_with_id_column(sheet, id_column, ids) for sheet in sheets])
    # The rows that a condition on the source's own columns passed over are in `left_out`.
    where = [one for one in options.get("where", ()) if not find_column(column_of(one), own)]
    table.chosen = chosen_rows(table, where)
    changes, table = fields.table_changes(contents, table)
    chosen = np.flatnonzero(table.chosen)
    table_ids = text_array(table.ids)[chosen]
    # Each stored id's row in the table, or -1.
    rows = np.append(chosen, -1)[locate(labels.ids, table_ids)]
    changes += [Fault(name, "was removed from the table") for name in texts(labels.ids[rows < 0])]
    skipped = {fault.name for fault in contents.skipped}
    in_store = locate(table_ids, labels.ids)
    others = [name for name in texts(table_ids[in_store < 0]) if name not in skipped]
    changes += [
        Fault(name, "was added to the table")
        for name in not_left_out(others, contents.left_out, LEFT_OUT_ID)
    ]
    uses = np.bincount(in_store[in_store >= 0], minlength=len(labels))
    changes += [Fault(name, "is in the table twice") for name in texts(labels.ids[uses > 1])]
    stored = [
        name
        for name in labels.columns
        if name != id_column and not (contents.folds and name == FOLD)
    ]
    spec = FoldSpec.from_json(contents.folds) if contents.folds else None
    for_folds = spec.groups + spec.stratify if spec else ()
    # With --no-target the store took nothing but ids, and what its folds need.
    if labels.target or set(stored).difference(for_folds, series.COLUMNS):
        placeholders = [
            name for one in sheets if one.is_submission(one.columns) for name in one.columns
        ]
        added = [name for name in table.columns if not find_column(name, stored + placeholders)]
        changes += [Fault(f"column {name}", "was added to the table") for name in added]
    for name in stored:
        changes += (
            [] if name in (*own, *series.COLUMNS) else _column_changes(name, labels, table, rows)
        )
    return changes


def _own_columns(contents: Contents) -> tuple[Sheet, list[str]]:
    """What the pattern read, as it was written, and the ids of those files."""
    ids, channels = texts(contents.labels.ids), contents.recipe.channels
    ending = f"_{channels[0]}.png" if channels else ".png"  # which makes an id a file's name again
    paths = [one if split_suffix(one)[1] in IMAGE_SUFFIXES else one + ending for one in ids]
    fitting, columns = Pattern(contents.options["pattern"]).for_any_extension().match(paths)
    return own_sheet(columns, len(fitting)), [ids[row] for row in fitting]


def _with_id_column(sheet: Sheet, stored: str, ids: set[str]) -> Sheet:
    name = find_column(stored, sheet.columns) or max(
        sheet.columns, key=lambda name: len(ids.intersection(sheet.columns[name]))
    )
    return replace(sheet, id_column=name)


def _column_changes(name: str, labels: Labels, table: Table, rows: Array) -> list[Fault]:
    twin = find_column(name, table.columns)
    if twin is None:
        return [Fault(f"column {name}", "was removed from the table")]
    before, ids, rows = labels.columns[name][rows >= 0], labels.ids[rows >= 0], rows[rows >= 0]
    try:
        after = table.typed(twin, before)[rows]
    except DataError:
        after = text_array(table.columns[twin])[rows]
    if is_text(after) != is_text(before):
        return [Fault(f"column {name}", "no longer holds only numbers")]
    changed = (after != before) & ~(blanks(after) & blanks(before))
    return [Fault(row, f"has its {name} changed in the table") for row in texts(ids[changed])]
