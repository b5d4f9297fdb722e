"""From a location, or from what Python gave, to the listing of its images, wherever they lie."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pipeprep.containers import parquet, python, webdataset
from pipeprep.containers.finding import Reader, one_part, parts_in
from pipeprep.containers.items import Items
from pipeprep.containers.part import Part
from pipeprep.containers.tree import Column, Parts, images_of
from pipeprep.files import urls
from pipeprep.files.archives import Tar
from pipeprep.files.listing import Listing
from pipeprep.files.locations import open_tree, relative_location
from pipeprep.files.scan import list_images
from pipeprep.files.tree import UNKNOWN, File, Tree
from pipeprep.model.errors import DataError, Fault, PipeprepError
from pipeprep.model.wording import printable
from pipeprep.system.progress import Advance
from pipeprep.tables.readers.parquet import partition_values
from pipeprep.tables.targets.folder_roles import split_in


class Choice(NamedTuple):
    """What a job's options say about the columns of a container."""

    image: str | None = None
    taken: tuple[str, ...] = ()  # by other fields
    id: str | None = None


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
        parts = parts_in(open_tree(folder or "."), lambda name: fnmatchcase(name, pattern))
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
    """As `list_images`, and also for containers. A folder is one if it has no images."""

    def listing_of(parts: Parts) -> Listing | None:
        column = images_of(tree.label, parts, *choice)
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
    if files.names and not (any_kind and choice.image):
        return files
    parts = parts_in(tree, lambda name: not name.startswith(exclude))
    if any_kind and not choice.image and _are_samples(parts):
        names = {part.name for part in parts}
        return replace(Listing.of_every_file(tree).only(names.__contains__), any_kind=True)
    _refuse_splits(tree.label, parts)
    return listing_of(_read_all(parts)) or files


def _are_samples(parts: dict[Part, Reader]) -> bool:
    """With --decode, Parquet files that hold no bytes are an image each, as spectrograms are."""
    part, reader = next(iter(parts.items()), (None, None))
    return part is not None and reader is parquet.read and not _read(part, parquet.read)


def _refuse_splits(label: str, parts: dict[Part, Reader]) -> None:
    first = {split_in(part.name): part.name for part in reversed(parts)}
    if len(splits := sorted(filter(None, first))) > 1:
        example = printable(f"{label.rstrip('/')}/*{'train' if 'train' in splits else splits[0]}*")
        raise DataError(
            f"{label} holds several splits, which would be mixed",
            [Fault(first[split], f"is of the split {split}") for split in splits],
            f"Pack one at a time, as with '{example}' for the source; or end it in /* for all.",
        )


def _read_all(parts: dict[Part, Reader]) -> Parts:
    found = []
    for part, reader in parts.items():
        found.append((part, columns := _read(part, reader)))
        for items in columns.values():
            count = len(items.listed()) if "=" in part.name else 0
            for name, value in partition_values(part.name).items():
                items.rows.columns.setdefault(name, [value] * count)
    return found


def _read(part: Part, reader: Callable[[Part], dict[str, Items]]) -> dict[str, Items]:
    try:
        return reader(part)
    except (PipeprepError, MemoryError):
        raise
    except Exception as error:  # Damage surfaces from a library as almost any exception.
        raise DataError(f"{part.label} is cut or damaged ({printable(str(error))})") from None
