"""What the formats of stores share: many payloads to a file, a manifest, and arrays beside it."""

import io
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from pipeprep.model import format_1
from pipeprep.model.arrays import Array, raw_bytes
from pipeprep.model.errors import Fault, StoreError
from pipeprep.model.sealed import well_formed
from pipeprep.store.contents import Contents
from pipeprep.store.formats.contract import Format, Stored
from pipeprep.store.manifest import COLUMN_PREFIX, check_bounds, contents_from, read_arrays
from pipeprep.system.read_ahead import read_ahead


class Located(NamedTuple):
    """A store's manifest, and the files that it refers to."""

    manifest: dict[str, Any]
    array_file: Path
    array_base: int  # added to the offset of each array and stream
    parts: list[tuple[Path, int]]  # each payload file, and the size that it should have


class PackedFormat(Format):
    # The file inside it ("" for itself) whose checksum covers every row, and how much of that file.
    signature: tuple[str, int | None]

    @abstractmethod
    def owns(self, path: Path) -> bool:
        """Whether pipeprep wrote this, even if it has been damaged since."""

    @abstractmethod
    def locate(self, path: Path) -> Located:
        """Read the manifest, without the format's own library. Raises StoreError."""

    def holds_output(self, path: Path, label: str) -> bool:
        if path.exists() and not self.owns(path):
            raise StoreError(
                f"{label} exists, and pipeprep did not write it (or it is past recognising)",
                advice="Choose another name, or remove it yourself; --overwrite will not.",
            )
        return path.exists()

    def read(self, path: Path, leave_out: tuple[str, ...] = ()) -> Stored:
        try:
            manifest, array_file, base, parts = self.locate(path)
            with well_formed(str(path)):
                if manifest["pipeprep"] == 1:
                    manifest = format_1.upgraded_manifest(manifest)
                arrays, damaged = read_arrays(manifest, array_file, base, leave_out)
                contents = contents_from(manifest, arrays)
                # Where later fields follow in the same file, their offsets count from there.
                for number, (start, _) in enumerate(manifest["streams"], 1):
                    contents.index["part"][:, number] = 0
                    contents.index["offset"][:, number] += np.uint64(base + start)
                if "rows" not in damaged:
                    check_bounds(contents, [size for _, size in parts])
            faults = _part_faults(parts) + list(map(_array_fault, dict.fromkeys(damaged)))
        except OSError as error:
            raise StoreError(f"cannot read {path}: {error.strerror}") from None
        return Stored(path, self, contents, manifest, [part for part, _ in parts], damaged, faults)

    def files(self, path: Path, contents: Contents | None) -> Sequence[Path]:
        return sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]


def _part_faults(parts: list[tuple[Path, int]]) -> list[Fault]:
    def fault_of(part: tuple[Path, int]) -> Fault | None:
        path, expected = part
        if not path.is_file():
            return Fault(path.name, "is missing")
        if expected and (size := path.stat().st_size) != expected:
            change = "is cut short" if size < expected else "has bytes added"
            return Fault(path.name, f"{change}: {size:,} bytes, not {expected:,}")
        return None

    return list(filter(None, read_ahead(fault_of, parts)))


def _array_fault(name: str) -> Fault:
    if name.startswith(COLUMN_PREFIX):
        return Fault(f"table column {name.removeprefix(COLUMN_PREFIX)}", "is damaged")
    return Fault(f"table of {name}", "is damaged")


def npy_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """NumPy's own header for such an array, in whichever version its field names need."""
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # It remarks on names outside Latin-1.
        np.save(buffer, np.empty((0, *shape[1:]) if shape else (), dtype))
    header = buffer.getvalue()
    if not shape:
        return header[: -dtype.itemsize]
    # NumPy pads the header with spaces, so the real length can replace the 0 and take some of them.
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
