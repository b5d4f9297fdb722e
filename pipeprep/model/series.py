"""The columns that `pack` takes from the headers of DICOM slices, and not from a table."""

from collections.abc import Sequence
from math import nan
from typing import NamedTuple

SERIES = "dicom_series"  # the SeriesInstanceUID
POSITION = "dicom_position"  # in millimetres, at right angles to the slices of the series
COLUMNS = SERIES, POSITION


class Place(NamedTuple):
    """What the header of one slice says."""

    series: bytes
    centre: Sequence[float]
    normal: Sequence[float]


NOWHERE = Place(b"", [nan] * 3, [nan] * 3)
