"""Finished NHWC batches in the structure that Keras and tf.data expect."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Unpack

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError
from pipeprep.reader.feed import Batch, Feed, FeedOptions, Pass
from pipeprep.reader.keys import keyed
from pipeprep.reader.order import Position
from pipeprep.reader.scaling import Scaler, check_transformed

_PASSES_KEPT = 4


class NumpyFeed(Feed):
    def __init__(self, *arguments: Any, **options: Unpack[FeedOptions]) -> None:
        super().__init__(*arguments, **options)
        if self.cache == "device":
            raise UsageError('cache="device" is for PyTorch\'s Loader; here there is cache="ram"')
        self.stages.check_libraries()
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
        images, after = self.images(batch), self.scaling.after
        if self.scaling.before or self.dtype != images.dtype:
            images = self.floats(images, np.dtype(np.float32) if after else self.dtype)
        if self.transform is not None and self.stages.views:
            changed = self._transformed(images.reshape(-1, *self.stages.image_shape))
            images = self.in_views(changed, len(images))
        elif self.transform is not None:
            images = self._transformed(images)
        if self.keys:
            parts = {"image": images, "features": batch.features, "target": batch.targets}
            return keyed(self.keys, row=batch.rows.copy(), **parts)
        return structured(images, batch.features, batch.targets)

    def _transformed(self, images: Array) -> Any:
        """The transform, and then the mean and std."""
        result, after = self.transform(images), self.scaling.after
        if not after:
            return result
        result = np.asarray(result)
        check_transformed(result, result.dtype.kind == "f", -1, len(after.scale))
        scaled = np.empty(result.shape, self.dtype)
        Scaler(after).write(scaled, result)
        return scaled


def structured(images: Any, features: Any, targets: Any) -> Any:
    if features is None:
        return images if targets is None else (images, targets)
    # Without the outer tuple, Keras would take the features for targets.
    return ((images, features),) if targets is None else ((images, features), targets)
