"""How today's images and tables differ from those that an output was made from."""

from collections.abc import Sequence

import numpy as np

from pipeprep.build.conversion import Conversion
from pipeprep.config.settings import BuildSettings, VerifySettings
from pipeprep.files.listing import default_ids, group_samples, list_images
from pipeprep.files.locations import open_tree
from pipeprep.files.resize_record import ResizeRecord
from pipeprep.imaging.registry import split_suffix
from pipeprep.model.arrays import Array, blanks, digests, is_text, locate, text_array, texts, utf8
from pipeprep.model.errors import DataError, Fault
from pipeprep.model.labels import FOLD, Labels, find_column
from pipeprep.store.contents import Contents
from pipeprep.system.progress import Progress
from pipeprep.tables.catalog import LEFT_OUT_FILE, LEFT_OUT_ID, Catalog
from pipeprep.tables.matching import NO_FILE, Matcher
from pipeprep.tables.merge import Table, merge
from pipeprep.tables.readers import read_sheet
from pipeprep.tables.readers.contract import Sheet


def store_source_changes(
    contents: Contents, settings: VerifySettings, progress: Progress
) -> list[Fault]:
    hashes = dict(zip(texts(contents.labels.ids), contents.rows["source"].tolist(), strict=True))
    by_table = contents.labels.id_column is not None
    known = hashes | dict.fromkeys(fault.name for fault in contents.skipped)
    return _source_changes(
        known, by_table, contents.recipe.channels, contents.left_out, settings, progress
    )


def folder_source_changes(
    record: ResizeRecord, settings: VerifySettings, progress: Progress
) -> list[Fault]:
    channels = record.steps[-1].channels
    ending = f"_{channels[0]}" if channels else ""
    stems = {split_suffix(name)[0]: file.source for name, file in record.files.items()}
    hashes = {
        stem.removesuffix(ending): value for stem, value in stems.items() if stem.endswith(ending)
    }
    known = hashes | dict.fromkeys(fault.name for fault in record.skipped)
    return _source_changes(known, False, channels, np.zeros(0, np.uint64), settings, progress)


def _source_changes(
    known: dict[str, int | None],
    by_table: bool,
    channels: tuple[str, ...],
    left_out: Array,
    settings: VerifySettings,
    progress: Progress,
) -> list[Fault]:
    """`known` has the source hash of each id, or None for one that was skipped."""
    with progress.bar("scanning") as advance:
        listing = list_images(open_tree(settings.source or "", settings.text_encoding), advance)
    samples = group_samples(listing, channels, subset=True)
    ids = list(known)
    if by_table:
        found = Matcher(samples, listing.tree).match(ids)
    else:
        sample_of = {name: sample for sample, name in enumerate(default_ids(samples))}
        found = np.array([sample_of.get(name, NO_FILE) for name in ids])
    present = np.flatnonzero(found >= 0)
    catalog = Catalog(listing, samples.files[found[present]], Labels(text_array(ids)[present]))
    # Every file is read: this is the check that does not trust file times.
    conversion = Conversion(catalog, BuildSettings(jobs=settings.jobs), progress)
    conversion.hash(np.ones(len(catalog), bool))
    now = dict(zip(present.tolist(), conversion.sources.tolist(), strict=True))
    # A store lists its skipped sources' hashes among what was left out.
    noted = set(left_out.tolist())
    changes = [
        Fault(name, "was changed in the source" if row in now else "was removed from the source")
        for row, (name, before) in enumerate(known.items())
        if (now.get(row) != before if before else noted and row in now and now[row] not in noted)
    ]
    others = sorted(samples.names[k] for k in np.setdiff1d(np.arange(len(samples.names)), found))
    return changes + [
        Fault(name, "was added to the source")
        for name in _unforeseen(others, left_out, LEFT_OUT_FILE)
    ]


def label_changes(
    contents: Contents, locations: Sequence[str], text_encoding: str | None
) -> list[Fault]:
    labels = contents.labels
    if labels.id_column is None:
        return [Fault("--labels", "the store was made without a table")]
    sheets = [read_sheet(location, text_encoding) for location in locations]
    id_column = labels.id_column
    table = merge(
        sheets,
        [find_column(id_column, sheet.columns) or _id_column(sheet, labels) for sheet in sheets],
    )
    table_ids = text_array(table.ids)
    rows = locate(labels.ids, table_ids)
    changes = [Fault(name, "was removed from the table") for name in texts(labels.ids[rows < 0])]
    skipped = {fault.name for fault in contents.skipped}
    others = [
        name for name in texts(table_ids[locate(table_ids, labels.ids) < 0]) if name not in skipped
    ]
    changes += [
        Fault(name, "was added to the table")
        for name in _unforeseen(others, contents.left_out, LEFT_OUT_ID)
    ]
    uses = np.bincount(locate(table_ids, labels.ids) + 1, minlength=len(labels) + 1)[1:]
    changes += [Fault(name, "is in the table twice") for name in texts(labels.ids[uses > 1])]
    stored = [
        name
        for name in labels.columns
        if name != id_column and not (contents.folds and name == FOLD)
    ]
    if stored:  # With --no-target the store took nothing but ids.
        placeholders = [name for sheet in sheets if sheet.is_submission for name in sheet.columns]
        added = [name for name in table.columns if not find_column(name, stored + placeholders)]
        changes += [Fault(f"column {name}", "was added to the table") for name in added]
    for name in stored:
        changes += _column_changes(name, labels, table, rows)
    return changes


def _id_column(sheet: Sheet, labels: Labels) -> str:
    ids = set(texts(labels.ids))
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


def _unforeseen(names: list[str], left_out: Array, seed: int) -> list[str]:
    """Those that --subset had not already passed over."""
    passed_over = locate(digests(map(utf8, names), seed), left_out) >= 0
    return [name for name, known in zip(names, passed_over.tolist(), strict=True) if not known]
