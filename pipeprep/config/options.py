"""Every option, declared once for flags, TOML files and Python keywords.

An options dict holds only what the user gave, so "not given" and "the default" stay distinct:
`--like` and a resized folder supply whatever was not given.
"""

import operator
import os
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, TypedDict

from pipeprep.model import limits
from pipeprep.model.errors import UsageError
from pipeprep.model.recipe import CHOICES, Recipe

Location = str | os.PathLike[str]
Size = int | str | tuple[int, int]


DEFAULT_SEED, DEFAULT_BATCH_SIZE = 0, 64


def _text(value: Any) -> str:
    """text that is not empty"""
    if not (text := os.fsdecode(value)):  # An unset shell variable is not `.`.
        raise ValueError
    return text


@dataclass(frozen=True)
class Option:
    help: str
    metavar: str | None = None  # None for an on/off flag
    parse: Callable[[Any], Any] = _text
    repeats: bool = False


def _whole(least: int, most: int = 2**32 - 1) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        number = int(value) if isinstance(value, str) else operator.index(value)
        if isinstance(value, bool) or not least <= number <= most:
            raise ValueError
        return number

    parse.__doc__ = f"a whole number from {least} to {most}"
    return parse


def _size(value: Any) -> tuple[int, int]:
    """a number such as 256, or HxW such as 192x256"""
    if isinstance(value, str):
        value = re.split("[xX]", value)
    sides = list(map(_whole(0), value if isinstance(value, list | tuple) else [value]))
    height, width = sides * 2 if len(sides) == 1 else sides
    return height, width


def _names(value: Any) -> tuple[str, ...]:
    """names with commas between them"""
    names = tuple(map(str.strip, value.split(",") if isinstance(value, str) else value))
    if not all(names):
        raise ValueError
    return names


def _word(value: Any) -> str:
    return str.lower(value).strip()


def _function(value: Any) -> Any:
    """module:function"""
    return value if callable(value) else os.fspath(value)


def _choice(name: str, purpose: str, default: str = "") -> Option:
    choices = ", ".join(CHOICES[name])
    return Option(
        f"{purpose}: {choices}. Default: {default or getattr(Recipe, name)}.", "NAME", _word
    )


_LABELS = Option("A CSV with a row per image. May repeat.", "FILE", repeats=True)


class CommonOptions(TypedDict, total=False):
    config: Annotated[Location, Option("Read options from a TOML file; flags win.", "FILE")]
    quiet: Annotated[bool, Option("Show no progress.")]


class WorkerOptions(CommonOptions, total=False):
    jobs: Annotated[int, Option("Local workers. Default: all cores.", "N", _whole(1, 1024))]


class ResizeOptions(WorkerOptions, total=False):
    size: Annotated[
        Size | list[Size],
        Option("N or HxW. May repeat, with {size} in the output path.", "N", _size, repeats=True),
    ]
    fit: Annotated[str, _choice("fit", "How to reach the size (the last two: resize only)")]
    filter: Annotated[str, _choice("filter", "Resampling (the last two imply --exact)")]
    exact: Annotated[bool, Option("Decode in full and resize with Pillow, pixel for pixel.")]
    mode: Annotated[str, _choice("mode", "Colour")]
    channels: Annotated[
        str | Sequence[str],
        Option("Stack <id>_<name>.* files into one sample, as in red,green,blue.", "NAMES", _names),
    ]
    dtype: Annotated[str, _choice("dtype", "Values", "uint8, or uint16 if every image is 16-bit")]
    encoding: Annotated[
        str,
        _choice(
            "encoding", "Compression (webp: resize only)", "raw in .h5 and .npy, otherwise jpeg"
        ),
    ]
    quality: Annotated[
        int, Option(f"For jpeg and webp. Default: {Recipe.quality}.", "N", _whole(1, 100))
    ]
    no_exif: Annotated[bool, Option("Do not turn images upright by their EXIF tag.")]
    no_icc: Annotated[bool, Option("Do not convert colour profiles to sRGB.")]
    transform: Annotated[
        str | Callable[[Any], Any],
        Option("Your own step on each resized array.", "MOD:FUNC", _function),
    ]
    like: Annotated[Location, Option("Take recipe, classes and column types from it.", "STORE")]
    skip_bad: Annotated[bool, Option("Leave out images that cannot be used, and record them.")]
    lenient: Annotated[bool, Option("Accept damaged JPEGs that still decode.")]
    overwrite: Annotated[bool, Option("Replace pipeprep's own output where an update cannot.")]
    scheduler: Annotated[str, Option("Run on the Dask cluster at this address.", "ADDRESS")]


class PackOptions(ResizeOptions, total=False):
    labels: Annotated[Location | Sequence[Location], _LABELS]
    id: Annotated[str, Option("The id column. Default: the one that names the files.", "COL")]
    target: Annotated[
        str | Sequence[str],
        Option(
            "The column to learn. May repeat. Default: target, label or class.", "COL", str, True
        ),
    ]
    multi_label: Annotated[bool, Option("Each target cell lists several classes.")]
    no_target: Annotated[bool, Option("Take only ids and order from the table or folders.")]
    subset: Annotated[bool, Option("Keep the rows and images that match; leave out the rest.")]
    folds: Annotated[int, Option("Add a stratified `fold` column.", "K", _whole(2, 1000))]
    group: Annotated[str, Option("Keep rows that share this column's value in one fold.", "COL")]
    seed: Annotated[
        int, Option(f"For --folds and --shuffle. Default: {DEFAULT_SEED}.", "N", _whole(0))
    ]
    shuffle: Annotated[bool, Option("Store the rows in a seeded random order.")]
    shards: Annotated[
        int, Option("TFRecord files. Default: about 128 MB each.", "N", _whole(1, limits.SHARDS))
    ]


class VerifyOptions(WorkerOptions, total=False):
    source: Annotated[Location, Option("Also compare with the images here.", "SRC")]
    labels: Annotated[Location | Sequence[Location], _LABELS]


class InfoOptions(CommonOptions, total=False):
    preview: Annotated[Location, Option("Draw a contact sheet with ids and labels.", "FILE.png")]
    csv: Annotated[Location, Option("Export the table, safe to open in a spreadsheet.", "FILE")]


class BenchOptions(WorkerOptions, total=False):
    batch_size: Annotated[
        int, Option(f"Images in a batch. Default: {DEFAULT_BATCH_SIZE}.", "N", _whole(1))
    ]


@dataclass(frozen=True)
class Command:
    """A command's options, and its positional arguments under their names in a config file."""

    arguments: tuple[str, ...]
    keywords: type

    @property
    def options(self) -> dict[str, Option]:
        return {name: hint.__metadata__[0] for name, hint in self.keywords.__annotations__.items()}

    @property
    def keys(self) -> set[str]:
        return {*self.arguments, *self.options} - {"config"}


COMMANDS = {
    "resize": Command(("source", "output"), ResizeOptions),
    "pack": Command(("source", "store"), PackOptions),
    "verify": Command(("store",), VerifyOptions),
    "info": Command(("store",), InfoOptions),
    "bench": Command(("store",), BenchOptions),
}
Options = Mapping[str, Any]


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def resolve(command_name: str, given: Options) -> Options:
    """Check and parse a command's arguments and options, filling gaps from its config file.

    Options that repeat come back as lists, and flags that are off are left out.
    """
    command = COMMANDS[command_name]
    values = {name: value for name, value in given.items() if value is not None}
    if config := values.pop("config", None):
        values = _from_config(config, command_name) | values
    _refuse_unknown(values, command.keys, f"{command_name} has no option")
    for name in command.arguments:
        if name not in values:
            raise UsageError(
                f"{command_name} needs its {name}, as an argument or as `{name}` in a --config file"
            )
    argument = Option("", "PATH", repeats=command_name == "verify")
    parsed = {
        name: _parse(name, command.options.get(name, argument), value)
        for name, value in values.items()
    }
    return {name: value for name, value in parsed.items() if value is not False and value != []}


def sized_paths(template: str, sizes: Sequence[tuple[int, int]]) -> list[str]:
    """One output path for each size."""
    if "{size}" not in template:
        if len(sizes) > 1:
            raise UsageError("several sizes need {size} in the output path, as in train_{size}.h5")
        return [template]
    if not sizes:
        raise UsageError(f"{template} holds {{size}}, so it needs --size")
    return [template.replace("{size}", str(h) if h == w else f"{h}x{w}") for h, w in sizes]


def _parse(name: str, option: Option, value: Any) -> Any:
    if option.metavar is None:
        if not isinstance(value, bool):
            raise UsageError(f"{flag(name)} is true or false, not {value!r}")
        return value
    # A pair of numbers is one size, height by width.
    several = isinstance(value, list) or (isinstance(value, tuple) and option.parse is not _size)
    try:
        if option.repeats:
            return list(dict.fromkeys(map(option.parse, value if several else [value])))
        return option.parse(value)
    except (TypeError, ValueError):
        ours = option.parse.__module__ == __name__
        wanted = (ours and option.parse.__doc__) or "text"
        label = name.upper() if option.metavar == "PATH" else flag(name)
        shown = value[0] if several and len(value) == 1 else value
        raise UsageError(f"{label} takes {wanted}, not {shown!r}") from None


def _from_config(path: Location, command_name: str) -> dict[str, Any]:
    """Top-level keys serve every command that has them; a [command] table overrides them."""
    try:
        document = _snake_case(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML in UTF-8: {error}") from None
    tables = {name: document.pop(name, {}) for name in COMMANDS}
    every_key = set().union(*(command.keys for command in COMMANDS.values()))
    _refuse_unknown(document, every_key, f"{path} has an unknown key")
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise UsageError(f"{path}: `{name}` must be a table, written [{name}]")
        tables[name] = _snake_case(table)
        _refuse_unknown(tables[name], COMMANDS[name].keys, f"{path}: [{name}] has an unknown key")
    values = {key: document[key] for key in COMMANDS[command_name].keys & document.keys()}
    values |= tables[command_name]
    packed = document | tables["pack"]
    if command_name == "verify" and "{size}" in str(values.get("store")) and "size" in packed:
        sizes = _parse("size", COMMANDS["pack"].options["size"], packed["size"])
        values["store"] = sized_paths(str(values["store"]), sizes)
    return values


def _snake_case(table: dict[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in table.items()}


def _refuse_unknown(values: Options, known: set[str], complaint: str) -> None:
    for name in values.keys() - known:
        close = get_close_matches(name.lower(), known, n=1)
        raise UsageError(f"{complaint} `{name}`" + (f"; is it `{close[0]}`?" if close else ""))
