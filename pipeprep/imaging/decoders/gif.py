"""GIF: the first frame, on its canvas."""

from PIL import Image
from PIL.GifImagePlugin import GifImageFile

from pipeprep.imaging.decoders.raster import Raster
from pipeprep.imaging.pixels import Pixels, as_image


class Gif(Raster):
    plugin = GifImageFile

    def read_header(self) -> None:
        super().read_header()
        self._frame_box = self.opened.tile[0][1]

    def load(self, eighths: int, gray: bool) -> Pixels:
        pixels = super().load(eighths, gray)
        if self._frame_box == (0, 0, self.width, self.height) or "transparency" in self.opened.info:
            return pixels
        # Browsers leave the rest of the canvas clear; Pillow gives it the palette's first colour.
        canvas = Image.new("RGBA", (self.width, self.height))
        canvas.paste(as_image(pixels).crop(self._frame_box), self._frame_box)
        return canvas
