"""Pixels in flight, and the plain conversions between their layouts and depths."""

import numpy as np
from PIL import Image

from pipeprep.model.arrays import Array
from pipeprep.model.geometry import Geometry

# An (H, W, C) array of uint8 or uint16 that is grey, grey and alpha, RGB or RGBA by its C; or a
# Pillow image in one of those modes, which can be resized without first being copied out.
Pixels = Array | Image.Image
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# Looking each byte up is three times as fast as NumPy's conversion to float16.
_AS_FLOAT16 = (np.arange(256, dtype=np.float32) / 255).astype(np.float16)


def as_array(pixels: Pixels) -> Array:
    array = np.asarray(pixels)
    return array[..., None] if array.ndim == 2 else array


def as_image(pixels: Pixels) -> Image.Image:
    if isinstance(pixels, Image.Image):
        return pixels
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def depth_of(pixels: Pixels) -> int:
    return pixels.shape[2] if isinstance(pixels, np.ndarray) else len(pixels.getbands())


def is_deep(pixels: Pixels) -> bool:
    return isinstance(pixels, np.ndarray) and pixels.dtype == np.uint16


def has_alpha(pixels: Pixels) -> bool:
    return depth_of(pixels) in (2, 4)


def full_scale(dtype: np.dtype[np.generic] | str) -> int:
    """The value that stands for white."""
    return {"uint8": 255, "uint16": 65535}.get(str(dtype), 1)


def is_opaque(pixels: Pixels) -> bool:
    if isinstance(pixels, Image.Image):
        return pixels.getchannel("A").getextrema()[0] == 255
    return bool(pixels[..., -1].min() == full_scale(pixels.dtype))


def may_be_infrared(pixels: Pixels, on_map: bool = False) -> bool:
    """Whether the alpha could be a measurement. Transparency is an outline, or a smooth fade."""
    alpha = as_array(pixels.getchannel("A") if isinstance(pixels, Image.Image) else pixels)[..., -1]
    opaque = np.count_nonzero(alpha > 0.98 * full_scale(alpha.dtype))
    between = np.count_nonzero(alpha) - opaque
    if between <= 3 * opaque or between <= alpha.size / 10:  # This allows for glare and a border.
        return False
    return bool(on_map or (between == alpha.size and np.ptp(alpha)) or _has_texture(alpha))


def _has_texture(plane: Array) -> bool:
    """Whether a line across it turns from rising to falling, or back, more often than a fade."""
    lines = plane[:: 1 + len(plane) // 16].astype(float)
    steps = [np.diff(line[line != 0]) for line in lines]  # An outline's edges do not count.
    turns = [np.count_nonzero(np.diff(line[line != 0] > 0)) for line in steps]
    return bool(np.mean(turns) > 3)


def on_white(pixels: Pixels) -> Pixels:
    if is_deep(pixels):
        array = as_array(pixels)
        shade = (~array[..., :-1]).astype(np.uint32) * array[..., -1:]
        return ~((shade + 32767) // 65535).astype(np.uint16)
    image = as_image(pixels)
    white = Image.new(image.mode[:-1], image.size, "white")
    white.paste(image.convert(white.mode), None, image.getchannel("A"))
    return white


def premultiplied(pixels: Array) -> Array:
    """16-bit colour weighted by its alpha, so that hidden colour cannot bleed in a resize."""
    weighted = pixels.copy()
    weighted[..., :-1] = (pixels[..., :-1].astype(np.uint32) * pixels[..., -1:] + 32767) // 65535
    return weighted


def unpremultiplied(pixels: Array) -> Array:
    plain, white, alpha = pixels.copy(), full_scale(pixels.dtype), np.maximum(pixels[..., -1:], 1)
    plain[..., :-1] = ((pixels[..., :-1].astype(np.uint32) * white + alpha // 2) // alpha).clip(
        0, white
    )
    return plain


def to_gray(pixels: Pixels) -> Pixels:
    if depth_of(pixels) == 1:
        return pixels
    if is_deep(pixels):
        luma: Array = np.rint(as_array(pixels) @ _LUMA)
        return luma.astype(np.uint16)[..., None]
    return as_image(pixels).convert("L")


def to_plane(pixels: Pixels) -> Pixels:
    """One stain's intensities. A stain saved in its display colour keeps its full range."""
    depth = depth_of(pixels)
    if depth == 1:
        return pixels
    array = as_array(pixels)
    if depth == 2:
        return array[..., :1]
    brightest: Array = np.maximum(np.maximum(array[..., :1], array[..., 1:2]), array[..., 2:3])
    return brightest


def to_depth(pixels: Array, depth: int) -> Array:
    """Repeat grey and add opaque alpha as needed; reducing is the caller's business."""
    present = pixels.shape[2]
    if present == depth:
        return pixels
    wider = np.full((*pixels.shape[:2], depth), full_scale(pixels.dtype), pixels.dtype)
    for channel in range(3):
        wider[..., channel] = pixels[..., channel if present >= 3 else 0]
    if has_alpha(pixels):
        wider[..., 3] = pixels[..., -1]
    return wider


def padded(pixels: Array, geometry: Geometry, fill: int = 0) -> Array:
    """Scaled pixels in their place on the geometry's canvas."""
    if geometry.canvas_size == geometry.scaled_size:
        return pixels
    (top, left), (height, width, depth) = geometry.offset, pixels.shape
    canvas = np.full((*geometry.canvas_size, depth), fill, pixels.dtype)
    canvas[top : top + height, left : left + width] = pixels
    return canvas


def to_dtype(pixels: Array, dtype: str) -> Array:
    """Scale, so that white stays white."""
    if pixels.dtype == dtype:
        return pixels
    if pixels.dtype == np.uint8 and dtype == "uint16":
        return np.multiply(pixels, 257, dtype=np.uint16)
    if pixels.dtype == np.uint8 and dtype == "float16":
        return _AS_FLOAT16.take(pixels)
    if dtype.startswith("float"):
        return (pixels / np.float32(full_scale(pixels.dtype))).astype(dtype, copy=False)
    scale = np.float32(full_scale(dtype) / full_scale(pixels.dtype))
    scaled: Array = np.rint(pixels * scale).clip(0, full_scale(dtype))
    return scaled.astype(dtype)
