"""Cells that hold several things: `16 0`, `a|b`, `['tiger shark', 'cat']` or `0.1;0.9`."""

import ast
import json
import re
from collections.abc import Iterable
from contextlib import suppress

from pipeprep.tables.spelling import composed

# As Python, NumPy, JSON and R write a sequence.
_BRACKETED = re.compile(r"\[(.*)\]|c?\((.*)\)|\{(.*)\}", re.DOTALL)
_QUOTED = r"'(?:[^'\\\n]|\\.)*'|\"(?:[^\"\\\n]|\\.)*\""
_QUOTED_ITEMS = re.compile(rf"(?:[\s,]*(?:np\.str_\()?(?:{_QUOTED})\)?)*[\s,]*")
_NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_NUMBERS = re.compile(rf"\s*{_NUMBER}(?:[\s,;|]+{_NUMBER})*[\s,]*")


def inside_brackets(cell: str) -> str | None:
    found = _BRACKETED.fullmatch(cell)
    return found[found.lastindex or 0] if found else None


def quoted_items(cell: str) -> list[str] | None:
    """The items of a list of quoted text; None for any other cell."""
    inside = inside_brackets(cell)
    if inside is None or not _QUOTED_ITEMS.fullmatch(inside):
        return None
    # Item by item, since NumPy writes no commas, and Python would join ['a' 'b'] into one.
    return [_unquoted(item) for item in re.findall(_QUOTED, inside)]


def _unquoted(item: str) -> str:
    if "\\" not in item:
        return item[1:-1]
    with suppress(SyntaxError, ValueError):
        text: str = json.loads(item) if item[0] == '"' else ast.literal_eval(item)
        text.encode()  # Half of a surrogate pair is no text.
        return text
    return item[1:-1]


def holds_numbers(cell: str) -> bool:
    """Whether it is one number or several, in brackets or not."""
    return _NUMBERS.fullmatch(inside_brackets(cell) or cell) is not None


def separator_of(cells: Iterable[str]) -> str:
    """The mark between the classes of a column's cells."""
    plain = [cell for cell in cells if inside_brackets(cell) is None]
    if not plain:
        return ","
    return next((mark for mark in "|;," if any(mark in cell for cell in plain)), " ")


def classes_in(cell: str, separator: str) -> list[str]:
    inside = inside_brackets(cell)
    if inside is None:
        pieces = cell.split(None if separator == " " else separator)
    elif (items := quoted_items(cell)) is not None:
        pieces = items
    else:
        # Brackets hold commas, so a space in them is part of a name, except among numbers.
        marks = r"[\s,;|]" if holds_numbers(cell) else "[,;|]"
        pieces = [piece.strip().strip("'\"") for piece in re.split(marks, inside)]
    return [composed(piece) for piece in map(str.strip, pieces) if piece]


def numbers_in(cell: str) -> list[float] | None:
    """None unless it is numbers with one kind of mark between them: `0,5 0,25` has two."""
    inside = inside_brackets(cell) or cell
    mark = next((mark for mark in "|;," if mark in inside), None)
    try:
        pieces = inside.rstrip(", ").split(mark)
        return list(map(float, pieces)) if pieces and "_" not in inside else None
    except ValueError:
        return None
