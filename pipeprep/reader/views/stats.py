"""Exact per-channel mean and standard deviation."""

from collections.abc import Iterable

import numpy as np

from pipeprep.model.arrays import Array

# Sums of up to 258 squared bytes stay below 2^24, where float32 is still exact.
_EXACT_RUN = 256


def channel_sums(images: Array | list[Array]) -> Array:
    """(2, C) float64: the sums of the values and of their squares."""
    if isinstance(images, list):
        return np.asarray(sum(map(channel_sums, images)))
    depth = images.shape[-1]
    lines = images.reshape(-1, images.shape[-2] * depth)
    kind = np.float32 if images.dtype == np.uint8 else np.float64
    totals = np.zeros((2, lines.shape[1]))
    # Summing down the lines is vectorised; summing along them, by channel, is not.
    for start in range(0, len(lines), _EXACT_RUN):
        block: Array = lines[start : start + _EXACT_RUN].astype(kind)
        totals[0] += np.einsum("ij->j", block)
        totals[1] += np.einsum("ij,ij->j", block, block)
    sums: Array = totals.reshape(2, -1, depth).sum(axis=1)
    return sums


def mean_and_std(sums: Iterable[Array], count: int, white: int) -> tuple[Array, Array]:
    mean, mean_square = np.sum(list(sums), axis=0) / count
    return mean / white, np.sqrt(np.maximum(mean_square - mean**2, 0)) / white
