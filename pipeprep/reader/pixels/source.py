"""Where a Store's pixels come from.

Stores and feeds reach rows only through a `PixelSource`: `StoredPixels` decodes them from a store's
files, `CachedPixels` keeps them in memory, and `JoinedPixels` puts several sources end to end. Rows
of one shape can be read straight into a batch (`read_into`), and any rows one at a time
(`one_by_one`).
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import StoreError
from pipeprep.model.schema import Field
from pipeprep.model.wording import byte_size
from pipeprep.reader.pixels.mapped import MappedFiles
from pipeprep.store.formats.contract import Stored
from pipeprep.system.memory import physical_memory


class LeastDetail(NamedTuple):
    """How little of each row will do. A source gives less than the whole only if that is faster."""

    steps: Array  # how many of the row's pixels become one of the output's, at least
    exact: bool  # whether other readers must give the same values, as for a centre crop

    def of(self, places: Array | slice) -> "LeastDetail":
        return LeastDetail(self.steps[places], self.exact)


class RowPixels(NamedTuple):
    """One row. Its pixels may be shared, and must not be changed."""

    pixels: Array  # (H, W, C), contiguous
    shrink: int = 1  # each pixel stands for a square of this side; the last ones may overhang


class PixelSource(ABC):
    """Every method is safe from any thread. `rows` are always those of the whole store."""

    decodes: bool  # whether reading a row is more than a copy
    count: int  # of the rows of the whole store
    row_bytes: int  # of a decoded row; the mean, where rows have their own shapes
    payload_bytes: float  # the mean length of a row on disk
    total_bytes: int  # of all the rows on disk

    def __init__(self, files: tuple[MappedFiles, ...], field: Field) -> None:
        self.files, self.field = files, field
        self.shape, self.dtype = field.shape, np.dtype(field.dtype)

    @abstractmethod
    def other_field(self, name: str) -> "PixelSource":
        """Another field of the same rows."""

    @abstractmethod
    def origins(self, rows: Array) -> list[tuple[Stored, Array, Array]]:
        """Each store that holds some of these rows, their places in `rows`, and its own numbers."""

    @abstractmethod
    def entries(self, rows: Array) -> Array:
        """The index entry of each row."""

    @abstractmethod
    def read_into(self, out: Array, rows: Array) -> None:
        """Fill the contiguous (B, H, W, C) `out` with these rows, which are all of that shape."""

    @abstractmethod
    def one_by_one(self, rows: Array, needs: LeastDetail | None = None) -> Iterator[RowPixels]:
        """Each row in turn. With `needs` it may come shrunk."""

    @abstractmethod
    def on_disk(self, rows: Array) -> list[tuple[MappedFiles, Array, Array]]:
        """Those not kept in memory: each store's files, their places in `rows`, and its numbers."""

    def read_to_places(self, out: Array, places: Array, rows: Array) -> None:
        """As `read_into`, but filling only `out[places]`."""
        images = np.empty((len(rows), *out.shape[1:]), self.dtype)
        self.read_into(images, rows)
        out[places] = images

    def sizes(self, rows: Array) -> Array:
        """(B, 2): the height and width of each row."""
        if self.field.size:
            return np.tile(np.array(self.field.size, np.int64), (len(rows), 1))
        entries = self.entries(rows)
        return np.column_stack([entries["height"], entries["width"]]).astype(np.int64)

    def read(self, rows: Array) -> Array | list[Array]:
        """New arrays: one (B, H, W, C), or a list where rows have their own shapes."""
        if self.field.size is None:
            return [row.pixels.copy() for row in self.one_by_one(rows)]
        images = np.empty((len(rows), *self.field.size, self.field.depth), self.dtype)
        if len(rows):
            self.read_into(images, rows)
        return images

    def check_fits(self, count: int) -> None:
        if (size := count * self.row_bytes) > physical_memory():
            raise StoreError(
                f"{count:,} images take {byte_size(size)} decoded, and this machine has "
                f"{byte_size(physical_memory())} of memory",
                advice="Read them in batches, without a cache.",
            )
