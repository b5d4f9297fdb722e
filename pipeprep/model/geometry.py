"""What is done to a sample's shape, as one value.

A `Geometry` is worked out once, from a source's header and a recipe, and holds no pixels. It reads
in the order of the work: turn the source upright, take `box` from it, scale that to `scaled_size`,
and put the result in the middle of `canvas_size`. Rounding follows Pillow's ImageOps.
"""

from functools import lru_cache
from typing import NamedTuple

from pipeprep.model import limits
from pipeprep.model.errors import BadImage

Size = tuple[int, int]  # height, width
Box = tuple[float, float, float, float]  # left, top, right, bottom
FULL = 8  # decoding scales are in eighths


class Geometry(NamedTuple):
    orientation: int  # as EXIF numbers them; 1 is upright already
    source_size: Size  # once upright
    box: Box  # the part of the upright source that is used
    scaled_size: Size
    canvas_size: Size  # larger than `scaled_size` where there is padding
    is_centred: bool = True  # on the canvas. Otherwise it is at the top left.

    @property
    def offset(self) -> tuple[int, int]:
        """The top and left of the scaled image on its canvas."""
        if not self.is_centred:
            return 0, 0
        (height, width), (canvas_height, canvas_width) = self.scaled_size, self.canvas_size
        return round((canvas_height - height) * 0.5), round((canvas_width - width) * 0.5)

    @property
    def changes_nothing(self) -> bool:
        height, width = self.source_size
        return (
            self.orientation == 1
            and self.box == (0, 0, width, height)
            and self.source_size == self.scaled_size == self.canvas_size
        )


def swaps_axes(orientation: int) -> bool:
    return orientation >= 5


@lru_cache(maxsize=256)
def geometry_for(stored_size: Size, orientation: int, size: Size | None, fit: str) -> Geometry:
    """How a source, of `stored_size` before it is turned, comes to `size` by one of the fits."""
    height, width = source_size = stored_size[::-1] if swaps_axes(orientation) else stored_size
    box = (0.0, 0.0, float(width), float(height))
    if size is None:
        return Geometry(orientation, source_size, box, source_size, source_size)
    out_height, out_width = size
    aspect, out_aspect = width / height, out_width / out_height
    if fit == "stretch" or aspect == out_aspect:
        return Geometry(orientation, source_size, box, size, size)
    wide = aspect > out_aspect
    if fit == "crop":
        used_width = out_aspect * height if wide else width
        used_height = height if wide else width / out_aspect
        left, top = (width - used_width) * 0.5, (height - used_height) * 0.5
        box = (left, top, left + used_width, top + used_height)
        return Geometry(orientation, source_size, box, size, size)
    # "shorter" gives the size to the shorter side; "longer" and "pad" give it to the longer one.
    height_is_set = wide if fit == "shorter" else not wide
    if height_is_set:
        out_width = max(1, round(aspect * out_height))
    else:
        out_height = max(1, round(height / width * out_width))
    if max(out_width, out_height) > limits.OUTPUT_SIDE:
        raise BadImage(f"it would come out at {out_width} x {out_height}, past the size limit")
    scaled_size = (out_height, out_width)
    canvas_size = size if fit == "pad" else scaled_size
    return Geometry(orientation, source_size, box, scaled_size, canvas_size)


@lru_cache(maxsize=256)
def as_decoded(geometry: Geometry, can_shrink: bool) -> tuple[int, Box, Size]:
    """The decoding scale in eighths, and the box and scaled size for pixels not yet turned.

    The scale is the smallest of 1/8, 1/4 and 1/2 that still covers the output; the other scales
    have no SIMD, and are slower than a full decode. A half that barely covers the output would
    alias fine detail, so then the image is decoded in full.

    An orientation's mirroring is left out, since the box of every fit is centred.
    """
    (left, top, right, bottom), (height, width) = geometry.box, geometry.scaled_size
    room = min((right - left) / width, (bottom - top) / height) + 1e-9
    eighths = next((k for k in (1, 2, 4) if can_shrink and room * k >= FULL), FULL)
    if eighths == 4 and 2.001 < room < 2.4:
        eighths = FULL
    if swaps_axes(geometry.orientation):
        left, top, right, bottom, width, height = top, left, bottom, right, height, width
    scale = eighths / FULL
    return eighths, (left * scale, top * scale, right * scale, bottom * scale), (height, width)
