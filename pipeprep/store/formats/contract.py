"""The contract of a format. A format decides where bytes go, and nothing else.

A build appends payloads to numbered files, the *parts*, in a hidden workspace. The format's
`Layout` says which part each payload goes to and what surrounds it there. `Format.commit` turns the
parts into the output, and `Format.read` gives that back as a `Stored`.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pipeprep.model.arrays import Array, texts
from pipeprep.model.errors import Fault
from pipeprep.model.geometry import Size
from pipeprep.model.recipe import Recipe
from pipeprep.model.schema import Field, Schema
from pipeprep.store.contents import Contents, Identity
from pipeprep.store.payloads import damaged_payloads, read_rows
from pipeprep.system.progress import Advance

# The part number of a payload that is in the output already, for a format that updates in place.
IN_PLACE = 2**32 - 1
# A part's number may have that of a sub-folder in its bits from this one up.
FOLDER_BIT = 26
# From a row's items and its image's size to named lists, for a format with room for them.
Describe = Callable[[Field, Array, Size], dict[str, Array]]


def part_name(number: int) -> str:
    """Its path within the folder of parts."""
    return f"in{number >> FOLDER_BIT}/{number}" if number >> FOLDER_BIT else str(number)


class Layout(ABC):
    """Where the payloads of one build go."""

    head_bytes = 0  # kept free at the start of part 0
    has_many_parts = False  # too many to sync one by one
    # Two layouts with equal keys put payloads alike, so a draft of one can go on under the other.
    key = "0"

    @abstractmethod
    def parts(self, rows: Array, written: int) -> Array:
        """The part for each of these rows and each field, when `written` rows came before."""

    def excerpt(self, rows: Array) -> "Layout":
        """The layout of these rows alone, numbered from 0, for a cluster's worker."""
        return self

    def frames(
        self, rows: Array, index: Array, payloads: Sequence[bytes]
    ) -> list[tuple[bytes, bytes]] | None:
        """The format's own bytes before and after each payload, if it has any."""
        return None


@dataclass(frozen=True)
class Stored:
    """An output on disk, opened, with whatever was found wrong in opening it."""

    path: Path
    format: "Format"
    contents: Contents  # a damaged array is filled with zeros
    manifest: dict[str, Any] = field(default_factory=dict)
    parts: list[Path] = field(default_factory=list)
    damaged_arrays: list[str] = field(default_factory=list)
    opening_faults: list[Fault] = field(default_factory=list)

    @cached_property
    def size(self) -> int:
        return self.format.size(self.path, self.contents)

    def part_path(self, number: int) -> Path:
        return self.parts[number]

    def read_rows(self, rows: Array) -> Generator[list[bytes] | None, None, None]:
        return read_rows(self.part_path, self.contents.index[rows])

    def damaged(self, advance: Advance | None = None) -> Array:
        """For each row and field, whether its payload is missing or differs from its checksum."""
        return damaged_payloads(self.part_path, self.contents.index, advance)

    def faults(self, advance: Advance | None = None) -> list[Fault]:
        """All that is wrong with it, from reading every byte."""
        faults = self.format.structure_faults(self) + self.format.strays(self)
        if "rows" not in self.damaged_arrays:
            faults += map(self._fault_of, *np.nonzero(self.damaged(advance)))
        return faults

    def _fault_of(self, row: int, number: int) -> Fault:
        (name,) = texts(self.contents.labels.ids[[row]])
        own = self.contents.schema[number]
        article = "" if own.holds_items else "a "
        cause = f"has {article}damaged {own.name}" if number else "is damaged"
        return Fault(f"row {row}" if "ids" in self.damaged_arrays else name, cause)


class Format(ABC):
    name: str
    suffixes: tuple[str, ...] = ()
    # In order of preference: the default is the first that can hold the pixels.
    encodings: tuple[str, ...]
    sharded = False
    # Whether an update changes the output where it is. Otherwise it writes a whole new one.
    in_place = False
    # Whether its rows have labels and folds. Otherwise they are images that `pack` is yet to take.
    holds_table = True
    # For messages: what it has one of for each id, and its state when a build stops.
    row_noun = "row"
    unfinished = "was not written"

    def workspace(self, path: Path) -> Path:
        return path.with_name(f".{path.name}.pipeprep")

    def image_fields(self, image: Field, recipe: Recipe) -> Schema:
        """The fields in which it keeps an image."""
        return (image,)

    @abstractmethod
    def holds_output(self, path: Path, label: str) -> bool:
        """Whether pipeprep wrote what is here, even if it has been damaged since.

        Raises StoreError if something else is here, which must not be replaced.
        """

    def check_room(self, path: Path, label: str, new: Contents) -> None:  # noqa: B027
        """Raise StoreError if committing `new` might replace a file of the user's."""

    @abstractmethod
    def layout(self, plan: Contents, describe: Describe) -> Layout:
        """`plan` has every row that might be written, none of them placed yet."""

    def begin(self, path: Path, plan: Contents) -> None:  # noqa: B027
        """Called before the first payload is written."""

    @abstractmethod
    def commit(self, parts: Path, path: Path, contents: Contents) -> None:
        """Make the output from the synced files 0, 1 and so on in the folder `parts`."""

    def recover(self, path: Path, drafts: Iterable[Path] = ()) -> None:  # noqa: B027
        """Put the output, and these folders of parts, right after an interrupted `commit`."""

    @abstractmethod
    def read(self, path: Path, leave_out: tuple[str, ...] = ()) -> Stored:
        """Open the output, but read no payloads. Raises StoreError if it has no manifest."""

    def as_recorded(self, contents: Contents) -> Contents:
        """`contents` less what this format does not keep, as `read` would give it back."""
        return replace(contents, inside_source=False)

    def identity(self, path: Path) -> Identity | None:
        """The output's `Identity`, which can be read even if its manifest is damaged."""
        return None

    @abstractmethod
    def files(self, path: Path, contents: Contents | None) -> Sequence[str | Path]:
        """The files that make up the output."""

    def size(self, path: Path, contents: Contents) -> int:
        return sum(map(os.path.getsize, self.files(path, contents)))

    @abstractmethod
    def structure_faults(self, stored: Stored) -> list[Fault]:
        """All that is wrong outside the payloads."""

    def strays(self, stored: Stored) -> list[Fault]:
        """Files that are not the output's, and that a reader could take for part of it."""
        return []

    def was_extended(self, path: Path) -> bool:
        """Whether another program has added data of its own, which an update would lose."""
        return False
