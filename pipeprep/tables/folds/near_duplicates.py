"""Near-duplicates: rows that show one picture, saved again or resized.

A copy of a sharp photo can be further from its original than two photos of skin are from each
other, so no fixed distance tells them apart. Two rows are linked when both of these hold:

- They stand apart. Going outwards from each, the other comes before a *gap*, beyond which the
  next image is three times as far. No gap among the first few images means look-alikes (X-rays).
- They differ little for their contrast. This matters most where there are hardly any neighbours.
  Images with almost no contrast are never linked here.
"""

import numpy as np

from pipeprep.imaging.signature import SIDE, THUMBNAIL_BYTES
from pipeprep.model.arrays import Array
from pipeprep.tables.folds.neighbours import FAR, nearest

_GAP = 3
# The most versions of one picture. Identical rows count once, however many they are.
_MOST_VERSIONS = 8
# Distances are Euclidean, in levels of 255. Rounding alone puts two thumbnails this far apart.
_ROUNDING = 3
_LEAST_CONTRAST = 4
# How much of their contrast two patterns may differ by. Among few images a gap proves little.
_TOLERANCE = 1 / 3
_TOLERANCE_AMONG_FEW = 1 / 8
_FEW = 24
_PAIRS_AT_ONCE = 8_192


def near_pairs(signatures: Array) -> Array:
    """Pairs of rows, (K, 2), closest first, from (N, SIGNATURE_BYTES) uint8.

    Of rows with equal signatures, the first is paired with each of the others, and stands for
    them in every other pair.
    """
    if len(signatures) < 2:
        return np.empty((0, 2), np.int64)
    _, first_rows, image_of_row = np.unique(
        _hashes(signatures), return_index=True, return_inverse=True
    )
    thumbnails = signatures[:, :THUMBNAIL_BYTES]
    repeats = np.flatnonzero(first_rows[image_of_row] != np.arange(len(signatures)))
    equal = np.column_stack([first_rows[image_of_row[repeats]], repeats])
    apart, distances = _standing_apart(thumbnails[first_rows])
    pairs = np.concatenate([equal, np.sort(first_rows[apart], axis=1)])
    distances = np.concatenate([np.zeros(len(equal), np.int64), distances])

    tolerance = _TOLERANCE_AMONG_FEW if len(first_rows) < _FEW else _TOLERANCE
    alike = np.zeros(len(pairs), bool)
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        part = slice(start, start + _PAIRS_AT_ONCE)
        alike[part] = _differ_little(thumbnails[pairs[part]], distances[part], tolerance)
    order = np.lexsort((pairs[:, 1], pairs[:, 0], distances))
    return pairs[order[alike[order]]]


def _hashes(signatures: Array) -> Array:
    words = np.ascontiguousarray(signatures).view("<u8")
    factors = np.random.RandomState(0).randint(2**63, size=words.shape[1], dtype=np.uint64)
    hashes: Array = words @ (factors | np.uint64(1))
    return hashes


def _standing_apart(thumbnails: Array) -> tuple[Array, Array]:
    """The pairs in which each comes before the other's last gap, and their squared distances."""
    neighbours, distances = nearest(thumbnails, _MOST_VERSIONS)
    inner, outer = distances[:, :-1], distances[:, 1:]
    gaps = (inner < FAR) & (outer >= _GAP**2 * np.maximum(inner, _ROUNDING))
    before_a_gap = np.logical_or.accumulate(gaps[:, ::-1], axis=1)[:, ::-1]
    rows, ranks = np.nonzero(before_a_gap)
    others = neighbours[rows, ranks]
    seen_back = (neighbours[others, :-1] == rows[:, None]) & before_a_gap[others]
    mutual = seen_back.any(axis=1) & (rows < others)
    return np.column_stack([rows, others])[mutual], distances[rows, ranks][mutual]


def _differ_little(pairs: Array, squared_distances: Array, tolerance: float) -> Array:
    """For (K, 2, THUMBNAIL_BYTES) thumbnails, whether each two are alike for their contrast."""
    # The pattern is the brightness less the mean of each line and column. The bars of a padded
    # image leave no trace in it, so they are not taken for contrast.
    cells = pairs[:, :, : SIDE * SIDE].reshape(-1, 2, SIDE, SIDE).astype(np.int64)
    for axis in (2, 3):
        cells = SIDE * cells - cells.sum(axis=axis, keepdims=True)
    contrast = _length(cells).min(axis=1)
    allowed = tolerance * contrast + _ROUNDING
    # The whole thumbnail may differ more: a bar may be a pixel wider, or a colour profile lost.
    alike: Array = (
        (contrast >= _LEAST_CONTRAST)
        & (_length(cells[:, 0] - cells[:, 1]) <= allowed)
        & (np.sqrt(squared_distances) <= 2 * allowed)
    )
    return alike


def _length(patterns: Array) -> Array:
    lengths: Array = np.sqrt((patterns**2).sum(axis=(-2, -1))) / SIDE**2
    return lengths
