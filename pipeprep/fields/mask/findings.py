"""What each mask file showed as it was read, and the stops that all of them together call for.

It is kept in the `conversions` of the mask's index entry. So it is there for rows that another run
or another machine made, and those need not be read again.
"""

from collections.abc import Collection, Sequence
from enum import IntEnum
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import DataError
from pipeprep.model.wording import counted

if TYPE_CHECKING:  # Reading a store does not load it.
    from pipeprep.fields.source import TriedRows

WHITES = (255, 65535)
SAMPLE_SIZE = 48  # how many masks stand for those whose looks were not recorded
_LOOK_SHIFT = 8  # the place of the look's three bits
# Some values reached the threshold; or none did, and they are mere noise.
_REACHED, _NOISE = 4, 32
# The upper half holds the greatest value. Bits 12 to 14 name libraries, in every field's entries.
_PEAK_SHIFT = 16


class Look(IntEnum):
    """Whether values look like class numbers, or like a picture. Stores record these numbers."""

    UNKNOWN = 0
    EMPTY = 1
    ONES = 2  # 0 and 1
    WHITE = 3  # 0 and white, perhaps with a few greys along the edges
    SOFT = 4  # the same with many greys, as blurring, resizing and JPEG leave them
    CLASSES = 5
    CLASSES_AND_WHITE = 6  # White then means "ignore".
    ALL_WHITE = 7  # It may be all object, or all "ignore".


_BY_DOUBT = (
    *(Look.UNKNOWN, Look.EMPTY, Look.ALL_WHITE, Look.ONES),
    *(Look.CLASSES, Look.CLASSES_AND_WHITE, Look.WHITE, Look.SOFT),
)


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
    if 2 * below_white > white and _on_slopes(values, (values >= margin) & (values < peak)):
        counts = np.bincount(values.ravel())
        greys = np.count_nonzero(counts[1:-1])
        near_the_ends = (counts[:margin].sum() + counts[-margin:].sum()) / values.size
        if greys >= 5 and near_the_ends > 1 / 3:
            return Look.SOFT
        if greys >= 2 and near_the_ends > 3 / 4:
            return Look.WHITE
    return Look.CLASSES_AND_WHITE if peak == white else Look.CLASSES


def _on_slopes(values: Array, chosen: Array) -> bool:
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
    return (conversions >> _LOOK_SHIFT & 7).astype(np.intp)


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


def of_values(values: Array, look: Look) -> int:
    return look << _LOOK_SHIFT | int(values.max()) << _PEAK_SHIFT


def of_threshold(values: Array, threshold: int) -> int:
    peak = int(values.max())
    if peak >= threshold:
        return peak << _PEAK_SHIFT | _REACHED
    return peak << _PEAK_SHIFT | (_NOISE if peak and _on_slopes(values, values > 0) else 0)


def of_several(found: Sequence[int]) -> int:
    """For an image's masks together: those of the one that is likeliest to call for a stop."""

    def doubt(bits: int) -> tuple[int, bool, int]:
        peak = bits >> _PEAK_SHIFT
        return _BY_DOUBT.index(bits >> _LOOK_SHIFT & 7), bool(peak and not bits & _NOISE), -peak

    flags = reduce(or_, found, 0) % (1 << _LOOK_SHIFT) & ~_NOISE
    return max(found, key=doubt, default=Look.EMPTY << _LOOK_SHIFT) | flags


def check_threshold(rows: "TriedRows", threshold: int, meant: Collection[int]) -> None:
    bits, peaks = rows.conversions, rows.conversions >> _PEAK_SHIFT
    emptied = (peaks > 0) & (peaks < threshold)
    if emptied.any() and not (bits & _REACHED).any():
        raise DataError(
            f"--mask-threshold {threshold} would leave every mask empty",
            rows.faults(emptied, "has a mask with only lower values"),
            "Lower it. For masks of 0 and 1, leave it out.",
        )
    # Among class numbers, a threshold is meant to empty some masks. Here they are on another scale.
    top = max(int(peaks.max()), threshold)
    erased = emptied & (bits & _NOISE == 0) & (8 * peaks <= top) & ~np.isin(peaks, list(meant))
    if top >= 128 and (erased := erased & rows.is_new).any():
        low = max(1, int(peaks[erased].min()))
        raise DataError(
            f"--mask-threshold {threshold} would erase {counted(int(erased.sum()), 'mask')} with "
            f"values such as {low}, where others go up to {top}",
            rows.faults(erased, "has a mask with only lower values"),
            f"If no mask has soft edges, --mask-threshold {low} keeps them all; otherwise save "
            f"these again with {top} for {low}. If it is background, add --mask-map {low}={low}.",
        )


def check_looks(rows: "TriedRows", looks: Array) -> None:
    """What the existing output already holds was agreed to once, and is not asked about again."""
    headline = _doubt(looks)
    if not headline or headline == _doubt(looks[~rows.is_new]):
        return
    found = black_and_white(looks)
    peaks = rows.conversions >> _PEAK_SHIFT
    white, threshold = WHITES[bool(peaks[found].min() > 255)], threshold_for(looks, peaks)
    fix = f"--mask-threshold {threshold}" + f", or --mask-map {white}=1" * (threshold == 1)
    raise DataError(
        headline,
        rows.faults(found, "has a black-and-white mask"),
        f"For the classes 0 and 1, add {fix}. If the values are meant, as where {white} is "
        f'"ignore", add --mask-map {white}={white}.',
    )


def threshold_for(looks: Array, peaks: Array) -> int:
    """For a set that is black and white."""
    if Look.ONES in looks and Look.SOFT not in looks:
        return 1
    return (WHITES[bool(peaks[black_and_white(looks)].min() > 255)] + 1) // 2


def _doubt(looks: Array) -> str | None:
    found = looks[black_and_white(looks)]
    if Look.SOFT in found:
        return "the masks have soft edges, and each shade of grey would become a class"
    if not len(found):
        return None
    if Look.ONES in looks:
        return "some masks hold 0 and 1, and others 0 and white, such as 255"
    return "the masks hold 0 and white, such as 255, which a loss takes for a class of that number"
