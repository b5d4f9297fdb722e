"""Geometry for values that must not be blended: from the original to the row, and back.

Pillow's NEAREST picks the pixels in both directions, so its rounding is ours.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise

import numpy as np
from PIL import Image

from pipeprep.imaging.pixels import padded
from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError
from pipeprep.model.geometry import Geometry, Size


def fitted(values: Array, geometry: Geometry, pad: int, dtype: str) -> Array:
    """Upright (H, W, K) values on the geometry's canvas."""
    left, top, right, bottom = geometry.box
    if (bottom - top, right - left) == geometry.scaled_size and not (left % 1 or top % 1):
        part = values[int(top) : int(bottom), int(left) : int(right)]
        return padded(np.array(part, dtype), geometry, pad)
    size, nearest = geometry.scaled_size[::-1], Image.Resampling.NEAREST
    scaled = np.empty((*geometry.scaled_size, values.shape[2]), dtype)
    for plane in range(values.shape[2]):
        scaled[..., plane] = Image.fromarray(values[..., plane]).resize(size, nearest, geometry.box)
    return padded(scaled, geometry, pad)


def restored(values: Array, geometries: Sequence[Geometry]) -> Array:
    """Values that cover the last canvas, on the first source. What was cropped away is 0."""
    _check_axes(values.shape, geometries[-1].canvas_size)
    rows, kept_rows = _positions(values.shape[0], geometries, axis=0)
    columns, kept_columns = _positions(values.shape[1], geometries, axis=1)
    original: Array = values.take(rows, axis=0).take(columns, axis=1)
    original[~kept_rows] = 0
    original[:, ~kept_columns] = 0
    return original


def _check_axes(shape: tuple[int, ...], row: Size) -> None:
    """In (K, H, W), as PyTorch has it, only the last two axes have the row's proportions."""
    fits = [abs(h * row[1] - w * row[0]) <= sum(row) / 2 for h, w in pairwise(shape)]
    if len(shape) not in (2, 3) or 0 in shape or fits == [False, True]:
        raise UsageError(f"a row's prediction must be (H, W) or (H, W, K), not {shape}")


def _positions(count: int, geometries: Sequence[Geometry], axis: int) -> tuple[Array, Array]:
    """Along one axis, which of `count` values each original pixel takes, and if it was kept."""
    length = geometries[0].source_size[axis]
    # A place x of the original lies at x * scale + shift on the canvas.
    scale, shift = Fraction(1), Fraction(0)
    first, last = Fraction(0), Fraction(length)  # of the original, what no step has cropped
    for geometry in geometries:
        low, high = map(Fraction, geometry.box[1 - axis :: 2])
        first, last = max(first, (low - shift) / scale), min(last, (high - shift) / scale)
        step = geometry.scaled_size[axis] / (high - low)
        scale, shift = scale * step, (shift - low) * step + geometry.offset[axis]
    step = Fraction(count, geometries[-1].canvas_size[axis])
    start, end = shift * step, (length * scale + shift) * step
    base = max(0, math.floor(start))
    numbers = Image.fromarray(np.arange(base, count, dtype=np.int32)[None])
    extent = (float(start - base), 0, float(end - base), 1)
    picked = numbers.transform((length, 1), Image.Transform.EXTENT, extent, fillcolor=-1)
    centres = np.arange(length) + 0.5
    positions = np.asarray(picked)[0]
    # Rounding can put a kept pixel's centre just past either end.
    positions = np.where(positions >= 0, positions, np.where(centres < length / 2, 0, count - 1))
    return positions, (centres >= float(first)) & (centres < float(last))
