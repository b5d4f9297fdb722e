"""Batches of NumPy arrays. Each framework adds only an adapter to this.

A Feed is a store and the checked arguments, and turns a `Batch` of row numbers and draws into
pixels. A `Pass` goes through it, and makes its batches in order on threads.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypedDict, Unpack

import numpy as np

from pipeprep.config.option import Location
from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError
from pipeprep.model.wording import listed
from pipeprep.reader.batches.arguments import (
    check_columns,
    check_transform,
    check_whole,
)
from pipeprep.reader.batches.layout import (
    FEATURES,
    ROW,
    TARGET,
    Keys,
    Layout,
    Parts,
    is_albumentations,
)
from pipeprep.reader.batches.order import Shuffle, checked_order
from pipeprep.reader.batches.prefetch import default_threads
from pipeprep.reader.batches.scaling import Factors, Normalize, Scaler, Scaling
from pipeprep.reader.changes.augment import Augmentation
from pipeprep.reader.changes.draws import Draw
from pipeprep.reader.changes.each import SampleFunction
from pipeprep.reader.changes.field_stages import FieldStages
from pipeprep.reader.changes.stages import Stages
from pipeprep.reader.pixels.buffers import BatchBuffers
from pipeprep.reader.pixels.cached import CachedPixels
from pipeprep.reader.pixels.fetching import Fetcher
from pipeprep.reader.views.store import Store, open
from pipeprep.reader.views.table import Fill, feature_matrix
from pipeprep.system.memory import reuse_large_blocks

# Handing work to a thread costs about as much as copying this much. So smaller batches stay on the
# caller's thread, unless the store is so large that the disk could keep them waiting.
HANDOVER_BYTES = 500_000
_SOON_CACHED_BYTES = 1_000_000_000
# The calls for a smaller sample are mostly Python, and threads would only queue for the GIL.
_THREADED_SAMPLE_BYTES = 20_000
# This spares a sample's passing arrays from page faults, which can double the time of a crop.
_REUSED_BYTES = 8_000_000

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
        views: 2, 4 or 8 fixed turns of each image, as (B, V, ...), for inference.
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
    views: Literal["hflip", "flips", "d4"] | None
    transform: Callable[..., Any] | None
    rank: int | None
    world_size: int | None
    columns: Sequence[str] | str | None
    fill: Fill
    keys: Keys
    threads: int | None


class Batch(NamedTuple):
    """All of a batch but its images and other fields."""

    rows: Array  # in the view
    features: Array | None
    targets: Array | None
    draw: Draw | None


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
        self.transform = _checked_transform(options.get("transform"))
        self.normalize = normalize
        self.scaling = Scaling.of(normalize, store, self.transform is not None)
        if normalize is None and store.dtype == np.uint16 and _is_float16(options.get("dtype")):
            raise UsageError('16-bit values overflow float16; add normalize="unit"')
        names = check_columns(options.get("columns"), options.get("fill"))
        self.features = feature_matrix(store.labels, names, options.get("fill")) if names else None
        self.layout = Layout(store, options.get("keys"), bool(names))
        self.layout.check_function("transform", self.transform, "images")
        self.stages = Stages(
            store,
            self.layout,
            options.get("size"),
            options.get("augment"),
            options.get("views"),
            options.get("each"),
        )
        self._largest = largest = min(self.order.batch_size, self.order.length)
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
        others = map(pixels.other_field, self.layout.fields)
        decodes = pixels.decodes or any(other.decodes for other in others)
        if decodes or stages.each or pixels.total_bytes >= _SOON_CACHED_BYTES:
            return default_threads()
        if stages.one_by_one:
            largest = max(pixels.row_bytes, math.prod(stages.image_shape))
            return default_threads() if largest >= _THREADED_SAMPLE_BYTES else 0
        return default_threads() if self.batch_bytes >= HANDOVER_BYTES else 0

    def _take_memory(self) -> None:
        reuse_large_blocks(_REUSED_BYTES)
        self.pixels = self.store.pixels
        if self.cache == "ram":
            self.pixels = CachedPixels(self.pixels, self.store.rows)
        self.field_stages = {
            name: FieldStages(self.store, name, self.stages, self._largest, bool(self.cache))
            for name in self.layout.fields
        }
        self.sources = [self.pixels, *(one.pixels for one in self.field_stages.values())]
        # Images that are kept on a device are not read again.
        self.fetcher = Fetcher(self.sources[1:] if self.cache == "device" else self.sources)
        self.buffers = BatchBuffers(self._batch_values)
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
        return {name: one.read(batch.rows, batch.draw) for name, one in self.field_stages.items()}

    def images(self, batch: Batch, others: dict[str, Array], out: Array | None = None) -> Array:
        """The images after every stage, in the store's type. `each` changes `others` too."""
        if out is None:
            out = self.buffers.take((len(batch.rows), *self.stages.shape), self.pixels.dtype)
        self.stages.run(out, self.pixels, batch.rows, batch.draw, others)
        return out

    def labels(self, batch: Batch) -> Parts:
        """The parts that are not fields."""
        parts = {FEATURES: batch.features, TARGET: batch.targets}
        if ROW in self.layout.keys:
            parts[ROW] = batch.rows.copy()
        return parts

    def floats(self, images: Array, dtype: np.dtype[Any]) -> Array:
        """Those images as the transform gets them, or without one the model."""
        out = self.buffers.take(images.shape, dtype)
        self._scaler.write(out, images)
        return out


def _checked_transform(transform: Any) -> Any:
    if is_albumentations(transform):
        raise UsageError("transform gets whole batches; give albumentations as each= instead")
    return check_transform(transform)


def _is_float16(dtype: Any) -> bool:
    """By its name, since it may be the type of any framework."""
    return bool(re.search(r"\b(float16|half)\b", str(dtype)))
