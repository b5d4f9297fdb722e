"""A pandas DataFrame. Its index is among the columns, unless it only numbers the rows."""

from typing import Any

import numpy as np

from pipeprep.model.labels import TARGET_NAMES
from pipeprep.tables.readers.contract import Sheet, check_size
from pipeprep.tables.readers.values import typed_sheet

LABEL = "the DataFrame"


def read(frame: Any) -> Sheet:
    check_size(LABEL, *frame.shape)
    header, columns = [], []
    # If every column is a target, only the index can hold the ids.
    only_targets = all(str(name).casefold() in TARGET_NAMES for name in frame.columns)
    for level, name in enumerate(frame.index.names):
        index = frame.index.get_level_values(level)
        numbers_rows = name is None and index.dtype.kind in "iu" and not only_targets
        if not numbers_rows and name not in frame.columns:
            header.append("" if name is None else str(name))
            columns.append(_values(index))
    for name, series in frame.items():
        header.append(str(name))
        columns.append(_values(series))
    return typed_sheet(LABEL, header, columns, range(len(frame)), "row")


def _values(series: Any) -> list[Any]:
    values: list[Any] = series.astype(object).tolist()
    if str(series.dtype).lower() in ("float16", "float32"):
        # Widened to a Python float, 0.1 would become 0.10000000149.
        values = list(series.to_numpy(str(series.dtype).lower(), na_value=np.nan))
    for row in np.flatnonzero(series.isna()).tolist():
        values[row] = None
    return values
