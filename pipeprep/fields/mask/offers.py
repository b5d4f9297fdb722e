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
from pipeprep.fields.source import Inputs, mismatch
from pipeprep.files.listing import MISSING, Listing, Samples, read_image
from pipeprep.files.patterns import Pattern, as_literal, comparable, quoted
from pipeprep.imaging.registry import image_kind, split_suffix
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, DataError, PipeprepError
from pipeprep.model.wording import counted, printable

_MASKS_DRAFTED, _MASKS_TRIED, _MASKS_READ, _MOST_OFFERS = 8, 5000, 8, 5
_WORDS = re.compile(r"\d+|[^\W\d_]+|.")
_SUFFIX = re.compile(r"{id}([-\w.]+)")
_CLASS = "{class}"
_NO_MASK = -3  # in place of a sample, for a file that does not fit


class Offer(NamedTuple):
    pattern: str  # for the images; empty to keep the job's own
    mask_pattern: str
    images: Images  # with the columns of that pattern

    def keeps(self, current: str) -> bool:
        """Whether it is what the job has already, whose mask pattern is `current`."""
        return not self.pattern and self.mask_pattern == current

    def owners(self, names: list[str]) -> Array:
        """For each file: its sample, MISSING, SEVERAL or _NO_MASK."""
        matches = mask_pattern(self.mask_pattern).match(names)
        owners = np.full(len(names), _NO_MASK)
        owners[matches.fitting] = self.images.owners(matches)
        return owners


def unmatched(
    given: Inputs,
    images: Images,
    files: Listing,
    current: str,
    spare: list[str],
    lacking: list[str],
) -> DataError:
    """The stop for images without a mask, and masks without an image."""
    paths = list(map(files.tree.path_of, spare))
    headline, faults = mismatch("the masks", "a mask", lacking, paths)
    matched = len(images.ids) - len(lacking)
    if not (matched or spare):
        headline = f"there are no masks in {files.tree.label} that fit {mask_pattern(current)}"
    if files.tree is given.listing.tree:  # No image is its own mask.
        names = set(images.samples.names)
        files = files.only(lambda name: name not in names)
    offers = best_offers(images, files, current)
    if not offers:
        advice = (
            "A mask is named like its image, with the same folders. For other names give "
            "--mask-pattern, as in --pattern '{n}_photo' --mask-pattern '{n}_drawn'."
        )
    elif spare and offers[0].keeps(current):
        advice = f"Add the missing files, or --subset to keep the {matched:,} that match."
    else:
        advice = advice_for(offers, files, given, current)
    return DataError(headline, faults, advice)


def best_offers(images: Images, masks: Listing, current: str = "") -> list[Offer]:
    """All that pair equally well, after any that takes more of the masks as planes.

    The `current` mask pattern stands alone if none pairs better.
    """
    names = sorted(masks.names)[:_MASKS_TRIED]
    drafted = names[:_MASKS_DRAFTED] + names[:: 1 + len(names) // _MASKS_DRAFTED]
    drafted += [re.sub(r"(?<!\d)0+(?=\d)", "", name) for name in drafted]
    offers = [Offer("", current, images)] if current else []
    for pattern, known, columns in _readings(images):
        drafts = (_draft(path, known.samples, columns) for path in dict.fromkeys(drafted))
        widened = (one for draft in filter(None, drafts) for one in _widened(draft))
        offers += [Offer(pattern, text, known) for text in dict.fromkeys(widened)]
    scores, planes = {}, {}
    for offer in dict.fromkeys(offers):
        with suppress(PipeprepError):
            owners, text = offer.owners(names), offer.mask_pattern
            if SEVERAL not in owners and len(paired := owners[owners >= 0]):
                # Masks in other folders are more often of another kind than more parts of one.
                fit = len(np.unique(paired)), -text.count("*/"), len(paired)
                simplicity = not offer.pattern, -text.count("{"), -text.count("*")
                if _CLASS in text and not offer.keeps(current):
                    planes[offer] = (fit[0], len(paired), *simplicity)
                else:
                    scores[offer] = (*fit, offer.keeps(current), *simplicity)
    best = [offer for offer in scores if scores[offer] == max(scores.values())][:_MOST_OFFERS]
    if best and planes and not best[0].keeps(current):
        offer = max(planes, key=planes.__getitem__)
        if planes[offer][:2] > (scores[best[0]][0], scores[best[0]][2]):
            best.insert(0, offer)
    return best


def _readings(images: Images) -> Iterator[tuple[str, Images, dict[str, list[str]]]]:
    """A --pattern, the images by it, and the columns to look for. The last names a file."""
    samples = images.samples
    paths = list(map(comparable, samples.stems))
    yield "", images, {ID: [path.rpartition("/")[2] for path in paths]}
    if samples.columns:
        yield "", images, samples.columns
    for text in dict.fromkeys(_image_pattern(paths, marks) for marks in ("/", "/_")):
        with suppress(PipeprepError):
            files = [f"{path}.png" for path in paths]
            for name, values in Pattern(text).match(files).columns.items():
                # The user's own names stay, as --group or --target may need them.
                own = next((key for key in samples.columns if samples.columns[key] == values), name)
                text = text.replace(f"{{{name}}}", f"{{{own}}}")
            matches = Pattern(text).match(files)
            if matches.columns and len(matches.fitting) == len(paths):
                named = replace(samples, columns=matches.columns)
                yield text, Images(named, images.ids), named.columns


def _image_pattern(paths: list[str], marks: str = "/") -> str:
    """Between the marks, a name for what varies between the words that all begin and end with."""
    parts = [re.split(f"(?<=[{marks}])", path) for path in paths]
    is_even = len(set(map(len, parts))) == 1
    text = ""
    for level in map(set, zip(*parts, strict=True)) if is_even else [set(paths)]:
        start = _common_words(level)
        end = _common_words([one[len(start) :][::-1] for one in level])[::-1]
        name = "folder" if end.endswith("/") else "name"
        name += str(earlier + 1) if (earlier := text.count("{" + name)) else ""
        varying = f"{{{name}{'' if is_even else ':path'}}}" if len(level) > 1 else ""
        text += as_literal(start) + varying + as_literal(end)
    return text


def pattern_without(strays: Collection[str], samples: Samples, text: str = "") -> str:
    """A --pattern, made from `text` if given, that all the samples fit and no stray. Else empty."""
    own = samples.pattern.text if samples.pattern else ""
    paths = list(map(comparable, samples.stems))
    whole, by_word = (text or own or _image_pattern(paths, marks) for marks in ("/", "/_"))
    extension = samples.names[0].removeprefix(samples.stems[0])
    numbered = (re.sub(r"{(\w+)}(?!.*{)", r"{\1:d}", one) for one in (whole, by_word))
    for one in (whole, whole + extension, *numbered):
        with suppress(PipeprepError):
            fitting = Pattern(one).match([*samples.names, *strays]).fitting
            if fitting == list(range(len(samples.names))):
                return one
    return ""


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
    # Of two that are as long, the later is likelier to name the file, and not its folder.
    readings.sort(key=lambda own: (sum(map(len, own.values())), max(map(path.rfind, own.values()))))
    for key, value in readings[-1].items():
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
    by_class = re.sub(r"(?<=}[-_. ])[^{}]+$", _CLASS, name)
    names += [by_class, re.sub(r"{(\w+)}(?=.{class})", r"{\1:d}", by_class)]
    yield from ("/".join([*way, end]) for way, end in product([folders, any_folders], names))
    if any_folders[-1:] == ["*"]:
        yield "/".join([*folders[:-1], _CLASS, name])


def advice_for(
    offers: list[Offer], masks: Listing, given: Inputs, current: str, strays: Collection[str] = ()
) -> str:
    """A line of options for each offer, with all else that its masks are seen to need."""
    each = (_options_for(offer, masks, given, current, strays) for offer in offers)
    tried = sorted(filter(None, each), key=itemgetter(0))
    _, pairs, options, remarks = tried[0]
    others = [f"or:\n  {one[2]}" for one in tried[1:]]
    return "\n".join([f"To pair {pairs}, add:\n  {options}", *others, *remarks])


def _options_for(
    offer: Offer, masks: Listing, given: Inputs, current: str, strays: Collection[str]
) -> tuple[float, str, str, list[str]] | None:
    """Its rank, the pairs in words, the options, and remarks on those. None if it cannot work."""
    settings, samples, owners = given.settings, offer.images.samples, offer.owners(masks.names)
    paired, options, remarks = np.flatnonzero(owners >= 0), [], []
    lacking = np.setdiff1d(list(offer.images.ids) or np.arange(len(samples.names)), owners)
    peak, threshold, trouble = _glance(masks, paired)
    # Class numbers are low, unlike those of instances and colours.
    rank, pattern = peak, offer.pattern
    if _CLASS in offer.mask_pattern and offer.mask_pattern != current:
        if settings.mask_colors or not (threshold or peak == 1):
            return None
        rank = 0
    text, taken = offer.mask_pattern, set()
    if masks.tree is given.listing.tree:
        taken = {masks.names[k] for k in paired}
        if split_suffix(masks.names[paired[0]])[0] == samples.stems[owners[paired[0]]]:
            text += masks.names[paired[0]].removeprefix(samples.stems[owners[paired[0]]])
    if not taken.issuperset(strays):
        pattern = pattern_without(strays, samples, pattern)
    if pattern:
        options.append(f"--pattern {quoted(pattern)}")
        if "{folder}" in pattern and getattr(settings, "folds", None):
            options += [] if getattr(settings, "group", None) else ["--group=folder"]
    if offer.mask_pattern != current:
        options.append(f"--mask-pattern {quoted(text)}")
        if settings.mask_suffix:
            remarks += [] if text.endswith(settings.mask_suffix) else ["Leave out --mask-suffix."]
        elif suffix := _SUFFIX.fullmatch(text):
            remarks.append(f"For short, in place of that pattern, add --mask-suffix={suffix[1]}.")
    if MISSING in owners and not (given.subset or given.listing.tree.is_list):
        options.append("--subset")
        remarks.append("--subset leaves out the masks and images that have no partner.")
    elif len(lacking) and not (settings.assume_empty or given.subset):
        options.append("--assume-empty")
    if not (settings.mask_threshold or settings.mask_colors or settings.mask_map):
        options += [f"--mask-threshold {threshold}"] if threshold else []
        remarks += [f"As for that mask, {trouble}."] if trouble else []
    example = printable(f"{samples.names[owners[paired[0]]]} with {masks.names[paired[0]]}")
    pairs = f"{counted(len(np.unique(owners[paired])), 'image')}, such as {example}"
    line = " ".join(options)
    if "--assume-empty" in options:  # The files cannot tell which of the two is so.
        line += (
            f"\nif there is nothing to find in the other {len(lacking):,}. If those were never "
            f"annotated, add instead:\n  {line.replace('--assume-empty', '--subset')}"
        )
    return rank, pairs, line, remarks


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
