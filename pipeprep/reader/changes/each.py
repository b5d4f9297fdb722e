"""`each=`: the user's own step on each sample, on the reader's threads."""

import copy
import random
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from pipeprep.imaging.functions.transform import check_takes_mask
from pipeprep.model.arrays import Array, texts
from pipeprep.model.errors import DataError, UsageError
from pipeprep.model.wording import printable
from pipeprep.reader.batches.transforming import WITHOUT_MASKS, checked_pair, is_albumentations
from pipeprep.reader.views.store import Store

SampleFunction = Callable[..., Any]  # of (image, rng), and beside masks (image, rng, mask)


class Each:
    def __init__(self, function: Any, store: Store) -> None:
        if not callable(function):
            raise UsageError(f"each is one function of (image, rng), not {function!r}")
        self._function: SampleFunction = function
        if is_albumentations(function):
            self._function = _Albumentations(function)
        self._store = store

    def check_takes_mask(self) -> None:
        check_takes_mask("each=", self._function, "image", "rng", way_out=WITHOUT_MASKS)

    def apply(self, images: Array, masks: Array | None, keys: Array, rows: Array) -> None:
        """Replace each (H, W, C) image of a batch, and its mask, with what the function returns."""
        if images.ndim == 5:  # A sample's views share its key.
            for view in range(images.shape[1]):
                self.apply(images[:, view], None if masks is None else masks[:, view], keys, rows)
            return
        for index, (key, row) in enumerate(zip(keys.tolist(), rows.tolist(), strict=True)):
            image, rng = images[index], np.random.default_rng(key)
            if masks is None:
                self._replace(image, self._call(row, image, rng), "an array", row)
            else:
                result = self._call(row, image, rng, mask=masks[index])
                new_image, new_mask = checked_pair("each=", result)
                self._replace(image, new_image, "an image", row)
                self._replace(masks[index], new_mask, "a mask", row)

    def _call(self, row: int, *arguments: Any, **mask: Array) -> Any:
        try:
            return self._function(*arguments, **mask)
        except Exception as error:
            cause = printable(f"{type(error).__name__}: {error}")
            raise DataError(f"each= failed on image {self._name(row)} with {cause}") from error

    def _replace(self, given: Array, result: Any, kind: str, row: int) -> None:
        if isinstance(result, np.ndarray) and result.ndim == 2 and given.shape[2:] == (1,):
            result = result[..., None]  # OpenCV drops the axis of a single channel.
        if not isinstance(result, np.ndarray):
            found = type(result).__name__
        elif (result.shape, result.dtype) != (given.shape, given.dtype):
            found = f"{result.dtype} {result.shape}"
        else:
            given[:] = result
            return
        raise UsageError(
            f"each= must return {kind} of {given.dtype} {given.shape}, as it was given, but for "
            f"image {self._name(row)} it returned {found}",
            advice="Leave resizing to size=, and floats to normalize= or transform=.",
        )

    def _name(self, row: int) -> str:
        return printable(texts(self._store.labels.ids[row : row + 1])[0])


class _Albumentations:
    """A pipeline keeps its generators inside it, so each thread has a copy to seed."""

    def __init__(self, pipeline: Any) -> None:
        if not hasattr(pipeline, "set_random_state"):
            raise UsageError("each= needs albumentations 2 or later, whose draws can be seeded")
        self._pipeline, self._per_thread = pipeline, threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Albumentations, (self._pipeline,)

    def __call__(self, image: Array, rng: np.random.Generator, mask: Array | None = None) -> Any:
        if not hasattr(self._per_thread, "pipeline"):
            self._per_thread.pipeline = copy.deepcopy(self._pipeline)
        pipeline = self._per_thread.pipeline
        pipeline.set_random_state(rng, random.Random(int(rng.integers(2**62))))
        if mask is None:
            return pipeline(image=image)["image"]
        result = pipeline(image=image, mask=mask)
        return result["image"], result["mask"]
