"""From what the user gave, and from the config file that they named, to a command's settings."""

import tomllib
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from pipeprep.config.option import Argument
from pipeprep.config.settings import COMMANDS, PackSettings, Settings, VerifySettings
from pipeprep.model.errors import UsageError

S = TypeVar("S", bound=Settings)
# What a test store takes from the job, since --like does not carry it.
_PASSED_TO_TEST = (
    "quiet jobs text_encoding transform decode skip_bad lenient overwrite scheduler".split()
)


def resolve(kind: type[S], given: Mapping[str, Any]) -> S:
    """Check a command's arguments and options, filling the gaps from its config file."""
    options = kind.options()
    values = {name: value for name, value in given.items() if value is not None}
    if "config" in values:
        values = _from_config(options["config"].parsed(values["config"]), kind.command) | values
    for name, option in options.items():
        if isinstance(option, Argument) and name not in values:
            raise UsageError(
                f"{kind.command} needs its {name}, as an argument or as `{name}` in a --config file"
            )
    return kind(**values)


def settings_for_test(settings: PackSettings) -> list[PackSettings]:
    """The jobs of the config file's [test] table: one like each of the stores."""
    jobs = []
    for like, values in _test_table(settings, sized_paths(settings.store, settings.size)):
        passed = {name: getattr(settings, name) for name in _PASSED_TO_TEST if name not in values}
        jobs.append(resolve(PackSettings, values | {"like": like}).changed(**passed))
    return jobs


def checks_for_test(settings: VerifySettings) -> list[VerifySettings]:
    """`verify` for each of those stores."""
    keys = VerifySettings.options().keys()
    return [
        resolve(VerifySettings, {name: values[name] for name in keys & values.keys()})
        for _, values in _test_table(settings, list(settings.store))
    ]


def _test_table(settings: Settings, stores: list[str]) -> list[tuple[str, dict[str, Any]]]:
    """Each store with the table for its test store; none unless these are the file's own stores."""
    if settings.config is None:
        return []
    document, tables = _read_config(settings.config)
    test, packed, options = tables["test"], document | tables["pack"], PackSettings.options()
    if not test or "store" not in packed:
        return []
    if not {"source", "store"} <= test.keys():
        raise UsageError(f"{settings.config}: [test] needs a `source` and a `store` of its own")
    sizes = getattr(settings, "size", None) or options["size"].parsed(packed.get("size", []))
    if stores != sized_paths(options["store"].parsed(packed["store"]), sizes):
        return []
    paths = sized_paths(options["store"].parsed(test["store"]), sizes)
    if set(paths) & set(stores):
        raise UsageError(f"{settings.config}: [test] needs a `store` of its own")
    return [(like, test | {"store": path}) for like, path in zip(stores, paths, strict=True)]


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


def _read_config(path: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its top-level keys, and its tables."""
    try:
        document = _snake_case(tomllib.loads(Path(path).read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML in UTF-8: {error}") from None
    keys = {name: kind.options().keys() - {"config"} for name, kind in COMMANDS.items()}
    keys["test"] = keys["pack"] - {"like", "size"}
    tables = {name: document.pop(name, {}) for name in keys}
    refuse_unknown(document, set().union(*keys.values()), f"{path} has an unknown key")
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise UsageError(f"{path}: `{name}` must be a table, written [{name}]")
        tables[name] = _snake_case(table)
        refuse_unknown(tables[name], keys[name], f"{path}: [{name}] has an unknown key")
    return document, tables


def _from_config(path: str, command: str) -> dict[str, Any]:
    """Top-level keys serve every command that has them; a [command] table overrides them."""
    document, tables = _read_config(path)
    values = {key: document[key] for key in COMMANDS[command].options().keys() & document.keys()}
    values |= tables[command]
    packed = document | tables["pack"]
    if command == "verify" and "{size}" in str(values.get("store")) and "size" in packed:
        sizes = PackSettings.options()["size"].parsed(packed["size"])
        values["store"] = sized_paths(str(values["store"]), sizes)
    return values


def _snake_case(table: dict[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in table.items()}
