"""`each=`: the user's own step on each sample, on the reader's threads."""

import copy
import random
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from pipeprep.model.arrays import Array, texts
from pipeprep.model.errors import DataError, UsageError
from pipeprep.model.wording import printable
from pipeprep.reader.store import Store

SampleFunction = Callable[[Array, np.random.Generator], Any]


class Each:
    def __init__(self, function: Any, store: Store) -> None:
        if not callable(function):
            raise UsageError(f"each is one function of (image, rng), not {function!r}")
        is_pipeline = hasattr(function, "set_random_state")
        self._function: SampleFunction = _Albumentations(function) if is_pipeline else function
        self._store = store

    def apply(self, image: Array, key: int, row: int) -> None:
        """Replace an (H, W, C) image with what the function makes of it."""
        try:
            result = self._function(image, np.random.default_rng(key))
        except Exception as error:
            cause = printable(f"{type(error).__name__}: {error}")
            raise DataError(f"each= failed on image {self._name(row)} with {cause}") from error
        if isinstance(result, np.ndarray) and result.ndim == 2 and image.shape[2] == 1:
            result = result[..., None]  # OpenCV drops the axis of a single channel.
        if not isinstance(result, np.ndarray):
            found = type(result).__name__
        elif (result.shape, result.dtype) != (image.shape, image.dtype):
            found = f"{result.dtype} {result.shape}"
        else:
            image[:] = result
            return
        raise UsageError(
            f"each= must return an array of {image.dtype} {image.shape}, as it was given, but for "
            f"image {self._name(row)} it returned {found}",
            advice="Leave resizing to size=, and floats to normalize= or transform=.",
        )

    def _name(self, row: int) -> str:
        return printable(texts(self._store.labels.ids[row : row + 1])[0])


class _Albumentations:
    """A pipeline keeps its generators inside it, so each thread has a copy to seed."""

    def __init__(self, pipeline: Any) -> None:
        self._pipeline, self._per_thread = pipeline, threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Albumentations, (self._pipeline,)

    def __call__(self, image: Array, rng: np.random.Generator) -> Any:
        if not hasattr(self._per_thread, "pipeline"):
            self._per_thread.pipeline = copy.deepcopy(self._pipeline)
        pipeline = self._per_thread.pipeline
        pipeline.set_random_state(rng, random.Random(int(rng.integers(2**62))))
        return pipeline(image=image)["image"]
