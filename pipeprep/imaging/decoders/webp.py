"""WebP, still or animated."""

from PIL.WebPImagePlugin import WebPImageFile

from pipeprep.imaging.decoders.picture import ENDS_EARLY
from pipeprep.imaging.decoders.raster import Raster
from pipeprep.model.errors import BadImage


class WebP(Raster):
    plugin = WebPImageFile

    def read_header(self) -> None:
        if len(self.data) < 8 + int.from_bytes(self.data[4:8], "little"):
            raise BadImage(ENDS_EARLY)
        super().read_header()
