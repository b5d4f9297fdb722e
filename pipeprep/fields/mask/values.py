"""A mask file's numbers, as they were written.

An image's decoder gives what a viewer would show: a palette's colours, profiles applied, depths
scaled. A mask's values are class numbers, so none of that may happen to them.
"""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
from PIL import Image

from pipeprep.imaging.decoders.picture import Picture
from pipeprep.imaging.decoders.png import Png
from pipeprep.imaging.pixels import as_array, full_scale, has_alpha, to_depth, to_plane
from pipeprep.imaging.png_chunks import read_chunks
from pipeprep.imaging.registry import image_kind, open_picture
from pipeprep.imaging.wanted import Wanted
from pipeprep.model import conversions
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, PipeprepError
from pipeprep.model.geometry import FULL, Size
from pipeprep.model.wording import dimensions, listed

if TYPE_CHECKING:
    from pipeprep.imaging.decoders.raster import Raster
    from pipeprep.imaging.decoders.tiff.reader import Tiff

Palette = tuple[bytes, ...]  # the red, green and blue of each index
_READ_BY_PILLOW = ("PNG", "GIF", "BMP", "TIFF")
_SEVERAL_FRAMES = "it has several pages or frames; save it as one, with a number for a class"
_BITMAPS = (b"P1", b"P4")
_TIFF_JPEG, _TIFF_WEBP = (6, 7), 50001  # values of its tag for the compression
_TIFF_PALETTE = 320  # a tag of 16-bit levels: all the reds, then the greens, then the blues
_PNG_BITS = 24  # the place of the bit depth in a PNG file
_PLAIN_PNG = (b"\x08\0", b"\x08\x03")  # 8 bits, and then grey or a palette


def is_deep(data: bytes) -> bool:
    """Whether a file has more than 8 bits a value. For a PNG, its first bytes are enough."""
    if image_kind(data) == "PNG":
        return data[_PNG_BITS : _PNG_BITS + 1] == b"\x10"
    try:
        return _opened(data).deep
    except BadImage:
        return False  # It is reported when its row is made.


def working_bytes_per_pixel(data: bytes) -> int:
    """Roughly, for reading a file and changing its values."""
    is_plain_png = image_kind(data) == "PNG" and data.startswith(_PLAIN_PNG, _PNG_BITS)
    return 6 if is_plain_png or image_kind(data) == "GIF" else 16


def palette_bytes(data: bytes) -> bytes:
    """Empty for a file without a palette. No pixel is decoded."""
    kind = image_kind(data)
    try:
        if kind == "PNG":
            return bytes(read_chunks(data)[b"PLTE"][0])
        if kind == "TIFF":
            tags = cast("Tiff", open_picture(data, wanted=Wanted.CLASSES)).tags
            levels = np.reshape(tags[_TIFF_PALETTE], (3, -1)).T // 256
            return levels.astype(np.uint8).tobytes()
        image = Image.open(io.BytesIO(data), formats=[str(kind)])
    except Exception:  # It has none, or it is damaged, which is reported when its row is made.
        return b""
    if image.mode != "P" or not image.palette:
        return b""
    layout, entries = image.palette.getdata()
    holder = Image.new("P", (1, 1))
    holder.putpalette(entries, layout)
    return bytes(holder.getpalette() or ())


def as_palette(entries: bytes) -> Palette:
    return tuple(entries[start : start + 3] for start in range(0, len(entries), 3))


def is_gray(palette: Palette) -> bool:
    return all(color.count(color[0]) == len(color) for color in palette)


def read_mask(
    data: bytes, as_levels: bool = False, as_colors: bool = False, size: Size | None = None
) -> tuple[Array, int]:
    """The (H, W, 1) values as stored, and the file's own orientation. Raises BadImage.

    `as_levels` is for a threshold: it accepts loss, and takes a colour's brightest channel.
    `as_colors` gives (H, W, 3) colours. A file with more pixels than `size` is not decoded.
    Values that no store can hold come as int64, for `replaced` to deal with.
    """
    try:
        pixels, turned = _pixels(data, as_levels, as_colors, size)
    except (PipeprepError, MemoryError):
        raise
    except Exception as error:  # Damaged input surfaces as almost any exception.
        raise BadImage(f"the {image_kind(data)} data is damaged ({error})") from None
    if has_alpha(pixels):
        pixels = _without_alpha(pixels)
    if as_colors:
        if pixels.dtype != np.uint8:
            raise BadImage("it has 16 bits, and --mask-colors is for 8; leave that option out")
        return to_depth(pixels, 3), turned
    if as_levels:
        return as_array(to_plane(pixels)), turned
    if pixels.shape[2] > 1 and any((pixels[..., 0] != pixels[..., k]).any() for k in (1, 2)):
        raise BadImage(
            "it is in colour; add --mask-colors FILE with a line of `R G B name` for each class, "
            "or --mask-threshold N for one class"
        )
    return pixels[..., :1], turned


def replaced(values: Array, pairs: Sequence[Sequence[int]]) -> Array:
    """Unsigned values, after all the pairs of --mask-map at once. Raises BadImage."""
    if values.dtype.kind == "u" and not pairs:
        return values
    table = np.arange(256 if values.dtype == np.uint8 else 65536, dtype=np.uint16)
    for old, new in pairs:
        if 0 <= old < len(table):
            table[old] = new
    if values.dtype == np.uint8 and table.max() < 256:  # Several times faster than indexing.
        swapped = values.tobytes().translate(table.astype(np.uint8).tobytes())
        return np.frombuffer(swapped, np.uint8).reshape(values.shape)
    result: Array = table[values.clip(0, len(table) - 1)]
    outside, new_of = (values < 0) | (values >= len(table)), {pair[0]: pair[1] for pair in pairs}
    strays, places = np.unique(values[outside], return_inverse=True)
    if left := [value for value in strays.tolist() if value not in new_of]:
        raise BadImage(
            f"it holds {listed(left, 4)}, and a store holds 0 to 65535; "
            f"replace such values, as with --mask-map {left[0]}=255"
        )
    result[outside] = np.array([new_of[value] for value in strays.tolist()], np.uint16)[places]
    return result.astype(np.min_scalar_type(result.max()))


def wrong_size(mask: Sequence[int], image: Size) -> BadImage:
    return BadImage(
        f"it is {dimensions(mask)} and its image is {dimensions(image)}; use the "
        "images that it was drawn on, and let pipeprep resize both"
    )


def _pixels(data: bytes, as_levels: bool, colors: bool, size: Size | None) -> tuple[Array, int]:
    picture = _opened(data)
    if size and picture.height * picture.width > size[0] * size[1]:
        raise wrong_size((picture.height, picture.width), size)
    if picture.kind == "TIFF" and cast("Tiff", picture).has_more_frames:
        raise BadImage(_SEVERAL_FRAMES)
    if isinstance(picture, Png):
        plain = picture.plain_values(palette_too=not (as_levels or colors))
        if plain is not None:
            return plain, picture.orientation
    if not as_levels and _is_lossy(picture):
        raise BadImage(
            f"this {picture.kind} is lossy, so its values are not exact; "
            "add --mask-threshold 128 if it has one class, or use the masks as they were drawn"
        )
    palette = palette_bytes(data) if as_levels or colors else b""
    # A threshold is compared with a palette's greys, but with the indices of its colours.
    as_shown = colors or (as_levels and is_gray(as_palette(palette)))
    if picture.has_own_numbers:
        numbers = _own_numbers(picture, as_shown and not palette)
        if palette and as_shown:
            numbers = np.frombuffer(palette, np.uint8).reshape(-1, 3)[numbers[..., 0]]
        return numbers, picture.orientation
    image: Image.Image | None = None
    if picture.kind in _READ_BY_PILLOW:
        image = cast("Raster", picture).open(data)
        if picture.kind != "TIFF" and getattr(image, "is_animated", False):
            raise BadImage(_SEVERAL_FRAMES)
    if image is None or len(image.getbands()) > 1:
        return as_array(picture.decode(FULL, gray=False)), picture.orientation
    if image.mode in ("P", "1") and as_shown:
        image.info.pop("transparency", None)
        image = image.convert("RGB" if colors else "L")
    values = as_array(image)
    values = values.astype(np.uint16 if values.itemsize == 2 else np.uint8, copy=False)
    return values, picture.orientation


def _opened(data: bytes) -> Picture:
    return open_picture(data, use_profile=False, keep_depth=True, wanted=Wanted.CLASSES)


def _own_numbers(picture: Picture, as_levels: bool) -> Array:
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
    least, most = values.min(), values.max()
    if not -(2**63) <= least <= most < 2**63 or (values % 1).any():
        raise BadImage(f"its values run from {least:g} to {most:g}; save it with whole numbers")
    if least < 0 or most > 65535:
        return values.astype(np.int64)
    return values.astype(np.uint8 if values.itemsize == 1 else np.uint16)


def _is_lossy(picture: Picture) -> bool:
    if picture.kind == "TIFF":
        compression = cast("Tiff", picture).compression
        return compression in _TIFF_JPEG or (
            compression == _TIFF_WEBP and b"VP8L" not in picture.data
        )
    if picture.kind in _READ_BY_PILLOW or picture.has_own_numbers:
        return False
    return not (picture.kind == "WebP" and b"VP8L" in picture.data)


def _without_alpha(pixels: Array) -> Array:
    """Transparency may only mark the black background; otherwise it could be the mask itself."""
    color, clear = pixels[..., :-1], pixels[..., -1] != full_scale(pixels.dtype)
    if clear.any() and not np.array_equal(clear, ~color.any(axis=2)):
        raise BadImage(
            "either its transparency or its colours could be the mask; save it with only one"
        )
    return color


def classes_of_colors(pixels: Array, colors: Sequence[Sequence[int]]) -> Array:
    flat = pixels.reshape(-1, 3)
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
