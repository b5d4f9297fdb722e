"""What a store records about its masks, in the `options` of their field."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.schema import Field, Schema

MASK = "mask"
Pairs = tuple[tuple[int, int], ...]  # of --mask-map: each an old value and a new one


@dataclass(frozen=True)
class MaskRules:
    """The members that begin with `mask_` or `rle_` hold the options of the same names."""

    mask_threshold: int | None = None
    mask_colors: list[list[int]] | None = None
    mask_map: list[list[int]] | None = None  # only the pairs that change a value
    mask_frame: str | None = None
    mask_pad: int = 0
    rle_order: str | None = None
    classes: list[str] | None = None  # the name of each value, or of each plane
    # With this axis a mask is (H, W, K), a plane for each class; without it, (H, W).
    channel_axis: bool = False

    @classmethod
    def of(cls, field: Field) -> Self:
        return cls(**field.options)

    def as_options(self) -> dict[str, Any]:
        given = {name: value for name, value in vars(self).items() if value}
        return given | {"channel_axis": self.channel_axis}

    def pixel_counts(self, values: Array) -> Array:
        """How many pixels of an (H, W, K) mask have each value, or are marked in each plane."""
        if self.channel_axis:
            return np.array([np.count_nonzero(plane == 1) for plane in np.moveaxis(values, 2, 0)])
        # Counting runs is many times faster than counting pixels.
        flat = values.ravel()
        starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
        return np.bincount(flat[starts], np.diff(starts, append=len(flat))).astype(np.int64)

    def name_of(self, number: int) -> str:
        if self.classes and number < len(self.classes):
            return f"{number} {self.classes[number]}".rstrip()
        return str(number)


def mask_field(schema: Schema) -> Field | None:
    return next((field for field in schema if field.kind == MASK), None)


def lossless_encoding(image: Field, encodings: Sequence[str]) -> str:
    """For a mask beside this image: raw if both the image and the format's default are."""
    return "raw" if image.encoding == encodings[0] == "raw" else "png"
