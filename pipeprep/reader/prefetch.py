"""Work done ahead on threads, handed over in order."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from pipeprep.system.parallel import core_count, map_on_executor

T = TypeVar("T")
R = TypeVar("R")
# Past this, threads spend more time waiting for the GIL than decoding.
_MOST_THREADS = 8


@cache
def default_threads() -> int:
    return min(core_count(None), _MOST_THREADS)


def prefetched(
    function: Callable[[T], R], items: Iterable[T], threads: int
) -> Generator[R, None, None]:
    """Closing the generator, or dropping it, ends its threads.

    The jobs' joblib map polls for results every 10 ms, which is longer than a batch takes.
    """
    if not threads:
        yield from map(function, items)
    else:
        pool = ThreadPoolExecutor(threads, "pipeprep-reader")
        yield from map_on_executor(function, items, pool, threads + 1)
