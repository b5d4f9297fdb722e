"""Telling 16-bit values that 8 bits would crush.

Scanners and microscopes write 10, 12 or 14 bits into 16-bit files, and nothing in the file says so.
Scaled as if 65535 were white, they come out nearly black and in a few levels. Such an image cannot
be told from a very dark one, so it is refused where it would be narrowed, unless a --window
says how.
"""

from pipeprep.imaging.pixels import full_scale, has_alpha
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage

_STEP = 257  # between the 16-bit values that 8 bits hold exactly
_FAINT = 2**14


def faint_peak(values: Array) -> int:
    """The greatest value, if they fit 14 bits and narrowing would lose detail; otherwise 0.

    Pure white is left out, since it also marks missing data, hot pixels and burnt-in text.
    """
    if plainly_full_range(values):
        return 0
    colors = _colors(values)
    counted = colors != full_scale("uint16")
    peak = int(colors.max(where=counted, initial=0))
    if peak >= _FAINT or not (colors % _STEP).any():
        return 0
    least = colors.min(axis=(0, 1), where=counted, initial=peak)
    is_flat = not (counted & (colors != least)).any()
    return 0 if is_flat else peak


def plainly_full_range(values: Array) -> bool:
    """A quick look at some rows of 16-bit values, or of their high bytes. False means unsure."""
    rows, white = _colors(values)[::16], full_scale(values.dtype)
    return bool(((rows > white // 4) & (rows < white)).any())


def crushed(peak: int) -> BadImage:
    levels = 2 ** peak.bit_length()
    return BadImage(
        f"its 16-bit values reach only {peak:,} of 65,535, and in 8 bits would be nearly black; "
        "keep them with --dtype uint16 (raw or PNG), "
        f"or give a window, as in --window {levels // 2}:{levels} or --window minmax"
    )


def _colors(values: Array) -> Array:
    return values[..., :-1] if has_alpha(values) else values
