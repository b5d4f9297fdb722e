"""An ordered parallel map on joblib, which by itself would run ahead without bound."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")
Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Generator[Any, None, None]]


def core_count(jobs: int | None) -> int:
    """`jobs`, or the cores this process may use, container limits included."""
    if jobs:
        return jobs
    from joblib import cpu_count

    return int(cpu_count())


class _Window:
    """Holds each task back until the consumer is near enough to it."""

    def __init__(self, size: int) -> None:
        self._limit, self._running, self._closed = size, 0, False
        self._changed = threading.Condition()

    def run(self, index: int, function: Callable[[T], R], item: T) -> R | None:
        with self._changed:
            self._changed.wait_for(lambda: self._closed or index < self._limit)
            if self._closed:
                return None
            self._running += 1
        try:
            return function(item)
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()

    def advance(self) -> None:
        with self._changed:
            self._limit += 1
            self._changed.notify_all()

    def close(self) -> None:
        # joblib leaves running tasks behind. They write nothing, so a stuck one can be abandoned.
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._running, timeout=3)


def map_on_threads(
    function: Callable[[T], R], items: Iterable[T], threads: int
) -> Generator[R, None, None]:
    """Results in order, at most a few for each thread ahead of the consumer. Close it when done."""
    if threads == 1:
        yield from map(function, items)
        return
    from joblib import Parallel, delayed

    window = _Window(2 * threads + 4)
    pool = Parallel(threads, backend="threading", batch_size=1, return_as="generator")
    results = pool(delayed(window.run)(index, function, item) for index, item in enumerate(items))
    with _abandonable(results):
        try:
            for result in results:
                window.advance()
                yield result
        finally:
            window.close()


def map_in_rounds(
    function: Callable[[T], R], items: Iterable[T], workers: int, **backend: Any
) -> Generator[R, None, None]:
    """The same on other processes, which cannot wait on our window: two rounds are in flight."""
    from joblib import Parallel, delayed

    remaining = iter(items)

    def start_round() -> Any:
        tasks = [delayed(function)(item) for item in islice(remaining, 3 * workers)]
        pool = Parallel(workers, batch_size=1, pre_dispatch="all", return_as="generator", **backend)
        return pool(tasks) if tasks else None

    current = start_round()
    while current:
        with _abandonable(current):
            following = start_round()
            try:
                yield from current
            except BaseException:
                with _abandonable(following):
                    raise
        current = following


def map_on_processes(
    function: Callable[[T], R], items: Iterable[T], processes: int
) -> Generator[R, None, None]:
    """For work that is mostly Python, where threads would only queue for the GIL."""
    return map_in_rounds(
        partial(_in_child, function, os.getpid()), items, processes, backend="loky"
    )


def _in_child(function: Callable[[T], R], parent: int, item: T) -> R:
    if parent != os.getpid():  # joblib runs in place where it cannot start processes.
        _follow(parent)
    return function(item)


@cache
def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.getppid() == parent:  # A Windows virtual environment puts a launcher between us.
        threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _abandonable(results: Any) -> Iterator[None]:
    try:
        yield
    finally:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # joblib warns of the unused results.
            if results:
                results.close()
