"""Memory for batches, used again once nothing refers to it."""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np

from pipeprep.model.arrays import Array

# TensorFlow and JAX take an array as it is if it is aligned so, and copy it otherwise.
_ALIGNMENT = 64
_SPARE_BYTES = 400_000_000


class Buffers:
    """Fresh pages cost more to fault in than to fill.

    A block comes back only when the last array or tensor that views it has been freed, so a batch
    that the caller keeps is never overwritten.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._spare: deque[memoryview] = deque(maxlen=max(2, _SPARE_BYTES // (size + 1)))

    def take(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        try:
            block = self._spare.pop()
        except IndexError:
            padded = np.empty(self._size + _ALIGNMENT, np.uint8)
            block = padded[-padded.ctypes.data % _ALIGNMENT :].data
        # Built on a memoryview, this array is the base of every view that is made of it.
        owner = np.frombuffer(block, dtype, math.prod(shape))
        weakref.finalize(owner, self._spare.append, block).atexit = False
        return owner.reshape(shape)
