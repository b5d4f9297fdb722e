"""Bringing rows from a slow disk into memory, shortly before they are read.

A read of a mapped file waits for one page fault at a time. So if a sample of the rows is not in
memory, threads read them all first, in the order in which they will be used. That leaves them in
the page cache, where the map finds them.

The bytes are *held* instead if the file has no map, or the store is too large for the cache. A full
cache drops the pages that wait for their turn before it drops those that the map has used.
"""

import heapq
import math
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import NamedTuple

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import StoreError
from pipeprep.reader.pixels.mapped import MappedFiles
from pipeprep.reader.pixels.source import PixelSource
from pipeprep.system.memory import physical_memory
from pipeprep.system.read_ahead import SAMPLE, in_parallel, would_wait

_REQUEST_BYTES = 1 << 18
# An answer to `would_wait` is kept for so many times as long as it took to find.
_ANSWER_LIFE = 100


# Rows that begin in the same so many bytes of a file are read when the first of them is needed.
# Small rows can then share a request. With "blocks", a spinning disk seeks once for each region.
REGION_BYTES, BLOCK_REGION_BYTES = 1 << 16, 1 << 22
_PAGE_BYTES = 4096


class _Request(NamedTuple):
    due: int  # the place, among the rows, of the first that needs it
    files: MappedFiles
    part: int
    offset: int
    length: int
    rows_to_hold: Array | None


class Fetcher:
    """For the rows of one view, (N,) or for stacks (N, S). Safe to use from any thread."""

    def __init__(self, sources: Sequence[PixelSource]) -> None:
        self._sources = sources
        self._answer, self._answer_ends, self._answer_rows = False, 0.0, 0

    def would_wait(self, rows: Array) -> bool:
        """Whether reading these rows now would wait for a disk."""
        started, rows = time.perf_counter(), rows.ravel()
        # A look at a few rows says nothing of a whole epoch.
        if started > self._answer_ends or len(rows) > self._answer_rows:
            sample = rows[:: 1 + len(rows) // SAMPLE]
            # A row's ends may have come into memory with its neighbours, so try its middle.
            middles = (
                (files, part, (start + end - 1) // 2)
                for files, _, cells in self._on_disk(sample)
                for part, start, end in files.extents(cells).tolist()
            )
            self._answer = would_wait(lambda middle: MappedFiles.touch(*middle), middles)
            self._answer_ends = started + _ANSWER_LIFE * (time.perf_counter() - started)
            self._answer_rows = len(rows)
        return self._answer

    def _on_disk(self, rows: Array) -> Iterator[tuple[MappedFiles, Array, Array]]:
        slices = math.prod(rows.shape[1:])
        for source in self._sources:
            for files, places, numbers in source.origins(rows.ravel(), unread=True):
                if len(numbers):
                    yield files, places // slices, files.cells(source.field.name, numbers)

    def fetch(self, rows: Array) -> None:
        """Return when all these rows are in memory."""
        if rows.size > 1 and self.would_wait(rows):
            RowsAhead(self._requests(rows, REGION_BYTES)).wait_for(len(rows))

    def ahead(self, rows: Array, region: int = REGION_BYTES) -> "RowsAhead":
        """For rows that will be read in this order."""
        for source in self._sources:
            for files in source.files:
                files.held.clear()  # of a loop that was left early
        return RowsAhead(self._requests(rows, region) if self.would_wait(rows) else None)

    def in_turn(
        self, rows: Array, starts: range, region: int = REGION_BYTES
    ) -> Generator[int, None, None]:
        """Each of `starts`, as soon as the rows from there to the next are in memory."""
        with closing(self.ahead(rows[starts.start :], region)) as ahead:
            for start in starts:
                ahead.wait_for(start + starts.step - starts.start)
                yield start

    def bytes_arriving(self, rows: Array) -> Generator[int, None, None]:
        """The bytes of ever larger groups of requests for these rows, for timing the disk.

        Each group is waited for whole. Requests still in flight would use the link uncounted.
        """
        requests, count = self._requests(rows, REGION_BYTES), 32
        while group := list(islice(requests, count)):
            yield sum(request.length for request, _ in _answered(iter(group)))
            count *= 2

    def _requests(self, rows: Array, region: int) -> Iterator[_Request]:
        is_large = sum(source.total_bytes for source in self._sources) > 0.4 * physical_memory()
        # A row that comes early with a neighbour must stay in memory until its own turn.
        row_bytes = sum(source.payload_bytes for source in self._sources)
        step = math.ceil(0.1 * physical_memory() / row_bytes / math.prod(rows.shape[1:]))
        for first in range(0, len(rows), step):
            of_each_store = (
                _requests_to(files, cells, first + places, region, is_large)
                for files, places, cells in self._on_disk(rows[first : first + step])
            )
            yield from heapq.merge(*of_each_store, key=lambda request: request.due)


def _requests_to(
    files: MappedFiles, cells: Array, places: Array, region: int, is_large: bool
) -> Iterator[_Request]:
    """For each run of neighbouring rows, in the order in which the runs are first needed."""
    extents = files.extents(cells)
    in_file = np.lexsort((extents[:, 1], extents[:, 0]))
    parts, starts, ends = extents[in_file].T

    def begins(size: int) -> Array:
        """Whether each row is the first in so many bytes of its file."""
        return np.append(True, (np.diff(parts) != 0) | (np.diff(starts // size) != 0))

    follows_gap = np.append(True, starts[1:] - ends[:-1] > _PAGE_BYTES)
    (firsts,) = (begins(REGION_BYTES) | follows_gap).nonzero()
    stops, begins_region = np.append(firsts[1:], len(cells)), begins(region)
    due_of_region = np.minimum.reduceat(places[in_file], np.flatnonzero(begins_region))
    dues = due_of_region[np.cumsum(begins_region)[firsts] - 1]
    runs = np.column_stack([dues, parts[firsts], starts[firsts], ends[stops - 1], firsts, stops])
    for run in runs[np.argsort(dues, kind="stable")]:
        due, part, start, end, first, stop = run.tolist()
        if is_large or not files.is_mapped:
            yield _Request(due, files, part, start, end - start, cells[in_file[first:stop]])
            continue
        for offset in range(start, end, _REQUEST_BYTES):
            yield _Request(due, files, part, offset, min(_REQUEST_BYTES, end - offset), None)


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
                    request, data = next(self._answers)
                except StopIteration:
                    self._arrived = math.inf
                except StoreError as error:
                    self._error = error
                else:
                    if request.rows_to_hold is not None:
                        request.files.hold(request.rows_to_hold, request.offset, data)
                    # Requests are answered in order, so every row before this one's is complete.
                    self._arrived = request.due

    def close(self) -> None:
        self._answers.close()


def _answered(requests: Iterator[_Request]) -> Generator[tuple[_Request, bytes], None, None]:
    def read(request: _Request) -> tuple[_Request, bytes]:
        data = request.files.read(request.part, request.offset, request.length)
        return request, b"" if request.rows_to_hold is None else data

    return in_parallel(read, requests, lambda request: request.length)
