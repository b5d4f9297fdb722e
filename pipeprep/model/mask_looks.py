"""Whether a mask's values look like class numbers, or like a black-and-white picture."""

from enum import IntEnum

import numpy as np

from pipeprep.model.arrays import Array

WHITES = (255, 65535)
SAMPLE_SIZE = 48  # how many masks stand for a set whose looks were not recorded


class Look(IntEnum):
    """Stores record these numbers."""

    UNKNOWN = 0
    EMPTY = 1
    ONES = 2  # 0 and 1
    WHITE = 3  # 0 and white, perhaps with a few greys along the edges
    SOFT = 4  # the same with many greys, as blurring, resizing and JPEG leave them
    CLASSES = 5
    CLASSES_AND_WHITE = 6  # White then means "ignore".


def look_of(values: Array) -> Look:
    """Of (H, W, 1) unsigned values. Most masks take one or two quick passes."""
    peak = int(values.max())
    if peak <= 1:
        return Look.ONES if peak else Look.EMPTY
    white = WHITES[peak > 255]
    # Adding 1 wraps the type's own white round to 0.
    below_white = int((values.astype(np.min_scalar_type(white), copy=False) + 1).max()) - 1
    if below_white <= 0:
        return Look.WHITE
    if 2 * below_white > white and not fills_areas(values, (values > 0) & (values < peak)):
        counts = np.bincount(values.ravel())
        greys, margin = np.count_nonzero(counts[1:-1]), peak // 16 + 1
        near_the_ends = (counts[:margin].sum() + counts[-margin:].sum()) / values.size
        if greys >= 5 and near_the_ends > 1 / 3:
            return Look.SOFT
        if greys >= 2 and near_the_ends > 3 / 4:
            return Look.WHITE
    return Look.CLASSES_AND_WHITE if peak == white else Look.CLASSES


def fills_areas(values: Array, chosen: Array) -> bool:
    """Whether the chosen pixels lie in patches of one value, unlike those of edges and noise."""
    here = values[:-1, :-1]
    inside = chosen[:-1, :-1] & (here == values[1:, :-1]) & (here == values[:-1, 1:])
    return bool(3 * np.count_nonzero(inside) >= np.count_nonzero(chosen))


def black_and_white(looks: Array) -> Array:
    """Which of a set's masks show that it is black and white. None do if it has classes.

    A set with classes may have masks of only background and "ignore", but not mostly those.
    """
    counts = np.bincount(looks, minlength=len(Look))
    classes, ignoring = counts[Look.CLASSES], counts[Look.CLASSES_AND_WHITE]
    is_soft = 10 * counts[Look.SOFT] > classes + ignoring
    is_white = counts[Look.WHITE] > max(10 * ignoring, classes)
    found: Array = ((looks == Look.SOFT) & is_soft) | ((looks == Look.WHITE) & is_white)
    return found
