"""One image's boxes as bytes, from the plan to the worker, which checks them against the image.

A class is known by the digest of its name, so that a record does not change with other classes.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from pipeprep.fields import frames
from pipeprep.fields.boxes import edges
from pipeprep.fields.boxes.annotations import Annotations
from pipeprep.model.arrays import Array, digests, utf8
from pipeprep.model.errors import BadImage
from pipeprep.model.geometry import Geometry, Size, geometry_for
from pipeprep.model.recipe import Steps

# For a resized image: its boxes fit only the original, or they might lie on either.
ON_ORIGINAL, ON_EITHER = 4, 8
WAS_TURNED = 32  # by `resize`; kept so that `verify` can make the record again without the folder
_HEAD = np.dtype(
    [("stated", "<f8", 2), ("in_fractions", "?"), ("original", "<u4", 2), ("was_turned", "?")]
)
_BOX = np.dtype([("edges", "<f8", 4), ("class", "<u8")])
_MOST_OVER = 2.001  # pixels
NO_BOXES = bytes(_HEAD.itemsize)


class Record(NamedTuple):
    boxes: Array  # (K, 5)
    stated_size: Size | None
    in_fractions: bool
    original_size: Size | None  # This and the next are known where `resize` made the image.
    was_turned: bool

    @classmethod
    def parse(cls, data: bytes, number_of: dict[int, int]) -> "Record":
        """`number_of` gives the class for a digest."""
        stated, in_fractions, original, was_turned = np.frombuffer(data, _HEAD, 1).tolist()[0]
        own = np.frombuffer(data, _BOX, offset=_HEAD.itemsize)
        boxes = own.view("<f8").reshape(-1, 5).copy()
        boxes[:, 4] = [number_of[one] for one in own["class"].tolist()]
        stated, original = frames.stated_size(*stated), frames.stated_size(*original)
        return cls(boxes, stated, in_fractions, original, was_turned)


def class_digests(classes: list[str]) -> Array:
    return digests(map(utf8, classes))


def records_of(found: Annotations, made: dict[int, tuple[Size, int]]) -> tuple[list[bytes], int]:
    """One for each of its names, and how many boxes were left out for having no area.

    For an image that `resize` made, `made` has the original's size and whether it was turned.
    """
    heads, boxes = np.zeros(len(found.names), _HEAD), np.zeros(len(found.owners), _BOX)
    heads["stated"], heads["in_fractions"] = np.nan_to_num(found.sizes), found.in_fractions
    for place, (size, was_turned) in made.items():
        heads["original"][place], heads["was_turned"][place] = size, was_turned
    boxes["edges"] = edges.as_edges(found.numbers, found.box_format)
    boxes["class"] = class_digests(found.classes)[found.class_of]
    kept = np.flatnonzero((boxes["edges"][:, 2:] - boxes["edges"][:, :2]).min(axis=1) != 0)
    kept = kept[np.argsort(found.owners[kept], kind="stable")]
    groups = np.split(boxes[kept], np.searchsorted(found.owners[kept], np.arange(1, len(heads))))
    records = [head.tobytes() + own.tobytes() for head, own in zip(heads, groups, strict=False)]
    return records, len(boxes) - len(kept)


def placed(record: Record, geometry: Geometry, frame: str | None) -> tuple[Array, int]:
    """The boxes on the upright image, and what was found. Raises BadImage unless they lie on it."""
    orientation, found = frames.drawn_frame(record.stated_size, geometry, frame)
    size = frames.drawn_size(record.stated_size, geometry, orientation)
    if not len(record.boxes):
        return record.boxes, found & ~frames.FRAME_UNCLEAR
    boxes = record.boxes * (*size[::-1] * 2, 1) if record.in_fractions else record.boxes
    cut = edges.clipped(boxes, size)
    excess = np.abs(boxes - cut).max(axis=1)
    if found & frames.FRAME_UNCLEAR and (excess > _MOST_OVER).any():
        # They may lie on the upright image, so other images cannot settle it for the stored one.
        return placed(record, geometry, "upright")[0], found | frames.DRAWN_UPRIGHT
    _refuse_misplaced(record, boxes[:, :4], excess, size)
    clipped = min(int(np.count_nonzero(excess > 0.01)), 0xFFFF)
    upright = edges.turned(cut, orientation, geometry.source_size)
    return upright, found | clipped << edges.CLIPPED_SHIFT


def _refuse_misplaced(record: Record, pixels: Array, excess: Array, size: Size) -> None:
    def box(number: np.intp | int) -> str:
        left, top, right, bottom = pixels[number]
        return f"box {number + 1} is from ({left:g}, {top:g}) to ({right:g}, {bottom:g})"

    if record.in_fractions and record.boxes[:, :4].max() > 2:
        raise BadImage("YOLO's numbers are fractions; divide these by the image's width and height")
    if not record.in_fractions and np.abs(pixels).max() < 2:
        raise BadImage(
            f"{box(0)}: fractions, where pixels are expected; multiply them by the image's width "
            "and height. If it only stands for no box, leave its numbers blank"
        )
    if (is_reversed := pixels[:, 2:] < pixels[:, :2]).any():
        first = is_reversed.any(axis=1).argmax()
        raise BadImage(f"{box(first)}, so it ends before it starts; correct it, or --box-format")
    if excess.max() > _MOST_OVER:
        raise BadImage(
            f"{box(excess.argmax())}, outside an image {frames.in_words(size)}; correct it, or "
            "--box-format"
        )


def on_resized(
    record: Record, geometry: Geometry, frame: str | None, steps: Steps
) -> tuple[Array, int]:
    """As `placed`, on what these steps of `resize` made. They were drawn before or after."""
    size, as_they_are = record.original_size, None
    with suppress(BadImage):
        as_they_are = placed(record, geometry, None)
    if as_they_are and (record.stated_size not in (None, size) or not len(record.boxes)):
        return as_they_are
    if size is None or any(step.transform or step.crop or step.tile for step in steps):
        raise BadImage("they cannot follow what `resize` did to this image; pack the originals")
    if record.was_turned and frame != "upright" and len(record.boxes):
        raise BadImage(
            "`resize` turned this image by its EXIF tag; pack the originals, or add --mask-frame "
            "upright if they were drawn on it as a viewer shows it"
        )
    boxes, found = placed(record, geometry_for(size, 1, None, ""), None)
    for step in steps:
        made = geometry_for(size, 1, step.size, step.fit)
        boxes, size = edges.fitted(boxes, made), made.canvas_size
    if as_they_are is None:
        return boxes, found | ON_ORIGINAL
    is_same = boxes.shape == as_they_are[0].shape and np.allclose(boxes, as_they_are[0], atol=0.5)
    return boxes, found if is_same else found | ON_EITHER
