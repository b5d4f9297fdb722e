"""Errors that say what is wrong, where, and what to do next."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from pipeprep.model.installing import install_command
from pipeprep.model.wording import escaped, shortened

# A message quotes the user's values, which may be whole images or tables. So each part has a limit.
_HEADLINE_CHARACTERS, _CAUSE_CHARACTERS, _ADVICE_CHARACTERS = 700, 500, 1500
_MOST_FAULTS_SHOWN = 200


@dataclass(frozen=True)
class Fault:
    """One file, row or id, and what is wrong with it."""

    name: str
    cause: str


def fault_lines(
    faults: Sequence[Fault], shown: int | None = None, full_list: str = "--json"
) -> list[str]:
    lines = [
        f"  {shortened(escaped(one.name))}  {shortened(escaped(one.cause), _CAUSE_CHARACTERS)}"
        for one in faults[: _MOST_FAULTS_SHOWN if shown is None else shown]
    ]
    if len(lines) < len(faults):
        where = f" ({full_list} lists them all)" if shown is None else ""
        lines.append(f"  and {len(faults) - len(lines):,} more{where}")
    return lines


def of_both_kinds(first: list[Fault], second: list[Fault]) -> list[Fault]:
    """Two lists as one, in an order that puts some of each among the ten that an error shows."""
    return first[:5] + second[:5] + first[5:] + second[5:]


class PipeprepError(Exception):
    """The base of every error that pipeprep raises on purpose.

    An error has a `headline`, `advice`, the command's `exit_status`, and `faults`: every culprit's
    `name` and `cause`. Its message has the first `shown` (None: up to 200), and cuts long text.
    """

    exit_status = 1
    full_list = "--json"

    def __init__(
        self, headline: str, faults: Iterable[Fault] = (), advice: str = "", shown: int | None = 10
    ) -> None:
        self.headline = shortened(headline, _HEADLINE_CHARACTERS)
        super().__init__(self.headline)
        self.faults = list(faults)
        self.advice = shortened(advice, _ADVICE_CHARACTERS)
        self.shown = shown

    def __str__(self) -> str:
        advice = [self.advice] if self.advice else []
        faults = fault_lines(self.faults, self.shown, self.full_list)
        return "\n".join([self.headline, *faults, *advice])


class UsageError(PipeprepError, ValueError):
    """An argument makes no sense, or an extra is missing. It is also a ValueError."""

    exit_status = 2


class DataError(PipeprepError):
    """The images or the label table cannot be used as they are."""


class BadImage(DataError):
    """A DataError for one image. A job collects these and carries on."""


class StoreError(PipeprepError):
    """A store is missing or damaged, cannot be written, or refuses an update."""


class NoStore(StoreError):
    """There is nothing at the path, or something that never was a store."""


class MissingExtra(UsageError, ImportError):
    """An optional library is needed and not installed."""


def require(module: str, extra: str, purpose: str) -> Any:
    """Import an optional library, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise MissingExtra(
            f"{purpose} needs {module}, from pipeprep's `{extra}` extra: {install_command(module)}"
        ) from None


def too_large(size: str, limit: str) -> BadImage:
    return BadImage(
        f"{size} is past the limit of {limit}; only a tiled TIFF may be larger, with --tile and "
        "the `tiff` extra"
    )
