"""Flips and quarter turns. They only move values, so every way of doing them gives the same.

OpenCV turns large samples, if it is installed. The rest is NumPy, whose own loops are slow over the
few channels of a pixel.
"""

from functools import cache

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.reader.changes.draws import FLIP_COLUMNS, FLIP_ROWS, SWAP_AXES
from pipeprep.reader.changes.opencv import has_opencv, opencv

# Samples that turn alike are gathered this much at a time, to stay in the processor's cache.
_GATHERED_BYTES = 800_000
# Smaller samples are quicker to turn together than with a call for each.
_LEAST_OPENCV_BYTES = 40_000
_OPENCV_FLIPS = {FLIP_ROWS: 0, FLIP_COLUMNS: 1, FLIP_ROWS | FLIP_COLUMNS: -1}


def turn_each(images: Array, turns: Array) -> None:
    """Turn each of (B, H, W, C) images in place, taking together those that turn alike."""
    if turns.any() and _suits_opencv(images[0]):
        for index in turns.nonzero()[0].tolist():
            _turn_with_opencv(images[index], images[index], int(turns[index]))
        return
    step = max(1, _GATHERED_BYTES // max(1, images[:1].nbytes))
    for turn in set(turns.tolist()) - {0}:
        alike = (turns == turn).nonzero()[0]
        for start in range(0, len(alike), step):
            chosen = alike[start : start + step]
            images[chosen] = _turned(images.take(chosen, axis=0), turn)


def turn_into(out: Array, image: Array, turn: int) -> None:
    """Fill `out` with one image, turned. `out` is contiguous.

    Both are (H, W, C) of one type, and they may be the same array.
    """
    if not turn:
        out[:] = image
    elif _suits_opencv(image):
        _turn_with_opencv(out, image, turn)
    else:
        out[:] = _turned(image[None], turn)[0]


def views_into(out: Array, images: Array, count: int, slices: int) -> None:
    """Fill `out` with the first `count` turns of each run of so many `slices`, turn by turn."""
    views = out.reshape(-1, count, slices, *out.shape[1:])
    for turn in range(count):
        if turn and _suits_opencv(images[0]):
            for index, image in enumerate(images):
                _turn_with_opencv(views[index // slices, turn, index % slices], image, turn)
        else:
            views[:, turn] = _turned(images, turn).reshape(views[:, turn].shape)


def _suits_opencv(image: Array) -> bool:
    return image.nbytes >= _LEAST_OPENCV_BYTES and image.shape[2] <= 4 and has_opencv()


def _turn_with_opencv(out: Array, image: Array, turn: int) -> None:
    # It does not take every type, but it takes the signed integers of each width.
    out, image = (array.view(f"i{array.itemsize}") for array in (out, image))
    if turn & SWAP_AXES:
        opencv().transpose(image, out)
        image = out
    if flips := turn & ~SWAP_AXES:
        opencv().flip(image, _OPENCV_FLIPS[flips], out)


def _turned(images: Array, turn: int) -> Array:
    """(B, H, W, C) images, all turned alike. It may be a view, but each line is contiguous."""
    if turn & SWAP_AXES:
        swapped = images.swapaxes(1, 2)
        images = _copied(swapped[:, :, ::-1] if turn & FLIP_COLUMNS else swapped)
    elif turn & FLIP_COLUMNS:
        # Reversing every axis is one long run for NumPy, and undoing the other two costs nothing.
        images = _reversed(images)[::-1, ::-1]
    return images[:, ::-1] if turn & FLIP_ROWS else images


def _reversed(images: Array) -> Array:
    """A copy of `images[::-1, ::-1, ::-1]`."""
    if images.shape[3] != 3 or images.itemsize != 1 or images.size % 8:
        return _copied(images[::-1, ::-1, ::-1])
    values = np.empty(images.size, images.dtype)
    # NumPy uses SIMD to take words from the end in the other byte order.
    values.view("<u8")[:] = images.reshape(-1).view(">u8")[::-1]
    _swap_red_and_blue(values)
    return values.reshape(images.shape)


def _swap_red_and_blue(values: Array) -> None:
    """An XOR swap of the first and last of every three bytes, which also runs on SIMD."""
    firsts, lasts = values[:-2], values[2:]
    difference = firsts ^ lasts
    difference &= _every_third_byte(len(firsts).bit_length())[: len(firsts)]
    firsts ^= difference
    lasts ^= difference


@cache
def _every_third_byte(bits: int) -> Array:
    """255 in every third of at least 2 ** bits bytes."""
    return np.tile(np.array([255, 0, 0], np.uint8), 2**bits // 3 + 1)


def _copied(view: Array) -> Array:
    """A contiguous copy, made by whole pixels or else by whole channels."""
    copy = np.empty(view.shape, view.dtype)
    pixel_bytes = view.shape[3] * view.itemsize
    if pixel_bytes in (1, 2, 4, 8):
        copy.view(f"u{pixel_bytes}")[:] = view.view(f"u{pixel_bytes}")
    else:
        for channel in range(view.shape[3]):
            copy[..., channel] = view[..., channel]
    return copy
