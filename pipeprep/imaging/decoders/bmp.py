"""BMP, in the layouts that Pillow knows."""

from PIL.BmpImagePlugin import BmpImageFile

from pipeprep.imaging.decoders.raster import Raster


class Bmp(Raster):
    plugin = BmpImageFile
