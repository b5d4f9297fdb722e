"""Building a store from new rows and from the good rows of older ones.

A fresh build, a resume, an update and a repair are all this one operation. The old store and any
unfinished ones are donors. Where the newest unfinished one is a true beginning of the store that
is wanted, writing simply goes on in it; otherwise its rows are copied like any donor's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial as bind
from pathlib import Path

import numpy as np

from pipeprep.build.partial import ENTRY, Partial
from pipeprep.model.arrays import Array, locate
from pipeprep.model.errors import StoreError
from pipeprep.store.contents import CONTENT_FIELDS, ROW, Contents
from pipeprep.store.formats.contract import Format, Placement
from pipeprep.store.payloads import read_payload
from pipeprep.system import disk

_NOWHERE = -1
_FLUSH_BYTES = 1 << 22


@dataclass(frozen=True)
class Donor:
    """Rows that are known to be whole and to follow the recipe."""

    parts: Sequence[Path]
    rows: Array  # has the fields of ROW
    ids: Array  # the digest of each row's id
    usable: Array
    partial: Partial | None = None


class DonorChanged(StoreError):
    """A row that was believed whole is not."""


class StoreWriter:
    def __init__(
        self,
        workspace: Path,
        recipe_key: str,
        placement: Placement,
        wanted: Array,
        donors: Sequence[Donor],
    ) -> None:
        """`wanted` is an ENTRY for each row, with id, token and, if known, source filled in."""
        self._workspace, self._recipe_key, self._placement = workspace, recipe_key, placement
        self.entries = wanted
        self._parts = [donor.parts for donor in donors]
        self._origin = np.full(len(wanted), _NOWHERE)
        self._partial: Partial | None = None
        self._cursor = 0  # every row before this that exists is in the live partial
        self._pending: dict[int, bytes] = {}
        self._pending_bytes = 0
        self._syncing = disk.Background()
        for number, donor in enumerate(donors):
            found = locate(wanted["id"], donor.ids)
            rows = np.flatnonzero(found >= 0)
            found = found[rows]
            same = donor.usable[found] & (donor.rows["source"][found] == wanted["source"][rows])
            rows, found = rows[same], found[same]
            self._origin[rows] = number
            for name in ROW.names or ():
                wanted[name][rows] = donor.rows[name][found]
            if number == len(donors) - 1 and donor.partial and len(rows):
                self._continue_in(donor, donor.partial, rows, found)
        for number, donor in enumerate(donors):
            if donor.partial and not (self._origin == number).any():
                donor.partial.remove()

    def _continue_in(self, donor: Donor, partial: Partial, rows: Array, found: Array) -> None:
        if (
            partial.signature == self._placement.signature()
            and np.array_equal(found, np.arange(len(found)))
            and np.array_equal(donor.rows["part"][found], self._placement.part_of[rows])
            and np.count_nonzero(self.present[: rows[-1] + 1]) == len(rows)
        ):
            partial.cut_back(donor.rows[: len(found)])
            self._partial, self._cursor = partial, int(rows[-1]) + 1

    @property
    def present(self) -> Array:
        """A mask of the rows that need no decoding."""
        mask: Array = self._origin != _NOWHERE
        return mask

    @property
    def rows_to_write(self) -> int:
        return len(self.entries) - self._cursor

    def add(self, rows: Sequence[int], payloads: Sequence[bytes], **content: Sequence[int]) -> None:
        """New rows, in ascending order across calls, with a list for each of CONTENT_FIELDS."""
        for name in CONTENT_FIELDS:
            self.entries[name][rows] = content[name]
        for row, payload in zip(rows, payloads, strict=True):
            if row < self._cursor:  # It was bad last time, and its place has been closed up.
                self._settle()
                self._partial, self._cursor = None, 0
            if row > self._cursor:
                self._copy_until(row)
            self._pending[row], self._cursor = payload, row + 1
        self._flush()

    def contents(self, plan: Contents) -> Contents:
        """The plan, less the rows that could not be made."""
        kept = np.flatnonzero(self.present)
        rows = np.empty(len(kept), ROW)
        for name in ROW.names or ():
            rows[name] = self.entries[name][kept]
        labels = plan.labels if len(kept) == len(plan.labels) else plan.labels.take(kept)
        return replace(plan, rows=rows, labels=labels)

    def publish(self, plan: Contents, store_format: Format, path: Path) -> None:
        self._copy_until(len(self.entries))
        partial = self._settle()
        staged = store_format.finish(partial.data, path, self.contents(plan))
        store_format.publish(staged, path, self._workspace)

    def close(self) -> None:
        self._syncing.close()

    def _copy_until(self, end: int) -> None:
        for row in (
            np.flatnonzero(self._origin[self._cursor : end] != _NOWHERE) + self._cursor
        ).tolist():
            entry = self.entries[row]
            path = self._parts[self._origin[row]][entry["part"]]
            payload = read_payload(path, entry)
            if payload is None:
                raise DonorChanged(f"{path} is damaged", advice="Run this again to repair it.")
            self._pending[row] = payload
            self._pending_bytes += len(payload)
            if self._pending_bytes > _FLUSH_BYTES:
                self._flush()
        self._cursor = end

    def _live(self) -> Partial:
        if self._partial is None:
            self._partial = Partial.begin(self._workspace, self._recipe_key, self._placement)
            count = int(self._placement.part_of.max()) + 1
            self._parts.append([self._partial.part(number) for number in range(count)])
        return self._partial

    def _flush(self) -> None:
        if not self._pending:
            return
        partial, rows = self._live(), np.array(list(self._pending))
        entries = np.zeros(len(rows), ENTRY)
        for name in (*CONTENT_FIELDS, "id", "token"):
            entries[name] = self.entries[name][rows]
        partial.append(entries, rows, list(self._pending.values()), self._placement)
        self.entries[rows], self._origin[rows] = entries, len(self._parts) - 1
        self._pending, self._pending_bytes = {}, 0
        if self._syncing.due:
            self._syncing.start(bind(_sync_all, partial.take_unsynced()))

    def _settle(self) -> Partial:
        self._flush()
        self._syncing.wait()
        _sync_all(self._live().take_unsynced())
        return self._live()


def _sync_all(paths: list[Path]) -> None:
    for path in paths:
        disk.sync(path)
