"""Which part of an upright image is used, and at what size. Rounds as Pillow's ImageOps does."""

from functools import lru_cache
from typing import NamedTuple

from pipeprep import limits
from pipeprep.errors import BadImage

Box = tuple[float, float, float, float]


class Framing(NamedTuple):
    box: Box  # left, top, right, bottom in the source; always centred, so flips leave it alone
    width: int
    height: int

    def transposed(self) -> "Framing":
        left, top, right, bottom = self.box
        return Framing((top, left, bottom, right), self.height, self.width)

    def shrunk(self, shrink: int) -> "Framing":
        left, top, right, bottom = self.box
        box = left / shrink, top / shrink, right / shrink, bottom / shrink
        return Framing(box, self.width, self.height)

    def largest_shrink(self) -> int:
        """The smallest JPEG decoding scale that still covers the output.

        Scales such as 3/8 lose up to 5 dB and gain no time, so only powers of two are used.
        """
        left, top, right, bottom = self.box
        room = min((right - left) / self.width, (bottom - top) / self.height) + 1e-9
        return 8 if room >= 8 else 4 if room >= 4 else 2 if room >= 2 else 1


@lru_cache(maxsize=256)
def frame(width: int, height: int, size: tuple[int, int] | None, fit: str) -> Framing:
    whole = (0.0, 0.0, float(width), float(height))
    if size is None:
        return Framing(whole, width, height)
    out_height, out_width = size
    aspect, out_aspect = width / height, out_width / out_height
    if fit == "stretch" or aspect == out_aspect:
        return Framing(whole, out_width, out_height)
    wide = aspect > out_aspect
    if fit == "crop":
        used_width = out_aspect * height if wide else width
        used_height = height if wide else width / out_aspect
        left, top = (width - used_width) * 0.5, (height - used_height) * 0.5
        return Framing((left, top, left + used_width, top + used_height), out_width, out_height)
    if wide == (fit == "shorter"):
        out_width = max(1, round(aspect * out_height))
    else:
        out_height = max(1, round(height / width * out_width))
    if max(out_width, out_height) > limits.OUTPUT_SIDE:
        raise BadImage(f"it would come out at {out_width} x {out_height}, past the size limit")
    return Framing(whole, out_width, out_height)
