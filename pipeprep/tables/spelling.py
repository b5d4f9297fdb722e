"""How cells are spelt: numbers in either convention, missing values, and one word in two ways.

There are three lists of markers, and each includes the one before. `MISSING_NUMBERS` are blanks
among numbers. `is_missing_marker` adds what programs write, which is hardly ever a class.
`means_unknown` adds words such as `unknown` and `none`, which can be classes, but are never a
number or a patient.
"""

import re
import unicodedata
from collections.abc import Callable, Collection, Hashable, Sequence

import numpy as np

from pipeprep.model.arrays import Array, is_text, text_array
from pipeprep.model.errors import DataError

# A leading zero marks a code (007, a postcode), which a number would not keep.
INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})")
_REAL = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,3})?|[-+]?inf")
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9][0-9]{0,2}([,'\s][0-9]{3})+(\.[0-9]+)?"),
    ",": re.compile(r"[-+]?[1-9][0-9]{0,2}([.'\s][0-9]{3})+(,[0-9]+)?"),
}
# How people, R, pandas, SQL and spreadsheets write a missing number. Among text they are text.
MISSING_NUMBERS = frozenset(
    [
        "",
        *"NA N/A n/a NaN nan NULL null None ? - -- #N/A #DIV/0! #VALUE! #REF! #NUM! #NAME?".split(),
    ]
)
_EXACT_IN_FLOAT = 2**53
_QUANTITY = re.compile(
    r"(?P<before>[$€£¥]?)\s*(?P<sign>[-+\u2212]?)(0+(?=[0-9]))?(?P<digits>[0-9]{1,3}(\s[0-9]{3})+([.,][0-9]+)?"
    r"|[0-9]+([.,][0-9]+)*([eE][-+]?[0-9]+)?|\.[0-9]+)\s*(?P<after>[%$€£¥]|°?[^\W\d_]*)"
)
_MARKERS = {
    *(marker.casefold() for marker in MISSING_NUMBERS - {"None"}),
    *r"n.a. n.a #na <na> -nan <null> (null) #null! \n (blank)".split(),
    "#n/a n/a",
}
_UNKNOWN = {
    *"none nil nat unknown unk missing undefined unspecified".split(),
    *("not available", "not applicable", "not known"),
}
_PLACEHOLDERS = "-?._ \N{EN DASH}\N{EM DASH}"


def typed(name: str, cells: Sequence[str], decimal_comma: bool, like: Array | None = None) -> Array:
    """`decimal_comma` says how to read 1,234 when the column does not; `like` sets the type."""
    distinct = dict.fromkeys(cells)
    present = [cell for cell in distinct if cell not in MISSING_NUMBERS]
    wants_number = like is not None and not is_text(like)
    if (like is not None and not wants_number) or not (present or wants_number):
        return text_array(cells)
    spelled = _plain_numbers(name, present, decimal_comma)
    if spelled is None:
        if wants_number:
            odd = next((cell for cell in present if not _REAL.fullmatch(cell)), present[0])
            raise DataError(f"column {name!r} holds numbers in the --like store, but {odd!r} here")
        return text_array(cells)
    whole = [number for number in spelled if number.lstrip("+-").isdigit()]
    wants_real = like is not None and like.dtype.kind == "f"
    if len(whole) == len(distinct) and not wants_real and all(map(INTEGER.fullmatch, whole)):
        integers = dict(zip(present, map(int, spelled), strict=True))
        return np.fromiter(map(integers.__getitem__, cells), np.int64, len(cells))
    if any(len(number) > 20 or abs(int(number)) > _EXACT_IN_FLOAT for number in whole):
        return text_array(cells)
    reals = dict.fromkeys(distinct, np.nan) | dict(zip(present, map(float, spelled), strict=True))
    return np.fromiter(map(reals.__getitem__, cells), np.float64, len(cells))


def numbers_from(cells: Sequence[str], like: Array | None = None) -> Array:
    """A quicker `typed`, for cells that are known to be numbers as Python writes them."""
    if like is None or not is_text(like):
        reals = np.array([float(cell) if cell else np.nan for cell in cells])
        if not (np.abs(reals) >= _EXACT_IN_FLOAT).any():
            wants_real = like is not None and like.dtype.kind == "f"
            if not wants_real and all(cell.lstrip("-").isdigit() for cell in cells):
                return reals.astype(np.int64)
            if any(cells):
                return reals
    return typed("", cells, False, like)


def with_decimal_points(name: str, cells: list[str], decimal_comma: bool) -> list[str]:
    """The cells as Python spells numbers, or as they are if some are text."""
    present = [cell for cell in dict.fromkeys(cells) if cell not in MISSING_NUMBERS]
    plain = dict(zip(present, _plain_numbers(name, present, decimal_comma) or present, strict=True))
    return [plain.get(cell, cell) for cell in cells]


def is_number(cell: str) -> bool:
    return _REAL.fullmatch(cell) is not None


def number_and_unit(cell: str) -> tuple[str, str] | None:
    """`35` and `%`, `12` and `$`, or `7` and nothing for 007. None if it is no quantity."""
    found = _QUANTITY.fullmatch(cell)
    if found is None:
        return None
    return found["sign"] + "".join(found["digits"].split()), found["before"] + found["after"]


def has_decimal_comma(cells: Sequence[str]) -> bool:
    """Whether these are numbers, one of which has a comma that cannot separate thousands."""
    present = list(set(cells) - MISSING_NUMBERS)
    certain = re.compile(r"[-+]?(0,[0-9]+|[0-9.]+,([0-9]{1,2}|[0-9]{4,}))")
    return any(map(certain.fullmatch, present)) and _read_with(",", present) is not None


def has_decimal_point(cells: Sequence[str]) -> bool:
    """Whether one of these is a number whose point cannot separate thousands."""
    certain = re.compile(r"[-+]?(0?\.[0-9]+|[0-9]{4,}\.[0-9]+|[0-9,]+\.([0-9]{1,2}|[0-9]{4,}))")
    return any(map(certain.fullmatch, cells))


def _plain_numbers(name: str, cells: list[str], decimal_comma: bool) -> list[str] | None:
    """The cells as Python spells numbers, or None unless all are numbers in one convention."""
    readings = {point: _read_with(point, cells) for point in ".,"}
    if readings[","] is None:
        return readings["."]
    if readings["."] in (None, readings[","]):
        return readings[","]
    # The two readings differ, as for 1,234. The table's usual mark may be read as a decimal one,
    # but the other mark is never taken for a thousands separator: that evidence is too weak.
    point, other = (",", ".") if decimal_comma else (".", ",")
    unclear = next((cell for cell in cells if other in cell), None)
    if unclear is None:
        return readings[point]
    raise DataError(
        f"column {name!r}: {unclear} could be {unclear.replace(other, '')} or "
        f"{unclear.replace(',', '.')}",
        advice="Save the table with commas between cells, decimal points, and no thousands "
        "separator.",
    )


def _read_with(point: str, cells: list[str]) -> list[str] | None:
    spelled = []
    for cell in cells:
        number = cell.replace("\u2212", "-")
        # Digits with only spaces between them are a list of classes, as in `16 100`.
        if not re.fullmatch(r"[0-9 ]+", number) and _GROUPED[point].fullmatch(number):
            number = re.sub(rf"[^-+0-9{point}]", "", number)
        if point == "," and "." in number:
            return None
        number = number.replace(",", ".") if point == "," else number
        if not _REAL.fullmatch(number):
            return None
        spelled.append(number)
    return spelled


def composed(text: str) -> str:
    """In one Unicode form. macOS stores é as two code points, and tables hold it as one."""
    return unicodedata.normalize("NFC", text)


def plain(text: str) -> str:
    """Without case, spacing, invisible characters and Unicode form."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
        text = "".join(char for char in text if unicodedata.category(char) != "Cf")
    return " ".join(text.casefold().split())


def is_missing_marker(cell: str) -> bool:
    return cell in MISSING_NUMBERS or cell.casefold() in _MARKERS


def means_unknown(cell: str) -> bool:
    text = plain(cell)
    return text in _MARKERS or text in _UNKNOWN or not text.strip(_PLACEHOLDERS)


def sharing(cells: Collection[str], key: Callable[[str], Hashable]) -> list[str]:
    """The cells whose key another has too, with those of one key together."""
    groups: dict[Hashable, list[str]] = {}
    for cell in cells:
        groups.setdefault(key(cell), []).append(cell)
    return [cell for group in groups.values() if len(group) > 1 for cell in group]
