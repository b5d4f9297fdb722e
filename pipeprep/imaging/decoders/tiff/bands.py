"""A TIFF's bands, as its description lists them and as tifffile reads them from its pages."""

import io
import json
import logging
import re
from contextlib import suppress
from typing import Any

import numpy as np

from pipeprep.imaging.decoders.picture import ENDS_EARLY
from pipeprep.imaging.extras import require_extra
from pipeprep.model import limits
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage

# What it logs about a damaged file, we say as a fault.
logging.getLogger("tifffile").addHandler(logging.NullHandler())
_MOST_VALUES = 4 * limits.IMAGE_PIXELS
GDAL_NODATA = 42113
# GIS tools mark no data with the least or greatest float, and round it in the tag.
_FLOAT32_END = 3.4e38
_NARROW_PAGE = 32  # pixels


class TiffBands:
    """The bands are a pixel's samples and the channel pages, or with neither, all the pages."""

    def __init__(self, data: bytes, with_pages: bool, axes: str | None) -> None:
        """`axes` overrule those that tifffile finds."""
        require_extra("tiff", "reading the numbers of this kind of TIFF")
        file = _opened(data)
        self._first = first = file.pages.first
        self._part = first
        if with_pages:
            _check_last_page(file, data)
        if with_pages and (first.is_imagej or len(file.pages) > 1):
            if file.is_shaped and len(file.series) > 1:  # Its pages were appended one by one.
                file = _opened(data, is_shaped=False)
            self._part = file.series[0]
        if self._part.size > _MOST_VALUES:
            raise BadImage(f"its {self._part.size:,} values are past the limit of {_MOST_VALUES:,}")
        pages = [first] if self._part is first else list(self._part)
        if not all(page is not None and _is_whole(page, len(data)) for page in pages):
            raise BadImage(ENDS_EARLY)
        self._axes: str = axes or self._part.axes
        others = [axis for axis in self._axes if axis not in "YX"]
        self._band_axes = [axis for axis in others if axis in "CS"] or others[-1:]
        self.has_other_frames = others != self._band_axes or len(pages) < len(file.pages)
        self.bytes = int(self._part.nbytes)

    @property
    def no_data(self) -> tuple[float, float] | None:
        with suppress(TypeError, ValueError):
            value = float(self._first.tags.valueof(GDAL_NODATA))
            if abs(value) >= _FLOAT32_END:
                return (-np.inf, -_FLOAT32_END) if value < 0 else (_FLOAT32_END, np.inf)
            return value, value
        return None

    def numbers(self) -> Array:
        """(H, W, bands), of the first slice and moment."""
        axes, part = self._axes, self._part
        if part is self._first and not any(part.dataoffsets):  # tifffile fails if all is left out.
            array = np.full(part.shape, part.nodata, part.dtype)
        else:
            array = part.asarray(maxworkers=1)
        wanted = ["Y", "X", *self._band_axes]
        kept = [axes.rindex(axis) for axis in wanted]
        array = np.moveaxis(array, kept, range(-len(kept), 0))[(0,) * (len(axes) - len(kept))]
        numbers: Array = array.reshape(*array.shape[:2], -1)
        return numbers.astype(np.uint8) if numbers.dtype == bool else numbers


def bands_last(description: str) -> tuple[int, int, int] | None:
    """tifffile and scikit-image save an (H, W, bands) array as H narrow pages, with its shape."""
    found = re.fullmatch(r'{"shape": \[(\d+), (\d+), (\d+)\]}', description)
    if not found:
        return None
    height, width, count = map(int, found.groups())
    is_narrow = 1 < count <= _NARROW_PAGE and count < min(height, width)
    return (height, width, count) if is_narrow else None


def declared_channels(description: str, has_more_pages: bool) -> int:
    """The channels that ImageJ, OME or tifffile say a file has; 0 where none does."""
    if found := re.match(r"(?s)ImageJ=.*?\nchannels=(\d+)", description):
        return int(found[1])
    if not has_more_pages:  # An OME file may describe a whole set, and hold one channel of it.
        return 0
    if found := re.search(r"""\bSizeC=["'](\d+)""", description):
        return int(found[1])
    if found := re.match(r'{"shape": (\[[\d, ]+\]).*"axes": "(\w*)C', description):
        return int(json.loads(found[1])[len(found[2])])
    return 0


def _opened(data: bytes, **flags: bool) -> Any:
    import tifffile

    # An OME header may name other files, which are not to be opened.
    return tifffile.TiffFile(io.BytesIO(data), _multifile=False, **flags)  # type: ignore[arg-type]


def _check_last_page(file: Any, data: bytes) -> None:
    """tifffile stops at a page that it cannot reach, and gives those before it."""
    start, size = file.pages.next_page_offset, file.tiff.offsetsize
    if data[start : start + size] != bytes(size):
        raise BadImage(ENDS_EARLY)


def _is_whole(page: Any, file_bytes: int) -> bool:
    places = zip(page.dataoffsets, page.databytecounts, strict=True)
    return all(start + size <= file_bytes for start, size in places)
