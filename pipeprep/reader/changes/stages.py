"""What happens to a sample between the store and its batch, written once for every adapter.

In order: the framing (`size` and the geometry of `augment`), the jitter (its colour, blur and
holes), the fixed `views`, and `each`. `Stages` checks those arguments, draws each sample's values,
and applies them on the processor. `pytorch/stages.py` applies the same values on a device.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pipeprep.fields import kind_of
from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError
from pipeprep.model.schema import IMAGE
from pipeprep.model.wording import listed
from pipeprep.reader.batches.arguments import check_size
from pipeprep.reader.batches.layout import Layout
from pipeprep.reader.changes.augment import Augment
from pipeprep.reader.changes.cpu import frame_into, jitter_each
from pipeprep.reader.changes.draws import (
    Batch,
    Draw,
    Framing,
    draw_framing,
    draw_jitter,
    draw_turns,
)
from pipeprep.reader.changes.each import Each
from pipeprep.reader.changes.opencv import opencv
from pipeprep.reader.changes.turning import views_into
from pipeprep.reader.pixels.planes import planes_of
from pipeprep.reader.pixels.source import PixelSource

# The views are the first so many turns: as it is, mirrored, upside down, both, and those swapped.
_VIEW_COUNTS = {"hflip": 2, "flips": 4, "d4": 8}


class Stages:
    def __init__(self, layout: Layout, options: Mapping[str, Any]) -> None:
        self._store = store = layout.store
        self.size = height, width = check_size(options.get("size"), store.pixels.field.size)
        self.augment = augment = Augment.of(options.get("augment"))
        each, views = options.get("each"), options.get("views")
        self.each = None if each is None else Each(each, layout)
        if views is not None and (not isinstance(views, str) or views not in _VIEW_COUNTS):
            raise UsageError(f"views is one of {listed(_VIEW_COUNTS)}, not {views!r}")
        self.views = _VIEW_COUNTS[views] if views else 0
        if (augment.rot90 or views == "d4") and height != width:
            raise UsageError(
                f"{'rot90' if augment.rot90 else 'd4'} needs square images, and these are "
                f"{height}x{width}"
            )
        depth, planes = store.image_shape[2], planes_of(store.all_stored)
        self.is_color = depth >= 3 and not planes
        if (augment.saturation or augment.hue) and not self.is_color:
            raise UsageError(
                "saturation and hue mix red, green and blue, and this store "
                + (f"has separate planes ({planes})" if planes else "is grey"),
                advice="Leave those two out; brightness and contrast work on any channels.",
            )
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
        self.image_shape = (height, width, depth)
        self.pictures = self.views or 1  # of a sample. They follow one another in a batch.

    def check_libraries(self) -> None:
        """For the processor; a device needs none."""
        if self.augment.warps or self.augment.recolors or self.augment.blur:
            opencv()

    def draw(self, keys: Array, rows: Array) -> Draw:
        """`rows` are those of the view, here and below."""
        augment, store, framing = self.augment, self._store, None
        if self.resamples:
            framing = draw_framing(augment, keys, store.pixels.sizes(store.rows[rows]), self.size)
        elif augment.turns:
            framing = Framing(draw_turns(augment, keys))
        return Draw(
            keys, framing, draw_jitter(augment, keys, self.size) if augment.jitters else None
        )

    def run(self, out: Array, source: PixelSource, batch: Batch, fields: dict[str, Array]) -> None:
        """Fill `out` with the batch's pictures. `each` gets `fields`."""
        rows, draw = batch
        images = np.empty((len(rows), *self.image_shape), out.dtype) if self.views else out
        framing = draw.framing if draw else None
        frame_into(images, source, self._store.rows[rows], framing, self.augment)
        if draw and draw.jitter:
            jitter_each(images, draw.jitter, self.is_color)
        if self.views:
            views_into(out, images, self.views)
        if draw and self.each:  # A sample's views share its key.
            keys, rows = draw.keys.repeat(self.pictures), rows.repeat(self.pictures)
            self.each.apply({IMAGE: out} | fields, keys, rows)
