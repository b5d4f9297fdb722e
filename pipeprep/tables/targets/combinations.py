"""Signs that cells such as `cat dog` list several classes, and are not names such as `hot dog`.

A cell is split into *parts* at a mark. It is *joined* if it has several. The signs come from how
the parts recur in the column's other cells.
"""

import re
from collections import Counter

from pipeprep.tables.spelling import sharing

SPACES = r"\s+"
Parts = dict[str, frozenset[str]]  # of each distinct cell

_GLEASON_SCORE = re.compile(r"[3-5] ?\+ ?[3-5]")  # 3+4 and 4+3 are two grades of cancer
# These words qualify another, and are never a class of their own.
_QUALIFIERS = frozenset(
    "no non not with without very slightly mildly moderately highly strongly partly mostly".split()
)
# A name shows itself by a capital at its start alone, by a number, or by a word that links others.
_NAME = re.compile(r"^[A-Z][a-z]+\s+[a-z]|(^|\s)([0-9]+|of|the|in|on|to|or)(\s|$)")


def combined_cells(cells: list[str], mark: str) -> list[str]:
    """The cells that look like several classes with `mark`, a regular expression, between them."""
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
