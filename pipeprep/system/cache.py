"""The cache folder, and the small files in it that spare a repeat run its reading.

All of it is disposable: without it, sources are hashed and the output is checked in full.
"""

import errno
import os
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
from xxhash import xxh3_64, xxh3_64_hexdigest

from pipeprep.model.arrays import Array, raw_bytes
from pipeprep.system.change_time import change_time
from pipeprep.system.read_ahead import read_ahead


def cache_folder() -> Path:
    """PIPEPREP_CACHE, the user's cache, or a temporary folder. Raises OSError if there is none."""
    if chosen := os.environ.get("PIPEPREP_CACHE"):
        return Path(os.path.expanduser(chosen))
    from platformdirs import user_cache_path

    with suppress(OSError, RuntimeError):  # A container's user may have no home, or not own it.
        usual = user_cache_path("pipeprep")
        if usual.is_absolute():
            usual.mkdir(parents=True, exist_ok=True)
            if os.access(usual, os.W_OK):
                return usual
    return _private_temporary_folder()


def _private_temporary_folder() -> Path:
    if sys.platform == "win32":  # Each user has a temporary folder of their own.
        return Path(tempfile.gettempdir(), "pipeprep-cache")
    folder = Path(tempfile.gettempdir(), f"pipeprep-cache-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    # The cache is trusted, and anyone could have made this folder first.
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise PermissionError(errno.EACCES, f"other users can change {folder}")
    return folder


def recall(name: str) -> bytes:
    """What `remember` kept under this name, or nothing."""
    try:
        return (cache_folder() / name).read_bytes()
    except OSError:
        return b""


def remember(name: str, data: bytes | memoryview) -> None:
    """Does nothing if the cache cannot be written."""
    with suppress(OSError):
        path = cache_folder() / name
        path.parent.mkdir(parents=True, exist_ok=True)
        staged = path.with_suffix(f".{os.getpid()}")  # Several ranks may save at once.
        try:
            staged.write_bytes(data)
            staged.replace(path)
        finally:
            staged.unlink(missing_ok=True)


def stamp(paths: Iterable[str | Path]) -> int:
    """Changes when any of these files is written to or replaced."""
    digest = xxh3_64()
    for facts in read_ahead(_facts_of, map(str, paths)):
        digest.update(b"%d %d %d %d;" % facts)
    return digest.intdigest()


def _facts_of(path: str) -> tuple[int, int, int, int]:
    file = os.stat(path)
    return file.st_ino, file.st_size, file.st_mtime_ns, change_time(path, file)


class HashCache:
    """Pairs of (a source's token, its hash), and the stamp of the output when it was last whole."""

    def __init__(self, output: Path) -> None:
        self._name = f"hashes/{xxh3_64_hexdigest(os.fsencode(output))}"
        data = recall(self._name)
        pairs = np.frombuffer(data, "<u8", len(data) // 16 * 2).reshape(-1, 2)
        self.stamp = int(pairs[0, 0]) if len(pairs) else None
        self.tokens, self.hashes = pairs[1:].T

    def save(self, output_stamp: int, tokens: Array, hashes: Array) -> None:
        pairs = np.vstack([np.array([output_stamp, 0], "<u8"), np.column_stack([tokens, hashes])])
        remember(self._name, raw_bytes(pairs))

    def distrust_output(self) -> None:
        """Have the next run check every row. A failing disk changes data but not file times."""
        if self.stamp:
            self.save(0, self.tokens, self.hashes)
