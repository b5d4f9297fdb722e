"""Finished NHWC batches in the structure that Keras and tf.data expect."""

from typing import Any, Unpack

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError
from pipeprep.reader.augment import augmented
from pipeprep.reader.feed import Batch, Feed, FeedOptions

_CACHE_BYTES = 200_000


class NumpyFeed(Feed):
    def __init__(self, *arguments: Any, **options: Unpack[FeedOptions]) -> None:
        super().__init__(*arguments, **options)
        self.transform = options.get("transform")
        default = self.store.dtype if self.scaling is None else np.dtype(np.float32)
        given = options.get("dtype")
        try:
            self.dtype = np.dtype(getattr(given, "as_numpy_dtype", given) or default)
        except TypeError:
            raise UsageError(f"dtype must be a floating-point type, not {given!r}") from None
        if self.dtype != default and "float" not in self.dtype.name:
            raise UsageError(f"dtype must be a floating-point type, not {self.dtype}")

    def arrays(self, batch: Batch) -> Any:
        images = self.images(batch)
        if batch.draw:
            images = augmented(images, batch.draw)
        images = self._normalised(images)
        if self.transform:
            images = self.transform(images)
        return structured(images, batch.features, batch.targets)

    def _normalised(self, images: Array) -> Array:
        if self.scaling is None:
            return images.astype(self.dtype, copy=False)
        # Along whole lines, since NumPy cannot vectorise over three channels; and a few at a
        # time, so that both steps find them in the processor's cache.
        scale, shift = (np.tile(values, images.shape[2]) for values in self.scaling)
        lines = images.reshape(-1, len(scale))
        result = np.empty(lines.shape, np.float32)
        step = max(1, _CACHE_BYTES // len(scale))
        for start in range(0, len(lines), step):
            block = result[start : start + step]
            block[:] = lines[start : start + step]
            block *= scale
            block += shift
        return result.reshape(images.shape).astype(self.dtype, copy=False)


def structured(images: Any, features: Any, targets: Any) -> Any:
    if features is None:
        return images if targets is None else (images, targets)
    # Without the outer tuple, Keras would take the features for targets.
    return ((images, features),) if targets is None else ((images, features), targets)
