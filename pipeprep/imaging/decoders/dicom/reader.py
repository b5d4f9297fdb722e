"""DICOM: the first frame, as a viewer shows it.

pydicom reads the header, `dicom_frames` the stored numbers, and `dicom_display` says what shades
they stand for. The header is a patient's record, and a damaged one can put any of it in any field.
So no message quotes the header, or an error that pydicom has worded.
"""

import io
import struct
import zlib
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.filereader import read_dataset, read_preamble
from pydicom.pixels.processing import apply_color_lut, convert_color_space

from pipeprep.imaging.decoders.dicom import display as dicom_display
from pipeprep.imaging.decoders.dicom.frames import FrameReader
from pipeprep.imaging.decoders.picture import ENDS_EARLY, Picture
from pipeprep.imaging.pixels import Pixels, as_array
from pipeprep.imaging.values import RawValues
from pipeprep.model import conversions, limits
from pipeprep.model.errors import BadImage
from pipeprep.model.geometry import FULL
from pipeprep.model.wording import byte_size

_GRAY, _PALETTE = ("MONOCHROME1", "MONOCHROME2"), "PALETTE COLOR"
_COLOR = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT")
_PIXEL_DATA_TAG = b"\xe0\x7f\x10\0"
_LEFT_IN_PLACE_BYTES = 4096  # Longer values, such as the pixels, are not copied out of the file.


class Dicom(Picture):
    has_own_numbers = True

    def read_header(self) -> None:
        check_inflated_size(self.data)
        self._header = header = pydicom.dcmread(
            io.BytesIO(self.data), defer_size=_LEFT_IN_PLACE_BYTES, force=True
        )
        if "Rows" not in header:
            if _PIXEL_DATA_TAG in self.data:  # pydicom gives nothing of a file cut in its pixels.
                raise BadImage(ENDS_EARLY)
            raise BadImage("the DICOM file holds no image (a report or a plan?), or ends early")
        self._frame = frame = FrameReader(header, self.data, self.lenient)
        self.height, self.width = int(header.Rows), int(header.Columns)
        self._photometric = header.PhotometricInterpretation
        if self._photometric not in {1: (*_GRAY, _PALETTE), 3: _COLOR}.get(frame.samples, ()):
            raise self.unsupported("its colour model")
        self.conversions |= conversions.DICOM
        if int(header.get("NumberOfFrames") or 1) > 1:
            self.conversions |= conversions.FIRST_FRAME
        if self._photometric not in _GRAY:
            self.adopt_profile(header.get("ICCProfile"), "RGB")
        self.can_shrink = frame.samples == 3 and frame.jpeg is not None and frame.jpeg.can_shrink

    def fault(self, error: Exception) -> BadImage:
        if isinstance(error, EOFError | struct.error):
            return BadImage(ENDS_EARLY)
        return BadImage(f"the DICOM data is damaged ({type(error).__name__})")

    def unsupported(self, feature: str) -> BadImage:
        return BadImage(f"this kind of DICOM is not supported ({feature}); read it with --decode")

    def working_bytes(self, eighths: int) -> int:
        if self._frame.jpeg:
            return self._frame.jpeg.working_bytes(eighths)
        return self.width * self.height * (16 if self._photometric in _GRAY else 64)

    def load(self, eighths: int, gray: bool) -> Pixels:
        if self._photometric not in _GRAY:
            return self._colors(eighths).unwindowed()
        values = dicom_display.gray_values(self._header, self._numbers(FULL))
        dtype = "uint16" if self.keep_depth else "uint8"
        shades, bits = dicom_display.shown(self._header, values, dtype)
        self.conversions |= bits
        return shades

    def load_values(self) -> RawValues:
        if self._photometric in _GRAY:
            values = dicom_display.gray_values(self._header, self._numbers(FULL))
            return dicom_display.for_given_window(self._header, values)
        return self._colors(FULL)

    def _numbers(self, eighths: int) -> Any:
        jpeg = self._frame.jpeg
        if jpeg is None:
            return self._frame.numbers()
        pixels = as_array(jpeg.decode(eighths, gray=False))
        self.conversions |= jpeg.conversions & conversions.DAMAGED
        return pixels.view(self._frame.dtype) if self._frame.dtype.itemsize == 1 else pixels

    def _colors(self, eighths: int) -> RawValues:
        numbers = self._numbers(eighths)
        if self._photometric == _PALETTE:
            colors = apply_color_lut(numbers[..., 0], self._header)[..., :3]
            every = apply_color_lut(
                np.arange(2**self._frame.bits, dtype=numbers.dtype), self._header
            )
            # Some programs put 8-bit colours in a 16-bit palette.
            return RawValues(colors.astype(np.uint8) if every.max() <= 255 else colors)
        if self._photometric.startswith("YBR_FULL") and not self._frame.gives_rgb:
            if numbers.dtype != np.uint8:
                raise self.unsupported("YBR of more than 8 bits")
            numbers = convert_color_space(numbers, "YBR_FULL", "RGB")
        return RawValues(numbers, white=min(2**self._frame.bits, 256**numbers.itemsize) - 1)


def check_inflated_size(data: bytes) -> None:
    """pydicom inflates a deflated file whole, however large it gets."""
    file = io.BytesIO(data)
    read_preamble(file, force=True)
    meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
        return
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while piece := file.read(1 << 14):
        size += len(inflater.decompress(piece))
        if size > limits.IMAGE_FILE_BYTES:
            raise BadImage(f"it inflates past the limit of {byte_size(limits.IMAGE_FILE_BYTES)}")
    if not inflater.eof:
        raise BadImage(ENDS_EARLY)
