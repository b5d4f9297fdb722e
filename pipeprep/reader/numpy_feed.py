"""Finished NHWC batches in the structure that Keras and tf.data expect."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Unpack

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError
from pipeprep.reader.augment import augmented
from pipeprep.reader.feed import Batch, Feed, FeedOptions, Pass
from pipeprep.reader.keys import keyed
from pipeprep.reader.order import Position
from pipeprep.reader.scaling import Factors, check_transformed

_CACHE_BYTES = 200_000
_PASSES_KEPT = 4


class NumpyFeed(Feed):
    def __init__(self, *arguments: Any, **options: Unpack[FeedOptions]) -> None:
        super().__init__(*arguments, **options)
        if self.cache == "device":
            raise UsageError('cache="device" is for PyTorch\'s Loader; here there is cache="ram"')
        default = self.store.dtype if self.scaling.before is None else np.dtype(np.float32)
        given = options.get("dtype")
        try:
            self.dtype = np.dtype(getattr(given, "as_numpy_dtype", given) or default)
        except TypeError:
            raise UsageError(f"dtype must be a floating-point type, not {given!r}") from None
        if self.dtype != default and "float" not in self.dtype.name:
            raise UsageError(f"dtype must be a floating-point type, not {self.dtype}")

    def recent_passes(self) -> Callable[[int], Pass]:
        """A function from an epoch to its pass, for those who ask for batches one by one."""
        return lru_cache(_PASSES_KEPT)(lambda epoch: Pass(self, self.order, Position(epoch)))

    def arrays(self, batch: Batch) -> Any:
        images = self.images(batch)
        if batch.draw:
            images = augmented(images, batch.draw)
        before, after = self.scaling
        if before:
            images = _scaled(images, before)
        if after:
            images = np.asarray(self.transform(images))
            check_transformed(images, images.dtype.kind == "f", -1, len(after.scale))
            images = _scaled(images, after)
        images = images.astype(self.dtype, copy=False)
        if self.transform is not None and not after:
            images = self.transform(images)
        if self.keys:
            parts = {"image": images, "features": batch.features, "target": batch.targets}
            return keyed(self.keys, row=batch.rows.copy(), **parts)
        return structured(images, batch.features, batch.targets)


def _scaled(images: Array, factors: Factors) -> Array:
    # Along whole lines, since NumPy cannot vectorise over three channels; and a few at a time, so
    # that both steps find them in the processor's cache.
    line = images.shape[-2] * images.shape[-1]
    scale, shift = (np.tile(values, line // len(values)) for values in factors)
    lines = images.reshape(-1, len(scale))
    result = np.empty(lines.shape, np.float32)
    step = max(1, _CACHE_BYTES // len(scale))
    for start in range(0, len(lines), step):
        block = result[start : start + step]
        block[:] = lines[start : start + step]
        block *= scale
        block += shift
    return result.reshape(images.shape)


def structured(images: Any, features: Any, targets: Any) -> Any:
    if features is None:
        return images if targets is None else (images, targets)
    # Without the outer tuple, Keras would take the features for targets.
    return ((images, features),) if targets is None else ((images, features), targets)
