"""The pairs of --mask-map, each an old value and a new one."""

import re
from collections.abc import Iterable

from pipeprep.model.errors import UsageError

Pairs = tuple[tuple[int, int], ...]
_PAIR = re.compile(r"(-?[0-9]+)\s*=\s*(-?[0-9]+)")


def pairs_in(text: str) -> list[tuple[int, int]] | None:
    """The pairs of a text such as `255=1,-1=255`; None if it has anything else."""
    if _PAIR.sub("", text).replace(",", "").replace(";", "").strip():
        return None
    return [(int(old), int(new)) for old, new in _PAIR.findall(text)]


def checked_pairs(pairs: Iterable[tuple[int, int]]) -> Pairs:
    """Sorted, for --mask-map. Raises UsageError."""
    found: dict[int, int] = {}
    for old, new in pairs:
        if not 0 <= new <= 65535:
            raise UsageError(f"--mask-map {old}={new}: a new value must be from 0 to 65535")
        if found.setdefault(old, new) != new:
            raise UsageError(f"--mask-map has both {old}={found[old]} and {old}={new}")
    return tuple(sorted(found.items()))
