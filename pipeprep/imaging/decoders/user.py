"""Any format, through the function of --decode."""

import numpy as np
from PIL import Image

from pipeprep.imaging.decoders.array import ArrayPicture
from pipeprep.imaging.functions.user_decoder import UserDecoder
from pipeprep.imaging.wanted import Wanted
from pipeprep.model.errors import BadImage, MissingExtra


class UserPicture(ArrayPicture):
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
        self.adopt(array)
