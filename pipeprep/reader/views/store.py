"""`pipeprep.open`, `pipeprep.concat`, and the Store that they return.

A Store is a view: a source of pixels, the numbers of some of its rows, and their labels. Every way
to make another view changes the numbers or the labels, and shares the pixels. The numbers
of a view of stacks are (N, S), and those of any other (N,).
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from pipeprep.config.for_python import for_python, methods_for_python
from pipeprep.config.option import Location, View
from pipeprep.fields import kind_of
from pipeprep.fields.boxes.kind import Boxes, BoxKind
from pipeprep.fields.mask.kind import Mask, Masks
from pipeprep.fields.mask.rules import MASK
from pipeprep.imaging.pixels import full_scale
from pipeprep.model.arrays import Array, checksum, readable, text_array
from pipeprep.model.errors import UsageError
from pipeprep.model.geometry import Geometry
from pipeprep.model.labels import FOLD, Labels, named_column
from pipeprep.model.recipe import Recipe
from pipeprep.model.schema import IMAGE, regions_in
from pipeprep.model.wording import counted, dimensions, shortened
from pipeprep.reader.batches.prefetch import default_threads, prefetched
from pipeprep.reader.pixels.cached import CachedPixels
from pipeprep.reader.pixels.fetching import Fetcher
from pipeprep.reader.pixels.joined import join_pixels
from pipeprep.reader.pixels.mapped import MappedFiles
from pipeprep.reader.pixels.source import PixelSource
from pipeprep.reader.pixels.stored import StoredPixels
from pipeprep.reader.views.given_labels import with_columns, with_targets
from pipeprep.reader.views.given_rows import for_each_row, places_of
from pipeprep.reader.views.joined_labels import join_labels
from pipeprep.reader.views.regions import geometries, originals, stitched
from pipeprep.reader.views.stats import channel_sums, mean_and_std
from pipeprep.reader.views.table import Columns, as_frame, feature_names, frozen, rows_with
from pipeprep.store.formats.contract import Stored
from pipeprep.store.opening import local_store, open_whole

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
    if len({view.rows.shape[1:] for view in views}) > 1:
        raise UsageError("stacks can be joined only with stacks of as many images")
    pixels, rows = join_pixels([(view.pixels, view.rows.ravel()) for view in views])
    rows = rows.reshape(-1, *views[0].rows.shape[1:])
    labels = join_labels([view.labels for view in views], [view.name for view in views])
    joined = Store(pixels, rows, views[0]._html, labels, any(view.relabelled for view in views))
    # Fields that cannot be joined are refused now, and not in mid-training.
    if len(joined.all_stored) > 1:
        for name in fields_in_batches(joined):
            field = pixels.other_field(name).field
            kind_of(field).check_joined(field, joined.all_stored)
    return joined


def fields_in_batches(store: "Store") -> list[str]:
    """The names of those that go with the image. Boxes that were cut out gave the target."""
    first = store.all_stored[0].contents
    shared = set(store.fields) - {first.steps[0].crop}
    return [one.name for one in first.schema if one.name in shared and kind_of(one).in_batches]


@methods_for_python
class Store:
    """Images and their labels, or a view of some of them. `pipeprep.open` gives one.

        store = pipeprep.open("train.h5")
        image, target = store[7], store.targets[7]

    `store[7]` is an (H, W, C) array; a slice, a list of indices or a mask gives (B, H, W, C),
    or a list of arrays where rows have their own shapes. The arrays are the caller's own.
    A damaged image raises StoreError when it is first read.
    """

    def __init__(
        self,
        pixels: PixelSource,
        rows: Array,  # numbers in `pixels`, in any order; they may repeat
        html: Html,
        labels: Labels | None = None,  # of these rows; None for those that are stored
        relabelled: bool = False,  # whether `with_targets` or `stack` has had a say
    ) -> None:
        self.pixels, self.rows = pixels, rows
        self._html, self._own_labels, self.relabelled = html, labels, relabelled

    def __len__(self) -> int:
        return len(self.rows)

    @for_python
    def __getitem__(self, index: Any) -> Any:
        rows = np.asarray(self.rows[_checked_index(index)])
        self.pixels.check_fits(rows.size)
        self._fetcher.fetch(rows.reshape(-1))
        images = self.pixels.read(rows.reshape(-1))
        if not isinstance(images, list):
            return images.reshape(*rows.shape, *images.shape[1:])
        if rows.ndim > self.rows.ndim:
            raise IndexError("rows of their own shapes take one index, or a flat list of them")
        if rows.ndim > 1:
            return [images[at : at + rows.shape[1]] for at in range(0, rows.size, rows.shape[1])]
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
    def shape(self) -> tuple[int | None, ...]:
        """(N, H, W, C), or of stacks (N, S, H, W, C). H and W are None where images differ."""
        return (*self.rows.shape, *self.image_shape)

    @property
    def image_shape(self) -> tuple[int | None, int | None, int]:
        """(H, W, C), as in `shape`."""
        return self.pixels.field.shape

    @cached_property
    def source_sizes(self) -> Array:
        """(N, 2): the height and width of each upright original, or 0 where none was recorded."""
        entries = self.pixels.entries(self.rows)
        sizes = np.stack([entries["source_height"], entries["source_width"]], axis=-1)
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
        numbers, owners = np.empty((2, self.rows.size), np.int64)
        for files, places, rows in self.pixels.origins(self.rows.ravel()):
            numbers[places], owners[places] = rows, int(files.stored.manifest["checksum"][:15], 16)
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
        rows = self.rows.ravel()
        sums = self._in_blocks(lambda some: channel_sums(self.pixels.read(some)), rows)
        count = int(self.pixels.sizes(rows).prod(axis=1).sum())
        return mean_and_std(sums, count, full_scale(self.dtype))

    def prepare(self, image: Any, transform: Any = None, decode: Any = None) -> Array:
        """A new image, exactly as this store would hold it. With --tile, all its tiles.

            image = store.prepare("jpeg/test/ISIC_100.jpg")

        Arguments:
            image: A path, a file's bytes, an array or a PIL image. For a --channels store, a list
                with one for each channel.
            transform: The transform that the store was packed with, if any.
            decode: The --decode function that it was packed with, if any.
        """
        # Reading alone needs no decoders.
        from pipeprep.reader.views.prepare import Preparer, of_one_recipe

        preparer = Preparer(of_one_recipe(self.all_stored), self.pixels.field, transform, decode)
        rows = [pixels for pixels, _ in preparer.rows(image)]
        return np.array(rows) if preparer.steps[0].tile else rows[0]

    def _cached(self) -> CachedPixels:
        cached = CachedPixels(self.pixels, self.rows)
        self._in_blocks(cached.keep, cached.rows)
        return cached

    def _in_blocks(self, action: Callable[[Array], Any], rows: Array) -> list[Any]:
        step = max(1, _BLOCK_BYTES // self.pixels.row_bytes)
        threads = default_threads() if len(rows) > step else 0
        with closing(self._fetcher.in_turn(rows, range(0, len(rows), step))) as starts:
            return list(prefetched(lambda at: action(rows[at : at + step]), starts, threads))

    def _through(self, pixels: PixelSource) -> "Store":
        return Store(pixels, self.rows, self._html, self._own_labels, self.relabelled)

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

    @cached_property
    def labels(self) -> Labels:
        """Ids, columns and targets, in the form in which they are stored."""
        if self._own_labels is not None:
            return self._own_labels
        labels = self.stored.contents.labels
        return labels if self._is_whole else labels.take(self.rows)

    @cached_property
    def ids(self) -> Array:
        """The id of each row, as an array of text."""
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
    def table(self) -> Columns:
        """The table's columns, as a dict of arrays. A name may be in any letter case."""
        return Columns.of(self.labels)

    def to_pandas(self) -> Any:
        """A DataFrame of `id`, `target` (as in `targets`) and every column.

            counts = store.to_pandas()["target"].value_counts()

        Blanks are missing values.
        """
        return as_frame(self.labels)

    def feature_names(self, columns: Sequence[str] | str) -> list[str]:
        """What each feature of a reader's `columns` is, as in `age`, `sex=f`, `sex=m`.

        Numbers are given as they are. To scale them, use `with_columns`.
        """
        return feature_names(self.labels, [columns] if isinstance(columns, str) else columns)

    def subset(self, indices_or_mask: Any) -> "Store":
        """A view of these rows. No pixel is copied, here or in any other view.

            positives = store.subset(store.targets == 1)

        Arguments:
            indices_or_mask: Positions in any order, a slice, or a boolean for each row.
        """
        index, labels = _checked_index(indices_or_mask), self._own_labels
        if hasattr(indices_or_mask, "iloc") and index.dtype == bool:
            index = for_each_row(indices_or_mask, self.labels.ids, "subset")
        if labels is not None:
            labels = labels.take(np.arange(len(self))[index].reshape(-1))
        rows = self.rows[index].reshape(-1, *self.rows.shape[1:])
        return Store(self.pixels, rows, self._html, labels, self.relabelled)

    def select(self, ids: Iterable[str | int] | str) -> "Store":
        """A view of the rows with these ids, in this order.

            pair = store.select(["ISIC_7", "ISIC_2"])

        Arguments:
            ids: One or several. Each must name exactly one row, or this raises UsageError.
        """
        wanted = ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]
        return self.subset(
            places_of(text_array(list(map(str, wanted))), self.labels.ids, self.name)
        )

    @cached_property
    def masks(self) -> Masks | None:
        """`masks[i]` is row i's (H, W) mask, or its (H, W, K) planes. None without masks."""
        return Masks(self.field(MASK)) if MASK in self.fields else None

    @cached_property
    def boxes(self) -> Boxes | None:
        """`boxes[i]` is row i's (K, 5) left, top, right, bottom and class. None without boxes."""
        return Boxes(self.field(BoxKind.name), BoxKind) if BoxKind.name in self.fields else None

    def restore(self, index: int, mask: Any) -> Array:
        """A mask of the whole of a row, put back on the upright original.

            full_size = store.restore(7, predicted_mask)

        Padding is cut off, and what a crop left out is 0. Values are never blended.

        Arguments:
            index: The row's position in this view.
            mask: (H, W) or (H, W, K), of any size.
        """
        return Mask.restore(mask, self._geometries(index))

    def restore_boxes(self, index: int, boxes: Any) -> Array:
        """Boxes on a row, put back on the upright original and clipped to it.

            found = store.restore_boxes(7, predicted_boxes)

        Arguments:
            index: The row's position in this view.
            boxes: (K, 4) left, top, right and bottom, in the stored row's pixels. Further columns,
                such as a score, stay as they are.
        """
        return BoxKind.restore(boxes, self._geometries(index))

    def _geometries(self, index: int) -> list[Geometry]:
        """What each step of packing did to the upright original of one row."""
        if (row := np.asarray(self.rows[index])).ndim:
            raise UsageError("restore takes one row's position, and what was predicted for it")
        return geometries(self.pixels, row)

    @cached_property
    def originals(self) -> Array:
        """The id of each row's file. With --tile or --crop boxes, several rows share one."""
        return frozen(originals(self.pixels, self.rows.ravel()).reshape(self.rows.shape))

    @cached_property
    def regions(self) -> Array:
        """(N, 4): the left, top, right and bottom of each row in its upright original."""
        entries = self.pixels.entries(self.rows.ravel())
        return frozen(regions_in(entries).reshape(*self.rows.shape, 4))

    def stitch(self, predictions: Iterable[Any]) -> Iterator[tuple[str, Array]]:
        """Each original's id, and its rows' predictions put together at its full size.

            for name, whole in store.stitch(image[..., 0] for image in store):
                mask = whole > 127

        Overlaps are averaged, so the result is of floats. It is 0 where no row lies.

        Arguments:
            predictions: An (h, w) or (h, w, K) array of any size for each row, in order. From a
                generator, they are taken only as they are needed.
        """
        if self.rows.ndim > 1:
            raise UsageError("stitch takes a prediction for each image, so not a view of stacks")
        return stitched(self.pixels, self.rows, predictions)

    def split(self, fold: Any = 0, column: str = FOLD) -> tuple["Store", "Store"]:
        """(training, validation) views.

            train, val = store.split(fold=0)

        Arguments:
            fold: The value, or the list of values, that marks the rows for validation.
            column: The column that holds it.
        """
        if column == FOLD and self.labels.folds is None:
            raise UsageError(
                f"{self.path} has no fold column; pack it again with folds=5, or give column="
            )
        name = named_column(str(column), self.labels.columns, "split")
        held_out = rows_with(fold, self.labels.columns[name], str(column))
        return self.subset(~held_out), self.subset(held_out)

    def stack(
        self, by: str | Sequence[str], count: int, order: str | Sequence[str] | None = None
    ) -> "Store":
        """A view with a row for each group of images, such as the slices of a study.

            studies = store.stack("study", 16, order="slice")  # studies[0] is (16, H, W, C)

        A stack's id is its value of `by`. It has the target and the columns that its images share.
        Raises UsageError if the target or the fold differs within one.

        Arguments:
            by: The column whose value the images of a stack share, or a list of such columns.
            count: How many evenly spaced images to take, from the first to the last. A stack with
                fewer repeats some.
            order: The column to sort them by, as numbers, or a list in which later ones settle
                ties. The default is a DICOM slice's position in space, and for other images "id".
        """
        from pipeprep.reader.views.stack import Stacks

        if self.rows.ndim > 1:
            raise UsageError("the rows of this view are stacks already")
        stacks = Stacks(self.labels, by)
        positions, labels = stacks.pick(count, order, self.pixels.entries(self.rows)["conversions"])
        for files, places, rows in self.pixels.origins(self.rows):
            stacks.refuse_cut(places, files.stored.contents.labels, rows)
        return Store(self.pixels, self.rows[positions], None, labels, relabelled=True)

    def with_targets(self, targets: Any, classes: Sequence[str] | None = None) -> "Store":
        """A view with other targets.

            pseudo = test.with_targets(predicted)

        Arguments:
            targets: One for each row, or None for no targets. Integers are class numbers, and text
                is class names. Floats are real values or soft labels, (N,) or (N, K).
            classes: Names in place of the store's classes, or [] for none.
        """
        labels = with_targets(self.labels, targets, classes)
        return Store(self.pixels, self.rows, self._html, labels, relabelled=True)

    def with_columns(self, /, **columns: Any) -> "Store":
        """A view with these columns added or replaced.

            marked = store.with_columns(source="pseudo", weight=1 + store.targets)

        Arguments:
            columns: Under each name, a value for each row, or one for all.
        """
        labels = with_columns(self.labels, columns)
        return Store(self.pixels, self.rows, self._html, labels, self.relabelled)

    def field(self, name: str) -> "Store":
        """A view of these rows that gives another of their fields in place of the image."""
        return self._through(self.pixels.other_field(name))

    def load(self) -> "Store":
        """The same view, decoded into RAM with its masks.

            val = val.load()

        Raises StoreError if it would not fit.
        """
        cached = self._cached()
        for name in fields_in_batches(self):
            if name != self.pixels.field.name:
                cached.other_fields[name] = self.field(name)._cached()
        return self._through(cached)

    def __reduce__(self) -> tuple[Any, ...]:
        rows = None if self._is_whole else self.rows
        return _unpickled, (self.pixels, rows, self._html, self._own_labels, self.relabelled)

    def __repr__(self) -> str:
        shape, noun = dimensions(self.shape[1:]), "stack" if self.rows.ndim > 1 else "image"
        return f"<Store {self.name}: {counted(len(self), noun)} of {shape} {self.dtype}>"

    def _repr_html_(self) -> str | None:
        return self._html(self) if self._html else None


def _unpickled(pixels: PixelSource, rows: Array | None, *others: Any) -> Store:
    return Store(pixels, np.arange(pixels.count) if rows is None else rows, *others)


def _checked_index(index: Any) -> Any:
    if isinstance(index, tuple):
        raise IndexError("a store takes one index; for several images give a list")
    if isinstance(index, str):
        shown = shortened(repr(index))
        raise IndexError(f"a store takes positions; for an id, use store[store.ids == {shown}]")
    if isinstance(index, slice):
        return index
    index = np.asarray(index)
    return index if index.size else index.astype(np.int64)
