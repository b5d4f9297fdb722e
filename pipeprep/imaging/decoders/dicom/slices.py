"""Which series a DICOM slice belongs to, and where it lies in space."""

import io
import re
import warnings
from contextlib import suppress

import numpy as np
from pydicom.filereader import read_partial
from pydicom.tag import Tag

from pipeprep.imaging.decoders.dicom.reader import check_inflated_size
from pipeprep.model.series import NOWHERE, Place

_KEYWORDS = "SeriesInstanceUID ImagePositionPatient ImageOrientationPatient Rows Columns"
_TAGS = [Tag(keyword) for keyword in (*_KEYWORDS.split(), "PixelSpacing")]
_LONGEST_TAG_BYTES = 12
_AXIAL = 1, 0, 0, 0, 1, 0
# Anonymised sets have ids such as ID_0ab5820b2a, which the standard does not allow.
_ID = re.compile(r"[\w.-]{0,64}", re.ASCII)


def place_of(data: bytes, is_whole: bool) -> Place | None:
    """From a file, or from its start. None says that the start does not hold enough."""
    # pydicom's warnings and errors may quote the header. Packing the file reports any damage.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        if is_whole:
            check_inflated_size(data)
        file, last = io.BytesIO(data), int(_TAGS[-1])
        header = read_partial(file, lambda tag, *_: int(tag) > last, None, True, _TAGS)
        if not is_whole and file.tell() + _LONGEST_TAG_BYTES > len(data):
            return None
        series, corner = header.get("SeriesInstanceUID") or "", header.get("ImagePositionPatient")
        if not (corner and _ID.fullmatch(series)):
            return NOWHERE
        axes = np.array(header.get("ImageOrientationPatient") or _AXIAL, float).reshape(2, 3)
        spacing = np.array(header.get("PixelSpacing") or (0, 0), float)
        height, width = spacing * (header.Rows, header.Columns)
        centre = np.array(corner, float) + np.array([width, height]) @ axes / 2
        if np.isfinite(centre).all():
            return Place(series.encode(), centre.tolist(), np.cross(*axes).tolist())
    return NOWHERE if is_whole else None
