"""Parquet, by pyarrow: a file, or a folder of parts as Spark, Dask and pandas write them.

An index that pandas saved comes first, as it would in a CSV.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pipeprep.files.listing import natural_order
from pipeprep.files.locations import read_file
from pipeprep.model import limits
from pipeprep.model.errors import DataError, require
from pipeprep.model.wording import printable
from pipeprep.tables.readers.contract import Sheet, TableFile, check_size
from pipeprep.tables.readers.values import typed_sheet

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
Columns = list[tuple[str, list[Any]]]


def claims(file: TableFile) -> bool:
    return file.data.startswith(b"PAR1\x15")


def read(file: TableFile) -> Sheet:
    return _sheet(file.label, *_columns(file))


def parts_in(folder: Path) -> dict[Path, dict[str, str]]:
    """Each part, with its `partition_values`."""
    paths = [path.relative_to(folder) for path in folder.rglob("*.parquet") if path.is_file()]
    # Writers keep their unfinished parts and their logs under such names.
    names = [path.as_posix() for path in paths if not any(one[0] in "._" for one in path.parts)]
    return {folder / names[k]: partition_values(names[k]) for k in natural_order(names)}


def partition_values(name: str) -> dict[str, str]:
    """The cells that a part's path holds, as in site=x/part-0.parquet."""
    pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder)
    return {unquote(column): unquote(cell).removeprefix(_NO_PARTITION) for column, cell in pairs}


def read_parts(label: str, parts: dict[Path, dict[str, str]]) -> Sheet:
    """A column that a part lacks is blank there."""
    whole: dict[str, list[Any]] = {}
    total = 0
    for path, cells in parts.items():
        data = read_file(str(path), limits.TABLE_FILE_BYTES)
        columns, rows = _columns(TableFile(str(path), data))
        from_path: dict[str, list[Any]] = {name: [cell] * rows for name, cell in cells.items()}
        for name, values in (dict(columns) | from_path).items():
            whole.setdefault(name, [None] * total).extend(values)
        total += rows
        check_size(label, total, len(whole))
        for values in whole.values():
            values.extend([None] * (total - len(values)))
    sheet = _sheet(label, list(whole.items()), total)
    # A folder's name has no type, so its cells are typed as those of a CSV.
    untyped = {name for cells in parts.values() for name in cells}
    return replace(sheet, kinds={name: sheet.kinds[name] for name in sheet.kinds.keys() - untyped})


def _sheet(label: str, columns: Columns, rows: int) -> Sheet:
    header = ["" if _UNNAMED_INDEX.fullmatch(name) else name for name, _ in columns]
    return typed_sheet(label, header, [cells for _, cells in columns], range(rows), "row")


def _columns(file: TableFile) -> tuple[Columns, int]:
    """And the number of rows."""
    arrow = require("pyarrow", "tables", f"reading {file.label}")
    parquet = require("pyarrow.parquet", "tables", f"reading {file.label}")
    try:
        opened = parquet.ParquetFile(arrow.BufferReader(file.data))
        check_size(file.label, opened.metadata.num_rows, len(opened.schema_arrow))
        table = opened.read()
        columns = list(zip(table.column_names, map(column_values, table.columns), strict=True))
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
    return columns, len(table)


def column_values(column: Any) -> list[Any]:
    if str(column.type) in ("halffloat", "float"):
        # Widened to a Python float, 0.1 would become 0.10000000149.
        return list(column.to_numpy())
    values: list[Any] = column.to_pylist()
    return values
