"""The half of a Store that knows no labels: some rows of a source of pixels."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from pipeprep.imaging.pixels import full_scale
from pipeprep.model.arrays import Array, checksum
from pipeprep.model.errors import StoreError, UsageError
from pipeprep.model.geometry import Geometry, geometry_for
from pipeprep.model.recipe import Recipe
from pipeprep.model.wording import shortened
from pipeprep.reader.batches.prefetch import default_threads, prefetched
from pipeprep.reader.pixels.cached import CachedPixels
from pipeprep.reader.pixels.fetching import Fetcher
from pipeprep.reader.pixels.source import PixelSource
from pipeprep.reader.views.stats import channel_sums, mean_and_std
from pipeprep.reader.views.table import frozen
from pipeprep.store.formats.contract import Stored

_BLOCK_BYTES = 1 << 22


class ImageRows:
    """`rows` are numbers in `pixels`, in any order, and may repeat."""

    def __init__(self, pixels: PixelSource, rows: Array) -> None:
        self.pixels, self.rows = pixels, rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        rows = np.asarray(self.rows[checked_index(index)])
        self.pixels.check_fits(rows.size)
        self._fetcher.fetch(rows.reshape(-1))
        images = self.pixels.read(rows.reshape(-1))
        if not isinstance(images, list):
            return images.reshape(*rows.shape, *images.shape[1:])
        if rows.ndim > 1:
            raise IndexError("rows of their own shapes take one index, or a flat list of them")
        return images if rows.ndim else images[0]

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, self._fetcher.in_turn(self.rows, range(len(self))))

    @cached_property
    def _fetcher(self) -> Fetcher:
        return Fetcher([self.pixels])

    @property
    def all_stored(self) -> list[Stored]:
        """The stores on disk that this view draws on."""
        return [files.stored for files in self.pixels.files]

    @property
    def stored(self) -> Stored:
        """The one store on disk. A concatenation of several has only `all_stored`."""
        first, *others = self.all_stored
        if others:
            raise UsageError(f"this needs a view of one store, and {self.name} joins several")
        return first

    @property
    def path(self) -> Path:
        """Where the store is. Of a concatenation, the first store."""
        return self.all_stored[0].path

    def close(self) -> None:
        """Let go of the files, which a store shares with all its views and their Loaders.

            with pipeprep.open("train.h5") as store:  # closes it at the end
                first = store[0]

        Reading an image from any of them then raises StoreError. Labels stay readable, and so do
        images already decoded by `load()` or a cache.
        """
        for files in self.pixels.files:
            files.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def name(self) -> str:
        """The store's file name. Of a concatenation, all of them."""
        return " + ".join(stored.path.name for stored in self.all_stored)

    @property
    def fields(self) -> list[str]:
        """The names that `field` takes."""
        first, *others = ([one.name for one in s.contents.schema] for s in self.all_stored)
        return [name for name in first if all(name in names for names in others)]

    @property
    def shape(self) -> tuple[int, int | None, int | None, int]:
        """(N, H, W, C). H and W are None where rows have their own shapes."""
        return (len(self), *self.image_shape)

    @property
    def image_shape(self) -> tuple[int | None, int | None, int]:
        """(H, W, C), as in `shape`."""
        return self.pixels.shape

    @cached_property
    def source_sizes(self) -> Array:
        """(N, 2): the height and width of each upright original, or 0 where none was recorded."""
        entries = self.pixels.entries(self.rows)
        sizes = np.column_stack([entries["source_height"], entries["source_width"]])
        return frozen(sizes.astype(np.int64))

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the images' values."""
        return self.pixels.dtype

    @property
    def recipe(self) -> Recipe:
        """The pixel options that it was packed with. Of a concatenation, those of the first."""
        return self.all_stored[0].contents.recipe

    @property
    def _is_whole(self) -> bool:
        return np.array_equal(self.rows, np.arange(self.pixels.count))

    def rows_checksum(self) -> str:
        """Tells this view from one of other rows. It does not change with `load` or a pickle."""
        numbers, owners = np.empty((2, len(self)), np.int64)
        for stored, places, rows in self.pixels.origins(self.rows):
            numbers[places], owners[places] = rows, int(stored.manifest["checksum"][:15], 16)
        return checksum(numbers + owners if (owners != owners[:1]).any() else numbers)

    def stats(self) -> tuple[Array, Array]:
        """(mean, std) of each channel on 0-1, over every pixel of exactly this view's rows.

            loader = Loader(train, 64, normalize=train.stats())

        The first call reads every image.
        """
        mean, std = self._stats
        return mean.copy(), std.copy()

    @cached_property
    def _stats(self) -> tuple[Array, Array]:
        if not len(self):
            raise UsageError("an empty view has no mean")
        rows, read = self.rows, self.pixels.read
        sums = self._in_blocks(lambda start, stop: channel_sums(read(rows[start:stop])), rows)
        count = int(self.pixels.sizes(self.rows).prod(axis=1).sum())
        return mean_and_std(sums, count, full_scale(self.dtype))

    def _geometries(self, row: Array) -> list[Geometry]:
        """What each step of packing did to the upright original of one row of `pixels`."""
        ((stored, _, (own_row,)),) = self.pixels.origins(row[None])
        size = stored.contents.rows[["source_height", "source_width"]][own_row].tolist()
        if not all(size):
            raise StoreError(
                "this row was packed or resized by a version that did not record its original's "
                "size",
                advice="Pack the originals again, under a new name.",
            )
        geometries = []
        for step in stored.contents.steps:
            geometries.append(geometry_for(size, 1, step.size, step.fit))
            size = geometries[-1].canvas_size
        return geometries

    def prepare(self, image: Any, transform: Any = None, decode: Any = None) -> Array:
        """A new image, exactly as this store would hold it.

            image = store.prepare("jpeg/test/ISIC_100.jpg")

        Arguments:
            image: A path or a file's bytes; for a --channels store, one for each channel in order.
            transform: The transform that the store was packed with, if any.
            decode: The --decode function that it was packed with, if any.
        """
        from pipeprep.reader.views.prepare import (
            prepare,  # Reading alone has no need of the decoders.
        )

        return prepare(self.all_stored, self.pixels.field, image, transform, decode)

    def _cached(self) -> CachedPixels:
        cached = CachedPixels(self.pixels, self.rows)
        self._in_blocks(cached.fill, cached.rows)
        return cached

    def _in_blocks(self, action: Callable[[int, int], Any], rows: Array) -> list[Any]:
        """`action` gets each block's start and stop among `rows`."""
        step = max(1, _BLOCK_BYTES // self.pixels.row_bytes)
        threads = default_threads() if len(rows) > step else 0
        with closing(self._fetcher.in_turn(rows, range(0, len(rows), step))) as starts:
            return list(prefetched(lambda start: action(start, start + step), starts, threads))


def checked_index(index: Any) -> Any:
    if isinstance(index, tuple):
        raise IndexError("a store takes one index; for several images give a list")
    if isinstance(index, str):
        shown = shortened(repr(index))
        raise IndexError(f"a store takes positions; for an id, use store[store.ids == {shown}]")
    if isinstance(index, slice):
        return index
    index = np.asarray(index)
    return index if index.size else index.astype(np.int64)
