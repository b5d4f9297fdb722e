"""Images that are in no store, for the stages to read as they read a store's rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.reader.pixels.source import LeastDetail, Pictures, RowPixels
from pipeprep.reader.pixels.stored import needed_of_jpegs


class GivenPixels(Pictures):
    def __init__(self, images: Sequence[Array], jpegs: Sequence[bytes] = ()) -> None:
        """`jpegs` are the files of the (H, W, C) `images`, if a store would hold them so."""
        self._images, self._jpegs = images, jpegs

    def sizes(self, rows: Array) -> Array:
        return np.array([self._images[row].shape[:2] for row in rows])

    def read_into(self, out: Array | list[Array], rows: Array) -> None:
        for one, row in zip(out, rows, strict=True):
            one[:] = self._images[row]

    def one_by_one(self, rows: Array, needs: LeastDetail | None = None) -> Iterator[RowPixels]:
        if needs and self._jpegs:
            files, depth = [self._jpegs[row] for row in rows], self._images[0].shape[2]
            return needed_of_jpegs(files, self.sizes(rows), depth, needs)
        return (RowPixels(np.ascontiguousarray(self._images[row])) for row in rows)
