"""A mask file's numbers, as they were written.

An image's decoder gives what a viewer would show: a palette's colours, profiles applied, depths
scaled. A mask's values are class numbers, so none of that may happen to them.
"""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from pipeprep.imaging import orientation
from pipeprep.imaging.pixels import as_array, full_scale, has_alpha, to_depth, to_plane
from pipeprep.imaging.png_values import plain_values
from pipeprep.imaging.registry import image_kind, open_picture
from pipeprep.imaging.wanted import Wanted
from pipeprep.model import conversions
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, PipeprepError
from pipeprep.model.geometry import FULL

if TYPE_CHECKING:
    from pipeprep.imaging.decoders.picture import Picture

_READ_BY_PILLOW = ("PNG", "GIF", "BMP", "TIFF")
_SEVERAL_FRAMES = "it has several pages or frames; save it as one, with a number for a class"
_BITMAPS = (b"P1", b"P4")
_PNG_BITS = 24  # the place of the bit depth in a PNG file


def is_deep(data: bytes) -> bool:
    """Whether a file has more than 8 bits a value. For a PNG, its first bytes are enough."""
    if image_kind(data) == "PNG":
        return data[_PNG_BITS : _PNG_BITS + 1] == b"\x10"
    try:
        return _opened(data).deep
    except BadImage:
        return False  # It is reported when its row is made.


def read_mask(
    data: bytes, as_levels: bool = False, colors: Sequence[Sequence[int]] | None = None
) -> tuple[Array, int]:
    """The (H, W, 1) values as stored, and the file's own orientation. Raises BadImage.

    `as_levels` is for a threshold: it accepts loss, and takes a colour's brightest channel.
    """
    try:
        pixels, turned = _pixels(data, as_levels, colors)
    except (PipeprepError, MemoryError):
        raise
    except Exception as error:  # Damaged input surfaces as almost any exception.
        raise BadImage(f"the {image_kind(data)} data is damaged ({error})") from None
    if has_alpha(pixels):
        pixels = _without_alpha(pixels)
    if colors:
        return _classes_of_colors(pixels, colors), turned
    if as_levels:
        return as_array(to_plane(pixels)), turned
    if pixels.shape[2] > 1 and any((pixels[..., 0] != pixels[..., k]).any() for k in (1, 2)):
        raise BadImage(
            "it is in colour; add --mask-colors FILE with a line of `R G B name` for each class, "
            "or --mask-threshold N for one class"
        )
    return pixels[..., :1], turned


def _pixels(
    data: bytes, as_levels: bool, colors: Sequence[Sequence[int]] | None
) -> tuple[Array, int]:
    picture = _opened(data)
    if picture.kind == "PNG":
        plain = plain_values(data, palette_too=not (as_levels or colors))
        if plain is not None:
            return plain, picture.orientation
    if picture.has_own_numbers:
        return _own_numbers(picture, as_levels or bool(colors)), picture.orientation
    image = None
    if picture.kind in _READ_BY_PILLOW:
        image = _only_frame(Image.open(io.BytesIO(data), formats=[picture.kind]))
    if not as_levels and _is_lossy(picture, image):
        raise BadImage(
            f"this {picture.kind} is lossy, so its values are not exact; "
            "add --mask-threshold 128 if it has one class, or use the masks as they were drawn"
        )
    if image is None or len(image.getbands()) > 1:
        return as_array(picture.decode(FULL, gray=False)), picture.orientation
    if image.mode in ("P", "1") and (colors or (as_levels and _shows_only_grays(image))):
        image.info.pop("transparency", None)
        image = image.convert("RGB" if colors else "L")
    values = as_array(image)
    values = values.astype(np.uint16 if values.itemsize == 2 else np.uint8, copy=False)
    if picture.kind == "TIFF":  # Pillow turns a TIFF, and no other format, as it loads.
        values = orientation.upright(values, orientation.inverse(picture.orientation))
    return values, picture.orientation


def _opened(data: bytes) -> "Picture":
    return open_picture(data, use_profile=False, keep_depth=True, wanted=Wanted.CLASSES)


def _own_numbers(picture: "Picture", as_levels: bool) -> Array:
    """With `as_levels`, those of a file of under 8 bits are spread over 0-255."""
    values = picture.values()
    if picture.conversions & conversions.FIRST_FRAME:
        raise BadImage(_SEVERAL_FRAMES)
    numbers = values.numbers
    if numbers.dtype != np.uint8:
        return _whole_numbers(numbers)
    if picture.data.startswith(_BITMAPS):  # These come as black and white.
        return numbers if as_levels else numbers // 255
    if as_levels and picture.kind == "TIFF" and values.white:
        return numbers * (255 // values.white)
    return numbers


def _whole_numbers(values: Array) -> Array:
    if not 0 <= values.min() <= values.max() <= 65535 or (values % 1).any():
        raise BadImage(
            f"its values run from {values.min():g} to {values.max():g}; "
            "save it with whole numbers from 0 to 65535"
        )
    return values.astype(np.uint8 if values.itemsize == 1 else np.uint16)


def _only_frame(image: Any) -> Any:
    if getattr(image, "is_animated", False):
        raise BadImage(_SEVERAL_FRAMES)
    return image


def _is_lossy(picture: "Picture", image: Image.Image | None) -> bool:
    if image is not None:
        return "jpeg" in str(image.info.get("compression"))
    return not (picture.kind == "WebP" and b"VP8L" in picture.data)


def _shows_only_grays(image: Image.Image) -> bool:
    palette = image.getpalette() or []
    return palette[::3] == palette[1::3] == palette[2::3]


def _without_alpha(pixels: Array) -> Array:
    """Transparency may only mark the black background; otherwise it could be the mask itself."""
    color, clear = pixels[..., :-1], pixels[..., -1] != full_scale(pixels.dtype)
    if clear.any() and not np.array_equal(clear, ~color.any(axis=2)):
        raise BadImage(
            "either its transparency or its colours could be the mask; save it with only one"
        )
    return color


def _classes_of_colors(pixels: Array, colors: Sequence[Sequence[int]]) -> Array:
    if pixels.dtype != np.uint8:
        raise BadImage("it has 16 bits, and --mask-colors is for 8; leave that option out")
    flat = to_depth(pixels, 3).reshape(-1, 3)
    # A mask is long runs of one colour, so only each run's first pixel is looked up.
    differing = np.flatnonzero(flat[1:] != flat[:-1]) // 3 + 1
    starts = np.append(0, differing[np.diff(differing, prepend=0) > 0])
    weights = np.array([1 << 16, 1 << 8, 1])
    known, found = np.array(colors) @ weights, flat[starts] @ weights
    order = np.argsort(known)
    classes = order[np.searchsorted(known[order], found, side="right") - 1]
    if len(unknown := starts[known[classes] != found]):
        y, x = divmod(int(unknown[0]), pixels.shape[1])
        color = " ".join(map(str, flat[unknown[0]]))
        raise BadImage(
            f"the colour {color}, at x={x} y={y}, is not in the table; add it to --mask-colors"
        )
    classes = classes.astype(np.min_scalar_type(len(colors) - 1))
    return np.repeat(classes, np.diff(starts, append=len(flat))).reshape(*pixels.shape[:2], 1)
