"""HDF5: h5py lays the file out around the payloads, which it never sees.

Only writing uses h5py. One flipped byte can crash or hang libhdf5, so nothing reads through it.
"""

import io
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from pipeprep.model.arrays import Array, is_text, text_array
from pipeprep.model.errors import StoreError
from pipeprep.model.schema import IMAGE, Field, row_offsets, row_shapes
from pipeprep.model.sealed import seal
from pipeprep.model.wording import plural
from pipeprep.store.contents import Contents
from pipeprep.store.formats.single_file import COPY_BYTES, SingleFile, Tail
from pipeprep.store.manifest import COLUMN_PREFIX, MADE_FROM_PREFIX, arrays_of, manifest_of

_USER_BLOCK_BYTES = 512
_OUR_OWN_ARRAYS = ("rows", "left_out", "signatures", MADE_FROM_PREFIX)
_UNEXPECTED = "this h5py lays files out in an unexpected way; try another version"


class Hdf5(SingleFile):
    name = "hdf5"
    suffixes = (".h5", ".hdf5")
    encodings = ("raw", "jpeg", "png")

    def head_size(self, plan: Contents) -> int:
        # The library chooses where the first dataset goes; its length has no bearing on that.
        with _create(_RecordedFile()) as h5:
            return _reserve(h5, plan.schema[0], 1, 1)

    def write_tail(self, file: IO[bytes], contents: Contents, streams: Sequence[Path]) -> Tail:
        start, end = int(contents.rows["offset"][0]), file.tell()
        lengths = contents.index["length"].sum(axis=0).tolist()
        recorded, arrays = _RecordedFile(), arrays_of(contents)
        with _create(recorded) as h5:
            starts = [
                _reserve(h5, field, len(contents), length) or end
                for field, length in zip(contents.schema, lengths, strict=True)
            ]
            h5.create_group("labels")  # With track_order, it would record the time.
            for field, entries in zip(contents.schema, contents.index.T, strict=True):
                _describe_flat_field(h5, field, entries)
            if (target := contents.labels.target) and target.classes:
                _add(h5, "classes", text_array(target.classes))
            offsets = {name: _add(h5, _path(name), cells) for name, cells in arrays.items()}
            spans = list(zip(starts, lengths, strict=True))
            manifest = seal(manifest_of(contents, arrays, offsets) | {"streams": spans[1:]})
            manifest_start = _add(h5, "manifest", np.array(manifest))
        if starts[0] != start:
            raise StoreError(_UNEXPECTED)

        head = bytearray(start)
        for position, data in recorded.writes:
            if position + len(data) <= start:
                head[position : position + len(data)] = data
            elif position >= end:
                file.seek(position)
                file.write(data)
            else:
                raise StoreError(_UNEXPECTED)
        for position, stream in zip(starts[1:], streams, strict=True):
            file.seek(position)
            with stream.open("rb") as payloads:
                shutil.copyfileobj(payloads, file, COPY_BYTES)
        file.truncate(recorded.size)
        return Tail(bytes(head), manifest_start, manifest_start + len(manifest), 0)


def _create(target: Any) -> Any:
    import h5py

    return h5py.File(target, "w", userblock_size=_USER_BLOCK_BYTES)


def _is_flat(field: Field) -> bool:
    return field.encoding != "raw" or field.size is None


def _reserve(h5: Any, field: Field, count: int, length: int) -> int:
    """Allocate a field's dataset without writing to it; returns its offset, or 0 if empty."""
    from h5py import h5d, h5p, h5s, h5t

    properties = h5p.create(h5p.DATASET_CREATE)
    properties.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    properties.set_fill_time(h5d.FILL_TIME_NEVER)
    properties.set_obj_track_times(False)
    dtype, shape = field.dtype, (count, *field.array_shape)
    if field.holds_items:
        shape = (length // field.pixel_bytes, field.depth)
    elif _is_flat(field):
        dtype, shape = "uint8", (length,)
    kind, space = h5t.py_create(np.dtype(dtype)), h5s.create_simple(shape)
    dataset = h5d.create(h5.id, plural(field.name).encode(), kind, space, properties)
    return int(dataset.get_offset()) if length else 0


def _describe_flat_field(h5: Any, field: Field, entries: Array) -> None:
    """What h5py's users need to find a row in flat bytes, or among the items of all rows."""
    prefix = "" if field.name == IMAGE else f"{field.name}_"
    if _is_flat(field):
        unit = field.pixel_bytes if field.holds_items else 1
        _add(h5, f"{prefix}offsets", row_offsets(entries, unit))
    if field.size is None and not field.holds_items:
        _add(h5, f"{prefix}shapes", row_shapes(field, entries))


def _add(h5: Any, path: str, array: Array) -> int:
    from h5py import string_dtype

    if array.dtype == object:
        array = array.astype(bytes)
    if is_text(array):
        array = array.view(string_dtype("utf-8", array.itemsize))
    offset = h5.create_dataset(path, data=array, track_times=False).id.get_offset()
    return int(offset) if array.size else 0


def _path(name: str) -> str:
    if name.startswith(_OUR_OWN_ARRAYS):
        return f"pipeprep/{name}"
    group, prefix, column = name.partition(COLUMN_PREFIX)
    # A slash would make a group, and a lone dot names the group itself.
    column = column.replace("%2", "%252").replace("/", "%2F")
    return group + prefix + ("%2E" if column == "." else column)


class _RecordedFile(io.RawIOBase):
    """Stands in for the file, and only notes what is written where."""

    def __init__(self) -> None:
        self.writes: list[tuple[int, bytes]] = []
        self.size = self._position = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}[whence]
        self._position = origin + offset
        return self._position

    def write(self, data: Any) -> int:
        self.writes.append((self._position, bytes(data)))
        self._position += len(data)
        self.size = max(self.size, self._position)
        return len(data)

    def readinto(self, buffer: Any) -> int:
        start, end = self._position, self._position + len(buffer)
        content = bytearray(len(buffer))
        for position, data in self.writes:
            first, last = max(start, position), min(end, position + len(data))
            if first < last:
                content[first - start : last - start] = data[first - position : last - position]
        memoryview(buffer)[:] = content
        self._position = end
        return len(content)

    def truncate(self, size: int | None = None) -> int:
        self.size = self._position if size is None else size
        return self.size
