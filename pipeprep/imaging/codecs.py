"""Pixels to a row's payload, and back."""

import io
import math
import struct

import numpy as np
import simplejpeg

from pipeprep.imaging.pixels import as_array, as_image
from pipeprep.imaging.png_chunks import SIGNATURE, chunk, read_chunks
from pipeprep.model.arrays import Array
from pipeprep.model.errors import require
from pipeprep.model.recipe import Recipe, Shape
from pipeprep.system.accelerated import inflater, zlib

SUFFIXES = {"jpeg": ".jpg", "png": ".png", "webp": ".webp"}
_PNG_COLOR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}


def holds(encoding: str, dtype: str, depth: int, planes: bool) -> bool:
    """Whether an encoding can carry such pixels. Lossy colour coding would mix separate planes."""
    if encoding == "png":
        return dtype in ("uint8", "uint16") and depth <= 4
    depths = {"jpeg": (1,) if planes else (1, 3), "webp": () if planes else (3, 4)}
    return encoding == "raw" or (dtype == "uint8" and depth in depths[encoding])


def encode(pixels: Array, encoding: str, quality: int, unfiltered: bool = False) -> bytes:
    if encoding == "raw":
        return pixels.tobytes()
    if encoding == "png":
        return _encode_png(_for_png(pixels), unfiltered)
    if encoding == "webp":
        buffer = io.BytesIO()
        as_image(pixels).save(buffer, "WEBP", quality=quality)
        return buffer.getvalue()
    if pixels.shape[2] == 1:
        space, sampling = "GRAY", "Gray"
    else:
        space, sampling = "RGB", "444" if quality > Recipe.quality else "420"
    jpeg: bytes = simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, space, sampling)
    return jpeg


def decode_into(out: Array, payload: bytes | memoryview, encoding: str) -> None:
    """Fill a contiguous (H, W, C) array. Raises ValueError unless the payload is of that shape."""
    out = _for_png(out) if encoding == "png" else out
    height, width, depth = out.shape
    if encoding == "raw":
        out[:] = np.frombuffer(payload, out.dtype).reshape(out.shape)
    elif encoding == "jpeg":
        decode_jpeg_into(out, payload)
    elif bytes(payload[16:26]) != _png_header(height, width, depth, out.itemsize)[:10]:
        raise ValueError("its size is not the store's")
    elif out.itemsize == 2 and depth > 1:
        codecs = require("imagecodecs", "imagecodecs", "reading 16-bit colour PNG")
        out[:] = codecs.png_decode(payload)
    else:
        from PIL.PngImagePlugin import PngImageFile

        out[:] = as_array(PngImageFile(io.BytesIO(payload)))


def empty_for_jpeg(shape: tuple[int, ...]) -> Array:
    """An array to decode into, for pixels that are used at once.

    It starts at an odd address. libjpeg-turbo writes aligned lines past the processor's cache, and
    fetching them back adds about a tenth to a decode and a crop.
    """
    return np.empty(math.prod(shape) + 1, np.uint8)[1:].reshape(shape)


def decode_jpeg_into(
    out: Array, payload: bytes | memoryview, shrunk: bool = False, rough: bool = False
) -> None:
    """As `decode_into`, with two ways to do less.

    `shrunk` decodes at the scale that gives the shape of `out`.
    `rough` repeats the colour samples, which are otherwise interpolated.
    """
    height, width, depth = out.shape
    # simplejpeg refuses a buffer that is too small, so a false header allocates nothing.
    decoded = simplejpeg.decode_jpeg(
        payload,
        "GRAY" if depth == 1 else "RGB",
        fastupsample=rough,
        min_height=height if shrunk else 0,
        min_width=width if shrunk else 0,
        buffer=out,
        strict=True,
    )
    if decoded.shape != out.shape:
        raise ValueError("its size is not the store's")


def decode_unfiltered_into(out: Array, payload: bytes | memoryview, encoding: str) -> None:
    """As `decode_into`, and several times faster for a PNG without filters."""
    height, width, depth = _for_png(out).shape
    header = _png_header(height, width, depth, out.itemsize)
    if encoding == "png" and bytes(payload[16:29]) == header:
        stream, size = b"".join(read_chunks(bytes(payload))[b"IDAT"]), height + out.nbytes
        inflated = inflater().decompress(stream, size + 1)
        lines = np.frombuffer(inflated, np.uint8).reshape(height, size // height)
        if not lines[:, 0].any():
            out[:] = lines[:, 1:].view(out.dtype.newbyteorder(">")).reshape(out.shape)
            return
    decode_into(out, payload, encoding)


def typical_bytes(recipe: Recipe, shape: Shape) -> int:
    """A payload's size: exact when raw, otherwise what an average photo comes to."""
    if recipe.encoding == "raw":
        return recipe.row_bytes(shape)
    if recipe.encoding == "png":
        return recipe.row_bytes(shape) * 3 // 5 + 60
    per_pixel = np.interp(
        recipe.quality, (1, 75, 90, 95, 96, 100), (0.03, 0.16, 0.27, 0.38, 0.6, 1.2)
    )
    return int(shape[0] * shape[1] * per_pixel) + 600


def _for_png(pixels: Array) -> Array:
    """PNG has four channels at most, so more are kept as one grey picture of (H, W * C)."""
    height, width, depth = pixels.shape
    return pixels if depth <= 4 else pixels.reshape(height, width * depth, 1)


def _encode_png(pixels: Array, unfiltered: bool) -> bytes:
    """Pillow writes no 16-bit colour, and holds the GIL while it compresses into memory."""
    height, width, depth = pixels.shape
    rows = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">"))
    rows = rows.reshape(height, -1).view(np.uint8)
    if unfiltered:  # Runs of one value compress as well without a filter, and are quicker to read.
        filtered = np.hstack([np.zeros((height, 1), np.uint8), rows])
    else:
        filtered = _average_filtered(rows, depth * pixels.itemsize)
    header = chunk(b"IHDR", _png_header(height, width, depth, pixels.itemsize))
    lines = chunk(b"IDAT", *_deflated(filtered.tobytes()))
    return b"".join([SIGNATURE, *header, *lines, *chunk(b"IEND")])


def _deflated(data: bytes) -> list[bytes]:
    """The first byte gets a block of its own, so that the same data always gives the same bytes.

    When ISA-L starts on a longer block, it hashes a leftover address in place of the third byte.
    """
    stream = zlib.compressobj(1)
    first = stream.compress(data[:1]) + stream.flush(zlib.Z_SYNC_FLUSH)
    return [first, stream.compress(memoryview(data)[1:]), stream.flush()]


def _average_filtered(rows: Array, pixel_bytes: int) -> Array:
    left = np.zeros_like(rows)
    left[:, pixel_bytes:] = rows[:, :-pixel_bytes]
    above = np.zeros_like(rows)
    above[1:] = rows[:-1]
    average_filter = np.full((len(rows), 1), 3, np.uint8)
    return np.hstack([average_filter, rows - ((left & above) + ((left ^ above) >> 1))])


def _png_header(height: int, width: int, depth: int, value_bytes: int) -> bytes:
    return struct.pack(">IIBBxxx", width, height, 8 * value_bytes, _PNG_COLOR_TYPES[depth])
