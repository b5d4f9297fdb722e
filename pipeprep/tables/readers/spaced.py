"""Lines with spaces between their cells, as research sets list their images.

Names and classes have spaces too. So a path runs to its image extension, the last cell takes the
rest of its line, and the images show how many cells come before the id.
"""

import re
from itertools import chain

from pipeprep.imaging.registry import IMAGE_SUFFIXES
from pipeprep.model.errors import DataError
from pipeprep.tables.readers.contract import Sheet, TableFile, check_size, filled_lines
from pipeprep.tables.readers.headers import (
    check_names_fit,
    is_header,
    is_path,
    refuse_own_header,
    sample_of,
    text_sheet,
    with_ids_name,
)
from pipeprep.tables.spelling import is_number

_EXTENSION = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))
_PATH_AND_REST = re.compile(rf"(?i)(.*?(?:{_EXTENSION}))(?:\s+|$)(.*)")
# There is a space in the first cell, and no delimiter in that cell or at the start of the second.
_TWO_CELLS = re.compile(rf'(?i)[^,;|\t"]*?(?:{_EXTENSION}) +[^,;|\s]')
_SPACES_ALONE = re.compile(r'[^,;|\t"]* [^,;|\t"]*')
_PREVIEW_CHARACTERS = 20_000
_MOST_BEFORE_THE_ID = 8


def claims(file: TableFile) -> bool:
    preview = [line for _, line in _lines(file.text[:_PREVIEW_CHARACTERS])][:20]
    spaced = [line for line in preview if _TWO_CELLS.match(line) or _SPACES_ALONE.fullmatch(line)]
    if 2 * len(spaced) <= len(preview) or len(file.names) == 1:
        return False
    # Each line may also be one name with spaces in it.
    lines = sample_of([line for _, line in _lines(file.text)])
    as_whole = file.images_named(lines)
    return not as_whole or as_whole < _cells_before_id(lines, file)[1]


def read(file: TableFile) -> Sheet:
    lines = _lines(file.text)
    texts = [line for _, line in lines]
    before, named = _cells_before_id(sample := sample_of(texts), file)
    start = _first_row(texts, file)
    if named < len(sample) - start and _ids_have_spaces(sample, named, file):
        start *= not file.images_named([_cut(texts[0], file)[0]])
        header = list(file.names) or (texts[0].split(None, 1) if start else ["", ""])
        columns = list(map(list, zip(*(_cut(one, file) for one in texts[start:]), strict=True)))
        return text_sheet(file, header, columns, [number for number, _ in lines[start:]])
    header = texts[start - 1].split() if start else []
    if header and file.names and " ".join(header).casefold() != " ".join(file.names).casefold():
        refuse_own_header(header, file)
    words = [_cells(line, before) for line in sample_of(texts[start:])]
    header = list(file.names) or (header and with_ids_name(header, words))
    if len(header) < 2:  # a title, or nothing
        header = [""] * _width(words, before)
    check_names_fit(file, max(map(len, words), default=len(header)))
    check_size(file.label, len(lines), len(header))
    cells: list[str] = []
    shared: dict[str, str] = {}
    for number, line in lines[start:]:
        if len(row := line.split()) != len(header):
            row = _cells(line, before, len(header))
        if len(row) != len(header):
            raise DataError(
                f"{file.label}, line {number}: {len(header)} cells with spaces between them were "
                f"expected, but it has {len(row)}",
                advice="Complete the line, or save the table as CSV.",
            )
        cells += map(shared.setdefault, row, row) if len(header) > 2 else row
    columns = [cells[k :: len(header)] for k in range(len(header))]
    return text_sheet(file, header, columns, [number for number, _ in lines[start:]])


def _lines(text: str) -> list[tuple[int, str]]:
    """Without comments, or a count of the rows on top."""
    lines = [one for one in filled_lines(text) if one[1][0] != "#" or is_path(one[1].split()[0])]
    return lines[1:] if lines and lines[0][1].isdigit() else lines


def _first_row(lines: list[str], file: TableFile) -> int:
    """The line above it, if there is one, is the header."""
    with_path = [bool(_PATH_AND_REST.fullmatch(line)) for line in lines[:20]]
    if any(with_path):
        return with_path.index(True)
    return int(is_header([line.split() for line in lines[:20]], file))


def _cells(line: str, before: int, width: int = 0) -> list[str]:
    """With a `width`, the last cell takes the rest of the line."""
    *leading, tail = line.split(None, before)
    found = _PATH_AND_REST.fullmatch(tail)
    name, rest = found.groups() if found else [*tail.split(None, 1), ""][:2]
    return [*leading, name, *rest.split(None, max(width - before - 2, -1))]


def _ids_have_spaces(lines: list[str], named: int, file: TableFile) -> bool:
    """With no extension to end them, only the images show it. Single words name `named`."""
    if len(file.names) > 2 or _PATH_AND_REST.fullmatch(lines[-1]):
        return False
    return named < file.images_named([_cut(line, file)[0] for line in lines])


def _cut(line: str, file: TableFile) -> tuple[str, str]:
    """After the most words that name an image, or else before the last."""
    gaps = list(re.finditer(r"\s+", line))[:_MOST_BEFORE_THE_ID][::-1]
    gap = next(chain((one for one in gaps if file.images_named([line[: one.start()]])), gaps), None)
    return (line[: gap.start()], line[gap.end() :]) if gap else (line, "")


def _cells_before_id(lines: list[str], file: TableFile) -> tuple[int, int]:
    """How many there are, and how many images the ids then name."""
    scores = []
    for before in range(min(_MOST_BEFORE_THE_ID, len(lines[-1].split()))):
        ids = [cell for line in lines for cell in _cells(line, before)[before : before + 1]]
        scores.append((file.images_named(ids), is_path(ids[-1])))
    best = max(scores) if max(scores)[0] else scores[0]
    return scores.index(best), best[0]


def _width(rows: list[list[str]], before: int) -> int:
    """What follows the id is one label, such as `Boeing 737`, unless the rows show more columns."""
    widths = set(map(len, rows))
    if len(widths) == 1:
        numeric = [all(map(is_number, column)) for column in zip(*rows, strict=True)][before + 1 :]
        # The numbers after a path are as a rule its classes, or a vector.
        is_one_target = all(numeric) and is_path(rows[0][0])
        if before or (sum(numeric) > 1 and not is_one_target):
            return len(rows[0])
    return min(max(widths), before + 2)
