"""An ordered parallel map on joblib, which by itself would run ahead without bound."""

import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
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
    function: Callable[[T], R], items: Iterable[T], workers: int
) -> Generator[R, None, None]:
    """The same on joblib's active back end, which cannot wait on our window: two rounds at once."""
    from joblib import Parallel, delayed

    remaining = iter(items)

    def start_round() -> Any:
        tasks = [delayed(function)(item) for item in islice(remaining, 3 * workers)]
        pool = Parallel(workers, batch_size=1, pre_dispatch="all", return_as="generator")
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


def map_on_executor(
    function: Callable[[T], R], items: Iterable[T], executor: Executor, ahead: int
) -> Generator[R, None, None]:
    """Results in order, with at most `ahead` tasks beyond the one that the consumer waits for.

    The executor is shut down when the generator ends, is closed or is dropped.
    """
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
        executor.shutdown()


@contextmanager
def _abandonable(results: Any) -> Iterator[None]:
    try:
        yield
    finally:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # joblib warns of the unused results.
            if results:
                results.close()
