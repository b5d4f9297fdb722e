"""The options that would pair masks with their images, for a stop to print.

What varies in the images' paths is looked for in a few masks' paths, which gives drafts of a mask
pattern. Each draft is tried on the files, and those that pair the most images are offered.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, product, takewhile
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from pipeprep.fields.mask.findings import black_and_white, look_of, threshold_for
from pipeprep.fields.mask.pairing import ID, SEVERAL, Images, ends_of, mask_pattern
from pipeprep.fields.mask.values import read_mask, replaced
from pipeprep.fields.source import Inputs
from pipeprep.files.listing import MISSING, Listing, Samples, read_image
from pipeprep.files.patterns import Pattern, as_literal, comparable, quoted
from pipeprep.imaging.registry import image_kind, split_suffix
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, DataError, Fault, PipeprepError, of_both_kinds
from pipeprep.model.wording import counted, printable

_MASKS_DRAFTED, _MASKS_TRIED, _MASKS_READ, _MOST_OFFERS = 8, 5000, 8, 5
_WORDS = re.compile(r"\d+|[^\W\d_]+|.")
_MASK_WORD = re.compile(r"(?<![a-z])(mask|seg|segmentation|gt|label|annotation)s?(?![a-z])")
_SUFFIX = re.compile(r"{id}([-\w.]+)")
_EVERY_FILE = "**/*"
_NO_MASK = -3  # in place of a sample, for a file that does not fit


class Offer(NamedTuple):
    pattern: str  # for the images; empty to keep the job's own
    mask_pattern: str
    images: Images  # with the columns of that pattern

    def owners(self, names: list[str]) -> Array:
        """For each file: its sample, MISSING, SEVERAL or _NO_MASK."""
        matches = mask_pattern(self.mask_pattern).match(names)
        owners = np.full(len(names), _NO_MASK)
        owners[matches.fitting] = self.images.owners(matches)
        return owners


def refuse_masks_as_images(given: Inputs, samples: Samples) -> None:
    """Files such as `a_mask.png` beside `a.png`, unless the user has named each sample."""
    listing = given.listing
    if listing.tree.is_list or (samples.pattern and samples.pattern.text == _EVERY_FILE):
        return
    suspects = set(filter(_says_mask, samples.names))
    for values in samples.columns.values() if suspects else ():  # Its word may be a label.
        pairs = zip(samples.names, values, strict=True)
        suspects -= {name for name, value in pairs if _MASK_WORD.fullmatch(value.lower())}
    if not suspects:
        return
    others = samples.take([k for k, name in enumerate(samples.names) if name not in suspects])
    folders = {name.rpartition("/")[0] for name in others.names}
    masks = listing.only(lambda name: name.rpartition("/")[0] in folders and _says_mask(name))
    if not (masks.names and (offers := _best_offers(Images(others, {}), masks))):
        return
    owners = offers[0].owners(masks.names)
    found = zip(masks.names, owners.tolist(), strict=True)
    paired = sorted((name, owner) for name, owner in found if owner >= 0 and name in suspects)
    # Among many images, a few such as mustang_gt_2.jpg pair by chance.
    is_common = 10 * np.count_nonzero(owners >= 0) >= len(others.names)
    if is_common and 2 * len(paired) > len(suspects.intersection(masks.names)):
        raise DataError(
            f"{listing.tree.label} holds {counted(len(paired), 'file')} that may be masks of the "
            "images beside them, and not samples",
            [Fault(name, f"goes with {others.names[owner]}") for name, owner in paired],
            f"{_advice(offers, masks, given)}\n"
            f"If every file is a sample, give --labels or --pattern {quoted(_EVERY_FILE)}.",
            shown=3,
        )


def _says_mask(name: str) -> bool:
    return bool(_MASK_WORD.search(name.rpartition("/")[2].lower()))


def unmatched(
    given: Inputs,
    images: Images,
    files: Listing,
    current: str,
    lacking: list[str],
    spare: list[str],
) -> DataError:
    """The stop for images without a mask, and masks without an image."""
    no_mask = [Fault(name, "has no mask") for name in lacking]
    no_image = [Fault(files.tree.path_of(name), "has no image") for name in spare]
    headline = (
        f"the masks and the images do not match: {counted(len(no_mask), 'image')} without a "
        f"mask, {counted(len(no_image), 'mask')} without an image"
    )
    matched = len(images.ids) - len(lacking)
    if not (matched or spare):
        headline = f"there are no masks in {files.tree.label} that fit {mask_pattern(current)}"
    if files.tree is given.listing.tree:  # No image is its own mask.
        names = set(images.samples.names)
        files = files.only(lambda name: name not in names)
    offers = _best_offers(images, files, current)
    if not offers:
        advice = (
            "A mask is named like its image, with the same folders. For other names give "
            "--mask-pattern, as in --pattern '{n}_photo' --mask-pattern '{n}_drawn'."
        )
    elif spare and offers[0][:2] == ("", current):
        advice = f"Add the missing files, or --subset to keep the {matched:,} that match."
    else:
        advice = _advice(offers, files, given, current)
    return DataError(headline, of_both_kinds(no_mask, no_image), advice)


def _best_offers(images: Images, masks: Listing, current: str = "") -> list[Offer]:
    """All that pair equally well. The `current` mask pattern stands alone if none does better."""
    names = sorted(masks.names)[:_MASKS_TRIED]
    drafted = names[:_MASKS_DRAFTED] + names[:: 1 + len(names) // _MASKS_DRAFTED]
    offers = [Offer("", current, images)] if current else []
    for pattern, known, columns in _readings(images):
        drafts = (_draft(path, known.samples, columns) for path in drafted)
        widened = (one for draft in filter(None, drafts) for one in _widened(draft))
        offers += [Offer(pattern, text, known) for text in dict.fromkeys(widened)]
    scores = {}
    for offer in dict.fromkeys(offers):
        with suppress(PipeprepError):
            owners, text = offer.owners(names), offer.mask_pattern
            if SEVERAL not in owners and len(paired := owners[owners >= 0]):
                # Masks in other folders are more often of another kind than more parts of one.
                fit = len(np.unique(paired)), -text.count("*/"), len(paired)
                is_current = text == current and not offer.pattern
                simplicity = not offer.pattern, -text.count("{"), -text.count("*")
                scores[offer] = (*fit, is_current, *simplicity)
    best = max(scores.values(), default=None)
    return [offer for offer, score in scores.items() if score == best][:_MOST_OFFERS]


def _readings(images: Images) -> Iterator[tuple[str, Images, dict[str, list[str]]]]:
    """A --pattern, the images by it, and the columns to look for. The last names a file."""
    samples = images.samples
    paths = list(map(comparable, samples.stems))
    yield "", images, {ID: [path.rpartition("/")[2] for path in paths]}
    if samples.columns:
        yield "", images, samples.columns
    with suppress(PipeprepError):
        text = _image_pattern(paths)
        matches = Pattern(text).match([f"{path}.png" for path in paths])
        if matches.columns and len(matches.fitting) == len(paths):
            named = replace(samples, columns=matches.columns)
            yield text, Images(named, images.ids), named.columns


def _image_pattern(paths: list[str]) -> str:
    """At each level, a name for what varies between the words that all paths begin and end with."""
    parts = [path.split("/") for path in paths]
    is_even = len(set(map(len, parts))) == 1
    levels = list(map(set, zip(*parts, strict=True))) if is_even else [set(paths)]
    names = ["folder", *(f"folder{number}" for number in range(2, len(levels)))][: len(levels) - 1]
    pieces = []
    for name, level in zip([*names, "name" if is_even else "name:path"], levels, strict=True):
        start = _common_words(level)
        end = _common_words([one[len(start) :][::-1] for one in level])[::-1]
        varying = f"{{{name}}}" if len(level) > 1 else ""
        pieces.append(as_literal(start) + varying + as_literal(end))
    return "/".join(pieces)


def _common_words(texts: Collection[str]) -> str:
    """The first and the last in order begin with no more in common than all do."""
    pairs = zip(_WORDS.findall(min(texts)), _WORDS.findall(max(texts)), strict=False)
    return "".join(word for word, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _draft(name: str, samples: Samples, columns: dict[str, list[str]]) -> str | None:
    """A mask's path, with names in place of the values of the image that it has most of."""
    path = comparable(split_suffix(name)[0])
    words, draft = _WORDS.findall(path), _spaced(path)
    runs = {"".join(words[start:end]) for start, end in combinations(range(len(words) + 1), 2)}
    readings = []
    for sample, last in enumerate(list(columns.values())[-1]):
        if last in runs:
            own = {key: values[sample] for key, values in reversed(columns.items())}
            if list(own) == [ID] and ID not in samples.columns:
                own[ID] = next(filter(runs.__contains__, ends_of(samples.stems[sample])))
            readings.append({key: value for key, value in own.items() if value in runs})
    if not readings:
        return None
    for key, value in max(readings, key=lambda own: sum(map(len, own.values()))).items():
        draft = draft.replace(_spaced(value), f"\0{{{key}}}\0")
    return draft.replace("\0", "")


def _spaced(text: str) -> str:
    """With a zero at each edge of a word, so that `1` is not found in `21`."""
    return "\0".join(["", *map(as_literal, _WORDS.findall(text)), ""])


def _widened(draft: str) -> Iterator[str]:
    """The draft, and others that let its fixed folders vary, or take several masks of an image."""
    *folders, name = draft.split("/")
    any_folders = [folder if "{" in folder else "*" for folder in folders]
    names = [name, re.sub(r"\d+$", "{part:d}", name), name + "*"] if "{" in name else [name, "*"]
    return ("/".join([*way, end]) for way, end in product([folders, any_folders], names))


def _advice(offers: list[Offer], masks: Listing, given: Inputs, current: str = "") -> str:
    """A line of options for each offer, with all else that its masks are seen to need."""
    # Class numbers are low, unlike those of instances and colours.
    tried = sorted((_tried(offer, masks, given, current) for offer in offers), key=itemgetter(0))
    _, pairs, options, remarks = tried[0]
    others = [f"or:\n  {one[2]}" for one in tried[1:]]
    return "\n".join([f"To pair {pairs}, add:\n  {options}", *others, *remarks])


def _tried(
    offer: Offer, masks: Listing, given: Inputs, current: str
) -> tuple[float, str, str, list[str]]:
    """The masks' greatest value, the pairs in words, the options, and remarks on those."""
    settings, samples, owners = given.settings, offer.images.samples, offer.owners(masks.names)
    paired, options, remarks = np.flatnonzero(owners >= 0), [], []
    lacking = np.setdiff1d(list(offer.images.ids) or np.arange(len(samples.names)), owners)
    if offer.pattern:
        options.append(f"--pattern {quoted(offer.pattern)}")
    if offer.mask_pattern != current:
        options.append(f"--mask-pattern {quoted(offer.mask_pattern)}")
        if settings.mask_suffix:
            remarks.append("Leave out --mask-suffix.")
        elif suffix := _SUFFIX.fullmatch(offer.mask_pattern):
            remarks.append(f"For short, in place of that pattern, add --mask-suffix={suffix[1]}.")
    if MISSING in owners and not (given.subset or given.listing.tree.is_list):
        options.append("--subset")
        remarks.append("--subset leaves out the masks and images that have no partner.")
    elif len(lacking) and not (settings.assume_empty or given.subset):
        options.append("--assume-empty")
        remarks.append(
            f"That gives {counted(len(lacking), 'image')} an empty mask, as if there were nothing "
            "to find. If they were never annotated, give --subset in place of --assume-empty."
        )
    if _NO_MASK in owners or "*/" in offer.mask_pattern:
        remarks.append("If each file is one class, write {class} where the masks' paths differ.")
    peak, threshold, trouble = _glance(masks, paired)
    if not (settings.mask_threshold or settings.mask_colors or settings.mask_map):
        options += [f"--mask-threshold {threshold}"] if threshold else []
        remarks += [f"As for that mask, {trouble}."] if trouble else []
    example = printable(f"{samples.names[owners[paired[0]]]} with {masks.names[paired[0]]}")
    pairs = f"{counted(len(np.unique(owners[paired])), 'image')}, such as {example}"
    return peak, pairs, " ".join(options), remarks


def _glance(masks: Listing, places: Array) -> tuple[float, int | None, str]:
    """Of the largest masks: the greatest value, any threshold that they need, and any fault."""
    seen, trouble = [], ""
    largest = places[np.argsort(np.asarray(masks.sizes)[places])[-_MASKS_READ:]]
    for file in filter(None, map(masks.file, largest.tolist())):
        try:
            data = read_image(masks.tree, file)
            values = replaced(read_mask(data, as_levels=image_kind(data) == "JPEG")[0], ())
            seen.append((int(values.max()), look_of(values)))
        except BadImage as error:
            trouble = str(error)
    if not seen:
        return np.inf, None, trouble
    peaks, looks = np.array(seen).T
    return peaks.max(), threshold_for(looks, peaks) if black_and_white(looks).any() else None, ""
