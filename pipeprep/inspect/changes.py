"""How today's images and tables differ from those that an output was made from."""

from collections.abc import Sequence

import numpy as np

from pipeprep.config.option import Frame, Origin
from pipeprep.files.listing import default_ids, group_samples
from pipeprep.inspect.mask_changes import file_changes, mask_folder, run_changes
from pipeprep.model.arrays import Array, blanks, is_text, locate, text_array, texts
from pipeprep.model.errors import DataError, Fault
from pipeprep.model.labels import FOLD, Labels, find_column
from pipeprep.packing.inputs.origin import open_origin
from pipeprep.packing.inputs.sources import Sources
from pipeprep.packing.render.dispatch import Dispatcher
from pipeprep.store.as_source import StoreRows
from pipeprep.store.contents import Contents
from pipeprep.system.progress import Progress
from pipeprep.tables.catalog import LEFT_OUT_FILE, LEFT_OUT_ID, Catalog, not_left_out
from pipeprep.tables.folds.drawing import FoldSpec
from pipeprep.tables.merge import Table, merge
from pipeprep.tables.readers import read_sheet
from pipeprep.tables.readers.contract import Sheet
from pipeprep.tables.rows.field_columns import FieldRows
from pipeprep.tables.rows.matching import NO_FILE, Matcher
from pipeprep.tables.rows.options import chosen_rows, with_ids


def source_changes(
    contents: Contents,
    source: Origin,
    text_encoding: str | None,
    jobs: int | None,
    progress: Progress,
    masks: str | None,
) -> list[Fault]:
    """Every file is read and hashed, since unlike an update this does not trust file times."""
    opened = open_origin(
        source, contents.options.get("id", contents.labels.id_column), text_encoding
    )
    tree = opened.tree
    if isinstance(tree, StoreRows):
        return _store_changes(contents, tree)
    everything = opened.listing(progress, any_kind=bool(contents.steps[0].decode))
    folder = mask_folder(contents, source if isinstance(source, str) else tree.label, masks)
    listing = folder.images_among(everything) if folder else everything
    samples = group_samples(listing, contents.recipe.channels, subset=True)
    ids = texts(contents.labels.ids) + [fault.name for fault in contents.skipped]
    if contents.labels.id_column:
        found = Matcher(samples, listing.tree).match(ids)
    else:
        names = samples.names if tree.is_list else default_ids(samples)
        sample_of = {name: sample for sample, name in enumerate(names)}
        found = np.array([sample_of.get(name, NO_FILE) for name in ids])
    present = np.flatnonzero(found >= 0)
    catalog = Catalog(listing, samples.files[found[present]], Labels(text_array(ids)[present]))
    dispatcher = Dispatcher(Sources((catalog,)), progress, jobs)
    hashes = np.zeros(len(ids), np.uint64)
    hashes[present] = dispatcher.hashed(hashes[present, None], np.ones(len(present), bool))[:, 0]
    rows, left_out = len(contents), contents.left_out
    changed = np.zeros(len(ids), bool)
    changed[:rows] = hashes[:rows] != contents.rows["source"]
    # The ids past `rows` were skipped as bad. A store, unlike a resized folder, keeps their hashes.
    if len(left_out):
        changed[rows:] = (found[rows:] >= 0) & ~np.isin(hashes[rows:], left_out)
    changes = _changed_or_removed(ids, changed, found)
    if folder:
        changes += file_changes(
            contents, folder, everything, samples, found[:rows], text_encoding, jobs, progress
        )
    # What was left out of a source store is known by its id, which may lack the extension.
    extra = np.setdiff1d(np.arange(len(samples.names)), found)
    stems = set(not_left_out([samples.stems[k] for k in extra], left_out, LEFT_OUT_FILE))
    others = sorted(samples.names[k] for k in extra if samples.stems[k] in stems)
    return changes + [
        Fault(name, "was added to the source")
        for name in not_left_out(others, left_out, LEFT_OUT_FILE)
    ]


def _store_changes(contents: Contents, source: StoreRows) -> list[Fault]:
    """Compare the hashes of the rows' originals and the checksums of the source's payloads."""
    theirs, (_, samples) = source.contents, source.samples()
    kinds = [[field.name for field in one.schema] for one in (contents, theirs)]
    if contents.steps[: len(theirs.steps)] != theirs.steps or kinds[0] != kinds[1]:
        return [Fault(source.label, "has another recipe than this store was made from")]
    ids = texts(contents.labels.ids)
    found = Matcher(samples, source).match(ids)
    index = theirs.index[np.maximum(found, 0)]
    differs = index["source"] != contents.index["source"]
    if contents.steps == theirs.steps:
        differs |= index["checksum"] != contents.index["checksum"]
    elif (made_from := contents.made_from.get(len(theirs.steps))) is not None:
        differs[:, 0] |= ~np.isin(theirs.row_digests()[np.maximum(found, 0)], made_from)
    differs |= source.stored.format.damaged(source.stored)[source.places[np.maximum(found, 0)]]
    changes = _changed_or_removed(ids, differs.any(axis=1) | (found < 0), found)
    skipped = {fault.name for fault in contents.skipped}
    others = [samples.names[k] for k in np.setdiff1d(np.arange(len(theirs)), found)]
    added = not_left_out(others, contents.left_out, LEFT_OUT_FILE)
    return changes + [
        Fault(name, "was added to the source") for name in added if name not in skipped
    ]


def _changed_or_removed(ids: list[str], differs: Array, found: Array) -> list[Fault]:
    return [
        Fault(
            ids[row],
            "was removed from the source" if found[row] < 0 else "was changed in the source",
        )
        for row in np.flatnonzero(differs)
    ]


def label_changes(
    contents: Contents, locations: Sequence[str | Frame], text_encoding: str | None
) -> list[Fault]:
    labels = contents.labels
    if labels.id_column is None:
        return [Fault("--labels", "the store was made without a table")]
    options = contents.options
    sheets = [read_sheet(one, text_encoding, tuple(options.get("names", ()))) for one in locations]
    ids = set(texts(labels.ids))
    sheets = [one.with_padded_ids(lambda cells: len(ids.intersection(cells))) for one in sheets]
    if "id" in options:
        sheets = [with_ids(sheet, options["id"])[0] for sheet in sheets]
    id_column = labels.id_column
    table = merge(
        sheets,
        [find_column(id_column, sheet.columns) or _id_column(sheet, ids) for sheet in sheets],
    )
    whole = FieldRows(table, chosen_rows(table, options.get("where", ())))
    changes, table, is_chosen = run_changes(contents, whole)
    chosen = np.flatnonzero(is_chosen)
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
    if labels.target or set(stored).difference(for_folds):
        placeholders = [name for sheet in sheets if sheet.is_submission for name in sheet.columns]
        added = [name for name in table.columns if not find_column(name, stored + placeholders)]
        changes += [Fault(f"column {name}", "was added to the table") for name in added]
    for name in stored:
        changes += _column_changes(name, labels, table, rows)
    return changes


def _id_column(sheet: Sheet, ids: set[str]) -> str:
    return max(sheet.columns, key=lambda name: len(ids.intersection(sheet.columns[name])))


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
