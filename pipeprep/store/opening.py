"""The formats of stores, and opening a store by its name."""

from pathlib import Path

from pipeprep.model.errors import NoStore, StoreError, UsageError
from pipeprep.model.wording import listed
from pipeprep.store.formats.contract import Format, Stored
from pipeprep.store.formats.hdf5 import Hdf5
from pipeprep.store.formats.npy import Npy
from pipeprep.store.formats.tfrecord import TFRecord
from pipeprep.store.manifest import REPAIR

FORMATS: list[Format] = [Hdf5(), Npy(), TFRecord()]


def is_store_name(path: Path) -> bool:
    return any(path.suffix.lower() in candidate.suffixes for candidate in FORMATS)


def format_for(path: Path) -> Format:
    for candidate in FORMATS:
        if path.suffix.lower() in candidate.suffixes:
            return candidate
    suffixes = listed(suffix for candidate in FORMATS for suffix in candidate.suffixes)
    raise UsageError(f"{path} is not a store's name, which ends in one of {suffixes}")


def open_stored(path: Path, leave_out: tuple[str, ...] = ()) -> Stored:
    """Raises StoreError only if the manifest itself cannot be had."""
    if not path.exists():
        raise NoStore(f"{path} does not exist")
    if path.is_dir() and not is_store_name(path):
        raise UsageError(
            f"{path} is a folder, not a store",
            advice="If it holds images, `pipeprep pack` makes a store of them.",
        )
    if path.is_file() and format_for(path).sharded and TFRecord().owns(path.parent):
        raise StoreError(f"{path} is one shard; the store is its folder, {path.parent}")
    return format_for(path).read(path, leave_out)


def open_whole(path: Path) -> Stored:
    """For reading. Raises StoreError on any damage that shows without reading the rows."""
    stored = open_stored(path, leave_out=("signatures",))
    if stored.opening_faults:
        raise StoreError(f"{path} is damaged", stored.opening_faults, REPAIR)
    return stored
