"""Telling one stain, saved in its display colour, from a picture in colour.

Each pixel of a stain is a darker or lighter shade of one *tint*, so one channel holds all of it.
The test is on the means of patches, because lossy codings blur colour more than brightness.
"""

import numpy as np

from pipeprep.model.arrays import Array

_PATCHES_A_SIDE = 16
_NOISE = 0.025  # of white
# A pure tint has a channel at zero. JPEG clips its errors there, which makes them larger.
_PURE, _CLIPPING = 0.25, 0.12
_STRAY_SHARE = 0.08  # of the patches, for lettering and sharp edges


def has_one_tint(colors: Array, is_jpeg: bool) -> bool:
    """`colors` is (H, W, 3 or more)."""
    # Larger patches would hide fine colours, so only JPEG gets one as large as its block.
    side = max(2, min(8, min(colors.shape[:2]) // (2 if is_jpeg else 128)))
    patches, white = _patch_means(colors, side)
    tint = patches.sum(axis=0)
    if not tint.any():
        return True
    tint /= np.linalg.norm(tint)
    brightness = patches @ tint
    distances = np.linalg.norm(patches - np.outer(brightness, tint), axis=1)
    if tint.min() < _PURE * tint.max():
        distances -= _NOISE * white + _CLIPPING * brightness
    return bool((distances > _NOISE * white).mean() <= _STRAY_SHARE)


def _patch_means(colors: Array, side: int) -> tuple[Array, float]:
    """(N, 3) colours, and the value of white. 16-bit files seldom use their whole range."""
    step = max(side, min(colors.shape[:2]) // _PATCHES_A_SIDE)
    rows, columns = (
        np.minimum(np.arange(0, length, step)[:, None] + np.arange(side), length - 1).ravel()
        for length in colors.shape[:2]
    )
    sample = colors.take(rows, axis=0).take(columns, axis=1)[..., :3]
    white = 255 if colors.itemsize == 1 else int(sample.max())
    red, green, blue = np.moveaxis(sample, -1, 0)
    sample[np.minimum(np.minimum(red, green), blue) > 0.95 * white] = 0  # a scale bar
    strips = sample.reshape(-1, side, 3 * len(columns)).sum(axis=1, dtype=np.float32)
    return np.einsum("ijk->ik", strips.reshape(-1, side, 3)) / side**2, white
