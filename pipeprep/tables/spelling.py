"""Comparing cells as a person would, and the ways of writing that a value is missing.

There are three lists of markers, and each includes the one before. `MISSING_NUMBERS` are blanks
among numbers. `is_missing_marker` adds what programs write, which is hardly ever a class.
`means_unknown` adds words such as `unknown` and `none`, which can be classes, but are never a
number or a patient.
"""

import unicodedata
from collections.abc import Callable, Collection, Hashable

from pipeprep.tables.cell_types import MISSING_NUMBERS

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
