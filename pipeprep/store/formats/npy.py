"""NPY: the images, the table, the manifest, the manifest's arrays and any later fields, in turn."""

import io
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np

from pipeprep.model.arrays import Array, check_stored_size, is_text, raw_bytes, readable
from pipeprep.model.errors import UsageError
from pipeprep.model.labels import Labels
from pipeprep.model.schema import Field, row_offsets
from pipeprep.model.sealed import seal
from pipeprep.store.contents import Contents
from pipeprep.store.formats.packed import npy_header, write_arrays
from pipeprep.store.formats.single_file import COPY_BYTES, STAMPS_START, SingleFile, Tail
from pipeprep.store.manifest import arrays_of, manifest_of

_HEAD_BYTES = 4096
_TABLE_BLOCK_BYTES = 1 << 23


class Npy(SingleFile):
    name = "npy"
    suffixes = (".npy",)
    encodings = ("raw",)

    def head_size(self, plan: Contents) -> int:
        if plan.schema[0].size is None:
            raise UsageError(
                "an NPY file is one array, so it cannot hold rows that differ in shape",
                advice="Name a .h5 or .tfrec store, or use --fit crop, pad or stretch.",
            )
        check_stored_size(len(plan) * _table_dtype(plan.labels).itemsize)
        return _HEAD_BYTES

    def write_tail(self, file: IO[bytes], contents: Contents, streams: Sequence[Path]) -> Tail:
        _write_table(file, contents.labels)
        arrays, written = arrays_of(contents), io.BytesIO()
        document = manifest_of(contents, arrays, write_arrays(written, arrays))
        headers = list(map(_field_header, contents.schema[1:], contents.index.T[1:]))
        end, document["streams"] = written.tell(), []
        for header, stream in zip(headers, streams, strict=True):
            start, length = end + len(header), stream.stat().st_size
            document["streams"].append([start, length])
            end = start + length
        manifest = seal(document)
        file.write(npy_header(np.dtype(f"S{len(manifest)}"), ()))
        start = file.tell()
        file.write(manifest)
        file.write(written.getbuffer())
        for header, stream in zip(headers, streams, strict=True):
            file.write(header)
            with stream.open("rb") as payloads:
                shutil.copyfileobj(payloads, file, COPY_BYTES)
        return Tail(_head(contents), start, start + len(manifest), start + len(manifest))


def _head(contents: Contents) -> bytes:
    """The header is a Python literal, so the stamps can follow it as a comment."""
    shape = (len(contents), *contents.shape)
    fields = {"descr": np.dtype(contents.recipe.dtype).str, "fortran_order": False, "shape": shape}
    opening = b"\x93NUMPY\1\0" + (_HEAD_BYTES - 10).to_bytes(2, "little") + repr(fields).encode()
    return (opening.ljust(STAMPS_START - 2) + b"#").ljust(_HEAD_BYTES - 1) + b"\n"


def _field_header(field: Field, entries: Array) -> bytes:
    """The items of all rows lie end to end, after an array that says where each row's begin."""
    if field.size:
        return npy_header(np.dtype(field.dtype), (len(entries), *filter(None, field.array_shape)))
    offsets = row_offsets(entries, field.pixel_bytes)
    items = npy_header(np.dtype(field.dtype), (int(offsets[-1]), field.depth))
    return npy_header(offsets.dtype, offsets.shape) + offsets.tobytes() + items


def _columns(labels: Labels) -> dict[str, Array]:
    """Those that fit a structured array. The others are only among the manifest's arrays."""
    own = {"id": labels.ids}
    if isinstance(labels.targets, np.ndarray):
        own["target"] = labels.targets
    columns = labels.beside(own, reserved=["target"])
    return {name: cells for name, cells in columns.items() if cells.dtype != object}


def _table_dtype(labels: Labels) -> np.dtype[np.void]:
    return np.dtype(
        [
            (name, f"<U{cells.itemsize}" if is_text(cells) else cells.dtype, cells.shape[1:])
            for name, cells in _columns(labels).items()
        ]
    )


def _write_table(file: IO[bytes], labels: Labels) -> None:
    """One structured array, for those who open the store with NumPy alone."""
    dtype, columns = _table_dtype(labels), _columns(labels)
    file.write(npy_header(dtype, (len(labels),)))
    step = max(1, _TABLE_BLOCK_BYTES // max(1, dtype.itemsize))
    for start in range(0, len(labels), step):
        block = np.zeros(min(step, len(labels) - start), dtype)
        for name, cells in columns.items():
            block[name] = readable(cells[start : start + step])
        file.write(raw_bytes(block))
