"""A store on disk, opened: its manifest, its arrays, and whatever is wrong with them."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipeprep.model.arrays import Array, checksum, raw_bytes, texts
from pipeprep.model.errors import Fault, NoStore, StoreError, UsageError
from pipeprep.model.sealed import well_formed
from pipeprep.model.wording import listed
from pipeprep.store.contents import COLUMN_PREFIX, ROW, Contents
from pipeprep.store.formats.contract import Format, Located
from pipeprep.store.formats.hdf5 import Hdf5
from pipeprep.store.formats.npy import Npy
from pipeprep.store.formats.tfrecord import TFRecord
from pipeprep.store.payloads import damaged_rows

FORMATS: tuple[Format, ...] = (Hdf5(), Npy(), TFRecord())
REPAIR = "Run the same `pipeprep pack` again to repair it."
_ARRAY_TYPES = re.compile(r"<[iu]8|<f[48]|\|S[1-9][0-9]{0,8}")


def is_store_name(path: Path) -> bool:
    return any(path.suffix.lower() in candidate.suffixes for candidate in FORMATS)


def format_for(path: Path) -> Format:
    for candidate in FORMATS:
        if path.suffix.lower() in candidate.suffixes:
            return candidate
    suffixes = listed(suffix for candidate in FORMATS for suffix in candidate.suffixes)
    raise UsageError(f"{path} is not a store's name, which ends in one of {suffixes}")


@dataclass(frozen=True)
class Stored:
    path: Path
    format: Format
    located: Located
    contents: Contents  # a damaged array stands as zeros
    damaged_arrays: list[str]
    part_faults: list[Fault]

    @property
    def parts(self) -> list[Path]:
        return [path for path, _ in self.located.parts]

    @property
    def size(self) -> int:
        return self.format.size(self.path)

    @property
    def has_rows(self) -> bool:
        """Whether the rows can still be found and named."""
        return not {"ids", "rows"} & set(self.damaged_arrays)

    def was_extended(self) -> bool:
        """Longer, and with a header that says so: the work of h5py rather than of a bad disk."""
        (path, size), *_ = self.located.parts
        grown = not self.format.sharded and path.stat().st_size > size
        return grown and bool(self.format.check(self.path, self.located))

    def faults_on_opening(self) -> list[Fault]:
        tables = [
            f"table column {name.removeprefix(COLUMN_PREFIX)}"
            if "/" in name
            else f"table of {name}"
            for name in self.damaged_arrays
        ]
        return self.part_faults + [Fault(name, "is damaged") for name in tables]

    def structure_faults(self) -> list[Fault]:
        """All that is wrong outside the rows."""
        found = self.faults_on_opening()
        framing = self.format.check(self.path, self.located)
        # In a single file that check covers the arrays too, and would only repeat what is known.
        return found + (framing if self.format.sharded or not found else [])

    def row_faults(self, advance: Any = None) -> list[Fault]:
        if "rows" in self.damaged_arrays:
            return []
        rows = np.flatnonzero(damaged_rows(self.parts, self.contents.rows, advance))
        names = (
            texts(self.contents.labels.ids[rows]) if self.has_rows else [f"row {k}" for k in rows]
        )
        return [Fault(name, "is damaged") for name in names]


def open_whole(path: Path) -> Stored:
    """Raises StoreError on any damage that shows without reading the rows."""
    stored = open_stored(path)
    if faults := stored.faults_on_opening():
        raise StoreError(f"{path} is damaged", faults, REPAIR)
    return stored


def open_stored(path: Path, store_format: Format | None = None) -> Stored:
    """Raises StoreError only if the manifest itself cannot be had."""
    if not path.exists():
        raise NoStore(f"{path} does not exist")
    store_format = store_format or format_for(path)
    if not (path.is_dir() if store_format.sharded else path.is_file()):
        raise StoreError(f"{path} is not a pipeprep store")
    try:
        located = store_format.locate(path)
        with well_formed(str(path)):
            arrays, damaged = _read_arrays(located)
            contents = Contents.from_manifest(located.manifest, arrays)
            if "rows" not in damaged:
                _check_bounds(contents, located)
        return Stored(path, store_format, located, contents, damaged, _part_faults(located))
    except OSError as error:
        raise StoreError(f"cannot read {path}: {error.strerror}") from None


def _read_arrays(located: Located) -> tuple[dict[str, Array], list[str]]:
    path = located.array_file
    room = path.stat().st_size if path.is_file() else 0
    arrays, damaged = {}, []
    for name, entry in located.manifest["arrays"].items():
        if entry["dtype"] != "row" and not _ARRAY_TYPES.fullmatch(entry["dtype"]):
            raise ValueError("an array of an unknown type")
        dtype = ROW if entry["dtype"] == "row" else np.dtype(entry["dtype"])
        shape = tuple(entry["shape"])
        if not all(type(side) is int and side >= 0 for side in shape) or len(shape) not in (1, 2):
            raise ValueError("an array of an unknown shape")
        # Together they can be no larger than their file, whatever the manifest claims.
        room -= math.prod(shape) * dtype.itemsize
        if room < 0:
            raise StoreError(
                f"{path} is {'cut short' if path.exists() else 'missing'}", advice=REPAIR
            )
        array = np.zeros(shape, dtype)
        if array.size:
            with path.open("rb") as file:
                file.seek(located.array_base + entry["offset"])
                file.readinto(raw_bytes(array))
        if checksum(array) != entry["checksum"]:
            damaged.append(name)
            array = np.zeros(shape, dtype)
        arrays[name] = array
    return arrays, damaged


def _check_bounds(contents: Contents, located: Located) -> None:
    rows = contents.rows
    sizes = np.array([size for _, size in located.parts], np.uint64)
    offset, length, lead, trail = (rows[name] for name in ("offset", "length", "lead", "trail"))
    raw = contents.recipe.encoding == "raw"
    if (
        (offset | length | lead | trail).max() >= 2**56
        or (lead > offset).any()
        or (offset + length + trail > sizes[rows["part"]]).any()
        or (lead + length + trail).sum(dtype=float) > sizes.sum(dtype=float)
        or (length != contents.recipe.row_bytes(contents.shape) if raw else length == 0).any()
    ):
        raise ValueError("a row lies outside its file")


def _part_faults(located: Located) -> list[Fault]:
    faults = []
    for path, expected in located.parts:
        if not path.is_file():
            faults.append(Fault(path.name, "is missing"))
        elif expected and (size := path.stat().st_size) != expected:
            change = "is cut short" if size < expected else "has bytes added"
            faults.append(Fault(path.name, f"{change}: {size:,} bytes, not {expected:,}"))
    return faults
