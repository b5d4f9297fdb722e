"""AVIF, through Pillow, which gives 8 bits and reports the file's rotation as EXIF."""

import io
from importlib.util import find_spec
from typing import Any

from pipeprep.imaging.decoders import iso_boxes as boxes
from pipeprep.imaging.decoders.nclx import adopt_nclx
from pipeprep.imaging.decoders.raster import Raster
from pipeprep.model import conversions
from pipeprep.model.errors import BadImage


class Avif(Raster):
    def open(self, data: bytes) -> Any:
        from PIL.AvifImagePlugin import AvifImageFile

        return AvifImageFile(io.BytesIO(data))

    def read_header(self) -> None:
        if not find_spec("PIL._avif"):
            raise BadImage(
                "AVIF is not supported by this build of Pillow; install a wheel of 11.3 or later"
            )
        boxes.check_whole(self.data)
        super().read_header()
        self.conversions |= conversions.BY_LIBAVIF
        if "icc_profile" not in self.opened.info and self.opened.mode != "L":
            adopt_nclx(self, *boxes.primary_nclx(self.data) or (1, 1))

    def working_bytes(self, eighths: int) -> int:
        return 2 * super().working_bytes(eighths)
