"""Resize and pack image datasets once; read them fast ever after.

    pipeprep.pack("jpeg/train", "train.h5", size=256, labels="train.csv")
    store = pipeprep.open("train.h5")

A store is payload bytes at known offsets, plus a table and a manifest. The format (HDF5, NPY or
TFRecord) only decides where the bytes go, so one writer and one reader serve all three.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from pipeprep.model.errors import BadImage, DataError, PipeprepError, StoreError, UsageError
from pipeprep.version import VERSION as __version__

if TYPE_CHECKING:
    from pipeprep.build.pack import pack
    from pipeprep.build.resize import resize
    from pipeprep.inspect.bench import bench
    from pipeprep.inspect.info import info
    from pipeprep.inspect.verify import verify
    from pipeprep.reader.store import Store, open

__all__ = [
    "BadImage",
    "DataError",
    "PipeprepError",
    "Store",
    "StoreError",
    "UsageError",
    "__version__",
    "bench",
    "info",
    "open",
    "pack",
    "resize",
    "verify",
]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that `pipeprep --help` does not wait for NumPy.
    if name not in __all__:
        raise AttributeError(f"module 'pipeprep' has no attribute {name!r}")
    module = (
        "reader.store"
        if name in ("Store", "open")
        else f"build.{name}"
        if name in ("pack", "resize")
        else f"inspect.{name}"
    )
    return getattr(import_module(f"pipeprep.{module}"), name)


def __dir__() -> list[str]:
    return __all__
