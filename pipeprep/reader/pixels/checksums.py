"""Whether the bytes that were read of a row are those that were written.

Hashing a large raw row costs a good part of copying it. So such a row is hashed once, and is then
trusted for as long as its file keeps its size and times.
"""

import os
import time
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from pipeprep.model.arrays import Array, texts
from pipeprep.model.errors import StoreError
from pipeprep.model.wording import printable
from pipeprep.store.formats.contract import Stored
from pipeprep.store.manifest import REPAIR

# Asking for a file's times costs about as much as hashing this much.
_STAT_BYTES = 32_000
# File times move in ticks, so a write this soon after the last may leave them as they are.
_TICK_NS = 20_000_000


class _Trust(NamedTuple):
    """The rows found right while the files had these stamps. Threads swap it whole."""

    rows: Array
    stamps: dict[int, tuple[int, ...] | None]


class Checksums:
    """Safe to use from any thread. Rows are numbered as in `MappedFiles`, and files are `parts`."""

    def __init__(self, stored: Stored) -> None:
        self.stored = stored
        self._paths = [os.fspath(path) for path in stored.parts]
        self._rows = stored.contents.index.ravel()
        self._first_stamps = [self._stamp(part) for part in range(len(self._paths))]
        self.watch(())

    def watch(self, parts: Collection[int]) -> None:
        """Only the rows of these files, the mapped ones, may come to be trusted."""
        self._watched = list(parts)
        self.trust = self._new_trust()

    def check_copies(
        self, rows: Array, copies: Array | list[Array], parts: Collection[int], trust: _Trust
    ) -> None:
        """As `check`, passing over trusted rows. `trust` is as it was before they were copied."""
        hashing_is_cheaper = (
            len(parts) > 1 and len(copies) * len(copies[0]) < len(parts) * _STAT_BYTES
        )
        if hashing_is_cheaper:
            self.check(rows, copies)
            return
        trusted = trust.rows[rows]
        count = np.count_nonzero(trusted)
        # In a first epoch the stamps are not needed, and a network disk is slow to give them.
        if not (count and self._still_holds(trust, parts)):
            self.check(rows, copies)
        elif count < len(rows):
            new = np.flatnonzero(~trusted)
            self.check(rows[new], [copies[k] for k in new.tolist()])
        if count < len(rows) and all(_is_settled(trust.stamps.get(part)) for part in parts):
            trust.rows[rows] = True

    def check(self, rows: Array, payloads: Collection[Array] | list[bytes]) -> None:
        found = np.fromiter(map(xxh3_64_intdigest, payloads), np.uint64, len(rows))  # type: ignore[arg-type]
        wrong = rows[found != self._rows["checksum"][rows]]
        if wrong.size:
            raise self.damaged(wrong[0], "is damaged")

    def damaged(self, row: int, cause: str) -> StoreError:
        contents = self.stored.contents
        sample, field = divmod(row, len(contents.schema))
        (name,) = texts(contents.labels.ids[sample : sample + 1])
        headline = f"{self.stored.path}: {contents.schema[field].name} {printable(name)} {cause}"
        part = int(self._rows["part"][row])
        if self._stamp(part) == self._first_stamps[part]:
            return StoreError(headline, advice=REPAIR)
        return StoreError(
            f"{headline}: the store has been replaced or changed since it was opened",
            advice="Open it again.",
        )

    def _stamp(self, part: int) -> tuple[int, ...] | None:
        """Which file it is, its size, and both times, since `cp -p` puts one of them back."""
        try:
            status = os.stat(self._paths[part])
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _new_trust(self) -> _Trust:
        stamps = {part: self._stamp(part) for part in self._watched}
        return _Trust(np.zeros(len(self._rows), bool), stamps)

    def _still_holds(self, trust: _Trust, parts: Collection[int]) -> bool:
        for part in parts:
            stamp, first = self._stamp(part), self._first_stamps[part]
            # After a rename the path leads to another file, and says nothing of the mapped one.
            if part not in trust.stamps or not stamp or not first or stamp[0] != first[0]:
                return False
            if stamp != trust.stamps[part]:
                self.trust = self._new_trust()
                return False
        return True


def _is_settled(stamp: tuple[int, ...] | None) -> bool:
    """Whether a write from now on would change the stamp."""
    return stamp is not None and abs(time.time_ns() - max(stamp[2:])) >= _TICK_NS
