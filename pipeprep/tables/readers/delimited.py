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
from pipeprep.tables.readers.headers import PREVIEW_ROWS, split_header, text_sheet

_DELIMITERS = ",;\t|"
_QUOTED_AND_SPACED = re.compile(r'"[^"\n]*" +"')  # as R writes a table
_LONGEST_TEXT = 2**17


def claims(file: TableFile) -> bool:
    return True


def read(file: TableFile) -> Sheet:
    # Run lengths can pass the limit on a cell. The whole process shares it, so it is never lowered.
    csv.field_size_limit(max(csv.field_size_limit(), len(file.text)))
    label, text = file.label, file.text
    candidates = _DELIMITERS + " " if _QUOTED_AND_SPACED.match(text) else _DELIMITERS
    delimiter = max(candidates, key=lambda candidate: _regularity(text, candidate))
    header, rows = split_header(_rows(text, delimiter, label), file, delimiter)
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
    return text_sheet(file, header, values, lines, delimiter)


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
    """Whether a cell of several lines looks like the rest of the table, and not like text."""
    if len(cell) > _LONGEST_TEXT and "\n" in cell and delimiter in cell:
        return True
    later = [line for line in cell.split("\n")[1:] if line]
    runs_to_the_end = cell is row[-1] and cell.endswith("\n")
    least = max(1, len(row) - 1)
    return runs_to_the_end and bool(later) and all(line.count(delimiter) >= least for line in later)


def _regularity(text: str, delimiter: str) -> tuple[int, int]:
    """How many of the first rows share one width above 1, and that width."""
    reader = csv.reader(io.StringIO(text[:1_000_000], newline=None), delimiter=delimiter)
    try:
        widths = Counter(len(row) for row in islice(reader, PREVIEW_ROWS) if len(row) > 1)
    except csv.Error:
        return 0, 0
    # Rows that omit their last cells still speak for the delimiter.
    return (widths.total(), widths.most_common(1)[0][0]) if widths else (0, 0)
