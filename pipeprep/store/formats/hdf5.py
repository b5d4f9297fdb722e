"""HDF5: h5py lays the file out in memory, around a hole where the payload already lies.

Only writing uses h5py. One flipped byte can crash or hang libhdf5, so nothing reads through it.
"""

import io
import os
from typing import IO, Any

import numpy as np

from pipeprep.model.arrays import Array, is_text, text_array
from pipeprep.model.errors import StoreError
from pipeprep.model.sealed import seal
from pipeprep.store.contents import COLUMN_PREFIX, Contents
from pipeprep.store.formats.single_file import SingleFile, Tail

_USER_BLOCK_BYTES = 512
_DATASETS = {"rows": "pipeprep/rows", "left_out": "pipeprep/left_out"}


class Hdf5(SingleFile):
    name = "hdf5"
    suffixes = (".h5", ".hdf5")
    encodings = ("raw", "jpeg", "png")

    def head_size(self, plan: Contents) -> int:
        # The library chooses where the first dataset goes; its length has no bearing on that.
        with _create(io.BytesIO()) as file:
            return _reserve_images(
                file, (1, 1, 1, 1) if plan.recipe.encoding == "raw" else (1,), plan
            )

    def write_tail(self, file: IO[bytes], contents: Contents) -> Tail:
        rows = contents.rows
        start, end = int(rows["offset"][0]), file.tell()
        raw = contents.recipe.encoding == "raw"
        hollow = _Hollow(start, end)
        with _create(hollow) as h5:
            if (
                _reserve_images(
                    h5, (len(rows), *contents.shape) if raw else (end - start,), contents
                )
                != start
            ):
                raise StoreError(
                    "this h5py lays files out in an unexpected way; try another version"
                )
            h5.create_group("labels")  # With track_order, it would record the time.
            if not raw:
                _add(h5, "offsets", np.append(rows["offset"].astype(np.int64), end) - start)
            if (target := contents.labels.target) and target.classes:
                _add(h5, "classes", text_array(target.classes))
            offsets = {
                name: _add(h5, _path(name), cells) for name, cells in contents.arrays().items()
            }
            manifest = seal(contents.manifest(offsets))
            manifest_start = _add(h5, "manifest", np.array(manifest))
        file.write(hollow.kept.getbuffer()[start:])
        head = bytes(hollow.kept.getbuffer()[:start])
        return Tail(head, manifest_start, manifest_start + len(manifest), 0)


def _create(target: Any) -> Any:
    import h5py

    return h5py.File(target, "w", userblock_size=_USER_BLOCK_BYTES)


def _reserve_images(file: Any, shape: tuple[int, ...], contents: Contents) -> int:
    """Allocate `images` without writing to it; returns its offset."""
    from h5py import h5d, h5p, h5s, h5t

    properties = h5p.create(h5p.DATASET_CREATE)
    properties.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    properties.set_fill_time(h5d.FILL_TIME_NEVER)
    properties.set_obj_track_times(False)
    dtype = np.dtype(contents.recipe.dtype if len(shape) > 1 else np.uint8)
    space = h5s.create_simple(shape)
    return int(h5d.create(file.id, b"images", h5t.py_create(dtype), space, properties).get_offset())


def _add(file: Any, path: str, array: Array) -> int:
    from h5py import string_dtype

    if is_text(array):
        array = array.view(string_dtype("utf-8", array.itemsize))
    offset = file.create_dataset(path, data=array, track_times=False).id.get_offset()
    return int(offset) if array.size else 0


def _path(name: str) -> str:
    if not name.startswith(COLUMN_PREFIX):
        return _DATASETS.get(name, name)
    # A slash would make a group, and a lone dot names the group itself.
    column = name.removeprefix(COLUMN_PREFIX).replace("%2", "%252").replace("/", "%2F")
    return COLUMN_PREFIX + ("%2E" if column == "." else column)


class _Hollow(io.RawIOBase):
    """A file in memory that has no bytes behind the span from `start` to `end`."""

    def __init__(self, start: int, end: int) -> None:
        self.kept = io.BytesIO()
        self._start, self._end, self._position = start, end, 0

    def _inside(self, position: int) -> int:
        return min(position, self._start) + max(0, position - self._end)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        size = self.kept.getbuffer().nbytes
        size += self._end - self._start if size > self._start else 0
        self._position = (
            offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: size}[whence]
        )
        return self._position

    def tell(self) -> int:
        return self._position

    def write(self, data: Any) -> int:
        self._approach(len(data))
        return self.kept.write(data)

    def readinto(self, buffer: Any) -> int:
        self._approach(len(buffer))
        return self.kept.readinto(buffer)

    def _approach(self, count: int) -> None:
        if self._position < self._end and self._position + count > self._start:
            raise OSError("h5py touched the payload")
        self.kept.seek(self._inside(self._position))
        self._position += count

    def truncate(self, size: int | None = None) -> int:
        size = self._position if size is None else size
        self.kept.seek(0, os.SEEK_END)
        self.kept.write(bytes(max(0, self._inside(size) - self.kept.tell())))
        self.kept.truncate(self._inside(size))
        return size
