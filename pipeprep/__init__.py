"""Resize and pack image datasets once; read them fast ever after.

    pipeprep.pack("jpeg/train", "train.h5", size=256, labels="train.csv")
    store = pipeprep.open("train.h5")

A store is payload bytes at known offsets, plus a table and a manifest. The format (HDF5, NPY or
TFRecord) only decides where the bytes go, so one writer and one reader serve all three.
"""

from typing import TYPE_CHECKING

from pipeprep.api import bench, concat, info, open, pack, prepare, resize, to_rle, verify
from pipeprep.model.errors import BadImage, DataError, PipeprepError, StoreError, UsageError
from pipeprep.version import VERSION as __version__

if TYPE_CHECKING:
    from pipeprep.reader.views.store import Store

__all__ = [
    "BadImage",
    "DataError",
    "PipeprepError",
    "Store",
    "StoreError",
    "UsageError",
    "__version__",
    "bench",
    "concat",
    "info",
    "open",
    "pack",
    "prepare",
    "resize",
    "to_rle",
    "verify",
]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that `pipeprep --help` does not wait for NumPy.
    if name != "Store":
        raise AttributeError(f"module 'pipeprep' has no attribute {name!r}")
    from pipeprep.reader.views.store import Store

    return Store


def __dir__() -> list[str]:
    return __all__
