"""What an image shows beyond its signature. It is looked at only where images seem to be copies."""

import numpy as np

from pipeprep.imaging.signature import cell_shares
from pipeprep.model.arrays import Array

_BLOCKS, _BLOCK_SIDE = 8, 4
# A block counts for less if the mean square of its detail is below this, as compression's noise is.
_NOISE = 4
# Copies of real photos disagreed in up to 0.34 of their detail, and pages of text mostly in 0.5.
_MOST_DISAGREEMENT = 0.36
_BLANK_LEVELS = 4


def is_blank(pixels: Array) -> bool:
    """Whether an (H, W, C) image is of one colour, perhaps between the bars of padding."""
    tolerance = _BLANK_LEVELS if pixels.dtype == np.uint8 else 0
    values = np.nan_to_num(pixels.astype(np.float32))
    middle = values[tuple(slice(2 * side // 5, 3 * side // 5 + 1) for side in values.shape[:2])]
    along_bars = min(np.ptp(values, axis=axis).max() for axis in (0, 1))
    return bool(max(along_bars, np.ptp(middle, axis=(0, 1)).max()) <= tolerance)


def detail_of(pixels: Array) -> Array:
    """A fine thumbnail, less what neighbouring lines and columns share, as a line for each block.

    Margins, bars and the spacing of lines of text leave no trace in it.
    """
    height, width, channels = pixels.shape
    side = _BLOCKS * _BLOCK_SIDE + 1
    green = pixels[:, :, min(1, channels - 1)].astype(float)
    if pixels.dtype != np.uint8:
        green[~np.isfinite(green)] = 0
        green *= 255 / (np.abs(green).max() or 1)
    cells = cell_shares(height, side) @ green @ cell_shares(width, side).T
    detail = np.diff(np.diff(cells, axis=0), axis=1) / (2 * height * width)
    blocks: Array = detail.reshape((_BLOCKS, _BLOCK_SIDE) * 2).swapaxes(1, 2)
    return blocks.reshape(_BLOCKS**2, -1)


def details_agree(first: Array, second: Array) -> bool:
    """Blur, noise or a logo give one copy more detail. Only two pictures each have their own."""
    in_both = np.minimum((first**2).mean(axis=1), (second**2).mean(axis=1))
    unshared = in_both - (first * second).mean(axis=1)
    weights = 1 / (in_both + _NOISE)
    return bool(unshared @ weights <= _MOST_DISAGREEMENT * (in_both @ weights + 1))
