"""A multi-label target that would be too large as an array of zeros and ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeprep.model.arrays import Array


@dataclass(frozen=True)
class MultiHot:
    """Row `i` has the classes `indices[starts[i]:starts[i + 1]]`, in rising order.

    Indexing it, or `np.asarray`, gives float32 zeros and ones as an array would.
    """

    indices: Array
    starts: Array
    width: int
    ndim = 2
    dtype = np.dtype(np.float32)

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def owners(self) -> Array:
        """The row that each of `indices` belongs to."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def take(self, rows: Array) -> "MultiHot":
        firsts = self.starts[:-1][rows]
        counts = self.starts[1:][rows] - firsts
        starts = np.concatenate([[0], np.cumsum(counts)])
        positions = np.arange(starts[-1]) + np.repeat(firsts - starts[:-1], counts)
        return MultiHot(self.indices[positions], starts, self.width)

    def __getitem__(self, rows: int | Array) -> Array:
        return np.asarray(self.take(np.reshape(rows, -1))).reshape(*np.shape(rows), self.width)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        dense = np.zeros(self.shape, dtype or self.dtype)
        dense[self.owners, self.indices] = 1
        return dense
