"""Which part of an upright image is used, and at what size. Rounds as Pillow's ImageOps does."""

from functools import lru_cache
from typing import NamedTuple

from pipeprep.model import limits
from pipeprep.model.errors import BadImage

Box = tuple[float, float, float, float]
FULL = 8  # decoding scales are in eighths


class Framing(NamedTuple):
    box: Box  # left, top, right, bottom in the source; always centred, so flips leave it alone
    width: int
    height: int


@lru_cache(maxsize=256)
def as_decoded(framing: Framing, turned: bool, can_shrink: bool) -> tuple[int, Framing]:
    """(the decoding scale in eighths, the framing in the pixels that it gives).

    That is the smallest of 1/8, 1/4 and 1/2 that still covers the output; the other scales have
    no SIMD. But a half that barely covers it aliases fine detail, which 5/8 does not: 7 dB on
    leaves.
    """
    (left, top, right, bottom), width, height = framing
    room = min((right - left) / width, (bottom - top) / height) + 1e-9
    eighths = next((k for k in (1, 2, 4) if can_shrink and room * k >= FULL), FULL)
    if eighths == 4 and 2.001 < room < 2.4:
        eighths = 5
    if turned:
        left, top, right, bottom, width, height = top, left, bottom, right, height, width
    scale = eighths / FULL
    box = left * scale, top * scale, right * scale, bottom * scale
    return eighths, Framing(box, width, height)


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
