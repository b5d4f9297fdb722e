"""The one way to work in parallel: `map_in_order` over an `Executor`.

`Threads` is an executor, and so are joblib's processes and a Dask cluster, as they come.
"""

import atexit
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from functools import partial
from queue import SimpleQueue
from typing import Any, Protocol, TypeVar

from pipeprep.model.errors import UsageError

T = TypeVar("T")
R = TypeVar("R")


class Pending(Protocol):
    def result(self) -> Any: ...

    def cancel(self) -> object: ...


class Executor(Protocol):
    """The part of `concurrent.futures.Executor` that is used."""

    def submit(self, function: Callable[[Any], Any], item: Any, /) -> Pending: ...

    def shutdown(self) -> None: ...


def map_in_order(
    function: Callable[[T], R],
    items: Iterable[T],
    executor: Executor,
    ahead: int,
    weight_of: Callable[[T], int] = lambda _: 1,
) -> Generator[R, None, None]:
    """Results in order, with at most `ahead` tasks beyond the one that the consumer waits for.

    An item counts as `weight_of` it tasks. The executor is shut down when the generator ends, is
    closed or is dropped.
    """
    pending: deque[Pending] = deque()
    weights: deque[int] = deque()
    total = 0
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            weights.append(weight_of(item))
            total += weights[-1]
            while total > ahead:
                total -= weights.popleft()
                yield _take_result(pending)
        while pending:
            yield _take_result(pending)
    finally:
        for task in pending:
            task.cancel()
        executor.shutdown()


def _take_result(pending: deque[Pending]) -> Any:
    """The task stays in the queue until it is done, so that Ctrl-C cancels it with the others."""
    result = pending[0].result()
    pending.popleft()
    return result


def core_count(jobs: int | None = None) -> int:
    """`jobs`, or the cores this process may use, container limits included."""
    if jobs:
        return jobs
    from joblib import cpu_count

    return int(cpu_count())


class _Task:
    def __init__(self, action: Callable[[], Any], process: int) -> None:
        self._action: Callable[[], Any] | None = action
        self._process = process
        self._reply: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    def run(self) -> None:
        action, self._action = self._action, None
        try:
            self._reply.put((action() if action else None, None))
        except BaseException as error:
            self._reply.put((None, error))

    def cancel(self) -> None:
        self._action = None

    def result(self) -> Any:
        if os.getpid() != self._process:  # A fork copies no threads, so waiting would never end.
            raise UsageError("this loop was begun before a fork; begin a new one in this process")
        value, error = self._reply.get()
        if error is not None:
            raise error
        return value


class Threads:
    """Unlike a ThreadPoolExecutor, this is safe to interrupt.

    That one takes its locks in Python code, where a Ctrl-C can leave one held, and the program then
    waits for its threads for ever.
    """

    def __init__(self, count: int, patience: float | None = None) -> None:
        """`patience` is how many seconds `shutdown` waits for tasks that are running."""
        self._count, self._patience, self._process = count, patience, os.getpid()
        self._tasks: SimpleQueue[_Task | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._stopped = False
        self._freed: deque[None] = deque()  # an entry for each thread that waits for a task

    def is_stopped(self) -> bool:
        """For a long task to ask, so that it can end early."""
        return self._stopped

    def submit(self, function: Callable[[Any], Any], item: Any) -> Pending:
        if self._freed:
            self._freed.pop()
        elif len(self._threads) < self._count and os.getpid() == self._process:
            self._add_thread()
        self._tasks.put(task := _Task(partial(function, item), self._process))
        return task

    def _add_thread(self) -> None:
        _running.add(self)
        thread = threading.Thread(target=self._work, name="pipeprep", daemon=True)
        try:
            thread.start()
        except RuntimeError as error:  # A Ctrl-C in `start` can come out as a complaint of a lock.
            if isinstance(error.__context__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            if not self._threads:
                raise
            self._count = len(self._threads)  # The system allows no more, and these will do.
        else:
            self._threads.append(thread)

    def _work(self) -> None:
        _ended_threads.clear()
        while (task := self._tasks.get()) and not self._stopped:
            task.run()
            del task  # An idle thread must not keep a result alive.
            self._freed.append(None)
        self._tasks.put(None)  # for the next thread

    def shutdown(self) -> None:
        """Drop the tasks that have not begun, and wait for the others."""
        self._stopped = True
        self._tasks.put(None)
        if os.getpid() == self._process:
            for thread in self._threads:
                if thread is not threading.current_thread():  # The collector runs on any thread.
                    thread.join(self._patience and self._patience / len(self._threads))
        _ended_threads.extend(self._threads)
        self._threads = []
        _running.discard(self)


_running: set[Threads] = set()
# Freeing a thread's object runs a callback, and Python discards a Ctrl-C that arrives in one. So
# they wait here, to be freed by a thread of the next pool.
_ended_threads: list[threading.Thread] = []


@atexit.register
def _stop_pools() -> None:
    """A thread that is inside PyTorch when Python ends would abort the process."""
    for pool in list(_running):
        pool.shutdown()
