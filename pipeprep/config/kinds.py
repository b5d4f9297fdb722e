"""The kinds of value that options take. Each parser accepts a flag's text or a Python value."""

import operator
import os
import re
from collections.abc import Mapping
from typing import Any, cast

from pipeprep.config.option import Frame, Kind, Origin, PythonImages, View
from pipeprep.model.errors import UsageError
from pipeprep.model.recipe import ALL_BANDS, parse_window
from pipeprep.model.wording import without_surrogates

_LONGEST_PATH = 4096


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


def _text(value: Any) -> str:
    decoded = os.fsdecode(value)
    if not decoded:  # An unset shell variable must not pass for the working folder.
        raise ValueError
    return without_surrogates(decoded)


def possible_path(name: str) -> str:
    """Refuses a file's content given as its name, which the system's error would quote in full."""
    if "\0" in name or (len(name) > _LONGEST_PATH and "://" not in name):
        raise UsageError(f"a path is wanted, and no file can have the name {name!r}")
    return name


def _path(value: Any) -> str:
    # No shell expands the ~ in a config file or a Python string.
    expanded = os.path.expanduser(possible_path(_text(value)))
    try:
        os.fsencode(expanded)
    except UnicodeEncodeError:  # The locale cannot spell it, so the name on disk is UTF-8.
        return os.fsdecode(expanded.encode("utf-8", "surrogateescape"))
    return expanded


def _table(value: Any) -> str | Frame:
    if not hasattr(value, "iloc"):  # Not from pandas.
        return _path(value)
    is_series = value.ndim == 1
    return Frame(value.to_frame(value.name or "target") if is_series else value)


def _like(value: Any) -> str:
    return value.on_disk().path if hasattr(value, "on_disk") else _path(value)


def _source(value: Any) -> Origin:
    if hasattr(value, "on_disk"):  # An open store.
        return cast(View, value.on_disk())
    is_frame = hasattr(value, "iloc") and value.ndim == 2
    if is_frame and any(map(_is_file_content, value.iloc[:1].to_numpy().flat)):
        return PythonImages(value.reset_index(drop=not value.index.name).to_dict("records"))
    if isinstance(value, str | bytes | os.PathLike) or hasattr(value, "columns"):
        return _table(value)
    if hasattr(value, "__len__") and hasattr(value, "__getitem__") and _holds_images(value):
        return PythonImages(list(value) if hasattr(value, "iloc") else value)
    # The order of a set differs from run to run.
    return tuple(map(_text, sorted(value) if isinstance(value, set | frozenset) else value))


def _is_file_content(cell: Any) -> bool:
    data = cell.get("bytes") if isinstance(cell, Mapping) else cell
    return isinstance(data, bytes) and b"\0" in data


def _holds_images(value: Any) -> bool:
    """The other reading is a list of paths, or a mapping from paths to labels."""
    first = next(iter(value.values() if isinstance(value, Mapping) else value), None)
    if isinstance(first, bytes):
        return not os.path.exists(first)
    return not isinstance(first, str | os.PathLike | int | float | None)


def _condition(value: Any) -> str:
    if not CONDITION_PARTS.fullmatch(value):
        raise ValueError
    return without_surrogates(value)


def _cell(value: Any) -> str:
    if value != value:  # NaN, which is a blank itself.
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
ANNOTATIONS = Kind(_table, "a path, or a pandas DataFrame", "SOURCE")
LIKE = Kind(_like, "text that is not empty, or an open store", "STORE")
SOURCE = Kind(
    _source,
    "text that is not empty, a list of paths or a pandas DataFrame, or images in a mapping or a "
    "sequence with a length",
    "SOURCE",
)
SIZE = Kind(_size, "a number such as 256, or HxW such as 192x256", "N", takes_tuple=True)
NAMES = Kind(_names, "names with commas between them", "NAMES")
COLUMN = Kind(lambda value: without_surrogates(str(value)), "a column's name", "COL")
# Two channels may have the same window.
WINDOW = Kind(
    parse_window, "CENTER:WIDTH, such as 40:400, minmax or none", "CENTER:WIDTH", keeps_equal=True
)
BANDS = Kind(_bands, "all, or numbers from 1 such as 4,3,2", "LIST")
FUNCTION = Kind(_function, "module:function", "MOD:FUNC")
ENCODING_NAME = Kind(_encoding_name, "the name of a text encoding, such as cp1252", "NAME")
