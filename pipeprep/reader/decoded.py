"""Where a Store's pixels come from: decoded from its files, or kept in memory.

Stores and feeds reach rows only through a `PixelSource`. Rows of one shape can be read straight
into a batch (`read_into`), and any rows can be read one at a time (`one_by_one`).
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pipeprep.imaging.codecs import decode_into, decode_mask_into
from pipeprep.model.arrays import Array
from pipeprep.model.errors import MissingExtra, StoreError, UsageError
from pipeprep.model.masks import MASK
from pipeprep.model.schema import Field
from pipeprep.model.wording import byte_size, listed
from pipeprep.reader.buffers import Buffers
from pipeprep.reader.mapped import MappedFiles
from pipeprep.store.formats.contract import Stored
from pipeprep.system.memory import physical_memory

# Raw rows are copied this much at a time, so that each is still in the processor's cache when used.
_RUN_BYTES = 2_000_000
# Copying a row of less than this a second time is quicker than a step of Python for it.
SMALL_ROW_BYTES = 16_000
# Below this side, a JPEG's scales round to the same sizes, and one cannot be asked for.
_LEAST_SHRUNK_SIDE = 8


class Decoded(NamedTuple):
    """One row. Its pixels may be shared, and must not be changed."""

    pixels: Array  # (H, W, C), contiguous
    shrink: int = 1  # each pixel stands for a square of this side; the last ones may overhang


class PixelSource(ABC):
    """Every method is safe from any thread. `rows` are always those of the whole store."""

    decodes: bool  # whether reading a row is more than a copy
    count: int  # of the rows of the whole store
    row_bytes: int  # of a decoded row; the mean, where rows have their own shapes
    payload_bytes: float  # the mean length of a row on disk
    total_bytes: int  # of all the rows on disk

    def __init__(self, files: tuple[MappedFiles, ...], field: Field) -> None:
        self.files, self.field = files, field
        self.shape, self.dtype = field.shape, np.dtype(field.dtype)

    @abstractmethod
    def other_field(self, name: str) -> "PixelSource":
        """Another field of the same rows."""

    @abstractmethod
    def origins(self, rows: Array) -> list[tuple[Stored, Array, Array]]:
        """Each store that holds some of these rows, their places in `rows`, and its own numbers."""

    @abstractmethod
    def entries(self, rows: Array) -> Array:
        """The index entry of each row."""

    @abstractmethod
    def read_into(self, out: Array, rows: Array) -> None:
        """Fill the contiguous (B, H, W, C) `out` with these rows, which are all of that shape."""

    @abstractmethod
    def one_by_one(self, rows: Array, shrinks: Sequence[int] | None = None) -> Iterator[Decoded]:
        """Each row in turn. It may come smaller by its factor (1, 2, 4 or 8), if that is faster."""

    @abstractmethod
    def read_ahead(self, rows: Array) -> None:
        """Bring a run of rows into the page cache with sequential reads."""

    def read_to_places(self, out: Array, places: Array, rows: Array) -> None:
        """As `read_into`, but filling only `out[places]`."""
        images = np.empty((len(rows), *out.shape[1:]), self.dtype)
        self.read_into(images, rows)
        out[places] = images

    def sizes(self, rows: Array) -> Array:
        """(B, 2): the height and width of each row."""
        if self.field.size:
            return np.tile(np.array(self.field.size, np.int64), (len(rows), 1))
        entries = self.entries(rows)
        return np.column_stack([entries["height"], entries["width"]]).astype(np.int64)

    def read(self, rows: Array) -> Array | list[Array]:
        """New arrays: one (B, H, W, C), or a list where rows have their own shapes."""
        self.check_fits(len(rows))
        if self.field.size is None:
            return [row.pixels.copy() for row in self.one_by_one(rows)]
        images = np.empty((len(rows), *self.field.size, self.field.depth), self.dtype)
        if len(rows):
            self.read_into(images, rows)
        return images

    def check_fits(self, count: int) -> None:
        if (size := count * self.row_bytes) > physical_memory():
            raise StoreError(
                f"{count:,} images take {byte_size(size)} decoded, and this machine has "
                f"{byte_size(physical_memory())} of memory",
                advice="Read them in batches, without a cache.",
            )


class StoredPixels(PixelSource):
    def __init__(self, files: MappedFiles, name: str) -> None:
        contents = files.stored.contents
        names = [field.name for field in contents.schema]
        if name not in names:
            raise UsageError(f"there is no field {name!r}, only {listed(names)}")
        self._number, self._fields = names.index(name), len(names)
        super().__init__((files,), contents.schema[self._number])
        self._files, self.count = files, len(contents)
        self._entries = entries = contents.index[:, self._number]
        self.decodes = self.field.encoding != "raw"
        sizes = self.sizes(np.arange(1 if self.field.size else len(entries)))
        self.row_bytes = int(sizes.prod(axis=1).mean() * self.field.pixel_bytes)
        self.total_bytes = int(entries["length"].sum())
        self.payload_bytes = self.total_bytes / len(entries)
        self._runs = Buffers(max(_RUN_BYTES, self.row_bytes))

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredPixels, (self._files, self.field.name)

    def other_field(self, name: str) -> PixelSource:
        return StoredPixels(self._files, name)

    def origins(self, rows: Array) -> list[tuple[Stored, Array, Array]]:
        return [(self._files.stored, np.arange(len(rows)), rows)]

    def _cells(self, rows: Array) -> Array:
        return rows if self._fields == 1 else rows * self._fields + self._number

    def entries(self, rows: Array) -> Array:
        found: Array = self._entries[rows]
        return found

    def read_into(self, out: Array, rows: Array) -> None:
        cells = self._cells(rows)
        if not self.decodes:
            self._files.copy_into(out.reshape(len(cells), -1).view(np.uint8), cells)
            return
        for index, payload in enumerate(self._files.payloads(cells)):
            self._decode(out[index], payload, cells[index])

    def read_to_places(self, out: Array, places: Array, rows: Array) -> None:
        cells = self._cells(rows)
        if self.decodes:
            for place, payload, cell in zip(
                places.tolist(), self._files.payloads(cells), cells.tolist(), strict=True
            ):
                self._decode(out[place], payload, cell)
        elif self.row_bytes < SMALL_ROW_BYTES:
            super().read_to_places(out, places, rows)
        else:
            lines = out.reshape(len(out), -1).view(np.uint8)
            self._files.copy_into([lines[place] for place in places.tolist()], cells)

    def one_by_one(self, rows: Array, shrinks: Sequence[int] | None = None) -> Iterator[Decoded]:
        step = max(1, _RUN_BYTES // max(1, int(self.payload_bytes)))
        if shrinks is None or self.field.encoding != "jpeg":
            shrinks = [1] * len(rows)
        for start in range(0, len(rows), step):
            run = slice(start, start + step)
            if self.decodes:
                yield from self._decoded(rows[run], shrinks[run])
            else:
                yield from map(Decoded, self._copied(rows[run]))

    def _copied(self, rows: Array) -> Array | list[Array]:
        if self.field.size:
            run = self._runs.take((len(rows), *self.field.size, self.field.depth), self.dtype)
            self.read_into(run, rows)
            return run
        depth, sizes = self.field.depth, self.sizes(rows).tolist()
        images = [np.empty((height, width, depth), self.dtype) for height, width in sizes]
        self._files.copy_into([one.reshape(-1).view(np.uint8) for one in images], self._cells(rows))
        return images

    def _decoded(self, rows: Array, shrinks: Sequence[int]) -> Iterator[Decoded]:
        cells = self._cells(rows)
        for cell, payload, (height, width), shrink in zip(
            cells, self._files.payloads(cells), self.sizes(rows).tolist(), shrinks, strict=True
        ):
            if max(height, width) < _LEAST_SHRUNK_SIDE:
                shrink = 1
            shape = -(-height // shrink), -(-width // shrink), self.field.depth
            pixels = np.empty(shape, self.dtype)
            self._decode(pixels, payload, cell, shrink > 1)
            yield Decoded(pixels, shrink)

    def _decode(self, out: Array, payload: bytes, cell: int, shrunk: bool = False) -> None:
        try:
            if self.field.kind == MASK:
                decode_mask_into(out, payload, self.field.encoding)
            else:
                decode_into(out, payload, self.field.encoding, shrunk)
        except (MissingExtra, MemoryError):
            raise
        except Exception as error:  # Each decoder has its own exceptions.
            raise self._files.damaged(cell, f"cannot be decoded ({error})") from None

    def read_ahead(self, rows: Array) -> None:
        self._files.read_ahead(self._cells(rows))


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
        return self.other_fields.get(name) or self._source.other_field(name)

    def origins(self, rows: Array) -> list[tuple[Stored, Array, Array]]:
        return self._source.origins(rows)

    @cached_property
    def _matrix(self) -> Array:
        """All the rows as one array, where they are of one shape."""
        return self._values.reshape(-1, *self._sizes[0], self.field.depth)

    def _row(self, slot: int) -> Array:
        values = self._values[self._starts[slot] : self._starts[slot + 1]]
        return values.reshape(*self._sizes[slot].tolist(), -1)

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

    def one_by_one(self, rows: Array, shrinks: Sequence[int] | None = None) -> Iterator[Decoded]:
        slots = np.searchsorted(self.rows, rows)
        self._keep(slots[~self._filled[slots]])
        return (Decoded(self._row(slot)) for slot in slots.tolist())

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

    def read_ahead(self, rows: Array) -> None:
        if not self._filled[np.searchsorted(self.rows, rows)].all():
            self._source.read_ahead(rows)
