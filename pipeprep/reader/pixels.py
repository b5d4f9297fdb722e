"""Where a Store's pixels come from: its files, mapped; or an array in memory."""

import mmap
import os
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from pipeprep.imaging.codecs import decode_into
from pipeprep.model.arrays import Array, texts
from pipeprep.model.errors import PipeprepError, StoreError
from pipeprep.model.wording import byte_size, printable
from pipeprep.store.stored import REPAIR, Stored
from pipeprep.system.memory import physical_memory

# Each map holds a file descriptor, of which macOS allows 256.
_MOST_MAPS = 128
_READ_AHEAD_BYTES = 1 << 20


class PixelSource(ABC):
    shape: tuple[int, int, int]
    dtype: np.dtype[Any]

    @abstractmethod
    def read_into(self, out: Array, rows: Array) -> None:
        """Fill `out` with these rows of the store. Safe from any thread."""

    def read_ahead(self, rows: Array) -> None:  # noqa: B027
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


class MappedPixels(PixelSource):
    """Checks each row against its checksum the first time that it is read."""

    def __init__(self, stored: Stored) -> None:
        self._stored = stored
        contents = stored.contents
        self.shape, self.dtype = contents.shape, np.dtype(contents.recipe.dtype)
        self._encoding, self._rows = contents.recipe.encoding, contents.rows
        self._checked = np.zeros(len(self._rows), bool)
        self._opened = [_identity(os.stat(path)) for path in stored.parts]
        self._maps: dict[int, memoryview] = {}
        # Mapping now keeps the store readable if `pack` replaces it meanwhile.
        for part in range(min(len(stored.parts), _MOST_MAPS)):
            self._mapped(part)
        self._array = self._as_array()

    def _mapped(self, part: int) -> memoryview:
        if (view := self._maps.get(part)) is not None:
            return view
        path = self._stored.parts[part]
        try:
            with path.open("rb") as file:
                if _identity(os.fstat(file.fileno())) != self._opened[part]:
                    raise FileNotFoundError
                view = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        except FileNotFoundError:
            raise StoreError(f"{self._stored.path} has been replaced; open it again") from None
        if len(self._maps) < _MOST_MAPS:
            self._maps[part] = view
        return view

    def _as_array(self) -> Array | None:
        """All the rows as one array, where they lie end to end."""
        offsets = self._rows["offset"]
        if self._encoding != "raw" or self._rows["part"].any():
            return None
        if (np.diff(offsets) != self.row_bytes).any():
            return None
        shape = (len(offsets), self.row_bytes)
        return np.ndarray(shape, np.uint8, self._mapped(0), int(offsets[0]))

    def read_into(self, out: Array, rows: Array) -> None:
        unchecked = np.flatnonzero(~self._checked[rows])
        if self._encoding == "raw":
            flat = out.reshape(len(rows), -1).view(np.uint8)
            self._gather(flat, rows)
            # The copy is what the caller gets, and is already in the processor's cache.
            self._check(rows[unchecked], [flat[k].data for k in unchecked.tolist()])
        else:
            payloads = self._payloads(rows)
            self._check(rows[unchecked], [payloads[k] for k in unchecked.tolist()])
            for index, payload in enumerate(payloads):
                try:
                    decode_into(out[index], payload, self._encoding)
                except (PipeprepError, MemoryError):
                    raise
                except Exception as error:  # Each decoder has its own exceptions.
                    raise self._damaged(rows[index], f"cannot be decoded ({error})") from None

    def _gather(self, flat: Array, rows: Array) -> None:
        if self._array is not None:
            # Any other mode goes through a buffer; the rows were checked for range by Store.
            np.take(self._array, rows, axis=0, out=flat, mode="clip")
            return
        for target, payload in zip(flat, self._payloads(rows), strict=True):
            target[:] = payload

    def _payloads(self, rows: Array) -> list[memoryview]:
        places = (self._rows[name][rows].tolist() for name in ("part", "offset", "length"))
        return [
            self._mapped(part)[offset : offset + length]
            for part, offset, length in zip(*places, strict=True)
        ]

    def _check(self, rows: Array, payloads: list[memoryview]) -> None:
        if not payloads:
            return
        found = np.fromiter(map(xxh3_64_intdigest, payloads), np.uint64, len(rows))
        if (wrong := rows[found != self._rows["checksum"][rows]]).size:
            raise self._damaged(wrong[0], "is damaged")
        self._checked[rows] = True

    def _damaged(self, row: int, cause: str) -> StoreError:
        (name,) = texts(self._stored.contents.labels.ids[row : row + 1])
        return StoreError(f"{self._stored.path}: image {printable(name)} {cause}", advice=REPAIR)

    def read_ahead(self, rows: Array) -> None:
        places, buffer = self._rows[rows], memoryview(bytearray(_READ_AHEAD_BYTES))
        for part in np.unique(places["part"]).tolist():
            inside = places[places["part"] == part]
            start, end = (
                int(inside["offset"].min()),
                int((inside["offset"] + inside["length"]).max()),
            )
            # For a sparse view the gaps would cost more than the seeks.
            if end - start <= 4 * int((inside["length"] + inside["lead"]).sum()):
                with suppress(OSError), self._stored.parts[part].open("rb", buffering=0) as file:
                    file.seek(start)
                    for position in range(start, end, len(buffer)):
                        file.readinto(buffer[: end - position])


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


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
