"""Parquet, by pyarrow: a column of bytes, or of Hugging Face's {bytes, path}."""

import json
import os
from bisect import bisect
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate, islice
from typing import Any

from pipeprep.containers.items import Item, Items, Rows, as_text, check_table_bytes, class_names
from pipeprep.containers.part import Part
from pipeprep.model import limits
from pipeprep.model.errors import BadImage, require
from pipeprep.model.wording import byte_size
from pipeprep.tables.readers.contract import check_size
from pipeprep.tables.readers.parquet import column_values

_BATCH_BYTES, _BATCH_ROWS, _TABLE_ROWS = 2_000_000, 64, 512
_POOL = "ARROW_DEFAULT_MEMORY_POOL"


def read(part: Part) -> dict[str, Items]:
    arrow = _arrow(part)
    opened = _opened(part, part.open())
    schema, count = opened.schema_arrow, opened.metadata.num_rows
    check_size(part.label, count, len(schema))
    # Where each column of images has its bytes. Bytes that lie deeper fit no table either.
    leaves, others = {}, []
    for column in schema:
        kind = str(column.type)
        if kind.startswith("struct<") and "bytes" in [child.name for child in column.type]:
            leaves[column.name] = f"{column.name}.bytes"
        elif "binary" in kind and not column.type.num_fields and not _is_text(opened, column.name):
            leaves[column.name] = column.name
        elif not ("binary" in kind and column.type.num_fields):
            others.append(column.name)
    if not (leaves and count):
        return {}
    others = [name for name in others if not name.startswith("__index_level_")]
    paths = [f"{name}.path" for name, leaf in leaves.items() if leaf != name]
    check_table_bytes(part, sum(_group_bytes(opened, others + paths)))
    cells: dict[str, list[Any]] = {name: [] for name in [*others, *leaves]}
    unpacked = 0  # A dictionary can repeat a long cell at no cost in the file.
    for batch in opened.iter_batches(_TABLE_ROWS, columns=others + paths, use_threads=False):
        check_table_bytes(part, unpacked := unpacked + batch.nbytes)
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            cells[name] += column_values(arrow.chunked_array([column]))
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    rows = Rows(
        {name: cells[name] for name in others},
        classes=class_names(features.get("features") or {}),
    )
    columns = {}
    for name, leaf in leaves.items():
        # Without the bytes, a cell is {path}, or None if the row has no image there.
        blanks = {row for row, cell in enumerate(cells[name]) if cell is None}
        files = [cell and cell["path"] for cell in cells[name]]
        columns[name] = Items(partial(_items, part, opened, leaf, blanks), rows, files)
    return columns


def _arrow(part: Part) -> Any:
    """Arrow's own allocator reserves a gigabyte at once, which is too much under a `ulimit`.

    Pages are read with it whatever pool is passed. Only the environment at import picks another.
    """
    is_chosen = _POOL in os.environ
    os.environ.setdefault(_POOL, "system")
    try:
        return require("pyarrow", "tables", f"reading {part.label}")
    finally:
        if not is_chosen:
            os.environ.pop(_POOL, None)


def _opened(part: Part, file: Any, metadata: Any = None) -> Any:
    parquet = require("pyarrow.parquet", "tables", f"reading {part.label}")
    # With a buffer it holds a page at a time, however large a row group is.
    return parquet.ParquetFile(
        file,
        metadata=metadata,
        buffer_size=1 << 16,
        pre_buffer=False,
        page_checksum_verification=True,
    )


def _is_text(opened: Any, name: str) -> bool:
    """Some writers keep ids as plain bytes."""
    batches = islice(opened.iter_batches(4, columns=[name], use_threads=False), 1)
    cells = [cell for batch in batches for cell in batch[0].to_pylist() if cell]
    return bool(cells) and None not in map(as_text, cells)


def _group_bytes(opened: Any, names: list[str]) -> list[int]:
    """What these columns unpack to in each row group."""
    prefixes = tuple(f"{name}." for name in names)
    leaves = [k for k, leaf in enumerate(opened.schema) if f"{leaf.path}.".startswith(prefixes)]
    groups = map(opened.metadata.row_group, range(opened.num_row_groups))
    return [sum(group.column(k).total_uncompressed_size for k in leaves) for group in groups]


def _items(part: Part, opened: Any, leaf: str, blanks: set[int]) -> list[Item | None]:
    metadata = opened.metadata
    counts = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    totals = _group_bytes(opened, [leaf])
    # A dictionary holds a repeated image once, so the average may be far too small.
    least = next(opened.iter_batches(1, columns=[leaf], use_threads=False)).nbytes
    pairs = zip(totals, counts, strict=True)
    sizes = [max(1 + total // max(count, 1), least // 2) for total, count in pairs]
    starts = [0, *accumulate(counts)]

    def cells_of(file: Any, group: int) -> Iterator[Callable[[], Any]]:
        if sizes[group] > limits.IMAGE_FILE_BYTES:
            raise BadImage(f"its row group has cells past {byte_size(limits.IMAGE_FILE_BYTES)}")
        at_once = min(1 + _BATCH_BYTES // sizes[group], _BATCH_ROWS)
        for batch in file.iter_batches(at_once, [group], [leaf], use_threads=False):
            yield from (cell.as_py for cell in batch[0])

    def in_turn(row: int) -> Iterator[Callable[[], Any]]:
        file = _opened(part, part.stream(), metadata)
        for group in range(bisect(starts, row) - 1, len(counts)):
            yield from islice(cells_of(file, group), max(row - starts[group], 0), None)

    return [
        None if row in blanks else Item(in_turn, row, size)
        for start, count, size in zip(starts, counts, sizes, strict=False)
        for row in range(start, start + count)
    ]
