"""The ordered map on local processes, for work in which threads would queue for the GIL."""

import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import BrokenExecutor
from typing import Any

from pipeprep.model.errors import DataError
from pipeprep.system.parallel import map_on_executor
from pipeprep.system.streams import forgiving_streams


def map_on_processes(
    function: Callable[[Any], Any], items: Iterable[Any], processes: int
) -> Generator[Any, None, None]:
    from joblib.externals.loky import ProcessPoolExecutor

    executor = ProcessPoolExecutor(processes, initializer=_follow, initargs=(os.getpid(),))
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
        yield from map_on_executor(function, items, executor, 3 * processes)
    except BrokenExecutor:
        raise DataError(
            "a worker process was killed, perhaps for lack of memory",
            advice="The finished work is kept; run the same command again.",
        ) from None


def _follow(parent: int) -> None:
    """Do not outlive a parent that is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":  # On Windows a launcher stands between the two.
        threading.Thread(target=watch, daemon=True).start()
