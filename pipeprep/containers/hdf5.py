"""Another tool's HDF5, by h5py: a byte string under each key, or one array of images."""

import io
import math
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from posixpath import basename, dirname
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5d, h5l, h5o

from pipeprep.containers.arrays import is_string_type, stacked
from pipeprep.containers.items import AtOffsets, Item, Items, Rows, as_text, check_table_bytes
from pipeprep.containers.part import Part
from pipeprep.files import urls
from pipeprep.files.listing import natural_order
from pipeprep.model import limits
from pipeprep.model.errors import DataError, Fault, StoreError
from pipeprep.model.wording import byte_size

_BLOCK_BYTES = 128_000_000
_ALL_KEYS = "/"


class _DataSet(NamedTuple):
    """A data set, as its header describes it."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int | None  # if its values lie there as they are

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def holds_strings(self) -> bool:
        is_varying = h5py.check_vlen_dtype(self.dtype) in (bytes, str, np.uint8)
        return is_varying or is_string_type(self.dtype)

    @property
    def is_one_string(self) -> bool:
        if self.holds_strings:
            return self.shape in ((), (1,))
        return self.dtype == np.uint8 and len(self.shape) == 1


class _HeapChecker(io.BufferedReader):
    """Strings lie in heaps, where libhdf5 would loop for ever on a block of zeros."""

    def readinto(self, buffer: Any) -> int:
        start = self.tell()
        if (head := self.read(16)).startswith(b"GCOL\1\0\0\0"):
            position, end = start + 16, start + int.from_bytes(head[8:], "little")
            while position + 16 <= end:
                self.seek(position)
                is_used, size = struct.unpack("<H6xQ", self.read(16))
                if not (is_used or size):
                    raise ValueError("a heap of strings is damaged")
                position += 16 + -(-size // 8) * 8 if is_used else size
        self.seek(start)
        return super().readinto(buffer)


def _opened(part: Part) -> Any:
    return h5py.File(_HeapChecker(part.open().detach()), "r")


def read(part: Part) -> dict[str, Items]:
    # Listing reads no strings, and libhdf5 is quicker with a file that it has opened itself.
    with _opened(part) if urls.is_url(part.location) else h5py.File(part.location, "r") as file:
        found = _data_sets(part, file)
    if {"manifest", "pipeprep/rows"} <= {one.name for one in found}:
        raise StoreError(f"{part.label} is a pipeprep store, damaged or rewritten")
    with _opened(part) as file:
        stacks = [one for one in found if _is_stack(file, one)]
        columns = _stack_columns(part, file, stacks, found)
    lengths = {stack.shape[:1] for stack in stacks}
    strings = [one for one in found if one.is_one_string and one.shape not in lengths]
    return columns | _key_columns(part, strings)


def _stack_columns(
    part: Part, file: Any, stacks: list[_DataSet], found: list[_DataSet]
) -> dict[str, Items]:
    """The table of a stack of images is the data sets in its group that have as many rows."""
    columns = {}
    tables: dict[tuple[str, int], Rows] = {}
    for stack in stacks:
        place = dirname(stack.name), stack.shape[0]
        if place in tables:  # A column of labels could belong to either.
            tables[place].target = ()
        else:
            beside = [one for one in found if _fits_table(one, *place) and one not in stacks]
            check_table_bytes(part, sum(one.size for one in beside))
            tables[place] = Rows({basename(one.name): _cells(file, one) for one in beside})
        columns[stack.name] = Items(partial(_rows_of, part, stack), tables[place])
    return columns


def _key_columns(part: Part, strings: list[_DataSet]) -> dict[str, Items]:
    """One column of all the byte strings, and one for each group at the top."""
    groups: dict[str, list[_DataSet]] = {}
    for number in natural_order([one.name for one in strings]):
        group, slash, _ = strings[number].name.partition("/")
        for name in [_ALL_KEYS, group] if slash else [_ALL_KEYS]:
            groups.setdefault(name, []).append(strings[number])
    columns = {}
    for name, own in groups.items():
        rows = Rows(keys=[one.name.removeprefix(f"{name}/") for one in own])
        columns[name] = Items(partial(_under_keys, part, own), rows, needs_naming=name != _ALL_KEYS)
    return columns


def _data_sets(part: Part, file: Any) -> list[_DataSet]:
    """No link is followed, and nothing is read that lies in another file."""
    links: list[tuple[bytes, int]] = []
    file.id.links.visit(lambda name, info: links.append((name, info.type)), info=True)
    found, refused = [], []
    for path, kind in links:
        name = path.decode(errors="surrogateescape")
        if kind != h5l.TYPE_HARD:
            refused.append(Fault(name, "is a link"))
        elif isinstance(data := h5o.open(file.id, path), h5d.DatasetID) and data.shape is not None:
            dtype, offset = data.dtype, data.get_offset()
            if offset is None or not data.get_storage_size():
                plan, offset = data.get_create_plist(), None
                if plan.get_layout() == h5d.VIRTUAL or plan.get_external_count():
                    refused.append(Fault(name, "has its values in other files"))
                elif plan.get_layout() == h5d.CHUNKED and (
                    math.prod(plan.get_chunk()) * dtype.itemsize > limits.IMAGE_FILE_BYTES
                ):
                    refused.append(
                        Fault(name, f"has chunks past {byte_size(limits.IMAGE_FILE_BYTES)}")
                    )
            found.append(_DataSet(name, dtype, data.shape, None if dtype.hasobject else offset))
    if refused:
        raise DataError(
            f"{part.label} has data that pipeprep does not open",
            refused,
            "If you trust the file, open it with h5py and give pipeprep.pack its images.",
        )
    return found


def _is_stack(file: Any, data: _DataSet) -> bool:
    if data.holds_strings and len(data.shape) == 1 and data.shape[0] > 1:
        is_huge = data.dtype.itemsize > limits.IMAGE_FILE_BYTES
        return is_huge or as_text(bytes(file[data.name][0])) is None
    return data.dtype.kind in "buif" and len(data.shape) > 2


def _fits_table(data: _DataSet, group: str, rows: int) -> bool:
    is_beside = dirname(data.name) == group and data.shape[:1] == (rows,)
    is_column = data.shape[1:] in ((), (1,))
    return is_beside and is_column and (data.holds_strings or data.dtype.kind in "buif")


def _cells(file: Any, data: _DataSet) -> list[Any]:
    values = file[data.name][()].ravel()
    # Widened to a Python float, 0.1 would become 0.10000000149.
    return list(values if values.dtype.kind == "f" else values.tolist())


def _rows_of(part: Part, data: _DataSet) -> list[Item]:
    label = f"{part.label}/{data.name}"
    if data.offset is not None:
        return stacked(part, label, data.dtype, data.shape, data.offset)

    def in_turn(start: int) -> Iterator[Callable[[], Any]]:
        with _opened(part) as file:
            images = file[data.name]
            # A chunk is unpacked whole, so all the rows in it are read together.
            step = 1 if data.dtype.hasobject or not images.chunks else images.chunks[0]
            step = min(step, 1 + _BLOCK_BYTES * len(images) // data.size)
            while start < len(images):
                end = start - start % step + step
                yield from (partial(np.asarray, image) for image in images[start:end])
                start = end

    # Strings of varying length are taken to share the file evenly.
    typical = np.dtype(f"V{part.size // data.shape[0]}") if data.dtype.hasobject else data.dtype
    items = stacked(part, label, typical, data.shape, in_turn)
    with _opened(part) as file:
        if not _is_written(file[data.name]):
            raise DataError(
                f"{label} was never written in full, or is damaged",
                advice="If the gaps are meant, open it with h5py and give pipeprep.pack the array.",
            )
    return items


def _is_written(data: Any) -> bool:
    """libhdf5 gives zeros for a chunk that it cannot find."""
    if not data.chunks:
        return bool(data.id.get_storage_size())
    places: set[tuple[int, ...]] = set()
    with suppress(RuntimeError, OSError):
        data.id.chunk_iter(lambda chunk: places.add(chunk.chunk_offset) if chunk.size else None)
    return len(places) == int(np.ceil(np.divide(data.shape, data.chunks)).prod())


def _string(file: Any, data: _DataSet) -> Any:
    return file[data.name][(0,) if data.holds_strings and data.shape else ()]


def _under_keys(part: Part, strings: list[_DataSet]) -> list[Item]:
    def in_turn(start: int) -> Iterator[Callable[[], Any]]:
        with _opened(part) as file:
            yield from (partial(_string, file, one) for one in strings[start:])

    access = AtOffsets(part)
    return [
        Item(in_turn, row, max(one.size, part.size // len(strings)))
        if one.offset is None
        else Item(access, one.offset, one.size)
        for row, one in enumerate(strings)
    ]
