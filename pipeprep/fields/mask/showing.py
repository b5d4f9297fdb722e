"""Masks as `info` shows them: their pixels counted by class, and tinted on the preview."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from pipeprep.fields.kind import FieldOverview, class_color
from pipeprep.fields.mask.rules import MaskRules
from pipeprep.model.arrays import Array
from pipeprep.model.schema import Field
from pipeprep.model.wording import counted

_OPACITY = 0.45


@dataclass(frozen=True)
class MaskOverview(FieldOverview):
    planes: int | None
    options: dict[str, object]
    total_pixels: int
    pixels: dict[str, int]  # by class
    images: dict[str, int]  # how many show each class

    @property
    def headline(self) -> str:
        planes = f", {counted(self.planes, 'plane')}" if self.planes else ""
        return f"{self.dtype}{planes}; pixels by class:"

    def lines(self) -> list[tuple[str, str]]:
        return [
            (
                name,
                f"{count:>15,} {count / self.total_pixels:6.1%}  "
                f"in {counted(self.images[name], 'image')}",
            )
            # Absent classes come last, since a long list is cut short.
            for name, count in sorted(self.pixels.items(), key=lambda pair: not pair[1])
        ]


def mask_overview(field: Field, masks: Iterable[Array]) -> MaskOverview:
    rules, total = MaskRules.of(field), 0
    # A colour is a class even without a name. A gap between COCO's ids is none.
    named = {n: 0 for n, name in enumerate(rules.classes or ()) if name or rules.mask_colors}
    pixels, images = Counter(named), Counter(named)
    for mask in masks:
        counts = rules.pixel_counts(mask)
        present = np.flatnonzero(counts)
        pixels.update(dict(zip(present.tolist(), counts[present].tolist(), strict=True)))
        images.update(present.tolist())
        total += mask.shape[0] * mask.shape[1]
    return MaskOverview(
        field.dtype,
        field.depth if rules.channel_axis else None,
        rules.as_options(),
        total,
        {rules.name_of(number): pixels[number] for number in sorted(pixels)},
        {rules.name_of(number): images[number] for number in sorted(pixels)},
    )


def with_mask(tile: Image.Image, mask: Array, rules: MaskRules) -> Image.Image:
    """Each class tinted, with a solid outline. 0 is left clear, unless a colour table names it."""
    pixels = np.array(tile, np.float32)
    planes = [
        np.asarray(Image.fromarray(plane).resize(tile.size, Image.Resampling.NEAREST))
        for plane in np.moveaxis(mask, 2, 0)
    ]
    if rules.channel_axis:
        regions = {number: plane == 1 for number, plane in enumerate(planes, 1)}
    else:
        numbers = np.unique(planes[0]).tolist()
        regions = {n: planes[0] == n for n in numbers if n or rules.mask_colors}
    for number, inside in regions.items():
        color = _color(number, rules)
        around = np.pad(inside, 1, "edge")
        within = around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:]
        pixels[inside] += _OPACITY * (color - pixels[inside])
        pixels[inside & ~within] = color
    return Image.fromarray(pixels.astype(np.uint8))


def _color(number: int, rules: MaskRules) -> Array:
    if rules.mask_colors and number < len(rules.mask_colors):
        return np.array(rules.mask_colors[number])
    if number == 255:  # Often "ignore", and its hue would be that of class 1.
        return np.array([255, 0, 255])
    return np.array(class_color(number - 1))
