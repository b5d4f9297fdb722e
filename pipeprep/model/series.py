"""The columns that `pack` takes from the headers of DICOM slices, and not from a table."""

SERIES = "dicom_series"  # the SeriesInstanceUID
POSITION = "dicom_position"  # in millimetres, at right angles to the slice
COLUMNS = SERIES, POSITION
