"""A Dask cluster: connecting to it, making sure of its workers, and its failures in plain words."""

import asyncio
import logging
import secrets
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, InvalidStateError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self, TypeVar

from pipeprep.files import urls
from pipeprep.files.tree import File, Tree
from pipeprep.imaging.libraries import versions_for
from pipeprep.imaging.registry import image_kind, optional_decoders
from pipeprep.model import conversions
from pipeprep.model.errors import BadImage, DataError, Fault, UsageError, require
from pipeprep.packing.inputs.scan import read_sample, source_hash
from pipeprep.system.executor import map_in_order
from pipeprep.system.progress import Advance
from pipeprep.tables.catalog import Catalog

T = TypeVar("T")
R = TypeVar("R")

_CONNECT_S, _FIRST_WORKER_S = 10, 30
_PROGRESS_TOPIC = "pipeprep-progress"
_REPORTS_A_SECOND = 50  # from all workers together
_WHAT_WORKERS_NEED = "Each needs the same pipeprep and libraries, and the source at the same path."
_inspections_passed: set[str] = set()  # on a worker, by their names
_LOOK_EVERY_S = 10.0
_SILENT_S = 20.0


@dataclass(frozen=True)
class Inspection:
    """What a worker must have in common with this machine, to make the same rows."""

    decoders: int  # the optional ones that the job needs, as bits of `conversions`
    versions: dict[str, str]
    tree: Tree
    file: File | None  # one of the sources
    file_hash: int
    name: str = field(default_factory=secrets.token_hex)

    @classmethod
    def of(cls, images: Catalog, reads_bands: bool) -> Self:
        file, data = _first_readable(images)
        decoders = optional_decoders(data, images.listing.names)
        if reads_bands and image_kind(data) == "TIFF":
            decoders |= conversions.BY_TIFFFILE
        return cls(decoders, versions_for(decoders), images.listing.tree, file, source_hash([data]))

    def objection(self) -> str | None:
        """Run on a worker: why it is unfit, if it is."""
        if self.name in _inspections_passed:
            return None
        for name, version in versions_for(self.decoders).items():
            if self.versions.get(name) != version:
                return f"has {name} {version}, not {self.versions.get(name)}"
        if self.file and not self.tree.sequential:  # Such a tree's files are sent to the workers.
            try:
                content = read_sample(self.tree, [self.file], any_kind=True)
            except DataError:
                return f"cannot read {self.tree.label}"
            if source_hash(content) != self.file_hash:
                return f"sees other content at {self.tree.path_of(self.file.name)}"
        _inspections_passed.add(self.name)
        return None


def _first_readable(images: Catalog) -> tuple[File | None, bytes]:
    for row in images.reading_order():
        for file in filter(None, images.files_of(row)):
            with suppress(BadImage):
                return file, read_sample(images.listing.tree, [file], any_kind=True)[0]
    return None, b""


@contextmanager
def connected(
    address: str, inspection: Inspection, notice: Callable[[str], None]
) -> Iterator["Cluster"]:
    """The cluster, once it has a worker and all of its workers have passed the inspection."""
    distributed = require("distributed", "dask", "--scheduler")
    label = urls.redacted(address)
    for logger in ("distributed.client", "tornado.application"):
        logging.getLogger(logger).addFilter(_is_worth_logging)
    try:
        client = distributed.Client(address, timeout=_CONNECT_S)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot reach the Dask scheduler at {label}: {error}") from None
    from dask import config

    # A task carries the names and labels of a whole shard, and that is as it should be.
    large_tasks = {"distributed.admin.large-graph-warning-threshold": "1TB"}
    with client, config.set(large_tasks), watched(client, notice):
        # An adaptive cluster starts a worker only for a task, and keeps it while a result is held.
        _demand = client.submit(int, pure=False)
        cluster = Cluster(client, label, inspection, _threads_once_ready(client, label))
        answers = cluster.ask_each(inspection.objection)
        if unfit := [Fault(worker, str(cause)) for worker, cause in answers.items() if cause]:
            raise DataError(
                f"{len(unfit)} of the {len(answers)} workers at {label} cannot run this job",
                unfit,
                _WHAT_WORKERS_NEED,
            )
        yield cluster


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Dask logs two tracebacks that say nothing.

    One comes from closing a client whose scheduler has gone. The other comes when a task ends just
    as it is cancelled, which an error or a Ctrl-C does to all the tasks that are waiting.
    """
    harmless = asyncio.CancelledError, InvalidStateError
    return not (record.exc_info and record.exc_info[0] in harmless)


def _threads_once_ready(client: Any, label: str) -> int:
    with _plain_errors(label):
        try:
            # It must import pipeprep to pass on a task.
            client.run_on_scheduler(reason_for_waiting)
            client.wait_for_workers(1, timeout=_FIRST_WORKER_S)
        except ImportError as error:
            raise UsageError(
                f"the Dask scheduler at {label} needs the same pipeprep as its workers: {error}"
            ) from None
        except TimeoutError:
            raise UsageError(
                f"the Dask cluster at {label} has no workers",
                advice=f"None came in {_FIRST_WORKER_S} seconds. If they are slow to start, call "
                "cluster.adapt(minimum=1) and client.wait_for_workers(1) first.",
            ) from None
        return max(2, sum(client.nthreads().values()))


@dataclass
class TaskProgress:
    """Lets a long task on a worker tell the coordinator how far it has come."""

    run: str
    pause: float  # seconds between reports
    task: int = 0
    due: float = 0

    def report(self, done: int, total: int) -> None:
        from distributed import get_worker

        if done == total or time.monotonic() > self.due:
            self.due = time.monotonic() + self.pause
            get_worker().log_event(_PROGRESS_TOPIC, (self.run, self.task, done))


@dataclass(frozen=True)
class Cluster:
    client: Any
    label: str
    inspection: Inspection
    threads: int  # of all its workers

    def ask_each(self, question: Callable[[], object]) -> dict[str, object]:
        """Each worker's answer, or the exception that it raised, by its address.

        A worker that is lost meanwhile is left out. If it comes back, its tasks check it.
        """
        with _plain_errors(self.label):
            replies = self.client.run(partial(_reply_to, question), on_error="return")
        return {
            worker: reply.answer if isinstance(reply, _Reply) else reply
            for worker, reply in replies.items()
            if not isinstance(reply, OSError)
        }

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
        """Results in order. Dask may run `function` on one item several times, even at once."""
        task = partial(_run_if_fit, self.inspection, function)
        with _plain_errors(self.label):
            executor = self.client.get_executor(pure=False)
            yield from map_in_order(task, items, executor, 2 * self.threads + 2)

    def task_progress(self, advance: Advance) -> TaskProgress:
        """Its reports reach `advance` on another thread. A task that is run again counts once."""
        task_progress = TaskProgress(
            secrets.token_hex(8), max(0.5, self.threads / _REPORTS_A_SECOND)
        )
        counted: dict[int, int] = {}

        def receive(event: tuple[float, tuple[str, int, int]]) -> None:
            _, (run, task, done) = event
            if run == task_progress.run and done > counted.get(task, 0):
                advance(done - counted.get(task, 0))
                counted[task] = done

        self.client.subscribe_topic(_PROGRESS_TOPIC, receive)
        return task_progress


@contextmanager
def _plain_errors(label: str) -> Iterator[None]:
    from distributed import KilledWorker

    try:
        yield
    except (KilledWorker, CancelledError, OSError, RuntimeError) as error:
        raise DataError(
            f"Dask at {label} failed or lost its workers: {type(error).__name__}",
            advice="The finished work is kept; run the same command again.",
        ) from None


@dataclass(frozen=True)
class _Reply:
    """It tells an OSError on a worker from one on the way there."""

    answer: object


def _reply_to(question: Callable[[], object]) -> _Reply:
    try:
        return _Reply(question())
    except OSError as error:
        return _Reply(error)


def _run_if_fit(inspection: Inspection, function: Callable[[T], R], item: T) -> R:
    if cause := inspection.objection():
        raise DataError(f"a worker that joined during the run {cause}", advice=_WHAT_WORKERS_NEED)
    return function(item)


@contextmanager
def watched(client: Any, notice: Callable[[str], None]) -> Iterator[None]:
    """Dask rightly waits for new or silent workers, but that must not look like a hang."""
    ended = threading.Event()

    def watch() -> None:
        told = None
        with suppress(Exception):  # The run itself reports a scheduler that has gone.
            while not ended.wait(_LOOK_EVERY_S):
                message = client.run_on_scheduler(reason_for_waiting, _SILENT_S)
                if message and message != told:
                    notice(message)
                told = message

    threading.Thread(target=watch, name="pipeprep-watch", daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def reason_for_waiting(silent_s: float = _SILENT_S, dask_scheduler: Any = None) -> str | None:
    """Run on the scheduler, which passes itself by that name."""
    from distributed.metrics import time

    if not dask_scheduler.workers:
        return "The cluster has lost all its workers. Waiting for more; Ctrl-C keeps the work."
    for address, worker in dask_scheduler.workers.items():
        if time() - worker.last_seen > silent_s:
            return f"Worker {address} is silent. Waiting until it answers or Dask drops it."
    return None
