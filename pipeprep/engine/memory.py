"""Turn-taking for images so large that one for each worker would not fit in memory."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from pipeprep.limits import physical_memory

_NEGLIGIBLE_BYTES = 32_000_000
_AT_ONCE = nullcontext()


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
            with self._changed:
                self._free += count
                self._changed.notify_all()
