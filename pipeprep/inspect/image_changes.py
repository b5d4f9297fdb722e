"""How today's images differ from those that an output was made from."""

import numpy as np

from pipeprep.config.option import Origin
from pipeprep.files.listing import default_ids, group_samples
from pipeprep.files.paths import Paths
from pipeprep.inspect.mask_changes import file_changes, mask_folder
from pipeprep.model.arrays import Array, text_array, texts
from pipeprep.model.errors import Fault
from pipeprep.model.labels import Labels
from pipeprep.packing.inputs.origin import list_origin, open_origin
from pipeprep.packing.inputs.sources import Sources
from pipeprep.packing.render.dispatch import Dispatcher
from pipeprep.store.as_source import StoreRows
from pipeprep.store.contents import Contents
from pipeprep.system.progress import Progress
from pipeprep.tables.catalog import LEFT_OUT_FILE, Catalog, not_left_out
from pipeprep.tables.rows.matching import NO_FILE, Matcher


def source_changes(
    contents: Contents,
    source: Origin,
    text_encoding: str | None,
    jobs: int | None,
    progress: Progress,
    masks: str | None,
) -> list[Fault]:
    """Every file is read and hashed, since unlike an update this does not trust file times."""
    tree = open_origin(source, contents.options.get("id", contents.labels.id_column), text_encoding)
    if isinstance(tree, StoreRows):
        return _store_changes(contents, tree)
    with progress.bar("scanning") as advance:
        everything = list_origin(tree, advance, any_kind=bool(contents.steps[0].decode))
    folder = mask_folder(contents, source if isinstance(source, str) else tree.label, masks)
    listing = folder.images_among(everything) if folder else everything
    samples = group_samples(listing, contents.recipe.channels, subset=True)
    ids = texts(contents.labels.ids) + [fault.name for fault in contents.skipped]
    if contents.labels.id_column:
        found = Matcher(samples, listing.tree).match(ids)
    else:
        names = samples.names if isinstance(tree, Paths) else default_ids(samples)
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
