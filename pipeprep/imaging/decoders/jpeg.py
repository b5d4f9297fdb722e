"""JPEG decoding that shrinks as it goes, and tells damage from harmless padding."""

import io
import re
from functools import cache

import numpy as np
import simplejpeg

from pipeprep.imaging.decoders import jpeg_header
from pipeprep.imaging.decoders.jpeg_header import END
from pipeprep.imaging.decoders.picture import ENDS_EARLY, Picture
from pipeprep.imaging.orientation import read_orientation
from pipeprep.imaging.pixels import Pixels
from pipeprep.model import conversions
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage
from pipeprep.model.geometry import FULL
from pipeprep.model.recipe import Recipe

_STRAY_BYTES = re.compile(r"(\d+) extraneous bytes before marker 0xd9")
# Webcams leave a few arbitrary bytes after the last block. More than this is what remains of a
# scan that damage made the decoder finish early.
_MOST_STRAY_BYTES = 16
_ZEROED_BLOCK = bytes(16)
_USUAL_SAMPLING = frozenset(
    bytes((luma, 0x11, 0x11, luma))[:components]
    for luma in (0x11, 0x21, 0x22, 0x12, 0x41, 0x14)
    for components in (1, 3, 4)
)


class Jpeg(Picture):
    def read_header(self) -> None:
        self.header = header = jpeg_header.read_header(self.data)
        if header.bits != 8:
            raise BadImage(f"{header.bits}-bit JPEG is not supported; convert it to PNG or TIFF")
        self.width, self.height = header.width, header.height
        if header.frame in jpeg_header.UNREADABLE:
            raise self.unsupported(jpeg_header.UNREADABLE[header.frame])
        if header.components not in (1, 3, 4):
            raise self.unsupported(f"{header.components} components")
        if not header.height and jpeg_header.LINE_COUNT in self.data:
            raise self.unsupported("its height follows its pixels")
        if header.exif:
            self.orientation = read_orientation(header.exif)
        if header.profile:
            self.adopt_profile(header.profile, {1: "L", 4: "CMYK"}.get(header.components, "RGB"))
        self._plain = header.frame in jpeg_header.HUFFMAN and header.sampling in _USUAL_SAMPLING
        # simplejpeg picks its scale from the size wanted, which is ambiguous for tiny images.
        self.can_shrink = self._plain and min(self.width, self.height) >= 16
        self._clean: bool | None = None  # known once it has been decoded

    def working_bytes(self, eighths: int) -> int:
        # A progressive decoder holds every coefficient, whatever the scale.
        held = 2 * self.header.components if self.header.frame in jpeg_header.PROGRESSIVE else 0
        return super().working_bytes(FULL) * eighths**2 // FULL**2 + self.width * self.height * held

    def load(self, eighths: int, gray: bool) -> Pixels:
        components = self.header.components
        space = "CMYK" if components == 4 else "GRAY" if gray or components == 1 else "RGB"
        try:
            pixels = self._decode(self.data, space, eighths)
            self._clean = True
        except ValueError:
            self._clean = False
            pixels = self._decode_irregular(space, eighths)
        # Every program that writes CMYK JPEGs follows Adobe in inverting the inks.
        return self.from_inks(~pixels) if space == "CMYK" else pixels

    def as_payload(self, recipe: Recipe) -> bytes | None:
        header = self.header
        if recipe.encoding != "jpeg" or header.components != recipe.depth:
            return None
        if self.orientation != 1 or self.conversions or not self._plain:
            return None
        # Someone who asks for less than the default quality wants a smaller store.
        reduced = recipe.quality < Recipe.quality
        if reduced and jpeg_header.coarseness(self.data, header) < _coarseness_at(recipe.quality):
            return None
        if self._clean is None:  # Only decoding proves the data whole.
            self.prove_decodable()
        return jpeg_header.without_metadata(self.data, header) if self._clean else None

    def _decode(self, data: bytes, space: str, eighths: int, strict: bool = True) -> Array:
        height, width = -(-self.height * eighths // FULL), -(-self.width * eighths // FULL)
        if eighths == FULL:
            height = width = 0
        pixels: Array = simplejpeg.decode_jpeg(
            data, space, min_height=height, min_width=width, strict=strict
        )
        return pixels

    def _decode_irregular(self, space: str, eighths: int) -> Array:
        """libjpeg words padding and damage alike, so remove the padding and ask it again."""
        head, scans = jpeg_header.tidied(self.data, self.header)
        try:
            return self._decode(head + scans, space, eighths)
        except ValueError as error:
            complaint = str(error)
        if "subsampling" in complaint and eighths == FULL:
            return self._decode_with_pillow(head + scans, space)
        if stray := _STRAY_BYTES.search(complaint):
            body = scans[: scans.find(END)]
            unpadded = body.rstrip(body[-1:])
            # The scan itself may end in a byte or two that look like the padding.
            for kept in range(len(unpadded), min(len(unpadded) + 3, len(body))):
                try:
                    return self._decode(head + body[:kept] + END, space, eighths)
                except ValueError:
                    continue
            if int(stray[1]) <= _MOST_STRAY_BYTES and _ZEROED_BLOCK not in body:
                return self._decode(head + scans, space, eighths, strict=False)
        fault = self.fault(ValueError(complaint)) if END in scans else BadImage(ENDS_EARLY)
        if not self.lenient:
            raise fault
        try:
            pixels = self._decode(head + scans, space, eighths, strict=False)
        except ValueError:
            raise fault from None
        self.conversions |= conversions.DAMAGED
        return pixels

    def _decode_with_pillow(self, data: bytes, space: str) -> Array:
        """For sampling factors that simplejpeg has no name for."""
        from PIL.JpegImagePlugin import JpegImageFile

        try:
            image = JpegImageFile(io.BytesIO(data))
            pixels = np.atleast_3d(np.asarray(image.convert("L") if space == "GRAY" else image))
        except (OSError, SyntaxError) as error:
            raise (self.fault(error) if END in data else BadImage(ENDS_EARLY)) from None
        return ~pixels if space == "CMYK" else pixels


@cache
def _coarseness_at(quality: int) -> int:
    data = simplejpeg.encode_jpeg(np.zeros((8, 8, 3), np.uint8), quality)
    return jpeg_header.coarseness(data, jpeg_header.read_header(data))
