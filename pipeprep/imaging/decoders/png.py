"""PNG: chunk checksums, faster inflating, 16 bits, and the colour keys that Pillow misreads."""

import struct
import threading

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngImageFile

from pipeprep.imaging.decoders.picture import ENDS_EARLY
from pipeprep.imaging.decoders.raster import HAS_IMAGECODECS, Raster, change_raw_mode
from pipeprep.imaging.orientation import read_orientation
from pipeprep.imaging.pixels import Pixels, as_array, full_scale
from pipeprep.imaging.png_chunks import SIGNATURE, chunk, read_chunks, stored_deflate
from pipeprep.model import conversions
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage
from pipeprep.system.accelerated import inflater, zlib

_GRAY, _RGB, _PALETTE, _GRAY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_SAMPLES = {_GRAY: 1, _RGB: 3, _PALETTE: 1, _GRAY_ALPHA: 2, _RGBA: 4}
_MOST_PROFILE_BYTES = 1 << 24
_NONE, _SUB, _UP, _PAETH = 0, 1, 2, 4  # line filters, of which Paeth's is the last

_KORNIA_MODES = {_GRAY: "mono", _RGB: "rgb", _RGBA: "rgba"}
_KORNIA_MOST_WIDTH = 65535  # It limits the memory that a line may take.


class Png(Raster):
    plugin = PngImageFile

    def read_header(self) -> None:
        self._chunks = chunks = read_chunks(self.data)
        if b"CgBI" in chunks:
            raise self.unsupported("Apple's CgBI")
        header = struct.unpack_from(">IIBB", chunks[b"IHDR"][0])
        self.width, self.height, self.bits, self.color_type = header
        self.deep = self.bits == 16
        if b"eXIf" in chunks:
            self.orientation = read_orientation(bytes(chunks[b"eXIf"][0]))
        if b"acTL" in chunks:
            self.conversions |= conversions.FIRST_FRAME
        space = "L" if self.color_type in (_GRAY, _GRAY_ALPHA) else "RGB"
        self.adopt_profile(self._profile(), space)

    def _profile(self) -> bytes | None:
        if b"iCCP" not in self._chunks:
            return None
        deflated = bytes(self._chunks[b"iCCP"][0]).partition(b"\0")[2][1:]
        try:
            return zlib.decompressobj().decompress(deflated, _MOST_PROFILE_BYTES)
        except Exception:  # Passed on as it is, it will be found unusable and counted.
            return deflated

    def working_bytes(self, eighths: int) -> int:
        return super().working_bytes(eighths) + 3 * self._inflated_bytes()

    def _inflated_bytes(self) -> int:
        """At most; interlacing adds a filter byte and some padding to up to twice the lines."""
        line = -(-self.width * self.bits * _SAMPLES.get(self.color_type, 4) // 8)
        return int((self.height + 8) * (line + 4))

    def _line_bytes(self) -> int:
        return int(self.width * self.bits * _SAMPLES[self.color_type] // 8 + 1)

    def _filtered_lines(self) -> bytes:
        """ISA-L inflates over twice as fast as the decoders' own zlib."""
        deflated = b"".join(self._chunks[b"IDAT"])
        lines: bytes = inflater().decompress(deflated, self._inflated_bytes())
        if len(lines) < self.height * self._line_bytes():
            raise BadImage(ENDS_EARLY)
        return lines

    def _is_ordinary(self, lines: bytes) -> bool:
        """Whether it is plain 8-bit and flawless, so that no two decoders can disagree on it."""
        return (
            self.bits == 8
            and self.color_type in _KORNIA_MODES
            and self.width <= _KORNIA_MOST_WIDTH
            and self._chunks[b"IHDR"][0][10:] == bytes(3)  # the usual methods, and no interlacing
            and b"PLTE" not in self._chunks
            and b"tRNS" not in self._chunks
            and len(lines) == self.height * self._line_bytes()
            and max(lines[:: self._line_bytes()]) <= _PAETH
        )

    def _simplified(self, lines: bytes) -> bytes:
        """The same picture, uncompressed and with no metadata.

        Pillow refuses a file whose text or profile is broken.
        """
        names = [name for name in (b"IHDR", b"PLTE", b"tRNS") if name in self._chunks]
        pieces = [piece for name in names for piece in chunk(name, self._chunks[name][0])]
        return b"".join(
            [SIGNATURE, *pieces, *chunk(b"IDAT", *stored_deflate(lines)), *chunk(b"IEND")]
        )

    def load(self, eighths: int, gray: bool) -> Pixels:
        lines = self._filtered_lines()
        # kornia-rs undoes the line filters in under half of Pillow's time, to the same pixels. But
        # it holds the GIL, so it is kept off the threads that decode side by side.
        on_main_thread = threading.current_thread() is threading.main_thread()
        by_kornia = on_main_thread and self._is_ordinary(lines)
        data = self._simplified(lines)
        del lines  # `data` holds a copy, and the image may be large.
        if by_kornia:
            import kornia_rs

            size, mode = (self.height, self.width), _KORNIA_MODES[self.color_type]
            return as_array(kornia_rs.io.decode_image_png_u8(data, size, mode))
        deep_color = self.deep and self.color_type != _GRAY
        # libpng is faster than Pillow too.
        faster = self.color_type in (_RGB, _RGBA) and HAS_IMAGECODECS
        if (deep_color or faster) and (codecs := self.deep_codecs()):
            values = as_array(codecs.png_decode(data))
            self.measure(values)
            return values
        return self._with_pillow(data, deep_color)

    def plain_values(self, palette_too: bool) -> Array | None:
        """The (H, W, 1) grey levels or palette indices; None for any other kind of PNG.

        A picture of classes costs more to read than its photo, which shrinks as it is decoded.
        This takes under half of Pillow's time, as only the lines that change are unfiltered.
        """
        wanted = (_GRAY, _PALETTE) if palette_too else (_GRAY,)
        is_interlaced, is_animated = self._chunks[b"IHDR"][0][12], b"acTL" in self._chunks
        if self.bits != 8 or self.color_type not in wanted or is_interlaced or is_animated:
            return None
        lines: Array = np.ndarray((self.height, self.width + 1), np.uint8, self._filtered_lines())
        is_new = ~_repeats(lines)
        stream = b"".join(stored_deflate(lines[is_new].tobytes()))
        distinct = Image.frombytes("L", (self.width, int(is_new.sum())), stream, "zip", "L")
        return as_array(np.asarray(distinct)[np.cumsum(is_new) - 1])

    def _with_pillow(self, data: bytes, deep_color: bool) -> Pixels:
        image = self.open(data)
        image.decodermaxblock = len(data)
        key = None
        if self.color_type in (_GRAY, _RGB) and self.bits not in (1, 8):
            key = image.info.pop("transparency", None)
        if self.color_type == _GRAY_ALPHA and self.deep:
            # Read as 8-bit RGBA, a pixel's four bytes are its two 16-bit values.
            change_raw_mode(image, lambda _: "RGBA")
            parts = as_array(image)
            self.measure(parts.view(">u2").astype(np.uint16))
            return parts[..., ::2]
        pixels = self.from_pillow(image)
        if deep_color:
            self.measure_high_bytes(as_array(pixels), data)
        elif self.deep:
            self.measure(as_array(pixels))
        return pixels if key is None else self._keyed(as_array(pixels), np.array(key))

    def _keyed(self, pixels: Array, key: Array) -> Array:
        """Pillow rescales the pixels to 8 bits and leaves the transparent colour as it was."""
        white = full_scale(pixels.dtype)
        key = key >> 8 if self.deep and white == 255 else key * white // (2**self.bits - 1)
        return np.dstack([pixels, ((pixels != key).any(axis=2) * white).astype(pixels.dtype)])


def _repeats(lines: Array) -> Array:
    """Which of the filtered lines plainly come out as the line above does."""
    filters, is_blank = lines[:, 0], lines[:, 1:].max(axis=1) == 0
    copies_above = is_blank & ((filters == _UP) | (filters == _PAETH))
    is_black = is_blank & ((filters == _NONE) | (filters == _SUB))
    return np.append(False, copies_above[1:] | (is_black[1:] & is_black[:-1]))
