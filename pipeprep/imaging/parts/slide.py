"""A *slide*: a tiled TIFF that is too large to decode at once.

It is read a *window* at a time. A window comes as a plain TIFF file with the slide's own tags, so
the usual decoders show it exactly as they would show the whole.
"""

import io
import weakref
from contextlib import ExitStack, suppress
from functools import lru_cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from pipeprep.imaging.decoders.picture import ENDS_EARLY
from pipeprep.imaging.decoders.tiff.bands import GDAL_NODATA
from pipeprep.imaging.extras import require_extra
from pipeprep.imaging.orientation import TAG, valid
from pipeprep.imaging.registry import HEAD_BYTES, image_kind
from pipeprep.model import limits
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage
from pipeprep.model.recipe import MINMAX, Recipe
from pipeprep.model.regions import Region, size_of

_RGB, _YCBCR, _JPEG, _LERC = 2, 6, 7, 34887
_LOSSLESS = (1, 5, 8, 32773, 32946, 34925, 50000)  # none, LZW, Deflate, PackBits, LZMA, Zstandard
_KEPT_TAGS = (GDAL_NODATA, 34675, 33550, 34264)  # also the colour profile, and a map's scale
# Windows overlap the file's tiles, so the last few lines of those are kept.
_CACHED_LINES, _MOST_CACHED_BYTES = 5, 200_000_000


class Slide:
    """Safe from any thread."""

    def __init__(self, file: Any) -> None:
        file.filehandle.set_lock(True)
        series, first = file.series[0], file.pages.first
        self._first, self._pages = first, list(series)
        self._page_axes = series.shape[: -first.ndim], series.axes[: -first.ndim]
        self.size = first.imagelength, first.imagewidth
        self.is_lossless = first.compression in _LOSSLESS
        self._grid = -(-self.size[0] // first.tilelength), -(-self.size[1] // first.tilewidth)
        tiles_a_line = self._grid[1] * len(self._pages) * first.shaped[0]
        tile_bytes = int(np.prod(first.chunks)) * first.dtype.itemsize
        cached = min(_CACHED_LINES * tiles_a_line, _MOST_CACHED_BYTES // tile_bytes)
        self._tile = lru_cache(cached)(partial(_decoded_tile, self._pages, file.filehandle))

    def window(self, region: Region) -> bytes:
        height, width = size_of(region)
        if height * width > limits.IMAGE_PIXELS:
            raise BadImage(f"a part is past the limit of {limits.IMAGE_PIXELS:,} pixels")
        buffer, first = io.BytesIO(), self._first
        start = self._write_header(buffer, height, width)
        shape = len(self._pages), height, width, first.samplesperpixel
        try:
            self._fill(np.ndarray(shape, first.dtype, buffer.getbuffer(), start), region)
        except (BadImage, MemoryError):
            raise
        except Exception as error:  # Damaged input surfaces as almost any exception.
            raise BadImage(f"the TIFF data cannot be read ({error})") from None
        return buffer.getvalue()

    def _write_header(self, buffer: io.BytesIO, height: int, width: int) -> int:
        """Returns where the pixels go."""
        import tifffile

        first, (page_shape, page_axes) = self._first, self._page_axes
        samples = (first.samplesperpixel,) if first.samplesperpixel > 1 else ()
        tags = filter(None, map(first.tags.get, _KEPT_TAGS))
        place: Any = tifffile.imwrite(
            buffer,
            shape=(*page_shape, height, width, *samples),
            dtype=first.dtype,
            photometric=_RGB if first.photometric == _YCBCR else first.photometric,
            planarconfig="contig" if samples else None,
            extrasamples=first.extrasamples or None,
            colormap=first.colormap,
            extratags=[(tag.code, tag.dtype, tag.count, tag.value, False) for tag in tags],
            metadata={"axes": f"{page_axes}YX{'S' * len(samples)}"},
            returnoffset=True,
        )
        return int(place[0])

    def _fill(self, out: Array, region: Region) -> None:
        (left, top, right, bottom), first = region, self._first
        height, width, planes = first.tilelength, first.tilewidth, first.shaped[0]
        for page, plane, line, column in product(
            range(len(self._pages)),
            range(planes),
            range(top // height, -(-bottom // height)),
            range(left // width, -(-right // width)),
        ):
            y, x = line * height - top, column * width - left
            samples = slice(plane, plane + 1) if planes > 1 else slice(None)
            place = out[page, max(0, y) : y + height, max(0, x) : x + width, samples]
            tile = self._tile(page, (plane * self._grid[0] + line) * self._grid[1] + column)
            if tile is None:  # An empty tile need not be in the file.
                place[:] = first.nodata
            else:
                place[:] = tile[max(0, -y) :, max(0, -x) :][: place.shape[0], : place.shape[1]]


def _decoded_tile(pages: list[Any], handle: Any, number: int, index: int) -> Array | None:
    page = pages[number]
    start, size = page.dataoffsets[index], page.databytecounts[index]
    if not (start and size):
        return None
    with handle.lock:
        handle.seek(start)
        data = handle.read(size)
    if len(data) < size:
        raise BadImage(ENDS_EARLY)
    key = page.keyframe
    volume, _, _ = key.decode(data, index, jpegtables=page.jpegtables, jpegheader=key.jpegheader)
    return np.asarray(volume[0])


def open_slide(source: bytes | Path, recipe: Recipe) -> Slide | None:
    """None for a file that must be decoded whole. That also words whatever is wrong with it."""
    if recipe.decode or MINMAX in recipe.window:
        return None
    # Damaged input surfaces as almost any exception.
    with suppress(Exception), ExitStack() as stack:
        stream: Any = stack.enter_context(
            source.open("rb") if isinstance(source, Path) else io.BytesIO(source)
        )
        if image_kind(stream.read(HEAD_BYTES)) == "TIFF":
            require_extra("tiff", "a slide")
            import tifffile

            # An OME header may name other files, which are not to be opened.
            file = tifffile.TiffFile(stream, offset=0, _multifile=False)
            if _is_slide(file, recipe):
                weakref.finalize(slide := Slide(file), stack.pop_all().close)
                return slide
    return None


def _is_slide(file: Any, recipe: Recipe) -> bool:
    first = file.pages.first
    return bool(
        first.is_tiled
        and first.imagedepth == 1
        and first.imagelength * first.imagewidth > limits.SLIDE_PIXELS
        and first.bitspersample == 8 * first.dtype.itemsize
        and first.compression != _LERC  # Its map of valid pixels would be lost.
        and (first.photometric != _YCBCR or first.compression == _JPEG)
        and (recipe.no_exif or valid(first.tags.valueof(TAG)) == 1)
        and file.series[0].keyframe.offset == first.offset
        and None not in list(file.series[0])
        # Pages that were appended one by one may be bands.
        and not (recipe.bands and any(one.shape == first.shape for one in file.series[1:]))
    )
