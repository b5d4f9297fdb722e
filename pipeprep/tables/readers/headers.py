"""Where the header is among a file's rows, which may begin with titles and notes."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

from pipeprep.model.errors import DataError
from pipeprep.model.wording import listed
from pipeprep.tables.readers.contract import TableFile

PREVIEW_ROWS = 200
_HEADER_WORD = re.compile(r"(?i)(.*[ _])?(id|name|file|filename|image|path|label|target|class)s?")
Rows = Iterator[tuple[int, list[str]]]  # each that is not blank, with its line number


def split_header(rows: Rows, file: TableFile) -> tuple[list[str], Rows]:
    """The column names, and the rows below them."""
    preview = list(islice(rows, PREVIEW_ROWS))
    if not preview:
        raise DataError(f"{file.label} is empty")
    if file.names:
        header, first = list(file.names), preview[0][1]
        if first != header:
            refuse_own_header(first, file)
        widest = max(len(row) for _, row in preview)
        if widest < len(header) or any(first[len(header) :]):
            raise DataError(f"--names gives {len(header)} columns, but {file.label} has {widest}")
        return header, chain(preview, rows)
    position = _header_position([row for _, row in preview])
    return preview[position][1], chain(preview[position + 1 :], rows)


def refuse_own_header(first: list[str], file: TableFile) -> None:
    """With --names, a header would be read as a row, and the word `label` would be a class."""
    if _HEADER_WORD.fullmatch(first[0]) or all(map(_HEADER_WORD.fullmatch, first[1:] or [""])):
        raise DataError(
            f"{file.label} has a header of its own: {listed(first)}", advice="Leave out --names."
        )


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
