"""Batches of NumPy arrays, in order and read ahead. Each framework adds only an adapter to this.

A Feed is a store and the checked arguments. A Pass is one trip through it: one rank's rows for an
epoch, or for the rest of one. Passes share nothing that changes, so several can run at once.
"""

import math
import re
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypedDict, TypeVar, Unpack

import numpy as np

from pipeprep.config.option import Location
from pipeprep.imaging.transform import check_takes_mask
from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError
from pipeprep.model.masks import MASK
from pipeprep.model.wording import listed
from pipeprep.reader.arguments import (
    check_columns,
    check_transform,
    check_whole,
)
from pipeprep.reader.augment import Augmentation
from pipeprep.reader.buffers import Buffers, keep_freed_memory
from pipeprep.reader.cached_pixels import CachedPixels
from pipeprep.reader.draws import Draw, part_of, sample_keys
from pipeprep.reader.each import SampleFunction
from pipeprep.reader.keys import Keys, check_keys
from pipeprep.reader.mask_stages import MaskStages, gives_masks
from pipeprep.reader.metadata import Fill, feature_matrix
from pipeprep.reader.order import BLOCKS_MIXED, Order, Position, Shuffle
from pipeprep.reader.prefetch import default_threads, prefetched
from pipeprep.reader.sampling import checked_order
from pipeprep.reader.scaling import Factors, Normalize, Scaler, Scaling
from pipeprep.reader.stages import Stages
from pipeprep.reader.store import Store, open
from pipeprep.reader.transforming import WITHOUT_MASKS, is_albumentations

R = TypeVar("R")
# Handing work to a thread costs about as much as copying this much. So small batches go several
# to a task, and the smallest stay on the caller's thread unless the disk could keep them waiting.
_HANDOVER_BYTES = 500_000
_TASK_BYTES = 8 * _HANDOVER_BYTES
_SOON_CACHED_BYTES = 1_000_000_000
# The calls for a smaller sample are mostly Python, and threads would only queue for the GIL.
_THREADED_SAMPLE_BYTES = 20_000
# Drawing costs as much for a batch as for a *lot* of this many rows.
_LOT_ROWS = 1024


class FeedOptions(TypedDict, total=False):
    """The keywords that every adapter takes."""

    epoch: int
    cache: Literal["ram", "device"] | None
    dtype: Any
    balance: bool
    weights: Any
    epoch_size: int | None
    size: int | tuple[int, int] | None
    augment: Augmentation
    each: SampleFunction | None
    views: Literal["hflip", "flips", "d4"] | None
    transform: Callable[..., Any] | None
    rank: int | None
    world_size: int | None
    columns: Sequence[str] | str | None
    fill: Fill
    keys: Keys
    threads: int | None


class Batch(NamedTuple):
    """All of a batch but its images and masks."""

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
        self.order = checked_order(store, batch_size, shuffle, seed, drop_last, options)
        self.seed_given = seed is not None
        self.first_epoch = check_whole("epoch", options.get("epoch", 0), 0)
        self.transform = check_transform(options.get("transform"))
        if is_albumentations(self.transform):
            raise UsageError("transform gets whole batches; give albumentations as each= instead")
        self.normalize = normalize
        self.scaling = Scaling.of(normalize, store, self.transform is not None)
        half = re.search(r"\b(float16|half)\b", str(options.get("dtype")))
        if half and normalize is None and store.dtype == np.uint16:
            raise UsageError('16-bit values overflow float16; add normalize="unit"')
        self.stages = Stages(
            store,
            options.get("size"),
            options.get("augment"),
            options.get("views"),
            options.get("each"),
        )
        names = check_columns(options.get("columns"), options.get("fill"))
        self.features = feature_matrix(store.labels, names, options.get("fill")) if names else None
        self.keys = check_keys(options.get("keys"), bool(names))
        if gives_masks(store, self.keys):
            if self.transform is not None:
                check_takes_mask("transform", self.transform, "images", way_out=WITHOUT_MASKS)
            if self.stages.each:
                self.stages.each.check_takes_mask()
        self._largest = largest = min(self.order.batch_size, len(store))
        store.pixels.check_fits(largest)
        self._batch_values = largest * math.prod(self.stages.shape)
        self.batch_bytes = max(
            largest * store.pixels.row_bytes, self._batch_values * store.dtype.itemsize
        )
        self._take_memory()
        threads = options.get("threads")
        self.threads = self._threads() if threads is None else check_whole("threads", threads, 0)

    def _threads(self) -> int:
        pixels, stages = self.store.pixels, self.stages
        masks_decode = self.mask_stages and self.store.field(MASK).pixels.decodes
        if (
            pixels.decodes
            or masks_decode
            or stages.each
            or pixels.total_bytes >= _SOON_CACHED_BYTES
        ):
            return default_threads()
        if stages.one_by_one:
            largest = max(pixels.row_bytes, math.prod(stages.image_shape))
            return default_threads() if largest >= _THREADED_SAMPLE_BYTES else 0
        return default_threads() if self.batch_bytes >= _HANDOVER_BYTES else 0

    def _take_memory(self) -> None:
        keep_freed_memory()
        self.pixels = self.store.pixels
        if self.cache == "ram":
            self.pixels = CachedPixels(self.pixels, self.store.rows)
        self.sources, self.mask_stages = [self.pixels], None
        if gives_masks(self.store, self.keys):
            self.mask_stages = MaskStages(self.store, self.stages, self._largest, bool(self.cache))
            self.sources.append(self.mask_stages.pixels)
        self._buffers = {size: Buffers(size * self._batch_values) for size in (1, 2, 4, 8)}
        unchanged = Factors(np.ones(1, np.float32), np.zeros(1, np.float32))
        self._scaler = Scaler(self.scaling.before or unchanged)

    def keep_in_ram(self) -> None:
        self.cache = "ram"
        self._take_memory()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | dict.fromkeys(
            ["pixels", "sources", "mask_stages", "_buffers", "_scaler"]
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._take_memory()

    def draw_seed(self, draw: Callable[[], int]) -> None:
        """Take a seed from the framework's generator, if one is needed and none was given."""
        needed = self.order.is_random or self.stages.is_random
        if needed and not self.seed_given and self.order.world_size == 1:
            self.order = replace(self.order, seed=draw())

    def new_batch(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Memory that nothing else refers to, so that a batch is never overwritten."""
        return self._buffers[dtype.itemsize].take(shape, dtype)

    def masks(self, batch: Batch) -> Array | None:
        """The batch's masks, framed as its images are, still in the store's type."""
        return self.mask_stages.read(batch.rows, batch.draw) if self.mask_stages else None

    def images(self, batch: Batch, masks: Array | None = None, out: Array | None = None) -> Array:
        """The batch's images after every stage, in the store's type. `each` changes `masks` too."""
        if out is None:
            out = self.new_batch((len(batch.rows), *self.stages.shape), self.pixels.dtype)
        self.stages.run(out, self.pixels, batch.rows, batch.draw, masks)
        return out

    def floats(self, images: Array, dtype: np.dtype[Any]) -> Array:
        """Those images as the transform gets them, or without one the model."""
        out = self.new_batch(images.shape, dtype)
        self._scaler.write(out, images)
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
        self._lot_rows = -(-_LOT_ROWS // order.batch_size) * order.batch_size
        rows, lot_rows = self._rows, self._lot_rows
        repeats = order.repeats(*start) if feed.stages.is_random else np.zeros_like(rows)

        @lru_cache(feed.threads + 2)
        def draw_lot(lot: int) -> Draw:
            some = slice(lot * lot_rows, (lot + 1) * lot_rows)
            keys = sample_keys(order.seed, start.epoch, rows[some], repeats[some])
            return feed.stages.draw(keys, rows[some])

        self._draw_lot = draw_lot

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
        if feed.stages.is_random or feed.stages.resizes:
            lot, place = divmod(index * order.batch_size, self._lot_rows)
            draw = part_of(self._draw_lot(lot), slice(place, place + len(rows)))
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
                    for source in feed.sources:
                        source.read_ahead(feed.store.rows[block * size : (block + 1) * size])
                    self._warm_blocks[block] = None
                    if len(self._warm_blocks) > 2 * BLOCKS_MIXED:
                        del self._warm_blocks[next(iter(self._warm_blocks))]

    def stream(self, make: Callable[[Batch], R], first: int = 0) -> Generator[R, None, None]:
        """`make` of each batch from `first` on, run on threads."""
        feed, step = self._feed, 1
        decodes = any(source.decodes for source in feed.sources)
        if feed.threads and not (decodes or feed.stages.one_by_one):
            step = max(1, _TASK_BYTES // max(1, feed.batch_bytes))

        def task(start: int) -> list[R]:
            return [make(self.batch(k)) for k in range(start, min(start + step, self._length))]

        with closing(prefetched(task, range(first, self._length, step), feed.threads)) as tasks:
            for made in tasks:
                yield from made
