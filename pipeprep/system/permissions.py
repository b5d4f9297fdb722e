"""Giving a replacement the permissions that the user gave the file or folder that it replaces."""

import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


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
