"""Where a Store's pixels come from: decoded from its files, or kept in memory."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from pipeprep.imaging.codecs import decode_into
from pipeprep.model.arrays import Array
from pipeprep.model.errors import PipeprepError, StoreError
from pipeprep.model.wording import byte_size
from pipeprep.reader.mapped import MappedFiles
from pipeprep.store.stored import Stored
from pipeprep.system.memory import physical_memory


class PixelSource(ABC):
    shape: tuple[int, int, int]
    dtype: np.dtype[Any]

    @abstractmethod
    def read_into(self, out: Array, rows: Array) -> None:
        """Fill `out` with these rows of the store. Safe from any thread."""

    @abstractmethod
    def read_ahead(self, rows: Array) -> None:
        """Bring a run of rows into the page cache with sequential reads."""

    @abstractmethod
    def close(self) -> None:
        """Let go of the store's files."""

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
    def __init__(self, stored: Stored) -> None:
        contents = stored.contents
        self.shape, self.dtype = contents.shape, np.dtype(contents.recipe.dtype)
        self._encoding = contents.recipe.encoding
        self._files = MappedFiles(stored)

    def read_into(self, out: Array, rows: Array) -> None:
        if self._encoding == "raw":
            self._files.copy_into(out.reshape(len(rows), -1).view(np.uint8), rows)
            return
        for index, payload in enumerate(self._files.payloads(rows)):
            try:
                decode_into(out[index], payload, self._encoding)
            except (PipeprepError, MemoryError):
                raise
            except Exception as error:  # Each decoder has its own exceptions.
                raise self._files.damaged(rows[index], f"cannot be decoded ({error})") from None

    def read_ahead(self, rows: Array) -> None:
        self._files.read_ahead(rows)

    def close(self) -> None:
        self._files.close()


class CachedPixels(PixelSource):
    """Some rows of another source, each decoded into memory when it is first wanted."""

    def __init__(self, source: PixelSource, rows: Array) -> None:
        self.shape, self.dtype, self._source = source.shape, source.dtype, source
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

    def close(self) -> None:
        self._source.close()
