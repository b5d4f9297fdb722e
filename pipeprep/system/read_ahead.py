"""Asking a slow disk for many things at once, before they are needed.

A network disk takes milliseconds over each request, and serves many at a time. A cached file takes
microseconds, and a thread for it would cost more than the read. Nothing tells the two apart but the
clock, so requests are timed, and go to threads only once they are seen to wait.

Each function here takes a `request`, which it calls with each of the `items`.
"""

import sys
import time
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from pipeprep.system.executor import Threads, map_in_order
from pipeprep.system.memory import physical_memory

T = TypeVar("T")
R = TypeVar("R")

# How many requests are judged together, and so how many make a good sample for `would_wait`.
SAMPLE = 128
# Enough to keep two cores decoding small files at 20 ms a request.
_THREADS = 128
_THREAD_VIRTUAL_BYTES = 72 << 20  # its stack, and the heap that glibc reserves for it
_MOST_AHEAD, _MOST_BYTES_AHEAD = 512, 128_000_000
_SLOW_SECONDS = 0.0002
# Fewer slow requests may be the scheduler's doing, unless they add up to so many seconds.
_LEAST_SLOW, _LEAST_SECONDS = 3, 0.035


def read_ahead(
    request: Callable[[T], R],
    items: Iterable[T],
    size_of: Callable[[T], int] = lambda _: 0,
    threads: int | None = None,
) -> Generator[R, None, None]:
    """The results in order. They are made on this thread, and `in_parallel` once they wait."""
    remaining = iter(items)
    if (yield from _while_quick(request, remaining)):
        yield from in_parallel(request, remaining, size_of, threads)


def change_all(request: Callable[[T], None], items: Iterable[T]) -> None:
    """As `read_ahead`, for requests that write. None is still running when this ends."""
    remaining = iter(items)
    if would_wait(request, remaining):
        for _ in map_in_order(request, remaining, Threads(_thread_count()), _MOST_AHEAD):
            pass


def would_wait(request: Callable[[T], object], items: Iterable[T]) -> bool:
    """Make the requests until it is clear that they wait for a disk."""
    results = _while_quick(request, items)
    try:
        while True:
            next(results)
    except StopIteration as end:
        return bool(end.value)


def in_parallel(
    request: Callable[[T], R],
    items: Iterable[T],
    size_of: Callable[[T], int] = lambda _: 0,
    threads: int | None = None,
) -> Generator[R, None, None]:
    """The results in order, made on threads ahead of their use. `size_of` gives an item's bytes.

    Closing the generator does not wait for a request that is stuck, so none may write.
    """
    most_bytes = min(_MOST_BYTES_AHEAD, physical_memory() // 16)

    def places(item: T) -> int:
        return 1 + size_of(item) * _MOST_AHEAD // most_bytes

    pool = Threads(threads or _thread_count(), patience=0)
    return map_in_order(request, items, pool, _MOST_AHEAD, places)


class Stopwatch:
    """How long this thread waits for a disk, from when this is made."""

    def __init__(self) -> None:
        self._started, self._worked_before = time.perf_counter(), time.thread_time()

    def waited(self) -> float:
        """Seconds. On a busy machine any work takes a few times as long, which does not count."""
        worked = time.thread_time() - self._worked_before
        return max(0, time.perf_counter() - self._started - 4 * worked)


def _while_quick(request: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, bool]:
    """The results in order. It returns True, and ends early, once the requests are slow."""
    for number, item in enumerate(items):
        if number % SAMPLE == 0:
            slow_requests, slow_seconds, worked_before = 0, 0.0, time.thread_time()
        started = time.perf_counter()
        result = request(item)
        seconds = time.perf_counter() - started
        yield result
        if seconds > _SLOW_SECONDS:
            slow_requests, slow_seconds = slow_requests + 1, slow_seconds + seconds
            # A large cached file takes long too, but keeps the processor busy meanwhile.
            worked = time.thread_time() - worked_before
            is_enough = slow_requests >= _LEAST_SLOW or slow_seconds > _LEAST_SECONDS
            if is_enough and slow_seconds > 2 * worked:
                return True
    return False


def _thread_count() -> int:
    """Each takes a descriptor and virtual memory, and most of both must be left for other work."""
    if sys.platform == "win32":
        return _THREADS
    import resource

    shares = {resource.RLIMIT_NOFILE: 4, resource.RLIMIT_AS: 4 * _THREAD_VIRTUAL_BYTES}
    limits = ((resource.getrlimit(kind)[0], share) for kind, share in shares.items())
    return min([_THREADS, *(max(1, limit // share) for limit, share in limits if limit > 0)])
