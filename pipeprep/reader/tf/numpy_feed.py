"""Finished NHWC batches in the structure that Keras and tf.data expect."""

import os
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, Unpack

import numpy as np

from pipeprep.model.errors import UsageError
from pipeprep.reader.batches.feed import Batch, Feed, FeedOptions
from pipeprep.reader.batches.keys import keyed
from pipeprep.reader.batches.passes import Pass
from pipeprep.reader.batches.scaling import Scaler, check_transformed
from pipeprep.reader.batches.transforming import in_views, transformed

_PASSES_KEPT = 4
MASK_DTYPE = "int32"  # of class numbers; every back end has it, and so do TPUs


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
        return lru_cache(_PASSES_KEPT)(partial(Pass.of_epoch, self))

    def arrays(self, batch: Batch) -> Any:
        masks = self.masks(batch)
        images, after = self.images(batch, masks), self.scaling.after
        if self.mask_stages and masks is not None:
            masks = self.mask_stages.for_loss(masks, MASK_DTYPE)
        if self.scaling.before or self.dtype != images.dtype:
            images = self.floats(images, np.dtype(np.float32) if after else self.dtype)
        if self.transform is not None:
            views = self.stages.views
            images, masks = transformed(self.transform, images, masks, views)
            images = in_views(self._with_mean_and_std(images), len(batch.rows), views)
            masks = in_views(masks, len(batch.rows), views)
        if self.keys:
            parts = {"image": images, "features": batch.features, "target": batch.targets}
            return keyed(self.keys, row=batch.rows.copy(), mask=masks, **parts)
        return structured(images, batch.features, batch.targets if masks is None else masks)

    def _with_mean_and_std(self, result: Any) -> Any:
        after = self.scaling.after
        if not after:
            return result
        result = np.asarray(result)
        check_transformed(result, result.dtype.kind == "f", -1, len(after.scale))
        scaled = np.empty(result.shape, self.dtype)
        Scaler(after).write(scaled, result)
        return scaled


def processes() -> int:
    """Among how many processes `keras.distribution` shares out the batches."""
    distribution = _distribution()
    if not getattr(distribution, "auto_shard_dataset", False):
        return 1
    return int(getattr(distribution, "num_data_shards", 1))


def is_one_of_several() -> bool:
    """Processes that share out batches must agree on the order, so none may draw its own seed."""
    jax = _distribution() and sys.modules.get("jax")  # Before 3.16, Keras leaves the count to it.
    return "TF_CONFIG" in os.environ or processes() > 1 or bool(jax and jax.process_count() > 1)


def _distribution() -> Any:
    keras = sys.modules.get("keras")
    return keras and keras.distribution.distribution()


def structured(images: Any, features: Any, targets: Any) -> Any:
    if features is None:
        return images if targets is None else (images, targets)
    # Without the outer tuple, Keras would take the features for targets.
    return ((images, features),) if targets is None else ((images, features), targets)
