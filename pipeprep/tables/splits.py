"""Folder names that mean a split of a dataset rather than a class."""

import re

_SPLIT_WORD = re.compile(
    r"(?<![a-z])(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?|(dev))(?![a-z])"
)


def split_in(name: str) -> str | None:
    """`train` for train, seg_train and train_images; likewise val, test and dev."""
    found = _SPLIT_WORD.search(name.lower())
    return found[found.lastindex or 0] if found else None


def splits_among(folders: list[str]) -> list[str]:
    """The folders that are splits; none if they may well be classes, as bus and train are."""
    named = [name for name in folders if split_in(name)]
    plain = [name for name in named if _SPLIT_WORD.fullmatch(name.lower())]
    kinds = len(set(map(split_in, named)))
    mostly = kinds > 1 and 2 * len(named) > len(folders)
    return named if mostly or len(plain) > 1 or plain == folders else []
