"""Which files are masks, and which image each belongs to.

A mask's *key* is its name less its extension and --mask-suffix. It belongs to the image whose path
in the source or whose id is that key; failing those, to the one whose path ends as the key does.
"""

import os
import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from pipeprep.files import urls
from pipeprep.files.listing import MISSING, Listing, Samples
from pipeprep.files.locations import read_file
from pipeprep.files.names import from_system, to_system
from pipeprep.files.paths import Paths
from pipeprep.files.tree import File
from pipeprep.imaging.registry import IMAGE_SUFFIXES, split_suffix
from pipeprep.model import limits
from pipeprep.model.arrays import Array
from pipeprep.model.errors import DataError, Fault
from pipeprep.model.wording import counted, listed, printable
from pipeprep.tables.readers.contract import TableFile

_COLOR_LINE = re.compile(r"([0-9]{1,3})[\s,]+([0-9]{1,3})[\s,]+([0-9]{1,3})(?:[\s,]+(.*))?")


def relative_location(location: str, start: str) -> str | None:
    """The way from one folder, path in an archive or URL to another, if there is one."""
    if urls.is_url(location) != urls.is_url(start):
        return None
    if urls.is_url(location):
        location, start = urls.redacted(location), urls.redacted(start)
        same_host = location.split("/")[:3] == start.split("/")[:3]
        return posixpath.relpath("/" + location, "/" + start) if same_host else None
    try:
        way = os.path.relpath(os.path.realpath(location), os.path.realpath(start))
    except ValueError:  # They are on two drives.
        return None
    return Path(way).as_posix()


def files_where(listing: Listing, is_kept: Callable[[str], bool]) -> Listing:
    kept = Listing(listing.tree, resized=listing.resized, any_kind=listing.any_kind)
    for index, name in enumerate(listing.names):
        if is_kept(name):
            kept.add(File(name, listing.sizes[index], listing.places[index]), listing.tokens[index])
    return kept


@dataclass(frozen=True)
class MaskFolder:
    location: str
    source: str
    suffix: str = ""

    @cached_property
    def way_from_source(self) -> str | None:
        return relative_location(self.location, self.source)

    @cached_property
    def _prefixes(self) -> tuple[str | None, str | None]:
        """Where the masks lie in the source, and the source among the masks, if either does."""
        ways = self.way_from_source, relative_location(self.source, self.location)
        first, second = (
            None if way is None or way.split("/")[0] == ".." else from_system(way) + "/"
            for way in ways
        )
        return first, second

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
            return files_where(listing, lambda name: self.key_of(name) is None)
        if inside := self._prefixes[0]:
            return files_where(listing, lambda name: not name.startswith(inside))
        return listing

    def masks(self, source: Listing, list_folder: Callable[[str], Listing]) -> Listing:
        """Every mask. `source` is the listing of the source, masks included."""
        if not self.is_source:
            listing = list_folder(self.location)
        elif isinstance(source.tree, Paths):
            listing = self._beside(source.names)
        else:
            listing = source
        images = self._prefixes[1] or ()
        return files_where(
            listing, lambda name: not name.startswith(images) and self.key_of(name) is not None
        )

    def _beside(self, paths: list[str]) -> Listing:
        """A source of single paths lists no masks, so they are looked for in the same folders."""
        stems, names = {split_suffix(path)[0] for path in paths}, []
        for folder in {path.removesuffix(os.path.basename(path)) for path in paths}:
            with suppress(OSError):  # Its images will be reported.
                found = os.listdir(os.path.expanduser(to_system(folder)) or ".")
                names += [folder + from_system(name) for name in found]
        masks = [name for name in sorted(names) if self.key_of(name) in stems]
        listing = Listing(Paths(masks, os.getcwd()))
        for file, token in listing.tree.walk():
            if split_suffix(file.name)[1] in IMAGE_SUFFIXES:
                listing.add(file, token)
        return listing

    def pair(self, masks: Listing, samples: Samples, ids: dict[int, str]) -> Array:
        """For each sample its mask's place in `masks`, or MISSING. `ids` are by sample."""
        by_key, by_name = defaultdict(list), defaultdict(list)
        for index, name in enumerate(masks.names):
            key = _composed(self.key_of(name) or "")
            by_key[key].append(index)
            by_name[posixpath.basename(key)].append(index)
        stems = list(map(_composed, samples.stems))
        uses = Counter(map(posixpath.basename, stems))
        found, doubts = np.full(len(stems), MISSING), []
        for sample, stem in enumerate(stems):
            own_name, row_id = posixpath.basename(stem), _composed(ids.get(sample, stem))
            candidates = by_key.get(_composed(samples.names[sample])) or by_key.get(stem)
            # The image's path may begin with folders that the masks do not repeat.
            tails = (stem.split("/", cut)[-1] for cut in range(1, stem.count("/")))
            candidates = candidates or next(filter(None, map(by_key.get, [row_id, *tails])), None)
            if not candidates and uses[own_name] == 1:
                candidates = by_name.get(own_name)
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
    """Those without an image. Paths that are given one by one may well be only some images."""
    if isinstance(source.tree, Paths):
        return []
    return sorted(masks.names[k] for k in np.setdiff1d(np.arange(len(masks.names)), paired))


def unmatched(masks: Listing, lacking: list[str], spare: list[str], matched: int) -> DataError:
    """The stop for images without a mask, and masks without an image."""
    no_mask = [Fault(name, "has no mask") for name in lacking]
    no_image = [Fault(masks.tree.path_of(name), "has no image") for name in spare]
    advice = f"Add the missing files, or --subset to keep the {matched:,} that match."
    if not matched:
        advice = "A mask is named like its image. Give any ending of its own as --mask-suffix."
    return DataError(
        f"the masks and the images do not match: {counted(len(no_mask), 'image')} without a "
        f"mask, {counted(len(no_image), 'mask')} without an image",
        no_mask[:5] + no_image[:5] + no_mask[5:] + no_image[5:],
        advice,
    )


def read_colors(location: str, text_encoding: str | None) -> tuple[list[list[int]], list[str]]:
    """The colours and the names of a --mask-colors file."""
    label = printable(urls.redacted(location))
    data = read_file(location, limits.TABLE_FILE_BYTES, text_encoding)
    names: dict[tuple[int, ...], str] = {}
    for number, line in enumerate(TableFile(label, data, text_encoding).text.splitlines(), 1):
        if not line.strip() or line.startswith("#"):
            continue
        found = _COLOR_LINE.fullmatch(line.strip())
        color = tuple(map(int, found.groups()[:3])) if found else ()
        if not found or max(color) > 255 or color in names:
            raise DataError(
                f"{label}, line {number}: {line[:60]!r} is not a new colour",
                advice="Write each class once, as `R G B name`, with numbers from 0 to 255.",
            )
        names[color] = found[4] or ""
    if not 0 < len(names) <= 65536:
        raise DataError(f"{label} has {len(names):,} colours; --mask-colors takes 1 to 65,536")
    return list(map(list, names)), list(names.values())


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace(os.sep, "/")
