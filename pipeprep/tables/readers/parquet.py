"""Parquet, by pyarrow. An index that pandas saved comes first, as it would in a CSV."""

import re
from typing import Any

from pipeprep.model.errors import DataError, require
from pipeprep.model.wording import printable
from pipeprep.tables.readers.contract import Sheet, TableFile, check_size
from pipeprep.tables.readers.values import typed_sheet

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


def claims(file: TableFile) -> bool:
    return file.data.startswith(b"PAR1\x15")


def read(file: TableFile) -> Sheet:
    arrow = require("pyarrow", "tables", f"reading {file.label}")
    parquet = require("pyarrow.parquet", "tables", f"reading {file.label}")
    try:
        opened = parquet.ParquetFile(arrow.BufferReader(file.data))
        check_size(file.label, opened.metadata.num_rows, len(opened.schema_arrow))
        table = opened.read()
        columns = list(zip(table.column_names, map(_values, table.columns), strict=True))
        indexes = (table.schema.pandas_metadata or {}).get("index_columns", [])
    except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise DataError(
            f"{file.label} is damaged or cut short: {printable(str(error))}",
            advice="Download or save it again.",
        ) from None
    for index in indexes:
        # An index that counts evenly is saved as its range alone.
        if isinstance(index, dict) and index["name"] not in (None, *table.column_names):
            numbers = range(index["start"], index["stop"], index["step"])
            if len(numbers) == len(table):
                columns.insert(0, (str(index["name"]), list(numbers)))
    columns.sort(key=lambda pair: not (pair[0] in indexes or _UNNAMED_INDEX.fullmatch(pair[0])))
    header = ["" if _UNNAMED_INDEX.fullmatch(name) else name for name, _ in columns]
    values = [cells for _, cells in columns]
    return typed_sheet(file.label, header, values, range(len(table)), "row")


def _values(column: Any) -> list[Any]:
    if str(column.type) in ("halffloat", "float"):
        # Widened to a Python float, 0.1 would become 0.10000000149.
        return list(column.to_numpy())
    values: list[Any] = column.to_pylist()
    return values
