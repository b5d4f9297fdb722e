"""Folder names that mean something other than a class. `words` has the words."""

import re
from enum import Enum

from pipeprep.imaging.registry import IMAGE_SUFFIXES
from pipeprep.tables import words

# Grades and stages are numbered too, but there are few of them, and their numbers are short.
_MOST_GRADES, _LONG_NUMBER = 7, re.compile("[0-9]{3}")
_MOST_BESIDE_IMAGES = 5


class Role(Enum):
    SPLITS = "splits"
    PATIENTS = "what may be patients or studies"
    IMAGES = "what may be images and their masks"
    PARTS = "what may be parts of one set"
    LEFTOVERS = "what may be a backup, a split or a leftover"


def role_of(folders: list[str], hold_dicom: bool) -> tuple[Role | None, list[str]]:
    """What some folders of one level are named as, if not as classes, and which those are."""
    parts = [name for name in folders if words.PART.fullmatch(words_of(name))]
    found = {
        Role.SPLITS: splits_among(folders),
        Role.PATIENTS: patients_among(folders, hold_dicom),
        Role.IMAGES: _images_among(folders),
        Role.PARTS: parts if len(parts) > 1 else [],
        Role.LEFTOVERS: _leftovers_among(folders),
    }
    return next(((role, names) for role, names in found.items() if names), (None, []))


def words_of(name: str) -> str:
    """In lower case, with a space where a capital began a word: `trainImgs` is two."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()


def split_in(name: str) -> str | None:
    """`train` for train, seg_train, trainset and TrainData; likewise val, test and so on."""
    found = words.SPLIT.search(words_of(name))
    return found[found.lastindex or 0] if found else None


def splits_among(folders: list[str]) -> list[str]:
    """The folders that are splits; none if they may well be classes, as bus and train are."""
    numbered = list(filter(words.NUMBERED_SPLIT.fullmatch, folders))
    if len(numbered) > 1:
        return numbered
    named = [name for name in folders if split_in(name)]
    plain = [name for name in named if words.SPLIT.fullmatch(name.lower())]
    mostly = len(set(map(split_in, named))) > 1 and 2 * len(named) > len(folders)
    # As `train` and `test` do, or `box_train` and `box_test`.
    differ_only_so = len({words.SPLIT.sub("", words_of(name)) for name in named}) < len(named)
    return named if mostly or differ_only_so or len(plain) > 1 or plain == folders else []


def patients_among(folders: list[str], hold_dicom: bool) -> list[str]:
    """`patient_07` or `study2`. DICOM is nearly always filed so, and there `p7` or `10006` too."""
    if hold_dicom and all(re.search("[0-9]", name) for name in folders):
        has_long_numbers = all(map(_LONG_NUMBER.search, folders))
        if has_long_numbers or len(folders) > _MOST_GRADES:
            return folders
    named = list(filter(words.PATIENT.fullmatch, folders))
    return named if 2 * len(named) > len(folders) else []


def names_annotations(name: str) -> bool:
    """A hint only: `gas mask` and `with_mask` are classes."""
    return words.ANNOTATIONS.search(words_of(name)) is not None


def names_a_set(name: str) -> bool:
    """`img_align_celeba`, `jpg` or `val2017`. Alone, such a folder is no class."""
    return any(
        words.SPLIT.fullmatch(word) or words.IMAGES.fullmatch(word) or f".{word}" in IMAGE_SUFFIXES
        for word in re.findall("[a-z]+", words_of(name))
    )


def names_annotations_of(name: str, other: str) -> bool:
    """`ground_truth` beside any folder, or `cells_gt` beside `cells` or `cells_img`."""
    rest = words.ANNOTATIONS.sub("", words_of(name)).strip("-_ ")
    others_rest = words.IMAGES.sub("", words_of(other)).strip("-_ ")
    # Beside `no_mask` or `unmasked`, `mask` is a class.
    return names_annotations(name) and rest in ("", others_rest) and "mask" not in other.lower()


def _images_among(folders: list[str]) -> list[str]:
    """`images` beside other folders. But `image` is a class beside `table` and `text`."""
    if not 1 < len(folders) <= 1 + _MOST_BESIDE_IMAGES:
        return []
    may_be_a_class = len(folders) > 2 and not any(map(names_annotations, folders))
    images = filter(words.IMAGES.fullmatch, folders)
    return [name for name in images if not (may_be_a_class and name.lower() == "image")]


def _leftovers_among(folders: list[str]) -> list[str]:
    """`backup`, `New folder` or `test`, and `Copy of cat` or `cat_old` where there is a `cat`."""
    present = set(folders)
    return [
        name
        for name in folders
        if words.LEFTOVER.fullmatch(name)
        or (words.COPY_MARK.sub("", name) in present and words.COPY_MARK.search(name))
    ]
