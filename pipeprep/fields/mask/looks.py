"""Whether a mask's values look like class numbers, or like a black-and-white picture."""

from enum import IntEnum

import numpy as np

from pipeprep.model.arrays import Array

WHITES = (255, 65535)
SAMPLE_SIZE = 48  # how many masks stand for those whose looks were not recorded
LOOK_SHIFT = 8  # the place of the look's three bits in the `conversions` of a mask's index entry


class Look(IntEnum):
    """Stores record these numbers."""

    UNKNOWN = 0
    EMPTY = 1
    ONES = 2  # 0 and 1
    WHITE = 3  # 0 and white, perhaps with a few greys along the edges
    SOFT = 4  # the same with many greys, as blurring, resizing and JPEG leave them
    CLASSES = 5
    CLASSES_AND_WHITE = 6  # White then means "ignore".
    ALL_WHITE = 7  # It may be all object, or all "ignore".


def look_of(values: Array) -> Look:
    """Of (H, W, 1) unsigned values. Most masks take one or two quick passes."""
    peak = int(values.max())
    if peak <= 1:
        return Look.ONES if peak else Look.EMPTY
    white = WHITES[peak > 255]
    # Adding 1 wraps the type's own white round to 0.
    below_white = int((values.astype(np.min_scalar_type(white), copy=False) + 1).max()) - 1
    if below_white <= 0:
        return Look.WHITE if below_white == 0 else Look.ALL_WHITE
    margin = peak // 16 + 1  # Values this near to black or white pass for them.
    if 2 * below_white > white and on_slopes(values, (values >= margin) & (values < peak)):
        counts = np.bincount(values.ravel())
        greys = np.count_nonzero(counts[1:-1])
        near_the_ends = (counts[:margin].sum() + counts[-margin:].sum()) / values.size
        if greys >= 5 and near_the_ends > 1 / 3:
            return Look.SOFT
        if greys >= 2 and near_the_ends > 3 / 4:
            return Look.WHITE
    return Look.CLASSES_AND_WHITE if peak == white else Look.CLASSES


def on_slopes(values: Array, chosen: Array) -> bool:
    """Whether most of the chosen pixels have a brighter neighbour.

    Those of soft edges and of noise do. Those of an object do not, however small or thin it is.
    """
    rises = np.zeros(values.shape, bool)
    rises[:-1] = values[1:] > values[:-1]
    rises[1:] |= values[:-1] > values[1:]
    rises[:, :-1] |= values[:, 1:] > values[:, :-1]
    rises[:, 1:] |= values[:, :-1] > values[:, 1:]
    return bool(np.count_nonzero(rises & chosen) > 0.6 * np.count_nonzero(chosen))


def looks_in(conversions: Array) -> Array:
    return (conversions >> LOOK_SHIFT & 7).astype(np.intp)


def black_and_white(looks: Array) -> Array:
    """Which of a set's masks show that it is black and white. None do if it has classes.

    A set with classes may have masks of only background and "ignore", but not mostly those.
    """
    counts = np.bincount(looks, minlength=len(Look))
    classes, ignoring = counts[Look.CLASSES], counts[Look.CLASSES_AND_WHITE]
    is_telling = np.zeros(len(Look), bool)
    is_telling[Look.SOFT] = 10 * counts[Look.SOFT] > classes + ignoring
    is_telling[Look.WHITE] = counts[Look.WHITE] > max(10 * ignoring, classes)
    is_telling[Look.ALL_WHITE] = not (classes or ignoring or counts[Look.ONES])
    found: Array = is_telling[looks]
    return found
