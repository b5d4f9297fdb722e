"""An image's signature: a thumbnail that changes little when the image is resized or saved again.

    bytes  0-63    brightness, 8 x 8 cells, row by row
    bytes 64-95    two colour differences for each of 4 x 4 cells; 128 is grey
    bytes 96-103   a hash of the pixels, which tells identical images from very close ones

A cell is the exact mean of its part of the image, whatever the size and aspect. Deep images have
no agreed white, so their cells are stretched from the darkest to the brightest. Only whole numbers
are ever added, which gives the same bytes on every machine. Stores keep signatures, so any change
here is a change of format.
"""

from functools import lru_cache
from itertools import pairwise

import numpy as np
from xxhash import xxh3_64_digest

from pipeprep.model.arrays import Array

THUMBNAIL_BYTES = 96
SIGNATURE_BYTES = THUMBNAIL_BYTES + 8
SIDE = 8
_GROUP_BYTES = 150_000
_GREY = 128
# JPEG's brightness and colour differences from red, green and blue, in 256ths.
_FROM_RGB = np.array([[77, -43, 128], [150, -85, -107], [29, 128, -21]])
# Adds up each 2 x 2 cells: (16, 64).
_COLOUR_CELLS = np.kron(*[np.repeat(np.eye(SIDE // 2), 2, axis=1)] * 2)


class SignatureCollector:
    """The signatures of (H, W, C) images, in turn. Small ones are faster some dozens at a time."""

    def __init__(self) -> None:
        self._done = [np.empty((0, SIGNATURE_BYTES), np.uint8)]
        self._waiting: list[Array] = []

    def add(self, pixels: Array) -> None:
        if self._waiting and self._waiting[0].shape != pixels.shape:
            self._flush()
        self._waiting.append(pixels)
        if len(self._waiting) * pixels.nbytes > _GROUP_BYTES:
            self._flush()

    def result(self) -> Array:
        self._flush()
        return np.concatenate(self._done)

    def _flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        if waiting:
            self._done.append(signatures(np.stack(waiting) if waiting[1:] else waiting[0][None]))


def signatures(images: Array) -> Array:
    """(N, SIGNATURE_BYTES) uint8 for (N, H, W, C) images."""
    count, height, width, channels = images.shape
    hashes = b"".join(map(xxh3_64_digest, np.ascontiguousarray(images)))
    if images.dtype.kind == "f":
        images = _whole_numbers(images)
    bands = _band_sums(images.reshape(count, height, width * channels))
    cells = _cell_shares(width) @ bands.reshape(count, SIDE, width, channels)
    cells = cells.reshape(count, SIDE * SIDE, channels)
    means = np.floor(cells * (256 / (height * width)))
    if images.dtype != np.uint8:
        means = _stretched(means)
    mix, unit, offsets = _mixer(channels)
    planes = means @ mix
    colours = _COLOUR_CELLS @ planes[:, :, 1:]
    values = np.concatenate([4 * planes[:, :, 0], colours.reshape(count, 32)], axis=1)
    result = np.empty((count, SIGNATURE_BYTES), np.uint8)
    result[:, :THUMBNAIL_BYTES] = np.minimum(values / unit + offsets, 255)
    result[:, THUMBNAIL_BYTES:] = np.frombuffer(hashes, np.uint8).reshape(count, 8)
    return result


def _whole_numbers(images: Array) -> Array:
    """Floats as 16-bit integers, each image scaled by a power of two. NaN and infinity are 0."""
    values = images.astype(np.float32)
    values[~np.isfinite(values)] = 0
    _, exponents = np.frexp(np.abs(values).max(axis=(1, 2, 3), keepdims=True))
    whole: Array = np.ldexp(values, 15 - exponents).astype(np.int16)
    return whole


def _band_sums(lines: Array) -> Array:
    """Sums over SIDE bands of equal height, in eighths of a line: (N, H, X) to (N, SIDE, X)."""
    count, height, length = lines.shape
    # The narrowest type that holds the sum is the fastest.
    wide: type = np.int64
    if lines.dtype == np.uint8 and height <= 256 * SIDE:
        wide = np.uint16
    if height % SIDE == 0:
        bands = lines.reshape(count, SIDE, height // SIDE, length)
        sums: Array = bands.sum(axis=2, dtype=wide) * float(SIDE)
        return sums
    edges, eighths = np.divmod(np.arange(SIDE + 1) * height, SIDE)
    parts = [lines[:, top:bottom].sum(axis=1, dtype=wide) for top, bottom in pairwise(edges)]
    # An edge that cuts a line gives the top of that line to the band above.
    tops = lines[:, np.minimum(edges, height - 1)] * eighths[:, None].astype(float)
    uneven: Array = np.stack(parts, axis=1) * float(SIDE) + tops[:, 1:] - tops[:, :-1]
    return uneven


@lru_cache(maxsize=256)
def _cell_shares(width: int) -> Array:
    """How many eighths of each column of pixels lie in each column of cells: (SIDE, width)."""
    edges = np.arange(SIDE + 1)[:, None] * width
    left_of_edge = np.clip(edges - np.arange(width) * SIDE, 0, SIDE)
    shares: Array = np.diff(left_of_edge, axis=0).astype(float)
    return shares


def _stretched(means: Array) -> Array:
    """Each image's cells on the scale of 8 bits, in 256ths. A nearly flat image stays so."""
    low, high = means.min(axis=(1, 2), keepdims=True), means.max(axis=(1, 2), keepdims=True)
    least_span = np.maximum(np.maximum(high, -low) // 16, 1)
    stretched: Array = np.floor((means - low) * (255 * 256) / np.maximum(high - low, least_span))
    return stretched


@lru_cache
def _mixer(channels: int) -> tuple[Array, float, Array]:
    """Weights from channels to brightness and colour; what makes one level; what is then added."""
    # Channels take turns as red, green and blue. A single one is all three.
    turns = np.arange(max(channels, 3))
    as_rgb = np.zeros((channels, 3))
    as_rgb[turns % channels, turns % 3] = 1
    as_rgb *= 4096 // as_rgb.sum(axis=0)
    offsets = np.repeat([0.5, _GREY + 0.5], [SIDE * SIDE, 32])
    return as_rgb @ _FROM_RGB, 4.0 * 256 * 256 * 4096, offsets
