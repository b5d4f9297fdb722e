"""From what the user gave, and from the config file that they named, to a command's settings."""

import tomllib
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from pipeprep.config.option import Argument
from pipeprep.config.settings import COMMANDS, PackSettings, Settings
from pipeprep.model.errors import UsageError

S = TypeVar("S", bound=Settings)


def resolve(kind: type[S], given: Mapping[str, Any]) -> S:
    """Check a command's arguments and options, filling the gaps from its config file."""
    options = kind.options()
    values = {name: value for name, value in given.items() if value is not None}
    if "config" in values:
        values = _from_config(options["config"].parsed(values["config"]), kind.command) | values
    refuse_unknown(values, options, f"{kind.command} has no option")
    for name, option in options.items():
        if isinstance(option, Argument) and name not in values:
            raise UsageError(
                f"{kind.command} needs its {name}, as an argument or as `{name}` in a --config file"
            )
    return kind(**values)


def sized_paths(template: str, sizes: Sequence[tuple[int, int]]) -> list[str]:
    """One output path for each size."""
    if "{size}" not in template:
        if len(sizes) > 1:
            raise UsageError("several sizes need {size} in the output path, as in train_{size}.h5")
        return [template]
    if not sizes:
        raise UsageError(f"{template} holds {{size}}, so it needs --size")
    return [template.replace("{size}", str(h) if h == w else f"{h}x{w}") for h, w in sizes]


def refuse_unknown(names: Collection[str], known: Collection[str], complaint: str) -> None:
    for name in names:
        if name not in known:
            close = get_close_matches(name.lower(), known, n=1)
            hint = f"; is it `{close[0]}`?" if close else ""
            raise UsageError(f"{complaint} `{name}`{hint}")


def _from_config(path: str, command: str) -> dict[str, Any]:
    """Top-level keys serve every command that has them; a [command] table overrides them."""
    try:
        document = _snake_case(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML in UTF-8: {error}") from None
    keys = {name: kind.options().keys() - {"config"} for name, kind in COMMANDS.items()}
    tables = {name: document.pop(name, {}) for name in COMMANDS}
    refuse_unknown(document, set().union(*keys.values()), f"{path} has an unknown key")
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise UsageError(f"{path}: `{name}` must be a table, written [{name}]")
        tables[name] = _snake_case(table)
        refuse_unknown(tables[name], keys[name], f"{path}: [{name}] has an unknown key")
    values = {key: document[key] for key in keys[command] & document.keys()}
    values |= tables[command]
    packed = document | tables["pack"]
    if command == "verify" and "{size}" in str(values.get("store")) and "size" in packed:
        sizes = PackSettings.options()["size"].parsed(packed["size"])
        values["store"] = sized_paths(str(values["store"]), sizes)
    return values


def _snake_case(table: dict[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in table.items()}
