"""Handing rows to workers: which executor suits the job, and how the rows are cut into batches."""

import threading
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pipeprep.build.remote import cluster, processes
from pipeprep.build.sources import Sources, read_sample, source_hash
from pipeprep.build.worker import Results, Task, Work, run_batch
from pipeprep.files.listing import Listing
from pipeprep.files.tree import File, Tree
from pipeprep.imaging.libraries import versions_for
from pipeprep.imaging.registry import image_kind, optional_decoders
from pipeprep.model import conversions
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, DataError
from pipeprep.system.executor import Executor, Threads, core_count, map_in_order
from pipeprep.system.progress import Progress

# A batch is about this many bytes read and written: some 30 ms of work, and little memory.
_BATCH_BYTES = 5_000_000
_BATCH_ROWS = 256
_IN_FLIGHT_BYTES = 2_000_000_000
_SMALL_IMAGE_BYTES, _PIPED_ROW_BYTES, _ROWS_WORTH_PROCESSES = 10_000, 64_000, 20_000
_REMOTE_THREADS, _REMOTE_BATCH_ROWS = 32, 4


@dataclass(frozen=True)
class Dispatcher:
    sources: Sources
    progress: Progress
    jobs: int | None = None
    scheduler: str | None = None

    @property
    def plain_work(self) -> Work:
        """Work that reads and hashes, and renders nothing."""
        trees = [one.listing.tree for one in self.sources.catalogs]
        return Work(trees, self.sources.kinds, any_kind=self.sources.images.listing.any_kind)

    def hashed(self, hashes: Array, rows: Array) -> Array:
        """`hashes`, with those of the masked rows known. One that cannot be read stays 0."""
        unknown = rows & ~hashes.all(axis=1)
        filled, no_outputs = hashes.copy(), np.zeros((len(rows), 0), bool)
        for batch in self.batches(self.plain_work, unknown, no_outputs, 0, "checking"):
            filled[batch.rows] = batch.hashes
        return filled

    def batches(
        self, work: Work, rows: Array, needs: Array, row_bytes: int, activity: str
    ) -> Generator[Results, None, None]:
        """Run the masked rows, in order. `needs` says which outputs want each of them."""
        order = self.sources.images.reading_order()
        order = order[rows[order]]
        if not len(order):
            return
        costs, remote = self.sources.sizes[order] + row_bytes, work.trees[0].remote
        jobs = self._local_jobs(work, costs, row_bytes)
        workers: AbstractContextManager[tuple[Executor, int]]
        if self.scheduler:
            workers = cluster(self.scheduler, self._inspection(work, order))
            most_rows = 4 * _REMOTE_BATCH_ROWS if remote else _BATCH_ROWS
        elif jobs > 1 and not remote and _suits_processes(work, costs, row_bytes, jobs):
            workers, most_rows = processes(jobs), 4 * _BATCH_ROWS
        else:
            if remote:
                work = replace(work, turn=threading.Semaphore(jobs))
                count, most_rows = max(jobs, _REMOTE_THREADS), _REMOTE_BATCH_ROWS
            else:
                # One more keeps the cores busy while another waits for the GIL or the disk.
                count = jobs + 1 if jobs > 1 and not self.jobs else jobs
                most_rows = min(-(-len(order) // (4 * jobs)), _BATCH_ROWS)
            # Workers write nothing, so one that is stuck on a network can be left behind.
            threads = Threads(count, patience=3)
            work, workers = (
                replace(work, is_cancelled=threads.is_stopped),
                nullcontext((threads, count)),
            )
        tasks = self._tasks(order, needs, costs, most_rows)
        with (
            workers as (pool, count),
            self.progress.bar(activity, len(order)) as advance,
            closing(map_in_order(partial(run_batch, work), tasks, pool, 2 * count + 2)) as done,
        ):
            for batch in done:
                yield batch
                advance(len(batch.rows))

    def _local_jobs(self, work: Work, costs: Array, row_bytes: int) -> int:
        may_be_slow = work.trees[0].remote or work.transform or work.decoder
        is_small = costs.sum() < _BATCH_BYTES and not may_be_slow
        if is_small and not self.jobs:
            return 1  # Importing joblib, to count the cores, would take longer than the work.
        return min(core_count(self.jobs), max(1, _IN_FLIGHT_BYTES // (4 * row_bytes + 1)))

    def _tasks(
        self, order: Array, needs: Array, costs: Array, most_rows: int
    ) -> Iterator[list[Task]]:
        spent = np.cumsum(np.maximum(costs, _BATCH_BYTES / most_rows)) // _BATCH_BYTES
        listing = self.sources.images.listing
        for rows in np.split(order, np.flatnonzero(np.diff(spent)) + 1):
            files = zip(*(one.files_of_rows(rows) for one in self.sources.catalogs), strict=True)
            outputs = [
                [k for k, wanted in enumerate(row) if wanted] for row in needs[rows].tolist()
            ]
            tasks = list(
                map(Task, rows.tolist(), files, self.sources.sizes[rows].tolist(), outputs)
            )
            yield (
                [_preloaded(listing, task) for task in tasks] if listing.tree.sequential else tasks
            )

    def _inspection(self, work: Work, order: Array) -> "partial[str | None]":
        listing = self.sources.images.listing
        file, data = self._first_readable(order)
        decoders = optional_decoders(data, listing.names)
        if any(one.steps[0].bands for one in work.requests) and image_kind(data) == "TIFF":
            decoders |= conversions.BY_TIFFFILE
        versions = versions_for(decoders)
        return partial(_unfitness, decoders, versions, listing.tree, file, source_hash([data]))

    def _first_readable(self, order: Array) -> tuple[File | None, bytes]:
        images = self.sources.images
        for row in order:
            for file in filter(None, images.files_of(row)):
                with suppress(BadImage):
                    return file, read_sample(images.listing.tree, [file], any_kind=True)[0]
        return None, b""


def _suits_processes(work: Work, costs: Array, row_bytes: int, jobs: int) -> bool:
    """Each image holds the GIL for 50 microseconds or more, however small it is.

    The more threads there are, the larger the image at which they start to queue. But processes
    take half a second to start, send every row back through a pipe, and may not be able to load a
    user's transform.
    """
    queueing = costs.mean() < jobs * _SMALL_IMAGE_BYTES and 0 < row_bytes <= _PIPED_ROW_BYTES
    has_user_code = work.transform or work.decoder
    return bool(queueing and len(costs) >= _ROWS_WORTH_PROCESSES and not has_user_code)


def _preloaded(listing: Listing, task: Task) -> Task:
    """Workers would take turns out of order, and a compressed stream cannot go back."""
    with suppress(BadImage):
        images = read_sample(listing.tree, task.files[0], any_kind=listing.any_kind)
        return task._replace(files=[images, *task.files[1:]])
    return task


def _unfitness(
    decoders: int, versions: dict[str, str], tree: Tree, file: File | None, digest: int
) -> str | None:
    """Run on a cluster's worker: why it would not make the rows that this machine would."""
    for name, version in versions_for(decoders).items():
        if versions.get(name) != version:
            return f"has {name} {version}, not {versions.get(name)}"
    try:
        if file and source_hash(read_sample(tree, [file], any_kind=True)) != digest:
            return f"sees other content at {tree.path_of(file.name)}"
    except DataError:
        return f"cannot read {tree.label}"
    return None
