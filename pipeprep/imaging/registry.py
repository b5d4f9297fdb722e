"""Choose a decoder by a file's content."""

import re

from pipeprep.imaging.decoders.jpeg import Jpeg
from pipeprep.imaging.decoders.picture import Picture
from pipeprep.imaging.decoders.png import Png
from pipeprep.imaging.decoders.raster import Raster
from pipeprep.imaging.filetypes import READABLE, image_kind
from pipeprep.model.errors import BadImage

_IMPOSTORS = {
    rb"\0{16}": "the file starts with zeros (an unfinished download or copy?)",
    rb"(?is).{0,200}<svg": "SVG is not supported; convert it to PNG",
    rb"(?i)(\xef\xbb\xbf)?\s*<": "this is an HTML or XML page, not an image (a failed download?)",
    rb"version https://git-lfs": "this is a Git LFS pointer, not an image; run `git lfs pull`",
}


def open_picture(
    data: bytes, *, use_profile: bool = True, keep_depth: bool = False, lenient: bool = False
) -> Picture:
    kind = image_kind(data)
    if kind == "JPEG":
        return Jpeg(data, use_profile, lenient)
    if kind == "PNG":
        return Png(data, kind, use_profile, keep_depth)
    if kind == "TIFF":
        from pipeprep.imaging.decoders.tiff import Tiff  # Pillow's TIFF plugin is slow to import.

        return Tiff(data, kind, use_profile, keep_depth)
    if kind in READABLE:
        return Raster(data, kind, use_profile, keep_depth)
    if kind:
        raise BadImage(f"{kind} is not supported; convert it to JPEG, PNG or TIFF")
    if not data:
        raise BadImage("the file is empty")
    for pattern, cause in _IMPOSTORS.items():
        if re.match(pattern, data):
            raise BadImage(cause)
    raise BadImage(f"the content is none of {', '.join(READABLE)}")
