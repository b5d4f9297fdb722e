"""The stored numbers of a DICOM file's first frame, whatever its compression.

imagecodecs has every codec that is needed, and none under the GPL. 8-bit JPEG goes to our own
decoder, which tells damage and can shrink as it decodes.
"""

import io
import struct
from typing import Any

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.encaps import get_frame
from pydicom.pixels import as_pixel_options, get_decoder

from pipeprep.imaging.decoders.jpeg import Jpeg
from pipeprep.imaging.decoders.jpeg_header import END
from pipeprep.imaging.decoders.picture import ENDS_EARLY
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage

_PIXEL_KEYWORDS = {"PixelData": "", "FloatPixelData": "f4", "DoubleFloatPixelData": "f8"}
_LOSSY_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_HTJ2K = (uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
_READABLE = {
    *uid.UncompressedTransferSyntaxes,
    *uid.JPEGTransferSyntaxes,
    *uid.JPEGLSTransferSyntaxes,
    *_HTJ2K,
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.RLELossless,
}
# Says that a JPEG's components are R, G and B. A marker of the JPEG's own overrules it.
_ADOBE_RGB = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\0"
_CODESTREAM = b"\xff\x4f\xff\x51"
_SCAN, _TILE_DATA = b"\xff\xda", b"\xff\x93"  # Pixels follow these, in JPEG and in JPEG 2000.
_OTHER_SIZE = "the DICOM data is damaged (its pixels are not of the size that its header gives)"


class FrameReader:
    jpeg: Jpeg | None = None

    def __init__(self, header: Any, data: bytes, lenient: bool) -> None:
        self._header, self._syntax = header, _syntax_of(header)
        self._keyword = next((name for name in _PIXEL_KEYWORDS if name in header), "")
        if not self._keyword:
            raise BadImage(ENDS_EARLY)
        self._element = element = header.get_item(self._keyword, keep_deferred=True)
        self.samples = int(header.get("SamplesPerPixel") or 1)
        self._shape = (int(header.Rows), int(header.Columns), self.samples)
        self.bits = int(header.get("BitsStored") or header.BitsAllocated)
        sign = "i" if header.get("PixelRepresentation") else "u"
        whole_numbers = f"{sign}{max(1, header.BitsAllocated // 8)}"
        self.dtype = np.dtype(_PIXEL_KEYWORDS[self._keyword] or whole_numbers)
        if self._syntax.is_deflated:
            data = header.buffer.getvalue()
        if not self._syntax.is_encapsulated:
            self._coded: Any = memoryview(data)[element.value_tell :][: element.length]
            if len(self._coded) < element.length:
                raise BadImage(ENDS_EARLY)
            return
        file = io.BytesIO(data)
        file.seek(element.value_tell)
        self._coded = get_frame(file, 0, number_of_frames=int(header.get("NumberOfFrames") or 1))
        if self._syntax in _LOSSY_JPEG and self.bits <= 8:
            self.jpeg = Jpeg(self._marked_jpeg(), "JPEG", False, False, lenient)
            if (self.jpeg.height, self.jpeg.width, self.jpeg.header.components) != self._shape:
                raise BadImage(_OTHER_SIZE)

    @property
    def gives_rgb(self) -> bool:
        """Whether the codec itself converts YBR."""
        return self._syntax in _LOSSY_JPEG

    def numbers(self) -> Array:
        """(H, W, samples), without whatever the unused bits hold."""
        bits, syntax = self.bits, self._syntax
        if not syntax.is_encapsulated:
            stored = self._uncompressed()
            if self.dtype.kind == "f":
                return stored
            if (low_bits := int(self._header.get("HighBit") or 0) + 1 - bits) > 0:
                stored = stored >> low_bits
        elif syntax == uid.RLELossless:
            stored = self._run_lengths()
        elif syntax in uid.JPEG2000TransferSyntaxes:
            stored, bits = self._jpeg_2000()
        else:
            stored = self._other_jpeg()
            if self.dtype.kind == "u" and syntax in (*_LOSSY_JPEG, uid.JPEGLSNearLossless):
                return stored  # Loss may take a value a little past the stored bits.
        return _within(stored.view(f"{self.dtype.kind}{stored.itemsize}"), bits)

    def _uncompressed(self) -> Array:
        stored: Array = get_decoder(self._syntax).as_array(
            self._coded,
            index=0,
            raw=True,
            view_only=True,
            correct_unused_bits=False,
            **as_pixel_options(
                self._header, pixel_keyword=self._keyword, pixel_vr=self._element.VR
            ),
        )[0]
        return stored.astype(self.dtype, copy=False).reshape(self._shape)

    def _run_lengths(self) -> Array:
        size = int(np.prod(self._shape)) * self.dtype.itemsize
        planes = np.frombuffer(imagecodecs.dicomrle_decode(self._coded, self.dtype, out=size), "u1")
        if len(planes) != size:
            raise BadImage(_OTHER_SIZE)
        return np.moveaxis(planes.view(self.dtype).reshape(self.samples, *self._shape[:2]), 0, -1)

    def _jpeg_2000(self) -> tuple[Array, int]:
        """The codestream has a size and a precision of its own, and the decoder goes by those."""
        coded = self._coded[self._coded.index(_CODESTREAM) :]
        right, bottom, left, top, samples, precision = struct.unpack_from(">8x4I16xHB", coded)
        if (bottom - top, right - left, samples) != self._shape:
            raise BadImage(_OTHER_SIZE)
        stored = imagecodecs.jpeg2k_decode(_up_to_end(coded, _TILE_DATA), planar=False)
        return stored.reshape(self._shape), (precision & 0x7F) + 1

    def _other_jpeg(self) -> Array:
        """With a buffer of the header's size, the decoders refuse a frame of any other."""
        coded = _up_to_end(self._coded, _SCAN)
        shape = self._shape if self.samples > 1 else self._shape[:2]
        out = np.empty(shape, "u1" if _jpeg_precision(coded) <= 8 else "u2")
        if self._syntax in uid.JPEGLSTransferSyntaxes:
            stored = imagecodecs.jpegls_decode(coded, out=out)
        elif self.samples == 1 or self.gives_rgb:
            stored = imagecodecs.jpeg8_decode(self._marked_jpeg(), out=out)
        else:
            stored = imagecodecs.jpeg8_decode(coded, colorspace="RGB", outcolorspace="RGB", out=out)
        return stored.reshape(self._shape)

    def _marked_jpeg(self) -> bytes:
        coded: bytes = self._coded
        if self._header.PhotometricInterpretation == "RGB":
            return coded[:2] + _ADOBE_RGB + coded[2:]
        return coded


def _syntax_of(header: Any) -> uid.UID:
    syntax: uid.UID | None = header.file_meta.get("TransferSyntaxUID")
    if not syntax:  # An old file with no preamble, whose encoding pydicom has worked out.
        implicit, little_endian = header.original_encoding
        if not little_endian:
            return uid.ExplicitVRBigEndian
        return uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    if syntax not in _READABLE:
        name = syntax.name if syntax in uid.AllTransferSyntaxes else "an unknown compression"
        raise BadImage(f"this kind of DICOM is not supported ({name}); read it with --decode")
    return syntax


def _up_to_end(coded: bytes, start_marker: bytes) -> bytes:
    """A whole frame, without any padding. Coded pixels hold no marker, but a header may seem to."""
    end = coded.rfind(END)
    if end < 0 or coded.find(start_marker, 0, end) < 0:
        raise BadImage(ENDS_EARLY)
    return coded[: end + len(END)]


def _jpeg_precision(coded: bytes) -> int:
    position = 2
    while (marker := coded[position + 1]) not in (0xC0, 0xC1, 0xC2, 0xC3, 0xF7):
        position += 1 if marker == 0xFF else 2 + int.from_bytes(coded[position + 2 : position + 4])
    return coded[position + 4]


def _within(stored: Array, bits: int) -> Array:
    """The low `bits` of each number, with their sign. Nearly always, they are so already."""
    spare = 8 * stored.itemsize - bits
    if spare <= 0:
        return stored
    limits = np.iinfo(stored.dtype)
    if stored.max() <= limits.max >> spare and (
        not limits.min or stored.min() >= limits.min >> spare
    ):
        return stored
    cleared: Array = stored << spare >> spare
    return cleared
