"""The bytes of a store's rows, copied out of its mapped files.

Whatever is handed out has passed `Checksums`. A file that has shrunk is not touched, because
reading a map past the end of its file kills the process.
"""

import mmap
import os
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import StoreError
from pipeprep.reader.checksums import Checksums
from pipeprep.store.formats.contract import Stored
from pipeprep.store.opening import open_whole

# Each map holds a file descriptor. Shards beyond these are opened for each read.
_MOST_MAPS = 128
_READ_AHEAD_BYTES = 1 << 20
_CLOSING_SECONDS = 10


class StoreClosed(StoreError, ValueError):
    """Pixels were asked of a store after `close()`."""


class MappedFiles:
    """Safe to use from any thread. A "row" here is one payload: a cell of the flat index."""

    def __init__(self, stored: Stored) -> None:
        self.stored, self._closed = stored, False
        self._paths = [os.fspath(path) for path in stored.parts]
        self._rows = stored.contents.index.ravel()
        self.checksums = Checksums(stored)
        self._maps: dict[int, mmap.mmap] = {}
        # Mapping now keeps the store readable if `pack` replaces it meanwhile.
        for part in range(min(len(self._paths), _MOST_MAPS)):
            if not self._map(part):
                break
        self._bytes = {part: np.frombuffer(one, np.uint8) for part, one in self._maps.items()}
        self._matrix = self._as_matrix()
        self.checksums.watch(self._maps)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self.stored.path, self.stored.manifest["checksum"])

    def _map(self, part: int) -> bool:
        """False if the process is short of descriptors, and the file is one of many."""
        try:
            with open(self._paths[part], "rb", buffering=0) as file:
                if part and _short_of_descriptors(file.fileno()):
                    return False
                self._maps[part] = self._map_file(file.fileno())
        except OSError as error:
            raise self._unreadable(error) from None
        return True

    def _map_file(self, descriptor: int) -> mmap.mmap:
        try:
            return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
        except ValueError:  # The file is empty.
            raise self._changed() from None
        except OSError as error:
            raise StoreError(
                f"cannot map {self.stored.path} into memory: {error.strerror}",
                advice="Some network and shared folders cannot map files: copy the store to a "
                "local disk. A limit on virtual memory (ulimit -v) must exceed the store's size.",
            ) from None

    def _as_matrix(self) -> Array | None:
        """All the rows as one array, where they are of one length and lie end to end."""
        offsets, lengths = self._rows["offset"], self._rows["length"]
        length, start = int(lengths[0]), int(offsets[0])
        if self._rows["part"].any() or (lengths != length).any():
            return None
        if (np.diff(offsets) != length).any():
            return None
        return self._bytes[0][start : start + len(offsets) * length].reshape(-1, length)

    def close(self) -> None:
        """Release every map, once the reads in progress on other threads have finished."""
        self._closed = True
        self._matrix, self._bytes = None, {}
        maps, self._maps = list(self._maps.values()), {}
        deadline = time.monotonic() + _CLOSING_SECONDS
        while maps and time.monotonic() < deadline:
            try:
                maps[-1].close()
                maps.pop()
            except BufferError:
                time.sleep(0.001)

    def payloads(self, rows: Array) -> list[bytes]:
        """The bytes of each row."""
        parts, offsets, lengths = self._places(rows)
        try:
            self._check_sizes(set(parts))
            maps, payloads = self._maps, []
            for part, offset, length in zip(parts, offsets, lengths, strict=True):
                if part in maps:
                    payloads.append(maps[part][offset : offset + length])
                else:
                    payloads.append(self._read(part, offset, length))
        except ValueError:  # Another thread may have closed the maps.
            self._check_open()
            raise
        self.checksums.check(rows, payloads)
        return payloads

    def copy_into(self, out: Array | list[Array], rows: Array) -> None:
        """Fill each uint8 line of `out` with the bytes of a row."""
        trust = self.checksums.trust
        try:
            parts = self._gather(out, rows)
        except (ValueError, KeyError, AttributeError):  # Another thread may have closed the maps.
            self._check_open()
            raise
        self.checksums.check_copies(rows, out, parts, trust)

    def _gather(self, out: Array | list[Array], rows: Array) -> Collection[int]:
        """Returns the files that were read. Keeps no view of a map, which would hold it open."""
        if self._matrix is not None and not isinstance(out, list):
            self._check_sizes((0,))
            # Any other mode goes through a buffer; Store has checked the rows for range.
            self._matrix.take(rows, axis=0, out=out, mode="clip")
            return (0,)
        parts, offsets, lengths = self._places(rows)
        distinct = set(parts)
        self._check_sizes(distinct)
        for line, part, offset, length in zip(out, parts, offsets, lengths, strict=True):
            if part in self._bytes:
                line[:] = self._bytes[part][offset : offset + length]
            else:
                line.data[:] = self._read(part, offset, length)
        return distinct

    def _places(self, rows: Array) -> list[list[int]]:
        return [self._rows[name][rows].tolist() for name in ("part", "offset", "length")]

    def _read(self, part: int, offset: int, length: int) -> bytes:
        self._check_open()
        try:
            with open(self._paths[part], "rb", buffering=0) as file:
                file.seek(offset)
                payload = file.read(length)
        except FileNotFoundError:
            raise self._changed() from None
        except OSError as error:
            raise self._unreadable(error) from None
        if len(payload) < length:
            raise self._changed()
        return payload

    def _check_open(self) -> None:
        if self._closed:
            raise StoreClosed(f"{self.stored.path} has been closed; open it again") from None

    def _check_sizes(self, parts: Collection[int]) -> None:
        self._check_open()
        maps = self._maps
        try:
            for part in parts:
                if part in maps and maps[part].size() < len(maps[part]):
                    raise self._changed()
        except OSError as error:
            self._check_open()
            raise self._unreadable(error) from None

    def _changed(self) -> StoreError:
        return StoreError(
            f"{self.stored.path} has been replaced or cut short since it was opened",
            advice="Open it again.",
        )

    def _unreadable(self, error: OSError) -> StoreError:
        return StoreError(f"cannot read {self.stored.path}: {error.strerror}")

    def read_ahead(self, rows: Array) -> None:
        """Bring a run of rows into the page cache with sequential reads."""
        self._check_open()
        places, buffer = self._rows[rows], memoryview(bytearray(_READ_AHEAD_BYTES))
        for part in np.unique(places["part"]).tolist():
            inside = places[places["part"] == part]
            start = int(inside["offset"].min())
            end = int((inside["offset"] + inside["length"]).max())
            # For a sparse view the gaps would cost more than the seeks.
            if end - start <= 4 * int((inside["length"] + inside["lead"]).sum()):
                with suppress(OSError), open(self._paths[part], "rb", buffering=0) as file:
                    file.seek(start)
                    for position in range(start, end, len(buffer)):
                        file.readinto(buffer[: end - position])


def _reopened(path: Path, identity: str) -> MappedFiles:
    stored = open_whole(path)
    if stored.manifest["checksum"] != identity:
        raise StoreError(f"{path} has been replaced since this view of it was made; open it again")
    return MappedFiles(stored)


def _short_of_descriptors(descriptor: int) -> bool:
    """Whether half of those allowed are in use. A new one is the lowest that is free."""
    if not hasattr(os, "sysconf"):  # Windows maps with handles, of which there are plenty.
        return False
    lowest = os.dup(descriptor)
    os.close(lowest)
    return 0 < os.sysconf("SC_OPEN_MAX") < 2 * lowest
