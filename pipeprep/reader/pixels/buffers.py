"""Memory for batches, used again once nothing refers to it."""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np

from pipeprep.model.arrays import Array

# TensorFlow and JAX take an array as it is if it is aligned so, and copy it otherwise.
_ALIGNMENT = 64
# The blocks that are kept for reuse: as many as fit in so many bytes, and however large they are,
# enough for the batches that the threads and the caller hold at once.
_SPARE_BYTES, _LEAST_KEPT = 400_000_000, 12
_OLDEST_TRIED = 16


class Buffers:
    """For arrays of up to so many values. Fresh pages cost more to fault in than to fill.

    A block comes back only when the last array or tensor that views it has been freed, so a batch
    that the caller keeps is never overwritten.
    """

    def __init__(self, values: int) -> None:
        self._values = values
        self._lent: dict[int, deque[tuple[weakref.ref[Array], memoryview]]] = {
            itemsize: deque(maxlen=max(_LEAST_KEPT, _SPARE_BYTES // (values * itemsize + 1)))
            for itemsize in (1, 2, 4, 8)
        }

    def take(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        block = self._free_block(dtype.itemsize)
        # Built on a memoryview, this array is the base of every view that is made of it.
        owner = np.frombuffer(block, dtype, math.prod(shape))
        # The reference has no callback, because Python discards a Ctrl-C that arrives in one.
        self._lent[dtype.itemsize].append((weakref.ref(owner), block))
        return owner.reshape(shape)

    def _free_block(self, itemsize: int) -> memoryview:
        for _ in range(_OLDEST_TRIED):
            try:
                owner, block = self._lent[itemsize].popleft()
            except IndexError:
                break
            if owner() is None:
                return block
            self._lent[itemsize].append((owner, block))
        padded = np.empty(self._values * itemsize + _ALIGNMENT, np.uint8)
        return padded[-padded.ctypes.data % _ALIGNMENT :].data
