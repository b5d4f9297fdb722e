"""Run-length masks as competitions write them: `start length` pairs, counted from 1.

In *relative* runs, each start counts from the end of the run before, and the first from 0.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, UsageError
from pipeprep.model.geometry import Size

_EMPTY = ("", "-1", "nan")
_NUMBERS = re.compile(r"[0-9\s]*")
_CELLS_JUDGED = 500
_IF_RELATIVE = "add --rle-relative if each start counts from the end of the run before"
_LIST_MARKS = str.maketrans("[],", "   ")


def to_rle(mask: Any, order: str, relative: bool) -> str:
    if order not in ("columns", "rows"):
        raise UsageError(f'order is "columns" (down them) or "rows" (along them), not {order!r}')
    values = np.asarray(mask)
    if values.ndim < 2 or values.shape[2:] not in ((), (1,)):
        raise UsageError(
            f"to_rle takes one (H, W) mask, not {values.shape}; give it a plane at a time"
        )
    flat = values.ravel("F" if order == "columns" else "C")
    inside = flat != 0
    # The bytes of Pillow's booleans are 255, which NumPy may take for another value than True.
    marks = (inside if flat.dtype == bool else flat)[inside]
    if (marks != marks[:1]).any() or (flat.dtype.kind == "f" and (marks % 1).any()):
        raise UsageError(
            "run lengths say only yes or no, and this mask has other values",
            advice="Give it a comparison, such as mask == 2 or probabilities > 0.5.",
        )
    edges = np.flatnonzero(np.diff(inside, prepend=False, append=False))
    runs = np.diff(edges, prepend=0)
    if not relative:
        runs[::2] = edges[::2] + 1
    return " ".join(map(str, runs.tolist()))


def from_rle(cells: Iterable[str], size: Size, order: str, relative: bool) -> Array:
    """An (H, W) array that is 1 where any of the cells has a run. Raises BadImage."""
    height, width = size
    flat = np.zeros(height * width, np.uint8)
    for cell in cells:
        edges = _edges(cell, size, relative)
        if len(edges):
            lengths = np.diff(edges)
            is_run = np.arange(len(lengths)) % 2 == 0
            flat[edges[0] : edges[-1]] |= np.repeat(is_run, lengths)
    return flat.reshape(size, order="F" if order == "columns" else "C")


def has_runs(cell: str) -> bool:
    """Whether it marks any pixel, or would if it were not faulty."""
    words = cell.translate(_LIST_MARKS).split()
    return cell.strip().lower() not in _EMPTY and bool(words) and set(words[1::2]) != {"0"}


def disorder(cells: Iterable[str]) -> tuple[bool, int]:
    """Whether the starts often go back, as relative ones do, and in how many cells runs overlap."""
    steps, faulty = [], 0
    for cell in islice(filter(has_runs, cells), _CELLS_JUDGED):
        with suppress(BadImage):
            starts, lengths = _pairs(cell).T
            steps += np.diff(starts).tolist()
            order = np.argsort(starts)
            faulty += bool((np.diff(starts[order]) < lengths[order][:-1]).any())
    return 4 * sum(step <= 0 for step in steps) > len(steps), faulty


def too_long_if_relative(cell: str, size: Size) -> bool:
    return bool(_pairs(cell).sum() > size[0] * size[1])


def _pairs(cell: str) -> Array:
    text = "" if cell.strip().lower() in _EMPTY else cell.translate(_LIST_MARKS)
    words = text.split()
    if len(words) % 2 or not _NUMBERS.fullmatch(text):
        raise BadImage(f"its runs are not pairs of a start and a length: {cell[:40]!r}")
    # As floats, numbers of any length can be compared with the image's size.
    return np.array(words, float).reshape(-1, 2)


def _edges(cell: str, size: Size, relative: bool) -> Array:
    """Where each run starts and ends, counted from 0, in rising order."""
    pairs = _pairs(cell)
    if relative:
        pairs[:, 0] = np.cumsum(pairs)[::2] + 1
    pairs = pairs[pairs[:, 1] > 0]
    starts, lengths = pairs[np.argsort(pairs[:, 0])].T
    ends = starts - 1 + lengths
    if (starts == 0).any():
        raise BadImage(
            "a run starts at 0, but pixels are counted from 1; add 1 to every start, or "
            + _IF_RELATIVE
        )
    if (ends > size[0] * size[1]).any():
        raise BadImage(
            f"a run goes past the end, to pixel {ends.max():,.0f} of {size[0]}x{size[1]}; use the "
            "images that the runs were made for" + ", or leave out --rle-relative" * relative
        )
    if (starts[1:] <= ends[:-1]).any():
        raise BadImage(f"its runs overlap; correct them, or {_IF_RELATIVE}")
    return np.column_stack([starts - 1, ends]).astype(np.int64).ravel()
