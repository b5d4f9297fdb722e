"""The hidden folder where an output is built, and the lock that gives it one writer."""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pipeprep.model.errors import StoreError

_LOCK = "lock"


@contextmanager
def locked(folder: Path, label: str, wait: bool = False) -> Iterator[Path]:
    """Hold `folder`, and remove it afterwards unless it has work to resume.

    The lock is the operating system's, so it goes when its holder dies.
    """
    descriptor = _acquire(folder, label, wait)
    try:
        yield folder
    finally:
        if sys.platform == "win32":  # It cannot delete an open file.
            os.close(descriptor)
        with suppress(OSError):
            if os.listdir(folder) == [_LOCK]:
                (folder / _LOCK).unlink()
                folder.rmdir()
        if sys.platform != "win32":
            os.close(descriptor)


def clear(folder: Path) -> None:
    for entry in folder.iterdir():
        if entry.is_dir():
            shutil.rmtree(entry)
        elif entry.name != _LOCK:
            entry.unlink()


def _acquire(folder: Path, label: str, wait: bool) -> int:
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        # The last holder may remove the file between our opening and our locking it.
        with suppress(FileNotFoundError), ExitStack() as unless_held:
            descriptor = os.open(folder / _LOCK, os.O_RDWR | os.O_CREAT, 0o666)
            unless_held.callback(os.close, descriptor)
            if not _try_lock(descriptor):
                if not wait:
                    advice = "Wait for it to finish, or stop it."
                    raise StoreError(f"another pipeprep is writing {label}", advice=advice)
                time.sleep(0.2)
            elif os.path.samestat(os.fstat(descriptor), os.stat(folder / _LOCK)):
                unless_held.pop_all()
                return descriptor


def _try_lock(descriptor: int) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
