"""The stages that another field shares with its image: the framing and the views, but no jitter.

Each pixel of a raster takes the one value under its centre, so no value is invented. Items are
moved by their kind. This is always done on the processor, from the `Framing` that the image follows
there or on a device.
"""

import math

import numpy as np

from pipeprep.fields import kind_of
from pipeprep.model.arrays import Array
from pipeprep.reader.changes.cpu import read_and_turn
from pipeprep.reader.changes.draws import Batch, Framing, Resampling, forward_matrices
from pipeprep.reader.changes.opencv import apply_into, opencv
from pipeprep.reader.changes.stages import Stages
from pipeprep.reader.changes.turning import turn_each, views_into
from pipeprep.reader.pixels.buffers import Buffers
from pipeprep.reader.pixels.source import PixelSource
from pipeprep.reader.pixels.stored import StoredPixels
from pipeprep.reader.views.store import Store

# A centre that lies on the edge between two pixels takes the later one, however it was rounded.
TIE = 1e-6
ITEM_PADDING = -1


class FieldStages:
    def __init__(self, store: Store, pixels: PixelSource, stages: Stages, most: int) -> None:
        """A batch has at `most` so many pictures."""
        self._store, self.pixels, self._stages = store, pixels, stages
        self._field, self._kind = pixels.field, kind_of(pixels.field)
        self._shape = (*stages.size, self._field.depth)
        self._buffers = Buffers(most * math.prod(self._shape))
        self._border_value = 0
        if stages.augment.warps:
            opencv()
            if stages.augment.border == "constant":
                fields = [StoredPixels(files, self._field.name).field for files in pixels.files]
                self._border_value = self._kind.border_value(fields, store.name)

    def read(self, batch: Batch) -> Array:
        """The field of each picture, in the stored type. Items are objects, each a (K, D) array."""
        rows, framing = self._store.rows[batch.rows], batch.draw.framing if batch.draw else None
        if self._kind.has_items:
            return self._items(rows, framing)
        views, dtype = self._stages.views, self.pixels.dtype
        out = self._buffers.take((len(rows) * self._stages.pictures, *self._shape), dtype)
        rasters = np.empty((len(rows), *self._shape), dtype) if views else out
        if framing and framing.resampling:
            self._resample_into(rasters, rows, framing.turns, framing.resampling)
        else:
            read_and_turn(rasters, self.pixels, rows, framing)
        if views:
            views_into(out, rasters, views)
        shaped: Array = self._kind.shaped(self._field, out)
        return shaped

    def for_loss(self, values: Array, whole: str) -> Array:
        """What `read` gave, as one array of the type that models get. Items are padded."""
        dtype = np.dtype(self._kind.loss_dtype(self._field, whole))
        if not self._kind.has_items:
            out = self._buffers.take(values.shape, dtype)
            out[:] = values
            return out
        most = max(1, *map(len, values))  # Many operations refuse an empty axis.
        out = np.full((len(values), most, self._field.depth), ITEM_PADDING, dtype)
        for place, items in enumerate(values):
            out[place, : len(items)] = items
        return out

    def _items(self, rows: Array, framing: Framing | None) -> Array:
        size, views, kind = self._stages.size, self._stages.views, self._kind
        matrices = forward_matrices(framing, self._store.pixels.sizes(rows), size, views)
        out = np.empty(matrices.shape[:2], object)
        for index, row in enumerate(self.pixels.read(rows)):
            items = kind.shaped(self._field, row)
            for view, matrix in enumerate(matrices[index]):
                is_moved = framing or view
                out[index, view] = (
                    kind.moved(self._field, items, matrix, size) if is_moved else items
                )
        return out.ravel()

    def _resample_into(self, out: Array, rows: Array, turns: Array, resampling: Resampling) -> None:
        boxes, warped, matrices, _, _ = resampling
        sizes = self.pixels.sizes(rows)
        lines = _under_centres(boxes[:, 1::2], sizes[:, :1], out.shape[1])
        columns = _under_centres(boxes[:, ::2], sizes[:, 1:], out.shape[2])
        # OpenCV counts in pixels, from the middle of the first.
        in_pixels = matrices * sizes[:, ::-1, None] / (out.shape[2], out.shape[1], 1)
        in_pixels[:, :, 2] += (in_pixels[:, :, :2].sum(axis=2) - 1) / 2
        for index, (raster, _) in enumerate(self.pixels.one_by_one(rows)):
            if warped[index]:
                self._warp_into(out[index], raster, in_pixels[index])
            else:
                raster.take(lines[index], 0).take(columns[index], 1, out[index], "clip")
        turn_each(out, np.where(warped, 0, turns))

    def _warp_into(self, out: Array, raster: Array, matrix: Array) -> None:
        cv2, pad = opencv(), (self._border_value,) * 4
        flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
        reflects = self._stages.augment.border == "reflect"
        border = cv2.BORDER_REFLECT if reflects else cv2.BORDER_CONSTANT

        def warp(source: Array, result: Array) -> None:
            cv2.warpAffine(source, matrix, out.shape[1::-1], result, flags, border, pad)

        apply_into(out, raster, warp)


def _under_centres(spans: Array, lengths: Array, count: int) -> Array:
    """(B, count): the pixel under the centre of each equal part of a span, given as fractions."""
    starts, ends = spans[:, :1], spans[:, 1:]
    places = (starts + (ends - starts) * (np.arange(count) + 0.5) / count) * lengths
    pixels: Array = np.minimum((places + TIE).astype(np.intp), lengths - 1)
    return pixels
