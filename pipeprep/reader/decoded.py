"""Where a Store's pixels come from: decoded from its files, or kept in memory."""

from abc import ABC, abstractmethod

import numpy as np

from pipeprep.imaging.codecs import decode_into
from pipeprep.model.arrays import Array
from pipeprep.model.errors import PipeprepError, StoreError, UsageError
from pipeprep.model.schema import Field
from pipeprep.model.wording import byte_size, listed
from pipeprep.reader.mapped import MappedFiles
from pipeprep.system.memory import physical_memory


class PixelSource(ABC):
    def __init__(self, files: MappedFiles, field: Field) -> None:
        if field.size is None:
            raise StoreError(f"each {field.name} has a shape of its own, which cannot be read yet")
        self.files, self.field = files, field
        self.shape, self.dtype = (*field.size, field.depth), np.dtype(field.dtype)

    @abstractmethod
    def read_into(self, out: Array, rows: Array) -> None:
        """Fill `out` with these rows of the store. Safe from any thread."""

    @abstractmethod
    def read_ahead(self, rows: Array) -> None:
        """Bring a run of rows into the page cache with sequential reads."""

    @property
    def row_bytes(self) -> int:
        return self.shape[0] * self.shape[1] * self.shape[2] * self.dtype.itemsize

    def allocate(self, count: int) -> Array:
        self.check_fits(count)
        return np.empty((count, *self.shape), self.dtype)

    def check_fits(self, count: int) -> None:
        if (size := count * self.row_bytes) > physical_memory():
            raise StoreError(
                f"{count:,} images take {byte_size(size)} decoded, and this machine has "
                f"{byte_size(physical_memory())} of memory",
                advice="Read them in batches, without a cache.",
            )


class StoredPixels(PixelSource):
    def __init__(self, files: MappedFiles, name: str) -> None:
        schema = files.stored.contents.schema
        names = [field.name for field in schema]
        if name not in names:
            raise UsageError(f"there is no field {name!r}, only {listed(names)}")
        self._number, self._count = names.index(name), len(names)
        super().__init__(files, schema[self._number])

    def _cells(self, rows: Array) -> Array:
        return rows if self._count == 1 else rows * self._count + self._number

    def read_into(self, out: Array, rows: Array) -> None:
        rows = self._cells(rows)
        if self.field.encoding == "raw":
            self.files.copy_into(out.reshape(len(rows), -1).view(np.uint8), rows)
            return
        for index, payload in enumerate(self.files.payloads(rows)):
            try:
                decode_into(out[index], payload, self.field.encoding)
            except (PipeprepError, MemoryError):
                raise
            except Exception as error:  # Each decoder has its own exceptions.
                raise self.files.damaged(rows[index], f"cannot be decoded ({error})") from None

    def read_ahead(self, rows: Array) -> None:
        self.files.read_ahead(self._cells(rows))


class CachedPixels(PixelSource):
    """Some rows of another source, each decoded into memory when it is first wanted."""

    def __init__(self, source: PixelSource, rows: Array) -> None:
        super().__init__(source.files, source.field)
        self._source = source
        self.rows = np.unique(rows)
        self._pixels = self.allocate(len(self.rows))
        self._filled = np.zeros(len(self.rows), bool)

    def read_into(self, out: Array, rows: Array) -> None:
        slots = np.searchsorted(self.rows, rows)
        absent = ~self._filled[slots]
        if absent.all():
            self._source.read_into(out, rows)
            self._pixels[slots], self._filled[slots] = out, True
            return
        if absent.any():
            self.read_into(self.allocate(int(absent.sum())), rows[absent])
        np.take(self._pixels, slots, axis=0, out=out, mode="clip")

    def fill(self, start: int, stop: int) -> None:
        self._source.read_into(self._pixels[start:stop], self.rows[start:stop])
        self._filled[start:stop] = True

    def read_ahead(self, rows: Array) -> None:
        if not self._filled[np.searchsorted(self.rows, rows)].all():
            self._source.read_ahead(rows)
