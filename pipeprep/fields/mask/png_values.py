"""The bytes of a plain 8-bit grey or palette PNG, which is what most masks are.

Reading a mask costs more than reading its photo, which shrinks as it is decoded. This takes under
half of Pillow's time: ISA-L inflates, and Pillow undoes the filters of only the lines that change.
"""

import struct

import numpy as np
from PIL import Image

from pipeprep.imaging.decoders.picture import ENDS_EARLY
from pipeprep.imaging.png_chunks import read_chunks, stored_deflate
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage
from pipeprep.system.accelerated import inflater

_GRAY, _PALETTE = 0, 3
_NONE, _SUB, _UP, _PAETH = 0, 1, 2, 4


def plain_values(data: bytes, palette_too: bool) -> Array | None:
    """The (H, W, 1) grey levels or palette indices; None for any other kind of PNG."""
    chunks = read_chunks(data)
    width, height, bits, color_type, interlaced = struct.unpack(">IIBBxxB", chunks[b"IHDR"][0])
    wanted = (_GRAY, _PALETTE) if palette_too else (_GRAY,)
    if bits != 8 or color_type not in wanted or interlaced or b"acTL" in chunks:
        return None
    size = height * (width + 1)
    # With room to spare, inflating goes on to the stream's checksum.
    inflated = inflater().decompress(b"".join(chunks[b"IDAT"]), size + 1)
    if len(inflated) < size:
        raise BadImage(ENDS_EARLY)
    lines = np.frombuffer(inflated, np.uint8, size).reshape(height, width + 1)
    is_new = ~_repeats(lines)
    stream = b"".join(stored_deflate(lines[is_new].tobytes()))
    distinct = Image.frombytes("L", (width, int(is_new.sum())), stream, "zip", "L")
    values: Array = np.asarray(distinct)[np.cumsum(is_new) - 1, :, None]
    return values


def _repeats(lines: Array) -> Array:
    """A mask of the filtered lines that plainly come out as the line above does."""
    filters, is_blank = lines[:, 0], lines[:, 1:].max(axis=1) == 0
    copies_above = is_blank & ((filters == _UP) | (filters == _PAETH))
    is_black = is_blank & ((filters == _NONE) | (filters == _SUB))
    return np.append(False, copies_above[1:] | (is_black[1:] & is_black[:-1]))
