"""TIFF: Pillow where it is right, imagecodecs for 16-bit colour and floating point.

`TiffBands` reads the file for --bands, for a --window on numbers that those two would alter, and
where they cannot unpack it.
"""

import io
import math
import struct
from typing import Any

import numpy as np
from PIL import TiffImagePlugin as tags

from pipeprep.imaging import orientation
from pipeprep.imaging.decoders.picture import ENDS_EARLY
from pipeprep.imaging.decoders.raster import Raster
from pipeprep.imaging.decoders.tiff.bands import (
    GDAL_NODATA,
    TiffBands,
    bands_last,
    declared_channels,
)
from pipeprep.imaging.extras import require_extra
from pipeprep.imaging.pixels import (
    Pixels,
    as_array,
    is_opaque,
    may_be_infrared,
    to_dtype,
    unpremultiplied,
)
from pipeprep.imaging.values import RawValues, beyond_0_to_1, no_agreed_range, too_many
from pipeprep.imaging.wanted import Wanted
from pipeprep.model import conversions
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, MissingExtra, require

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _INKS, _YCBCR, _LAB = 0, 1, 2, 3, 5, 6, 8
_PLAIN_SAMPLES = {_WHITE_IS_ZERO: 1, _BLACK_IS_ZERO: 1, _RGB: 3, _INKS: 4}
_COLOR_SAMPLES = _PLAIN_SAMPLES | {_PALETTE: 1, _YCBCR: 3, _LAB: 3}
_UNSIGNED, _SIGNED, _FLOAT = 1, 2, 3
_UNSPECIFIED, _ASSOCIATED_ALPHA, _PLAIN_ALPHA = 0, 1, 2
_UNCOMPRESSED, _JPEG, _LERC = 1, 7, 34887
# Fax, LZW, JPEG, Deflate and PackBits, and old codings that only libtiff has.
_USUAL_COMPRESSIONS = (_UNCOMPRESSED, 2, 3, 4, 5, _JPEG, 8, 32946, 32773)
_OLD_COMPRESSIONS = (6, 32771, 32809)
_DNG_VERSION = 50706
_PLACE_ON_MAP = (33550, 33922, 34264, 34735)  # GeoTIFF's tags
_NEW_SUBFILE_TYPE, _OVERVIEW_OR_VALID_AREA = 254, 0b101
_BYTES_BY_TAG_TYPE = dict(enumerate([1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8], 1))


class Tiff(Raster):
    plugin = tags.TiffImageFile
    compression = _UNCOMPRESSED
    maybe_padded = _unmarked_alpha = _unpacked_by_tifffile = False
    _bands: TiffBands | None = None

    def read_header(self) -> None:
        self._order = "<" if self.data[:2] == b"II" else ">"
        self._is_bigtiff = b"+" in self.data[2:4]
        self.tags = self._page()
        self._check_whole()
        self.width, self.height = self._first(tags.IMAGEWIDTH), self._first(tags.IMAGELENGTH)
        self.orientation = orientation.valid(self.tags.get(orientation.TAG))
        self.bits = self._first(tags.BITSPERSAMPLE, 1)
        self.samples = self._first(tags.SAMPLESPERPIXEL, 1)
        self.photometric = self._first(tags.PHOTOMETRIC_INTERPRETATION)
        self.number_kind = self._first(tags.SAMPLEFORMAT, _UNSIGNED)
        self.compression = self._first(tags.COMPRESSION, _UNCOMPRESSED)
        self.planar = self.samples > 1 and self._first(tags.PLANAR_CONFIGURATION, 1) == 2
        self.deep = self.bits > 8
        if _DNG_VERSION in self.tags:
            raise BadImage("camera raw is not supported; convert it to JPEG, PNG or TIFF")
        if self.number_kind not in (_UNSIGNED, _SIGNED, _FLOAT):
            raise self.unsupported(f"sample format {self.number_kind}")
        has_range = self.number_kind == _FLOAT or (
            self.number_kind == _UNSIGNED and self.bits <= 16
        )
        is_shown = self.wanted is Wanted.VIEW or (
            self.wanted is Wanted.CLASSES and self.samples > 1
        )
        if is_shown and not has_range:
            raise no_agreed_range(self.bits)
        if self.photometric not in _COLOR_SAMPLES:
            raise self.unsupported(f"photometric interpretation {self.photometric}")
        self._read_bands()
        self._choose_unpacker()
        if self._needs_tifffile():
            self.has_own_numbers = True
            axes = "YXS" if self._bands_last else None
            self._bands = TiffBands(self.data, self.wanted is Wanted.BANDS, axes)
        space = {_WHITE_IS_ZERO: "L", _BLACK_IS_ZERO: "L", _INKS: "CMYK"}.get(self.photometric)
        self.adopt_profile(self.tags.get(tags.ICCPROFILE), space or "RGB")

    def _page(self, offset: int = 0) -> tags.ImageFileDirectory_v2:
        """The tags at this offset, or else the first page's."""
        file = io.BufferedReader(io.BytesIO(self.data))  # Pillow 13 copies a bare BytesIO whole.
        # Pillow knows a BigTIFF only by its little-endian signature.
        header = b"II+\0" + self.data[4:16] if self._is_bigtiff else self.data[:8]
        page = tags.ImageFileDirectory_v2(header, prefix=self.data[:2])
        file.seek(offset or page.next)
        page.load(file)
        return page

    @property
    def has_more_frames(self) -> bool:
        """A cloud-optimised GeoTIFF has more pages, but they belong to its one image."""
        page, seen = self.tags, set()
        while page.next and page.next not in seen:
            seen.add(page.next)
            page = self._page(page.next)
            if not page.get(_NEW_SUBFILE_TYPE, 0) & _OVERVIEW_OR_VALID_AREA:
                return True
        return False

    def _choose_unpacker(self) -> None:
        """Whether Pillow has a newer compression depends on its build, so it is the last resort."""
        is_unknown = self.compression not in tags.COMPRESSION_INFO
        beyond_pillow = self._is_sparse or is_unknown or self.data.startswith(b"MM\0+")
        is_newer = self.compression not in (*_USUAL_COMPRESSIONS, *_OLD_COMPRESSIONS)
        # Only Pillow gives class numbers together with their palette.
        if beyond_pillow or (is_newer and self.photometric != _PALETTE):
            try:
                require_extra("tiff", "this kind of TIFF")
                self.has_own_numbers = self._unpacked_by_tifffile = True
            except MissingExtra:
                if beyond_pillow:
                    raise

    def _read_bands(self) -> None:
        """Refuse a file with bands or channel pages that would be left out."""
        self.alpha = self._first(tags.EXTRASAMPLES) in (_ASSOCIATED_ALPHA, _PLAIN_ALPHA)
        # GIS tools mark three bands as grey with two more, and show them as red, green and blue.
        self.gray_as_rgb = (self.photometric, self.samples, self.alpha) == (
            _BLACK_IS_ZERO,
            3,
            False,
        )
        self.colors = 3 if self.gray_as_rgb else _COLOR_SAMPLES[self.photometric]
        extra = self.samples - self.colors
        description = str(self.tags.get(tags.IMAGEDESCRIPTION, ""))
        self._channels = declared_channels(description, has_more_pages=bool(self.tags.next))
        self._bands_last = bands_last(description) if self.samples == 1 else None
        if self._bands_last:
            self.height, self.width, self._channels = self._bands_last
            if self.wanted is not Wanted.BANDS:
                raise too_many(self._channels, "bands")
        self._has_more_bands = extra > self.alpha or self._channels > self.samples
        if self.wanted is Wanted.BANDS:
            return
        if self.photometric == _RGB and extra == 1 and not self.alpha:
            # A fourth band may be data, but also unmarked alpha or padding. Its values will tell.
            self.alpha = True
            self.maybe_padded = tags.EXTRASAMPLES in self.tags
            self._unmarked_alpha = not self.maybe_padded
        if extra > self.alpha:
            raise too_many(self.samples, "bands")
        if self._channels > self.samples:
            raise too_many(self._channels, "channel pages")

    def _needs_tifffile(self) -> bool:
        if self.wanted is Wanted.VIEW:
            return False
        if self.wanted is Wanted.CLASSES:  # Pillow would invert, scale or misread any others.
            if self._unpacked_by_tifffile:
                return self.samples == 1
            is_plain = self.number_kind == _UNSIGNED and self.bits in (1, 8, 16)
            is_gray = self.samples == 1 and self.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO)
            return is_gray and (not is_plain or self.photometric == _WHITE_IS_ZERO)
        if self.wanted is Wanted.BANDS and (self._has_more_bands or self.has_more_frames):
            return True
        if self.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
            return False
        is_plain = self.number_kind == _UNSIGNED and self.bits in (8, 16)
        return not is_plain or self.photometric == _WHITE_IS_ZERO or GDAL_NODATA in self.tags

    def working_bytes(self, eighths: int) -> int:
        return super().working_bytes(eighths) + (3 * self._bands.bytes if self._bands else 0)

    def load_values(self) -> RawValues:
        if self._bands is None:
            return super().load_values()
        numbers = self._bands.numbers()
        if numbers.shape[:2] != (self.height, self.width) or numbers.shape[2] < self._channels:
            raise ValueError("its pages are not those that its description lists")
        if self.wanted is Wanted.VALUES and self._has_more_bands:
            raise too_many(self.samples, "bands")
        self.conversions |= conversions.BY_TIFFFILE
        if self._bands.has_other_frames and self.has_more_frames:
            self.conversions |= conversions.FIRST_FRAME
        return RawValues(
            numbers,
            alpha=self.alpha,
            white=2**self.bits - 1 if self.number_kind != _FLOAT else None,
            blank=self._bands.no_data,
            # A band is a measurement, whichever way it is to be shown.
            inverted=self.photometric == _WHITE_IS_ZERO and self.wanted is Wanted.VALUES,
        )

    def doubts_alpha(self, pixels: Pixels) -> bool:
        """GDAL and tifffile mark any fourth band as alpha, unless they are told otherwise."""
        on_map = any(tag in self.tags for tag in _PLACE_ON_MAP)
        return self._unmarked_alpha or may_be_infrared(pixels, on_map)

    def fault(self, error: Exception) -> BadImage:
        if self.compression not in _USUAL_COMPRESSIONS:
            if self.compression not in _OLD_COMPRESSIONS:
                require_extra("tiff", f"a TIFF with compression {self.compression}")
            return self.unsupported(f"compression {self.compression}")
        return super().fault(error)

    def _first(self, tag: int, default: int = 0) -> int:
        value = self.tags.get(tag, default)
        return int(value[0] if isinstance(value, tuple) else value)

    def _check_whole(self) -> None:
        """libtiff fills missing strips with zeros, and Pillow reads a cut directory in part."""
        starts = self.tags.get(tags.STRIPOFFSETS) or self.tags.get(tags.TILEOFFSETS)
        sizes = self.tags.get(tags.STRIPBYTECOUNTS) or self.tags.get(tags.TILEBYTECOUNTS) or ()
        self._stored_bytes = sum(sizes)
        ends = [start + size for start, size in zip(starts or (), sizes, strict=False)]
        if not starts or max([self._end_of_tags(), *ends]) > len(self.data):
            raise BadImage(ENDS_EARLY)
        if any(size and not start for start, size in zip(starts, sizes, strict=False)):
            raise ValueError("the place of some pixels is zero")
        # GIS tools leave empty tiles out, and Pillow would read the header in their place.
        self._is_sparse = 0 in starts or (0 in sizes and any(sizes))

    def _directory(self) -> tuple[range, struct.Struct]:
        """Where the first page's entries lie, and the layout of one: tag, type, length, value."""
        layouts = ("Q", "HHQQ") if self._is_bigtiff else ("H", "HHII")
        count, entry = (struct.Struct(self._order + layout) for layout in layouts)
        start = self.tags.offset + count.size
        stop = start + entry.size * count.unpack_from(self.data, self.tags.offset)[0]
        return range(start, stop, entry.size), entry

    def _end_of_tags(self) -> int:
        """Of the first directory and its values. Pillow leaves out a tag that was cut off."""
        places, entry = self._directory()
        pointer_bytes = 8 if self._is_bigtiff else 4
        end = places.stop + pointer_bytes
        for place in places:
            _, kind, length, value = entry.unpack_from(self.data, place)
            if (size := length * _BYTES_BY_TAG_TYPE.get(kind, 0)) > pointer_bytes:
                end = max(end, value + size)
        return end

    def open(self, data: bytes) -> Any:
        """Pillow turns a TIFF as it loads, by its tag or by its XMP, so it is shown neither."""
        if self.orientation != 1 or tags.XMP in self.tags:
            # The next number means nothing, and keeps the entries in their order.
            renamed = {(tag,): (tag + 1,) for tag in (orientation.TAG, tags.XMP)}
            data = self._with_entries(data, "H", renamed)
        return super().open(data)

    def load(self, eighths: int, gray: bool) -> Pixels:
        if self.has_more_frames:
            self.conversions |= conversions.FIRST_FRAME
        if not self.maybe_padded:
            return self._load(self.data)
        values = as_array(self._load(self._retagged(tags.EXTRASAMPLES, _UNSPECIFIED, _PLAIN_ALPHA)))
        fourth = values[..., 3:]
        if not fourth.size or (fourth.any() and not is_opaque(values)):
            raise too_many(self.samples, "bands")
        return values[..., :3]

    def _load(self, data: bytes) -> Pixels:
        if (plain := self._as_it_lies(data)) is not None:
            return plain
        deep_color = self.deep and self.samples > 1
        beyond_pillow = (
            self._unpacked_by_tifffile
            or self.number_kind == _FLOAT
            or self.gray_as_rgb
            or (self.alpha and self.photometric == _INKS)
            or (deep_color and (self.planar or self.samples == 2))
        )
        if beyond_pillow or (deep_color and self.deep_codecs()):
            return self._load_samples(data)
        image = self.open(data)
        if self.photometric == _YCBCR and self.compression == _UNCOMPRESSED:
            # Pillow ignores subsampling here, and some of its versions take the values for RGB.
            subsampled = self._stored_bytes < self.width * self.height * self.samples
            if subsampled or image.mode == "RGB":
                raise self.unsupported("uncompressed YCbCr")
        pixels = self.from_pillow(image)
        if deep_color and self.photometric == _RGB:
            self.measure_high_bytes(as_array(pixels), data)
        elif self.deep and self.samples == 1:
            pixels = self._full_range(as_array(pixels))
        return pixels

    def _as_it_lies(self, data: bytes) -> Array | None:
        """Plain 8-bit values in one strip, as in a slide's window, need no decoding."""
        starts, shape = (
            self.tags.get(tags.STRIPOFFSETS, ()),
            (self.height, self.width, self.samples),
        )
        is_plain = (
            (self.compression, self.bits, self.number_kind) == (_UNCOMPRESSED, 8, _UNSIGNED)
            and (self.photometric, self.samples) in ((_RGB, 3), (_BLACK_IS_ZERO, 1))
            and (len(starts), self._first(tags.FILLORDER, 1), self.planar) == (1, 1, False)
            and self._stored_bytes == math.prod(shape)
        )
        return np.ndarray(shape, np.uint8, data, starts[0]) if is_plain else None

    def _full_range(self, gray: Array) -> Array:
        if self.bits < 16:
            gray = np.rint(gray * np.float32(65535 / (2**self.bits - 1))).astype(np.uint16)
        else:
            self.measure(gray)
        return ~gray if self.photometric == _WHITE_IS_ZERO else gray

    def _by_tifffile(self) -> Array:
        """(H, W, samples) as 8 or 16 bits or floats, with a palette's colours looked up."""
        self.conversions |= conversions.BY_TIFFFILE
        samples = TiffBands(self.data, with_pages=False, axes=None).numbers()
        if self.photometric == _PALETTE:
            palette: Array = np.array(self.tags[tags.COLORMAP]).reshape(3, -1).T >> 8
            return np.take(palette.astype(np.uint8), samples[..., 0], axis=0)
        is_rgb_now = self.photometric == _YCBCR and self.compression == _JPEG
        if self.photometric not in _PLAIN_SAMPLES and not is_rgb_now:
            raise self.unsupported(f"photometric interpretation {self.photometric}")
        if self.number_kind == _FLOAT:
            return samples
        return RawValues(samples, white=2**self.bits - 1).unwindowed()

    def _by_imagecodecs(self, data: bytes) -> Array:
        codecs = require("imagecodecs", "imagecodecs", "this kind of TIFF")
        is_whole_bytes = self.number_kind == _FLOAT or self.bits in (8, 16)
        if self.photometric not in _PLAIN_SAMPLES or not is_whole_bytes:
            raise BadImage(f"this kind of {self.bits}-bit TIFF is not supported")
        if self.photometric == _INKS:  # imagecodecs would drop the alpha and ignore the profile.
            data = self._retagged(tags.PHOTOMETRIC_INTERPRETATION, _INKS, _BLACK_IS_ZERO)
        samples: Array = codecs.tiff_decode(data)
        if self.planar:
            samples = np.moveaxis(samples, 0, -1)
        return samples.reshape(self.height, self.width, self.samples)

    def _load_samples(self, data: bytes) -> Pixels:
        # GDAL keeps alpha in LERC's map of valid pixels, which tifffile does not read.
        if self._unpacked_by_tifffile and not (self.compression == _LERC and self.alpha):
            samples = self._by_tifffile()
        else:
            samples = self._by_imagecodecs(data)
        if self.number_kind == _FLOAT:
            if not 0 <= samples.min() <= samples.max() <= 1:
                raise beyond_0_to_1(samples.min(), samples.max())
            samples = to_dtype(samples.astype(np.float32), "uint16")
        elif self.photometric != _INKS:
            self.measure(samples)
        if self._first(tags.EXTRASAMPLES) == _ASSOCIATED_ALPHA:
            samples = unpremultiplied(samples)
        if self.photometric == _INKS:
            self.conversions |= conversions.NARROWED if self.deep else 0
            samples = to_dtype(samples, "uint8")
            return np.dstack([as_array(self.from_inks(samples[..., :4])), samples[..., 4:]])
        if self.photometric == _WHITE_IS_ZERO:
            samples[..., 0] = ~samples[..., 0]
        return samples

    def _retagged(self, tag: int, old: int, new: int) -> bytes:
        """The file with another value for a tag of one short number."""
        layout = "HHQH" if self._is_bigtiff else "HHIH"
        return self._with_entries(self.data, layout, {(tag, 3, 1, old): (tag, 3, 1, new)})

    def _with_entries(self, data: bytes, layout: str, changes: dict[Any, Any]) -> bytes:
        """The file with changed entries. `changes` maps their first fields to new ones."""
        fields, changed = struct.Struct(self._order + layout), bytearray(data)
        for place in self._directory()[0]:
            if new := changes.get(fields.unpack_from(data, place)):
                fields.pack_into(changed, place, *new)
        return bytes(changed)
