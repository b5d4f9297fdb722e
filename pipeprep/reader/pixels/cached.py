"""Rows kept in memory, for `cache="ram"` and `store.load()`."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.reader.pixels.mapped import MappedFiles
from pipeprep.reader.pixels.source import LeastDetail, PixelSource, RowPixels
from pipeprep.store.formats.contract import Stored


class CachedPixels(PixelSource):
    """Some rows of another source, each decoded into memory in full when it is first wanted."""

    decodes = False

    def __init__(self, source: PixelSource, rows: Array) -> None:
        super().__init__(source.files, source.field)
        self._source = source
        self.other_fields: dict[str, PixelSource] = {}  # those that are in memory too
        self.count, self.row_bytes = source.count, source.row_bytes
        self.payload_bytes, self.total_bytes = source.payload_bytes, source.total_bytes
        self.rows = np.unique(rows)
        self.check_fits(len(self.rows))
        # The rows lie end to end, each from its place in `_starts`.
        self._sizes = source.sizes(self.rows)
        self._starts = np.append(0, np.cumsum(self._sizes.prod(axis=1) * self.field.depth))
        self._values = np.empty(self._starts[-1], self.dtype)
        self._filled = np.zeros(len(self.rows), bool)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds no pixels, so it comes back as the source."""
        return self._source.__reduce__()  # type: ignore[return-value]

    def other_field(self, name: str) -> PixelSource:
        if name == self.field.name:
            return self
        return self.other_fields.get(name) or self._source.other_field(name)

    def origins(self, rows: Array) -> list[tuple[Stored, Array, Array]]:
        return self._source.origins(rows)

    @cached_property
    def _matrix(self) -> Array:
        """All the rows as one array, where they are of one shape."""
        return self._values.reshape(-1, *self._sizes[0], self.field.depth)

    def _row(self, slot: int) -> Array:
        values = self._values[self._starts[slot] : self._starts[slot + 1]]
        return values.reshape(*self._sizes[slot].tolist(), self.field.depth)

    def entries(self, rows: Array) -> Array:
        return self._source.entries(rows)

    def read_into(self, out: Array, rows: Array) -> None:
        slots = np.searchsorted(self.rows, rows)
        absent = ~self._filled[slots]
        if absent.all():
            self._source.read_into(out, rows)
            self._matrix[slots], self._filled[slots] = out, True
            return
        if absent.any():
            self._keep(slots[absent])
        np.take(self._matrix, slots, axis=0, out=out, mode="clip")

    def one_by_one(self, rows: Array, needs: LeastDetail | None = None) -> Iterator[RowPixels]:
        slots = np.searchsorted(self.rows, rows)
        self._keep(slots[~self._filled[slots]])
        return (RowPixels(self._row(slot)) for slot in slots.tolist())

    def _keep(self, slots: Array) -> None:
        for slot, row in zip(slots, self._source.one_by_one(self.rows[slots]), strict=True):
            self._row(slot)[:] = row.pixels
        self._filled[slots] = True

    def fill(self, start: int, stop: int) -> None:
        if self.field.size is None:
            self._keep(np.arange(start, min(stop, len(self.rows))))
        else:
            self._source.read_into(self._matrix[start:stop], self.rows[start:stop])
            self._filled[start:stop] = True

    def on_disk(self, rows: Array) -> list[tuple[MappedFiles, Array, Array]]:
        (absent,) = (~self._filled[np.searchsorted(self.rows, rows)]).nonzero()
        found = self._source.on_disk(rows[absent])
        return [(files, absent[places], cells) for files, places, cells in found]
