"""*Strays* are masks, or other drawings, that lie beside their images and would become samples.

They have a word in their names that the images lack, which may be the extension, and they look
drawn where the images do not. Without a stop, a model would be trained on them.
"""

import re
from collections import Counter
from functools import cache, partial
from itertools import islice
from random import Random
from statistics import median
from string import digits

import numpy as np

from pipeprep.fields.mask.choosing import masks_for
from pipeprep.fields.mask.from_files import MaskFiles
from pipeprep.fields.mask.offers import advice_for, best_offers, pattern_without
from pipeprep.fields.mask.pairing import Images
from pipeprep.fields.mask.values import read_mask
from pipeprep.fields.source import Inputs
from pipeprep.files.listing import Listing, Samples, read_image
from pipeprep.files.patterns import quoted
from pipeprep.model.errors import DataError, Fault, PipeprepError
from pipeprep.model.wording import counted
from pipeprep.tables.targets.folder_roles import names_annotations

_NAMES_SAMPLED, _WORDS_TRIED, _FILES_READ = 300, 8, 3
_LARGEST_READ = (8192, 8192)
_EVERY_FILE = "**/*"
_NUMBERS = re.compile("[0-9]+")
_PHOTO, _BLANK, _AREAS, _AREAS_ON_BLACK = range(4)  # each more like a mask than the one before


def refuse_strays(given: Inputs, samples: Samples) -> None:
    listing, settings = given.listing, given.settings
    if listing.tree.is_list or (samples.pattern and samples.pattern.text == _EVERY_FILE):
        return
    if not (words := _words_of_drawings(listing, samples)):
        return
    strays = {name for name in samples.names if words & _words_in(name)}
    if not (source := masks_for(given)):  # A folder of its own may be a class.
        folders = {_place(name)[0] for name in samples.names if name not in strays}
        strays = {name for name in strays if _place(name)[0] in folders}
    others = samples.take([k for k, name in enumerate(samples.names) if name not in strays])
    if not (strays and others.names):
        return
    images, names = Images(others, {}), set(others.names)
    beside = listing.only(lambda name: name not in names)
    # Among many images, a few such as mustang_gt_2.jpg pair by chance.
    pairs = _pairs(images, beside.only(strays.__contains__))
    least = 0.1 if source or any(map(names_annotations, words)) else 0.5  # Looks alone say less.
    if len(pairs) < max(least * len(others.names), len(strays) / 4):
        return
    masks, current = beside, ""
    if isinstance(source, MaskFiles):
        current = source.folder.pattern.text
        masks = beside if source.folder.is_source else given.list_folder(source.folder.location)
    offers = best_offers(images, masks, current) if current or not source else []
    # They are left out for having no masks, which is right unless they are parts of the masks.
    are_parts = masks is beside and offers and offers[0].mask_pattern.lower() != current.lower()
    if source and (given.subset or settings.skip_bad) and not (are_parts or settings.assume_empty):
        return
    advice = [advice_for(offers, masks, given, current, strays)] if offers else []
    if not current and (pattern := pattern_without(strays, others)):
        advice.append(f"To leave them out, add:\n  --pattern {quoted(pattern)}")
    raise DataError(
        f"{listing.tree.label} holds {counted(len(strays), 'file')} that may be masks of the "
        "images beside them, and not samples",
        [Fault(name, f"goes with {others.names[owner]}") for name, owner in pairs],
        "\n".join([*advice, f"If every file is a sample, give --pattern {quoted(_EVERY_FILE)}."]),
        shown=3,
    )


def _pairs(images: Images, strays: Listing) -> list[tuple[str, int]]:
    """Those whose names go with an image's, each with that image."""
    if not (offers := best_offers(images, strays)):
        return []
    owners = zip(strays.names, offers[0].owners(strays.names).tolist(), strict=True)
    return sorted((name, owner) for name, owner in owners if owner >= 0)


def _words_of_drawings(listing: Listing, samples: Samples) -> set[str]:
    """Those that say so, and those whose files look more drawn than their namesakes without it."""
    chosen = Random(0).sample(range(len(samples.names)), min(len(samples.names), _NAMES_SAMPLED))
    uses = Counter(word for k in chosen for word in sorted(_words_in(samples.names[k])))
    labels = {values[k] for values in samples.columns.values() for k in chosen}
    words = [word for word, n in uses.most_common() if n < len(chosen) and word not in labels]
    found = set(filter(names_annotations, words))
    if not (common := [word for word in words if uses[word] > max(1, len(chosen) / 20)]):
        return found
    places, names = {_place(samples.names[k]) for k in chosen}, set(samples.names)
    near = listing.only(lambda name: name in names and _place(name) in places)
    # The largest files come first, as the smallest may be blank.
    files = [(k, _words_in(near.names[k]), _place(near.names[k])) for k in range(len(near.names))]
    files.sort(key=lambda file: -near.sizes[file[0]])
    how_drawn = cache(partial(_how_drawn, near))
    for word in common[:_WORDS_TRIED]:
        own = {k: place for k, its_words, place in files if word in its_words}
        if any(near.names[k].lower().endswith((".jpg", ".jpeg")) for k in own):
            continue  # Drawings are seldom saved so, and cat.1.jpg beside dog.1.jpg go unread.
        shared = set(own.values())
        if partners := [k for k, _, place in files if k not in own and place in shared]:
            drawn = median(map(how_drawn, islice(own, _FILES_READ)))
            if drawn > _BLANK and drawn > max(map(how_drawn, partners[:_FILES_READ])):
                found.add(word)
    return found


def _words_in(path: str) -> set[str]:
    return {word.strip(digits) for word in re.split(r"[\W_]", path.rpartition("/")[2])} - {""}


def _place(path: str) -> tuple[str, str]:
    """What an image surely shares with a mask beside it: its folder, and its longest number.

    A folder that has that number too is the image's own, and stands for any folders inside it.
    """
    *folders, name = path.split("/")
    number = max(_NUMBERS.findall(name), key=len, default="")
    own = (k + 1 for k, folder in enumerate(folders) if number in _NUMBERS.findall(folder))
    return "/".join(folders[: next(own, None)]), number


def _how_drawn(listing: Listing, index: int) -> int:
    try:
        file = listing.file(index)
        data = read_image(listing.tree, file) if file else b""
        values = read_mask(data, as_levels=True, size=_LARGEST_READ)[0]
    except PipeprepError:  # If that matters, the job itself reports it.
        return _PHOTO
    if 5 * np.count_nonzero(values[:, 1:] != values[:, :-1]) > values.size:
        return _PHOTO
    if values.min() == values.max():
        return _BLANK
    return _AREAS_ON_BLACK if values.min() < 8 else _AREAS
