"""One option: its help, how its value is checked, and its default.

An option is a field of a settings class. It has two types: what a user may give (`256`,
`"192x256"`) and what the code then reads (`((192, 256),)`). The first turns into the second when
the settings are built, so flags, TOML keys and Python keywords all go through the same check.
"""

import operator
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast, overload

from pipeprep.model.errors import UsageError
from pipeprep.model.recipe import ALL_BANDS, parse_window
from pipeprep.model.wording import without_surrogates

Given = TypeVar("Given")
Parsed = TypeVar("Parsed")
Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Kind:
    """What an option takes."""

    parse: Callable[[Any], Any]  # raises TypeError or ValueError
    wanted: str  # completes "--option takes ..."
    metavar: str | None  # None for an on/off flag


@dataclass(frozen=True, eq=False)
class Frame:
    """A pandas DataFrame, wrapped so that it can be hashed and compared as other values are."""

    value: Any


@dataclass(frozen=True)
class View:
    """Some rows of a store on disk, in this order."""

    path: str
    ids: tuple[str, ...]


Origin = str | Frame | View | tuple[str, ...]  # a source of images


class Option(Generic[Given, Parsed]):
    """`None` stands for "not given". An option that `repeats` is read as a tuple."""

    def __init__(self, help: str, kind: Kind, default: Any = None, repeats: bool = False) -> None:
        self.help, self.kind, self.repeats = help, kind, repeats
        self.default = () if repeats else default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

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
        # A tuple of two numbers is one size, height by width.
        several = isinstance(value, list) or (isinstance(value, tuple) and self.kind is not SIZE)
        try:
            if not self.repeats:
                return self.kind.parse(value)
            items = tuple(map(self.kind.parse, value if several else [value]))
            # Two channels may have the same window; anything else counts once.
            return items if self.kind is WINDOW else tuple(dict.fromkeys(items))
        except UsageError:
            raise
        except (TypeError, ValueError):
            shown = value[0] if several and len(value) == 1 else value
            raise UsageError(f"{self.label} takes {self.kind.wanted}, not {shown!r}") from None


class Argument(Option[Given, Parsed]):
    """An option that is given by position, or by its name in a config file. It is required."""

    @property
    def label(self) -> str:
        return self.name.upper()


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def switch(help: str) -> Option[bool, bool]:
    return Option(help, Kind(_boolean, "true or false", None), default=False)


def text(metavar: str) -> Kind:
    return Kind(_text, "text that is not empty", metavar)


def path(metavar: str) -> Kind:
    return Kind(_path, "text that is not empty", metavar)


def whole(least: int, most: int = 2**32 - 1, metavar: str = "N") -> Kind:
    def parse(value: Any) -> int:
        number = int(value) if isinstance(value, str) else operator.index(value)
        if isinstance(value, bool) or not least <= number <= most:
            raise ValueError
        return number

    return Kind(parse, f"a whole number from {least} to {most}", metavar)


def one_of(choices: tuple[str, ...]) -> Kind:
    def parse(value: Any) -> str:
        return choices[choices.index(str.lower(value).strip())]

    return Kind(parse, f"one of {', '.join(choices)}", "NAME")


def _boolean(value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError
    return value


def _text(value: Any) -> str:
    decoded = os.fsdecode(value)
    if not decoded:  # An unset shell variable must not pass for the working folder.
        raise ValueError
    return without_surrogates(decoded)


def _path(value: Any) -> str:
    # No shell expands the ~ in a config file or a Python string.
    expanded = os.path.expanduser(_text(value))
    try:
        os.fsencode(expanded)
    except UnicodeEncodeError:  # The locale cannot spell it, so the name on disk is UTF-8.
        return os.fsdecode(expanded.encode("utf-8", "surrogateescape"))
    return expanded


def _table(value: Any) -> str | Frame:
    if not hasattr(value, "iloc"):
        return _path(value)
    return Frame(value if value.ndim == 2 else value.to_frame(value.name or "target"))


def _like(value: Any) -> str:
    return value.on_disk().path if hasattr(value, "on_disk") else _path(value)


def _source(value: Any) -> Origin:
    if hasattr(value, "on_disk"):
        return cast(View, value.on_disk())
    if isinstance(value, str | bytes | os.PathLike) or hasattr(value, "columns"):
        return _table(value)
    # The order of a set differs from run to run.
    return tuple(map(_text, sorted(value) if isinstance(value, set | frozenset) else value))


def _condition(value: Any) -> str:
    if not CONDITION_PARTS.fullmatch(value):
        raise ValueError
    return without_surrogates(value)


def _cell(value: Any) -> str:
    if value != value:  # NaN is itself a blank.
        raise ValueError
    return _text(str(value).strip())


def _size(value: Any) -> tuple[int, int]:
    if isinstance(value, str):
        value = re.split("[xX]", value)
    sides = list(map(whole(0).parse, value if isinstance(value, list | tuple) else [value]))
    height, width = sides * 2 if len(sides) == 1 else sides
    return height, width


def _names(value: Any) -> tuple[str, ...]:
    names = tuple(map(str.strip, value.split(",") if isinstance(value, str) else value))
    return tuple(map(_text, names))


def _bands(value: Any) -> tuple[int, ...] | str:
    if isinstance(value, str):
        if value.strip().lower() == ALL_BANDS:
            return ALL_BANDS
        value = value.split(",")
    numbers = tuple(map(whole(1).parse, [value] if isinstance(value, int) else value))
    if not numbers:
        raise ValueError
    return numbers


def _function(value: Any) -> Any:
    return value if callable(value) else os.fspath(value)


def _encoding_name(value: Any) -> str:
    try:
        "a".encode(value)
    except LookupError:
        raise ValueError from None
    return str(value)


CONDITION_PARTS = re.compile(r"(.+?)(!=|==?)(.*)", re.DOTALL)
CONDITION = Kind(_condition, "a column and a value, as in split=train", "COL=VALUE")
CELL = Kind(_cell, "a value that is not blank", "VALUE")
TABLE = Kind(_table, "a file's name, or a pandas DataFrame", "FILE")
LIKE = Kind(_like, "text that is not empty, or an open store", "STORE")
SOURCE = Kind(_source, "text that is not empty, a list of paths or a pandas DataFrame", "SOURCE")
SIZE = Kind(_size, "a number such as 256, or HxW such as 192x256", "N")
NAMES = Kind(_names, "names with commas between them", "NAMES")
COLUMN = Kind(lambda value: without_surrogates(str(value)), "a column's name", "COL")
WINDOW = Kind(parse_window, "CENTER:WIDTH, such as 40:400, or minmax", "CENTER:WIDTH")
BANDS = Kind(_bands, "all, or numbers from 1 such as 4,3,2", "LIST")
FUNCTION = Kind(_function, "module:function", "MOD:FUNC")
ENCODING_NAME = Kind(_encoding_name, "the name of a text encoding, such as cp1252", "NAME")
