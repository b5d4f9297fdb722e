"""Batches of NumPy arrays. Each framework adds only an adapter to this.

A Feed is a store and the checked arguments, and turns a `Batch` of row numbers and draws into
pixels. A `Pass` is one trip through it, which makes one rank's batches in order on threads.
"""

import math
import re
import warnings
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, Literal, TypedDict, TypeVar, Unpack

import numpy as np

from pipeprep.config.for_python import level_of_caller
from pipeprep.config.option import Location
from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError
from pipeprep.model.wording import listed
from pipeprep.reader.batches.arguments import check_transform, check_whole
from pipeprep.reader.batches.layout import BatchLayout, Keys, is_albumentations
from pipeprep.reader.batches.order import Order, Position, Shuffle, checked_order, ways_to_a_target
from pipeprep.reader.batches.prefetch import default_threads, prefetched
from pipeprep.reader.batches.scaling import Factors, Normalize, Scaler, Scaling
from pipeprep.reader.changes.draws import Batch, Draw, part_of, sample_keys
from pipeprep.reader.changes.each import SampleFunction
from pipeprep.reader.changes.field_stages import FieldStages
from pipeprep.reader.changes.options import Augmentation
from pipeprep.reader.changes.stages import Stages
from pipeprep.reader.pixels.buffers import Buffers
from pipeprep.reader.pixels.cached import CachedPixels
from pipeprep.reader.pixels.fetching import BLOCK_REGION_BYTES, REGION_BYTES, Fetcher, RowsAhead
from pipeprep.reader.views.store import Store, open
from pipeprep.reader.views.table import Fill
from pipeprep.system.memory import reuse_large_blocks

R = TypeVar("R")
# Handing work to a thread costs about as much as copying this much. So smaller batches stay on the
# caller's thread, unless the store is so large that the disk could keep them waiting.
_HANDOVER_BYTES = 500_000
_SOON_CACHED_BYTES = 1_000_000_000
# The calls for a smaller sample are mostly Python, and threads would only queue for the GIL.
_THREADED_SAMPLE_BYTES = 20_000
# Temporary arrays reuse memory. That avoids page faults, which can double the time of a crop.
_REUSED_BYTES = 8_000_000
# Batches that are only copied go several to a task, up to this much.
_TASK_BYTES = 8 * _HANDOVER_BYTES
# Drawing costs as much for a batch as for this many rows, so they are drawn together.
_GROUP_ROWS = 1024

# A DataLoader's keywords that users type from habit.
_FOR_WORKER_PROCESSES = {"num_workers", "pin_memory", "persistent_workers", "prefetch_factor"}


class FeedOptions(TypedDict, total=False):
    """The keywords that `Loader`, `Batches` and `tf_dataset` share.

        Loader(store, 64, size=224, augment=True, columns=["age"], fill=0)

    Arguments:
        epoch: The epoch of the first pass.
        cache: "ram" decodes each row once. "device" keeps a Loader's rows on its device.
        dtype: The floating-point type of the images. With `normalize` the default is float32.
        balance: Draw every class equally often.
        weights: A column's name, or a number for each row. Rows are drawn in proportion.
        epoch_size: The rows in an epoch, over all ranks.
        size: A number or (height, width). It takes the centre, unless `augment` crops.
        augment: True for a crop and a flip, any of "hflip vflip rot90 crop", or an `Augment`.
        each: A function of (image, rng) for each HWC sample, or an albumentations pipeline.
        views: Several of each sample, as (B, V, ...): a number of independent draws, or the fixed
            turns "hflip", "flips" or "d4" for inference.
        transform: A function for each batch of images. With `normalize` it gets them on 0-1.
        rank: Which share of the rows this process takes.
        world_size: The number of shares.
        columns: Table columns to give as features. The input becomes `(images, features)`.
        fill: A number for blank features, or a dict of one for each column.
        keys: Give dicts, with your names for "image", "target", "features", "row" and any field.
        threads: How many threads read ahead. The default is one a core, up to 8, where they help.
    """

    epoch: int
    cache: Literal["ram", "device"] | None
    dtype: Any
    balance: bool
    weights: Any
    epoch_size: int | None
    size: int | tuple[int, int] | None
    augment: Augmentation
    each: SampleFunction | None
    views: int | Literal["hflip", "flips", "d4"] | None
    transform: Callable[..., Any] | None
    rank: int | None
    world_size: int | None
    columns: Sequence[str] | str | None
    fill: Fill
    keys: Keys
    threads: int | None


def as_store(store: Store | Location) -> Store:
    return store if isinstance(store, Store) else open(store)


class Feed:
    """The arguments are those of the adapters. Batches can be made on any thread."""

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
            advice = f"there are {listed(FeedOptions.__annotations__, 20)}"
            if unknown <= _FOR_WORKER_PROCESSES:
                advice = "leave these out, as pipeprep reads ahead on threads and pins for CUDA"
            raise TypeError(f"unexpected keyword arguments: {listed(sorted(unknown))}; {advice}")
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
        self.scaling = Scaling.of(normalize, store.pixels.field, self.transform is not None)
        # By its name, since it may be the type of any framework.
        is_float16 = re.search(r"\b(float16|half)\b", str(options.get("dtype")))
        if normalize is None and store.dtype == np.uint16 and is_float16:
            raise UsageError('16-bit values overflow float16; add normalize="unit"')
        self.layout = BatchLayout(
            store, options.get("keys"), options.get("columns"), options.get("fill")
        )
        self.layout.check_function("transform", self.transform, "images")
        self.stages = Stages(self.layout, options)
        wants_pairs = not (self.layout.fields or self.layout.keys or options.get("views"))
        if shuffle and wants_pairs and store.labels.targets is None:
            warnings.warn(
                f"{store.name} has no target to train on. {ways_to_a_target(store)} If the images "
                'alone are wanted, keys=["image"] says so.',
                stacklevel=level_of_caller(),
            )
        largest = min(self.order.batch_size, self.order.length)
        self._most_pictures = largest * self.stages.pictures
        store.pixels.check_fits(largest * self.stages.reads)
        self._batch_values = self._most_pictures * math.prod(self.stages.image_shape)
        self.batch_bytes = max(
            largest * self.stages.reads * store.pixels.row_bytes,
            self._batch_values * store.dtype.itemsize,
        )
        self._take_memory()
        threads = options.get("threads")
        self.threads = self._threads() if threads is None else check_whole("threads", threads, 0)

    def _threads(self) -> int:
        pixels, stages = self.store.pixels, self.stages
        others = map(pixels.other_field, self.layout.fields)
        decodes = pixels.decodes or any(other.decodes for other in others)
        if decodes or stages.each or pixels.total_bytes >= _SOON_CACHED_BYTES:
            return default_threads()
        if stages.one_by_one:
            largest = max(pixels.row_bytes, math.prod(stages.image_shape))
            return default_threads() if largest >= _THREADED_SAMPLE_BYTES else 0
        return default_threads() if self.batch_bytes >= _HANDOVER_BYTES else 0

    def _take_memory(self) -> None:
        reuse_large_blocks(_REUSED_BYTES)
        store, self.pixels, self.field_stages = self.store, self.store.pixels, {}
        if self.cache == "ram":
            self.pixels = CachedPixels(self.pixels, store.rows)
        for name in self.layout.fields:
            pixels = store.pixels.other_field(name)
            pixels = CachedPixels(pixels, store.rows) if self.cache else pixels
            self.field_stages[name] = FieldStages(store, pixels, self.stages, self._most_pictures)
        self.sources = [self.pixels, *(one.pixels for one in self.field_stages.values())]
        # Images that are kept on a device are not read again.
        self.fetcher = Fetcher(self.sources[1:] if self.cache == "device" else self.sources)
        self.buffers = Buffers(self._batch_values)
        unchanged = Factors(np.ones(1, np.float32), np.zeros(1, np.float32))
        self._scaler = Scaler(self.scaling.before or unchanged)

    def keep_in_ram(self) -> None:
        self.cache = "ram"
        self._take_memory()

    def __getstate__(self) -> dict[str, Any]:
        """Without what `_take_memory` makes."""
        made = ("pixels", "sources", "field_stages", "fetcher", "buffers", "_scaler")
        return {name: value for name, value in vars(self).items() if name not in made}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._take_memory()

    def draw_seed(self, draw: Callable[[], int]) -> None:
        """Take a seed from the framework's generator, if one is needed and none was given."""
        needed = self.order.is_random or self.stages.is_random
        if needed and not self.seed_given and self.order.world_size == 1:
            self.order = replace(self.order, seed=draw())

    def other_fields(self, batch: Batch) -> dict[str, Array]:
        """Framed as the images are, and not yet through `each`."""
        return {name: one.read(batch) for name, one in self.field_stages.items()}

    def images(self, batch: Batch, others: dict[str, Array], out: Array | None = None) -> Array:
        """The images after every stage, in the store's type. `each` changes `others` too."""
        if out is None:
            shape = len(batch.rows) * self.stages.pictures, *self.stages.image_shape
            out = self.buffers.take(shape, self.pixels.dtype)
        self.stages.run(out, self.pixels, batch, others)
        return out

    def floats(self, images: Array, dtype: np.dtype[Any]) -> Array:
        """Those images as the transform gets them, or without one the model."""
        out = self.buffers.take(images.shape, dtype)
        self._scaler.write(out, images)
        return out


class Pass:
    """An epoch, or the rest of one. Passes share nothing that changes, so they can overlap."""

    def __init__(self, feed: Feed, order: Order, start: Position) -> None:
        self._feed, self._order, self.start = feed, order, start
        self._rows = order.rows(*start)
        self._length = order.batches_of(len(self._rows))
        self._step_rows = order.batch_size * order.world_size
        self._shares = start.shares if start.done else order.world_size
        self._region = BLOCK_REGION_BYTES if order.shuffle == "blocks" else REGION_BYTES
        batches = math.ceil(_GROUP_ROWS / (order.batch_size * feed.stages.reads))
        self._group_rows = batches * order.batch_size
        rows, group_rows = self._rows, self._group_rows
        repeats = order.repeats(*start) if feed.stages.is_random else np.zeros_like(rows)

        @lru_cache(feed.threads + 2)
        def draw_group(group: int) -> Draw:
            some = slice(group * group_rows, (group + 1) * group_rows)
            keys = sample_keys(order.seed, start.epoch, rows[some], repeats[some])
            return feed.stages.draw(keys, rows[some])

        self._draw_group = draw_group

    @classmethod
    def of_epoch(cls, feed: Feed, epoch: int) -> "Pass":
        return cls(feed, feed.order, Position(epoch))

    def __len__(self) -> int:
        return self._length

    def position_after(self, batches: int) -> Position:
        epoch, done, _ = self.start
        if batches < self._length:
            return Position(epoch, done + batches * self._step_rows, self._shares)
        return Position(epoch + 1)

    def batch(self, index: int) -> Batch:
        """The same whenever it is asked for. Its rows may still have to come from the disk."""
        feed, order = self._feed, self._order
        rows = self._rows[index * order.batch_size : (index + 1) * order.batch_size]
        draw = None
        if feed.stages.is_random or feed.stages.resizes:
            group, place = divmod(index * order.batch_size, self._group_rows)
            first, count = place * feed.stages.reads, len(rows) * feed.stages.reads
            draw = part_of(self._draw_group(group), slice(first, first + count))
        return Batch(rows, draw)

    def fetched(self, index: int) -> Batch:
        """That batch with its rows in memory, for a caller who asks in no known order."""
        batch = self.batch(index)
        self._feed.fetcher.fetch(self._feed.store.rows[batch.rows])
        return batch

    def fetched_in_order(self, index: int) -> Batch:
        """The same for threads that ask roughly in order, so that later rows can be fetched too."""
        self._ahead.wait_for((index + 1) * self._order.batch_size)
        return self.batch(index)

    @cached_property
    def _ahead(self) -> RowsAhead:
        return self._feed.fetcher.ahead(self._feed.store.rows[self._rows], self._region)

    def stream(self, make: Callable[[Batch], R], first: int = 0) -> Generator[R, None, None]:
        """`make` of each batch from `first` on, run on threads."""
        feed, size, step = self._feed, self._order.batch_size, 1
        decodes = any(source.decodes for source in feed.sources)
        if feed.threads and not (decodes or feed.stages.one_by_one):
            step = max(1, _TASK_BYTES // max(1, feed.batch_bytes))

        def task(first_row: int) -> list[R]:
            start = first_row // size
            return [make(self.batch(k)) for k in range(start, min(start + step, self._length))]

        rows = feed.store.rows[self._rows[: self._length * size]]
        starts = range(first * size, len(rows), step * size)
        with (
            closing(feed.fetcher.in_turn(rows, starts, self._region)) as fetched,
            closing(prefetched(task, fetched, feed.threads)) as tasks,
        ):
            for made in tasks:
                yield from made
