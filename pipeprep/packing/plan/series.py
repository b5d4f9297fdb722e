"""The series and position of DICOM slices, as columns, and the folds that a series shares.

They are read before any image is, because the folds and a TFRecord's records need them.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np

from pipeprep.imaging.registry import image_kind, is_named_like_dicom
from pipeprep.model import limits
from pipeprep.model.arrays import Array, locate
from pipeprep.model.errors import DataError
from pipeprep.model.labels import Labels
from pipeprep.model.series import NOWHERE, POSITION, SERIES, Place
from pipeprep.packing.inputs.scan import Scan
from pipeprep.packing.job import Job
from pipeprep.store.contents import Contents
from pipeprep.system.read_ahead import read_ahead
from pipeprep.tables.catalog import Catalog
from pipeprep.tables.folds.drawing import UNASSIGNED
from pipeprep.tables.folds.groups import group_numbers, joined

_HEAD_BYTES = 1 << 14
# If none of so many files is a slice, the others are not read: they are X-rays, or no DICOM.
_TRIED_FILES = 16
# A picture at more than 45 degrees to its series, such as a scout view, is not one of its slices.
_LEAST_COSINE = 0.707


def with_series(job: Job, scan: Scan, hashes: Array, existing: Sequence[Contents]) -> Scan:
    """A series that an existing output has the columns for, by its files' hashes, is not read."""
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
    if np.isnan(positions).all() and not _places(images, tried[:_TRIED_FILES]):
        return scan
    with job.progress.bar("reading headers", len(rows)) as advance:
        places = _places(images, rows, advance)
    changed = [place.series for place in places.values() if place.series]
    places |= _places(images, order[np.isin(series[order], np.array(changed, "S64"))])
    # A slice that names no series stands alone.
    members = defaultdict(list)
    for row in sorted(places):
        series[row] = places[row].series
        members[places[row].series or row].append(row)
    for slices in members.values():
        positions[slices] = _positions([places[row] for row in slices])
    columns = images.labels.columns | {SERIES: np.array(series.tolist()), POSITION: positions}
    images = replace(images, labels=replace(images.labels, columns=columns))
    return replace(scan, catalogs=(images, *scan.catalogs[1:]))


def _positions(places: list[Place]) -> Array:
    """Along the most typical normal, since a series may tilt, as through the discs of a spine."""
    _, centres, normals = map(np.array, zip(*places, strict=True))
    typical = normals[(normals @ (normals.T @ normals) * normals).sum(axis=1).argmax()]
    return np.where(abs(normals @ typical) < _LEAST_COSINE, np.nan, (centres @ typical).round(4))


def _places(
    images: Catalog, rows: Array, advance: Callable[[int], object] = lambda _: None
) -> dict[int, Place]:
    """Of the rows that are slices. A file is read whole only if its start is not enough."""

    def read(most: int | None, row: int) -> bytes:
        with suppress(OSError):  # Packing the file reports that.
            if (file := images.files_of(row)[0]) and file.size <= limits.IMAGE_FILE_BYTES:
                return images.listing.tree.read(file, most)
        return b""

    def size(most: int | None, row: int) -> int:
        return most or (file.size if (file := images.files_of(row)[0]) else 0)

    places, waiting = {}, rows.tolist()
    for most in _HEAD_BYTES, None:
        asked, waiting = waiting, []
        starts = read_ahead(partial(read, most), asked, partial(size, most))
        for row, data in zip(asked, starts, strict=True):
            if (place := _place(data, is_whole=most is None)) is None:
                waiting.append(row)
            elif place is not NOWHERE:
                places[row] = place
            advance(int(place is not None))
    return places


def _place(data: bytes, is_whole: bool) -> Place | None:
    if image_kind(data) != "DICOM":
        return NOWHERE
    from pipeprep.imaging.decoders.dicom.slices import place_of

    return place_of(data, is_whole)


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
