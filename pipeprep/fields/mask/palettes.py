"""The palettes of mask files. An index is a class only if it has the same colour in every file."""

import io
from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

import numpy as np
from PIL import Image

from pipeprep.imaging.png_chunks import read_chunks
from pipeprep.imaging.registry import image_kind, open_picture
from pipeprep.imaging.wanted import Wanted

if TYPE_CHECKING:
    from pipeprep.imaging.decoders.tiff.reader import Tiff

Palette = tuple[bytes, ...]  # the red, green and blue of each index
GRAY_RAMP: Palette = tuple(bytes([level] * 3) for level in range(256))
_BLACK = bytes(3)
_TIFF_PALETTE = 320  # a tag of 16-bit levels: all the reds, then the greens, then the blues
_PNG_COLOR_TYPE = 25  # its place in the file


def may_have_palette(head: bytes) -> bool:
    """From a file's first bytes."""
    kind = image_kind(head)
    if kind == "PNG":
        return head[_PNG_COLOR_TYPE : _PNG_COLOR_TYPE + 1] == b"\x03"
    return kind in ("GIF", "BMP", "TIFF")


def palette_bytes(data: bytes) -> bytes:
    """Empty for a file without a palette. No pixel is decoded."""
    kind = image_kind(data)
    try:
        if kind == "PNG":
            return bytes(read_chunks(data)[b"PLTE"][0])
        if kind == "TIFF":
            tags = cast("Tiff", open_picture(data, wanted=Wanted.CLASSES)).tags
            levels = np.reshape(tags[_TIFF_PALETTE], (3, -1)).T // 256
            return levels.astype(np.uint8).tobytes()
        image = Image.open(io.BytesIO(data), formats=[str(kind)])
    except Exception:  # It has none, or it is damaged, which is reported when its row is made.
        return b""
    if image.mode != "P" or not image.palette:
        return b""
    layout, entries = image.palette.getdata()
    holder = Image.new("P", (1, 1))
    holder.putpalette(entries, layout)
    return bytes(holder.getpalette() or ())


def as_palette(entries: bytes) -> Palette:
    return tuple(entries[start : start + 3] for start in range(0, len(entries), 3))


def color_at(palette: Palette, index: int) -> bytes:
    return palette[index] if index < len(palette) else _BLACK


def is_gray(palette: Palette) -> bool:
    return all(color.count(color[0]) == len(color) for color in palette)


def may_hide_soft_edges(palette: Palette) -> bool:
    """Whether it numbers many greys in its own way, as that of a GIF does."""
    return len(set(palette)) > 6 and is_gray(palette) and palette != GRAY_RAMP[: len(palette)]


def disagreements(used: Mapping[Palette, Mapping[int, str]]) -> list[tuple[int, bytes, str]]:
    """Each index with several colours, and each colour with several indices, with a file for each.

    `used` gives, for each palette, the indices that pixels have and a file that has each.
    """
    colors_of, indices_of = defaultdict(set), defaultdict(set)
    for palette, indices in used.items():
        for index in indices:
            colors_of[index].add(color_at(palette, index))
            indices_of[color_at(palette, index)].add(index)
    found: dict[tuple[int, bytes], str] = {}
    for palette, indices in used.items():
        for index, name in indices.items():
            color = color_at(palette, index)
            # One palette may well give several classes the same colour.
            has_moved = any(color_at(palette, other) != color for other in indices_of[color])
            if has_moved or len(colors_of[index]) > 1:
                found.setdefault((index, color), name)
    return sorted((*entry, name) for entry, name in found.items())
