"""The base of the decoders that read through one of Pillow's plugins."""

import io
import logging
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from pipeprep.imaging import bit_depth
from pipeprep.imaging.decoders.picture import Picture
from pipeprep.imaging.orientation import read_orientation
from pipeprep.imaging.pixels import Pixels, as_array
from pipeprep.model import conversions, limits
from pipeprep.model.arrays import Array
from pipeprep.model.errors import require

HAS_IMAGECODECS = find_spec("imagecodecs") is not None
# It logs libpng's remarks on sound files, which Python would otherwise print.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())
_GRAY_MODES = ("1", "L", "LA", "I;16", "I;16B", "I;16L", "I;16N")
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


class Raster(Picture):
    # Naming the one plugin keeps every other parser away from the file.
    plugin: ClassVar[Callable[..., Any]]

    def read_header(self) -> None:
        image = self.opened = self.open(self.data)
        self.width, self.height = image.size
        self.orientation = read_orientation(image.info.get("exif") or b"")
        space = "L" if image.mode in _GRAY_MODES else "RGB"
        self.adopt_profile(image.info.get("icc_profile"), space)

    def open(self, data: bytes) -> Any:
        return type(self).plugin(io.BytesIO(data))

    def decode(self, eighths: int, gray: bool) -> Pixels:
        if self.width * self.height > (Image.MAX_IMAGE_PIXELS or limits.IMAGE_PIXELS):
            # Pillow's own guard is lower than ours, and can only be set for the whole process.
            Image.MAX_IMAGE_PIXELS = limits.IMAGE_PIXELS
        return super().decode(eighths, gray)

    def load(self, eighths: int, gray: bool) -> Pixels:
        if getattr(self.opened, "is_animated", False):
            self.conversions |= conversions.FIRST_FRAME
        return self.from_pillow(self.opened)

    def from_pillow(self, image: Image.Image) -> Pixels:
        image.load()
        if image.mode.startswith("I;16"):
            return as_array(image).astype(np.uint16, copy=False)
        if image.mode == "CMYK":
            return self.from_inks(as_array(image))
        mode = "L" if image.mode in _GRAY_MODES else "RGB"
        mode += "A" if image.has_transparency_data else ""
        return image if image.mode == mode else image.convert(mode)

    def deep_codecs(self) -> Any:
        """imagecodecs, for 16-bit colour; None if Pillow's 8 bits will do in its absence."""
        if not (HAS_IMAGECODECS or self.keep_depth):
            self.conversions |= conversions.NARROWED
            return None
        return require("imagecodecs", "imagecodecs", "without --dtype uint8, 16-bit colour")

    def measure_high_bytes(self, high: Array, data: bytes) -> None:
        """As `measure`, for 16-bit colour of which Pillow has kept each value's high byte.

        Told that the byte order is the other one, it gives the low bytes.
        """
        if bit_depth.plainly_full_range(high):
            return
        image = self.open(data)
        change_raw_mode(image, lambda mode: mode[:-1] + _OTHER_BYTE_ORDER[mode[-1]])
        self.measure(high.astype(np.uint16) << 8 | as_array(image))


def change_raw_mode(image: Any, change: Callable[[str], str]) -> None:
    """A Pillow decoder's arguments are a raw mode such as RGB;16B, or a tuple that starts so."""

    def changed(given: Any) -> Any:
        return change(given) if isinstance(given, str) else (change(given[0]), *given[1:])

    image.tile = [tile._replace(args=changed(tile.args)) for tile in image.tile]
