"""The hidden folder where an output is built, and the lock that gives it one writer at a time.

The lock is the operating system's, so it goes when its holder dies. On a disk that has no such
locks, a `Lease` takes its place.
"""

import errno
import os
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pipeprep.model.errors import UsageError
from pipeprep.model.wording import printable
from pipeprep.system import disk
from pipeprep.system.streams import occupy_standard_descriptors

_LOCK = "lock"
# What NFS, Lustre and SMB answer when they cannot lock. Cray's 524 has no name.
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL, 524)
_held: set[tuple[int, str]] = set()  # (thread, folder)
LEASE_PREFIX = "lease."
_TOUCH_EVERY_S = 2.0
_DEAD_AFTER_S = 120.0


@contextmanager
def locked(folder: Path, label: str, waiting: Callable[[str], object]) -> Iterator[Path]:
    """Hold `folder`, and remove it afterwards unless it has work to resume.

    If another writer holds it, `waiting` is given one message, and this waits for its turn.
    """
    holder = (threading.get_ident(), os.path.realpath(folder))
    if holder in _held:  # It would wait for itself.
        raise UsageError(f"{printable(label)} is named twice as an output")
    occupy_standard_descriptors()  # Before any file of the output is opened.
    lease = Lease(folder)
    with ExitStack() as stack:
        if not _try_to_hold(folder, lease, stack):
            waiting(f"another pipeprep is writing {printable(label)}; waiting for it to finish")
            while not _try_to_hold(folder, lease, stack):
                time.sleep(random.SystemRandom().uniform(0.1, 0.3))  # Uneven, to break ties.
        _held.add(holder)
        stack.callback(_held.discard, holder)
        yield folder


def clear(folder: Path) -> None:
    """Remove everything but the lock."""
    for entry in folder.iterdir():
        if entry.name != _LOCK and not entry.name.startswith(LEASE_PREFIX):
            disk.remove(entry)


def _try_to_hold(folder: Path, lease: "Lease", stack: ExitStack) -> bool:
    """Take the lock if it is free. Closing `stack` releases it."""
    folder.mkdir(parents=True, exist_ok=True)
    # The last holder may remove the folder at any moment before we have the lock.
    with suppress(FileNotFoundError), ExitStack() as attempt:
        descriptor = os.open(folder / _LOCK, os.O_RDWR | os.O_CREAT | disk.BINARY, 0o666)
        attempt.callback(os.close, descriptor)
        try:
            _lock(descriptor)
        except (BlockingIOError, PermissionError):
            return False
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            attempt.close()
            if not lease.take():
                return False
            stack.callback(_remove_if_unused, folder)
            stack.callback(lease.release)
            return True
        if os.path.samestat(os.fstat(descriptor), os.stat(folder / _LOCK)):
            attempt.pop_all()
            stack.callback(_unlock, folder, descriptor)
            return True
    return False


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _unlock(folder: Path, descriptor: int) -> None:
    if sys.platform == "win32":  # It cannot delete an open file, ours or the next holder's.
        os.close(descriptor)
        _remove_if_unused(folder)
    else:
        _remove_if_unused(folder)
        os.close(descriptor)
        with suppress(OSError):  # NFS and FUSE keep a deleted file, hidden, until it is closed.
            folder.rmdir()


def _remove_if_unused(folder: Path) -> None:
    with suppress(OSError):
        if os.listdir(folder) == [_LOCK]:
            (folder / _LOCK).unlink()
        folder.rmdir()


class Lease:
    """A lock made of plain files.

    A writer creates a file with a name of its own, and then lists the folder. It holds the lease if
    no other live writer has such a file; otherwise it removes its file, and tries again later. Of
    two that arrive together, at least one sees the other.

    The name says which process made the file, so on the same Linux machine its death is seen at
    once. For others the holder keeps touching the file, and is taken for dead after a long silence.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._first_seen: dict[tuple[str, int], float] = {}  # by name and modification time
        self._released = threading.Event()

    def take(self) -> bool:
        """Try once."""
        pid = os.getpid()
        owner = f"{_machine()}.{pid}.{_start_time(pid)}"
        self._file = self._folder / f"{LEASE_PREFIX}{owner}.{os.urandom(8).hex()}"
        alone = False
        try:
            self._file.touch(exist_ok=False)
            others = set(self._folder.glob(f"{LEASE_PREFIX}*.*.*.*")) - {self._file}
            dead = set(filter(self._is_dead, others))
            for file in dead:
                file.unlink(missing_ok=True)
            alone = dead == others
        finally:
            if not alone:
                self._file.unlink(missing_ok=True)
        if alone:
            threading.Thread(target=self._keep_touching, name="pipeprep-lease", daemon=True).start()
        return alone

    def release(self) -> None:
        self._released.set()
        with suppress(OSError):
            self._file.unlink()

    def _keep_touching(self) -> None:
        while not self._released.wait(_TOUCH_EVERY_S):
            with suppress(OSError):
                os.utime(self._file)

    def _is_dead(self, file: Path) -> bool:
        machine, pid, started = file.name.split(".")[1:4]
        if machine and machine == _machine():
            return _start_time(pid) != started
        try:
            with file.open("rb") as opened:  # Opening makes NFS refresh the file's times.
                touched = os.fstat(opened.fileno()).st_mtime_ns
        except FileNotFoundError:
            return True
        # The silence is timed here, because the two machines' clocks may disagree.
        now = time.monotonic()
        return now - self._first_seen.setdefault((file.name, touched), now) > _DEAD_AFTER_S


def _machine() -> str:
    """The same for processes that can see each other in /proc. Empty where there is no /proc."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text("ascii").strip()
        return f"{boot}-{os.stat('/proc/self/ns/pid').st_ino}-{os.getuid()}"
    except OSError:
        return ""


def _start_time(pid: int | str) -> str:
    """Tells a process from a later one with its number. Empty if it has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return ""
    state, started = fields[0], fields[19]
    return "" if state == "Z" else started
