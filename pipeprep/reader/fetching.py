"""Bringing rows from a slow disk into the page cache, shortly before they are read.

A read of a mapped file waits for one page fault at a time. So if a sample of the rows is not in
memory, threads read them all first, in the order in which they will be used.
"""

import math
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import StoreError
from pipeprep.reader.mapped import MappedFiles
from pipeprep.reader.pixel_source import PixelSource
from pipeprep.system.memory import physical_memory
from pipeprep.system.read_ahead import SAMPLE, in_parallel, would_wait

_REQUEST_BYTES = 1 << 18
# An answer to `would_wait` is kept for so many times as long as it took to find.
_ANSWER_LIFE = 100


class Neighbours(NamedTuple):
    """Which rows are read together, when the first of them is needed."""

    region: int  # they begin in the same so many bytes of a file
    gap: int  # and at most so many unwanted bytes lie between them


# Small rows share a request, and no page is read that is not wanted.
NEAR = Neighbours(1 << 17, 1 << 12)
# A spinning disk reads a megabyte in the time of one seek.
IN_BLOCKS = Neighbours(1 << 22, 1 << 20)


class _Request(NamedTuple):
    due: int  # the place, among the rows, of the first that needs it
    files: MappedFiles
    part: int
    offset: int
    length: int


class Fetcher:
    """For the rows of one view, from these sources. Safe to use from any thread."""

    def __init__(self, sources: Sequence[PixelSource]) -> None:
        self._sources = sources
        self._answer, self._answer_ends = False, 0.0

    def would_wait(self, rows: Array) -> bool:
        """Whether reading these rows now would wait for a disk."""
        started = time.perf_counter()
        if started > self._answer_ends:
            sample = rows[:: 1 + len(rows) // SAMPLE]
            # A row's ends may have come into memory with its neighbours, so try its middle.
            middles = (
                (files, part, (start + end) // 2)
                for source in self._sources
                for files, _, cells in source.on_disk(sample)
                for part, start, end in files.extents(cells).tolist()
            )
            self._answer = would_wait(lambda middle: MappedFiles.touch(*middle), middles)
            self._answer_ends = started + _ANSWER_LIFE * (time.perf_counter() - started)
        return self._answer

    def fetch(self, rows: Array) -> None:
        """Return when all these rows are in memory."""
        if len(rows) > 1 and self.would_wait(rows):
            RowsAhead(self._requests(rows, NEAR)).wait_for(len(rows))

    def ahead(self, rows: Array, neighbours: Neighbours = NEAR) -> "RowsAhead":
        """For rows that will be read in this order."""
        return RowsAhead(self._requests(rows, neighbours) if self.would_wait(rows) else None)

    def in_turn(
        self, rows: Array, starts: range, neighbours: Neighbours = NEAR
    ) -> Generator[int, None, None]:
        """Each of `starts`, as soon as the rows from there to the next are in memory."""
        with closing(self.ahead(rows[starts.start :], neighbours)) as ahead:
            for start in starts:
                ahead.wait_for(start + starts.step - starts.start)
                yield start

    def bytes_arriving(self, rows: Array) -> Generator[int, None, None]:
        """The length of each request for these rows as it is answered, for timing the disk."""
        return (request.length for request in _answered(self._requests(rows, NEAR)))

    def _requests(self, rows: Array, neighbours: Neighbours) -> Iterator[_Request]:
        # A row that comes early with a neighbour must still be in memory when its own turn comes.
        row_bytes = sum(source.payload_bytes for source in self._sources)
        step = math.ceil(physical_memory() / 8 / row_bytes)
        for first in range(0, len(rows), step):
            found = [
                (files, _runs(files.extents(cells), first + places, neighbours))
                for source in self._sources
                for files, places, cells in source.on_disk(rows[first : first + step])
            ]
            if not found:
                continue
            owners = np.repeat(np.arange(len(found)), [len(runs) for _, runs in found])
            runs = np.column_stack([np.concatenate([runs for _, runs in found]), owners])
            for run in runs[np.argsort(runs[:, 0], kind="stable")]:
                due, part, start, end, owner = run.tolist()
                for offset in range(start, end, _REQUEST_BYTES):
                    length = min(_REQUEST_BYTES, end - offset)
                    yield _Request(due, found[owner][0], part, offset, length)


def _runs(extents: Array, places: Array, neighbours: Neighbours) -> Array:
    """(N, 4): when each run of neighbouring rows is first needed, and its part, start and end."""
    order = np.lexsort((extents[:, 1], extents[:, 0]))
    parts, starts, ends = extents[order].T
    is_apart = (np.diff(parts) != 0) | (np.diff(starts // neighbours.region) != 0)
    is_apart |= starts[1:] - ends[:-1] > neighbours.gap
    firsts = np.append(0, np.flatnonzero(is_apart) + 1)
    due = np.minimum.reduceat(places[order], firsts)
    return np.column_stack([due, parts[firsts], starts[firsts], np.maximum.reduceat(ends, firsts)])


class RowsAhead:
    """Rows on their way into memory. Its threads end when it is closed or dropped."""

    def __init__(self, requests: Iterator[_Request] | None) -> None:
        self._lock = threading.Lock()
        self._arrived = 0 if requests else math.inf
        self._error: StoreError | None = None
        self._answers = _answered(requests or iter(()))

    def wait_for(self, count: int) -> None:
        """Return when so many of the first rows are in memory, and ask for those that follow."""
        if self._arrived >= count:
            return
        with self._lock:
            while self._arrived < count:
                if self._error:  # No other thread may go on to read the map.
                    raise self._error
                try:
                    # Requests are answered in order, so every row before this one's is complete.
                    answered = next(self._answers, None)
                    self._arrived = answered.due if answered else math.inf
                except StoreError as error:
                    self._error = error

    def close(self) -> None:
        self._answers.close()


def _answered(requests: Iterator[_Request]) -> Generator[_Request, None, None]:
    def read(request: _Request) -> _Request:
        request.files.read(request.part, request.offset, request.length)
        return request

    return in_parallel(read, requests, lambda request: request.length)
