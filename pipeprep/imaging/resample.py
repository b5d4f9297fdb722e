"""The one resize call: SIMD wherever this installation has it."""

import threading
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import PIL
from PIL import Image

from pipeprep.imaging.pixels import (
    Pixels,
    as_array,
    as_image,
    has_alpha,
    is_deep,
    premultiplied,
    unpremultiplied,
)
from pipeprep.model.arrays import Array
from pipeprep.model.geometry import Box, Size

if ".post" in PIL.__version__:
    RESIZER = "pillow-simd"
elif find_spec("cykooz_resizer"):
    import cykooz_resizer as cykooz

    RESIZER = "cykooz.resizer"
else:
    RESIZER = "pillow"

_CYKOOZ_FILTERS = {"bilinear": "bilinear", "bicubic": "catmull_rom", "lanczos": "lanczos3"}
_per_thread = threading.local()


def resample(pixels: Pixels, box: Box, size: Size, filter_name: str, exact: bool) -> Array:
    """The part `box` of the pixels, scaled to `size`."""
    left, top, right, bottom = box
    one_to_one = (bottom - top, right - left) == size
    if one_to_one and not left % 1 and not top % 1:
        return as_array(pixels)[int(top) : int(bottom), int(left) : int(right)]
    if RESIZER == "cykooz.resizer" and not exact:
        return _cykooz().picture(pixels, box, size, filter_name)
    return _with_pillow(pixels, box, size, filter_name)


def resample_planes(pixels: Array, box: Box, size: Size) -> Array:
    """The same with a bilinear filter, for any type and depth. No channel is taken for alpha.

    float16 comes back as float32.
    """
    # Each resizer copies what it is given, so leave out the lines that the filter does not reach.
    left, top, right, bottom = box
    reach = 2 + (bottom - top) / size[0]
    first = max(0, int(top - reach))
    pixels, box = pixels[first : int(bottom + reach)], (left, top - first, right, bottom - first)
    depth = pixels.shape[2]
    if pixels.dtype == np.float16:
        pixels = pixels.astype(np.float32)
    if RESIZER == "cykooz.resizer" and depth <= 4:
        return _cykooz().planes(pixels, box, size)
    if depth == 1 or (depth == 3 and pixels.dtype == np.uint8):
        return _with_pillow(pixels, box, size, "bilinear")
    return np.dstack([resample_planes(plane, box, size) for plane in np.dsplit(pixels, depth)])


def _with_pillow(pixels: Pixels, box: Box, size: Size, filter_name: str) -> Array:
    def resized(part: Pixels) -> Array:
        kernel = Image.Resampling[filter_name.upper()]
        return as_array(as_image(part).resize(size[::-1], kernel, box))

    if not is_deep(pixels):
        return resized(pixels)
    # Pillow has no mode for several 16-bit channels.
    weighted = has_alpha(pixels) and filter_name != "nearest"
    array = premultiplied(as_array(pixels)) if weighted else as_array(pixels)
    stacked = np.dstack([resized(plane) for plane in np.dsplit(array, array.shape[2])])
    return unpremultiplied(stacked) if weighted else stacked


class _Cykooz:
    """One thread's resizer."""

    def __init__(self) -> None:
        self._resizer = cykooz.Resizer()
        self._bilinear = cykooz.ResizeOptions(_algorithm("bilinear"), use_alpha=False)

    def picture(self, pixels: Pixels, box: Box, size: Size, filter_name: str) -> Array:
        options = _options(box, filter_name)
        if isinstance(pixels, Image.Image) and pixels.mode in ("L", "RGB") and not pixels.readonly:
            image = Image.new(pixels.mode, size[::-1])
            self._resizer.resize_pil(pixels, image, options)
            return as_array(image)
        return self._resized(as_array(pixels), size, options)

    def planes(self, pixels: Array, box: Box, size: Size) -> Array:
        self._bilinear.crop_box = _crop_box(box)
        return self._resized(pixels, size, self._bilinear)

    def _resized(self, pixels: Array, size: Size, options: Any) -> Array:
        height, width, depth = pixels.shape
        kind = _pixel_type(pixels.itemsize, depth)
        source = cykooz.ImageData(width, height, kind, pixels.tobytes())
        result = cykooz.ImageData(size[1], size[0], kind)
        self._resizer.resize(source, result, options)
        return np.ndarray((*size, depth), pixels.dtype, result.get_buffer())


def _cykooz() -> _Cykooz:
    if not hasattr(_per_thread, "cykooz"):
        _per_thread.cykooz = _Cykooz()
    own: _Cykooz = _per_thread.cykooz
    return own


@lru_cache(maxsize=256)
def _options(box: Box, filter_name: str) -> Any:
    return cykooz.ResizeOptions(_algorithm(filter_name), use_alpha=True, crop_box=_crop_box(box))


def _algorithm(filter_name: str) -> Any:
    return cykooz.ResizeAlg.convolution(cykooz.FilterType[_CYKOOZ_FILTERS[filter_name]])


def _crop_box(box: Box) -> Any:
    # Multiples of 2^-16 add up exactly, so rounding cannot push the box past the image's edge.
    left, top, right, bottom = [round(edge * 65536) / 65536 for edge in box]
    return cykooz.CropBox(left, top, right - left, bottom - top)


@lru_cache
def _pixel_type(value_bytes: int, depth: int) -> Any:
    kind = {1: "U8", 2: "U16", 4: "F32"}[value_bytes]
    return cykooz.PixelType[kind + (f"x{depth}" if depth > 1 else "")]
