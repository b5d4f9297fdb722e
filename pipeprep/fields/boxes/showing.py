"""Boxes as `info` shows them: counted by class, and outlined on the preview."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from PIL import Image

from pipeprep.fields.kind import FieldOverview, class_color
from pipeprep.model.arrays import Array
from pipeprep.model.geometry import Size
from pipeprep.model.schema import Field
from pipeprep.model.wording import counted


@dataclass(frozen=True)
class BoxesOverview(FieldOverview):
    count: int
    empty_images: int
    boxes: dict[str, int]  # by class
    images: dict[str, int]  # how many show each class

    @property
    def headline(self) -> str:
        return f"{self.count:,}; {counted(self.empty_images, 'image')} with none; by class:"

    def lines(self) -> list[tuple[str, str]]:
        return [
            (name, f"{count:>9,} in {counted(self.images[name], 'image')}")
            for name, count in sorted(self.boxes.items(), key=lambda pair: not pair[1])
        ]


def boxes_overview(field: Field, rows: Iterable[Array]) -> BoxesOverview:
    classes, empty = field.options["classes"], 0
    boxes, images = np.zeros((2, len(classes)), np.int64)
    for row in rows:
        counts = np.bincount(row[:, 0, 4].astype(np.int64), minlength=len(classes))
        boxes, images, empty = boxes + counts, images + (counts > 0), empty + (not len(row))
    by_class = (dict(zip(classes, counts.tolist(), strict=True)) for counts in (boxes, images))
    return BoxesOverview(field.dtype, int(boxes.sum()), empty, *by_class)


def with_boxes(tile: Image.Image, boxes: Array, size: Size, classes: list[str]) -> Image.Image:
    """Each is named, if there are several classes and it has room."""
    from PIL import ImageDraw, ImageFont  # slow to load, for a reader

    pen, font = ImageDraw.Draw(tile), ImageFont.load_default(9)
    edges = boxes[:, :4] * np.tile(np.divide(tile.size, size[::-1]), 2)
    for (left, top, right, bottom), number in zip(edges.tolist(), boxes[:, 4], strict=True):
        color, name = class_color(int(number)), ascii(classes[int(number)])[1:-1]
        pen.rectangle((left, top, max(left, right - 0.5), max(top, bottom - 0.5)), outline=color)
        if len(classes) > 1 and font.getlength(name) < right - left:
            pen.text((left + 2, top), name, color, font, stroke_width=1, stroke_fill="black")
    return tile
