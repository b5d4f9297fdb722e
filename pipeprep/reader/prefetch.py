"""Work done ahead on threads, handed over in order.

This is not a ThreadPoolExecutor, whose locks are taken in Python code: a Ctrl-C there can leave one
held, and the program then waits for its threads for ever. A SimpleQueue is safe to interrupt.
"""

import _thread
import atexit
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from functools import cache, partial
from queue import SimpleQueue
from typing import Any, TypeVar

from pipeprep.model.errors import UsageError
from pipeprep.system.parallel import core_count

T = TypeVar("T")
R = TypeVar("R")
Reply = SimpleQueue[tuple[Any, BaseException | None]]  # gets a task's result, or its exception
# Past this, threads spend more time waiting for the GIL than decoding.
_MOST_THREADS = 8


@cache
def default_threads() -> int:
    return min(core_count(None), _MOST_THREADS)


class _Pool:
    def __init__(self, size: int) -> None:
        self._size = size
        self._tasks: SimpleQueue[tuple[Callable[[], Any], Reply] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._process, self._stopped = os.getpid(), False

    def submit(self, action: Callable[[], Any]) -> Reply:
        self._check_process()
        if len(self._threads) < self._size:
            self._add_thread()
        reply: Reply = SimpleQueue()
        self._tasks.put((action, reply))
        return reply

    def _add_thread(self) -> None:
        _running.add(self)
        thread = threading.Thread(target=self._work, name="pipeprep-reader", daemon=True)
        try:
            thread.start()
        except RuntimeError as error:  # A Ctrl-C in `start` can come out as a complaint of a lock.
            if isinstance(error.__context__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            raise
        self._threads.append(thread)

    def result(self, reply: Reply) -> Any:
        self._check_process()
        value, error = reply.get()
        if error is not None:
            raise error
        return value

    def _check_process(self) -> None:
        if os.getpid() != self._process:  # A fork copies no threads, so waiting would never end.
            raise UsageError("this loop was begun before a fork; begin a new one in this process")

    def _work(self) -> None:
        _ended_threads.clear()
        while (task := self._tasks.get()) and not self._stopped:
            _run(*task)
            del task  # An idle thread must not keep a batch, or its Loader, alive.
        self._tasks.put(None)  # for the next thread

    def stop(self) -> None:
        """Drop the tasks that have not begun, and wait for the others."""
        self._stopped = True
        self._tasks.put(None)
        if os.getpid() == self._process:
            for thread in self._threads:
                if thread is not threading.current_thread():  # The collector runs on any thread.
                    thread.join()
        _ended_threads.extend(self._threads)
        self._threads = []
        _running.discard(self)


def _run(action: Callable[[], Any], reply: Reply) -> None:
    try:
        reply.put((action(), None))
    except BaseException as error:
        reply.put((None, error))


_running: set[_Pool] = set()
# Freeing a thread's object runs a callback, and Python discards a Ctrl-C that arrives in one. So
# they wait here, to be freed by a thread of the next pool.
_ended_threads: list[threading.Thread] = []


@atexit.register
def _stop_pools() -> None:
    """A thread that is inside PyTorch when Python ends would abort the process."""
    for pool in list(_running):
        pool.stop()


def prefetched(
    function: Callable[[T], R], items: Iterable[T], threads: int
) -> Generator[R, None, None]:
    """Closing the generator, or dropping it, ends its threads."""
    if not threads:
        yield from map(function, items)
        return
    pool = _Pool(threads)
    pending: deque[Reply] = deque()
    try:
        for item in items:
            pending.append(pool.submit(partial(function, item)))
            if len(pending) > threads + 1:
                yield pool.result(pending.popleft())
        while pending:
            yield pool.result(pending.popleft())
    finally:
        pool.stop()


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
