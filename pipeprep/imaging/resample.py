"""The one resize call: SIMD wherever this installation has it."""

import threading
from collections.abc import Callable
from functools import lru_cache, partial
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
        return _with_cykooz(pixels, size, _options(box, filter_name, use_alpha=True))
    return _with_pillow(pixels, box, size, filter_name)


def resample_floats(values: Array, box: Box, size: Size, filter_name: str) -> Array:
    """As float32. The kernels overshoot at edges, and floats have no end to stop at."""
    scale = partial(resample, box=box, size=size, filter_name=filter_name, exact=True)
    scaled = by_plane(scale, values.astype(np.float32, copy=False))
    return scaled.clip(float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None)))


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
        return _with_cykooz(pixels, size, _options(box, "bilinear", use_alpha=False))
    if depth == 1 or (depth == 3 and pixels.dtype == np.uint8):
        return _with_pillow(pixels, box, size, "bilinear")
    return by_plane(lambda plane: resample_planes(plane, box, size), pixels)


def by_plane(resized: Callable[[Array], Array], pixels: Array) -> Array:
    return np.dstack([resized(plane) for plane in np.dsplit(pixels, pixels.shape[2])])


def _with_pillow(pixels: Pixels, box: Box, size: Size, filter_name: str) -> Array:
    def resized(part: Pixels) -> Array:
        kernel = Image.Resampling[filter_name.upper()]
        return as_array(as_image(part).resize(size[::-1], kernel, box))

    if not is_deep(pixels):
        return resized(pixels)
    # Pillow has no mode for several 16-bit channels.
    if has_alpha(pixels) and filter_name != "nearest":
        return unpremultiplied(by_plane(resized, premultiplied(as_array(pixels))))
    return by_plane(resized, as_array(pixels))


def _with_cykooz(pixels: Pixels, size: Size, options: Any) -> Array:
    if not hasattr(_per_thread, "resizer"):
        _per_thread.resizer = cykooz.Resizer()
    if isinstance(pixels, Image.Image) and pixels.mode in ("L", "RGB") and not pixels.readonly:
        image = Image.new(pixels.mode, size[::-1])
        _per_thread.resizer.resize_pil(pixels, image, options)
        return as_array(image)
    array = as_array(pixels)
    height, width, depth = array.shape
    kind = _pixel_type(array.itemsize, depth)
    source = cykooz.ImageData(width, height, kind, array.tobytes())
    result = cykooz.ImageData(size[1], size[0], kind)
    _per_thread.resizer.resize(source, result, options)
    return np.ndarray((*size, depth), array.dtype, result.get_buffer())


@lru_cache(maxsize=256)
def _options(box: Box, filter_name: str, use_alpha: bool) -> Any:
    algorithm = cykooz.ResizeAlg.convolution(cykooz.FilterType[_CYKOOZ_FILTERS[filter_name]])
    # Multiples of 2^-16 add up exactly, so rounding cannot push the box past the image's edge.
    left, top, right, bottom = [round(edge * 65536) / 65536 for edge in box]
    crop_box = cykooz.CropBox(left, top, right - left, bottom - top)
    return cykooz.ResizeOptions(algorithm, use_alpha=use_alpha, crop_box=crop_box)


@lru_cache
def _pixel_type(value_bytes: int, depth: int) -> Any:
    kind = {1: "U8", 2: "U16", 4: "F32"}[value_bytes]
    return cykooz.PixelType[kind + (f"x{depth}" if depth > 1 else "")]
