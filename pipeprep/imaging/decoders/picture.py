"""What every decoder hands to the rest of the pipeline."""

from abc import ABC, abstractmethod

from PIL import Image

from pipeprep.imaging import color
from pipeprep.imaging.pixels import Pixels
from pipeprep.model import conversions, limits
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage
from pipeprep.model.geometry import FULL
from pipeprep.model.recipe import Recipe

ENDS_EARLY = "the file ends early (an unfinished download?)"


class Picture(ABC):
    """An image whose header has been read. Sizes are as stored, before any orientation."""

    width: int
    height: int
    orientation = 1
    profile: bytes | None = None  # still to be applied to what `decode` returns
    deep = False  # more than 8 bits a value
    can_shrink = False
    conversions = 0  # what the decoder itself had to do; complete after `decode`
    _ink_profile: bytes | None = None

    @abstractmethod
    def decode(self, eighths: int, gray: bool) -> Pixels:
        """Decode at this scale. `gray` permits, and does not demand, dropping colour."""

    def prove_decodable(self) -> None:
        self.decode(1 if self.can_shrink else FULL, gray=True)

    def as_payload(self, recipe: Recipe) -> bytes | None:
        """The file's coded pixels, if they can stand as the payload of a recipe of their size."""
        return None

    def working_bytes(self, eighths: int) -> int:
        """Roughly the most memory that decoding and resizing hold at once."""
        return self.width * self.height * (32 if self.deep else 12)

    def check_size(self) -> None:
        if self.width <= 0 or self.height <= 0:
            raise BadImage("the header gives a size of zero")
        if self.width * self.height > limits.IMAGE_PIXELS:
            raise BadImage(
                f"{self.width} x {self.height} is past the limit of {limits.IMAGE_PIXELS:,} pixels"
            )

    def adopt_profile(self, profile: object, space: str) -> None:
        """Keep an embedded profile if it changes anything. A viewer ignores an unusable one."""
        if not profile or not isinstance(profile, bytes):
            return
        effect = color.effect(profile, space)
        if effect is color.Effect.UNUSABLE:
            self.conversions |= conversions.PROFILE_IGNORED
        elif effect is color.Effect.CHANGES:
            self.conversions |= conversions.PROFILED
            if space == "CMYK":
                self._ink_profile = profile
            else:
                self.profile = profile

    def from_inks(self, inks: Array) -> Image.Image:
        self.conversions |= conversions.CMYK
        image = Image.frombytes("CMYK", (inks.shape[1], inks.shape[0]), inks.tobytes())
        if self._ink_profile:
            return color.image_to_srgb(image, self._ink_profile)
        return image.convert("RGB")
