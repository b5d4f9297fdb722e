"""Which files are masks, and which image each belongs to.

A mask's *key* is its name less its extension and --mask-suffix. It belongs to the image whose path
in the source or whose id is that key; failing those, to the one whose path ends as the key does.
"""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from pipeprep.files.listing import MISSING, Listing, Samples
from pipeprep.files.locations import relative_location
from pipeprep.files.names import from_system, to_system
from pipeprep.files.paths import Paths
from pipeprep.imaging.registry import IMAGE_SUFFIXES, split_suffix
from pipeprep.model.arrays import Array
from pipeprep.model.errors import DataError, Fault, of_both_kinds
from pipeprep.model.wording import counted, listed, printable
from pipeprep.tables.spelling import composed
from pipeprep.tables.targets.folder_roles import names_annotations, names_images, words_of


@dataclass(frozen=True)
class MaskFolder:
    location: str
    source: str
    suffix: str = ""

    @cached_property
    def way_from_source(self) -> str | None:
        return relative_location(self.location, self.source)

    @property
    def is_source(self) -> bool:
        return self.way_from_source == "."

    def key_of(self, name: str) -> str | None:
        """None for a file without the suffix, which may include the extension."""
        for spelling in (split_suffix(name)[0], name):
            if spelling.lower().endswith(self.suffix.lower()):
                return spelling[: len(spelling) - len(self.suffix)]
        return None

    def images_among(self, listing: Listing) -> Listing:
        if self.is_source:
            return listing.only(lambda name: self.key_of(name) is None)
        if inside := _as_prefix(self.way_from_source):
            return listing.only(lambda name: not name.startswith(inside))
        return listing

    def masks(self, source: Listing, list_folder: Callable[[str], Listing]) -> Listing:
        """Every mask. `source` is the listing of the source, masks included."""
        if not self.is_source:
            listing = list_folder(self.location)
        elif source.tree.is_list:
            listing = self._beside(source.names)
        else:
            listing = source
        # The source may lie inside the masks' folder.
        images = _as_prefix(relative_location(self.source, self.location)) or ()
        return listing.only(
            lambda name: not name.startswith(images) and self.key_of(name) is not None
        )

    def _beside(self, paths: list[str]) -> Listing:
        """A source of single paths lists no masks, so they are looked for in the same folders."""
        stems, names = {split_suffix(path)[0] for path in paths}, []
        for folder in {path.removesuffix(os.path.basename(path)) for path in paths}:
            with suppress(OSError):  # Its images will be reported.
                found = os.listdir(os.path.expanduser(to_system(folder)) or ".")
                names += [folder + from_system(name) for name in found]
        masks = [name for name in sorted(names) if self.key_of(name) in stems]
        images = [name for name in masks if split_suffix(name)[1] in IMAGE_SUFFIXES]
        return Listing.of_every_file(Paths(images, os.getcwd()))

    def pair(self, masks: Listing, samples: Samples, ids: dict[int, str]) -> Array:
        """For each sample its mask's place in `masks`, or MISSING. `ids` are by sample."""
        keys = [_comparable(self.key_of(name) or "") for name in masks.names]
        by_key, by_name = defaultdict(list), defaultdict(list)
        for index, key in enumerate(keys):
            by_key[key].append(index)
            by_name[posixpath.basename(key)].append(index)
        stems = list(map(_comparable, samples.stems))
        source_name = _comparable(os.path.basename(os.path.abspath(self.source)))
        uses = Counter(map(posixpath.basename, stems))
        found, doubts = np.full(len(stems), MISSING), []
        for sample, stem in enumerate(stems):
            own_name, row_id = posixpath.basename(stem), _comparable(ids.get(sample, stem))
            candidates = by_key.get(_comparable(samples.names[sample])) or by_key.get(stem)
            # The image's path may begin with folders that the masks do not repeat.
            tails = (stem.split("/", cut)[-1] for cut in range(1, stem.count("/")))
            candidates = candidates or next(filter(None, map(by_key.get, [row_id, *tails])), None)
            if not candidates and uses[own_name] == 1:
                path = f"{source_name}/{stem}"
                candidates = [k for k in by_name.get(own_name, ()) if _ends_as(path, keys[k])]
            if candidates:
                found[sample] = candidates[0]
                if len(candidates) > 1:
                    names = listed(sorted(masks.names[k] for k in candidates), 4)
                    doubts.append(Fault(samples.names[sample], f"could have any of {names}"))
        shared = np.flatnonzero(np.bincount(found[found != MISSING]) > 1)
        doubts += [
            Fault(samples.names[sample], f"would share {masks.names[found[sample]]}")
            for sample in np.flatnonzero(np.isin(found, shared))
        ]
        if doubts:
            raise DataError(
                f"the masks of {counted(len(doubts), 'image')} cannot be told by name",
                doubts,
                "Name a narrower folder with --masks, give the masks' whole ending as "
                "--mask-suffix (such as _mask.png), or rename the files.",
            )
        return found


def spare_masks(masks: Listing, paired: Array, source: Listing) -> list[str]:
    """The masks without an image. A list of paths may name only some images, so it has none."""
    if source.tree.is_list:
        return []
    return sorted(masks.names[k] for k in np.setdiff1d(np.arange(len(masks.names)), paired))


def unmatched(masks: Listing, lacking: list[str], spare: list[str], matched: int) -> DataError:
    """The stop for images without a mask, and masks without an image."""
    no_mask = [Fault(name, "has no mask") for name in lacking]
    no_image = [Fault(masks.tree.path_of(name), "has no image") for name in spare]
    advice = f"Add the missing files, or --subset to keep the {matched:,} that match."
    if not matched:
        advice = (
            "A mask is named like its image, and any folders below --masks must be the image's "
            "too. Give any ending of its own as --mask-suffix."
        )
        if suffix := _likely_suffix(lacking, spare):
            advice = f"If the masks' names end in {suffix}, add --mask-suffix={suffix}."
    return DataError(
        f"the masks and the images do not match: {counted(len(no_mask), 'image')} without a "
        f"mask, {counted(len(no_image), 'mask')} without an image",
        of_both_kinds(no_mask, no_image),
        advice,
    )


def _ends_as(path: str, key: str) -> bool:
    """Whether the key's folders end the path's, apart from words such as `images` and `masks`."""
    if "/" not in key:
        return True
    own, end = (list(filter(None, map(_own_words, one.split("/")[:-1]))) for one in (path, key))
    return not end or own[-len(end) :] == end


@lru_cache(maxsize=4096)
def _own_words(folder: str) -> tuple[str, ...]:
    words = re.split("[-_ ]", words_of(folder))
    return tuple(word for word in words if not (names_images(word) or names_annotations(word)))


def _comparable(name: str) -> str:
    return composed(name).replace(os.sep, "/")


def _as_prefix(way: str | None) -> str | None:
    """How the names in a folder begin, given the way to it; None if that way leads outside."""
    if way is None or way.split("/")[0] == "..":
        return None
    return from_system(way) + "/"


def _likely_suffix(images: list[str], masks: list[str]) -> str | None:
    """An ending that would give every image a mask."""
    image_stems, mask_stems = (
        {posixpath.basename(split_suffix(name)[0]) for name in names} for names in (images, masks)
    )
    first = min(image_stems, default="")
    endings = sorted(stem.removeprefix(first) for stem in mask_stems if stem.startswith(first))
    for ending in filter(None, endings):
        if all(stem + ending in mask_stems for stem in image_stems):
            return printable(ending)
    return None
