"""Each point's nearest neighbours, in time that grows in step with the number of points.

A *tree* halves the points again and again, each time along a random direction, and only the points
that end in one *leaf* are compared. Close points seldom part, and hardly ever in every tree. A few
hundred points make one leaf, so their neighbours are exact.

Points are rows of at most 96 bytes. Their sums of products stay below 2^24, where float32 is
exact, so every machine finds the same neighbours.
"""

import numpy as np

from pipeprep.model.arrays import Array

# The squared distance that stands for a neighbour that is not there. Any real one is less.
FAR = 2**23
_TREES = 6
_LEAF = 64
_ONLY_LEAF = 512
_POINTS_AT_ONCE = 2_048
# A product of more points wakes the threads of the BLAS, which costs more than it saves.
_SMALL_PRODUCT = 128
_LOW_HALF = 2**32 - 1


def nearest(points: Array, count: int) -> tuple[Array, Array]:
    """For each point its `count` nearest others, closest first, and their squared distances."""
    total = len(points)
    # A neighbour is one integer, distance above row, so that sorting does all the work.
    absent = FAR << 32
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
    distances[leaf, :, place] = FAR
    places = np.arange(size, dtype=np.uint32)
    distances[:, places, places] = FAR
    bits = (size - 1).bit_length()
    keys = distances.astype(np.uint32 if bits < 9 else np.int64) << bits | places
    keys.sort(axis=2)
    best = keys[:, :, :count].astype(np.int64)
    rows = np.take_along_axis(leaves[:, None, :], best & (2**bits - 1), axis=2)
    neighbours: Array = (best >> bits << 32 | rows).reshape(-1, count)
    return neighbours
