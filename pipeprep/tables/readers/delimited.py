"""A delimited text file, as people save it, into named columns of stripped text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from pipeprep.model import limits
from pipeprep.model.errors import DataError
from pipeprep.tables.readers.contract import Sheet, TableFile, check_size

_DELIMITERS = ",;\t|"
_PREVIEW_ROWS = 200
_HEADER_WORD = re.compile(r"(?i)(.*[ _])?(id|name|file|filename|image|path|label|target|class)s?")

# Zip (and so xlsx), xls, Parquet and gzip.
_BINARY_SIGNATURES = (b"PK\3\4", b"\xd0\xcf\x11\xe0", b"PAR1", b"\x1f\x8b")


def claims(file: TableFile) -> bool:
    return not file.data.startswith(_BINARY_SIGNATURES)


def read(file: TableFile) -> Sheet:
    label, text = file.label, file.text()
    delimiter = max(_DELIMITERS, key=lambda candidate: _regularity(text, candidate))
    preview = [row for _, row in islice(_rows(text, delimiter, label), _PREVIEW_ROWS)]
    if not preview:
        raise DataError(f"{label} is empty")
    rows = islice(_rows(text, delimiter, label), _header_position(preview), None)
    header = next(rows)[1]
    width = len(header)
    check_size(label, 0, width)
    cells: list[str] = []
    lines = []
    short_lines = []
    shared: dict[str, str] = {}
    for line, row in rows:
        if row == header:  # Files joined with `cat` repeat it.
            continue
        if len(row) != width:
            if any(row[width:]):
                raise DataError(
                    f"{label}, line {line}: {len(row)} cells, but the header has {width}",
                    advice=f"A cell that holds {delimiter!r} must be in double quotes.",
                )
            if len(row) < width:
                short_lines.append(line)
            row = (row + [""] * width)[:width]
        # Most cells repeat; sharing them keeps a large table near its size on disk.
        cells += map(shared.setdefault, row, row) if width > 2 else row
        lines.append(line)
        if len(cells) > limits.TABLE_CELLS:
            check_size(label, len(lines), width)
    if lines and short_lines == lines[-1:] and not text.endswith(("\n", "\r")):
        raise DataError(
            f"{label} ends in the middle of line {lines[-1]} (an unfinished download?)",
            advice="If the line is whole, end it with a line break.",
        )
    values = [cells[k::width] for k in range(width)]
    return Sheet.from_columns(label, header, values, lines, delimiter)


def _rows(text: str, delimiter: str, label: str) -> Iterator[tuple[int, list[str]]]:
    """(line number, stripped cells) of each row that is not blank."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    started = 1
    try:
        for row in reader:
            # An unclosed quote swallows the rows after it, which would pass for a subset.
            if reader.line_num > started and any(_holds_rows(cell, delimiter, row) for cell in row):
                raise csv.Error("a double quote is never closed")
            row = list(map(str.strip, row))
            if any(row):
                yield reader.line_num, row
            started = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{label}, line {started}: {error}") from None


def _holds_rows(cell: str, delimiter: str, row: list[str]) -> bool:
    later = [line for line in cell.split("\n")[1:] if line]
    runs_to_the_end = cell is row[-1] and cell.endswith("\n")
    least = max(1, len(row) - 1)
    return runs_to_the_end and bool(later) and all(line.count(delimiter) >= least for line in later)


def _regularity(text: str, delimiter: str) -> tuple[int, int]:
    """How many of the first rows share one width above 1, and that width."""
    reader = csv.reader(io.StringIO(text[:1_000_000], newline=None), delimiter=delimiter)
    try:
        widths = Counter(len(row) for row in islice(reader, _PREVIEW_ROWS) if len(row) > 1)
    except csv.Error:
        return 0, 0
    # Rows that omit their last cells still speak for the delimiter.
    return (widths.total(), widths.most_common(1)[0][0]) if widths else (0, 0)


def _header_position(rows: list[list[str]]) -> int:
    """Step over titles and notes: rows narrower than the table, padded to its width or not."""
    filled = [max(k for k, cell in enumerate(row) if cell) + 1 for row in rows]
    usual = Counter(reversed(filled)).most_common(1)[0][0]
    first = next(position for position, width in enumerate(filled) if width >= usual)
    # A title with a comma in it is as wide as a two-column table, and only its words tell.
    if not any(map(_HEADER_WORD.fullmatch, rows[first])):
        for position in range(first + 1, min(first + 10, len(rows) - 1)):
            if sum(bool(_HEADER_WORD.fullmatch(cell)) for cell in rows[position]) >= min(2, usual):
                return position
    return first
