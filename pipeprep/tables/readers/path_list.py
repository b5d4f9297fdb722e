"""Lines of `path label`, with spaces between the cells and usually no header.

Names have spaces too, so a file is such a list only if something shows where the path ends: an
image's extension, a header that ends in the target's name, or --names.
"""

import re

from pipeprep.imaging.registry import IMAGE_SUFFIXES
from pipeprep.model.errors import DataError
from pipeprep.model.labels import TARGET_NAMES
from pipeprep.tables.readers.contract import Sheet, TableFile, filled_lines
from pipeprep.tables.readers.headers import refuse_own_header

_EXTENSION = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))
_PATH_AND_REST = re.compile(rf'(?i)([^,;|\t"]*?(?:{_EXTENSION})) +([^,;|\s].*)')
_PATH = re.compile(rf"(?i).*(?:{_EXTENSION})")
_DELIMITER = re.compile(r"[,;|\t]")
_PREVIEW_CHARACTERS = 20_000


def claims(file: TableFile) -> bool:
    preview = [line for _, line in filled_lines(file.text[:_PREVIEW_CHARACTERS])][:20]
    if not preview:
        return False
    if all(map(_starts_with_path, preview[1:] or preview)):
        return _starts_with_path(preview[0]) or not _DELIMITER.search(preview[0])
    if any(map(_DELIMITER.search, preview)) or not all(" " in line for line in preview):
        return False
    is_header = preview[0].split()[-1].casefold() in TARGET_NAMES
    return is_header or len(file.names) > 1


def read(file: TableFile) -> Sheet:
    lines = filled_lines(file.text)
    header = list(file.names or ("path", "label"))
    first = lines[0][1]
    if not _starts_with_path(first):
        if not file.names or first.casefold().split() == [name.casefold() for name in header]:
            header = list(file.names) or first.split()
            del lines[0]
        else:
            refuse_own_header(first.split(), file)
    rows = []
    for number, line in lines:
        found = _PATH_AND_REST.fullmatch(line)
        if found and len(header) > 1:
            row = [found[1], *found[2].split(None, len(header) - 2)]
        else:
            row = [line] if _PATH.fullmatch(line) else line.split(None, len(header) - 1)
        if len(row) != len(header):
            raise DataError(
                f"{file.label}, line {number}: {len(header)} cells with spaces between them were "
                f"expected, but it has {len(row)}",
                advice="Complete the line, or save the table as CSV.",
            )
        rows.append(row)
    columns = [[row[k] for row in rows] for k in range(len(header))]
    return Sheet.from_columns(file.label, header, columns, [number for number, _ in lines])


def _starts_with_path(line: str) -> bool:
    """`a.jpg copy.jpg` is one name."""
    return bool(_PATH_AND_REST.fullmatch(line)) and not _PATH.fullmatch(line)
