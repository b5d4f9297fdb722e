"""OpenCV, for warps, colour, blur and faster crops. Any of its distributions will do."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import MissingExtra
from pipeprep.model.installing import install_command


@cache
def opencv() -> Any:
    try:
        return import_module("cv2")
    except ImportError as error:
        raise MissingExtra(
            f"rotate, shift, zoom, shear, the colour changes and blur need OpenCV ({error})",
            advice=f"It is pipeprep's `augment` extra: {install_command('opencv-python-headless')}",
        ) from None


@cache
def has_opencv() -> bool:
    try:
        opencv()
    except MissingExtra:
        return False
    return True


def apply_into(out: Array, image: Array, action: Callable[[Array, Array], object]) -> None:
    """`action(source, result)`, on arrays that OpenCV takes: no float16, and up to 4 channels."""
    if image.shape[2] <= 4 and out.dtype != np.float16:
        action(image, out)
        return
    dtype = np.float32 if out.dtype == np.float16 else out.dtype
    for first in range(0, image.shape[2], 4):
        planes = out[..., first : first + 4]
        result = np.empty(planes.shape, dtype)
        action(np.ascontiguousarray(image[..., first : first + 4], dtype), result)
        planes[:] = result
