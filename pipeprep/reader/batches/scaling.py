"""What `normalize` means: stored values become 0-1, and then lose the mean and std."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pipeprep.imaging.pixels import full_scale
from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError
from pipeprep.model.schema import Field

Normalize = str | tuple[Any, Any] | None
_NAMED = {"unit": (0, 1), "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))}

# NumPy cannot vectorise over three channels, so the factors are repeated along this many pixels.
_LINE_PIXELS = 4096
# So many values are scaled at a time, so that each step finds them in the processor's cache.
_BLOCK_VALUES = 400_000


class Factors(NamedTuple):
    """`value * scale + shift`, with one of each for every channel."""

    scale: Array
    shift: Array


class Scaling(NamedTuple):
    """What is done to the values before the user's transform, and after it."""

    before: Factors | None = None
    after: Factors | None = None

    @classmethod
    def of(cls, normalize: Normalize, field: Field, transformed: bool) -> "Scaling":
        """A transform sees 0-1, as colour transforms expect. Without one, a single step does."""
        if normalize is None:
            return cls()
        mean, std = _mean_and_std(normalize, field)
        white = full_scale(field.dtype)
        if not transformed or (not mean.any() and (std == 1).all()):
            return cls(_factors(white, mean, std))
        to_unit = _factors(white, np.zeros_like(mean), np.ones_like(std))
        if not np.ptp(mean) and not np.ptp(std):  # One pair suits any number of channels.
            mean, std = mean[:1], std[:1]
        return cls(to_unit, _factors(1, mean, std))


class Scaler:
    """Applies factors on the processor, to arrays whose last axis is the channels."""

    def __init__(self, factors: Factors) -> None:
        self._factors = factors
        self._scales, self._shifts = bool((factors.scale != 1).any()), bool(factors.shift.any())
        self._scale, self._shift = (np.tile(values, _LINE_PIXELS) for values in factors)

    def write(self, out: Array, images: Array) -> None:
        """Fill the contiguous floats of `out`."""
        values, results, line = images.reshape(-1), out.reshape(-1), len(self._scale)
        whole = len(values) // line * line
        step = max(1, _BLOCK_VALUES // line) * line
        for start in range(0, whole, step):
            block = slice(start, min(start + step, whole))
            self._write_lines(results[block].reshape(-1, line), values[block].reshape(-1, line))
        if whole < len(values):
            self._write_lines(results[None, whole:], values[None, whole:])

    def _write_lines(self, out: Array, lines: Array) -> None:
        length = lines.shape[1]
        if out.itemsize == 2 and lines.dtype == np.uint8:
            # NumPy is slow to round to half precision, and a byte has only so many values.
            table, starts = self._table
            table.astype(out.dtype).take(lines + starts[:length], out=out, mode="wrap")
            return
        floats = out if out.dtype == np.float32 else np.empty(out.shape, np.float32)
        floats[:] = lines
        if self._scales:
            floats *= self._scale[:length]
        if self._shifts:
            floats += self._shift[:length]
        if floats is not out:
            out[:] = floats

    @cached_property
    def _table(self) -> tuple[Array, Array]:
        """What each byte becomes in each channel, and where each channel starts in that."""
        scale, shift = self._factors
        table = np.arange(256, dtype=np.float32) * scale[:, None] + shift[:, None]
        return table.reshape(-1), np.tile(256 * np.arange(len(scale)), _LINE_PIXELS)


def check_transformed(result: Any, floating: bool, channel_axis: int, depth: int) -> None:
    """Whether a mean and std for `depth` channels can follow what a transform has returned."""
    shape = tuple(getattr(result, "shape", ()))
    if not floating or len(shape) < 3 or depth not in (1, shape[channel_axis]):
        found = f"{result.dtype} of shape {shape}" if shape else type(result).__name__
        raise UsageError(
            f"the mean and std come after transform, which must return floats with the store's "
            f"channels in the same axis, not {found}",
            advice='Or give normalize="unit", and apply the mean and std in the transform.',
        )


def _factors(white: int, mean: Array, std: Array) -> Factors:
    return Factors((1 / (white * std)).astype(np.float32), (-mean / std).astype(np.float32))


def _mean_and_std(normalize: Any, field: Field) -> tuple[Array, Array]:
    depth = field.depth
    try:
        pair = _NAMED[normalize] if isinstance(normalize, str) else normalize
        mean, std = (np.broadcast_to(np.asarray(values, float), depth) for values in pair)
    except (KeyError, TypeError, ValueError):
        raise UsageError(
            f'normalize is "unit", "imagenet" (for 3 channels) or (mean, std) with {depth} values '
            f"each, not {normalize!r}"
        ) from None
    if not np.isfinite([mean, std]).all() or (std < 0).any():
        raise UsageError(f"normalize takes finite numbers and a std from 0, not {normalize}")
    if np.dtype(field.dtype).kind == "u" and max(*mean, *std) > 1:
        raise UsageError(f"normalize takes a mean and std on 0-1, not {normalize}; divide by 255")
    return mean, np.where(std == 0, 1, std)  # A constant channel, such as opaque alpha, becomes 0.
