"""Folders that hold the same samples twice: images and masks, or inputs and targets.

Such folders repeat their file names. But so do classes, where each numbers its images from 0. So
equal names count only if the folders' own names say that they are a pair, or if the files have
names that no counter would give.
"""

import re
from itertools import combinations

from pipeprep.tables.targets.folder_roles import (
    may_name_a_thing,
    names_annotations,
    names_images,
    words_of,
)

Files = dict[str, set[str]]  # for each top folder, the ids in it, without the folder's name
Pairs = list[tuple[str, str]]
MOST_PAIRED_FOLDERS = 6

_COUNTED = re.compile(r"(?i)(im|img|image|pic|photo)?[-_ (]*[0-9]+\)?")
_NO_MASK = re.compile(r"(?i)(no|non|not|un|without)[-_ ]?(wearing[-_ ]?)?mask")

# The two sides of a pair. These words seldom name classes,
_INPUTS = set("input inputs lr lq lowres".split())
_TARGETS = set("target targets output outputs hr hq highres".split())
# and these often do.
_MAYBE_INPUTS = _INPUTS | set(
    "x source src left low before pre raw gray grey sketch edges noise noisy blur blurry blurred "
    "haze hazy rain rainy degraded corrupted compressed masked".split()
)
_MAYBE_TARGETS = _TARGETS | set(
    "y tgt right high full after post color colour photo clean cleaned clear sharp denoised norain "
    "original orig reference ref enhanced restored".split()
)
# The words that leave a folder's side as it is, as in train_x or low_res_images.
_NEUTRAL = set(
    "train training val valid validation test testing data set image images img imgs frames "
    "patches res resolution light dose".split()
)
_SIDE_WORDS = "|".join(sorted(_MAYBE_INPUTS | _MAYBE_TARGETS | {"in", "out", "gt"}))
# What a file's name may add for its side: 7_noisy and 7_clean, or 0001x4 and 0001.
_SIDE_MARK = re.compile(rf"(?<![a-z])(x[2-8]$|({_SIDE_WORDS})(?![a-z]))|[-_. ]")
_SMALL_NUMBER = re.compile(r"(?<![0-9])0*[0-9]{1,5}(?![0-9])")
_FEWEST_OWN_NAMES = 8


def images_and_masks(files: Files) -> tuple[str, list[str]] | None:
    """A folder that seems to hold images, and those beside it that seem to hold their masks."""
    names = list(files)
    masks = [] if any(map(_NO_MASK.search, names)) else list(filter(names_annotations, names))
    images = list(filter(names_images, names))

    def go_together(name: str, other: str, may_be_classes: bool) -> bool:
        by_chance = may_be_classes and all(map(_COUNTED.fullmatch, files[other]))
        return name != other and not by_chance and _are_named_after(files[other], files[name])

    # `image` may be one class of several, as it is beside `table` and `text`.
    is_a_class = [name.lower() for name in images] == ["image"] and len(names) > 2 and not masks
    if is_a_class and not any(go_together(images[0], name, may_be_classes=True) for name in names):
        return None
    images = images or [
        name
        for name in names
        if name not in masks
        and any(go_together(name, mask, may_name_a_thing(mask, name)) for mask in masks)
    ]
    if not images:
        return None
    return images[0], masks or [name for name in names if name not in images] or images[1:]


def _are_named_after(masks: set[str], images: set[str]) -> bool:
    """Whether most masks are named after an image, with or without an ending such as _mask."""
    paired = sum(mask in images or re.sub(r"[-_.][^-_.]*$", "", mask) in images for mask in masks)
    return 2 * paired > len(masks)


def versions_among(files: Files) -> tuple[str, str, Pairs] | None:
    """Two folders that seem to hold versions of the same images, and the files that pair up."""
    words = {name: set(re.findall("[a-z]+", words_of(name))) for name in files}
    all_are_sides = _are_sides(list(words.values()))
    for one, other in combinations(files, 2):
        smaller, larger = sorted([len(files[one]), len(files[other])])
        if _are_input_and_target(words[one], words[other]):
            pairs = _pairs(files[one], files[other])
            if 2 * len(pairs) > smaller:
                return one, other, pairs
        # Other folders may well be classes, so nearly every file must have a partner.
        elif smaller >= 0.9 * larger:
            if all_are_sides:
                pairs = _pairs(files[one], files[other])
            else:
                pairs = _shared_own_names(files[one], files[other]) if len(files) <= 3 else []
            if len(pairs) >= 0.9 * larger:
                return one, other, pairs
    return None


def _are_input_and_target(one: set[str], other: set[str]) -> bool:
    """For the words of two folders' names: `input` and `target`, or `DIV2K_LR` and `DIV2K_HR`."""
    one, other = one - other, other - one
    return bool((one & _INPUTS and other & _TARGETS) or (other & _INPUTS and one & _TARGETS))


def _are_sides(folders: list[set[str]]) -> bool:
    """`noisy` and `clean`, or `train` and `train_cleaned`; but not `low`, `medium` and `high`."""
    if len(folders) == 2 and all(folders):
        shorter, longer = sorted(folders, key=len)
        if shorter <= _NEUTRAL and len(longer - _NEUTRAL) == 1:
            return longer - _NEUTRAL <= _MAYBE_INPUTS | _MAYBE_TARGETS
    telling = [words - _NEUTRAL for words in folders]
    inputs = sum(bool(words) and words <= _MAYBE_INPUTS for words in telling)
    targets = sum(bool(words) and words <= _MAYBE_TARGETS for words in telling)
    return inputs > 0 and targets > 0 and inputs + targets == len(folders)


def _pairs(ones: set[str], others: set[str]) -> Pairs:
    """The files whose names are equal but for sub-folders and marks of their side."""

    def key(name: str) -> str:
        return _SIDE_MARK.sub("", name.rpartition("/")[2].lower())

    partners = {key(name): name for name in sorted(others, reverse=True)}
    return [
        (name, name if name in others else partners[key(name)])
        for name in sorted(ones)
        if key(name) in partners
    ]


def _shared_own_names(ones: set[str], others: set[str]) -> Pairs:
    """The names that both have, unless they differ from each other only as counters do."""
    shared = ones & others
    patterns = {_SMALL_NUMBER.sub("", name.rpartition("/")[2]) for name in shared}
    own = [pattern for pattern in patterns if len(pattern) > 1]  # A letter may be a counter too.
    if len(own) < max(_FEWEST_OWN_NAMES, len(shared) / 2):
        return []
    return [(name, name) for name in sorted(shared)]
