"""Writes that survive a crash, and disk errors in plain words."""

import errno
import os
import shutil
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeprep.model.errors import StoreError
from pipeprep.model.wording import byte_size, printable
from pipeprep.system.read_ahead import change_all

# For every os.open. Without it Windows translates line ends, and cuts a last byte of 0x1A.
BINARY: int = getattr(os, "O_BINARY", 0)

_SYNC_EVERY_S = 0.25
_HELD_PAUSES_S = (0.01, 0.05, 0.1, 0.2, 0.5, 1, 1, 1, 1, 1, 2, 2)
_HELD_OPEN = (5, 32, 33)  # Windows: access denied, sharing violation, lock violation


def append(path: Path | str, data: bytes | memoryview) -> None:
    """Python's own `open` also asks for the size, twice, and a network disk is slow to say."""
    _write_at(path, data, None, os.O_APPEND)


def append_uncached(path: Path | str, data: bytes, size: int) -> None:
    """`append` to a file of that size, past the page cache if the disk allows it.

    A disk mounted through FUSE then sends all the pieces at once, and otherwise each in turn.
    """
    try:
        _write_at(path, data, size, getattr(os, "O_DIRECT", 0))
    except OSError as error:
        if error.errno != errno.EINVAL:  # A local disk takes only whole blocks that way.
            raise
        _write_at(path, data, size, 0)


def _write_at(path: Path | str, data: bytes | memoryview, offset: int | None, flags: int) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | BINARY | flags, 0o666)
    try:
        if offset:
            os.lseek(descriptor, offset, os.SEEK_SET)
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(descriptor, rest) :]
    finally:
        os.close(descriptor)


def sync(path: Path | str) -> None:
    """Flush a file's data, or a folder's entries, to the disk."""
    is_folder = os.path.isdir(path)
    if is_folder and sys.platform == "win32":
        return
    descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR | BINARY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if not (is_folder and error.errno == errno.EINVAL):  # Network drives cannot sync folders.
            raise
    finally:
        os.close(descriptor)


def sync_many(folder: Path, paths: Iterable[str]) -> None:
    """Flush many files under `folder`. Linux can do it in one call, which is much quicker."""
    if sys.platform != "linux":
        change_all(sync, paths)
        return
    import ctypes

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    finally:
        os.close(descriptor)


def rename(source: Path | str, target: Path | str) -> None:
    """`os.replace`, which waits a few seconds if a program has either of the two open."""
    _once_free(lambda: os.replace(source, target), target, source)


def remove(path: Path) -> None:
    """Delete a file or a whole folder if it is there, waiting as `rename` does."""
    _once_free(lambda: shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True), path)


def _once_free(change: Callable[[], None], *paths: Path | str) -> None:
    """Windows changes no file that is open. A virus scanner lets go within seconds, so wait."""
    for pause in _HELD_PAUSES_S:
        try:
            return change()
        except OSError as error:
            if getattr(error, "winerror", None) not in _HELD_OPEN:
                raise
        time.sleep(pause)
    held = os.fspath(next(filter(os.path.exists, paths), paths[-1]))
    raise StoreError(
        f"cannot change {printable(held)}: a program has it open, or it is read-only",
        advice="Close it there (in Python, `store.close()`), and run the same command again. "
        "Any finished work is kept.",
    )


def publish(staged: Path, path: Path) -> None:
    """Put a finished file or folder in its place, so that a crash leaves the old one or the new."""
    with permissions_kept(path, staged):
        sync(staged)
        rename(staged, path)
        sync(path.parent)


class Background:
    """Runs slow flushes beside the work, so that little is left to wait for at the end."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "pipeprep-sync")
        self._task: Future[None] | None = None
        self._started = time.monotonic()

    @property
    def due(self) -> bool:
        idle = self._task is None or self._task.done()
        return idle and time.monotonic() - self._started > _SYNC_EVERY_S

    def start(self, task: Callable[[], None]) -> None:
        self.wait()
        self._task, self._started = self._thread.submit(task), time.monotonic()

    def wait(self) -> None:
        """Raises what the last task raised."""
        task, self._task = self._task, None
        if task:
            task.result()

    def close(self) -> None:
        self._thread.shutdown()


def check_space(needs: Iterable[tuple[Path, int]], label: str) -> None:
    """Refuse a job whose outputs, given as (folder, least bytes), certainly cannot fit."""
    totals: dict[int, int] = {}
    for folder, count in needs:
        device = folder.stat().st_dev
        totals[device] = totals.get(device, 0) + count
        disk = shutil.disk_usage(folder)
        if disk.total and totals[device] > disk.free:
            raise StoreError(
                f"not enough disk space: {label} needs at least {byte_size(totals[device])}, and "
                f"{byte_size(disk.free)} is free",
                advice="Free some, or choose a smaller --size or --encoding jpeg.",
            )


@contextmanager
def writing(label: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"cannot write {label}: {error.strerror or error}",
            advice="Any finished work is kept: put that right and run the same command again.",
        ) from None


def copy_permissions(old: Path | str, new: Path | str) -> None:
    """Group, access list and mode, as far as this user and this disk allow."""
    if sys.platform == "win32":  # There a file takes its access list from its folder.
        return
    status = os.stat(old)
    with suppress(OSError):
        os.chown(new, -1, status.st_gid)
        os.chown(new, status.st_uid, -1)  # Only root may.
    with suppress(OSError):
        shutil.copystat(old, new)  # the mode and the access list, but also the times
        os.utime(new)  # Otherwise `make` would take the new file for the old one.


@contextmanager
def permissions_kept(path: Path, staged: Path) -> Iterator[None]:
    """Replace `path` by `staged` inside this. `staged` gets the permissions of `path` first."""
    if sys.platform == "win32" or not path.exists():
        yield
        return
    mode = stat.S_IMODE(path.stat().st_mode)
    copy_permissions(path, staged)
    with suppress(OSError):
        staged.chmod(mode | stat.S_IWUSR)  # Syncing it, and resuming after a kill, need that.
    yield
    with suppress(OSError):
        path.chmod(mode)
