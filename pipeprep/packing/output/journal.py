"""An append-only list of finished rows, from which a killed job resumes.

The journal only says where to look: a row counts once its bytes match the checksum here.
"""

import os
from pathlib import Path

import numpy as np

from pipeprep.model.arrays import Array, raw_bytes
from pipeprep.model.schema import INDEX_ENTRY
from pipeprep.system import disk


class Journal:
    """Entries are records of uint64 fields. On disk each is followed by a check of its own."""

    def __init__(self, path: Path, entry: np.dtype[np.void]) -> None:
        self.path, self.entry = path, entry
        self._fields = entry.itemsize // 8

    def read(self) -> Array:
        """The entries before the first torn one."""
        data = self.path.read_bytes() if self.path.exists() else b""
        width = self._fields + 1
        words = np.frombuffer(data, "<u8", len(data) // (8 * width) * width).reshape(-1, width)
        whole = np.logical_and.accumulate(_checks(words[:, :-1]) == words[:, -1])
        return np.ascontiguousarray(words[whole, :-1]).view(self.entry).reshape(-1)

    def append(self, entries: Array) -> None:
        words = entries.view("<u8").reshape(len(entries), self._fields)
        disk.append(self.path, raw_bytes(np.column_stack([words, _checks(words)])))

    def keep_first(self, count: int) -> None:
        self.path.touch()
        os.truncate(self.path, count * 8 * (self._fields + 1))


def row_entry(fields: int) -> np.dtype[np.void]:
    """The digest of a row's id, and for each field its source's token and its index entry."""
    return np.dtype(
        [("id", "<u8"), ("tokens", "<u8", (fields,)), ("index", INDEX_ENTRY, (fields,))]
    )


def _checks(words: Array) -> Array:
    """A polynomial with an odd base, which any change to one word alters; never 0 for zeros."""
    base = np.uint64(0x9E3779B97F4A7C15)
    checks: Array = (words * np.cumprod(np.full(words.shape[1], base))).sum(axis=1) + base
    return checks
