"""The EXIF orientation tag: reading it, and turning pixels by it."""

import struct

from pipeprep.model.arrays import Array
from pipeprep.model.geometry import swaps_axes

TAG = 274
_VALUE_FORMATS = {3: "H", 4: "I"}


def read_orientation(exif: bytes) -> int:
    """The tag from an EXIF block, or 1 where it is absent or the block is broken.

    Pillow's parser reads every tag in Python, which costs as much as decoding a small image.
    """
    block = exif.removeprefix(b"Exif\0\0")
    order = "<" if block[:2] == b"II" else ">"
    try:
        (start,) = struct.unpack_from(order + "I", block, 4)
        (count,) = struct.unpack_from(order + "H", block, start)
        for entry in range(start + 2, start + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", block, entry)
            if tag == TAG and kind in _VALUE_FORMATS:
                return valid(struct.unpack_from(order + _VALUE_FORMATS[kind], block, entry + 8)[0])
    except struct.error:
        pass
    return 1


def valid(orientation: object) -> int:
    return orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1


def upright(pixels: Array, orientation: int) -> Array:
    if swaps_axes(orientation):
        pixels = pixels.swapaxes(0, 1)
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::rows, ::columns]


def inverse(orientation: int) -> int:
    return {6: 8, 8: 6}.get(orientation, orientation)
