"""`pipeprep.open`, and the Store that it returns."""

import os
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from pipeprep.config.option import Location
from pipeprep.imaging.codecs import decode_into
from pipeprep.imaging.pixels import full_scale
from pipeprep.model.arrays import Array, is_text, readable, utf8
from pipeprep.model.errors import BadImage, StoreError, UsageError
from pipeprep.model.labels import Labels
from pipeprep.model.recipe import Recipe
from pipeprep.model.schema import IMAGE
from pipeprep.model.wording import counted, dimensions, listed
from pipeprep.reader.decoded import CachedPixels, PixelSource, StoredPixels
from pipeprep.reader.mapped import MappedFiles
from pipeprep.reader.metadata import Table, frozen
from pipeprep.reader.prefetch import default_threads, prefetched
from pipeprep.reader.stats import channel_sums, mean_and_std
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
    return Store(
        stored, StoredPixels(MappedFiles(stored), IMAGE), np.arange(len(stored.contents)), html
    )


class Store:
    """Images and their labels, or a view of some of them.

    `store[7]` is an (H, W, C) array; a slice, a list of indices or a mask gives (B, H, W, C),
    or a list of arrays where rows have their own shapes. The arrays are the caller's own.
    A damaged image raises StoreError when it is first read.
    """

    def __init__(self, stored: Stored, pixels: PixelSource, rows: Array, html: Html) -> None:
        self.stored, self.pixels, self.rows, self._html = stored, pixels, rows, html

    def close(self) -> None:
        """Let go of the files, which a store shares with all its views and their Loaders.

        Reading an image from any of them then raises StoreError. Labels stay readable, and so do
        images already decoded by `load()` or a cache.
        """
        self.pixels.files.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        rows = self._select(index)
        images = self.pixels.read(rows.reshape(-1))
        if not isinstance(images, list):
            return images.reshape(*rows.shape, *images.shape[1:])
        if rows.ndim > 1:
            raise IndexError("rows of their own shapes take one index, or a flat list of them")
        return images if rows.ndim else images[0]

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def _select(self, index: Any) -> Array:
        if isinstance(index, tuple):
            raise IndexError("a store takes one index; for several images give a list")
        if isinstance(index, str):
            raise IndexError(
                f"a store takes positions; for an id, use store[store.ids == {index!r}]"
            )
        if not isinstance(index, slice):
            index = np.asarray(index)
            index = index if index.size else index.astype(np.int64)
        return np.asarray(self.rows[index])

    @property
    def path(self) -> Path:
        return self.stored.path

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
        return self.stored.contents.recipe

    @cached_property
    def labels(self) -> Labels:
        labels = self.stored.contents.labels
        return labels if self._is_whole else labels.take(self.rows)

    @property
    def _is_whole(self) -> bool:
        return np.array_equal(self.rows, np.arange(len(self.stored.contents)))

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
        target = self.stored.contents.labels.target
        return list(target.classes) if target and target.classes else None

    @cached_property
    def table(self) -> Table:
        return Table.of(self.labels)

    def subset(self, indices_or_mask: Any) -> "Store":
        """A view of these rows. Nothing is copied."""
        rows = self._select(indices_or_mask).reshape(-1)
        return Store(self.stored, self.pixels, rows, self._html)

    def field(self, name: str) -> "Store":
        """A view of these rows that gives another of their fields in place of the image."""
        return Store(self.stored, StoredPixels(self.pixels.files, name), self.rows, self._html)

    def split(self, fold: int | str = 0) -> tuple["Store", "Store"]:
        """(training, validation) views: the validation rows are those of `fold`."""
        folds = self.labels.folds
        if folds is None:
            raise UsageError(f"{self.path} has no fold column; pack it again with --folds 5")
        held_out = folds == (utf8(str(fold)) if is_text(folds) else fold)
        if not np.any(held_out):
            raise UsageError(
                f"there is no fold {fold!r}, only {listed(readable(np.unique(folds)))}"
            )
        return self.subset(~held_out), self.subset(held_out)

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
        """The same view, decoded into RAM."""
        cached = CachedPixels(self.pixels, self.rows)
        self._in_blocks(cached.fill, len(cached.rows))
        return Store(self.stored, cached, self.rows, self._html)

    def _in_blocks(self, action: Callable[[int, int], Any], count: int) -> list[Any]:
        step = max(1, _BLOCK_BYTES // self.pixels.row_bytes)
        threads = default_threads() if count > step else 0
        return list(
            prefetched(lambda start: action(start, start + step), range(0, count, step), threads)
        )

    def prepare(self, image: Any, transform: Any = None) -> Array:
        """A new image, exactly as this store would hold it.

        `image` is a path or a file's bytes; for a --channels store, one for each channel in order.
        A store made with a transform must be given it again.
        """
        from pipeprep.imaging.sample import Sample
        from pipeprep.imaging.transform import check_given_again, load_transform

        steps, loaded = self.stored.contents.steps, load_transform(transform)
        check_given_again(steps, loaded, "it again as transform=")
        if loaded and not any(step.transform for step in steps):
            raise UsageError("this store was made without a transform")
        given = list(image) if isinstance(image, list | tuple) else [image]
        if len(given) != max(1, len(steps[0].channels)):
            raise UsageError(
                f"prepare needs a file for each of: {listed(steps[0].channels or ['image'])}"
            )
        if not all(
            isinstance(one, str | os.PathLike | bytes | bytearray | memoryview) for one in given
        ):
            raise UsageError(
                f"prepare takes a path or a file's bytes, not {type(given[0]).__name__}"
            )
        files = [
            Path(os.path.expanduser(one)).read_bytes()
            if isinstance(one, str | os.PathLike)
            else bytes(one)
            for one in given
        ]
        rendered = Sample(files, steps[0]).render(steps, loaded)
        if self.pixels.field.size and rendered.shape != self.image_shape:
            raise BadImage(
                f"the image is {dimensions(rendered.shape)}, and this store, packed without "
                f"--size, holds {dimensions(self.image_shape)}"
            )
        prepared = np.empty(rendered.shape, self.dtype)
        decode_into(prepared, rendered.payloads[0], self.recipe.encoding)
        return prepared

    def __reduce__(self) -> tuple[Any, ...]:
        identity = self.stored.manifest["checksum"]
        rows = slice(None) if self._is_whole else self.rows
        return _reopened, (self.path, identity, rows, self._html, self.pixels.field.name)

    def __repr__(self) -> str:
        shape = dimensions(self.image_shape)
        return f"<Store {self.path.name}: {counted(len(self), 'image')} of {shape} {self.dtype}>"

    def _repr_html_(self) -> str | None:
        return self._html(self) if self._html else None


def _reopened(path: Path, identity: str, rows: Any, html: Html = None, field: str = IMAGE) -> Store:
    store = open(path, html)
    if store.stored.manifest["checksum"] != identity:
        raise StoreError(f"{path} has been replaced since this view of it was made; open it again")
    return store.field(field).subset(rows)
