"""Which files are masks, and which image each belongs to.

A mask is a file that fits the mask pattern. It belongs to the image that has the same values for
the names that both patterns use. Every image has an `{id}`.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import compress
from typing import NamedTuple

import numpy as np

from pipeprep.files.in_memory import InMemory
from pipeprep.files.listing import MISSING, Listing, Samples
from pipeprep.files.locations import relative_location
from pipeprep.files.names import from_system, to_system
from pipeprep.files.paths import Paths
from pipeprep.files.patterns import Matches, Pattern, as_literal, comparable
from pipeprep.files.tree import File
from pipeprep.imaging.registry import IMAGE_SUFFIXES, split_suffix
from pipeprep.model import limits
from pipeprep.model.arrays import Array
from pipeprep.model.errors import DataError, Fault, UsageError
from pipeprep.model.wording import counted, listed
from pipeprep.tables.targets.folder_roles import names_a_set, names_annotations, split_in, words_of

ID, CLASS = "id", "class"
SEVERAL = -2  # in place of a sample
# The ways to write an image's {id}, in the order in which they are tried.
_SPELLINGS = ("column", "stem", "name", "id", "end", "loose")


def mask_pattern(text: str) -> Pattern:
    """`{id}` crosses folders, unless the pattern has `**` for those."""
    return Pattern(text, "--mask-pattern", paths=() if "**" in text else (ID,))


class Images:
    """The samples, to be looked up by what a mask's path says."""

    def __init__(self, samples: Samples, ids: dict[int, str], source: str = "") -> None:
        """`ids` are by sample. A mask's path may begin with the name of the `source`."""
        self.samples, self.ids = samples, ids
        self._top = source and os.path.basename(os.path.abspath(source))
        self._indexes: dict[tuple[object, ...], dict[str, int]] = {}

    def owners(self, masks: Matches) -> Array:
        """For each mask that fits: its sample, MISSING or SEVERAL."""
        found = np.full(len(masks.fitting), MISSING)
        shared = [name for name in masks.columns if name != ID and name in self.samples.columns]
        has_id = ID in masks.columns
        parts = [masks.columns[name] for name in [ID] * has_id + shared]
        for spelling in _SPELLINGS if has_id else ["column", "loose"] * bool(shared):
            if not (left := found == MISSING).any():
                break
            index = self._index(spelling, has_id, shared)
            keys = _keys([compress(part, left) for part in parts], spelling)
            now = np.array([index.get(key, MISSING) for key in keys])
            # An image that has masks by a fuller name takes no more.
            found[left] = np.where(np.isin(now, found[found >= 0]), MISSING, now)
        return found

    def _index(self, spelling: str, has_id: bool, shared: list[str]) -> dict[str, int]:
        if (spelling, has_id, *shared) not in self._indexes:
            samples, ids = self._spelled(spelling if has_id else "stem")
            parts = [[self.samples.columns[name][k] for k in samples] for name in shared]
            parts[:0] = [list(map(comparable, ids))] if has_id else []
            index = self._indexes[spelling, has_id, *shared] = {}
            for sample, key in zip(samples, _keys(parts, spelling), strict=True):
                index[key] = sample if index.get(key, sample) == sample else SEVERAL
        return self._indexes[spelling, has_id, *shared]

    def _spelled(self, spelling: str) -> tuple[Sequence[int], Sequence[str]]:
        """Some samples, and the id of each."""
        samples = self.samples
        if spelling == "id":
            return list(self.ids), list(self.ids.values())
        if spelling in ("end", "loose"):  # An image's path may begin with folders that masks lack.
            top = f"{self._top}/" if spelling == "loose" else ""
            ends = [(k, end) for k, stem in enumerate(samples.stems) for end in ends_of(top + stem)]
            return [sample for sample, _ in ends], [end for _, end in ends]
        ids = {"column": samples.columns.get(ID, []), "name": samples.names}.get(
            spelling, samples.stems
        )
        return range(len(ids)), ids


def _keys(parts: Sequence[Iterable[str]], spelling: str) -> Iterator[str]:
    loosened = (map(_loosely, part) if spelling == "loose" else part for part in parts)
    return map("\0".join, zip(*loosened, strict=True))


def _loosely(path: str) -> str:
    """So that `case2/masks/007` is `case2/images/7`, but never `case3/images/7`."""
    folders, _, name = path.rpartition("/")
    return _telling_words(folders) + (name.lstrip("0") if name.isdigit() else name)


@lru_cache(maxsize=4096)
def _telling_words(folders: str) -> str:
    """Without those that only say whether the files are images or masks."""
    words = filter(None, re.split("[-_ /]", words_of(folders)))
    return "".join(
        f"{word}/"
        for word in words
        if split_in(word) or not (names_a_set(word) or names_annotations(word))
    )


def ends_of(path: str) -> list[str]:
    """The path, and what is left as it loses one folder after another."""
    path = comparable(path)
    return [path.split("/", cut)[-1] for cut in range(path.count("/") + 1)]


class Found(NamedTuple):
    masks: Listing
    owners: Array  # for each mask, its sample or MISSING
    planes: list[str]  # for each mask, its {class}; empty without that
    spare: list[str]  # the masks without an image


@dataclass(frozen=True)
class MaskFolder:
    location: str
    source: str
    suffix: str = ""
    written: str | None = None  # as --mask-pattern, in place of a suffix

    @cached_property
    def pattern(self) -> Pattern:
        return mask_pattern(self.written or "{id}" + as_literal(self.suffix))

    @cached_property
    def way_from_source(self) -> str | None:
        return relative_location(self.location, self.source)

    @property
    def is_source(self) -> bool:
        return self.way_from_source == "."

    def _match(self, names: list[str]) -> Matches:
        """Unlike a pattern, a suffix may be in any letter case."""
        if self.suffix and not self.written:
            ending = re.compile(re.escape(self.suffix) + r"(?=(\.\w+)?$)", re.IGNORECASE)
            names = [ending.sub(lambda _: self.suffix, name) for name in names]
        return self.pattern.match(names)

    def images_among(self, listing: Listing) -> Listing:
        if self.is_source:
            masks = self._match(listing.names).fitting
            if masks and len(masks) == len(listing.names):
                raise UsageError(
                    f"every file in {listing.tree.label} fits {self.pattern}, so none is an image",
                    advice="Name the masks' own folder with --masks, or say how their paths "
                    "differ, as in --mask-suffix _mask, --mask-suffix .png or\n"
                    "--pattern '{case}/images/{n}' --mask-pattern '{case}/masks/{n}'.",
                )
            return listing.take(np.setdiff1d(np.arange(len(listing.names)), masks).tolist())
        if inside := _as_prefix(self.way_from_source):
            return listing.only(lambda name: not name.startswith(inside))
        return listing

    def files(self, source: Listing, list_folder: Callable[[str], Listing]) -> Listing:
        """Those that the pattern is tried on. `source` is the whole of the source's listing."""
        if self.is_source:
            return self._beside(source.names) if source.tree.is_list else source
        listing = list_folder(self.location)
        # The source may lie inside the masks' folder.
        if images := _as_prefix(relative_location(self.source, self.location)):
            return listing.only(lambda name: not name.startswith(images))
        return listing

    def _beside(self, paths: list[str]) -> Listing:
        """A source of single paths lists no masks, so they are looked for in the same folders."""
        names = []
        for folder in {path.removesuffix(os.path.basename(path)) for path in paths}:
            with suppress(OSError):  # Its images will be reported.
                found = os.listdir(os.path.expanduser(to_system(folder)) or ".")
                names += [folder + from_system(name) for name in found]
        names = sorted(name for name in names if split_suffix(name)[1] in IMAGE_SUFFIXES)
        masks = [names[k] for k in self._match(names).fitting]
        return Listing.of_every_file(Paths(masks, os.getcwd()))

    def pair(self, files: Listing, images: Images, source: Listing) -> Found:
        matches = self._match(files.names)
        masks, owners = files.take(matches.fitting), images.owners(matches)
        if len(shared := np.flatnonzero(owners == SEVERAL)):
            raise DataError(
                f"with {self.pattern}, {counted(len(shared), 'mask')} would have several images",
                [Fault(masks.tree.path_of(masks.names[k]), "fits several images") for k in shared],
                "Take a narrower source, or name more of the path in both patterns, as in "
                "--pattern '{case}/{slice}' --mask-pattern '{case}/{slice}_mask'.",
            )
        if doubts := versions(masks.names, matches, owners, images.samples):
            raise DataError(
                f"the masks of {counted(len(doubts), 'image')} cannot be told by name",
                doubts,
                "Name a narrower folder with --masks, give the masks' whole ending as "
                "--mask-suffix (such as _mask.png), or rename the files.",
            )
        # A list of paths may name only some of the images.
        is_spare = (owners == MISSING) & (not source.tree.is_list)
        if images.samples.unfit and is_spare.any():  # The masks of those are left out with them.
            is_spare &= Images(images.samples.passed_over(), {}).owners(matches) == MISSING
        spare = sorted(compress(masks.names, is_spare))
        return Found(_read_ahead(masks), owners, matches.columns.get(CLASS, []), spare)


def versions(names: list[str], matches: Matches, owners: Array, samples: Samples) -> list[Fault]:
    """Masks of one image that differ only in extension, or in {id}, are rivals and not parts."""
    uses = np.bincount(owners[owners >= 0], minlength=len(samples.names))
    several: dict[int, list[int]] = {}
    for place in np.flatnonzero((owners >= 0) & (uses[owners.clip(0)] > 1)).tolist():
        several.setdefault(owners[place], []).append(place)
    ids, faults = matches.columns.get(ID), []
    for sample, places in several.items():
        stems = {split_suffix(names[k])[0] for k in places}
        if len(stems) < len(places) or (ids and len({ids[k] for k in places}) > 1):
            rivals = listed(sorted(names[k] for k in places), 4)
            faults.append(Fault(samples.names[sample], f"could have any of {rivals}"))
    return faults


def _read_ahead(masks: Listing) -> Listing:
    """Masks are wanted in the order of their images, and a compressed tar cannot go back."""
    if not masks.tree.is_one_stream:
        return masks
    contents: list[bytes | OSError] = [b""] * len(masks.names)
    for index in sorted(range(len(contents)), key=lambda index: masks.places[index][0]):
        file = File(masks.names[index], masks.sizes[index], masks.places[index])
        try:
            if file.size <= limits.IMAGE_FILE_BYTES:
                contents[index] = masks.tree.read(file)
        except OSError as error:
            contents[index] = error
    return replace(masks, tree=InMemory(masks.tree.label), places=contents)


def _as_prefix(way: str | None) -> str | None:
    """How the names in a folder begin, given the way to it; None if that way leads outside."""
    if way is None or way.split("/")[0] == "..":
        return None
    return from_system(way) + "/"
