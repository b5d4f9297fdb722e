"""Cells that hold several things: `16 0`, `a|b`, `['tiger shark', 'cat']` or `0.1;0.9`."""

import ast
import json
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from pipeprep.tables.spelling import composed, sharing

# As Python, NumPy, JSON and R write a sequence.
_BRACKETED = re.compile(r"\[(.*)\]|c?\((.*)\)|\{(.*)\}", re.DOTALL)
_QUOTED = r"'(?:[^'\\\n]|\\.)*'|\"(?:[^\"\\\n]|\\.)*\""
_QUOTED_ITEMS = re.compile(rf"(?:[\s,]*(?:np\.str_\()?(?:{_QUOTED})\)?)*[\s,]*")
_NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_NUMBERS = re.compile(rf"\s*{_NUMBER}(?:[\s,;|]+{_NUMBER})*[\s,]*")
SPACES = r"\s+"
Parts = dict[str, frozenset[str]]  # of each distinct cell

_GLEASON_SCORE = re.compile(r"[3-5] ?\+ ?[3-5]")  # 3+4 and 4+3 are two grades of cancer
# These words qualify another, and are never a class of their own.
_QUALIFIERS = frozenset(
    "no non not with without very slightly mildly moderately highly strongly partly mostly".split()
)
# A name shows itself by a capital at its start alone, by a number, or by a word that links others.
_NAME = re.compile(r"^[A-Z][a-z]+\s+[a-z]|(^|\s)([0-9]+|of|the|in|on|to|or)(\s|$)")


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


def combined_cells(cells: list[str], mark: str) -> list[str]:
    """The cells that look like several classes with `mark`, a regular expression, between them.

    `cat dog` may be two, and `hot dog` one. A cell is *joined* if the mark splits it into several
    *parts*. The signs come from how the parts recur in the column's other cells.
    """
    parts = {cell: frozenset(re.split(mark, cell)) - {""} for cell in cells}
    joined = [cell for cell in cells if len(parts[cell]) > 1 and not _GLEASON_SCORE.fullmatch(cell)]
    uses = Counter(part for found in parts.values() for part in found)
    whole, sets = set(cells), set(parts.values())
    more_sets_than_parts = len(sets) > len(uses)

    def is_combined(cell: str) -> bool:
        own = parts[cell]
        if own <= whole:  # `scab rust`, beside `scab` and `rust`
            return True
        if own & _QUALIFIERS:
            return False
        if more_sets_than_parts and any(own - {part} in sets for part in own):
            return True
        if "," in cell and "," in mark and own & whole:
            return True
        # In a name, a comma has a space after it, or an underscore that stands for one.
        return bool(re.search(r";|,[^\s_0-9]", cell)) and any(uses[part] > 1 for part in own)

    found = sharing(joined, parts.__getitem__)  # `a b` beside `b a`
    found += filter(is_combined, joined)
    # Among hundreds of names with spaces, `sea lion` beside `sea` and `lion` is chance.
    if found and 10 * len(found) >= len(joined):
        return list(dict.fromkeys(found))
    found = _with_reused_parts(joined, parts, uses, mark)
    return found if 3 * len(found) >= len(joined) else []


def _with_reused_parts(joined: list[str], parts: Parts, uses: Counter[str], mark: str) -> list[str]:
    """The weaker signs, for a column with too few cells to show the others.

    One is `cat dog` beside `dog` and `cat bird`: a part is a class alone, and a part is joined
    again elsewhere. The other is `dog bird` beside `cat dog` and `bird fish`: every part recurs,
    and one changes its place. In names, such as `golden retriever`, a word keeps its place.
    """
    linked = sum(any(uses[part] > 1 for part in own) for own in parts.values())
    # Lists draw on few classes, while each name brings a word of its own.
    few_parts = 2 * linked >= len(parts) and len(uses) <= len(parts) + 1
    if not few_parts or any(map(_NAME.search, joined)):
        return []
    joined = [cell for cell in joined if not parts[cell] & _QUALIFIERS]
    joined_uses = Counter(part for cell in joined for part in parts[cell])
    in_order = [re.split(mark, cell) for cell in joined]
    first_and_last = {own[0] for own in in_order} & {own[-1] for own in in_order}

    def has_a_sign(cell: str) -> bool:
        again = [joined_uses[part] > 1 for part in parts[cell]]
        has_lone_part = any(part in parts for part in parts[cell])
        return (has_lone_part and any(again)) or (all(again) and bool(parts[cell] & first_and_last))

    return list(filter(has_a_sign, joined))
