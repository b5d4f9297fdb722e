"""Where rows lie in their originals, and putting predictions back there."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import numpy as np

from pipeprep.imaging.nearest import restored
from pipeprep.model.arrays import Array, readable
from pipeprep.model.errors import StoreError, UsageError
from pipeprep.model.geometry import Geometry
from pipeprep.model.regions import all_of, chain_from, cutting, fitting, size_of
from pipeprep.model.schema import regions_in
from pipeprep.model.wording import counted
from pipeprep.reader.pixels.source import PixelSource


def originals(pixels: PixelSource, rows: Array) -> Array:
    names = np.empty(len(rows), object)
    for files, places, own_rows in pixels.origins(rows):
        names[places] = readable(files.stored.contents.labels.originals[own_rows])
    return names.astype(str)


def geometries(pixels: PixelSource, row: Array) -> list[Geometry]:
    """From a row's upright original to its region, and then through each step of packing."""
    ((files, _, own_row),) = pixels.origins(row[None])
    entry, (first, *later) = files.stored.contents.rows[own_row], files.stored.contents.steps
    ((height, width),) = entry[["source_height", "source_width"]].tolist()
    if not height:
        raise StoreError(
            "this row was packed or resized by a version that did not record its original's size",
            advice="Pack the originals again, under a new name.",
        )
    region = tuple(regions_in(entry)[0].tolist())
    cut = cutting(all_of((height, width)), region)
    return [cut, *chain_from(fitting(size_of(region), 1, first), later)]


def stitched(
    pixels: PixelSource, rows: Array, predictions: Iterable[Any]
) -> Iterator[tuple[str, Array]]:
    """An original is held from its first row to its last."""
    if isinstance(predictions, Sized) and len(predictions) != len(rows):
        raise _wrong_count(len(rows), f"{len(predictions):,}")
    # Joined stores may each have a file of one name.
    files = list(zip(originals(pixels, rows).tolist(), pixels.entries(rows)["source"], strict=True))
    to_come, begun = Counter(files), dict[Any, _Mean]()
    remaining = iter(predictions)
    for number, (row, file) in enumerate(zip(rows, files, strict=True)):
        if (given := next(remaining, None)) is None:
            raise _wrong_count(len(rows), f"{number:,}")
        cut, *chain = geometries(pixels, np.asarray(row))
        values = restored(np.asarray(given), chain)
        if file not in begun:
            begun[file] = _Mean(cut, values)
        begun[file].add(cut, values, restored(np.ones((1, 1), bool), chain))
        to_come[file] -= 1
        if not to_come[file]:
            yield file[0], begun.pop(file).values
    if next(remaining, None) is not None:
        raise _wrong_count(len(rows), "more")


def _wrong_count(rows: int, given: str) -> UsageError:
    return UsageError(f"stitch needs a prediction for each of {counted(rows, 'row')}, not {given}")


class _Mean:
    """A running mean, which leaves equal values exactly as they are."""

    def __init__(self, cut: Geometry, like: Array) -> None:
        dtype = np.float64 if like.dtype == np.float64 else np.float32
        self.values = np.zeros((*cut.source_size, *like.shape[2:]), dtype)
        self._counts = np.zeros(cut.source_size, np.uint16)

    def add(self, cut: Geometry, values: Array, covered: Array) -> None:
        left, top, right, bottom = map(int, cut.box)
        mean, counts = self.values[top:bottom, left:right], self._counts[top:bottom, left:right]
        if values.shape != mean.shape:
            raise UsageError("the predictions for one original differ in their last axis")
        counts += covered
        weights = covered / np.maximum(counts, 1, dtype=mean.dtype)
        mean += (values - mean) * (weights if mean.ndim == 2 else weights[..., None])
