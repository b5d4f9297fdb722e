"""What an option is: its help, how its value is checked, and its default.

An option has two types: what a user may give (`256`, `"192x256"`) and what the code then reads
(`((192, 256),)`). The first turns into the second when the settings are built, so flags, TOML keys
and Python keywords all go through the same check.
"""

import os
from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar, Generic, Protocol, TypeVar, dataclass_transform, overload

from pipeprep.model.errors import UsageError

Given = TypeVar("Given")
Parsed = TypeVar("Parsed")
T = TypeVar("T")


class DataFrame(Protocol):
    """A pandas DataFrame. pandas need not be installed."""

    @property
    def iloc(self) -> Any: ...


@dataclass(frozen=True, eq=False)
class Frame:
    """A pandas DataFrame, wrapped so that it can be hashed and compared as other values are."""

    value: Any


@dataclass(frozen=True, eq=False)
class PythonImages:
    """A mapping or a sequence whose items are images, wrapped likewise."""

    value: Any


@dataclass(frozen=True)
class View:
    """Some rows of a store on disk, in this order."""

    path: str
    ids: tuple[str, ...]


Location = str | os.PathLike[str]
Tables = Location | DataFrame | Sequence[Location | DataFrame]
Images = Location | DataFrame | Iterable[Any] | Sized  # a source of images, as it is given
Origin = str | Frame | View | PythonImages | tuple[str, ...]  # the same, as the code reads it


class Heading(StrEnum):
    """The sections of `--help`, in order."""

    ARGUMENTS = "Arguments"
    MAIN = "Main options"
    SOURCE = "Finding the images"
    TABLE = "Labels and targets"
    FOLDS = "Folds and row order"
    PIXELS = "Resizing and colour"
    PARTS = "Crops and tiles"
    STORAGE = "Compression and shards"
    MASKS = "Segmentation masks"
    BOXES = "Boxes for detection"
    SCANS = "Medical, microscope and satellite images"
    STOPS = "When a job stops"
    GENERAL = "General options"


class Group:
    """Options that `--help` lists under one heading."""

    heading: ClassVar[Heading]


@dataclass_transform()
def frozen(cls: type[T]) -> type[T]:
    # Under a plain `@dataclass(frozen=True)`, mypy gives inherited options their unparsed type.
    # Settings are never compared or printed, and making those methods would slow every start.
    return dataclass(frozen=True, eq=False, repr=False)(cls)


@dataclass(frozen=True)
class Kind:
    """What an option takes."""

    parse: Callable[[Any], Any]  # raises TypeError or ValueError
    wanted: str  # completes "--option takes ..."
    metavar: str | None  # None for an on/off flag
    takes_tuple: bool = False  # whether a tuple is one value, and not several
    keeps_equal: bool = False  # whether a value that is given twice counts twice


class Option(Generic[Given, Parsed]):
    """`None` stands for "not given". An option that `repeats` is read as a tuple."""

    def __init__(self, help: str, kind: Kind, default: Any = None, repeats: bool = False) -> None:
        self.help, self.kind, self.repeats = help, kind, repeats
        self.default = () if repeats else default

    def __set_name__(self, owner: type[Group], name: str) -> None:
        self.name, self.heading = name, owner.heading

    @overload
    def __get__(self, settings: None, owner: type) -> None: ...
    @overload
    def __get__(self, settings: object, owner: type) -> Parsed: ...
    def __get__(self, settings: object, owner: type) -> Any:
        # `dataclass` asks the class itself for the keyword's default.
        return None if settings is None else vars(settings)[self.name]

    def __set__(self, settings: object, value: Given | None) -> None:
        vars(settings)[self.name] = self.default if value is None else self.parsed(value)

    @property
    def label(self) -> str:
        """Its name in a message."""
        return flag(self.name)

    def parsed(self, value: Any) -> Any:
        several = isinstance(value, list if self.kind.takes_tuple else list | tuple)
        try:
            if not self.repeats:
                return self.kind.parse(value)
            items = tuple(map(self.kind.parse, value if several else [value]))
            return items if self.kind.keeps_equal else tuple(dict.fromkeys(items))
        except UsageError:
            raise
        except (TypeError, ValueError):
            given = value[0] if several and len(value) == 1 else value
            shown = " ".join(map(str.strip, repr(given).splitlines()))
            raise UsageError(f"{self.label} takes {self.kind.wanted}, not {shown}") from None


class Argument(Option[Given, Parsed]):
    """An option that is given by position, or by its name in a config file. It is required."""

    def __set_name__(self, owner: type[Group], name: str) -> None:
        self.name, self.heading = name, Heading.ARGUMENTS

    @property
    def label(self) -> str:
        return self.name.upper()


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def switch(help: str) -> Option[bool, bool]:
    return Option(help, Kind(_boolean, "true or false", None), default=False)


def _boolean(value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError
    return value
