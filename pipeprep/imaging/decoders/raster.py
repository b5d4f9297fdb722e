"""WebP, BMP and GIF through Pillow, and the part of that which PNG and TIFF share."""

import io
import logging
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from PIL import Image

from pipeprep.imaging.decoders.picture import ENDS_EARLY, Picture
from pipeprep.imaging.orientation import read_orientation
from pipeprep.imaging.pixels import Pixels, as_array
from pipeprep.model import conversions, limits
from pipeprep.model.errors import BadImage, PipeprepError, require

HAS_IMAGECODECS = find_spec("imagecodecs") is not None
# It logs libpng's remarks on sound files, which Python would otherwise print.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())
_GRAY_MODES = ("1", "L", "LA", "I;16", "I;16B", "I;16L", "I;16N")


class Raster(Picture):
    def __init__(self, data: bytes, kind: str, use_profile: bool, keep_depth: bool) -> None:
        self.data, self.kind, self.keep_depth = data, kind, keep_depth
        with self.reading():
            profile, space = self.read_header()
        self.check_size()
        if self.width * self.height > (Image.MAX_IMAGE_PIXELS or limits.IMAGE_PIXELS):
            # Pillow's own guard is lower than ours, and can only be set for the whole process.
            Image.MAX_IMAGE_PIXELS = limits.IMAGE_PIXELS
        if use_profile:
            self.adopt_profile(profile, space)

    def read_header(self) -> tuple[object, str]:
        """Set size, depth and orientation; return the profile and the space it must be for."""
        if self.kind == "WebP" and len(self.data) < 8 + int.from_bytes(self.data[4:8], "little"):
            raise BadImage(ENDS_EARLY)
        image = self._opened = self.open(self.data)
        self.width, self.height = image.size
        self.orientation = read_orientation(image.info.get("exif") or b"")
        return image.info.get("icc_profile"), "L" if image.mode in _GRAY_MODES else "RGB"

    def open(self, data: bytes) -> Any:
        # Naming the one plugin keeps every other parser away from the file.
        name = self.kind.capitalize().replace("Webp", "WebP")
        plugin = import_module(f"PIL.{name}ImagePlugin")
        return getattr(plugin, f"{name}ImageFile")(io.BytesIO(data))

    def decode(self, eighths: int, gray: bool) -> Pixels:
        with self.reading():
            return self.load()

    def load(self) -> Pixels:
        image = self._opened
        if getattr(image, "is_animated", False):
            self.conversions |= conversions.FIRST_FRAME
        image.load()
        return self.from_pillow(image)

    def from_pillow(self, image: Image.Image) -> Pixels:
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
        return require(
            "imagecodecs",
            "imagecodecs",
            "without --dtype uint8, 16-bit colour",
        )

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (PipeprepError, MemoryError):
            raise
        except Exception as error:  # Damaged input surfaces as almost any exception.
            if isinstance(error, EOFError | struct.error) or "truncated" in str(error).lower():
                raise BadImage(ENDS_EARLY) from None
            raise BadImage(f"the {self.kind} data is damaged ({error})") from None
