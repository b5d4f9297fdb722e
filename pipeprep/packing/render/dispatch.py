"""Handing batches of rows to the workers that suit the job: threads, processes or a cluster."""

import os
import signal
import sys
import threading
import time
from bisect import bisect
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np

from pipeprep.files.tree import File, Tree
from pipeprep.model import limits
from pipeprep.model.arrays import Array, split_by
from pipeprep.model.errors import DataError, PipeprepError
from pipeprep.model.regions import cutouts_of
from pipeprep.packing.inputs.scan import Scan
from pipeprep.packing.render.slides import slide_tasks
from pipeprep.packing.render.worker import Results, Task, TaskRow, Work, run_batch
from pipeprep.system.executor import Executor, Threads, core_count, map_in_order
from pipeprep.system.progress import Progress
from pipeprep.system.read_ahead import SAMPLE, in_parallel, would_wait
from pipeprep.system.streams import forgiving_streams
from pipeprep.tables.catalog import Catalog

if TYPE_CHECKING:
    from pipeprep.packing.cluster.connection import Cluster

_IN_FLIGHT_BYTES, _MOST_BYTES_WAITING = 2_000_000_000, 1_000_000_000
_SMALL_IMAGE_BYTES, _PIPED_ROW_BYTES, _ROWS_WORTH_PROCESSES = 10_000, 64_000, 20_000
_REMOTE_BATCH_ROWS = 16

# Gives a job's tasks in batches, from the most rows that a batch may have.
_Batches = Callable[[int], Generator[list[Task], None, None]]
# A batch is about this many bytes read and written: some 30 ms of work, and little memory.
BATCH_BYTES = 5_000_000
BATCH_ROWS = 256
# A larger file is left to its worker, which reads it within a budget of memory.
_LARGEST_READ_AHEAD = 32_000_000

_RowFiles = list[File | None]


@dataclass(frozen=True)
class Dispatcher:
    scan: Scan
    progress: Progress
    jobs: int | None = None
    scheduler: str | None = None

    @property
    def plain_work(self) -> Work:
        """Work that reads and hashes, and renders nothing."""
        trees = [one.listing.tree for one in self.scan.catalogs]
        return Work(trees, self.scan.kinds, any_kind=self.scan.images.listing.any_kind)

    def hashed(self, hashes: Array, rows: Array) -> Array:
        """`hashes`, with those of the chosen rows known. One that cannot be read stays 0."""
        unknown = rows & ~hashes.all(axis=1)
        filled, no_outputs = hashes.copy(), np.zeros((len(rows), 0), bool)
        for batch in self.batches(self.plain_work, unknown, no_outputs, 0, "checking"):
            filled[batch.rows] = batch.hashes
        return filled

    def batches(
        self, work: Work, rows: Array, needs: Array, row_bytes: int, activity: str
    ) -> Generator[Results, None, None]:
        """Run the chosen rows, in order. `needs` says which outputs want each of them."""
        order = self.scan.reading_order()
        order = order[rows[order]]
        if not len(order):
            return
        batches = partial(task_batches, self.scan, order, needs, row_bytes)
        if self.scheduler:
            results = self._on_cluster(work, partial(batches, for_other_machines=True))
        else:
            results = self._on_this_machine(work, batches, order, row_bytes)
        with self.progress.bar(activity, len(order)) as advance, closing(results):
            for batch in results:
                yield batch
                advance(len(batch.rows))

    def cluster(self, work: Work) -> AbstractContextManager["Cluster"]:
        """The scheduler's cluster, whose workers are all fit for `work`."""
        from pipeprep.packing.cluster.connection import Inspection, connected

        reads_bands = any(request.steps[0].bands for request in work.requests)
        inspection = Inspection.of(self.scan.images, reads_bands)
        return connected(str(self.scheduler), inspection, self.progress.notice)

    def _on_cluster(self, work: Work, batches: _Batches) -> Generator[Results, None, None]:
        from pipeprep.packing.cluster.sent_work import SentWork, run_sent_batch

        run = partial(run_sent_batch, SentWork.of(work))
        with self.cluster(work) as cluster:
            yield from cluster.map(run, batches(most_batch_rows(work)))

    def _on_this_machine(
        self, work: Work, batches: _Batches, order: Array, row_bytes: int
    ) -> Generator[Results, None, None]:
        costs = self.scan.sizes[order] + row_bytes
        jobs = self._local_jobs(work, costs, row_bytes)
        if jobs > 1 and _suits_processes(work, costs, row_bytes, jobs):
            with _processes(jobs) as executor, closing(batches(4 * BATCH_ROWS)) as tasks:
                yield from map_in_order(partial(run_batch, work), tasks, executor, 2 * jobs + 2)
            return
        # One more keeps the cores busy while another waits for the GIL or the disk.
        count = jobs + 1 if jobs > 1 and not self.jobs else jobs
        # These workers write nothing, so one that is stuck on a network can be left behind.
        threads = Threads(count, patience=3)
        run = partial(run_batch, replace(work, is_cancelled=threads.is_stopped))
        ahead = 2 * count + 2

        def weight_of(tasks: list[Task]) -> int:
            """All the rows of a file arrive at once."""
            return 1 + len(tasks[-1].rows) * row_bytes * ahead // _MOST_BYTES_WAITING

        with closing(batches(min(-(-len(order) // (4 * jobs)), most_batch_rows(work)))) as tasks:
            yield from map_in_order(run, tasks, threads, ahead, weight_of)

    def _local_jobs(self, work: Work, costs: Array, row_bytes: int) -> int:
        is_small = costs.sum() < BATCH_BYTES and not (work.transform or work.decoder)
        if is_small and not self.jobs:
            return 1  # Importing joblib, to count the cores, would take longer than the work.
        return min(core_count(self.jobs), max(1, _IN_FLIGHT_BYTES // (4 * row_bytes + 1)))


def most_batch_rows(work: Work) -> int:
    """Rows from a bucket take long to arrive, so they come in small batches."""
    return _REMOTE_BATCH_ROWS if work.trees[0].remote else BATCH_ROWS


def _suits_processes(work: Work, costs: Array, row_bytes: int, jobs: int) -> bool:
    """Each image holds the GIL for 50 microseconds or more, however small it is.

    The more threads there are, the larger the image at which they start to queue. But processes
    take half a second to start, send every row back through a pipe, and may not be able to load a
    user's transform.
    """
    queueing = costs.mean() < jobs * _SMALL_IMAGE_BYTES and 0 < row_bytes <= _PIPED_ROW_BYTES
    must_stay_here = work.transform or work.decoder or work.trees[0].remote
    return bool(queueing and len(costs) >= _ROWS_WORTH_PROCESSES and not must_stay_here)


@contextmanager
def _processes(count: int) -> Iterator[Executor]:
    from joblib.externals.loky import ProcessPoolExecutor

    executor = ProcessPoolExecutor(count, initializer=_exit_with, initargs=(os.getpid(),))
    in_main = threading.current_thread() is threading.main_thread()
    # The children inherit this as they start, and so leave Ctrl-C to us from their first moment.
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN) if in_main else None
    try:
        with forgiving_streams():  # loky flushes them as it starts the children.
            executor.submit(int)
    finally:
        if handler is not None:
            signal.signal(signal.SIGINT, handler)
    try:
        yield executor
    except BrokenExecutor:
        raise DataError(
            "a worker process was killed, perhaps for lack of memory",
            advice="The finished work is kept; run the same command again.",
        ) from None


def _exit_with(parent: int) -> None:
    """Do not outlive a parent that is killed."""

    def watch() -> None:
        if sys.platform == "win32":  # A launcher stands between the two, and outlives the parent.
            import _winapi

            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent)
            _winapi.WaitForSingleObject(handle, _winapi.INFINITE)
        else:
            while os.getppid() == parent:
                time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def task_batches(
    scan: Scan,
    rows: Array,
    needs: Array,
    row_bytes: int,
    most_rows: int,
    for_other_machines: bool = False,
) -> Generator[list[Task], None, None]:
    """`needs` says which outputs want each planned row, and `row_bytes` what they get of it.

    Files come with their content where a worker would have to wait for it.
    """
    counts = np.ones(len(rows), np.int64)
    if scan.parts is not None:  # The first row of each file stands for them all.
        files = scan.parts["file"]
        starts = np.flatnonzero(np.diff(files[rows], prepend=-1))
        rows, counts = files.searchsorted(files[rows[starts]]), np.diff(starts, append=len(rows))
    costs = np.maximum(scan.sizes[rows] + counts * row_bytes, BATCH_BYTES / most_rows)
    batches = split_by(rows, np.cumsum(costs) // BATCH_BYTES)
    with ExitStack() as stack:
        streams = [
            stack.enter_context(closing(_files_of(catalog, rows, batches, for_other_machines)))
            for catalog in scan.catalogs
        ]
        for batch in batches:
            files_of_tasks = zip(*(islice(stream, len(batch)) for stream in streams), strict=True)
            task_rows = [[row] for row in map(TaskRow, batch.tolist(), _wanting(needs[batch]))]
            tasks = list(map(Task, files_of_tasks, scan.sizes[batch].tolist(), task_rows))
            if scan.parts is None:
                yield tasks
            else:
                yield from filter(None, _with_parts(tasks, scan, needs))


def _wanting(needs: Array) -> list[list[int]]:
    return [[k for k, is_wanted in enumerate(row) if is_wanted] for row in needs.tolist()]


def _with_parts(tasks: list[Task], scan: Scan, needs: Array) -> Iterator[list[Task]]:
    """Each task gets all the rows of its file. A slide's are spread over batches of their own.

    The batch before or after a slide may be empty.
    """
    assert scan.parts is not None and scan.hashes is not None
    parts, batch = scan.parts, list[Task]()
    for task in tasks:
        start = task.rows[0].number
        end = bisect(parts["file"], parts["file"][start])
        wanting, cutouts = _wanting(needs[start:end]), cutouts_of(parts["region"][start:end])
        rows = list(map(TaskRow, range(start, end), wanting, cutouts))
        whole = task._replace(rows=rows, surveyed_size=tuple(parts["size"][start].tolist()))
        if parts["in_slide"][start] and needs.size:
            yield batch
            yield from ([one] for one in slide_tasks(whole, scan.hashes[start].tolist()))
            batch = []
        else:
            batch.append(whole)
    yield batch


def _files_of(
    catalog: Catalog, rows: Array, batches: list[Array], for_other_machines: bool
) -> Generator[_RowFiles, None, None]:
    tree, files = catalog.listing.tree, chain.from_iterable(map(catalog.files_of_rows, batches))
    if tree.sequential:  # Workers would take turns out of order, and its stream cannot go back.
        yield from map(partial(_with_contents, tree, limits.IMAGE_FILE_BYTES), files)
    elif not for_other_machines and (tree.remote or _is_slow(catalog, rows)):
        read = partial(_with_contents, tree, _LARGEST_READ_AHEAD)
        yield from in_parallel(read, files, _size_of, tree.most_requests)
    else:
        yield from files


def _is_slow(catalog: Catalog, rows: Array) -> bool:
    def first_byte(file: File) -> None:
        with suppress(OSError):  # It is reported when its row is made.
            catalog.listing.tree.read(file, 1)

    sample = catalog.files_of_rows(rows[:: 1 + len(rows) // SAMPLE])
    return would_wait(first_byte, filter(None, chain.from_iterable(sample)))


def _size_of(files: _RowFiles) -> int:
    return sum(file.size for file in files if file and file.size <= _LARGEST_READ_AHEAD)


def _with_contents(tree: Tree, largest: int, files: _RowFiles) -> _RowFiles:
    def with_content(file: File) -> File:
        try:
            return file._replace(content=tree.read(file))
        except (OSError, PipeprepError) as error:  # Its worker raises it, after the rows before.
            return file._replace(content=error)

    return [with_content(file) if file and file.size <= largest else file for file in files]
