"""Rows kept in memory, for `cache="ram"` and `store.load()`."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.reader.pixels.source import LeastDetail, Origin, PixelSource, RowPixels


class CachedPixels(PixelSource):
    """Some rows of another source, each decoded into memory in full when it is first wanted."""

    decodes = False

    def __init__(self, source: PixelSource, rows: Array) -> None:
        super().__init__(source.files, source.field, source.count, source.total_bytes)
        self._source, self.row_bytes = source, source.row_bytes
        self.other_fields: dict[str, PixelSource] = {}  # those that are in memory too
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

    def origins(self, rows: Array, unread: bool = False) -> list[Origin]:
        if not unread:
            return self._source.origins(rows)
        (absent,) = (~self._filled[np.searchsorted(self.rows, rows)]).nonzero()
        found = self._source.origins(rows[absent], unread)
        return [(files, absent[places], numbers) for files, places, numbers in found]

    @cached_property
    def _matrix(self) -> Array:
        """All the rows as one array, where they are of one shape."""
        return self._values.reshape(-1, *self._sizes[0], self.field.depth)

    def _row(self, slot: int) -> Array:
        values = self._values[self._starts[slot] : self._starts[slot + 1]]
        return values.reshape(*self._sizes[slot].tolist(), self.field.depth)

    def read_into(self, out: Array | list[Array], rows: Array) -> None:
        slots = self.keep(rows)
        if isinstance(out, list):
            for one, slot in zip(out, slots.tolist(), strict=True):
                one[:] = self._row(slot)
        else:
            np.take(self._matrix, slots, axis=0, out=out, mode="clip")

    def one_by_one(self, rows: Array, needs: LeastDetail | None = None) -> Iterator[RowPixels]:
        return (RowPixels(self._row(slot)) for slot in self.keep(rows).tolist())

    def keep(self, rows: Array) -> Array:
        """Bring these rows into memory, and give their slots there."""
        slots = np.searchsorted(self.rows, rows)
        if len(absent := slots[~self._filled[slots]]):
            # Another thread may be using the same rows, so none is decoded in its place.
            read = self._source.read(self.rows[absent])
            if isinstance(read, list):
                for slot, pixels in zip(absent.tolist(), read, strict=True):
                    self._row(slot)[:] = pixels
            else:
                self._matrix[absent] = read
            self._filled[absent] = True
        return slots
