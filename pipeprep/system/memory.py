"""Memory for images: reusing it, and taking turns where one for each worker would not fit."""

import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import numpy as np

from pipeprep.model.limits import physical_memory

_NEGLIGIBLE_BYTES = 32_000_000
_HUGE_BYTES = 300_000_000
_AT_ONCE = nullcontext()


@cache
def reuse_large_blocks() -> None:
    """Have glibc recycle image-sized blocks, where it would map and fault in new pages for each.

    It does so for any size up to that of the largest block, under 32 MiB, that has been freed.
    """
    np.empty(31 << 20, np.uint8)


def _return_freed_memory() -> None:
    """glibc keeps each thread's freed blocks for that thread, which would undo the turn-taking."""
    if sys.platform == "linux":
        import ctypes

        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # musl has none
            trim(0)


class MemoryBudget:
    def __init__(self, most_bytes: int) -> None:
        self._total = self._free = min(most_bytes, physical_memory() // 8)
        self._changed = threading.Condition()

    def reserve(self, count: int) -> AbstractContextManager[None]:
        """Wait until `count` bytes are free. A need beyond the whole budget runs alone."""
        return _AT_ONCE if count < _NEGLIGIBLE_BYTES else self._held(min(count, self._total))

    @contextmanager
    def _held(self, count: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._free >= count)
            self._free -= count
        try:
            yield
        finally:
            if count > _HUGE_BYTES:
                _return_freed_memory()
            with self._changed:
                self._free += count
                self._changed.notify_all()
