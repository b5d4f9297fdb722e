"""NPY: the images as the first array, then the table, the manifest and the manifest's arrays."""

import io
from typing import IO

import numpy as np

from pipeprep.model.arrays import check_stored_size, is_text, raw_bytes, readable
from pipeprep.model.labels import Labels
from pipeprep.model.sealed import seal
from pipeprep.store.contents import Contents
from pipeprep.store.formats.contract import npy_header, write_arrays
from pipeprep.store.formats.single_file import STAMPS_START, SingleFile, Tail

_HEAD_BYTES = 4096
_TABLE_BLOCK_BYTES = 1 << 23


class Npy(SingleFile):
    name = "npy"
    suffixes = (".npy",)
    encodings = ("raw",)

    def head_size(self, plan: Contents) -> int:
        check_stored_size(len(plan.rows) * _table_dtype(plan.labels).itemsize)
        return _HEAD_BYTES

    def write_tail(self, file: IO[bytes], contents: Contents) -> Tail:
        _write_table(file, contents.labels)
        arrays = io.BytesIO()
        manifest = seal(contents.manifest(write_arrays(arrays, contents.arrays())))
        file.write(npy_header(np.dtype(f"S{len(manifest)}"), ()))
        start = file.tell()
        file.write(manifest)
        file.write(arrays.getbuffer())
        return Tail(_head(contents), start, start + len(manifest), start + len(manifest))


def _head(contents: Contents) -> bytes:
    """The header is a Python literal, so the stamps can follow it as a comment."""
    shape = (len(contents.rows), *contents.shape)
    fields = {"descr": np.dtype(contents.recipe.dtype).str, "fortran_order": False, "shape": shape}
    opening = b"\x93NUMPY\1\0" + (_HEAD_BYTES - 10).to_bytes(2, "little") + repr(fields).encode()
    return (opening.ljust(STAMPS_START - 2) + b"#").ljust(_HEAD_BYTES - 1) + b"\n"


def _fields(labels: Labels) -> dict[str, np.ndarray]:
    targets = {} if labels.targets is None else {"target": labels.targets}
    return labels.beside({"id": labels.ids} | targets, reserved=["target"])


def _table_dtype(labels: Labels) -> np.dtype[np.void]:
    return np.dtype(
        [
            (name, f"<U{cells.itemsize}" if is_text(cells) else cells.dtype, cells.shape[1:])
            for name, cells in _fields(labels).items()
        ]
    )


def _write_table(file: IO[bytes], labels: Labels) -> None:
    """One structured array, for those who open the store with NumPy alone."""
    dtype, fields = _table_dtype(labels), _fields(labels)
    file.write(npy_header(dtype, (len(labels),)))
    step = max(1, _TABLE_BLOCK_BYTES // dtype.itemsize)
    for start in range(0, len(labels), step):
        block = np.zeros(min(step, len(labels) - start), dtype)
        for name, cells in fields.items():
            block[name] = readable(cells[start : start + step])
        file.write(raw_bytes(block))
