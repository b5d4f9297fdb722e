"""Workers that are processes on this machine, for jobs where threads would queue for the GIL."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager

from pipeprep.model.errors import DataError
from pipeprep.system.executor import Executor
from pipeprep.system.streams import forgiving_streams


@contextmanager
def processes(count: int) -> Iterator[Executor]:
    from joblib.externals.loky import ProcessPoolExecutor

    executor = ProcessPoolExecutor(count, initializer=_exit_with, initargs=(os.getpid(),))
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
        yield executor
    except BrokenExecutor:
        raise DataError(
            "a worker process was killed, perhaps for lack of memory",
            advice="The finished work is kept; run the same command again.",
        ) from None


def _exit_with(parent: int) -> None:
    """Do not outlive a parent that is killed."""

    def watch() -> None:
        if sys.platform == "win32":  # A launcher stands between the two, and outlives the parent.
            import _winapi

            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, parent)
            _winapi.WaitForSingleObject(handle, _winapi.INFINITE)
        else:
            while os.getppid() == parent:
                time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
