"""TIFF: Pillow where it is right, imagecodecs for 16-bit colour and floating point."""

import io
import struct

import numpy as np
from PIL import TiffImagePlugin as tags

from pipeprep.imaging import orientation
from pipeprep.imaging.decoders.picture import ENDS_EARLY
from pipeprep.imaging.decoders.raster import Raster
from pipeprep.imaging.pixels import Pixels, as_array, to_dtype, unpremultiplied
from pipeprep.model import conversions
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, require

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _INKS = 0, 1, 2, 5
_COLOR_SAMPLES = {_WHITE_IS_ZERO: 1, _BLACK_IS_ZERO: 1, _RGB: 3, _INKS: 4}
_UNSIGNED, _FLOAT = 1, 3
_ASSOCIATED_ALPHA, _PLAIN_ALPHA = 1, 2
_DNG_VERSION = 50706


class Tiff(Raster):
    def read_header(self) -> tuple[object, str]:
        file = io.BytesIO(self.data)
        self.tags = tags.ImageFileDirectory_v2(file.read(16 if b"+" in self.data[2:4] else 8))
        file.seek(self.tags.next)
        self.tags.load(file)
        self._check_whole()
        self.width, self.height = self._first(tags.IMAGEWIDTH), self._first(tags.IMAGELENGTH)
        self.orientation = orientation.valid(self.tags.get(orientation.TAG))
        self.bits = self._first(tags.BITSPERSAMPLE, 1)
        self.samples = self._first(tags.SAMPLESPERPIXEL, 1)
        self.photometric = self._first(tags.PHOTOMETRIC_INTERPRETATION)
        self.number_kind = self._first(tags.SAMPLEFORMAT, _UNSIGNED)
        self.deep = self.bits > 8
        if _DNG_VERSION in self.tags:
            raise BadImage("camera raw is not supported; convert it to JPEG, PNG or TIFF")
        if self.number_kind != _FLOAT and (self.number_kind != _UNSIGNED or self.bits > 16):
            raise BadImage(
                f"signed or 32-bit integer TIFF ({self.bits} bits) has no agreed black and white; "
                "convert it to unsigned 16-bit"
            )
        alpha = self._first(tags.EXTRASAMPLES) in (_ASSOCIATED_ALPHA, _PLAIN_ALPHA)
        bands = self.samples - _COLOR_SAMPLES.get(self.photometric, self.samples) - alpha
        if bands > (self.photometric == _RGB):
            raise BadImage(
                f"a TIFF of {self.samples} bands is not supported; "
                "save a file per band and use --channels"
            )
        space = {_WHITE_IS_ZERO: "L", _BLACK_IS_ZERO: "L", _INKS: "CMYK"}.get(self.photometric)
        undeclared = self.samples == 4 and self.tags.get(tags.EXTRASAMPLES) is None
        self.alpha = alpha or (self.photometric == _RGB and undeclared)
        return self.tags.get(tags.ICCPROFILE), space or "RGB"

    def _first(self, tag: int, default: int = 0) -> int:
        value = self.tags.get(tag, default)
        return int(value[0] if isinstance(value, tuple) else value)

    def _check_whole(self) -> None:
        """libtiff fills missing strips with zeros, and Pillow reads a cut directory in part."""
        starts = self.tags.get(tags.STRIPOFFSETS) or self.tags.get(tags.TILEOFFSETS)
        sizes = self.tags.get(tags.STRIPBYTECOUNTS) or self.tags.get(tags.TILEBYTECOUNTS) or ()
        directory_is_whole = self.tags.next != self.tags.offset
        ends = [start + size for start, size in zip(starts or (), sizes, strict=False)]
        if not starts or not directory_is_whole or max(ends, default=0) > len(self.data):
            raise BadImage(ENDS_EARLY)

    def load(self) -> Pixels:
        if self.tags.next:
            self.conversions |= conversions.FIRST_FRAME
        beyond_pillow = self.number_kind == _FLOAT or (
            self.alpha and (self.photometric == _INKS or (self.deep and self.samples == 2))
        )
        if beyond_pillow or (self.deep and self.samples > 1 and self.deep_codecs()):
            return self._load_samples()
        image = self.open(self.data)
        image.load()
        pixels = self.from_pillow(image)
        if self.deep and self.samples == 1:
            pixels = self._full_range(as_array(pixels))
        if self.orientation != 1:
            # Pillow turns a TIFF, and no other format, as it loads.
            pixels = orientation.upright(as_array(pixels), orientation.inverse(self.orientation))
        return pixels

    def _full_range(self, gray: Array) -> Array:
        if self.bits < 16:
            gray = np.rint(gray * np.float32(65535 / (2**self.bits - 1))).astype(np.uint16)
        return ~gray if self.photometric == _WHITE_IS_ZERO else gray

    def _load_samples(self) -> Pixels:
        codecs = require("imagecodecs", "imagecodecs", "this kind of TIFF")
        colors = _COLOR_SAMPLES.get(self.photometric)
        if colors is None or (self.number_kind != _FLOAT and self.bits not in (8, 16)):
            raise BadImage(f"this kind of {self.bits}-bit TIFF is not supported")
        samples: Array = codecs.tiff_decode(self._as_plain_samples())
        if self.samples > 1 and self._first(tags.PLANAR_CONFIGURATION, 1) == 2:
            samples = np.moveaxis(samples, 0, -1)
        samples = samples.reshape(self.height, self.width, self.samples)[..., : colors + self.alpha]
        if self.number_kind == _FLOAT:
            if not 0 <= samples.min() <= samples.max() <= 1:
                raise BadImage(
                    f"floating-point values from {samples.min():.3g} to {samples.max():.3g} "
                    "would be clipped; scale them to 0-1"
                )
            samples = to_dtype(samples.astype(np.float32), "uint16")
        if self._first(tags.EXTRASAMPLES) == _ASSOCIATED_ALPHA:
            samples = unpremultiplied(samples)
        if self.photometric == _INKS:
            self.conversions |= conversions.NARROWED if self.deep else 0
            samples = to_dtype(samples, "uint8")
            return np.dstack([as_array(self.from_inks(samples[..., :4])), samples[..., 4:]])
        if self.photometric == _WHITE_IS_ZERO:
            samples[..., 0] = ~samples[..., 0]
        return samples

    def _as_plain_samples(self) -> bytes:
        """The file relabelled as grey, since imagecodecs drops alpha and profile from CMYK."""
        if self.photometric != _INKS:
            return self.data
        layout = ("<" if self.data[:2] == b"II" else ">") + (
            "HHQH" if b"+" in self.data[2:4] else "HHIH"
        )
        inks, plain = (
            struct.pack(layout, tags.PHOTOMETRIC_INTERPRETATION, 3, 1, value)
            for value in (_INKS, _BLACK_IS_ZERO)
        )
        start = self.tags.offset
        return self.data[:start] + self.data[start:].replace(inks, plain, 1)
