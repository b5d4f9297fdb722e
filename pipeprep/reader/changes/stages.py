"""What happens to a sample between the store and its batch, written once for every adapter.

In order: the framing (`size` and the geometry of `augment`), the jitter (its colour, blur and
holes), the fixed `views`, and `each`. `Stages` checks those arguments, draws each sample's values,
and applies them on the processor. `pytorch/stages.py` applies the same values on a device.

With views or stacks, a sample has several *pictures*. They follow one another in a flat batch, view
by view, and get their `axes` only when it is finished.
"""

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from pipeprep.fields import kind_of
from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError
from pipeprep.model.geometry import Size
from pipeprep.model.schema import IMAGE
from pipeprep.model.wording import dimensions, listed
from pipeprep.reader.batches.arguments import check_size
from pipeprep.reader.batches.layout import BatchLayout
from pipeprep.reader.changes.cpu import frame_into, jitter_each
from pipeprep.reader.changes.draws import Batch, Draw, draw_for, view_keys
from pipeprep.reader.changes.each import Each
from pipeprep.reader.changes.opencv import opencv
from pipeprep.reader.changes.options import AugmentOptions
from pipeprep.reader.changes.turning import views_into
from pipeprep.reader.pixels.planes import planes_of
from pipeprep.reader.pixels.source import PixelSource

# The views are the first so many turns: as it is, mirrored, upside down, both, and those swapped.
_VIEW_COUNTS = {"hflip": 2, "flips": 4, "d4": 8}
_MOST_VIEWS = 256


class Stages:
    def __init__(self, layout: BatchLayout, options: Mapping[str, Any]) -> None:
        self._store = store = layout.store
        self.size = height, width = check_size(options.get("size"), store.pixels.field.size)
        each, views = options.get("each"), options.get("views")
        self.each = None if each is None else Each(each, layout)
        self.turns, self.draws = _checked_views(views, self.size)
        stack = store.rows.shape[1:]
        self.slices = math.prod(stack)
        self.axes = stack if views is None else (self.turns or self.draws, *stack)
        self.pictures, self.reads = math.prod(self.axes), self.draws * self.slices  # of a sample
        depth, planes = store.image_shape[2], planes_of(store.all_stored)
        self.image_shape, self.is_color = (height, width, depth), depth >= 3 and not planes
        given = AugmentOptions.of(options.get("augment"))
        self.augment = augment = given.suited_to(self.image_shape, planes, bool(layout.with_items))
        self.row_size = store.pixels.field.size  # None where rows have their own shapes
        self.resizes = self.size != self.row_size
        self.resamples = self.resizes or augment.crop or augment.warps
        self.is_random = bool(
            augment.turns or augment.crop or augment.warps or augment.jitters or self.each
        )
        # Whether each sample takes calls of its own, where otherwise a batch is handled at once.
        self.one_by_one = bool(self.resamples or augment.jitters or self.each)
        name, kind = store.pixels.field.name, kind_of(store.pixels.field)
        if kind.in_batches and (self.resamples or augment.jitters):
            raise UsageError(
                f'size and augment would blend the {kind.holds} of field("{name}"), as if it were '
                "an image",
                advice=f'Read the store itself, with keys=["{name}"].',
            )

    def check_libraries(self) -> None:
        """For the processor; a device needs none."""
        if self.augment.warps or self.augment.recolors or self.augment.blur:
            opencv()

    def sources(self, rows: Array) -> Array:
        """The stored row of each picture that is read. `rows` are the view's, here and below."""
        return self._store.rows[rows.repeat(self.draws)].ravel()

    def draw(self, keys: Array, rows: Array) -> Draw:
        """The slices of a stack share a key, and so all their random values."""
        keys = view_keys(keys, self.draws).repeat(self.slices)
        sizes = self._store.pixels.sizes(self.sources(rows))
        return draw_for(self.augment, keys, sizes, self.size, self.resizes)

    def run(self, out: Array, source: PixelSource, batch: Batch, fields: dict[str, Array]) -> None:
        """Fill `out` with the batch's pictures. `each` gets `fields`."""
        rows, draw = batch
        sources = self.sources(rows)
        images = np.empty((len(sources), *self.image_shape), out.dtype) if self.turns else out
        frame_into(images, source, sources, draw.framing if draw else None, self.augment)
        if draw and draw.jitter:
            jitter_each(images, draw.jitter, self.is_color)
        if self.turns:
            views_into(out, images, self.turns, self.slices)
        if draw and self.each:  # A sample's fixed views share its key.
            keys = draw.keys.repeat(self.turns or 1)
            self.each.apply({IMAGE: out} | fields, keys, rows.repeat(self.pictures))


def _checked_views(views: Any, size: Size) -> tuple[int, int]:
    """The number of fixed turns of each sample, if any, and that of its independent draws."""
    if views is None:
        return 0, 1
    is_number = isinstance(views, Integral) and not isinstance(views, bool)
    if is_number and 0 < views <= _MOST_VIEWS:
        return 0, int(views)
    if not isinstance(views, str) or views not in _VIEW_COUNTS:
        raise UsageError(
            f"views is one of {listed(_VIEW_COUNTS)}, or a number from 1 to {_MOST_VIEWS}, "
            f"not {views!r}"
        )
    if views == "d4" and size[0] != size[1]:
        raise UsageError(f"d4 needs square images, and these are {dimensions(size)}")
    return _VIEW_COUNTS[views], 1
