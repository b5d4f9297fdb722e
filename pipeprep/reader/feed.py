"""Batches of NumPy arrays, in order and read ahead. Each framework adds only an adapter to this.

A Feed is a store and the checked arguments. A Pass is one trip through it: one rank's rows for an
epoch, or for the rest of one. Passes share nothing that changes, so several can run at once.
"""

import re
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypedDict, TypeVar, Unpack

import numpy as np

from pipeprep.config.option import Location
from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError
from pipeprep.model.wording import listed
from pipeprep.reader.arguments import (
    check_columns,
    check_flag,
    check_ranks,
    check_transform,
    check_whole,
    is_flag,
)
from pipeprep.reader.augment import Augment, Augmentation, Draw
from pipeprep.reader.buffers import Buffers
from pipeprep.reader.decoded import CachedPixels
from pipeprep.reader.keys import Keys, check_keys
from pipeprep.reader.metadata import Fill, feature_matrix
from pipeprep.reader.order import BLOCKS_MIXED, Order, Position, Shuffle, random_state
from pipeprep.reader.prefetch import default_threads, prefetched
from pipeprep.reader.scaling import Normalize, Scaling
from pipeprep.reader.store import Store, open

R = TypeVar("R")
# Ranks must agree on the order, and cannot count on their generators being seeded alike.
SEED_OF_RANKS = 0
_BLOCK_BYTES = 4_000_000
# Handing work to a thread costs about as much as copying this much. So small batches go several
# to a task, and the smallest stay on the caller's thread unless the disk could keep them waiting.
_HANDOVER_BYTES = 500_000
_TASK_BYTES = 8 * _HANDOVER_BYTES
_SOON_CACHED_BYTES = 1_000_000_000


class FeedOptions(TypedDict, total=False):
    """The keywords that every adapter takes."""

    epoch: int
    cache: Literal["ram", "device"] | None
    dtype: Any
    balance: bool
    augment: Augmentation
    transform: Callable[[Any], Any] | None
    rank: int | None
    world_size: int | None
    columns: Sequence[str] | str | None
    fill: Fill
    keys: Keys
    threads: int | None


class Batch(NamedTuple):
    """All of a batch but its images."""

    rows: Array  # in the view
    features: Array | None
    targets: Array | None
    draw: Draw | None


def as_store(store: Store | Location) -> Store:
    return store if isinstance(store, Store) else open(store)


class Feed:
    def __init__(
        self,
        store: Store | Location,
        batch_size: int,
        shuffle: Shuffle,
        seed: int | None,
        drop_last: bool,
        normalize: Normalize,
        **options: Unpack[FeedOptions],
    ) -> None:
        if unknown := options.keys() - FeedOptions.__annotations__.keys():
            known = listed(FeedOptions.__annotations__, 20)
            raise TypeError(f"unexpected keyword argument {unknown.pop()!r}; there are {known}")
        self.cache = options.get("cache")
        if self.cache not in (None, "ram", "device"):
            raise UsageError(f'cache is "ram", or "device" for PyTorch, not {self.cache!r}')
        self.store = store = as_store(store)
        self.order = _order(store, batch_size, shuffle, seed, drop_last, options)
        self.seed_given = seed is not None
        self.first_epoch = check_whole("epoch", options.get("epoch", 0), 0)
        self.transform = check_transform(options.get("transform"))
        self.normalize = normalize
        self.scaling = Scaling.of(normalize, store, self.transform is not None)
        half = re.search(r"\b(float16|half)\b", str(options.get("dtype")))
        if half and normalize is None and store.dtype == np.uint16:
            raise UsageError('16-bit values overflow float16; add normalize="unit"')
        self.augment = Augment.of(options.get("augment"))
        if store.pixels.field.size is None:
            raise UsageError("this store's rows have their own shapes, so a batch needs size=")
        self.shape = height, width, _ = (*store.pixels.field.size, store.image_shape[2])
        if self.augment and self.augment.rot90 and height != width:
            raise UsageError(f"rot90 needs square images, and these are {height}x{width}")
        names = check_columns(options.get("columns"), options.get("fill"))
        self.features = feature_matrix(store.labels, names, options.get("fill")) if names else None
        self.keys = check_keys(options.get("keys"), bool(names))
        largest = min(self.order.batch_size, len(store))
        store.pixels.check_fits(largest)
        self.batch_bytes = largest * store.pixels.row_bytes
        threads = options.get("threads")
        self.threads = self._threads() if threads is None else check_whole("threads", threads, 0)
        self._take_memory()

    def _threads(self) -> int:
        quick = not self.store.pixels.decodes and self.batch_bytes < _HANDOVER_BYTES
        return (
            0 if quick and self.store.pixels.total_bytes < _SOON_CACHED_BYTES else default_threads()
        )

    def _take_memory(self) -> None:
        self.pixels = self.store.pixels
        if self.cache == "ram":
            self.pixels = CachedPixels(self.pixels, self.store.rows)
        self._buffers = Buffers(self.batch_bytes)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"pixels": None, "_buffers": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._take_memory()

    @property
    def shuffled(self) -> bool:
        return bool(self.order.shuffle) or self.order.classes is not None

    def draw_seed(self, draw: Callable[[], int]) -> None:
        """Take a seed from the framework's generator, if one is needed and none was given."""
        if (self.shuffled or self.augment) and not self.seed_given and self.order.world_size == 1:
            self.order = replace(self.order, seed=draw())

    def images(self, batch: Batch, out: Array | None = None) -> Array:
        """A new array, unless `out` is given, so that a batch is never overwritten."""
        if out is None:
            out = self._buffers.take((len(batch.rows), *self.shape), self.pixels.dtype)
        self.pixels.read_into(out, self.store.rows[batch.rows])
        return out

    def stream(self, make: Callable[[Batch], R], epoch: int) -> Generator[R, None, None]:
        """`make` of each batch of a whole epoch, run on threads."""
        return Pass(self, self.order, Position(epoch)).stream(make)


class Pass:
    def __init__(self, feed: Feed, order: Order, start: Position) -> None:
        self._feed, self._order, self.start = feed, order, start
        self._rows = order.rows(*start)
        self._length = order.batches_of(len(self._rows))
        self._step_rows = order.batch_size * order.world_size
        self._shares = start.shares if start.done else order.world_size
        self._warm_blocks: dict[int, None] = {}
        self._warming = threading.Lock()

    def __len__(self) -> int:
        return self._length

    def position_after(self, batches: int) -> Position:
        epoch, done, _ = self.start
        if batches < self._length:
            return Position(epoch, done + batches * self._step_rows, self._shares)
        return Position(epoch + 1)

    def batch(self, index: int) -> Batch:
        """The same whenever it is asked for."""
        feed, order = self._feed, self._order
        rows = self._rows[index * order.batch_size : (index + 1) * order.batch_size]
        if order.shuffle == "blocks" and feed.cache != "device":
            self._warm(rows)
        draw = None
        if feed.augment:
            step = self.start.done // self._step_rows + index
            random = random_state(order.seed, self.start.epoch, order.rank + 1, step + 1)
            draw = feed.augment.draw(len(rows), random)
        features, targets = feed.features, feed.store.labels.targets
        return Batch(
            rows,
            None if features is None else features[rows],
            None if targets is None else targets[rows],
            draw,
        )

    def _warm(self, rows: Array) -> None:
        feed, size = self._feed, self._order.block_rows
        with self._warming:  # One at a time, so that a disk's head stays in its block.
            for block in np.unique(rows // size).tolist():
                if block not in self._warm_blocks:
                    feed.pixels.read_ahead(feed.store.rows[block * size : (block + 1) * size])
                    self._warm_blocks[block] = None
                    if len(self._warm_blocks) > 2 * BLOCKS_MIXED:
                        del self._warm_blocks[next(iter(self._warm_blocks))]

    def stream(self, make: Callable[[Batch], R], first: int = 0) -> Generator[R, None, None]:
        """`make` of each batch from `first` on, run on threads."""
        feed, step = self._feed, 1
        if not feed.pixels.decodes and feed.threads:
            step = max(1, _TASK_BYTES // max(1, feed.batch_bytes))

        def task(start: int) -> list[R]:
            return [make(self.batch(k)) for k in range(start, min(start + step, self._length))]

        with closing(prefetched(task, range(first, self._length, step), feed.threads)) as tasks:
            for made in tasks:
                yield from made


def _order(
    store: Store,
    batch_size: int,
    shuffle: Shuffle,
    seed: int | None,
    drop_last: bool,
    options: FeedOptions,
) -> Order:
    if is_flag(shuffle):
        shuffle = bool(shuffle)
    elif not isinstance(shuffle, str) or shuffle != "blocks":
        raise UsageError(f'shuffle is True, False or "blocks", not {shuffle!r}')
    drop_last = check_flag("drop_last", drop_last)
    classes = None
    if check_flag("balance", options.get("balance")):
        if shuffle == "blocks":
            raise UsageError('balance draws rows from anywhere, so it cannot go with "blocks"')
        classes = store.labels.class_of_rows()
        if classes is None:
            target = store.labels.target or "none"
            raise UsageError(f"balance needs classes, and this store's target is {target}")
    return Order(
        len(store),
        check_whole("batch_size", batch_size, 1),
        shuffle,
        SEED_OF_RANKS if seed is None else check_whole("seed", seed, 0),
        drop_last,
        *check_ranks(options.get("rank"), options.get("world_size")),
        classes,
        block_rows=max(1, int(_BLOCK_BYTES / store.pixels.payload_bytes)),
        training=bool(shuffle) or drop_last or classes is not None,
    )
