"""Measuring how fast things are read, with and without the page cache."""

import os
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from pipeprep.reader.batches.prefetch import prefetched
from pipeprep.system.memory import physical_memory
from pipeprep.system.read_ahead import change_all

_SECONDS = 1.0  # for each measurement
CAN_EVICT = hasattr(os, "posix_fadvise")


def fits_in_memory(size: int) -> bool:
    """Whether the page cache can keep this much beside a training process."""
    return size < 0.6 * physical_memory()


def evict(paths: Iterable[Path]) -> None:
    """Drop these files from the page cache, where the system allows it."""
    if CAN_EVICT:
        change_all(_evict_file, paths)


def _evict_file(path: Path) -> None:
    with suppress(OSError), path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def rate_of(action: Callable[[Any], int], items: Sequence[Any], threads: int) -> float:
    """Images a second, over as many items as the time allows; `action` returns how many it did."""
    return rate_in(prefetched(action, items, threads))


def rate_in(counts: Generator[int, None, None]) -> float:
    """What the counts add up to in a second, over as many as the time allows."""
    started, done = time.perf_counter(), 0
    with closing(counts):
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
