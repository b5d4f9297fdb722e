"""Which series a DICOM slice belongs to, and where it lies in space."""

import io
import math
import re
import warnings
from contextlib import suppress

import numpy as np
from pydicom.filereader import read_partial
from pydicom.tag import Tag

from pipeprep.imaging.decoders.dicom.reader import check_inflated_size

# SeriesInstanceUID, ImagePositionPatient and ImageOrientationPatient
_TAGS = [Tag(0x20, 0x0E), Tag(0x20, 0x32), Tag(0x20, 0x37)]
_LONGEST_TAG_BYTES = 12
_AXIAL = b"1\\0\\0\\0\\1\\0"


def place_of(data: bytes, is_whole: bool) -> tuple[bytes, float] | None:
    """From a file, or from its start if that holds enough. Only a well-formed id is given out."""
    # pydicom's warnings and errors may quote the header. Packing the file reports any damage.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        if is_whole:
            check_inflated_size(data)
        file, last = io.BytesIO(data), int(_TAGS[-1])
        header = read_partial(file, lambda tag, *_: int(tag) > last, None, True, _TAGS)
        if not is_whole and file.tell() + _LONGEST_TAG_BYTES > len(data):
            return None
        found = (header.get_item(tag) for tag in _TAGS)
        series, corner, axes = (
            one.value.strip(b"\0 ") if one and one.value else b"" for one in found
        )
        across, down = np.array((axes or _AXIAL).split(b"\\"), float).reshape(2, 3)
        position = float(np.array(corner.split(b"\\"), float) @ np.cross(across, down))
        if re.fullmatch(rb"[0-9.]{0,64}", series) and math.isfinite(position):
            return series, round(position, 4)
    return None
