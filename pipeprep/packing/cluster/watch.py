"""Telling the user why a run on a cluster stands still.

Dask waits for new workers for ever, and for a silent one for minutes. That is right, as they may
come, but it must not look like a hang.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

_LOOK_EVERY_S = 10.0
_SILENT_S = 20.0


@contextmanager
def watched(client: Any, notice: Callable[[str], None]) -> Iterator[None]:
    ended = threading.Event()

    def watch() -> None:
        told = None
        with suppress(Exception):  # The run itself reports a scheduler that has gone.
            while not ended.wait(_LOOK_EVERY_S):
                message = client.run_on_scheduler(reason_for_waiting, _SILENT_S)
                if message and message != told:
                    notice(message)
                told = message

    threading.Thread(target=watch, name="pipeprep-watch", daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def reason_for_waiting(silent_s: float = _SILENT_S, dask_scheduler: Any = None) -> str | None:
    """Run on the scheduler, which passes itself by that name."""
    from distributed.metrics import time

    if not dask_scheduler.workers:
        return "The cluster has lost all its workers. Waiting for more; Ctrl-C keeps the work."
    for address, worker in dask_scheduler.workers.items():
        if time() - worker.last_seen > silent_s:
            return f"Worker {address} is silent. Waiting until it answers or Dask drops it."
    return None
