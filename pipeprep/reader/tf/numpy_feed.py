"""Finished NHWC batches in the structure that Keras and tf.data expect."""

import os
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, Unpack

import numpy as np

from pipeprep.model.errors import UsageError
from pipeprep.model.schema import IMAGE
from pipeprep.reader.batches.feed import Feed, FeedOptions, Pass
from pipeprep.reader.batches.layout import FEATURES, BatchLayout, Parts
from pipeprep.reader.batches.scaling import Scaler, check_transformed
from pipeprep.reader.changes.draws import Batch

_PASSES_KEPT = 4
WHOLE_DTYPE = "int32"  # of class numbers; every back end has it, and so do TPUs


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
        return self.arranged(self.parts(batch))

    def arranged(self, parts: Parts) -> Any:
        return for_keras(self.layout, parts, lambda values: values.astype(WHOLE_DTYPE))

    def parts(self, batch: Batch) -> Parts:
        parts, others = self.layout.labels(batch.rows), self.other_fields(batch)
        images, after = self.images(batch, others), self.scaling.after
        if self.scaling.before or self.dtype != images.dtype:
            images = self.floats(images, np.dtype(np.float32) if after else self.dtype)
        parts[IMAGE] = images
        for name, values in others.items():
            parts[name] = self.field_stages[name].for_loss(values, WHOLE_DTYPE)
        axes = self.stages.axes
        return self.layout.transformed(self.transform, parts, axes, self._with_mean_and_std)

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


def for_keras(layout: BatchLayout, parts: Parts, as_whole: Callable[[Any], Any]) -> Any:
    batch = layout.arranged(parts, as_whole)
    if layout.keys or batch[1] is not None:
        return batch
    # Without the outer tuple, Keras would take the features for targets.
    return batch[:1] if FEATURES in parts else batch[0]
