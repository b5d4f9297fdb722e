"""Where the header is among a file's rows, and what the columns are called if there is none.

A blank in a header stands for a column that the file does not name.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, dropwhile, islice, pairwise

from pipeprep.imaging.registry import IMAGE_SUFFIXES, split_suffix
from pipeprep.model.errors import DataError
from pipeprep.model.labels import TARGET_NAMES
from pipeprep.model.wording import listed
from pipeprep.tables.readers.contract import NamesDoNotFit, Sheet, TableFile
from pipeprep.tables.spelling import INTEGER, is_number
from pipeprep.tables.words import HEADER_WORD

PREVIEW_ROWS = 200
_SAMPLED_ROWS = 2_000
_DIGITS_ALIKE = str.maketrans("123456789", "000000000")
_LONGEST_NUMBER_AS_NAME = 4  # pandas numbers its columns, and a column may be a year.
Rows = Iterator[tuple[int, list[str]]]  # each that is not blank, with its line number


def split_header(rows: Rows, file: TableFile, delimiter: str = "") -> tuple[list[str], Rows]:
    """The column names, and the rows below them."""
    preview = list(islice(rows, PREVIEW_ROWS))
    if preview and (file.names or len(preview[-1][1]) == 1):
        preview = _without_notes(preview, file)
    if not preview:
        raise DataError(f"{file.label} is empty")
    cells = [row for _, row in preview]
    if file.names:
        header, first = list(file.names), cells[0]
        if first != header and _has_header_words(first):
            refuse_own_header(first, file)
        check_names_fit(file, max(map(len, cells)), has_more=any(first[len(header) :]))
        return header, chain(preview, rows)
    top = _header_position(cells)
    if not _starts_with_data(cells[top:], file):
        return cells[top], chain(preview[top + 1 :], rows)
    while top and is_path(cells[top - 1][0]):  # It lacks a cell, and is no title.
        top -= 1
    # A comma inside the last cell also makes a row longer than its header.
    above = cells[top - 1] if top and not cells[top - 1][0].startswith("#") else [""]
    header = with_ids_name(above, cells[top:], delimiter == ",") if all(above) else above
    if not any(header[1:]):  # a title, or nothing
        header = [""] * max(map(len, cells[top:]))
    return header, chain(preview[top:], rows)


def text_sheet(
    file: TableFile,
    header: list[str],
    columns: list[list[str]],
    lines: Sequence[int],
    delimiter: str = ",",
) -> Sheet:
    """With no header, the ids are called `path` or `id`, and a lone other column `label`."""
    if any(header) or not lines:
        sheet = Sheet.from_columns(file.label, header, columns, lines, delimiter)
        return replace(sheet, is_list=len(file.names) == 1)
    columns = list(filter(any, columns))
    scores = [(file.images_named(sample_of(cells)), is_path(cells[0])) for cells in columns]
    at = scores.index(max(scores))
    header = [f"column_{k + 1}" for k in range(len(columns))]
    header[at] = "path" if is_path(columns[at][0]) else "id"
    if at and _counts_up(columns[0]):
        header[0] = ""
    others = [k for k, name in enumerate(header) if name and k != at]
    if len(others) == 1 and not is_path(columns[others[0]][0]):
        header[others[0]] = "label"
    sheet = Sheet.from_columns(file.label, header, columns, lines, delimiter)
    return replace(sheet, is_list=not others, invented=[header[k] for k in others])


def is_header(rows: list[list[str]], file: TableFile) -> bool:
    """For a file that more likely has none: whether its first row shows that it is one."""
    first, below = rows[0], rows[1:]
    if _starts_with_data(rows, file) or (file.images_named(first) and not first[0].isalpha()):
        return False
    above_numbers = below and not is_number(first[-1]) and all(is_number(row[-1]) for row in below)
    return bool(above_numbers) or first == list(file.names) or _has_header_words(first)


def with_ids_name(
    header: list[str], rows: list[list[str]], may_be_overfull: bool = False
) -> list[str]:
    """The header, with a name for the first column if it leaves that out, as R's do."""
    if set(map(len, rows)) != {len(header) + 1}:
        return header
    if len(rows) > 1 and _counts_up([row[0] for row in rows]) and any(map(is_path, rows[0])):
        return ["", *header]
    # In `photo label`, only the label shows that the first name is the id's.
    are_attributes = len(header) > 2 and all(is_number(cell) for row in rows for cell in row[1:])
    telling = header[:1] if are_attributes else header
    names_no_id = not (may_be_overfull or any(map(HEADER_WORD.fullmatch, telling)))
    # One word alone may as well be a title, or a count of the rows.
    if (names_no_id and len(header) > 1) or header[0].casefold() in TARGET_NAMES:
        return ["path" if is_path(rows[0][0]) else "id", *header]
    return header


def refuse_own_header(header: list[str], file: TableFile) -> None:
    """With --names, a header would be read as a row, and the word `label` would be a class."""
    raise NamesDoNotFit(
        f"{file.label} has a header of its own: {listed(header)}", advice="Leave out --names."
    )


def check_names_fit(file: TableFile, width: int, has_more: bool = False) -> None:
    if width < len(file.names) or has_more:
        raise NamesDoNotFit(
            f"--names gives {len(file.names)} columns, but {file.label} has {width}"
        )


def is_path(cell: str) -> bool:
    return split_suffix(cell)[1] in IMAGE_SUFFIXES


def sample_of(cells: list[str]) -> list[str]:
    return cells[:: 1 + len(cells) // _SAMPLED_ROWS]


def _has_header_words(row: list[str]) -> bool:
    return bool(HEADER_WORD.fullmatch(row[0])) or all(map(HEADER_WORD.fullmatch, row[1:] or [""]))


def _counts_up(cells: list[str]) -> bool:
    return all(map(INTEGER.fullmatch, cells)) and all(a < b for a, b in pairwise(map(int, cells)))


def _starts_with_data(rows: list[list[str]], file: TableFile) -> bool:
    """Whether the first row holds an id: a path, or a number or folder like those below it."""
    first, below = rows[0], rows[1:]
    if any(map(is_path, first)):
        return True
    # pandas calls a nameless column 0.
    if len(first) == 1 and first not in (["0"], *below) and file.images_named(first):
        return True
    if any(map(HEADER_WORD.fullmatch, first)):
        return False
    name, ids = first[0], [row[0] for row in below or rows]
    if name.isdigit() and len(name) <= _LONGEST_NUMBER_AS_NAME:
        return False
    form = name.translate(_DIGITS_ALIKE)
    is_numbered_alike = "0" in form and form in {one.translate(_DIGITS_ALIKE) for one in ids}
    return is_numbered_alike or all("/" in one for one in (name, *ids))


def _without_notes(
    rows: list[tuple[int, list[str]]], file: TableFile
) -> list[tuple[int, list[str]]]:
    """Without the comments on top, and a count of the rows, which is unlike the id below it."""
    rows = list(dropwhile(lambda row: row[1][0].startswith("#") and not is_path(row[1][0]), rows))
    counts = [len(row) == 1 and bool(INTEGER.fullmatch(row[0])) for _, row in rows[:2]]
    return rows[1:] if counts == [True, False] and not file.images_named(rows[0][1]) else rows


def _header_position(rows: list[list[str]]) -> int:
    """Step over titles and notes: rows narrower than the table, padded to its width or not."""
    filled = [max(k for k, cell in enumerate(row) if cell) + 1 for row in rows]
    usual = Counter(reversed(filled)).most_common(1)[0][0]
    first = next(position for position, width in enumerate(filled) if width >= usual)
    # A title with a comma in it is as wide as a two-column table, and only its words tell.
    if not any(map(HEADER_WORD.fullmatch, rows[first])):
        for position in range(first + 1, min(first + 10, len(rows) - 1)):
            if sum(bool(HEADER_WORD.fullmatch(cell)) for cell in rows[position]) >= min(2, usual):
                return position
    return first
