"""From a location, or from what Python gave, to the listing of its images, wherever they lie."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pipeprep.containers import parquet, python, webdataset
from pipeprep.containers.finding import Reader, one_part, parts_in, reader_by_name
from pipeprep.containers.part import Part
from pipeprep.containers.tree import Column, Parts, images_of
from pipeprep.files import urls
from pipeprep.files.archives import Tar
from pipeprep.files.listing import Listing
from pipeprep.files.locations import open_tree, relative_location
from pipeprep.files.scan import list_images
from pipeprep.files.tree import UNKNOWN, File, Tree
from pipeprep.model.errors import DataError, Fault, PipeprepError, StoreError
from pipeprep.model.wording import printable
from pipeprep.system.progress import Advance
from pipeprep.tables.readers.parquet import partition_values
from pipeprep.tables.targets.folder_roles import split_in


class Choice(NamedTuple):
    """What a job's options say about the columns of a container."""

    image: str | None = None
    taken: tuple[str, ...] = ()  # by other fields
    id: str | None = None
    may_mean_parts: bool = False  # where a folder has loose images too


@dataclass
class Container(Tree):
    """It has no files of its own. Its images are in the tree of the listing that it gives."""

    label: str
    parts: dict[Part, Reader] = field(default_factory=dict)

    @classmethod
    def of_python(cls, value: Any) -> "Container":
        label = f"the {type(value).__name__} given"
        return cls(label, {Part("", label, "", 0, UNKNOWN): lambda _: python.read(value, label)})

    def walk(self) -> Iterator[tuple[File, int]]:
        return iter(())

    def read(self, file: File, most: int | None = None) -> bytes:
        raise FileNotFoundError

    def lies_in(self, folder: Path) -> bool:
        return any(
            Path(os.path.realpath(one.location)).is_relative_to(folder) for one in self.parts
        )


def open_container(location: str) -> Container | None:
    """For one file, or for the parts that a `*` in the last name stands for."""
    folder, pattern = os.path.split(location)
    if "*" in pattern and not os.path.exists(location):
        tree, pattern = open_tree(folder or "."), pattern.lower()
        parts = parts_in(
            tree, (one for one in tree.walk() if fnmatch(one[0].name.lower(), pattern))
        )
    else:
        parts = one_part(location)
        if webdataset.read in parts.values() and not urls.is_url(location):
            return None  # It is an archive, unless its listing shows otherwise.
    return Container(urls.redacted(location), parts) if parts else None


def open_beside(images: Tree, location: str, encoding: str | None) -> Tree:
    """For another field: a second column of the images' container, or any other source."""
    column = images.column(relative_location(location, images.label) or "")
    return column or open_container(location) or open_tree(location, encoding)


def list_source(
    tree: Tree,
    choice: Choice,
    advance: Advance | None = None,
    exclude: tuple[str, ...] = (),
    any_kind: bool = False,
) -> Listing:
    """As `list_images`, and also for containers. A folder is one if it has no loose images."""

    def listing_of(parts: Parts) -> Listing | None:
        column = images_of(tree.label, parts, choice.image, choice.taken, choice.id)
        return replace(Listing.of_every_file(column), any_kind=any_kind) if column else None

    if isinstance(tree, Column):
        return Listing.of_every_file(tree)
    if isinstance(tree, Container):
        if listing := listing_of(_read_all(tree.parts)):
            return listing
        raise DataError(
            f"there are no images in {tree.label}",
            advice="They may be byte strings, or an array (N, H, W) or (N, H, W, C). "
            "A table of labels goes in --labels.",
        )
    if isinstance(tree, Tar) and not tree.prefix:
        named = [*choice.taken, *filter(None, [choice.image])]
        read = partial(webdataset.read_if_one, named=named)
        shards = [(part, _read(part, read)) for part in one_part(tree.label)]
        if any(columns for _, columns in shards) and (listing := listing_of(shards)):
            return listing
    files = list_images(tree, advance, exclude, any_kind)
    if files.names and not choice.image:
        if choice.may_mean_parts:
            _refuse_mixture(files, _kinds_with_images(files))
        return files
    parts = parts_in(tree, (one for one in tree.walk() if not one[0].name.startswith(exclude)))
    if not parts:
        return files
    if len(set(parts.values())) > 1:  # Parquet may be the metadata of other shards.
        kinds = _kinds_with_images(files)
        _refuse_mixture(Listing(tree), kinds)
        parts = {part: reader for part, reader in parts.items() if reader in kinds} or parts
    if any_kind and not choice.image and _are_images_themselves(parts):
        names = {part.name for part in parts}
        return replace(Listing.of_every_file(tree).only(names.__contains__), any_kind=True)
    _refuse_splits(tree, parts)
    return listing_of(_read_all(parts)) or files


def _kinds_with_images(files: Listing) -> dict[Reader | None, str]:
    """The largest part of each kind, if it has other images than the loose ones."""
    adds = partial(webdataset.adds_to, names=files.names)

    def holds_images(file: File) -> bool:
        try:
            found = parts_in(files.tree, [(file, UNKNOWN)]).items()
            return any(_read(part, adds if how is webdataset.read else how) for part, how in found)
        except StoreError:
            return False
        except PipeprepError:  # Labels are smaller than their images.
            return file.size >= max(sum(files.sizes), by_size[-1].size)

    by_size = sorted(files.others, key=lambda file: file.size)
    by_size = [file for file in by_size if reader_by_name(file.name)]
    largest = {reader_by_name(file.name): file for file in by_size}
    return {reader: file.name for reader, file in largest.items() if holds_images(file)}


def _refuse_mixture(loose: Listing, kinds: dict[Reader | None, str]) -> None:
    faults = [Fault(name, "holds images") for name in kinds.values()]
    faults += [Fault(name, "is a loose image") for name in loose.names[:3]]
    if kinds and len(faults) > 1:
        source = _split_of(loose.tree, name := faults[0].name)
        source = source or loose.tree.path_of(f"*{Path(name).suffix}")
        for_loose = " For the loose images, name their own folder or give a --pattern."
        raise DataError(
            f"{loose.tree.label} has images in files of several kinds",
            faults,
            f"Name the parts, as with '{printable(source)}' for the source."
            + (for_loose if loose.names else ""),
        )


def _are_images_themselves(parts: dict[Part, Reader]) -> bool:
    """With --decode, Parquet files that hold no bytes are an image each, as spectrograms are."""
    part, reader = next(iter(parts.items()))
    return reader is parquet.read and not _read(part, parquet.read)


def _split_of(tree: Tree, name: str) -> str | None:
    """The source that is this part's split alone. A set may have its splits in several sizes."""
    steps = name.split("/")
    for depth, step in enumerate(steps):
        if split := split_in(step):
            last = f"*{split}*" if depth == len(steps) - 1 else step
            return tree.path_of("/".join([*steps[:depth], last]))
    return None


def _refuse_splits(tree: Tree, parts: dict[Part, Reader]) -> None:
    first = {_split_of(tree, part.name): part.name for part in reversed(parts)}
    if len(splits := sorted(filter(None, first))) > 1:
        raise DataError(
            f"{tree.label} holds several splits, which would be mixed",
            [Fault(first[split], f"is in '{printable(split)}'") for split in splits],
            "Give one of those in quotes as the source; or end it in /* for all.",
        )


def _read_all(parts: dict[Part, Reader]) -> Parts:
    found = []
    for part, reader in parts.items():
        found.append((part, columns := _read(part, reader)))
        for items in columns.values():
            count = len(items.list_all()) if "=" in part.name else 0
            for name, value in partition_values(part.name).items():
                items.rows.columns.setdefault(name, [value] * count)
    return found


def _read(part: Part, reader: Callable[[Part], Any]) -> Any:
    try:
        return reader(part)
    except (PipeprepError, MemoryError):
        raise
    except Exception as error:  # Damage surfaces from a library as almost any exception.
        raise DataError(f"{part.label} is cut or damaged ({printable(str(error))})") from None
