"""Typed values, as in a DataFrame, into the text of a clean CSV and the kind of each column."""

import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, time
from itertools import compress
from typing import Any

import numpy as np

from pipeprep.model.arrays import utf8
from pipeprep.model.errors import DataError
from pipeprep.model.labels import TARGET_NAMES
from pipeprep.tables.readers.contract import FRAME, CellKind, Sheet, check_size

_SEQUENCES = (list, tuple, set, frozenset, np.ndarray)
_INTEGERS, _REALS = (int, np.integer), (int, np.integer, float, np.floating)
_SCALARS = {CellKind.TEXT: (str,), CellKind.INTEGER: _INTEGERS, CellKind.REAL: _REALS}
_ITEMS = {CellKind.LIST: (str, *_INTEGERS), CellKind.VECTOR: _REALS}


def typed_sheet(
    label: str, header: Sequence[str], columns: Sequence[list[Any]], lines: Sequence[int], unit: str
) -> Sheet:
    """A missing value is None or NaN. Rows that are all blank are dropped, as in a CSV."""
    header = [name.strip() for name in header]
    cells, kinds = [], {}
    for name, values in zip(header, columns, strict=True):
        types = set(map(type, values)) - {type(None)}
        try:
            cells.append(_column_text(values, types))
            # JSON can spell half of a surrogate pair, or a zero byte, which a store would lose.
            if b"\0" in utf8("".join(cells[-1])):
                raise UnicodeError
        except UnicodeError:
            raise DataError(
                f"{label}: the column {name!r} holds data that is not text",
                advice="Drop that column. If they are the images, save them as files.",
            ) from None
        if kind := _kind_of(values, types):
            kinds[name] = kind
    if cells and all("" in column for column in cells):
        filled = list(map(any, zip(*cells, strict=True)))
        cells = [list(compress(column, filled)) for column in cells]
        lines = list(compress(lines, filled))
    return replace(Sheet.from_columns(label, header, cells, lines), kinds=kinds, unit=unit)


def cell_text(value: Any) -> str:
    if isinstance(value, (*_SEQUENCES, dict)):
        return json.dumps(value, ensure_ascii=False, default=_for_json)
    if value is None or value != value:  # NaN is the one value that is unequal to itself.
        return ""
    return (value.decode() if isinstance(value, bytes) else str(value)).strip()


def _column_text(values: list[Any], types: set[type]) -> list[str]:
    if types == {str}:
        return [value.strip() if value else "" for value in values]
    if types <= {int, float}:
        return ["" if value is None or value != value else str(value) for value in values]
    if all(issubclass(one, datetime) for one in types) and all(
        value is None or value.timetz() == time() for value in values
    ):
        return ["" if value is None else str(value.date()) for value in values]
    return list(map(cell_text, values))


def _for_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return value.decode() if isinstance(value, bytes) else str(value)


def _kind_of(values: list[Any], types: set[type]) -> CellKind | None:
    if not types or bool in types:
        return None
    for kind, wanted in _SCALARS.items():
        if _all_are(types, wanted):
            return kind
    if any(issubclass(one, dict) for one in types):
        return CellKind.NESTED
    if not _all_are(types, _SEQUENCES):
        return None
    items = {type(item) for value in values if value is not None for item in value}
    fitting = (kind for kind, wanted in _ITEMS.items() if _all_are(items, wanted))
    return CellKind.NESTED if bool in items else next(fitting, CellKind.NESTED)


def _all_are(types: set[type], wanted: type | tuple[type, ...]) -> bool:
    return all(issubclass(one, wanted) for one in types)


def frame_sheet(frame: Any) -> Sheet:
    """Its index is among the columns, unless it only numbers the rows."""
    check_size(FRAME, *frame.shape)
    header, columns = [], []
    # If every column is a target, only the index can hold the ids.
    only_targets = all(str(name).casefold() in TARGET_NAMES for name in frame.columns)
    for level, name in enumerate(frame.index.names):
        index = frame.index.get_level_values(level)
        numbers_rows = name is None and index.dtype.kind in "iu" and not only_targets
        if not numbers_rows and name not in frame.columns:
            header.append("" if name is None else str(name))
            columns.append(_series_values(index))
    for name, series in frame.items():
        header.append(str(name))
        columns.append(_series_values(series))
    return typed_sheet(FRAME, header, columns, range(len(frame)), "row")


def _series_values(series: Any) -> list[Any]:
    values: list[Any] = series.astype(object).tolist()
    if str(series.dtype).lower() in ("float16", "float32"):
        # Widened to a Python float, 0.1 would become 0.10000000149.
        values = list(series.to_numpy(str(series.dtype).lower(), na_value=np.nan))
    for row in np.flatnonzero(series.isna()).tolist():
        values[row] = None
    return values
