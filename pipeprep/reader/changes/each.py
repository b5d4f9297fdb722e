"""`each=`: the user's own step on each sample, on the reader's threads."""

import copy
import random
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from pipeprep.model.arrays import Array, texts
from pipeprep.model.errors import DataError, UsageError
from pipeprep.model.schema import IMAGE
from pipeprep.model.wording import printable
from pipeprep.reader.batches.layout import BatchLayout, is_albumentations

SampleFunction = Callable[..., Any]  # of (image, rng), and of each other field by its name


class Each:
    def __init__(self, function: Any, layout: BatchLayout) -> None:
        if not callable(function):
            raise UsageError(f"each is one function of (image, rng), not {function!r}")
        self._function: SampleFunction = function
        if is_albumentations(function):
            self._function = _Albumentations(function, layout)
        layout.check_function("each=", self._function, "image", "rng")
        self._layout = layout

    def apply(self, parts: dict[str, Array], keys: Array, rows: Array) -> None:
        """Replace each (H, W, C) image of a batch, and its fields, with what the function gives."""
        images, layout = parts[IMAGE], self._layout
        for index, (key, row) in enumerate(zip(keys.tolist(), rows.tolist(), strict=True)):
            fields = {name: parts[name][index] for name in layout.fields}
            try:
                result = self._function(images[index], np.random.default_rng(key), **fields)
            except Exception as error:
                cause = printable(f"{type(error).__name__}: {error}")
                raise DataError(f"each= failed on image {self._name(row)} with {cause}") from error
            for name, new in layout.result_parts("each=", result).items():
                parts[name][index] = self._checked(name, parts[name][index], new, row)

    def _checked(self, name: str, given: Array, result: Any, row: int) -> Array:
        free_axes = int(name in self._layout.with_items)  # Items may be added or dropped.
        if isinstance(result, np.ndarray) and result.ndim == 2 and given.shape[2:] == (1,):
            result = result[..., None]  # OpenCV drops the axis of a single channel.
        if not isinstance(result, np.ndarray):
            found = type(result).__name__
        elif (result.shape[free_axes:], result.dtype) != (given.shape[free_axes:], given.dtype):
            found = f"{result.dtype} {result.shape}"
        else:
            return result
        if name == IMAGE:
            kind = "an image" if self._layout.fields else "an array"
        else:
            kind = name if free_axes else f"a {name}"
        raise UsageError(
            f"each= must return {kind} of {given.dtype} {given.shape}, as it was given, but for "
            f"image {self._name(row)} it returned {found}",
            advice="Leave resizing to size=, and floats to normalize= or transform=.",
        )

    def _name(self, row: int) -> str:
        return printable(texts(self._layout.store.labels.ids[row : row + 1])[0])


class _Albumentations:
    """A pipeline keeps its generators inside it, so each thread has a copy to seed."""

    def __init__(self, pipeline: Any, layout: BatchLayout) -> None:
        if not hasattr(pipeline, "set_random_state"):
            raise UsageError("each= needs albumentations 2 or later, whose draws can be seeded")
        self._pipeline, self._layout, self._per_thread = pipeline, layout, threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Albumentations, (self._pipeline, self._layout)

    def __call__(self, image: Array, rng: np.random.Generator, **fields: Array) -> Any:
        if not hasattr(self._per_thread, "pipeline"):
            self._per_thread.pipeline = copy.deepcopy(self._pipeline)
        pipeline = self._per_thread.pipeline
        pipeline.set_random_state(rng, random.Random(int(rng.integers(2**62))))
        return self._layout.through_albumentations(pipeline, image, **fields)
