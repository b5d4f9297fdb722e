"""Telling a picture from the plain backdrop around it.

Pixels are judged in *cells*, whose means are free of most noise.
"""

import numpy as np

from pipeprep.imaging.pixels import as_array, as_image
from pipeprep.imaging.resample import by_plane
from pipeprep.model.arrays import Array
from pipeprep.model.regions import Region

_CELLS, _LEAST_CELL = 128, 4  # along the longer side, and pixels along a cell
# In levels of 255. Black and white backdrops are noisy. Any other must be flat, as skies are not.
_BLACK, _WHITE, _TINT = 32, 215, 16
_NOISY, _FLAT = 10, 1
_PLAIN_EDGE = 0.9  # the share of an edge that a backdrop covers, if a label lies on the rest
_DRIFT = 3  # from one stretch of it to another. Pale skin or a wall changes more.
_LABEL = 0.1  # what stands apart with less than this share of the picture's area is no part of it


def content_of(pixels: Array) -> Region | None:
    """The part of an (H, W, C) image that lies inside any plain border; None if all is plain."""
    height, width = pixels.shape[:2]
    cell = _cell_side(pixels)
    cells = _means(pixels, cell, cell)
    level = _level(pixels, cells)
    backdrops = _backdrops(cells / level)

    def shown(means: Array) -> Array:
        return ~np.asarray(np.any([_is_close(means / level, one) for one in backdrops], axis=0))

    if not backdrops:
        return 0, 0, width, height
    if not (found := shown(cells)).any():
        return None
    rows, columns = _main_part(found)
    # A cell may hide a line or two of the picture, so take one more, and then go line by line.
    top, bottom = max(0, rows.start - 1) * cell, min(height, (rows.stop + 1) * cell)
    left, right = max(0, columns.start - 1) * cell, min(width, (columns.stop + 1) * cell)
    part, reach = pixels[top:bottom, left:right], 2 * cell

    def plain_lines(side: Array) -> int:
        is_shown = shown(_means(side[:reach], 1, 4 * cell)).any(axis=1)
        return int(is_shown.argmax()) if is_shown.any() else 0

    turned = part.swapaxes(0, 1)
    cuts = [plain_lines(side) for side in (turned, part, turned[::-1], part[::-1])]
    return left + cuts[0], top + cuts[1], right - cuts[2], bottom - cuts[3]


def is_backdrop(pixels: Array) -> bool:
    """Whether an (H, W, C) tile is plain black, white or grey throughout."""
    # A tile with a picture nearly always shows that in its corner.
    for part in (pixels[:32, :32], pixels):
        cells = _means(part, _cell_side(pixels), _cell_side(pixels))
        planes = np.ascontiguousarray(cells.reshape(-1, cells.shape[2]).T) / _level(pixels, cells)
        colour, extremes = planes.mean(axis=1), np.array([planes.min(axis=1), planes.max(axis=1)])
        if np.ptp(colour) > _TINT or not _is_close(extremes, colour).all():
            return False
    return True


def _cell_side(pixels: Array) -> int:
    return _LEAST_CELL * max(1, max(pixels.shape[:2]) // (_CELLS * _LEAST_CELL))


def _means(pixels: Array, height: int, width: int) -> Array:
    """Of cells of this size. A few lines of each stand for all, which is much quicker."""
    step = max(1, height // _LEAST_CELL)

    def reduced(lines: Array) -> Array:
        return as_array(as_image(lines).reduce((width, height // step))).astype(np.float32)

    if pixels.dtype == np.uint8 and pixels.shape[2] in (1, 3):
        return reduced(pixels[::step])
    return by_plane(reduced, pixels[::step].astype(np.float32))


def _level(pixels: Array, cells: Array) -> float:
    """One level of 255. Sixteen bits seldom use their range, so there the brightest is white."""
    return 1 if pixels.dtype == np.uint8 else (float(cells.max()) or 1) / 255


def _is_close(cells: Array, colour: Array) -> Array:
    is_noisy = colour.max() <= _BLACK or colour.min() >= _WHITE
    # Plane by plane, because NumPy is slow along a short last axis.
    gaps = [np.abs(cells[..., plane] - value) for plane, value in enumerate(colour)]
    close: Array = np.max(gaps, axis=0) <= (_NOISY if is_noisy else _FLAT)
    return close


def _backdrops(cells: Array) -> list[Array]:
    """The colour of each edge that is plain."""
    found = []
    for edge in (cells[0], cells[-1], cells[:, 0], cells[:, -1]):
        colour = np.median(edge, axis=0)
        plain = edge[_is_close(edge, colour)]
        if len(plain) >= _PLAIN_EDGE * len(edge):
            stretches = [part.mean() for part in np.array_split(plain, min(6, len(plain)))]
            found += [colour] if np.ptp(stretches) <= _DRIFT else []
    return found


def _main_part(found: Array) -> tuple[slice, slice]:
    """The rows and columns of the cells that show something, less labels and specks."""
    rows = columns = slice(None)
    for _ in range(2):  # Leaving out a label's rows may free its columns, and the other way round.
        rows = _main_span(found[:, columns].sum(axis=1))
        columns = _main_span(found[rows].sum(axis=0))
    return rows, columns


def _main_span(counts: Array) -> slice:
    """From the first to the last run of lines that is not small beside the largest."""
    runs = np.flatnonzero(np.diff(counts > 0, prepend=False, append=False)).reshape(-1, 2)
    areas = np.add.reduceat(counts, runs[:, 0])
    kept = runs[areas >= _LABEL * areas.max()]
    return slice(int(kept[0, 0]), int(kept[-1, 1]))
