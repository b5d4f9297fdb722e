"""Where a Store's pixels come from.

Stores and feeds reach rows only through a `PixelSource`: `StoredPixels` decodes them from a store's
files, `CachedPixels` keeps them in memory, and `JoinedPixels` puts several sources end to end. Rows
can be read straight into a batch (`read_into`), or one at a time (`one_by_one`).
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import StoreError
from pipeprep.model.schema import INDEX_ENTRY, Field
from pipeprep.model.wording import byte_size
from pipeprep.reader.pixels.mapped import MappedFiles
from pipeprep.system.memory import physical_memory

# A store with some of the wanted rows, their places among those, and its own numbers for them.
Origin = tuple[MappedFiles, Array, Array]
# Copying a row of less than this a second time is quicker than a step of Python for it.
_SMALL_ROW_BYTES = 16_000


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


class Pictures(ABC):
    """What the stages need of a source."""

    @abstractmethod
    def sizes(self, rows: Array) -> Array:
        """(B, 2): the height and width of each row."""

    @abstractmethod
    def read_into(self, out: Array | list[Array], rows: Array) -> None:
        """Fill a contiguous (B, H, W, C) array with these rows, or an array for each of them."""

    @abstractmethod
    def one_by_one(self, rows: Array, needs: LeastDetail | None = None) -> Iterator[RowPixels]:
        """Each row in turn. With `needs` it may come shrunk."""


class PixelSource(Pictures):
    """Every method is safe from any thread. `rows` are always those of the whole store."""

    decodes: bool  # whether reading a row is more than a copy
    row_bytes: int  # of a decoded row; the mean, where rows have their own shapes

    def __init__(self, files: Iterable[MappedFiles], field: Field, count: int, size: int) -> None:
        """The whole store has `count` rows, which take `size` bytes on disk."""
        self.files, self.field, self.dtype = tuple(files), field, np.dtype(field.dtype)
        self.count, self.total_bytes, self.payload_bytes = count, size, size / count

    @abstractmethod
    def other_field(self, name: str) -> "PixelSource":
        """Another field of the same rows."""

    @abstractmethod
    def origins(self, rows: Array, unread: bool = False) -> list[Origin]:
        """Where these rows are stored. With `unread`, only those that are not kept in memory."""

    def entries(self, rows: Array) -> Array:
        """The index entry of each row."""
        found = np.empty(np.size(rows), INDEX_ENTRY)
        for files, places, numbers in self.origins(np.ravel(rows)):
            found[places] = files.entries[files.cells(self.field.name, numbers)]
        return found.reshape(np.shape(rows))

    def read_to_places(self, out: Array | list[Array], places: Array, rows: Array) -> None:
        """As `read_into`, but filling only `out[places]`. The places rise."""
        if len(places) == len(out):
            self.read_into(out, rows)
        elif isinstance(out, list) or self.row_bytes >= _SMALL_ROW_BYTES:
            self.read_into([out[place] for place in places.tolist()], rows)
        else:
            out[places] = self.read(rows)

    def sizes(self, rows: Array) -> Array:
        if self.field.size:
            return np.tile(np.array(self.field.size, np.int64), (len(rows), 1))
        entries = self.entries(rows)
        return np.column_stack([entries["height"], entries["width"]]).astype(np.int64)

    def read(self, rows: Array) -> Array | list[Array]:
        """New arrays: one (B, H, W, C), or a list where rows have their own shapes."""
        images: Array | list[Array]
        depth = self.field.depth
        if self.field.size:
            images = np.empty((len(rows), *self.field.size, depth), self.dtype)
        else:
            images = [np.empty((*size, depth), self.dtype) for size in self.sizes(rows).tolist()]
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
