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
from pipeprep.tables.folds.groups import equal_pairs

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
# The squared distance that stands for a neighbour that is not there. Any real one is less.
_FAR = 2**23
_TREES = 6
_LEAF = 64
_ONLY_LEAF = 512
_POINTS_AT_ONCE = 2_048
# A product of more points wakes the threads of the BLAS, which costs more than it saves.
_SMALL_PRODUCT = 128
_LOW_HALF = 2**32 - 1


def near_pairs(signatures: Array) -> Array:
    """Pairs of rows, (K, 2), closest first, from (N, SIGNATURE_BYTES) uint8.

    Of rows with equal signatures, the first is paired with each of the others, and stands for
    them in every other pair.
    """
    if len(signatures) < 2:
        return np.empty((0, 2), np.int64)
    hashes, thumbnails = _hashes(signatures), signatures[:, :THUMBNAIL_BYTES]
    equal, first_rows = equal_pairs(hashes), np.unique(hashes, return_index=True)[1]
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
    gaps = (inner < _FAR) & (outer >= _GAP**2 * np.maximum(inner, _ROUNDING))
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


def nearest(points: Array, count: int) -> tuple[Array, Array]:
    """For each point its `count` nearest others, closest first, and their squared distances.

    Its time grows in step with the number of points. A *tree* halves them again and again, each
    time along a random direction, and only those that end in one *leaf* are compared. Close points
    seldom part, and hardly ever in every tree. A few hundred make one leaf, and so are exact.

    Points are rows of at most 96 bytes. Their sums of products stay below 2^24, where float32 is
    exact, so every machine finds the same neighbours.
    """
    total = len(points)
    # A neighbour is one integer, distance above row, so that sorting does all the work.
    absent = _FAR << 32
    found = np.full((total + 1, count), absent)
    random = np.random.RandomState(0)
    if total <= _ONLY_LEAF:
        trees = iter([np.arange(max(total, count))[None]])
    else:
        trees = (_leaves(points, random) for _ in range(_TREES))
    for tree in trees:
        for leaves in np.array_split(tree, -(-tree.size // _POINTS_AT_ONCE)):
            rows = np.minimum(leaves.ravel(), total)
            both = np.hstack([found[rows], _nearest_in_leaves(points, leaves, count)])
            both.sort(axis=1)
            both[:, 1:][both[:, 1:] == both[:, :-1]] = absent
            both.sort(axis=1)
            found[rows] = both[:, :count]
    return found[:total] & _LOW_HALF, found[:total] >> 32


def _leaves(points: Array, random: "np.random.RandomState") -> Array:
    """One tree, as rows of point numbers. Numbers past the last point pad them to one length."""
    depth = ((len(points) - 1) // _LEAF).bit_length()
    padded = -(-len(points) // 2**depth) * 2**depth
    directions = random.choice(np.array([-1, 1], np.float32), (depth, points.shape[1]))
    positions = np.zeros((depth, padded), np.int16)
    for start in range(0, len(points), _SMALL_PRODUCT):
        part = points[start : start + _SMALL_PRODUCT]
        positions[:, start : start + len(part)] = directions @ part.astype(np.float32).T
    # Padding goes to either end at random, so that it does not gather in a few leaves.
    positions[:, len(points) :] = random.choice([-32767, 32767], (depth, padded - len(points)))
    nodes = np.arange(padded, dtype=np.int64)[None]
    for along in positions:
        half = nodes.shape[1] // 2
        keys = along[nodes].astype(np.int64) << 32 | nodes
        keys.partition(half, axis=1)
        nodes = (keys & _LOW_HALF).reshape(-1, half)
    return np.sort(nodes, axis=1)


def _nearest_in_leaves(points: Array, leaves: Array, count: int) -> Array:
    size = leaves.shape[1]
    vectors = points.take(leaves, axis=0, mode="clip").astype(np.float32)
    # A copy, because the general product is faster than the one for a matrix with itself.
    products = (vectors @ vectors.transpose(0, 2, 1).copy()).astype(np.int32)
    lengths = np.diagonal(products, axis1=1, axis2=2)
    distances = lengths[:, :, None] + lengths[:, None, :] - 2 * products
    leaf, place = np.nonzero(leaves >= len(points))
    distances[leaf, :, place] = _FAR
    places = np.arange(size, dtype=np.uint32)
    distances[:, places, places] = _FAR
    bits = (size - 1).bit_length()
    keys = distances.astype(np.uint32 if bits < 9 else np.int64) << bits | places
    keys.sort(axis=2)
    best = keys[:, :, :count].astype(np.int64)
    rows = np.take_along_axis(leaves[:, None, :], best & (2**bits - 1), axis=2)
    neighbours: Array = (best >> bits << 32 | rows).reshape(-1, count)
    return neighbours
