"""Executors beyond this process: local processes, and a Dask cluster.

Each is a context manager that yields the executor and its number of workers, and that puts its own
kind of failure into plain words.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager

from pipeprep.files import urls
from pipeprep.model.errors import DataError, Fault, UsageError, require
from pipeprep.system.executor import Executor
from pipeprep.system.streams import forgiving_streams

_CONNECT_S = 10
_RUN_AGAIN = "The finished work is kept; run the same command again."


@contextmanager
def processes(count: int) -> Iterator[tuple[Executor, int]]:
    from joblib.externals.loky import ProcessPoolExecutor

    executor = ProcessPoolExecutor(count, initializer=_follow, initargs=(os.getpid(),))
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
        yield executor, count
    except BrokenExecutor:
        raise DataError(
            "a worker process was killed, perhaps for lack of memory", advice=_RUN_AGAIN
        ) from None


def _follow(parent: int) -> None:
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


@contextmanager
def cluster(address: str, inspect: Callable[[], str | None]) -> Iterator[tuple[Executor, int]]:
    """`inspect` runs on every worker first, and returns what makes it unfit, if anything."""
    distributed = require("distributed", "dask", "--scheduler")
    label = urls.redacted(address)
    try:
        client = distributed.Client(address, timeout=_CONNECT_S)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot reach the Dask scheduler at {label}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_CONNECT_S)
        except TimeoutError:
            raise UsageError(f"the Dask cluster at {label} has no workers") from None
        answers = client.run(inspect, on_error="return")
        if unfit := [Fault(worker, str(cause)) for worker, cause in answers.items() if cause]:
            raise DataError(
                f"{len(unfit)} of the {len(answers)} workers at {label} cannot run this job",
                unfit,
                "Each needs the same pipeprep and libraries, and the source at the same path.",
            )
        try:
            yield client.get_executor(pure=False), max(2, sum(client.nthreads().values()))
        except (distributed.KilledWorker, CancelledError, OSError, RuntimeError) as error:
            raise DataError(
                f"Dask at {label} failed or lost its workers: {type(error).__name__}",
                advice=_RUN_AGAIN,
            ) from None
