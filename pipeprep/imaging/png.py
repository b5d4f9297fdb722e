"""PNG: chunk checksums, 16 bits, and the colour keys that Pillow misreads."""

import struct

import numpy as np
from isal.isal_zlib import crc32

from pipeprep.arrays import Array
from pipeprep.errors import BadImage
from pipeprep.imaging.orientation import read_orientation
from pipeprep.imaging.picture import ENDS_EARLY
from pipeprep.imaging.pixels import Pixels, as_array, full_scale
from pipeprep.imaging.raster import Raster

_GRAY, _RGB, _GRAY_ALPHA = 0, 2, 4
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_USEFUL_CHUNKS = (b"iCCP", b"acTL", b"fcTL", b"fdAT")


class Png(Raster):
    def read_header(self) -> tuple[object, str]:
        self.width, self.height, self.bits, self.color_type = struct.unpack_from(
            ">IIBB", self.data, 16
        )
        exif = self._check_chunks()
        self.check_size()
        profile, space = super().read_header()
        self.orientation = read_orientation(exif)
        self.deep = self.bits == 16
        return profile, "L" if self.color_type == _GRAY_ALPHA else space

    def _check_chunks(self) -> bytes:
        """Check the pixels' checksums, which Pillow skips, and drop the chunks we do not use.

        Pillow refuses a file whose text or profile chunk is broken. Returns the EXIF block.
        """
        view, start, exif = memoryview(self.data), 8, b""
        kept, dropped = [view[:8]], False
        while True:
            length, name = struct.unpack_from(">I4s", view, start)
            end = start + 12 + length
            if not name.isalpha():
                raise BadImage("the PNG data is damaged (a chunk has no name)")
            if end > len(view):
                raise BadImage(ENDS_EARLY)
            whole = crc32(view[start + 4 : end - 4]) == int.from_bytes(view[end - 4 : end])
            if name in _PIXEL_CHUNKS and not whole:
                raise BadImage(f"the PNG data is damaged (wrong checksum in {name.decode()})")
            if whole and name in _PIXEL_CHUNKS + _USEFUL_CHUNKS:
                kept.append(view[start:end])
            else:
                dropped = True
                exif = bytes(view[start + 8 : end - 4]) if whole and name == b"eXIf" else exif
            if name == b"IEND":
                self.data = b"".join(kept) if dropped else self.data
                return exif
            start = end

    def load(self) -> Pixels:
        if self.deep and self.color_type != _GRAY and (codecs := self.deep_codecs()):
            return as_array(codecs.png_decode(self.data))
        image = self._unloaded = self._unloaded or self.open()
        key = None
        if self.color_type in (_GRAY, _RGB) and self.bits not in (1, 8):
            key = image.info.pop("transparency", None)
        pixels = super().load()
        if self.color_type == _GRAY_ALPHA and self.deep:
            return as_array(pixels)[..., 2:]
        return pixels if key is None else self._keyed(as_array(pixels), np.array(key))

    def _keyed(self, pixels: Array, key: Array) -> Array:
        """Pillow rescales the pixels to 8 bits and leaves the transparent colour as it was."""
        white = full_scale(pixels.dtype)
        key = key >> 8 if self.deep and white == 255 else key * white // (2**self.bits - 1)
        return np.dstack([pixels, ((pixels != key).any(axis=2) * white).astype(pixels.dtype)])
