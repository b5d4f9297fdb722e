"""Telling the faint slices of a sound DICOM series from a series whose window misses it."""

import numpy as np

from pipeprep.imaging.values import MISSED_VALUES
from pipeprep.model import conversions
from pipeprep.model.arrays import Array
from pipeprep.model.errors import DataError, Fault
from pipeprep.model.wording import counted
from pipeprep.tables.catalog import Catalog


def refuse_blank_series(images: Catalog, rows: Array, bits: Array, is_new: Array) -> None:
    """`bits` are the conversions of these rows. --skip-bad does not apply: they may be sound."""
    is_blank, series = bits & conversions.NEARLY_BLANK != 0, bits >> conversions.SERIES_SHIFT
    shown = series[~is_blank & (series != 0)]
    if len(missed := rows[is_new & is_blank & ~np.isin(series, shown)]):
        raise DataError(
            f"{counted(len(missed), 'DICOM image')} would be nearly blank, with no other slice "
            "to show that the window is right",
            [Fault(images.name_of(row), MISSED_VALUES) for row in missed],
            "If they are not wanted, take them out of the source or the table.",
            shown=10,
        )
