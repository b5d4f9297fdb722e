"""Errors as a caller in Python needs them: with keywords for flags, under a short traceback.

Each message is written once, with flags. Users' own text in it stays as it is: the names of faults,
the call's arguments, and all that is in quotes, where `printable` puts a name with a flag in it.
"""

import json
import os
import re
from collections.abc import Callable
from functools import wraps
from inspect import isfunction, stack
from typing import Any, ParamSpec, TypeVar

from pipeprep.config.option import Option
from pipeprep.config.settings import COMMANDS
from pipeprep.model.errors import Fault, PipeprepError, UsageError

P = ParamSpec("P")
R = TypeVar("R")

_OPTIONS = {one.label: one for kind in COMMANDS.values() for one in kind.options().values()}
_QUOTED = r"""'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*\""""
_COMMAND = rf"`[^`\n]*`|pipeprep (?:{'|'.join(COMMANDS)}) .*"
_END = r"(?=[.,;:)]*(?:\s|$))"
_VALUE = rf"(?:{_QUOTED}|(?!--)\S+?){_END}"
_FLAG = (
    rf"(?<![^\s(])(?P<flag>--[a-z-]+)(?:[ =](?P<value>{_VALUE}))?{_END}"
    rf"(?P<repeats>(?: (?P=flag) {_VALUE})*)"
)
# A plain word after a flag is prose, as in "--group needs", unless the phrase ends with it.
_PHRASE_END = re.compile(r"[.,;:]|$| (to |\(| #)", re.MULTILINE)


def for_python(function: Callable[P, R]) -> Callable[P, R]:
    """The command line calls `__wrapped__`, and so keeps its flags."""

    @wraps(function)
    def public(*arguments: P.args, **keywords: P.kwargs) -> R:
        try:
            return function(*arguments, **keywords)
        except PipeprepError as error:
            _reword(error, [*arguments, *keywords.values()])
            raise error.with_traceback(None) from error.__cause__

    return public


def methods_for_python(kind: type[R]) -> type[R]:
    for name, member in vars(kind).items():
        if isfunction(member) and not name.startswith("_"):
            setattr(kind, name, for_python(member))
    return kind


def level_of_caller() -> int:
    """The `stacklevel` that makes a warning point at the user's own line."""
    names = (one.frame.f_globals.get("__name__", "") for one in stack(0))
    return next((level for level, name in enumerate(names) if not name.startswith("pipeprep.")), 1)


def _reword(error: PipeprepError, given: list[Any]) -> None:
    texts = [str(value) for value in given if isinstance(value, str | os.PathLike)]
    error.headline, error.advice = (
        with_keywords(one, texts) for one in (error.headline, error.advice)
    )
    causes = {cause: with_keywords(cause, texts) for cause in {one.cause for one in error.faults}}
    error.faults = [Fault(fault.name, causes[fault.cause]) for fault in error.faults]
    error.args, error.full_list = (error.headline,), "its `faults`"


def with_keywords(message: str, given: list[str]) -> str:
    """`--skip-bad` as `skip_bad=True`, and `--group none` as `group="none"`."""

    def as_keyword(found: re.Match[str]) -> str:
        if not (option := _OPTIONS.get(found["flag"])):
            return found[0]
        if option.kind.metavar and _has_value(option, found, given):
            values = [found["value"], *re.findall(f" ({_VALUE})", found["repeats"])]
            written = ", ".join(_as_literal(option, value) for value in values)
            keyword = f"{option.name}={f'[{written}]' if found['repeats'] else written}"
            return keyword + "," * message.startswith(" --", found.end())
        keyword = f"`{option.name}=`" if option.kind.metavar else f"{option.name}=True"
        return keyword + with_keywords(found[0].removeprefix(found["flag"]), given)

    kept = [rf"(?<!\w)(?:{_QUOTED})", _COMMAND, *(re.escape(one) for one in given if "--" in one)]
    return re.sub("|".join([*kept, _FLAG]), as_keyword, message)


def _has_value(option: Option[Any, Any], found: re.Match[str], given: list[str]) -> bool:
    if not (word := found["value"]):
        return False
    if not (word.isalpha() and word.islower()) or word in ("none", *given):
        return word[0] != "(" and not word.endswith("'s")  # not "the --like store's"
    if option.kind.metavar == "COL":
        return bool(found["repeats"] or _PHRASE_END.match(found.string, found.end("value")))
    return _takes(option, word) and not _takes(option, "anything")


def _takes(option: Option[Any, Any], word: str) -> bool:
    try:
        option.parsed(word)
    except UsageError:
        return False
    return True


def _as_literal(option: Option[Any, Any], value: str) -> str:
    if re.fullmatch("0|[1-9][0-9]*", value) or value == option.kind.metavar:
        return value
    is_quoted = re.fullmatch(_QUOTED, value)
    return json.dumps(value[1:-1] if is_quoted else value, ensure_ascii=False)
