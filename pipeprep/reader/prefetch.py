"""Work done ahead on threads, handed over in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from pipeprep.engine.parallel import core_count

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
        return
    pool = ThreadPoolExecutor(threads, "pipeprep-reader")
    ahead: deque[Future[R]] = deque()
    try:
        for item in items:
            ahead.append(pool.submit(function, item))
            if len(ahead) > threads + 1:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
