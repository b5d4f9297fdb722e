"""The stages that another field shares with its image: the framing and the views, but no jitter.

Items are moved by their kind. This is always done on the processor, from the `Framing` that the
image follows there or on a device.
"""

import math

import numpy as np

from pipeprep.fields import kind_of
from pipeprep.model.arrays import Array
from pipeprep.reader.changes.cpu import frame_rasters_into
from pipeprep.reader.changes.draws import Batch, Framing, forward_matrices
from pipeprep.reader.changes.opencv import opencv
from pipeprep.reader.changes.stages import Stages
from pipeprep.reader.changes.turning import views_into
from pipeprep.reader.pixels.buffers import Buffers
from pipeprep.reader.pixels.source import PixelSource
from pipeprep.reader.pixels.stored import StoredPixels
from pipeprep.reader.views.store import Store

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
        stages, framing = self._stages, batch.draw.framing if batch.draw else None
        rows, dtype = stages.sources(batch.rows), self.pixels.dtype
        if self._kind.has_items:
            return self._items(rows, framing)
        out = self._buffers.take((len(batch.rows) * stages.pictures, *self._shape), dtype)
        rasters = np.empty((len(rows), *self._shape), dtype) if stages.turns else out
        frame_rasters_into(rasters, self.pixels, rows, framing, stages.augment, self._border_value)
        if stages.turns:
            views_into(out, rasters, stages.turns, stages.slices)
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
        size, views, kind = self._stages.size, self._stages.turns, self._kind
        matrices = forward_matrices(framing, self._store.pixels.sizes(rows), size, views)
        out = np.empty(matrices.shape[:2], object)
        for index, row in enumerate(self.pixels.read(rows)):
            items = kind.shaped(self._field, row)
            for view, matrix in enumerate(matrices[index]):
                is_moved = framing or view
                out[index, view] = (
                    kind.moved(self._field, items, matrix, size) if is_moved else items
                )
        return out.reshape(-1, self._stages.slices, views or 1).swapaxes(1, 2).ravel()
