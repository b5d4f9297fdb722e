"""Memory: how much there is, reusing it, and making threads take turns at very large images."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path, PurePosixPath

import numpy as np

_NEGLIGIBLE_BYTES = 32_000_000
_HUGE_BYTES = 300_000_000
_AT_ONCE = nullcontext()


@cache
def physical_memory() -> int:
    """Bytes of RAM that this process may use: the machine's, or its container's if that is less."""
    if sys.platform == "win32":
        import ctypes

        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX: its own size, then the total RAM
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(status[1])
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([installed, *container_limits(Path("/"))])


def container_limits(root: Path) -> Iterator[int]:
    """The memory limits of this process's control group, and of each group around it.

    Docker shows a container's own group at the top of the tree; Slurm and systemd, further down.
    """
    try:
        memberships = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, group = membership.split(":", 2)
        if not controllers:  # cgroup v2
            tree, name = root / "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):
            tree, name = root / "sys/fs/cgroup" / controllers, "memory.limit_in_bytes"
        else:
            continue
        innermost = PurePosixPath(group.lstrip("/"))
        for level in (innermost, *innermost.parents):
            with suppress(OSError, ValueError):  # No limit is no file, or the word "max".
                yield int((tree / level / name).read_bytes())


@cache
def reuse_large_blocks(size: int = 31 << 20) -> None:
    """Make glibc reuse image-sized blocks of memory, which is faster than mapping new ones.

    It reuses blocks up to the size of the largest that has been freed, if that was under 32 MiB.
    So allocate such a block, and drop it.
    """
    np.empty(size, np.uint8)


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
