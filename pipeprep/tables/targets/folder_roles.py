"""Folder names that mean something other than a class: a split, a patient, masks and so on."""

import re

_SPLIT_WORD = re.compile(
    r"(?<![a-z])(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?|(dev)|(eval)(?:uation)?"
    r"|(h[eo]ld)[-_ ]?out)(?:set|data|dataset|images)?(?![a-z])"
)
_NUMBERED_SPLIT = re.compile(r"(?i)(fold|split)[-_ ]?[0-9]+")
_PART = re.compile(
    r"(.*[-_ ])?(train|test|val|images?|imgs?|data|part|batch|chunk|shard|subset|archive)"
    r"([-_ ]*[0-9]+|[-_ ][a-z])"
)
_PATIENT_OR_STUDY = re.compile(
    r"(?i)(\S*[-_])?(patient|pat|subject|sub|case|study|series|scan|exam)[-_ ]?(id)?[-_ ]?[0-9]+"
    r"|[0-9]+(\.[0-9]+){4,}"  # a DICOM UID
)
# Grades and stages are numbered too, but there are few of them, and their numbers are short.
_MOST_GRADES, _LONG_NUMBER = 7, re.compile("[0-9]{3}")
_MASKS = re.compile(
    r"(?<![a-z])(masks?|labels?|annotations?|trimaps?|gt|ground[-_ ]?truths?|segs?"
    r"|segmentations?|mattes?)(?![a-z])"
)
# These also end the names of things: `gas mask`, `Audi GT`, `wine label`.
_EVERYDAY_WORDS = ("mask", "label", "gt", "matte")
_IMAGES = re.compile(r"(?i)(jpe?g|png|raw|rgb|all)?[-_ ]?(images?|imgs?)")
_COPY_MARK = re.compile(
    r"(?i)^(copy( \([0-9]+\))?|backup)[-_ ]of[-_ ]"
    r"|([-_. ]+((copy|[ck]opie|c[oó]pia)( ?\(?[0-9]+\)?)?|bak|backup|old|orig)| ?\([0-9]+\)|~)$"
)
_LEFTOVERS = re.compile(
    r"(?i)(new|untitled) folder[ (0-9)]*|te?mp|thumbnails|unlabell?ed|unsorted"
    r"|test(ing)?|val(idation)?|pred(ict(ions?)?)?"
)
_BACKUPS = re.compile(r"(?i)_?(back[-_ ]?ups?([-_ ]?[0-9][-_0-9]*)?|recycle[-_ ]?bin|recycler)")


def words_of(name: str) -> str:
    """In lower case, with a space where a capital began a word: `trainImgs` is two."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()


def split_in(name: str) -> str | None:
    """`train` for train, seg_train, trainset and TrainData; likewise val, test and so on."""
    found = _SPLIT_WORD.search(words_of(name))
    return found[found.lastindex or 0] if found else None


def is_split(name: str) -> bool:
    """Whether the name is a split's and no more: `train`, but not `bullet train`."""
    return _SPLIT_WORD.fullmatch(name.lower()) is not None


def splits_among(folders: list[str]) -> list[str]:
    """The folders that are splits; none if they may well be classes, as bus and train are."""
    numbered = list(filter(_NUMBERED_SPLIT.fullmatch, folders))
    if len(numbered) > 1:
        return numbered
    named = [name for name in folders if split_in(name)]
    plain = list(filter(is_split, named))
    kinds = len(set(map(split_in, named)))
    mostly = kinds > 1 and 2 * len(named) > len(folders)
    return named if mostly or len(plain) > 1 or plain == folders else []


def parts_among(folders: list[str]) -> list[str]:
    """`images_001` and `images_002`, or `trainA` and `trainB`: pieces of one set."""
    parts = [name for name in folders if _PART.fullmatch(words_of(name))]
    return parts if len(parts) > 1 else []


def patients_among(folders: list[str], hold_dicom: bool) -> list[str]:
    """`patient_07` or `study2`. DICOM is nearly always filed so, and there `p7` or `10006` too."""
    if hold_dicom and all(re.search("[0-9]", name) for name in folders):
        has_long_numbers = all(map(_LONG_NUMBER.search, folders))
        if has_long_numbers or len(folders) > _MOST_GRADES:
            return folders
    named = list(filter(_PATIENT_OR_STUDY.fullmatch, folders))
    return named if 2 * len(named) > len(folders) else []


def names_annotations(name: str) -> bool:
    """A hint only: `gas mask` and `with_mask` are classes."""
    return _MASKS.search(words_of(name)) is not None


def may_name_a_thing(name: str, beside: str) -> bool:
    """`Audi GT` beside `BMW`; but not `gt`, `train_gt`, or `cell_gt` beside `cell` or `imgs`."""
    words = re.findall("[a-z]+", words_of(name))
    return (
        len(words) > 1
        and all(word in _EVERYDAY_WORDS for word in _MASKS.findall(words_of(name)))
        and not (split_in(name) or name.startswith(beside) or _IMAGES.search(beside))
    )


def names_images(name: str) -> bool:
    return _IMAGES.fullmatch(name) is not None


def leftovers_among(folders: list[str]) -> list[str]:
    """`backup`, `New folder` or `test`, and `Copy of cat` or `cat_old` where there is a `cat`."""
    present = set(folders)
    return [
        name
        for name in folders
        if _BACKUPS.fullmatch(name)
        or _LEFTOVERS.fullmatch(name)
        or (_COPY_MARK.sub("", name) in present and _COPY_MARK.search(name))
    ]
