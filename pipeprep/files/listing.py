"""The image files that `scan` found in a tree, and their grouping into samples.

A *sample* is what becomes one row: one file, or with --channels one file for each channel.
"""

import errno
import re
from array import array
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from pipeprep.files.patterns import Matches, Pattern
from pipeprep.files.resize_record import ResizeRecord
from pipeprep.files.tree import UNKNOWN, File, Tree
from pipeprep.imaging.registry import (
    CAMERA_RAW_SUFFIXES,
    split_suffix,
)
from pipeprep.model import limits
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, DataError, Fault, too_large
from pipeprep.model.wording import byte_size, counted, printable

MISSING = -1  # in place of an index into a listing

_DISK_IS_GONE = (errno.ENOTCONN, errno.ECONNABORTED, errno.ETIMEDOUT, errno.EHOSTDOWN)


@dataclass
class Listing:
    """Image files in columns, since a million small objects would cost more than the job."""

    tree: Tree
    names: list[str] = field(default_factory=list)
    sizes: "array[int]" = field(default_factory=lambda: array("q"))
    tokens: "array[int]" = field(default_factory=lambda: array("Q"))
    places: list[Any] = field(default_factory=list)
    resized: ResizeRecord = field(default_factory=ResizeRecord)
    any_kind: bool = False  # whether the user's decoder is to say what is an image
    others: list[File] = field(default_factory=list)  # neither images nor documents

    @classmethod
    def of_every_file(cls, tree: Tree) -> Self:
        listing = cls(tree)
        for file, token in tree.walk():
            listing.add(file, token)
        return listing

    def only(self, is_kept: Callable[[str], bool]) -> "Listing":
        """The files whose names pass this test."""
        return self.take([index for index, name in enumerate(self.names) if is_kept(name)])

    def take(self, indices: list[int]) -> "Listing":
        return replace(
            self,
            names=[self.names[index] for index in indices],
            sizes=array("q", np.asarray(self.sizes)[indices].tobytes()),
            tokens=array("Q", np.asarray(self.tokens)[indices].tobytes()),
            places=[self.places[index] for index in indices],
        )

    def match(self, pattern: Pattern) -> Matches:
        """A pattern for the originals also serves for `resize`'s files, whatever they end in."""
        return (pattern.for_any_extension() if self.resized else pattern).match(self.names)

    def add(self, file: File, token: int) -> None:
        self.names.append(file.name)
        self.sizes.append(file.size)
        self.tokens.append(token)
        self.places.append(file.place)

    def file(self, index: int) -> File | None:
        if index == MISSING:
            return None
        return File(self.names[index], self.sizes[index], self.places[index])


@dataclass
class Samples:
    """`files[i]` indexes the listing: one file, or one for each channel."""

    names: list[str]  # the file's name; with channels, what the files' names share
    stems: list[str]
    files: Array
    pattern: Pattern | None = None  # that chose them
    columns: dict[str, list[str]] = field(default_factory=dict)  # what it read from their paths
    unfit: list[str] = field(default_factory=list)  # the files that it left out

    def passed_over(self) -> "Samples":
        """The unfit files, to tell the rows and fields that are theirs."""
        stems = [split_suffix(name)[0] for name in self.unfit]
        return Samples(self.unfit, stems, np.full((len(stems), 1), MISSING))

    def take(self, indices: list[int]) -> "Samples":
        return replace(
            self,
            names=[self.names[index] for index in indices],
            stems=[self.stems[index] for index in indices],
            files=self.files[indices],
            columns={name: [cells[k] for k in indices] for name, cells in self.columns.items()},
        )


def read_image(tree: Tree, file: File, any_kind: bool = False) -> bytes:
    if file.size > limits.IMAGE_FILE_BYTES:
        raise too_large(byte_size(file.size), byte_size(limits.IMAGE_FILE_BYTES))
    if file.name[-4:].lower() in CAMERA_RAW_SUFFIXES and not any_kind:
        raise BadImage(
            "camera raw is not supported; convert it to JPEG, PNG or TIFF, or use --decode"
        )
    try:
        if isinstance(file.content, Exception):
            raise file.content
        return tree.read(file) if file.content is None else file.content
    except OSError as error:
        raise unreadable(tree, file, error) from None


def unreadable(tree: Tree, file: File, error: OSError) -> Exception:
    if isinstance(error, FileNotFoundError):
        return BadImage("the file was removed during the run")
    if error.errno in _DISK_IS_GONE:  # --skip-bad would leave out every image after this one.
        return DataError(
            f"cannot read {printable(tree.path_of(file.name))}: {error.strerror}",
            advice="Any finished work is kept: put that right and run the same command again.",
        )
    return BadImage(f"cannot be read: {error.strerror}")


def group_samples(
    listing: Listing, channels: tuple[str, ...], subset: bool, pattern: Pattern | None = None
) -> Samples:
    if not pattern:
        return _by_channels(listing, channels, subset)
    fitting, columns = listing.match(pattern)
    if not fitting:
        raise DataError(
            f"no image in {listing.tree.label} fits {pattern}",
            [Fault(name, "does not fit") for name in sorted(listing.names)[:3]],
            "A pattern is for the whole path inside the source, and letter case matters. It leaves "
            "the extension off, and **/ stands for any folders.",
        )
    found = _by_channels(listing.take(fitting), channels, subset)
    if channels:
        places = found.files.max(axis=1).tolist()
        columns = {name: [cells[k] for k in places] for name, cells in columns.items()}
    unfit = [listing.names[k] for k in np.delete(np.arange(len(listing.names)), fitting).tolist()]
    files = np.append(fitting, MISSING)[found.files]
    return Samples(found.names, found.stems, files, pattern, columns, unfit)


def _by_channels(listing: Listing, channels: tuple[str, ...], subset: bool) -> Samples:
    stems = [split_suffix(name)[0] for name in listing.names]
    if not channels:
        return Samples(listing.names, stems, np.arange(len(stems))[:, None])
    longest_first = sorted(enumerate(channels), key=lambda pair: -len(pair[1]))
    endings = [(index, f"_{name}".lower()) for index, name in longest_first]
    grouped: dict[str, list[int]] = {}
    strays = []
    for index, stem in enumerate(stems):
        channel, ending = next(
            (pair for pair in endings if stem.lower().endswith(pair[1])), (0, "")
        )
        if not ending:
            strays.append(index)
            continue
        files = grouped.setdefault(stem[: -len(ending)], [MISSING] * len(channels))
        if files[channel] != MISSING:
            raise DataError(
                "two files are the same channel of one sample: "
                f"{printable(listing.names[files[channel]])} and {printable(listing.names[index])}"
            )
        files[channel] = index
    # A sample may have more channels on disk than were asked for, as with x_yellow.png.
    strays = [index for index in strays if stems[index].rpartition("_")[0] not in grouped]
    if strays and not (subset and grouped):
        raise DataError(
            f"{counted(len(strays), 'file')} in {listing.tree.label} cannot be a channel",
            [Fault(listing.names[index], "belongs to no sample") for index in strays],
            f"With --channels, names end in {', '.join('_' + name for name in channels)}.",
        )
    names = list(grouped)
    return Samples(names, names, np.array(list(grouped.values())).reshape(-1, len(channels)))


def file_ids(tree: Tree, samples: Samples) -> list[str]:
    """The ids where no table gives them. A list of paths keeps the user's spelling."""
    return samples.names if tree.is_list else default_ids(samples)


def default_ids(samples: Samples) -> list[str]:
    """The relative path less its extension, which stays only where two files would share an id.

    Letter case does not tell names apart, as `resize` may write to a disk where it does not.
    """
    uses = Counter(map(str.casefold, samples.stems))
    if len(uses) == len(samples.stems):
        return samples.stems
    pairs = zip(samples.names, samples.stems, strict=True)
    ids = [stem if uses[stem.casefold()] == 1 else name for name, stem in pairs]
    if clashes := [name for name, count in Counter(ids).items() if count > 1]:
        raise DataError(f"two files would both have the id {printable(clashes[0])}; rename one")
    return ids


def natural_order(names: list[str]) -> list[int]:
    """Indices that put img2 before img10, and keep each folder's files together."""
    digits = re.compile(r"([0-9]+)")

    def key(index: int) -> str:
        pieces = digits.split(names[index].casefold())
        pieces[1::2] = [number.zfill(24) for number in pieces[1::2]]
        # "\1" sorts before any letter, and the name itself decides between a1 and A01.
        return "".join(pieces).replace("/", "\1") + "\0" + names[index]

    return sorted(range(len(names)), key=key)


def sample_tokens(listing: Listing, files: Array) -> Array:
    """One token for each sample. It is UNKNOWN if that of any of its files is."""
    tokens = np.append(np.asarray(listing.tokens, np.uint64), np.uint64(UNKNOWN))[files]
    weights = 2 * np.arange(files.shape[1], dtype=np.uint64) + np.uint64(1)
    return np.where(tokens.all(axis=1), (tokens * weights).sum(axis=1), np.uint64(UNKNOWN))
