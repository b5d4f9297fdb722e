"""Batches made ahead on threads, and handed over in order."""

import _thread
from collections.abc import Callable, Generator, Iterable
from functools import cache
from typing import TypeVar

from pipeprep.system.executor import Threads, core_count, map_in_order

T = TypeVar("T")
R = TypeVar("R")
# Past this, threads spend more time waiting for the GIL than decoding.
_MOST_THREADS = 8


@cache
def default_threads() -> int:
    return min(core_count(), _MOST_THREADS)


def prefetched(
    function: Callable[[T], R], items: Iterable[T], threads: int
) -> Generator[R, None, None]:
    """Closing the generator, or dropping it, ends its threads."""
    if threads:
        yield from map_in_order(function, items, Threads(threads), threads + 1)
    else:
        yield from map(function, items)


def interruptible(batches: Generator[R, None, None]) -> Generator[R, None, None]:
    """The same batches, for a loop that may be left early.

    Python closes a dropped generator, which here waits for threads, and discards any exception from
    that. So a Ctrl-C during the wait is sent again, by a thread that runs once this has returned.
    """
    try:
        for batch in batches:  # noqa: UP028 (`yield from` would close it outside the `try` below)
            yield batch
    except GeneratorExit:
        try:
            batches.close()
            return
        except KeyboardInterrupt:
            pass  # Its traceback may hold the threads, so that must go first.
        _thread.start_new_thread(_thread.interrupt_main, ())
