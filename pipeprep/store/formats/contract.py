"""The contract of a store format. A format decides where bytes go, and nothing else."""

import io
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from pipeprep.model.arrays import Array, raw_bytes
from pipeprep.model.errors import Fault
from pipeprep.store.contents import Contents
from pipeprep.system import disk


@dataclass(frozen=True)
class Placement:
    """Where the rows of one build go. This plain form lays payloads end to end."""

    part_of: Array  # for each row, the number of its file
    start: int = 0  # the bytes kept free at the head of each file

    def frames(self, rows: Array, payloads: Sequence[bytes]) -> list[tuple[bytes, bytes]] | None:
        """The format's own bytes before and after each payload, if it has any."""
        return None

    def signature(self) -> str:
        """Rows written under one signature are valid, where they lie, under an equal one."""
        return str(self.start)


@dataclass(frozen=True)
class Located:
    """A store's manifest, and the files that it refers to."""

    manifest: dict[str, Any]
    array_file: Path
    array_base: int
    parts: list[tuple[Path, int]]  # each payload file, and the size it should have


class Format(ABC):
    name: str
    suffixes: tuple[str, ...]
    # In order of preference: the default is the first that can hold the pixels.
    encodings: tuple[str, ...]
    sharded = False

    @abstractmethod
    def placement(self, plan: Contents, row_bytes: int) -> Placement:
        """`plan` has every row that might be written, none of them placed yet."""

    @abstractmethod
    def finish(self, folder: Path, path: Path, contents: Contents) -> Path:
        """Complete the payload files in `folder`, named 0, 1 and so on, into a store for `path`."""

    def reopen(self, folder: Path, path: Path) -> None:  # noqa: B027
        """Give the payload files their numbers back, after an interrupted `finish`."""

    def publish(self, staged: Path, path: Path, workspace: Path) -> None:
        disk.publish(staged, path)

    def recover(self, path: Path, workspace: Path) -> None:  # noqa: B027
        """Put right an interrupted `publish`."""

    @abstractmethod
    def owns(self, path: Path) -> bool:
        """Whether pipeprep wrote this, even if it has been damaged since."""

    def check_replaceable(self, path: Path) -> None:  # noqa: B027
        """Raise if something that is not ours stands in the way of replacing our own store."""

    @abstractmethod
    def locate(self, path: Path) -> Located:
        """Read the manifest, without the format's own library. Raises StoreError."""

    @abstractmethod
    def check(self, path: Path, located: Located) -> list[Fault]:
        """Check the bytes that are neither rows, manifest nor arrays; they may include arrays."""

    def files(self, path: Path) -> list[Path]:
        return sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]

    def size(self, path: Path) -> int:
        return sum(file.stat().st_size for file in self.files(path))


def npy_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """NumPy's own header for such an array, in whichever version its field names need."""
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # It remarks on names outside Latin-1.
        np.save(buffer, np.empty((0, *shape[1:]) if shape else (), dtype))
    header = buffer.getvalue()
    if not shape:
        return header[: -dtype.itemsize]
    # NumPy pads the header so that the first dimension can grow in place.
    before, mark, after = header.rpartition(b"'shape': (0")
    grown = before + mark[:-1] + str(shape[0]).encode() + after
    return grown[: len(header) - 1] + b"\n"


def write_arrays(file: IO[bytes], arrays: dict[str, Array]) -> dict[str, int]:
    """Append each as an NPY array; returns where each one's data starts in the file."""
    offsets = {}
    for name, array in arrays.items():
        file.write(npy_header(array.dtype, array.shape))
        offsets[name] = file.tell()
        file.write(raw_bytes(array))
    return offsets
