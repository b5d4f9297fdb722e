"""Giving a function a command's options as its keywords, so that none is written down twice.

mypy and editors take the signature from the settings class. `help()` and notebooks read
`__signature__` and `__doc__`, which are made here from the same fields.
"""

import inspect
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast, get_args

from pipeprep.config.resolve import refuse_unknown, resolve
from pipeprep.config.settings import Settings

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S", bound=Settings)


def keywords_of(settings_class: Callable[P, S]) -> Callable[[Callable[[S], R]], Callable[P, R]]:
    """Turn a function of settings into a function of their fields."""
    kind = cast(type[S], settings_class)
    given_types = {field.name: get_args(field.type)[0] for field in fields(kind)}
    parameters = [
        parameter.replace(annotation=given_types[name] | None)
        for name, parameter in inspect.signature(kind).parameters.items()
    ]

    def decorate(run: Callable[[S], R]) -> Callable[P, R]:
        signature = inspect.signature(run).replace(parameters=parameters)

        @wraps(run)
        def function(*arguments: P.args, **keywords: P.kwargs) -> R:
            return run(resolve(kind, signature.bind(*arguments, **keywords).arguments))

        function.__signature__ = signature  # type: ignore[attr-defined]
        return documented(kind)(function)

    return decorate


def documented(kind: type[Settings]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Add each option's help to the docstring, and answer a mistyped keyword with the nearest."""
    options = kind.options()
    sections = [
        f"{heading}:" + "".join(f"\n    {option.name}: {option.help}" for option in listed)
        for heading, listed in kind.sections().items()
    ]

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def checked(*arguments: Any, **keywords: Any) -> R:
            refuse_unknown(keywords, options, f"{kind.command} has no option")
            return function(*arguments, **keywords)

        checked.__doc__ = "\n\n".join([inspect.getdoc(function) or "", *sections])
        return checked

    return decorate
