"""`pipeprep.open`, `pipeprep.concat`, and the Store that they return.

A Store is a view: a source of pixels, the numbers of some of its rows, and their labels. Every way
to make another view changes the numbers or the labels, and shares the pixels.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from pipeprep.config.option import Location, View
from pipeprep.imaging.pixels import full_scale
from pipeprep.model.arrays import Array, checksum, readable, text_array
from pipeprep.model.errors import UsageError
from pipeprep.model.labels import FOLD, Labels, named_column
from pipeprep.model.masks import MASK
from pipeprep.model.recipe import Recipe
from pipeprep.model.schema import IMAGE
from pipeprep.model.wording import counted, dimensions
from pipeprep.reader.cached_pixels import CachedPixels
from pipeprep.reader.given_labels import with_columns, with_targets
from pipeprep.reader.given_rows import for_each_row, places_of
from pipeprep.reader.joined_labels import join_labels
from pipeprep.reader.joined_pixels import join_pixels
from pipeprep.reader.mapped import MappedFiles
from pipeprep.reader.masks import Masks, restore
from pipeprep.reader.metadata import Table, as_frame, frozen, rows_with
from pipeprep.reader.pixel_source import PixelSource
from pipeprep.reader.prefetch import default_threads, prefetched
from pipeprep.reader.stats import channel_sums, mean_and_std
from pipeprep.reader.stored_pixels import StoredPixels
from pipeprep.store.fetch import local_store
from pipeprep.store.formats.contract import Stored
from pipeprep.store.opening import open_whole

_BLOCK_BYTES = 1 << 22

# Draws a store in a notebook. It is pickled with the store, so it cannot be a lambda.
Html = Callable[["Store"], str] | None


def open(path: Location, html: Html = None) -> "Store":
    """Open a store of any format, from a path or a URL. Raises StoreError if it is not whole."""
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"a store is opened from a path or a URL, not {type(path).__name__}")
    stored = open_whole(local_store(os.path.expanduser(path)).absolute())
    return Store(StoredPixels(MappedFiles(stored), IMAGE), np.arange(len(stored.contents)), html)


def concat(stores: Iterable["Store"]) -> "Store":
    """A view of the rows of each store in turn. Raises UsageError if they cannot be joined."""
    is_list = isinstance(stores, Iterable) and not isinstance(stores, Store)
    views = list(stores) if is_list else []
    if not views or not all(isinstance(view, Store) for view in views):
        raise UsageError("concat takes a list of one or more open stores, as in concat([a, b])")
    pixels, rows = join_pixels([(view.pixels, view.rows) for view in views])
    labels = join_labels([view.labels for view in views], [view.name for view in views])
    joined = Store(pixels, rows, views[0]._html, labels, any(view.relabelled for view in views))
    _ = joined.masks  # Masks that cannot be joined are refused now, and not in mid-training.
    return joined


class Store:
    """Images and their labels, or a view of some of them.

    `store[7]` is an (H, W, C) array; a slice, a list of indices or a mask gives (B, H, W, C),
    or a list of arrays where rows have their own shapes. The arrays are the caller's own.
    A damaged image raises StoreError when it is first read.
    """

    def __init__(
        self,
        pixels: PixelSource,
        rows: Array,
        html: Html,
        labels: Labels | None = None,  # of these rows; None for those that are stored
        relabelled: bool = False,  # whether `with_targets` has had a say
    ) -> None:
        self.pixels, self.rows, self._html = pixels, rows, html
        self._own_labels, self.relabelled = labels, relabelled

    def _through(self, pixels: PixelSource) -> "Store":
        return Store(pixels, self.rows, self._html, self._own_labels, self.relabelled)

    def close(self) -> None:
        """Let go of the files, which a store shares with all its views and their Loaders.

        Reading an image from any of them then raises StoreError. Labels stay readable, and so do
        images already decoded by `load()` or a cache.
        """
        for files in self.pixels.files:
            files.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        rows = np.asarray(self.rows[_checked(index)])
        images = self.pixels.read(rows.reshape(-1))
        if not isinstance(images, list):
            return images.reshape(*rows.shape, *images.shape[1:])
        if rows.ndim > 1:
            raise IndexError("rows of their own shapes take one index, or a flat list of them")
        return images if rows.ndim else images[0]

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    @property
    def all_stored(self) -> list[Stored]:
        """The stores on disk that this view draws on."""
        return [files.stored for files in self.pixels.files]

    @property
    def stored(self) -> Stored:
        """The one store on disk. A concatenation of several has `all_stored` and `stored_at`."""
        first, *others = self.all_stored
        if others:
            raise UsageError(f"this needs a view of one store, and {self.name} joins several")
        return first

    def stored_at(self, index: int) -> Stored:
        """The store on disk that holds this row."""
        return self.pixels.origins(self.rows[[index]])[0][0]

    @property
    def path(self) -> Path:
        """Of a concatenation, the first store's."""
        return self.all_stored[0].path

    def __fspath__(self) -> str:
        """So that an open store can be given wherever its path can."""
        if self._own_labels is not None or not self._is_whole:
            raise UsageError(f"this needs a whole store, not a view of {self.name}; give view.path")
        return str(self.path)

    def on_disk(self) -> View:
        """These rows, for `pack` to read from the store's own file."""
        if self._own_labels is not None or self.pixels.field.name != IMAGE:
            raise UsageError(
                f"this view of {self.name} has labels or pixels that no one store holds",
                advice="Give a store, or what subset, select or split made of it. For other "
                "labels, give pack a DataFrame as labels=.",
            )
        if not 0 < len(np.unique(self.rows)) == len(self):
            raise UsageError(f"this view of {self.name} has no rows, or has some more than once")
        return View(str(self.path), tuple(self.ids.tolist()))

    @property
    def name(self) -> str:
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
        return self.pixels.shape

    @cached_property
    def source_sizes(self) -> Array:
        """(N, 2): the height and width of each upright original, or 0 where none was recorded."""
        entries = self.pixels.entries(self.rows)
        sizes = np.column_stack([entries["source_height"], entries["source_width"]])
        return frozen(sizes.astype(np.int64))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.pixels.dtype

    @property
    def recipe(self) -> Recipe:
        """Of a concatenation, the first store's."""
        return self.all_stored[0].contents.recipe

    @cached_property
    def labels(self) -> Labels:
        if self._own_labels is not None:
            return self._own_labels
        labels = self.stored.contents.labels
        return labels if self._is_whole else labels.take(self.rows)

    @property
    def _is_whole(self) -> bool:
        return np.array_equal(self.rows, np.arange(self.pixels.count))

    @cached_property
    def ids(self) -> Array:
        return frozen(readable(self.labels.ids))

    @cached_property
    def targets(self) -> Array | None:
        """int64 (N,) for classes, float32 (N,) or (N, K) otherwise; None without a target."""
        return None if self.labels.targets is None else frozen(np.asarray(self.labels.targets))

    @cached_property
    def classes(self) -> list[str] | None:
        """`classes[t]` names the target `t`, or position `t` of a row of several."""
        target = self.labels.target
        return list(target.classes) if target and target.classes else None

    @cached_property
    def table(self) -> Table:
        return Table.of(self.labels)

    def to_pandas(self) -> Any:
        """A DataFrame of `id`, `target` (as in `targets`) and every column, with blanks missing."""
        return as_frame(self.labels)

    def subset(self, indices_or_mask: Any) -> "Store":
        """A view of these rows. No pixel is copied, here or in any other view."""
        index, labels = _checked(indices_or_mask), self._own_labels
        if hasattr(indices_or_mask, "iloc") and index.dtype == bool:
            index = for_each_row(indices_or_mask, self.labels.ids, "subset")
        if labels is not None:
            labels = labels.take(np.arange(len(self))[index].reshape(-1))
        return Store(self.pixels, self.rows[index].reshape(-1), self._html, labels, self.relabelled)

    def select(self, ids: Iterable[str | int] | str) -> "Store":
        """A view of the rows with these ids, in this order. Each must name exactly one row."""
        wanted = ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]
        return self.subset(
            places_of(text_array(list(map(str, wanted))), self.labels.ids, self.name)
        )

    @cached_property
    def masks(self) -> Masks | None:
        """`masks[i]` is row i's (H, W) mask, or its (H, W, K) planes. None without masks."""
        if MASK not in self.fields:
            return None
        rows = self.field(MASK)
        return Masks(rows, rows.pixels.field, self.all_stored)

    def restore(self, index: int, mask: Any) -> Array:
        """A mask of the whole of this row, of any size, put back on the upright original.

        Padding is cut off, and what a crop left out is 0. Values are never blended.
        """
        return restore(mask, self.pixels, np.asarray(self.rows[index]))

    def split(self, fold: Any = 0, column: str = FOLD) -> tuple["Store", "Store"]:
        """(training, validation) views: validation has the rows whose `column` holds `fold`."""
        if column == FOLD and self.labels.folds is None:
            raise UsageError(
                f"{self.path} has no fold column; pack it again with --folds 5, or give column="
            )
        name = named_column(str(column), self.labels.columns, "split")
        held_out = rows_with(fold, self.labels.columns[name], str(column))
        return self.subset(~held_out), self.subset(held_out)

    def with_targets(self, targets: Any, classes: Sequence[str] | None = None) -> "Store":
        """A view with other targets, one for each row, or with None, without any.

        Integers are class numbers, and text is class names. Floats are real values or soft labels,
        (N,) or (N, K). The store's classes are kept, unless `classes` names others.
        """
        labels = with_targets(self.labels, targets, classes)
        return Store(self.pixels, self.rows, self._html, labels, relabelled=True)

    def with_columns(self, /, **columns: Any) -> "Store":
        """A view with these columns added or replaced: a value for each row, or one for all."""
        labels = with_columns(self.labels, columns)
        return Store(self.pixels, self.rows, self._html, labels, self.relabelled)

    def field(self, name: str) -> "Store":
        """A view of these rows that gives another of their fields in place of the image."""
        return self._through(self.pixels.other_field(name))

    def rows_checksum(self) -> str:
        """Tells this view from one of other rows. It does not change with `load` or a pickle."""
        numbers, owners = np.empty((2, len(self)), np.int64)
        for stored, places, rows in self.pixels.origins(self.rows):
            numbers[places], owners[places] = rows, int(stored.manifest["checksum"][:15], 16)
        return checksum(numbers + owners if (owners != owners[:1]).any() else numbers)

    def stats(self) -> tuple[Array, Array]:
        """(mean, std) of each channel on 0-1, over every pixel of exactly this view's rows."""
        mean, std = self._stats
        return mean.copy(), std.copy()

    @cached_property
    def _stats(self) -> tuple[Array, Array]:
        if not len(self):
            raise UsageError("an empty view has no mean")
        sums = self._in_blocks(lambda start, stop: channel_sums(self[start:stop]), len(self))
        count = int(self.pixels.sizes(self.rows).prod(axis=1).sum())
        return mean_and_std(sums, count, full_scale(self.dtype))

    def load(self) -> "Store":
        """The same view, decoded into RAM with its masks."""
        cached = self._cached()
        if self.masks is not None and self.pixels.field.name != MASK:
            cached.other_fields[MASK] = self.field(MASK)._cached()
        return self._through(cached)

    def _cached(self) -> CachedPixels:
        cached = CachedPixels(self.pixels, self.rows)
        self._in_blocks(cached.fill, len(cached.rows))
        return cached

    def _in_blocks(self, action: Callable[[int, int], Any], count: int) -> list[Any]:
        step = max(1, _BLOCK_BYTES // self.pixels.row_bytes)
        threads = default_threads() if count > step else 0
        return list(
            prefetched(lambda start: action(start, start + step), range(0, count, step), threads)
        )

    def prepare(self, image: Any, transform: Any = None, decode: Any = None) -> Array:
        """A new image, exactly as this store would hold it.

        `image` is a path or a file's bytes; for a --channels store, one for each channel in order.
        A store made with a transform or with --decode must be given it again.
        """
        from pipeprep.reader.prepare import prepare  # Reading alone has no need of the decoders.

        return prepare(self.all_stored, self.pixels.field, image, transform, decode)

    def __reduce__(self) -> tuple[Any, ...]:
        rows = None if self._is_whole else self.rows
        return _unpickled, (self.pixels, rows, self._html, self._own_labels, self.relabelled)

    def __repr__(self) -> str:
        shape = dimensions(self.image_shape)
        return f"<Store {self.name}: {counted(len(self), 'image')} of {shape} {self.dtype}>"

    def _repr_html_(self) -> str | None:
        return self._html(self) if self._html else None


def _unpickled(pixels: PixelSource, rows: Array | None, *others: Any) -> Store:
    return Store(pixels, np.arange(pixels.count) if rows is None else rows, *others)


def _checked(index: Any) -> Any:
    if isinstance(index, tuple):
        raise IndexError("a store takes one index; for several images give a list")
    if isinstance(index, str):
        raise IndexError(f"a store takes positions; for an id, use store[store.ids == {index!r}]")
    if isinstance(index, slice):
        return index
    index = np.asarray(index)
    return index if index.size else index.astype(np.int64)
