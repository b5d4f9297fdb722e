"""One file of a container, on a disk or at a URL."""

import errno
import io
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from pipeprep.files import urls
from pipeprep.model.errors import DataError
from pipeprep.system.disk import BINARY
from pipeprep.system.read_ahead import read_ahead

_BLOCK_BYTES, _MOST_REQUESTS = 1 << 20, 16


@dataclass(frozen=True)
class Part:
    name: str  # inside the source's folder; empty if it is the whole source
    label: str
    location: str  # an absolute path, or a URL
    size: int
    token: int
    modified: int = 0  # its time on this machine's disk when the run began

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker may have a copy of the file, with another time.
        return Part, (self.name, self.label, self.location, self.size, self.token)

    @property
    def folder(self) -> str:
        return os.path.dirname(self.location)

    def read_at(self, offset: int, count: int) -> bytes:
        count = min(count, self.size - offset)
        if count <= 0:
            return b""
        if urls.is_url(self.location):
            filesystem, path = urls.filesystem(self.location)
            request = partial(filesystem.cat_file, path, start=offset, end=offset + count)
            data = bytes(urls.retried(request, self.location))
            if len(data) > count:
                raise DataError(f"the server cannot send pieces of {self.label}; download it first")
        else:
            data = self._from_disk(offset, count)
        if len(data) < count:
            raise OSError(errno.EIO, "the file ends early")
        return data

    def _from_disk(self, offset: int, count: int) -> bytes:
        descriptor = os.open(self.location, os.O_RDONLY | BINARY)
        try:
            # Its table and its offsets were read before, and would no longer fit its images.
            if self.modified not in (0, os.fstat(descriptor).st_mtime_ns):
                raise DataError(f"{self.label} changed during the run", advice="Run it again.")
            os.lseek(descriptor, offset, os.SEEK_SET)
            data = os.read(descriptor, count)
            while len(data) < count and (more := os.read(descriptor, count - len(data))):
                data += more
            return data
        finally:
            os.close(descriptor)

    def open(self) -> io.BufferedReader:
        """For reading here and there."""
        return io.BufferedReader(_File(self), 1 << 16)

    def stream(self) -> io.BufferedReader:
        """For reading from front to back. A slow disk is asked for what comes next."""
        return io.BufferedReader(_Stream(self))


class _File(io.RawIOBase):
    def __init__(self, part: Part) -> None:
        self._part, self._position = part, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._part.size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._piece(len(buffer)) if self._position < self._part.size else b""
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _piece(self, most: int) -> bytes | memoryview:
        return self._part.read_at(self._position, most)


class _Stream(_File):
    _blocks: Iterator[bytes] = iter(())
    _block, _start = b"", -_BLOCK_BYTES  # the latest block, and where it lies

    def _piece(self, most: int) -> bytes | memoryview:
        if not (self._block and 0 <= self._position - self._start < 4 * _BLOCK_BYTES):
            starts = range(self._position, self._part.size, _BLOCK_BYTES)
            read = partial(self._part.read_at, count=_BLOCK_BYTES)
            self._blocks = read_ahead(read, starts, lambda _: _BLOCK_BYTES, _MOST_REQUESTS)
            self._start = self._position - _BLOCK_BYTES
        while self._position >= self._start + _BLOCK_BYTES:
            self._block, self._start = next(self._blocks), self._start + _BLOCK_BYTES
        return memoryview(self._block)[self._position - self._start :][:most]
