"""The contract between a decoder and the rest of the pipeline.

A decoder is a subclass of `Picture` with two methods. `read_header` sets the size and whatever else
the header tells, and is cheap. `load` gives the pixels as they are stored: not turned, and with any
RGB or grey profile still to be applied. Either may raise anything. `Picture` enforces the limits,
and words every failure as a `BadImage` that says whether the file is cut, damaged or unsupported.
A format whose numbers are not its pixels, or that has more bands, also has `load_values`.
"""

import re
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeVar

from PIL import Image

from pipeprep.imaging import bit_depth, color
from pipeprep.imaging.pixels import Pixels, as_array, has_alpha
from pipeprep.imaging.values import RawValues
from pipeprep.imaging.wanted import Wanted
from pipeprep.model import conversions, limits
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, PipeprepError, too_large
from pipeprep.model.geometry import FULL
from pipeprep.model.recipe import Recipe

T = TypeVar("T")
ENDS_EARLY = "the file ends early (an unfinished download?)"
# How Pillow, libjpeg and libtiff word a feature that they lack.
_LACKING = re.compile(
    r"(?i)unsupported(?! marker)|unknown (pixel|raw) mode"
    r"|not (supported|implemented|available|installed|configured)"
)


class Picture(ABC):
    """An image whose header has been read. Sizes are as stored, before any orientation."""

    width: int
    height: int
    orientation = 1
    profile: bytes | None = None  # still to be applied to what `decode` returns
    deep = False  # more than 8 bits a value
    glimpse: Pixels | None = None  # what `prove_decodable` saw
    can_shrink = False  # whether `load` takes a scale other than FULL
    has_own_numbers = False  # whether only `values` gives them unscaled, as classes need them
    # These two are complete after `decode`.
    conversions = 0  # what the decoder itself had to do
    faint_peak = 0  # the greatest of 16-bit values that 8 bits would crush; otherwise 0
    _ink_profile: bytes | None = None

    def __init__(
        self,
        data: bytes,
        kind: str,
        use_profile: bool,
        keep_depth: bool,
        lenient: bool,
        wanted: Wanted = Wanted.VIEW,
    ) -> None:
        self.data, self.kind, self.wanted = data, kind, wanted
        self.use_profile, self.keep_depth, self.lenient = use_profile, keep_depth, lenient
        self._worded(self.read_header)
        if self.width <= 0 or self.height <= 0:
            raise BadImage("the header gives a size of zero")
        if self.width * self.height > limits.IMAGE_PIXELS:
            raise too_large(f"{self.width} x {self.height}", f"{limits.IMAGE_PIXELS:,} pixels")

    @abstractmethod
    def read_header(self) -> None:
        """Set `width` and `height`, and any other attribute whose default is wrong."""

    @abstractmethod
    def load(self, eighths: int, gray: bool) -> Pixels:
        """The pixels at this scale. `gray` permits, and does not demand, dropping colour."""

    def load_values(self) -> RawValues:
        """The numbers as the file has them, for --window and --bands."""
        numbers = as_array(self.decode(FULL, gray=False))
        return RawValues(numbers, alpha=has_alpha(numbers))

    def decode(self, eighths: int, gray: bool) -> Pixels:
        return self._worded(self.load, eighths, gray)

    def values(self) -> RawValues:
        return self._worded(self.load_values)

    def _worded(self, action: Callable[..., T], *arguments: object) -> T:
        try:
            return action(*arguments)
        except (PipeprepError, MemoryError):
            raise
        except Exception as error:
            raise self.fault(error) from None

    def fault(self, error: Exception) -> BadImage:
        """A library's failure in our words. Damaged input surfaces as almost any exception."""
        if isinstance(error, EOFError | struct.error) or "truncated" in str(error).lower():
            return BadImage(ENDS_EARLY)
        if _LACKING.search(str(error)):
            return self.unsupported(str(error))
        return BadImage(f"the {self.kind} data is damaged ({error})")

    def unsupported(self, feature: str) -> BadImage:
        return BadImage(
            f"this kind of {self.kind} is not supported ({feature}); save it again as a plain PNG"
        )

    def doubts_alpha(self, pixels: Pixels) -> bool:
        """Whether the last channel of these pixels, which are not opaque, may be a measurement."""
        return False

    def prove_decodable(self) -> None:
        self.glimpse = self.decode(1 if self.can_shrink else FULL, gray=False)

    def as_payload(self, recipe: Recipe) -> bytes | None:
        """The file's coded pixels, if they can stand as the payload of a recipe of their size."""
        return None

    def working_bytes(self, eighths: int) -> int:
        """Roughly the most memory that decoding and resizing hold at once."""
        return self.width * self.height * (32 if self.deep else 12)

    def adopt_profile(self, profile: object, space: str) -> None:
        """Keep an embedded profile if it changes anything. A viewer ignores an unusable one."""
        if not (profile and self.use_profile and isinstance(profile, bytes)):
            return
        effect = color.effect(profile, space)
        self.conversions |= effect
        if effect == conversions.PROFILED and space == "CMYK":
            self._ink_profile = profile
        elif effect == conversions.PROFILED:
            self.profile = profile

    def measure(self, values: Array) -> None:
        """Set `faint_peak` from 16-bit values as the file has them, if they are to be narrowed."""
        if not self.keep_depth and values.dtype == "uint16":
            self.faint_peak = bit_depth.faint_peak(values)

    def from_inks(self, inks: Array) -> Image.Image:
        self.conversions |= conversions.CMYK
        image = Image.frombytes("CMYK", (inks.shape[1], inks.shape[0]), inks.tobytes())
        if self._ink_profile:
            return color.image_to_srgb(image, self._ink_profile)
        return image.convert("RGB")
