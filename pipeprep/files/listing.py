"""The images of a tree, grouped into samples."""

import re
from array import array
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pipeprep.files.provenance import read_records
from pipeprep.files.resize_record import RECORD_NAME, UNFINISHED_NAME, ResizeRecord
from pipeprep.files.tree import UNKNOWN, File, Tree
from pipeprep.imaging.registry import (
    CAMERA_RAW_SUFFIXES,
    HEAD_BYTES,
    IMAGE_SUFFIXES,
    image_kind,
    split_suffix,
)
from pipeprep.model import limits
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, DataError, Fault
from pipeprep.model.wording import byte_size, counted

MISSING = -1
_RESIZE_MARKS = (UNFINISHED_NAME, RECORD_NAME)
# Annotations can be as many as the images, and are not worth opening.
_TEXT_SUFFIXES = frozenset(".csv .tsv .json .txt .xml .md .yaml .yml .toml .py .ipynb".split())


@dataclass
class Listing:
    """Image files in columns, since a million small objects would cost more than the job."""

    tree: Tree
    names: list[str] = field(default_factory=list)
    sizes: "array[int]" = field(default_factory=lambda: array("q"))
    tokens: "array[int]" = field(default_factory=lambda: array("Q"))
    places: list[Any] = field(default_factory=list)
    resized: ResizeRecord | None = None  # if `pipeprep resize` wrote this tree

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


def list_images(
    tree: Tree, count: Callable[[int], object], exclude: tuple[str, ...] = ()
) -> Listing:
    """Every file that is an image, or claims to be. `exclude` holds the prefixes of outputs."""
    listing, marks = Listing(tree), []
    for file, token in tree.walk():
        if exclude and file.name.startswith(exclude):
            continue
        suffix = split_suffix(file.name)[1]
        if suffix not in IMAGE_SUFFIXES:
            if file.name.rpartition("/")[2] in _RESIZE_MARKS:
                marks.append(file)
            if suffix in _TEXT_SUFFIXES or not _looks_like_image(tree, file):
                continue
        listing.names.append(file.name)
        listing.sizes.append(file.size)
        listing.tokens.append(token)
        listing.places.append(file.place)
        if not len(listing.names) % 1000:
            count(1000)
    marks += [file for name in _RESIZE_MARKS for file in tree.above(name)]
    try:
        small = [file for file in marks if file.size <= limits.MANIFEST_BYTES]
        listing.resized, passed_over = read_records(tree, small)
    except OSError as error:
        raise DataError(f"cannot read a resize record of {tree.label}: {error.strerror}") from None
    return _without(listing, passed_over)


def _looks_like_image(tree: Tree, file: File) -> bool:
    try:
        return image_kind(tree.read(file, HEAD_BYTES)) is not None
    except OSError:
        return False


def _without(listing: Listing, prefixes: tuple[str, ...]) -> Listing:
    if not prefixes:
        return listing
    kept = [index for index, name in enumerate(listing.names) if not name.startswith(prefixes)]
    return Listing(
        listing.tree,
        [listing.names[index] for index in kept],
        array("q", (listing.sizes[index] for index in kept)),
        array("Q", (listing.tokens[index] for index in kept)),
        [listing.places[index] for index in kept],
        listing.resized,
    )


def read_image(tree: Tree, file: File) -> bytes:
    if file.size > limits.IMAGE_FILE_BYTES:
        raise BadImage(
            f"{byte_size(file.size)} is past the limit of {byte_size(limits.IMAGE_FILE_BYTES)}"
        )
    if file.name[-4:].lower() in CAMERA_RAW_SUFFIXES:
        raise BadImage("camera raw is not supported; convert it to JPEG, PNG or TIFF")
    try:
        return tree.read(file)
    except FileNotFoundError:
        raise BadImage("the file was removed during the run") from None
    except OSError as error:
        raise BadImage(f"cannot be read: {error.strerror}") from None


def group_samples(listing: Listing, channels: tuple[str, ...], subset: bool) -> Samples:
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
                f"two files are the same channel of one sample: {listing.names[files[channel]]} "
                f"and {listing.names[index]}"
            )
        files[channel] = index
    # A stain that was not asked for is no fault; a file that belongs to no sample is.
    strays = [index for index in strays if stems[index].rpartition("_")[0] not in grouped]
    if strays and not (subset and grouped):
        raise DataError(
            f"{counted(len(strays), 'file')} in {listing.tree.label} cannot be a channel",
            [Fault(listing.names[index], "belongs to no sample") for index in strays],
            f"With --channels, names end in {', '.join('_' + name for name in channels)}.",
        )
    names = list(grouped)
    return Samples(names, names, np.array(list(grouped.values())).reshape(-1, len(channels)))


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
        raise DataError(f"two files would both have the id {clashes[0]}; rename one")
    return ids


def natural_order(names: list[str]) -> list[int]:
    """Indices that put img2 before img10, and keep each folder's files together."""
    digits = re.compile(r"([0-9]+)")

    def key(index: int) -> str:
        pieces = digits.split(names[index].casefold())
        pieces[1::2] = [number.zfill(24) for number in pieces[1::2]]
        return "".join(pieces).replace("/", "\1") + "\0" + names[index]

    return sorted(range(len(names)), key=key)


def sample_tokens(listing: Listing, files: Array) -> Array:
    """One token a sample, unknown if any of its files' is."""
    tokens = np.append(np.asarray(listing.tokens, np.uint64), np.uint64(UNKNOWN))[files]
    weights = 2 * np.arange(files.shape[1], dtype=np.uint64) + np.uint64(1)
    return np.where(tokens.all(axis=1), (tokens * weights).sum(axis=1), np.uint64(UNKNOWN))
