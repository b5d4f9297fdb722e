"""The bytes of a store's rows, copied out of its mapped files.

Whatever is handed out has passed `Checksums`. A file that has shrunk is not touched, because
reading a map past the end of its file kills the process. A file that cannot be mapped is read.
"""

import ctypes
import mmap
import os
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import StoreError
from pipeprep.reader.pixels.checksums import Checksums
from pipeprep.store.formats.contract import Stored
from pipeprep.store.opening import open_whole
from pipeprep.system.open_files import OpenFiles
from pipeprep.system.read_ahead import read_ahead

# Each takes a descriptor, and its map another. Shards beyond these are opened for each read.
_MOST_KEPT_OPEN = 128
_CLOSING_SECONDS = 10

if sys.platform != "win32":
    _pread_holding_gil = ctypes.PyDLL(None).pread
    _pread_holding_gil.argtypes = ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_int64
    _ONE_BYTE = ctypes.create_string_buffer(1)


class StoreClosed(StoreError, ValueError):
    """Pixels were asked of a store after `close()`."""


class MappedFiles:
    """Safe to use from any thread. A "row" here is one payload: a cell of the flat index."""

    def __init__(self, stored: Stored) -> None:
        self.stored, self._closed = stored, False
        self._paths = [os.fspath(path) for path in stored.parts]
        self.entries = stored.contents.index.ravel()
        self.fields = [field.name for field in stored.contents.schema]
        self.checksums = Checksums(stored)
        self._maps: dict[int, mmap.mmap] = {}
        self._open = OpenFiles(self._paths.__getitem__)
        # Opening now keeps the store readable if `pack` replaces it meanwhile.
        for part in range(min(len(self._paths), _MOST_KEPT_OPEN)):
            if not self._keep_open(part):
                break
        self.is_mapped = bool(np.isin(self.entries["part"], list(self._maps)).all())
        self.held: dict[int, bytes] = {}  # rows that were read ahead, and are not checked yet
        self._bytes = {part: np.frombuffer(one, np.uint8) for part, one in self._maps.items()}
        self._matrix = self._as_matrix()
        self.checksums.watch(self._maps)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self.stored.path, self.stored.manifest["checksum"])

    def cells(self, field: str, rows: Array) -> Array:
        """Where one field of these rows of the store is in the flat index."""
        count = len(self.fields)
        return rows if count == 1 else rows * count + self.fields.index(field)

    def _keep_open(self, part: int) -> bool:
        """False if the process is short of descriptors, and the file is one of many."""
        try:
            with open(self._paths[part], "rb", buffering=0) as file:
                if part and _short_of_descriptors(file.fileno()):
                    return False
                self._open.keep_open(part, file.fileno())
                # Some network disks cannot map, and a limit on virtual memory may forbid it.
                with suppress(OSError):
                    self._maps[part] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except ValueError:  # The file is empty.
            raise self._changed() from None
        except OSError as error:
            raise self._unreadable(part, error) from None
        return True

    def _as_matrix(self) -> Array | None:
        """All the rows as one array, where they are of one length and lie end to end."""
        offsets, lengths = self.entries["offset"], self.entries["length"]
        length, start = int(lengths[0]), int(offsets[0])
        if not self.is_mapped or self.entries["part"].any() or (lengths != length).any():
            return None
        if (np.diff(offsets) != length).any():
            return None
        return self._bytes[0][start : start + len(offsets) * length].reshape(-1, length)

    def close(self) -> None:
        """Release every file, once the reads in progress on other threads have finished."""
        self._closed = True
        self._open.close()
        self._matrix, self._bytes, self.held = None, {}, {}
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
        places = self._places(rows)
        try:
            self._check_files({part for part, _, _ in places}, rows)
            maps, read = self._maps, self._read_without_map(rows)
            payloads = [
                read[k] if k in read else maps[part][offset : offset + length]
                for k, (part, offset, length) in enumerate(places)
            ]
        except (ValueError, KeyError):  # Another thread may have closed the maps.
            self._check_open()
            raise
        self.checksums.check(rows, payloads)
        return payloads

    def copy_into(self, out: Array | list[Array], rows: Array) -> None:
        """Fill each uint8 line of `out` with the bytes of a row."""
        if self.held or not self.is_mapped:
            for line, payload in zip(out, self.payloads(rows), strict=True):
                line.data[:] = payload
            return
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
            self._check_files((0,), rows)
            # Any other mode goes through a buffer; Store has checked the rows for range.
            self._matrix.take(rows, axis=0, out=out, mode="clip")
            return (0,)
        places = self._places(rows)
        parts = {part for part, _, _ in places}
        self._check_files(parts, rows)
        for line, (part, offset, length) in zip(out, places, strict=True):
            line[:] = self._bytes[part][offset : offset + length]
        return parts

    def _places(self, rows: Array) -> list[tuple[int, int, int]]:
        columns = (self.entries[name][rows].tolist() for name in ("part", "offset", "length"))
        return list(zip(*columns, strict=True))

    def _read_without_map(self, rows: Array) -> dict[int, bytes]:
        """The rows that are held, or whose file has no map, by their places in `rows`."""
        if self.is_mapped and not self.held:
            return {}
        taken = (self.held.pop(row, None) for row in rows.tolist())
        found = {k: payload for k, payload in enumerate(taken) if payload is not None}
        wanted = {
            k: place
            for k, place in enumerate(self._places(rows))
            if k not in found and place[0] not in self._maps
        }
        read = read_ahead(lambda place: self.read(*place), wanted.values(), lambda place: place[2])
        return found | dict(zip(wanted, read, strict=True))

    def hold(self, rows: Array, offset: int, data: bytes) -> None:
        """Keep these rows until they are asked for. `data` was read from `offset` of their file."""
        for row, (_, start, length) in zip(rows.tolist(), self._places(rows), strict=True):
            self.held[row] = data[start - offset : start - offset + length]

    def read(self, part: int, offset: int, length: int) -> bytes:
        """Unchecked bytes. Unlike a read of the map, it lets other threads run while it waits."""
        self._check_open()
        try:
            data = self._open.read(part, offset, length)
        except FileNotFoundError:
            raise self._changed() from None
        except OSError as error:
            self._check_open()
            raise self._unreadable(part, error) from None
        self._check_open()
        if len(data) < length:
            raise self._changed()
        return data

    def _check_open(self) -> None:
        if self._closed:
            raise StoreClosed(f"{self.stored.path} has been closed; open it again") from None

    def _check_files(self, parts: Collection[int], rows: Array) -> None:
        """It reads each file's last byte. Asking a network disk for the size takes far longer.

        A lone row was not fetched, so its own last byte is read, which also tries the disk.
        """
        self._check_open()
        maps = self._maps
        for part in parts:
            if part in maps and part in self._open.descriptors:  # Windows cuts no mapped file.
                end = len(maps[part])
                if len(rows) == 1:
                    row = rows.item()
                    end = self.entries["offset"].item(row) + self.entries["length"].item(row)
                self.read(part, end - 1, 1)

    def _changed(self) -> StoreError:
        return StoreError(
            f"{self.stored.path} has been replaced or cut short since it was opened",
            advice="Open it again.",
        )

    def _unreadable(self, part: int, error: OSError) -> StoreError:
        return StoreError(f"cannot read {self._paths[part]}: {error.strerror}")

    def extents(self, rows: Array) -> Array:
        """(N, 3): each row's part, and where it starts and ends there."""
        parts, offsets = self.entries["part"][rows], self.entries["offset"][rows]
        ends = offsets + self.entries["length"][rows]
        return np.column_stack([parts, offsets, ends]).astype(np.int64)

    def touch(self, part: int, offset: int) -> None:
        """Wait for one byte, so that the wait can be timed.

        It keeps the GIL, as winning that back from a busy thread would look like a slow disk.
        """
        self._check_open()
        if sys.platform == "win32":
            if part in self._maps:
                self._maps[part][offset]
        elif _pread_holding_gil(self._open.descriptors.get(part, -1), _ONE_BYTE, 1, offset) != 1:
            # The file is not kept open, or its disk has failed, which would kill a read of the map.
            self.read(part, offset, 1)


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
