"""What the headers of all the mask files show together: their bits, and whether palettes agree.

An index is a class only if it has the same colour in every file.
Every run looks at every file, so an update sees the old masks beside the new.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from pipeprep.fields.mask.rules import MaskRules
from pipeprep.fields.mask.values import (
    Palette,
    as_palette,
    is_deep,
    is_gray,
    palette_bytes,
    read_mask,
)
from pipeprep.files.listing import Listing, read_image
from pipeprep.files.tree import File, Tree
from pipeprep.imaging.parts.slide import open_slide
from pipeprep.imaging.registry import HEAD_BYTES, image_kind
from pipeprep.model.errors import BadImage, DataError, Fault
from pipeprep.model.recipe import Recipe
from pipeprep.system.read_ahead import read_ahead

T = TypeVar("T")
_GRAY_RAMP: Palette = tuple(bytes([level] * 3) for level in range(256))
_BLACK = bytes(3)
_PNG_COLOR_TYPE = 25  # its place in the file


def read_headers(masks: Listing, has_threshold: bool) -> tuple[bool, dict[Palette, list[File]]]:
    """Whether the values need 16 bits, and the files whose indices are classes, by palette."""
    tree, deep, by_bytes = masks.tree, False, defaultdict(list)
    files = list(map(File, masks.names, masks.sizes, masks.places))
    headers = _for_each(partial(_header, not has_threshold), tree, files)
    for file, (has_16_bits, entries) in zip(files, headers, strict=True):
        deep |= has_16_bits
        by_bytes[entries].append(file)
    plain = by_bytes.pop(b"", [])
    found = {as_palette(entries): group for entries, group in by_bytes.items()}
    grays = list(filter(is_gray, found))
    if has_threshold:  # It is compared with the greys themselves.
        for palette in grays:
            del found[palette]
    elif plain and any(0 < color[0] < 255 for palette in grays for color in palette):
        # Pillow saves a grey mask as a GIF with only the levels that it has, numbered from 0.
        found.setdefault(_GRAY_RAMP, []).extend(plain)
    return deep, found


def check_palettes(tree: Tree, files: dict[Palette, list[File]], meant: Collection[int]) -> None:
    """Raises DataError if a class would get several numbers, other than those that are `meant`."""
    fullest = max(files, key=lambda palette: len(set(palette)), default=())
    # Palettes often differ only in entries that no pixel has. It takes the pixels to tell.
    differing = [palette for palette in files if palette != fullest[: len(palette)]]
    used = {palette: _indices_used(tree, files[palette]) for palette in differing}
    if all(
        index in meant or _color_at(palette, index) == _color_at(fullest, index)
        for palette, indices in used.items()
        for index in indices
    ):
        return
    used |= {one: _indices_used(tree, group) for one, group in files.items() if one not in used}
    if found := [entry for entry in _disagreements(used) if entry[0] not in meant]:
        pairs = ",".join(dict.fromkeys(f"{index}={index}" for index, _, _ in found))
        raise DataError(
            "the masks' palettes differ, so one class would get several numbers",
            [
                Fault(name, f"has the colour {' '.join(map(str, color))} as number {index}")
                for index, color, name in found
            ],
            "If the colours are the classes, add --mask-colors FILE with a line of `R G B name` "
            "for each, or for black-and-white masks --mask-threshold 128. "
            f"If the numbers are the classes, add --mask-map {pairs}.",
        )


def _indices_used(tree: Tree, files: Sequence[File]) -> dict[int, str]:
    used: dict[int, str] = {}
    for file, indices in zip(files, _for_each(_indices, tree, files), strict=True):
        used = dict.fromkeys(indices, tree.path_of(file.name)) | used
    return used


def _for_each(look: Callable[[Tree, File], T], tree: Tree, files: Sequence[File]) -> Iterator[T]:
    if tree.sequential:
        return map(partial(look, tree), files)
    return read_ahead(partial(look, tree), files, lambda file: file.size, tree.most_requests)


def _header(wants_bits: bool, tree: Tree, file: File) -> tuple[bool, bytes]:
    try:
        data = tree.read(file, HEAD_BYTES)
        has_palette = _may_have_palette(data)
        if has_palette or (wants_bits and image_kind(data) != "PNG"):
            data = read_image(tree, file)
            data = slide.header if (slide := open_slide(data, Recipe())) else data
    except (OSError, BadImage):
        return False, b""  # It is reported when its row is made.
    return wants_bits and is_deep(data), palette_bytes(data) if has_palette else b""


def _indices(tree: Tree, file: File) -> list[int]:
    try:
        values = read_mask(read_image(tree, file))[0]
    except BadImage:
        return []
    return np.flatnonzero(MaskRules().pixel_counts(values.clip(0))[:256]).tolist()


def _may_have_palette(head: bytes) -> bool:
    """From a file's first bytes."""
    kind = image_kind(head)
    if kind == "PNG":
        return head[_PNG_COLOR_TYPE : _PNG_COLOR_TYPE + 1] == b"\x03"
    return kind in ("GIF", "BMP", "TIFF")


def _color_at(palette: Palette, index: int) -> bytes:
    return palette[index] if index < len(palette) else _BLACK


def may_hide_soft_edges(palette: Palette) -> bool:
    """Whether it numbers many greys in its own way, as that of a GIF does."""
    return len(set(palette)) > 6 and is_gray(palette) and palette != _GRAY_RAMP[: len(palette)]


def _disagreements(used: Mapping[Palette, Mapping[int, str]]) -> list[tuple[int, bytes, str]]:
    """Each index with several colours, and each colour with several indices, with a file for each.

    `used` gives, for each palette, the indices that pixels have and a file that has each.
    """
    colors_of, indices_of = defaultdict(set), defaultdict(set)
    for palette, indices in used.items():
        for index in indices:
            colors_of[index].add(_color_at(palette, index))
            indices_of[_color_at(palette, index)].add(index)
    found: dict[tuple[int, bytes], str] = {}
    for palette, indices in used.items():
        for index, name in indices.items():
            color = _color_at(palette, index)
            # One palette may well give several classes the same colour.
            has_moved = any(_color_at(palette, other) != color for other in indices_of[color])
            if has_moved or len(colors_of[index]) > 1:
                found.setdefault((index, color), name)
    return sorted((*entry, name) for entry, name in found.items())
