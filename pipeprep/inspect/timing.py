"""Measuring how fast things are read, with and without the page cache."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from pipeprep.reader.prefetch import prefetched
from pipeprep.system.memory import physical_memory

_SECONDS = 1.0  # for each measurement
CAN_EVICT = hasattr(os, "posix_fadvise")


def fits_in_memory(size: int) -> bool:
    """Whether the page cache can keep this much beside a training process."""
    return size < 0.6 * physical_memory()


def evict(paths: Iterable[Path]) -> None:
    """Drop these files from the page cache, where the system allows it."""
    if not CAN_EVICT:
        return
    for path in paths:
        with suppress(OSError), path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def rate_of(action: Callable[[Any], int], items: Sequence[Any], threads: int) -> float:
    """Images a second, over as many items as the time allows; `action` returns how many it did."""
    started, done = time.perf_counter(), 0
    with closing(prefetched(action, items, threads)) as counts:
        for count in counts:
            done += count
            if time.perf_counter() - started > _SECONDS:
                break
        return done / (time.perf_counter() - started)


def repeated_rate(epoch: Callable[[], int]) -> float:
    """Images a second over several epochs; `epoch` returns how many it read."""
    epoch()  # Fills the page cache, and checks each row's checksum once.
    started, done = time.perf_counter(), 0
    while time.perf_counter() - started < _SECONDS / 2:
        done += epoch()
    return done / (time.perf_counter() - started)
