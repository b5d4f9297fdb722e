"""A file's own numbers, and how they become shades from black to white.

A `Curve` takes numbers, in the file's units, to shades on 0-1. It is applied at full size and
before the resize, as in a viewer: a window clips, and so the order matters. Numbers of up to 16
bits go through a table of the curve, which costs one look-up a pixel.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pipeprep.imaging.pixels import full_scale
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage
from pipeprep.model.recipe import MINMAX
from pipeprep.model.wording import counted

Curve = Callable[[Array], Array]
_BLOCK = 1 << 16  # values at a time, so that the temporary arrays stay in the processor's cache


def ramp(black: float, white: float) -> Curve:
    if white <= black:
        return lambda numbers: (numbers > black).astype(float)
    return lambda numbers: (numbers - black) / (white - black)


def window_ramp(center: float, width: float, whole_steps: bool) -> Curve:
    """With `whole_steps`, DICOM's LINEAR function, whose width counts the levels that it spans."""
    last_step = 1 if whole_steps and width >= 1 else 0
    return ramp(center - width / 2, center + width / 2 - last_step)


@dataclass(frozen=True)
class RawValues:
    numbers: Array  # (H, W, C), of any real type
    alpha: bool = False  # whether the last channel is transparency
    white: int | None = None  # where the file says that it is less than the type's greatest value
    units: Curve = np.asarray  # from the stored numbers to those that a window is given in
    blank: tuple[float, float] | None = None  # stored numbers in this range mean "no data"
    inverted: bool = False  # whether the least value is white
    whole_steps: bool = False  # see `window_ramp`

    @property
    def depth(self) -> int:
        return int(self.numbers.shape[2])

    def bands(self, chosen: tuple[int, ...]) -> "RawValues":
        """These channels, counted from 1, as plain numbers."""
        if max(chosen) > self.depth:
            raise BadImage(f"it has {counted(self.depth, 'band')}, so no band {max(chosen)}")
        if chosen == tuple(range(1, self.depth + 1)):
            return replace(self, alpha=False)
        return replace(self, numbers=self.numbers[..., [band - 1 for band in chosen]], alpha=False)

    def windowed(self, windows: tuple[str, ...], dtype: str) -> Array:
        """One window serves all the colours. Several give a channel each."""
        colors = self.bands(tuple(range(1, self.depth))) if self.alpha else self
        if len(windows) == 1:
            shades = colors.shaded(colors.curve_of(windows[0]), dtype)
            if not self.alpha:
                return shades
            opacity = RawValues(self.numbers[..., -1:], white=self.white)
            return np.dstack([shades, opacity.shaded(ramp(0, opacity._white()), dtype)])
        if colors.depth not in (1, len(windows)):
            raise BadImage(
                f"it has {colors.depth} channels for {len(windows)} windows; choose with --bands"
            )
        planes = [colors.bands((k % colors.depth + 1,)) for k in range(len(windows))]
        pairs = zip(planes, windows, strict=True)
        return np.dstack([plane.shaded(plane.curve_of(window), dtype) for plane, window in pairs])

    def as_floats(self, dtype: str, depth: int) -> Array:
        """The numbers in the file's units, as float32, for a row of this type and depth."""
        if self.depth not in (1, depth):
            raise BadImage(
                f"--window none mixes no channels; keep its {self.depth} with --bands all"
            )
        numbers = self.units(self.numbers.astype(float))
        if (most := np.abs(numbers[np.isfinite(numbers)]).max(initial=0)) > np.finfo(dtype).max:
            raise BadImage(f"{most:.3g} is too large for {dtype}; give another --dtype or --window")
        return numbers.astype(np.float32)

    def unwindowed(self) -> Array:
        """As uint8 or uint16, for numbers whose type says what black and white are."""
        numbers = self.numbers
        if numbers.dtype.kind == "f":
            least, most = numbers.min(), numbers.max()
            if not 0 <= least <= most <= 1:
                raise beyond_0_to_1(least, most)
        elif numbers.dtype.kind != "u" or numbers.itemsize > 2:
            raise no_agreed_range(8 * numbers.itemsize)
        elif self._white() == full_scale(numbers.dtype):
            return ~numbers if self.inverted else numbers
        dtype = "uint8" if numbers.itemsize == 1 else "uint16"
        return replace(self, blank=None).shaded(ramp(0, self._white()), dtype)

    def curve_of(self, window: str) -> Curve:
        if window == MINMAX:
            return ramp(*self._extremes())
        center, width = map(float, window.split(":"))
        # A whole unit is no small step where they are rescaled to fractions, as in PET.
        first, second = self.units(np.array([0.0, 1.0]))
        is_fractional = 0 < abs(second - first) < 0.999
        return window_ramp(center, width, self.whole_steps and not is_fractional)

    def shaded(self, curve: Curve, dtype: str) -> Array:
        """The numbers through the curve, as uint8 or uint16. Blanks and NaN are black."""

        def shades(stored: Array) -> Array:
            with np.errstate(all="ignore"):
                levels = curve(self.units(stored.astype(float))).clip(0, 1)
            if self.inverted:
                levels = 1 - levels
            levels[np.isnan(levels) | self.is_blank(stored)] = 0
            rounded: Array = np.rint(levels * full_scale(dtype)).astype(dtype)
            return rounded

        flat, result = self.numbers.ravel(), np.empty(self.numbers.size, dtype)
        blocks = [slice(start, start + _BLOCK) for start in range(0, len(flat), _BLOCK)]
        if self._fits_a_table:
            codes = np.arange(256**flat.itemsize, dtype=f"u{flat.itemsize}")
            table = shades(codes.view(flat.dtype))
            if table.dtype == flat.dtype and np.array_equal(table, codes):
                return self.numbers
            for block in blocks:
                table.take(flat[block].view(codes.dtype), out=result[block], mode="wrap")
        else:
            for block in blocks:
                result[block] = shades(flat[block])
        return result.reshape(self.numbers.shape)

    @property
    def _fits_a_table(self) -> bool:
        return self.numbers.dtype.kind in "iu" and self.numbers.itemsize <= 2

    def _white(self) -> int:
        return self.white or full_scale(self.numbers.dtype)

    def is_blank(self, stored: Array) -> Array:
        if self.blank is None:
            return np.zeros(stored.shape, bool)
        return (self.blank[0] <= stored) & (stored <= self.blank[1])

    def _extremes(self) -> tuple[float, float]:
        """The least and greatest value in the file's units, leaving out blanks and NaN."""
        numbers = self.numbers
        ends = np.array([numbers.min(), numbers.max()])
        if self.is_blank(ends).any() or not np.isfinite(ends).all():
            numbers = numbers[np.isfinite(numbers) & ~self.is_blank(numbers)]
            if not numbers.size:
                return 0, 0
            ends = np.array([numbers.min(), numbers.max()])
        if self._fits_a_table:  # A table of units need not rise throughout.
            ends = np.arange(int(ends[0]), int(ends[1]) + 1)
        in_units = self.units(ends.astype(float))
        return float(in_units.min()), float(in_units.max())


_WINDOW_ADVICE = "give --window CENTER:WIDTH or --window minmax"
MISSED_VALUES = f"its own window or table leaves it nearly blank; {_WINDOW_ADVICE}"


def beyond_0_to_1(least: float, most: float) -> BadImage:
    if np.isnan(least):
        return BadImage(f"some of its floating-point values are NaN; {_WINDOW_ADVICE}")
    return BadImage(
        f"floating-point values from {least:.3g} to {most:.3g} would be clipped to 0-1; "
        f"{_WINDOW_ADVICE}, or keep them with --window none --dtype float32"
    )


def no_agreed_range(bits: int) -> BadImage:
    return BadImage(
        f"signed or 32-bit integers ({bits} bits here) have no agreed black and white; "
        + _WINDOW_ADVICE
    )


def too_many(count: int, parts: str) -> BadImage:
    return BadImage(
        f"it has {count} {parts} and none is dropped unasked; keep them with --bands all, "
        "or choose some, as in --bands 2,1"
    )
