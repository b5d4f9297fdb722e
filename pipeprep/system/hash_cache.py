"""What was learnt about an output's files, so that a repeat run need not read them again.

Disposable: without it, sources are hashed and the output is checked in full.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
from xxhash import xxh3_64, xxh3_64_hexdigest

from pipeprep.model.arrays import Array, raw_bytes


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("PIPEPREP_CACHE") or user_cache_path("pipeprep"))


def stamp(files: Iterable[os.stat_result]) -> int:
    """Changes when any of these files is written to or replaced."""
    digest = xxh3_64()
    for file in files:
        digest.update(b"%d %d %d;" % (file.st_size, file.st_mtime_ns, file.st_ctime_ns))
    return digest.intdigest()


class HashCache:
    """Pairs of (a source's token, its hash), and the stamp of the output when it was last whole."""

    def __init__(self, output: Path) -> None:
        self._path = cache_folder() / "hashes" / xxh3_64_hexdigest(os.fsencode(output))
        data = b""
        with suppress(OSError):
            data = self._path.read_bytes()
        pairs = np.frombuffer(data, "<u8", len(data) // 16 * 2).reshape(-1, 2)
        self.stamp = int(pairs[0, 0]) if len(pairs) else None
        self.tokens, self.hashes = pairs[1:].T

    def save(self, output_stamp: int, tokens: Array, hashes: Array) -> None:
        pairs = np.vstack([np.array([output_stamp, 0], "<u8"), np.column_stack([tokens, hashes])])
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            staged = self._path.with_suffix(".new")
            staged.write_bytes(raw_bytes(pairs))
            staged.replace(self._path)

    def distrust_output(self) -> None:
        """For damage that left no trace in the file times, as a failing disk's does."""
        if self.stamp:
            self.save(0, self.tokens, self.hashes)
