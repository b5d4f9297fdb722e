"""One array of images, (N, H, W[, C]), in a .npy file or in HDF5."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from pipeprep.containers.items import AtOffsets, InTurn, Item, Items, Rows
from pipeprep.containers.part import Part
from pipeprep.files import urls
from pipeprep.imaging.decoders.array import array_header, check_axes
from pipeprep.model.errors import BadImage, DataError, Fault
from pipeprep.tables.readers.contract import check_size


def read_npy(part: Part) -> dict[str, Items]:
    npy, file = np.lib.format, part.open()
    is_first_version = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, by_columns, dtype = read_header(file)
    if dtype.hasobject:
        raise DataError(
            f"{part.label} holds pickled objects, and loading those could run code",
            advice="If you trust it, load it in Python and give pipeprep.pack the list.",
        )
    if (size := file.tell() + math.prod(shape) * dtype.itemsize) != part.size:
        raise ValueError(f"it has {part.size:,} bytes, and its array {size:,}")
    if by_columns and urls.is_url(part.location):
        raise DataError(f"{part.label} is in Fortran order; download it first")

    def in_turn(start: int) -> Iterator[Callable[[], Any]]:
        mapped = np.load(part.location, mmap_mode="r")
        return (partial(np.array, image) for image in mapped[start:])

    where = in_turn if by_columns else file.tell()
    return {"array": Items(partial(stacked, part, part.label, dtype, shape, where), Rows())}


def check_stack(label: str, shape: tuple[int, ...]) -> None:
    try:
        check_axes(shape[1:])
        if len(shape) == 3 and shape[2] <= 4:
            raise BadImage("it may be a line of one image in colour, which needs an axis for N")
    except BadImage as error:
        raise DataError(
            f"{label} has the shape {shape}, which is not plainly (N, H, W) or (N, H, W, C)",
            [Fault("each item:", str(error))],
            "Reshape it in Python, and give pipeprep.pack that array. It may be memory-mapped.",
        ) from None


def is_string_type(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "SV" and not dtype.names


def stacked(
    part: Part, label: str, dtype: np.dtype[Any], shape: tuple[int, ...], where: int | InTurn
) -> list[Item]:
    """`where` is the offset of an array that lies in one piece. It may be N byte strings too."""
    header = b""
    if not (len(shape) == 1 and is_string_type(dtype)):
        check_stack(label, shape)
        header = array_header(dtype, shape[1:])
    check_size(label, shape[0], 1)
    size = math.prod(shape[1:]) * dtype.itemsize
    if callable(where):
        return [Item(where, row, size) for row in range(shape[0])]
    access = AtOffsets(part, header)
    return [Item(access, where + row * size, size) for row in range(shape[0])]
