"""Batches of NumPy arrays, in order and read ahead. Each framework adds only an adapter to this."""

import re
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any, Literal, NamedTuple, TypedDict, TypeVar, Unpack

import numpy as np

from pipeprep.config.option import Location
from pipeprep.imaging.pixels import full_scale
from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError
from pipeprep.model.wording import listed
from pipeprep.reader.augment import Augment, Augmentation, Draw
from pipeprep.reader.buffers import Buffers
from pipeprep.reader.order import BLOCKS_MIXED, Order, Shuffle, random_state
from pipeprep.reader.pixels import CachedPixels
from pipeprep.reader.prefetch import default_threads, prefetched
from pipeprep.reader.store import Store, open
from pipeprep.reader.table import Fill, feature_matrix

R = TypeVar("R")
Normalize = str | tuple[Any, Any] | None
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_BLOCK_BYTES = 4_000_000
# Handing work to a thread costs about as much as copying this much. So small batches go several
# to a task, and the smallest stay on the caller's thread unless the disk could keep them waiting.
_HANDOVER_BYTES = 500_000
_TASK_BYTES = 8 * _HANDOVER_BYTES
_SOON_CACHED_BYTES = 1_000_000_000


class FeedOptions(TypedDict, total=False):
    """The keywords that every adapter takes."""

    cache: Literal["ram", "device"] | None
    dtype: Any
    balance: bool
    augment: Augmentation
    transform: Callable[[Any], Any] | None
    rank: int | None
    world_size: int | None
    columns: Sequence[str] | str | None
    fill: Fill
    threads: int | None


class Batch(NamedTuple):
    rows: Array  # in the view
    features: Array | None
    targets: Array | None
    draw: Draw | None


def as_store(store: Store | Location) -> Store:
    return store if isinstance(store, Store) else open(store)


def scaling(normalize: Normalize, store: Store) -> tuple[Array, Array] | None:
    """(scale, shift) for each channel, that take stored values to the normalised ones."""
    if normalize is None:
        return None
    depth = store.image_shape[2]
    try:
        named = {"unit": (0, 1), "imagenet": _IMAGENET}
        pair = named[normalize] if isinstance(normalize, str) else normalize
        mean, std = (np.broadcast_to(np.asarray(values, float), depth) for values in pair)
    except (KeyError, TypeError, ValueError):
        raise UsageError(
            f'normalize is "unit", "imagenet" (for 3 channels) or (mean, std) with {depth} values '
            f"each, not {normalize!r}"
        ) from None
    if store.dtype.kind == "u" and max(*mean, *std) > 1:
        raise UsageError(f"normalize takes a mean and std on 0-1, not {normalize}; divide by 255")
    std = np.where(std == 0, 1, std)  # A constant channel, such as opaque alpha, becomes 0.
    return (1 / (full_scale(store.dtype) * std)).astype(np.float32), (-mean / std).astype(
        np.float32
    )


class Feed:
    def __init__(
        self,
        store: Store | Location,
        batch_size: int,
        shuffle: Shuffle,
        seed: int,
        drop_last: bool,
        normalize: Normalize,
        **options: Unpack[FeedOptions],
    ) -> None:
        if unknown := options.keys() - FeedOptions.__annotations__.keys():
            known = listed(FeedOptions.__annotations__, 20)
            raise TypeError(f"unexpected keyword argument {unknown.pop()!r}; there are {known}")
        if options.get("cache") not in (None, "ram"):
            raise UsageError(f'cache is "ram", or "device" for PyTorch, not {options["cache"]!r}')
        self.store = store = as_store(store)
        self.scaling = scaling(normalize, store)
        half = re.search(r"\b(float16|half)\b", str(options.get("dtype")))
        if half and normalize is None and store.dtype == np.uint16:
            raise UsageError('16-bit values overflow float16; add normalize="unit"')
        self.augment = Augment.of(options.get("augment"))
        height, width, _ = store.image_shape
        if self.augment and self.augment.rot90 and height != width:
            raise UsageError(f"rot90 needs square images, and these are {height}x{width}")
        rank, world_size = options.get("rank"), options.get("world_size")
        if (rank is None) != (world_size is None):
            raise UsageError("rank and world_size go together")
        stored_bytes = store.stored.contents.rows["length"].mean()
        self.order = Order(
            len(store),
            batch_size,
            shuffle,
            seed,
            drop_last,
            rank or 0,
            1 if world_size is None else world_size,
            _classes_to_balance(store) if options.get("balance") else None,
            block_rows=max(1, int(_BLOCK_BYTES / stored_bytes)),
        )
        names = options.get("columns")
        names = [names] if isinstance(names, str) else names
        self.features = feature_matrix(store.labels, names, options.get("fill")) if names else None
        self._pixels = (
            CachedPixels(store.pixels, store.rows) if options.get("cache") else store.pixels
        )
        self._pixels.check_fits(min(batch_size, len(store)))
        batch_bytes = min(batch_size, len(store)) * self._pixels.row_bytes
        self._buffers = Buffers(batch_bytes)
        threads = options.get("threads")
        if threads is None:
            quick = store.recipe.encoding == "raw" and batch_bytes < _HANDOVER_BYTES
            threads = 0 if quick and store.stored.size < _SOON_CACHED_BYTES else default_threads()
        if not isinstance(threads, int) or threads < 0:
            raise UsageError(f"threads must be a whole number from 0, not {threads!r}")
        self.threads = threads
        self._epoch_rows: tuple[int, Array] | None = None
        self._read_ahead: dict[int, None] = {}
        self._reading_ahead = threading.Lock()

    def __len__(self) -> int:
        return len(self.order)

    def batch(self, epoch: int, index: int) -> Batch:
        """All of a batch but its images. The same whenever it is asked for."""
        known = self._epoch_rows
        if known is None or known[0] != epoch:
            known = self._epoch_rows = epoch, self.order.rows(epoch)
        order, targets = self.order, self.store.labels.targets
        rows = known[1][index * order.batch_size : (index + 1) * order.batch_size]
        draw = None
        if self.augment:
            random = random_state(order.seed, epoch, order.rank + 1, index + 1)
            draw = self.augment.draw(len(rows), random)
        features = None if self.features is None else self.features[rows]
        return Batch(rows, features, None if targets is None else targets[rows], draw)

    def images(self, batch: Batch, out: Array | None = None) -> Array:
        """A new array, unless `out` is given, so that a batch is never overwritten."""
        if self.order.shuffle == "blocks":
            self._warm(batch.rows)
        if out is None:
            out = self._buffers.take((len(batch.rows), *self._pixels.shape), self._pixels.dtype)
        self._pixels.read_into(out, self.store.rows[batch.rows])
        return out

    def _warm(self, rows: Array) -> None:
        size = self.order.block_rows
        with self._reading_ahead:  # One at a time, so that a disk's head stays in its block.
            for block in np.unique(rows // size).tolist():
                if block not in self._read_ahead:
                    self._pixels.read_ahead(self.store.rows[block * size : (block + 1) * size])
                    self._read_ahead[block] = None
                    if len(self._read_ahead) > 2 * BLOCKS_MIXED:
                        del self._read_ahead[next(iter(self._read_ahead))]

    def stream(
        self, make: Callable[[Batch], R], epoch: int, start: int = 0
    ) -> Generator[R, None, None]:
        """`make` of each batch from `start` on, run on threads."""
        copied = self.store.recipe.encoding == "raw" or isinstance(self._pixels, CachedPixels)
        batch_bytes = self.order.batch_size * self._pixels.row_bytes
        step = max(1, _TASK_BYTES // batch_bytes) if copied else 1

        def task(first: int) -> list[R]:
            return [make(self.batch(epoch, k)) for k in range(first, min(first + step, len(self)))]

        self._epoch_rows = epoch, self.order.rows(epoch)
        with closing(prefetched(task, range(start, len(self), step), self.threads)) as tasks:
            for made in tasks:
                yield from made


def _classes_to_balance(store: Store) -> Array:
    target = store.labels.target
    classes = store.labels.class_of_rows()
    if classes is None:
        raise UsageError(f"balance needs classes, and this store's target is {target or 'none'}")
    return classes
