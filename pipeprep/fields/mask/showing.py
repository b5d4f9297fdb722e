"""Masks as `info` shows them: their pixels counted by class."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from pipeprep.model.wording import counted
from pipeprep.reader.views.masks import Masks


@dataclass(frozen=True)
class MaskOverview:
    dtype: str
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
            for name, count in self.pixels.items()
        ]


def mask_overview(masks: Masks) -> MaskOverview:
    rules, total = masks.rules, 0
    named = dict.fromkeys(range(len(rules.classes or ())), 0)
    pixels, images = Counter(named), Counter(named)
    for mask in masks:
        counts = rules.pixel_counts(np.atleast_3d(mask))
        present = np.flatnonzero(counts)
        pixels.update(dict(zip(present.tolist(), counts[present].tolist(), strict=True)))
        images.update(present.tolist())
        total += mask.shape[0] * mask.shape[1]
    return MaskOverview(
        masks.dtype.name,
        len(named) if rules.channel_axis else None,
        rules.as_options(),
        total,
        {rules.name_of(number): pixels[number] for number in sorted(pixels)},
        {rules.name_of(number): images[number] for number in sorted(pixels)},
    )
