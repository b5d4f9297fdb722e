"""Any format, through the function of --decode."""

import numpy as np
from PIL import Image

from pipeprep.imaging.decoders.picture import Picture
from pipeprep.imaging.functions.user_decoder import UserDecoder
from pipeprep.imaging.pixels import Pixels, has_alpha, may_be_infrared
from pipeprep.imaging.values import RawValues, too_many
from pipeprep.imaging.wanted import Wanted
from pipeprep.model import limits
from pipeprep.model.errors import BadImage, MissingExtra

_MOST_COLORS = 4


class UserPicture(Picture):
    """Only the function knows the size, so reading the header is already decoding."""

    def __init__(self, data: bytes, decoder: UserDecoder, keep_depth: bool, wanted: Wanted) -> None:
        self._function = decoder.loaded()
        super().__init__(data, decoder.name, False, keep_depth, False, wanted)

    def read_header(self) -> None:
        try:
            result = self._function(self.data)
            if isinstance(result, Image.Image) and result.mode in ("P", "PA", "CMYK", "YCbCr"):
                result = result.convert("RGBA" if result.has_transparency_data else "RGB")
            array = np.asarray(result)
        except MemoryError:
            raise
        except ModuleNotFoundError as error:
            raise MissingExtra(f"{self.kind} needs {error.name}, which is not installed") from None
        except (Exception, SystemExit) as error:
            raise BadImage(f"{self.kind} raised {type(error).__name__}: {error}") from None
        if array.ndim not in (2, 3) or array.dtype.kind not in "buif" or not array.size:
            raise BadImage(
                f"{self.kind} returned {array.dtype} {array.shape}; "
                "it must return numbers of shape (H, W) or (H, W, C)"
            )
        if array.dtype == bool:
            array = array * np.uint8(255)
        self._numbers = np.atleast_3d(array).astype(array.dtype.newbyteorder("="), copy=False)
        self.height, self.width, depth = self._numbers.shape
        self.deep = array.itemsize > 1
        if depth > _MOST_COLORS and self.wanted is not Wanted.BANDS:
            if depth > limits.CHANNELS:
                raise BadImage(f"{self.kind} returned {array.shape}; channels must come last")
            raise too_many(depth, "channels")

    def working_bytes(self, eighths: int) -> int:
        return super().working_bytes(eighths) + 3 * self._numbers.nbytes

    def doubts_alpha(self, pixels: Pixels) -> bool:
        """A PNG has no fourth band but transparency."""
        return not self.data.startswith(b"\x89PNG") and may_be_infrared(pixels)

    def load_values(self) -> RawValues:
        return RawValues(self._numbers, alpha=has_alpha(self._numbers))

    def load(self, eighths: int, gray: bool) -> Pixels:
        self.measure(self._numbers)
        return np.ascontiguousarray(self.load_values().unwindowed())
