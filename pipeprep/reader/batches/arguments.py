"""Checks of the adapters' arguments, so that none is taken for what it is not."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from pipeprep.model import limits
from pipeprep.model.errors import UsageError
from pipeprep.model.geometry import Size


def is_flag(value: Any) -> bool:
    return isinstance(value, int | np.integer | np.bool_) and value in (0, 1)


def check_flag(name: str, value: Any) -> bool:
    if value is not None and not is_flag(value):
        raise UsageError(f"{name} is True or False, not {value!r}")
    return bool(value)


def check_whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise UsageError(f"{name} must be a whole number from {least}, not {value!r}")
    return int(value)


def check_size(size: Any, stored: Size | None) -> Size:
    """The height and width of a batch's images. `stored` is that of the rows, if they share one."""
    if size is None:
        if stored is None:
            raise UsageError(
                "this store's rows have their own shapes, so a batch of them needs size=",
                advice='size=224 takes the centre of each, or with augment="crop" a random part.',
            )
        return stored
    sides = size if isinstance(size, tuple | list) and len(size) == 2 else (size, size)
    height, width = (check_whole("size, or each of its two sides,", side, 1) for side in sides)
    if max(height, width) > limits.OUTPUT_SIDE:
        raise UsageError(f"size must be at most {limits.OUTPUT_SIDE} a side, not {size!r}")
    return height, width


def check_transform(transform: Any) -> Any:
    if transform is not None and not callable(transform):
        raise UsageError(f"transform is one function, not {transform!r}")
    return transform


def check_ranks(rank: Any, world_size: Any) -> tuple[int, int]:
    if rank is None and world_size is None:
        return 0, 1
    if rank is None or world_size is None:
        raise UsageError("rank and world_size go together")
    if check_whole("rank", rank, 0) >= check_whole("world_size", world_size, 1):
        raise UsageError(f"rank must be from 0 to {world_size - 1}, not {rank}")
    return int(rank), int(world_size)


def check_columns(columns: Any, fill: Any) -> list[str]:
    """The names of the columns. Each must keep its place among the features, so a set won't do."""
    names: list[Any]
    if columns is None:
        names = []
    elif isinstance(columns, Iterable) and not isinstance(columns, str | set | frozenset | Mapping):
        names = list(columns)
    else:
        names = [columns]
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"columns is a name or a list of names, not {columns!r}")
    fillers = fill.values() if isinstance(fill, Mapping) else [fill]
    if not all(filler is None or isinstance(filler, Real) for filler in fillers):
        raise UsageError(f"fill is a number, or a dict of one for each column, not {fill!r}")
    return names
