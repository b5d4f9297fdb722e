"""Netpbm: PBM, PGM and PPM, as bytes or as text.

Pillow reads the bitmaps. It would narrow 16-bit colour, and rescale other ranges pixel by pixel.
"""

import re

import numpy as np
from PIL.PpmImagePlugin import PpmImageFile

from pipeprep.imaging.decoders.picture import ENDS_EARLY
from pipeprep.imaging.decoders.raster import Raster
from pipeprep.imaging.pixels import Pixels
from pipeprep.imaging.values import RawValues
from pipeprep.model import conversions
from pipeprep.model.errors import BadImage

_COMMENT = rb"#[^\r\n]*+"
_HEADER = re.compile(rb"P." + (rb"(?:\s|" + _COMMENT + rb")++(\d{1,10}+)") * 3 + rb"\s")
_ANOTHER_IMAGE = re.compile(rb"\s*P[1-6]\s")


class Netpbm(Raster):
    plugin = PpmImageFile
    has_own_numbers = True

    def read_header(self) -> None:
        self._variant = self.data[:2]
        if self._variant in (b"P1", b"P4"):
            super().read_header()
            return
        header = _HEADER.match(self.data)
        if not header or not 0 < int(header[3]) <= 65535:
            raise ValueError("a broken header")
        self.width, self.height, self._white = map(int, header.groups())
        self._start, self.deep = header.end(), self._white > 255

    def working_bytes(self, eighths: int) -> int:
        return super().working_bytes(eighths) + 4 * len(self.data)

    def load(self, eighths: int, gray: bool) -> Pixels:
        if self._variant in (b"P1", b"P4"):
            return super().load(eighths, gray)
        pixels = self.load_values().unwindowed()
        if self._white == 65535:
            self.measure(pixels)
        return pixels

    def load_values(self) -> RawValues:
        if self._variant in (b"P1", b"P4"):
            return super().load_values()
        depth = 3 if self._variant in (b"P3", b"P6") else 1
        count, value_bytes = self.height * self.width * depth, 2 if self.deep else 1
        if self._variant in (b"P2", b"P3"):
            text = re.sub(_COMMENT, b"", self.data[self._start :])
            numbers = np.fromstring(text, np.int64, sep=" ")[:count]
        else:
            end = self._start + count * value_bytes
            if end > len(self.data):
                raise BadImage(ENDS_EARLY)
            if _ANOTHER_IMAGE.match(self.data, end):
                self.conversions |= conversions.FIRST_FRAME
            numbers = np.frombuffer(self.data, f">u{value_bytes}", count, self._start)
        if len(numbers) < count:
            raise BadImage(ENDS_EARLY)
        if numbers.min() < 0 or numbers.max() > self._white:
            raise ValueError("a value outside the range that the header gives")
        shaped = numbers.astype(f"u{value_bytes}").reshape(self.height, self.width, depth)
        return RawValues(shaped, white=self._white)
