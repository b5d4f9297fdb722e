"""What the text in a TIFF's ImageDescription tag says about its bands."""

import json
import re

_NARROW_PAGE = 32  # pixels


def bands_last(description: str) -> tuple[int, int, int] | None:
    """tifffile and scikit-image save an (H, W, bands) array as H narrow pages, with its shape."""
    found = re.fullmatch(r'{"shape": \[(\d+), (\d+), (\d+)\]}', description)
    if not found:
        return None
    height, width, count = map(int, found.groups())
    is_narrow = 1 < count <= _NARROW_PAGE and count < min(height, width)
    return (height, width, count) if is_narrow else None


def declared_channels(description: str, has_more_pages: bool) -> int:
    """The channels that ImageJ, OME or tifffile say a file has; 0 where none does."""
    if found := re.match(r"(?s)ImageJ=.*?\nchannels=(\d+)", description):
        return int(found[1])
    if not has_more_pages:  # An OME file may describe a whole set, and hold one channel of it.
        return 0
    if found := re.search(r"""\bSizeC=["'](\d+)""", description):
        return int(found[1])
    if found := re.match(r'{"shape": (\[[\d, ]+\]).*"axes": "(\w*)C', description):
        return int(json.loads(found[1])[len(found[2])])
    return 0
