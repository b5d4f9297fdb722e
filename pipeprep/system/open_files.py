"""Numbered files, such as a store's parts, read at any offset from any thread."""

import os
import weakref
from collections.abc import Callable
from pathlib import Path

# Without it, as on Windows, threads cannot share a descriptor, and each read opens its file.
_CAN_SHARE = hasattr(os, "pread")

PathOf = Callable[[int], str | Path]  # from a file's number


class OpenFiles:
    """On a network disk, opening a file takes as long as a read, and may empty its cache."""

    def __init__(self, path_of: PathOf) -> None:
        self._path_of = path_of
        self.descriptors: dict[int, int] = {}  # of the files that are kept open
        self.close = weakref.finalize(self, _close_all, self.descriptors)
        self.close.atexit = False  # Threads may read until the very end.

    def keep_open(self, number: int, descriptor: int | None = None) -> None:
        """`descriptor` is one that the caller has of that file already, and will close."""
        if _CAN_SHARE:
            path = self._path_of(number)
            own = os.open(path, os.O_RDONLY) if descriptor is None else os.dup(descriptor)
            self.descriptors[number] = own

    def read(self, number: int, offset: int, length: int) -> bytes:
        """It is shorter if the file ends early. An OSError has the file's name."""
        data = self._read_some(number, offset, length)
        # A disk that fails part of the way gives what it has, and the error only to the next read.
        while len(data) < length and (
            more := self._read_some(number, offset + len(data), length - len(data))
        ):
            data += more
        return data

    def _read_some(self, number: int, offset: int, length: int) -> bytes:
        try:
            if (descriptor := self.descriptors.get(number)) is not None:
                return os.pread(descriptor, length, offset)
            with open(self._path_of(number), "rb", buffering=0) as file:
                file.seek(offset)
                return file.read(length)
        except OSError as error:
            error.filename = os.fspath(self._path_of(number))
            raise


def _close_all(descriptors: dict[int, int]) -> None:
    while descriptors:
        os.close(descriptors.popitem()[1])
