"""A delimited text file, as people save it, into named columns of stripped text."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePath

from pipeprep.files import urls
from pipeprep.files.locations import read_file
from pipeprep.model import limits
from pipeprep.model.errors import DataError

# In order of preference. Left to its own ranking, the library takes short Western text for Baltic,
# and short Chinese words in sound UTF-8 for Windows-1252.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_GARBLED = 0.5  # its measure of mess, which Cyrillic or Chinese read as Windows-1252 exceeds
_DELIMITERS = ",;\t|"
_PREVIEW_ROWS = 200
_HEADER_WORD = re.compile(r"(?i)(.*[ _])?(id|name|file|filename|image|path|label|target|class)s?")
_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?")


@dataclass
class Sheet:
    label: str
    delimiter: str
    columns: dict[str, list[str]]
    lines: Sequence[int]  # where each row ends in the file
    row_numbers: str | None  # a column that looks like a pandas index

    @property
    def is_submission(self) -> bool:
        return "submission" in PurePath(self.label).name.lower()


def read_sheet(location: str) -> Sheet:
    label = urls.redacted(location)
    text = _decoded(read_file(location, limits.TABLE_FILE_BYTES), label)
    delimiter = max(_DELIMITERS, key=lambda candidate: _regularity(text, candidate))
    preview = [row for _, row in islice(_rows(text, delimiter, label), _PREVIEW_ROWS)]
    if not preview:
        raise DataError(f"{label} is empty")
    rows = islice(_rows(text, delimiter, label), _header_position(preview), None)
    header = next(rows)[1]
    width = len(header)
    if width > limits.TABLE_COLUMNS:
        raise DataError(f"{label} is past the limit of {limits.TABLE_COLUMNS:,} columns")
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
            short_lines += [line] * (len(row) < width)
            row = (row + [""] * width)[:width]
        # Most cells repeat; sharing them keeps a large table near its size on disk.
        cells += map(shared.setdefault, row, row) if width > 2 else row
        lines.append(line)
        if len(cells) > limits.TABLE_CELLS:
            raise DataError(f"{label} is past the limit of {limits.TABLE_CELLS:,} cells")
    if not lines:
        raise DataError(f"{label} has a header and no rows")
    if short_lines == lines[-1:] and not text.endswith(("\n", "\r")):
        raise DataError(
            f"{label} ends in the middle of line {lines[-1]} (an unfinished download?)",
            advice="If the line is whole, end it with a line break.",
        )
    columns, row_numbers = _named(header, [cells[k::width] for k in range(width)], label)
    return Sheet(label, delimiter, columns, lines, row_numbers)


def _decoded(data: bytes, label: str) -> str:
    from charset_normalizer import from_bytes

    if data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"PAR1", b"\x1f\x8b")):
        raise DataError(
            f"{label} is a workbook, Parquet or compressed file, not text",
            advice="Save it as CSV. A table inside a zip is named as in data.zip/train.csv.",
        )
    readings = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf)
    best = min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding), default=None)
    if (
        best is None
        or "\0" in (text := str(best))
        or (best.encoding == "cp1252" and best.chaos > _GARBLED)
    ):
        raise DataError(f"the text encoding of {label} is unclear; save it as UTF-8")
    return text.replace("\ufeff", "").rstrip("\x1a")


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


def _named(
    header: list[str], values: list[list[str]], label: str
) -> tuple[dict[str, list[str]], str | None]:
    columns: dict[str, list[str]] = {}
    taken = set()
    row_numbers = None
    for position, (name, cells) in enumerate(zip(header, values, strict=True)):
        if _UNNAMED.fullmatch(name):
            counts_rows = not columns.keys() - {row_numbers} and all(map(str.isdigit, cells))
            if not any(cells) or (counts_rows and row_numbers):
                continue
            name = f"column_{position + 1}"
            row_numbers = name if counts_rows else row_numbers
        if name.casefold() in taken:
            raise DataError(f"{label} has two columns called {name!r}; rename one")
        taken.add(name.casefold())
        columns[name] = cells
    return columns, row_numbers
