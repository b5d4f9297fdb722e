"""What a sample is made of.

A sample has one or more *fields*, of which the image is the first. A field's *payload* is its bytes
for one row: raw values, or a JPEG or PNG file. The *index* says where each payload lies and what it
is: it has a line for each row, a column for each field, and an `INDEX_ENTRY` in each cell.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from pipeprep.model import limits
from pipeprep.model.arrays import Array
from pipeprep.model.recipe import CHOICES, FREE_ASPECT_FITS, Recipe

IMAGE = "image"

STORED_ENTRY = np.dtype(
    [
        # The payload is `length` bytes at `offset` in the file numbered `part`.
        ("offset", "<u8"),
        ("length", "<u8"),
        ("part", "<u4"),
        # The format's own bytes before and after it, and their checksum.
        ("lead", "<u4"),
        ("trail", "<u4"),
        ("conversions", "<u4"),
        ("frame", "<u8"),
        # The hashes of the payload, and of the source that it was made from.
        ("checksum", "<u8"),
        ("source", "<u8"),
        ("height", "<u4"),
        ("width", "<u4"),
        # Of the upright original; 0 where that is not known.
        ("source_height", "<u4"),
        ("source_width", "<u4"),
    ]
)
# The part of the upright original that a row shows, or zeros for all of it. It is stored apart.
REGION = ["left", "top", "right", "bottom"]
INDEX_ENTRY = np.dtype([*STORED_ENTRY.descr, *((name, "<u4") for name in REGION)])
# The members of an entry that depend on where the payload lies, and not on what it is.
PLACE = ("offset", "part", "lead", "trail", "frame")


@dataclass(frozen=True)
class Field:
    name: str
    kind: str  # what makes it; several fields of one kind share a source
    dtype: str
    encoding: str
    depth: int
    size: tuple[int, int] | None  # None where each row has its own height and width
    options: dict[str, Any] = field(default_factory=dict)  # whatever else its kind records

    @classmethod
    def of_image(cls, recipe: Recipe, size: tuple[int, int] | None) -> Self:
        is_unsized_crop = recipe.crop and not (recipe.size or recipe.tile)
        own_size = recipe.fit in FREE_ASPECT_FITS or is_unsized_crop
        return cls(
            IMAGE, IMAGE, recipe.dtype, recipe.encoding, recipe.depth, None if own_size else size
        )

    @property
    def shape(self) -> tuple[int | None, int | None, int]:
        height, width = self.size or (None, None)
        return height, width, self.depth

    @property
    def array_shape(self) -> tuple[int | None, ...]:
        """The shape of a row as users get it. A field of one channel may have no axis for it."""
        return self.shape if self.options.get("channel_axis", True) else self.shape[:2]

    @property
    def holds_items(self) -> bool:
        """Whether a row's height may be any count, from 0, as of the points in an image."""
        return bool(self.options.get("items"))

    @property
    def pixel_bytes(self) -> int:
        return self.depth * np.dtype(self.dtype).itemsize

    @classmethod
    def from_json(cls, given: dict[str, Any]) -> Self:
        """Raises ValueError or TypeError on anything that pipeprep would not have written."""
        size = None if given["size"] is None else tuple(given["size"])
        parsed = replace(cls(**given), size=size)
        height, width = size or (1, 1)
        if not (
            type(parsed.name) is type(parsed.kind) is str
            and type(height) is type(width) is type(parsed.depth) is int
            and parsed.dtype in CHOICES["dtype"]
            and parsed.encoding in CHOICES["encoding"]
            and 0 < parsed.depth <= limits.CHANNELS
        ):
            raise ValueError("a field of an unknown type")
        return parsed


Schema = tuple[Field, ...]


def row_offsets(entries: Array, unit: int) -> Array:
    """Where each payload starts and the last one ends, in units of so many bytes."""
    return np.append(0, np.cumsum(entries["length"], dtype=np.int64) // unit)


def row_shapes(field: Field, entries: Array) -> Array:
    """The height, width and depth of each of a field's index entries."""
    sides = entries["height"], entries["width"], np.full(len(entries), field.depth)
    return np.column_stack(sides).astype(np.int64)


def regions_in(entries: Array) -> Array:
    """(N, 4) for N index entries."""
    regions = np.column_stack([entries[name] for name in REGION]).astype(np.int64)
    whole = np.column_stack([entries["source_width"], entries["source_height"]])
    regions[:, 2:] = np.where(regions[:, 2:], regions[:, 2:], whole)
    return regions


def split_into_planes(image: Field, channels: tuple[str, ...]) -> Schema:
    """A field for each of --channels, for an output that keeps them in separate files."""
    planes = (Field(name, IMAGE, image.dtype, image.encoding, 1, image.size) for name in channels)
    return tuple(planes) or (image,)
