"""Embedded colour profiles to sRGB."""

import io
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from pipeprep.imaging.pixels import Pixels, as_array, as_image, has_alpha, is_deep
from pipeprep.model import conversions
from pipeprep.model.arrays import Array
from pipeprep.model.errors import require

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform


@lru_cache(maxsize=64)
def effect(profile: bytes, space: str) -> int:
    """What this profile does to an image in `space` (L, RGB or CMYK), as a bit of `conversions`.

    The many spellings of sRGB are told by what they do, since their names and bytes vary.
    """
    from PIL import ImageCms

    try:
        _transform(profile, space)
    except (ImageCms.PyCMSError, OSError, ValueError):
        return conversions.PROFILE_IGNORED
    if space == "CMYK":
        return conversions.PROFILED
    levels = np.arange(0, 256, 15, dtype=np.uint8)
    axes = np.meshgrid(*[levels] * len(space))
    probe = np.stack(axes, axis=-1).reshape(len(levels), -1, len(space))
    shift = as_array(image_to_srgb(as_image(probe), profile)).astype(int) - probe
    return 0 if np.abs(shift).max() <= 2 else conversions.PROFILED


def to_srgb(pixels: Pixels, profile: bytes) -> Pixels:
    if has_alpha(pixels):
        array = as_array(pixels)
        return np.dstack([as_array(to_srgb(array[..., :-1], profile)), array[..., -1]])
    if is_deep(pixels):
        return _deep_to_srgb(as_array(pixels), profile)
    return image_to_srgb(as_image(pixels), profile)


def image_to_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    converted = _transform(profile, image.mode).apply(image)
    return converted.convert("L") if image.mode == "L" else converted


@lru_cache(maxsize=64)
def _transform(profile: bytes, space: str) -> "ImageCmsTransform":
    from PIL import ImageCms

    # LittleCMS's one-pixel cache is the only state that threads would share.
    return ImageCms.buildTransform(
        io.BytesIO(profile),
        ImageCms.createProfile("sRGB"),
        space,
        "RGB",
        flags=ImageCms.Flags.NOCACHE,
    )


def _deep_to_srgb(pixels: Array, profile: bytes) -> Array:
    codecs = require("imagecodecs", "imagecodecs", "a colour profile on 16-bit values")
    gray = pixels.shape[2] == 1
    converted: Array = codecs.cms_transform(
        np.ascontiguousarray(pixels[..., 0] if gray else pixels),
        profile,
        codecs.cms_profile("srgb"),
        colorspace="gray" if gray else "rgb",
        planar=False,
        outcolorspace="rgb",
        outplanar=False,
    )
    return converted[..., 1:2] if gray else converted
