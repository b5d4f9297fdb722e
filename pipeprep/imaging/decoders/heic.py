"""HEIC, through libheif, which turns the image upright as it decodes.

The EXIF orientation of such a file only repeats that turn, and so is not applied.
"""

import io

import numpy as np

from pipeprep.imaging.decoders import iso_boxes as boxes
from pipeprep.imaging.decoders.nclx import adopt_nclx
from pipeprep.imaging.decoders.picture import Picture
from pipeprep.imaging.pixels import Pixels, as_array, unpremultiplied
from pipeprep.imaging.values import RawValues
from pipeprep.model import conversions
from pipeprep.model.errors import require


class Heic(Picture):
    def read_header(self) -> None:
        boxes.check_whole(self.data)
        file = require("pillow_heif", "heif", "HEIC").open_heif(
            io.BytesIO(self.data), convert_hdr_to_8bit=not self.keep_depth, hdr_to_16bit=False
        )
        self._image = image = file[file.primary_index]
        self.width, self.height = image.size
        self.conversions |= conversions.BY_LIBHEIF
        if len(file) > 1:
            self.conversions |= conversions.FIRST_FRAME
        has_color = image.mode.startswith("RGB")
        if profile := image.info.get("icc_profile"):
            self.adopt_profile(profile, "RGB" if has_color else "L")
        elif has_color and (nclx := image.info.get("nclx_profile")):
            adopt_nclx(self, nclx["color_primaries"], nclx["transfer_characteristics"])

    def working_bytes(self, eighths: int) -> int:
        return 2 * super().working_bytes(eighths)

    def load_values(self) -> RawValues:
        numbers = as_array(np.asarray(self._image))
        if numbers.shape[:2] != (self.height, self.width):
            raise ValueError("its pixels are not of the size that its header gives")
        white = 2 ** self._image.info["bit_depth"] - 1 if numbers.itemsize > 1 else None
        return RawValues(numbers, alpha=self._image.has_alpha, white=white)

    def load(self, eighths: int, gray: bool) -> Pixels:
        pixels = self.load_values().unwindowed()
        return unpremultiplied(pixels) if self._image.premultiplied_alpha else pixels
