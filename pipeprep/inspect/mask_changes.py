"""How today's mask files and run lengths differ from those that an output was made from."""

from typing import Any

import numpy as np

from pipeprep.fields.mask.from_runs import run_files
from pipeprep.fields.mask.pairing import MaskFolder, spare_masks
from pipeprep.fields.mask.rules import MASK
from pipeprep.files import urls
from pipeprep.files.listing import MISSING, Listing, Samples
from pipeprep.files.locations import location_from, open_tree
from pipeprep.files.scan import list_images
from pipeprep.model.arrays import Array, texts
from pipeprep.model.errors import Fault, UsageError
from pipeprep.model.labels import find_column
from pipeprep.packing.inputs.sources import Sources
from pipeprep.packing.render.dispatch import Dispatcher
from pipeprep.store.contents import Contents
from pipeprep.system.progress import Progress
from pipeprep.tables.catalog import LEFT_OUT_FILE, Catalog, not_left_out
from pipeprep.tables.merge import Table
from pipeprep.tables.rows.field_columns import FieldRows, without_columns


def _how_found(contents: Contents) -> dict[str, Any]:
    return dict(contents.options.get("fields", {}).get(MASK, {}))


def mask_folder(contents: Contents, source: str, given: str | None) -> MaskFolder | None:
    """Where the masks are now: as `given`, or else where they were, seen from the source."""
    recorded = _how_found(contents)
    if "masks" not in recorded:
        if given:
            raise UsageError("--masks: this was not made from mask files")
        return None
    location = given or recorded["masks"]
    if not (given or urls.is_url(location)):
        location = location_from(source, location)
    return MaskFolder(location, source, recorded["mask_suffix"])


def file_changes(
    contents: Contents,
    folder: MaskFolder,
    source: Listing,
    samples: Samples,
    sample_of_row: Array,
    text_encoding: str | None,
    jobs: int | None,
    progress: Progress,
) -> list[Fault]:
    """`sample_of_row` is negative for a row whose image has gone, which is reported already."""
    try:
        masks = folder.masks(source, lambda place: list_images(open_tree(place, text_encoding)))
    except UsageError as error:
        return [Fault("the masks", f"were not found ({error.headline}); name them with --masks")]
    ids = texts(contents.labels.ids)
    rows = np.flatnonzero(sample_of_row >= 0)
    paired = folder.pair(masks, samples, {int(sample_of_row[row]): ids[row] for row in rows})
    found = paired[sample_of_row[rows]]
    catalog = Catalog(masks, found[:, None], contents.labels.take(rows))
    dispatcher = Dispatcher(Sources((catalog,)), progress, jobs)
    hashes = dispatcher.hashed(np.zeros((len(rows), 1), np.uint64), found != MISSING)[:, 0]
    changes = [
        Fault(ids[rows[k]], f"has its mask {'removed' if found[k] == MISSING else 'changed'}")
        for k in np.flatnonzero(hashes != _stored_hashes(contents)[rows])
    ]
    spare = not_left_out(spare_masks(masks, paired, source), contents.left_out, LEFT_OUT_FILE)
    return changes + [Fault(name, "is a mask without an image") for name in spare]


def run_changes(contents: Contents, rows: FieldRows) -> tuple[list[Fault], Table, Array]:
    """The rows whose runs differ, then the rest of the table as `without_columns` gives it."""
    recorded = _how_found(contents)
    columns = [name for name in (recorded.get("rle"), recorded.get("rle_class")) if name]
    if lost := [name for name in columns if not find_column(name, rows.table.columns)]:
        changes = [Fault(f"column {name}", "was removed from the table") for name in lost]
        return changes, *without_columns(rows, [n for n in columns if n not in lost], False)
    changes = []
    if columns and "masks" not in recorded:  # With both, it came from a resized folder's files.
        ids, listed_now = texts(contents.labels.ids), set(rows.table.ids)
        hashes = run_files(rows, ids, recorded["rle"], recorded["rle_class"]).tokens
        changes = [
            Fault(name, "has its mask changed in the table")
            for name, now, then in zip(ids, hashes, _stored_hashes(contents).tolist(), strict=True)
            if now != then and name in listed_now
        ]
    return changes, *without_columns(rows, columns, compare_others=False)


def _stored_hashes(contents: Contents) -> Array:
    number = [field.kind for field in contents.schema].index(MASK)
    hashes: Array = contents.index["source"][:, number]
    return hashes
