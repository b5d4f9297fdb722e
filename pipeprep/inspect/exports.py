"""Small files written on request, which replace an earlier export and never anything else."""

import os
from pathlib import Path

from pipeprep.model.arrays import checksum
from pipeprep.model.errors import StoreError
from pipeprep.system import disk
from pipeprep.system.cache import recall, remember


def export(label: str, data: bytes) -> None:
    """A CSV cannot say that pipeprep wrote it, so the cache keeps the checksum of each export."""
    path = Path(os.path.realpath(label))
    memo = f"exports/{checksum(os.fsencode(path))}"
    ours = {checksum(data), recall(memo).decode("ascii", "replace")}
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
    remember(memo, checksum(data).encode())
