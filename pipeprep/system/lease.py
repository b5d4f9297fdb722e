"""A lock made of plain files, for network disks that have no locks of their own.

A writer creates a file with a name of its own, and then lists the folder. It holds the lease if
no other live writer has such a file; otherwise it removes its file, and tries again later. Of two
that arrive together, at least one sees the other.

The name says which process made the file, so on the same Linux machine its death is seen at once.
For everyone else the holder keeps touching the file, and is taken for dead after a long silence.
"""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

LEASE_PREFIX = "lease."
_TOUCH_EVERY_S = 2.0
_DEAD_AFTER_S = 120.0


class Lease:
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
