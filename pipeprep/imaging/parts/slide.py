"""A *slide*: a tiled TIFF that is too large to decode at once.

It is read a *window* at a time. A window comes as a plain TIFF file with the slide's own tags, so
the usual decoders show it exactly as they would show the whole.
"""

import io
import weakref
from contextlib import ExitStack, suppress
from functools import cached_property, lru_cache, partial
from itertools import product
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pipeprep.imaging.bit_depth import plainly_full_range
from pipeprep.imaging.decoders.picture import ENDS_EARLY
from pipeprep.imaging.decoders.tiff.bands import GDAL_NODATA
from pipeprep.imaging.extras import require_extra
from pipeprep.imaging.orientation import TAG, valid
from pipeprep.imaging.registry import HEAD_BYTES, image_kind
from pipeprep.model import limits
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, too_large
from pipeprep.model.geometry import FULL, Size
from pipeprep.model.recipe import MINMAX, Recipe
from pipeprep.model.regions import Region, scaled, size_of

_RGB, _YCBCR, _JPEG, _LERC = 2, 6, 7, 34887
_LOSSLESS = (1, 5, 8, 32773, 32946, 34925, 50000)  # none, LZW, Deflate, PackBits, LZMA, Zstandard
_KEPT_TAGS = (GDAL_NODATA, 34675, 33550, 34264)  # also the colour profile, and a map's scale
# Windows overlap the file's tiles, so the last few lines of those are kept.
_CACHED_LINES, _MOST_CACHED_BYTES = 5, 200_000_000
_Levels = dict[int, list[Any]]  # the pages at each scale, in eighths


class Slide:
    """Safe from any thread."""

    def __init__(self, file: Any) -> None:
        file.filehandle.set_lock(True)
        series, first = file.series[0], file.pages.first
        self._first, self._levels = first, _levels_by_eighths(series)
        self._page_axes = series.shape[: -first.ndim], series.axes[: -first.ndim]
        self.size, self.scales = _size(first), tuple(sorted(self._levels))
        self.is_lossless = first.compression in _LOSSLESS
        tiles_a_line = -(-self.size[1] // first.tilewidth) * len(series) * first.shaped[0]
        tile_bytes = int(np.prod(first.chunks)) * first.dtype.itemsize
        cached = min(_CACHED_LINES * tiles_a_line, _MOST_CACHED_BYTES // tile_bytes)
        self._tile = lru_cache(cached)(partial(_decoded_tile, self._levels, file.filehandle))

    @cached_property
    def header(self) -> bytes:
        """A small blank file that is like the slide in all else."""
        self._write_header(buffer := io.BytesIO(), 16, 16)
        return buffer.getvalue()

    @cached_property
    def has_bright_values(self) -> bool:
        """If so, a window whose 16 bits are all faint is only a dark place."""
        pages = enumerate(self._levels[FULL])
        tiles = (self._tile(FULL, k, n) for k, page in pages for n in range(len(page.dataoffsets)))
        return any(tile is not None and plainly_full_range(tile) for tile in tiles)

    def window(self, region: Region, eighths: int = FULL) -> bytes:
        """At one of its `scales`."""
        height, width = size_of(region := scaled(region, eighths))
        if height * width > limits.IMAGE_PIXELS:
            raise too_large(f"{width} x {height}", f"{limits.IMAGE_PIXELS:,} pixels")
        buffer, first = io.BytesIO(), self._first
        start = self._write_header(buffer, height, width)
        shape = len(self._levels[FULL]), height, width, first.samplesperpixel
        self._fill(np.ndarray(shape, first.dtype, buffer.getbuffer(), start), region, eighths)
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

    def _fill(self, out: Array, region: Region, eighths: int) -> None:
        (left, top, right, bottom), first = region, self._levels[eighths][0].keyframe
        height, width, planes = first.tilelength, first.tilewidth, first.shaped[0]
        lines, columns = -(-first.imagelength // height), -(-first.imagewidth // width)
        for page, plane, line, column in product(
            range(len(out)),
            range(planes),
            range(top // height, min(lines, -(-bottom // height))),
            range(left // width, min(columns, -(-right // width))),
        ):
            y, x = line * height - top, column * width - left
            samples = slice(plane, plane + 1) if planes > 1 else slice(None)
            place = out[page, max(0, y) : y + height, max(0, x) : x + width, samples]
            tile = self._tile(eighths, page, (plane * lines + line) * columns + column)
            if tile is None:  # An empty tile need not be in the file.
                place[:] = first.nodata
            else:
                place[:] = tile[max(0, -y) :, max(0, -x) :][: place.shape[0], : place.shape[1]]
        # A level whose size was rounded down lacks the last line or column.
        if bottom > first.imagelength:
            out[:, -1] = out[:, -2]
        if right > first.imagewidth:
            out[:, :, -1] = out[:, :, -2]


class Window(NamedTuple):
    """It can stand for a file. Its left and top are multiples of 8, and so whole at any scale."""

    slide: Slide
    region: Region


def _size(page: Any) -> Size:
    return page.imagelength, page.imagewidth


def _levels_by_eighths(series: Any) -> _Levels:
    """Those of a pyramid that are coded as the first is. Labels and thumbnails are not tiled."""
    coding = attrgetter("is_tiled", "dtype", "axes", "photometric", "compression")
    return {
        eighths: list(level)
        for level, eighths in product(series.levels, (1, 2, 4, FULL))
        if coding(level.keyframe) == coding(series.keyframe)
        and sum(page is not None for page in level) == len(series)
        and np.allclose(
            _size(level.keyframe), np.multiply(_size(series.keyframe), eighths / FULL), 0, 0.9
        )
    }


def _decoded_tile(
    levels: _Levels, handle: Any, eighths: int, number: int, index: int
) -> Array | None:
    page = levels[eighths][number]
    try:
        start, size = page.dataoffsets[index], page.databytecounts[index]
        if not (start and size):
            return None
        with handle.lock:
            handle.seek(start)
            data = handle.read(size)
        if len(data) < size:
            raise BadImage(ENDS_EARLY)
        tables = {"jpegtables": page.jpegtables, "jpegheader": page.keyframe.jpegheader}
        return np.asarray(page.keyframe.decode(data, index, **tables)[0][0])
    except (BadImage, MemoryError):
        raise
    except Exception as error:  # Damaged input surfaces as almost any exception.
        raise BadImage(f"the TIFF data cannot be read ({error})") from None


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
