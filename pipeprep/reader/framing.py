"""A `Framing`, applied on the processor: each row is cropped, turned and warped into its batch."""

import math
from functools import cache
from typing import Any

import numpy as np

from pipeprep.imaging.resample import resample_planes
from pipeprep.model.arrays import Array
from pipeprep.model.geometry import Box
from pipeprep.reader.buffers import Buffers
from pipeprep.reader.decoded import PixelSource
from pipeprep.reader.draws import FLIP_COLUMNS, FLIP_ROWS, LEAST_ROUNDED_SIDE, SWAP_AXES, Framing
from pipeprep.reader.opencv import apply_into, has_opencv, opencv

# Samples are turned this much at a time, to stay in the processor's cache.
_TURNED_BYTES = 800_000
_REUSED_BYTES = 128_000
_SCRATCH = Buffers(_TURNED_BYTES)
# A warp looks at four pixels, so past this step it would alias, and the row is shrunk first.
LARGEST_WARP_STEP = 1.25
_SHRINKS = np.array([1, 2, 4, 8])


def frame_into(out: Array, source: PixelSource, rows: Array, framing: Framing, border: str) -> None:
    """Fill the (B, H, W, C) `out` with these rows of the source."""
    turns, boxes, warped, matrices, steps = framing
    if boxes is None or warped is None or matrices is None or steps is None:
        source.read_into(out, rows)
        turn_each(out, turns)
        return
    # The smallest scale that still has a pixel for each of the output's.
    shrinks = _SHRINKS[np.searchsorted(_SHRINKS[1:], steps.min(axis=1) + 1e-9)].tolist()
    sizes = source.sizes(rows).tolist()
    for index, (pixels, shrink) in enumerate(source.one_by_one(rows, shrinks)):
        height, width = sizes[index][0] / shrink, sizes[index][1] / shrink
        if warped[index]:
            down, across = (steps[index] / shrink).tolist()
            if max(down, across) > LARGEST_WARP_STEP:
                size = math.ceil(height / max(1, down)), math.ceil(width / max(1, across))
                pixels, (height, width) = resample_planes(pixels, (0, 0, width, height), size), size
            _warp_into(out[index], pixels, matrices[index].tolist(), (height, width), border)
        else:
            left, top, right, bottom = boxes[index].tolist()
            box = left * width, top * height, right * width, bottom * height
            _crop_into(out[index], pixels, box)
    turn_each(out, np.where(warped, 0, turns))


def _crop_into(out: Array, pixels: Array, box: Box) -> None:
    """OpenCV is twice as fast, but it takes only whole pixels, and aliases if it shrinks."""
    height, width, _ = out.shape
    left, top, right, bottom = edges = tuple(map(round, box))
    suits = (
        LEAST_ROUNDED_SIDE <= right - left <= width and LEAST_ROUNDED_SIDE <= bottom - top <= height
    )
    if suits and math.dist(edges, box) < 1e-6 and has_opencv():
        part, resize = pixels[top:bottom, left:right], opencv().resize
        apply_into(out, part, lambda source, result: resize(source, (width, height), result))
    else:
        out[:] = resample_planes(pixels, box, (height, width))


def _warp_into(
    out: Array, pixels: Array, matrix: list[list[float]], extent: tuple[float, float], border: str
) -> None:
    """`extent` is the height and width of the row within `pixels`."""
    cv2, (height, width, _) = opencv(), out.shape
    lines, margins = [], []
    for (by_x, by_y, start), length, present in zip(
        matrix, extent[::-1], pixels.shape[1::-1], strict=True
    ):
        # OpenCV counts in pixels, from the middle of the first.
        by_x, by_y = by_x * length / width, by_y * length / height
        start = start * length + (by_x + by_y - 1) / 2
        # It is several times slower at reflecting than at reading a margin that is there already.
        before = after = 0
        if border == "reflect":
            reach_x, reach_y = by_x * (width - 1), by_y * (height - 1)
            before = max(0, math.ceil(1 - start - min(0, reach_x) - min(0, reach_y)))
            after = max(0, math.ceil(start + max(0, reach_x) + max(0, reach_y) + 2 - present))
        lines.append((by_x, by_y, start + before))
        margins.append((before, after))

    def warp(source: Array, result: Array) -> None:
        (left, right), (top, bottom) = margins
        if left or right or top or bottom:
            source = cv2.copyMakeBorder(source, top, bottom, left, right, cv2.BORDER_REFLECT)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        cv2.warpAffine(source, np.array(lines), (width, height), result, flags)

    apply_into(out, pixels, warp)


def turn_each(images: Array, turns: Array) -> None:
    """Turn each of (B, H, W, C) images in place, taking together those that turn alike."""
    step = max(1, _TURNED_BYTES // max(1, images[:1].nbytes))
    for turn in set(turns.tolist()) - {0}:
        alike = (turns == turn).nonzero()[0]
        for start in range(0, len(alike), step):
            chosen = alike[start : start + step]
            some = _scratch((len(chosen), *images.shape[1:]), images.dtype)
            images[chosen] = turned(images.take(chosen, axis=0, out=some, mode="clip"), turn)


def turned(images: Array, turn: int) -> Array:
    """(B, H, W, C) images, all turned alike. It may be a view, but each line is contiguous."""
    if turn & SWAP_AXES:
        swapped = images.swapaxes(1, 2)
        images = _copied(swapped[:, :, ::-1] if turn & FLIP_COLUMNS else swapped)
    elif turn & FLIP_COLUMNS:
        # Reversing every axis is one long run for NumPy, and undoing the other two costs nothing.
        images = _reversed(images)[::-1, ::-1]
    return images[:, ::-1] if turn & FLIP_ROWS else images


def _reversed(images: Array) -> Array:
    """A copy of `images[::-1, ::-1, ::-1]`. This is most of the cost of a flip."""
    if images.shape[3] != 3 or images.itemsize != 1 or images.size % 8:
        return _copied(images[::-1, ::-1, ::-1])
    # Taking words from the end, in the other byte order, reverses all the bytes with SIMD.
    values = _scratch((images.size,), images.dtype)
    values.view("<u8")[:] = images.reshape(-1).view(">u8")[::-1]
    # That also swaps each pixel's first and last channel, which an XOR swap undoes.
    firsts, lasts = values[:-2], values[2:]
    difference = np.bitwise_xor(firsts, lasts, out=_scratch(firsts.shape, firsts.dtype))
    difference &= _first_channels(len(firsts).bit_length())[: len(firsts)]
    firsts ^= difference
    lasts ^= difference
    return values.reshape(images.shape)


def _scratch(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """The allocator may give a large array fresh pages each time, which cost more than a flip."""
    size = math.prod(shape) * dtype.itemsize
    if _REUSED_BYTES < size <= _TURNED_BYTES:
        return _SCRATCH.take(shape, dtype)
    return np.empty(shape, dtype)


@cache
def _first_channels(bits: int) -> Array:
    """A mask of every third byte, at least 2 ** bits long."""
    return np.tile(np.array([255, 0, 0], np.uint8), 2**bits // 3 + 1)


def _copied(view: Array) -> Array:
    """NumPy's own copy would loop over the few channels of each pixel, ten times slower."""
    copy = _scratch(view.shape, view.dtype)
    pixel_bytes = view.shape[3] * view.itemsize
    if pixel_bytes in (1, 2, 4, 8):
        copy.view(f"u{pixel_bytes}")[:] = view.view(f"u{pixel_bytes}")
    else:
        for channel in range(view.shape[3]):
            copy[..., channel] = view[..., channel]
    return copy
