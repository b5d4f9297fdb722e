"""Small files written on request, which replace an earlier export and never anything else."""

import os
from contextlib import suppress
from pathlib import Path

from pipeprep.model.arrays import checksum
from pipeprep.model.errors import StoreError
from pipeprep.system import disk
from pipeprep.system.hash_cache import cache_folder


def export(label: str, data: bytes) -> None:
    """A CSV has no room for a mark of ours, so the cache remembers what was written where."""
    path = Path(os.path.realpath(label))
    ours = {checksum(data)}
    with suppress(OSError, ValueError):
        ours.add(_memo(path).read_text("ascii"))
    with disk.writing(label):
        if path.exists() and not (path.is_file() and checksum(path.read_bytes()) in ours):
            raise StoreError(
                f"{label} exists, and is not an unchanged export of pipeprep's",
                advice="Choose another name, or remove it yourself.",
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        staged = path.with_name(f".{path.name}.{os.getpid()}.pipeprep")
        try:
            staged.write_bytes(data)
            disk.publish(staged, path)
        finally:
            staged.unlink(missing_ok=True)
    with suppress(OSError):
        memo = _memo(path)
        memo.parent.mkdir(parents=True, exist_ok=True)
        memo.write_text(checksum(data), "ascii")


def _memo(path: Path) -> Path:
    return cache_folder() / "exports" / checksum(os.fsencode(path))
