"""Pixels that were never a file. They travel as a line of header and their raw bytes.

So an array is hashed, sent to a worker and opened as any file is, and nothing is decoded.
"""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from pipeprep.imaging.decoders.picture import Picture
from pipeprep.imaging.pixels import Pixels, has_alpha, may_be_infrared
from pipeprep.imaging.registry import ARRAY_MARK
from pipeprep.imaging.values import RawValues, too_many
from pipeprep.imaging.wanted import Wanted
from pipeprep.model import limits
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage

_MOST_COLORS = 4


def as_file(image: Any) -> bytes:
    """A file's bytes, an (H, W[, C]) array or a PIL image, as `open_picture` takes it."""
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, Image.Image):
        if image.width * image.height > limits.IMAGE_PIXELS:
            raise BadImage(f"it is past the limit of {limits.IMAGE_PIXELS:,} pixels")
        if saved := _saved_if_more_than_numbers(image):
            return saved
    elif not hasattr(image, "__array__"):
        raise BadImage(f"it is {type(image).__name__}, not bytes, an array or a PIL image")
    array = np.asarray(image)
    is_one_string = array.dtype.kind in "SV" and array.size == 1
    if is_one_string or (array.ndim == 1 and array.dtype == np.uint8):
        return array.tobytes()
    if not isinstance(image, Image.Image):
        check_axes(array.shape)
    return array_header(array.dtype, array.shape) + array.tobytes()


def _saved_if_more_than_numbers(image: Image.Image) -> bytes | None:
    """A palette, inks, transparency, a profile or an orientation count as they do in a file."""
    image.load()
    profile, exif = image.info.get("icc_profile"), Image.Exif()
    exif[ExifTags.Base.Orientation] = turn = image.getexif().get(ExifTags.Base.Orientation, 1)
    is_plain = not (profile or turn != 1 or image.has_transparency_data)
    if image.mode in ("I", "F") or (is_plain and image.mode in ("L", "RGB")):
        return None
    if image.mode in ("YCbCr", "HSV", "LAB", "PA", "RGBX", "RGBa"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    file, kind = io.BytesIO(), "TIFF" if image.mode == "CMYK" else "PNG"
    image.save(file, kind, compress_level=0, icc_profile=profile, exif=exif)
    return file.getvalue()


def check_axes(shape: Sequence[int]) -> None:
    """Raises BadImage unless the shape can only be (H, W) or (H, W, C)."""
    if len(shape) not in (2, 3):
        raise BadImage(f"its shape is {tuple(shape)}, not (H, W) or (H, W, C)")
    if len(shape) == 3 and shape[0] <= max(shape[2], 3):
        raise BadImage(
            f"the shape {tuple(shape)} may have its channels first; they must come last, as "
            "after np.moveaxis(images, -3, -1), and be fewer than the rows"
        )


def array_header(dtype: np.dtype[Any], shape: Sequence[int]) -> bytes:
    if dtype.kind not in "buif":
        raise BadImage(f"it holds {dtype}, not real numbers")
    return ARRAY_MARK + " ".join([dtype.str, *map(str, shape)]).encode() + b"\n"


class ArrayPicture(Picture):
    has_own_numbers = True

    def read_header(self) -> None:
        end = self.data.index(b"\n")
        dtype, *shape = self.data[len(ARRAY_MARK) : end].decode().split()
        self.adopt(np.frombuffer(self.data, dtype, offset=end + 1).reshape(*map(int, shape)))

    def adopt(self, array: Array) -> None:
        if array.dtype == bool:
            array = array * np.uint8(1 if self.wanted is Wanted.CLASSES else 255)
        self._numbers = np.require(np.atleast_3d(array), array.dtype.newbyteorder("="), "A")
        self.height, self.width, depth = self._numbers.shape
        self.deep = array.itemsize > 1
        if depth > _MOST_COLORS and self.wanted is not Wanted.BANDS:
            if depth > limits.CHANNELS:
                raise BadImage(f"{self.kind} returned {array.shape}; channels must come last")
            raise too_many(depth, "channels")

    def working_bytes(self, eighths: int) -> int:
        return super().working_bytes(eighths) + 3 * self._numbers.nbytes

    def doubts_alpha(self, pixels: Pixels) -> bool:
        """A PNG has no fourth band but transparency."""
        return not self.data.startswith(b"\x89PNG") and may_be_infrared(pixels)

    def load_values(self) -> RawValues:
        return RawValues(self._numbers, alpha=has_alpha(self._numbers))

    def load(self, eighths: int, gray: bool) -> Pixels:
        self.measure(self._numbers)
        return np.ascontiguousarray(self.load_values().unwindowed())


class NpyPicture(ArrayPicture):
    def read_header(self) -> None:
        self.data = as_file(np.load(io.BytesIO(self.data), allow_pickle=False))
        super().read_header()
