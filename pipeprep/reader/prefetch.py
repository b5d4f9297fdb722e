"""Work done ahead on threads, handed over in order."""

import _thread
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from pipeprep.system.parallel import core_count, map_on_executor

T = TypeVar("T")
R = TypeVar("R")
# Past this, threads spend more time waiting for the GIL than decoding.
_MOST_THREADS = 8
# Freeing a thread's object runs callbacks, and Python discards a Ctrl-C that arrives in one. So a
# pool that has been shut down waits here, to be freed by a thread of the next pool.
_finished_pools: list[ThreadPoolExecutor] = []


@cache
def default_threads() -> int:
    return min(core_count(None), _MOST_THREADS)


def prefetched(
    function: Callable[[T], R], items: Iterable[T], threads: int
) -> Generator[R, None, None]:
    """Closing the generator, or dropping it, ends its threads."""
    if not threads:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads, "pipeprep-reader", initializer=_finished_pools.clear)
    try:
        yield from map_on_executor(function, items, pool, threads + 1)
    finally:
        _finished_pools.append(pool)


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
        except KeyboardInterrupt:
            _thread.start_new_thread(_thread.interrupt_main, ())
