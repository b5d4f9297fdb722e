"""Folder names that mean something other than a class: a split, masks, or a backup."""

import re

_SPLIT_WORD = re.compile(
    r"(?<![a-z])(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?|(dev)|(eval)(?:uation)?"
    r"|(h[eo]ld)[-_ ]?out)(?:set|data|dataset|images)?(?![a-z])"
)
_NUMBERED_SPLIT = re.compile(r"(?i)(fold|split)[-_ ]?[0-9]+")
_MASKS = re.compile(
    r"(?<![a-z])(masks?|labels?|annotations?|trimaps?|gt|ground[-_ ]?truths?|segs?"
    r"|segmentations?|mattes?)(?![a-z])"
)
_IMAGES = re.compile(r"(?i)(jpe?g|png|raw|rgb|all)?[-_ ]?(images?|imgs?)")
_COPY_ENDING = re.compile(
    r"(?i)([-_. ]+(copy( ?\(?[0-9]+\)?)?|bak|backup|old|orig)| ?\([0-9]+\)|~)$"
)
_BACKUPS = re.compile(r"(?i)_?(back[-_ ]?ups?([-_ ]?[0-9][-_0-9]*)?|recycle[-_ ]?bin|recycler)")


def _words(name: str) -> str:
    """In lower case, with a space where a capital began a word: `trainImgs` is two."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()


def split_in(name: str) -> str | None:
    """`train` for train, seg_train, trainset and TrainData; likewise val, test and so on."""
    found = _SPLIT_WORD.search(_words(name))
    return found[found.lastindex or 0] if found else None


def splits_among(folders: list[str]) -> list[str]:
    """The folders that are splits; none if they may well be classes, as bus and train are."""
    numbered = list(filter(_NUMBERED_SPLIT.fullmatch, folders))
    if len(numbered) > 1:
        return numbered
    named = [name for name in folders if split_in(name)]
    plain = [name for name in named if _SPLIT_WORD.fullmatch(name.lower())]
    kinds = len(set(map(split_in, named)))
    mostly = kinds > 1 and 2 * len(named) > len(folders)
    return named if mostly or len(plain) > 1 or plain == folders else []


def names_masks(name: str) -> bool:
    """A hint only: `gas mask` and `with_mask` are classes."""
    return _MASKS.search(_words(name)) is not None


def names_images(name: str) -> bool:
    return _IMAGES.fullmatch(name) is not None


def backups_among(folders: list[str]) -> list[str]:
    """`backup`, and `cat - Copy` or `cat_old` where there is a `cat`."""
    present = set(folders)
    return [
        name
        for name in folders
        if _BACKUPS.fullmatch(name)
        or (_COPY_ENDING.sub("", name) in present and _COPY_ENDING.search(name))
    ]
