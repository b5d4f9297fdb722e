"""The images of a tree, grouped into samples."""

import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pipeprep.files.litter import is_backup, is_document, is_litter_folder, is_table_or_text
from pipeprep.files.provenance import read_records
from pipeprep.files.resize_record import RECORD_NAME, UNFINISHED_NAME, ResizeRecord
from pipeprep.files.tree import UNKNOWN, File, Tree, Unreachable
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
from pipeprep.model.wording import byte_size, counted, printable

MISSING = -1
_RESIZE_MARKS = (UNFINISHED_NAME, RECORD_NAME)
_EXTENSION = re.compile(r"\.[0-9]*[A-Za-z]\w*$")
_PARTIAL_SUFFIXES = (".part", ".partial", ".crdownload", ".download")
_ERROR_PAGE = re.compile(rb"\s*([<{]|$)")  # HTML, XML, JSON or nothing at all


@dataclass
class Listing:
    """Image files in columns, since a million small objects would cost more than the job."""

    tree: Tree
    names: list[str] = field(default_factory=list)
    sizes: "array[int]" = field(default_factory=lambda: array("q"))
    tokens: "array[int]" = field(default_factory=lambda: array("Q"))
    places: list[Any] = field(default_factory=list)
    resized: ResizeRecord | None = None  # if `pipeprep resize` wrote this tree
    any_kind: bool = False  # whether the user's decoder is to say what is an image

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


def list_images(
    tree: Tree,
    count: Callable[[int], object],
    exclude: tuple[str, ...] = (),
    any_kind: bool = False,
) -> Listing:
    """Every file that is an image, or claims to be. `exclude` holds the prefixes of outputs.

    With `any_kind`, every file that is not a table or text.
    """
    listing, marks, others = Listing(tree, any_kind=any_kind), [], _OtherFiles(tree, any_kind)
    for file, token in tree.walk():
        if exclude and f"{file.name}/".startswith(exclude):
            continue
        name = file.name.rpartition("/")[2]
        if name.startswith("."):
            if name in _RESIZE_MARKS:
                marks.append(file)
        elif name[name.rfind(".") :].lower() in IMAGE_SUFFIXES or others.is_image(file, token):
            listing.add(file, token)
            if not len(listing.names) % 1000:
                count(1000)
    others.refuse_unreachable()
    for file, token in others.failed_downloads(listing.names):
        listing.add(file, token)
    marks += [file for name in _RESIZE_MARKS for file in tree.above(name)]
    try:
        small = [file for file in marks if file.size <= limits.MANIFEST_BYTES]
        images = map(File, listing.names, listing.sizes, listing.places)
        listing.resized, passed_over = read_records(tree, small, images)
    except OSError as error:
        raise DataError(f"cannot read a resize record of {tree.label}: {error.strerror}") from None
    return _without(listing, passed_over)


class _OtherFiles:
    """Sorts out the files whose names do not end as an image's does."""

    def __init__(self, tree: Tree, any_kind: bool) -> None:
        self._tree, self._any_kind = tree, any_kind
        self._unreachable: list[Fault] = []
        self._images_lack_extensions = False
        self._doubtful: list[tuple[File, int, bytes]] = []  # no extension, and no image inside

    def is_image(self, file: File, token: int) -> bool:
        name = file.name.rpartition("/")[2]
        is_text = is_table_or_text(name) if self._any_kind else is_document(name)
        if is_text or is_backup(name):
            return False
        stem, _, ending = name.lower().rpartition(".")
        if f".{ending}" in _PARTIAL_SUFFIXES and split_suffix(stem)[1] in IMAGE_SUFFIXES:
            return True
        try:
            head = self._tree.read(file, HEAD_BYTES)
        except Unreachable as error:
            if not is_litter_folder(name):
                self._unreachable.append(Fault(file.name, str(error.strerror)))
            return False
        except OSError:
            if not file.size:  # a pipe, a socket or a device
                return False
            head = b""
        if self._any_kind:
            return True
        has_extension = _EXTENSION.search(name)
        if image_kind(head):
            self._images_lack_extensions |= not has_extension
            return True
        if not has_extension:
            self._doubtful.append((file, token, head))
        return False

    def refuse_unreachable(self) -> None:
        """Not left to --skip-bad, since a missing class folder would renumber the others."""
        if self._unreachable:
            raise DataError(
                f"{counted(len(self._unreachable), 'name')} in {self._tree.label} cannot be "
                "reached, and may be a folder of images",
                sorted(self._unreachable, key=lambda fault: fault.name),
                "Mount the disk or repair the link; or remove it, if it holds no images.",
            )

    def failed_downloads(self, images: list[str]) -> Iterator[tuple[File, int]]:
        """Files that stand where an image should. Listed as images, they become faults.

        Two signs of three are needed: images beside it, images named like it, an error inside it.
        """
        folders = {name.rpartition("/")[0] for name in images} if self._doubtful else set()
        for file, token, head in self._doubtful:
            among_images = file.name.rpartition("/")[0] in folders
            signs = among_images, self._images_lack_extensions, bool(_ERROR_PAGE.match(head))
            if sum(signs) >= 2:
                yield file, token


def _without(listing: Listing, prefixes: tuple[str, ...]) -> Listing:
    if not prefixes:
        return listing
    kept = Listing(listing.tree, resized=listing.resized, any_kind=listing.any_kind)
    for index, name in enumerate(listing.names):
        if not name.startswith(prefixes):
            kept.add(File(name, listing.sizes[index], listing.places[index]), listing.tokens[index])
    return kept


def read_image(tree: Tree, file: File, any_kind: bool = False) -> bytes:
    if file.size > limits.IMAGE_FILE_BYTES:
        raise BadImage(
            f"{byte_size(file.size)} is past the limit of {byte_size(limits.IMAGE_FILE_BYTES)}"
        )
    if file.name[-4:].lower() in CAMERA_RAW_SUFFIXES and not any_kind:
        raise BadImage(
            "camera raw is not supported; convert it to JPEG, PNG or TIFF, or use --decode"
        )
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
                "two files are the same channel of one sample: "
                f"{printable(listing.names[files[channel]])} and {printable(listing.names[index])}"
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
        raise DataError(f"two files would both have the id {printable(clashes[0])}; rename one")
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
