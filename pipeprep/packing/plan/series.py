"""The series and position of DICOM slices, as columns, and the folds that a series shares.

They are read before any image is, because the folds and a TFRecord's records need them.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from pipeprep.imaging.registry import image_kind, is_named_like_dicom
from pipeprep.model import limits
from pipeprep.model.arrays import Array, locate
from pipeprep.model.errors import DataError
from pipeprep.model.labels import Labels
from pipeprep.model.series import POSITION, SERIES
from pipeprep.packing.inputs.scan import Scan
from pipeprep.packing.job import Job
from pipeprep.store.contents import Contents
from pipeprep.system.read_ahead import read_ahead
from pipeprep.tables.catalog import Catalog
from pipeprep.tables.folds.drawing import UNASSIGNED
from pipeprep.tables.folds.groups import group_numbers, joined

Place = tuple[bytes, float] | None
_HEAD_BYTES = 1 << 14
# If none of so many files is a slice, the others are not read: they are X-rays, or no DICOM.
_TRIED_FILES = 16


def with_series(job: Job, scan: Scan, hashes: Array, existing: Sequence[Contents]) -> Scan:
    """A source that an existing output has the columns for, by its hash, is not read."""
    images = scan.images
    series, positions = np.zeros(len(images), "S64"), np.full(len(images), np.nan)
    unknown = np.array([*map(is_named_like_dicom, images.listing.names), False])[images.files[:, 0]]
    if not (unknown.any() and job.format.holds_table and find_spec("pydicom")):
        return scan
    for old in existing:
        if {SERIES, POSITION} <= old.labels.columns.keys():
            found = np.where(hashes == 0, -1, locate(hashes, old.rows["source"]))
            known = found >= 0
            series[known] = old.labels.columns[SERIES][found[known]]
            positions[known] = old.labels.columns[POSITION][found[known]]
            unknown &= ~known
    rows = (order := images.reading_order())[unknown[order]]
    tried = rows[:: 1 if images.listing.tree.sequential else 1 + len(rows) // _TRIED_FILES]
    if np.isnan(positions).all() and not any(_place(images, row) for row in tried[:_TRIED_FILES]):
        return scan
    with job.progress.bar("reading headers", len(rows)) as advance:
        heads = read_ahead(lambda row: _read(images, row, _HEAD_BYTES), rows)
        for row, head in zip(rows, heads, strict=True):
            series[row], positions[row] = _place(images, row, head) or (b"", np.nan)
            advance(1)
    columns = images.labels.columns | {SERIES: np.array(series.tolist()), POSITION: positions}
    images = replace(images, labels=replace(images.labels, columns=columns))
    return replace(scan, catalogs=(images, *scan.catalogs[1:]))


def _read(images: Catalog, row: int, most: int | None) -> bytes:
    file = images.files_of(row)[0]
    with suppress(OSError):  # Packing the file reports that.
        if file and file.size <= limits.IMAGE_FILE_BYTES:
            return images.listing.tree.read(file, most)
    return b""


def _place(images: Catalog, row: int, head: bytes | None = None) -> Place:
    head = _read(images, row, _HEAD_BYTES) if head is None else head
    if image_kind(head) != "DICOM":
        return None
    from pipeprep.imaging.decoders.dicom.slices import place_of

    return place_of(head, len(head) < _HEAD_BYTES) or place_of(_read(images, row, None), True)


def joined_by_series(groups: Array, labels: Labels, kept: Array, count: int) -> Array:
    """Neighbouring slices are nearly the same picture, so a series shares a fold.

    A series that an existing store has in several folds stays so.
    """
    if POSITION not in labels.columns or SERIES not in labels.columns:
        return groups
    series = group_numbers(labels, SERIES)

    def varies(values: Array) -> Array:
        least, most = np.full((2, len(series)), np.nan)
        np.fmin.at(least, series, values)
        np.fmax.at(most, series, values)
        return np.asarray((least < most)[series])

    is_whole = ~varies(np.where(kept == UNASSIGNED, np.nan, kept))
    (rows,) = (varies(labels.columns[POSITION]) & is_whole).nonzero()
    groups = joined(groups, np.column_stack([series[rows], rows]))
    if len(rows) and (kept == UNASSIGNED).all() and (found := len(np.unique(groups))) < count:
        raise DataError(
            f"--folds {count} needs that many DICOM series, and there are {found}",
            advice="Add --group none to divide the slices of a series among the folds.",
        )
    return groups
