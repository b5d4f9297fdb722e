"""A hash of what a user's function does, so that a change to it is noticed."""

import inspect
import re
import sys
from functools import partial
from typing import Any

import numpy as np

from pipeprep.model.arrays import checksum

_DEPTH = 5  # of the settings that are followed, which may refer to each other


def fingerprint(function: Any, named: Any) -> str:
    """The function's source and settings, and its whole module's source for the helpers it calls.

    A script or notebook is left out of that, as it changes for many other reasons.
    """
    parts = [_described(function, named.__module__, _DEPTH), _source(named)]
    if named.__module__ != "__main__":
        parts.append(_source(sys.modules.get(named.__module__)))
    return checksum(re.sub(r" at 0x\w+", "", "\n".join(parts)).encode(errors="replace"))


def _described(value: Any, module: str, depth: int) -> str:
    """A value and, within the user's own module, all that it refers to."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return checksum(value)
    inner: dict[Any, Any] = {}
    if isinstance(value, dict):
        inner = value
    elif isinstance(value, list | tuple):
        inner = dict(enumerate(value))
    elif isinstance(value, set | frozenset):
        return repr(sorted(map(repr, value)))
    elif isinstance(value, partial):
        inner = {"": value.func, "()": value.args, **value.keywords}
    elif inspect.ismethod(value):
        inner = {"": value.__func__, "self": value.__self__}
    elif getattr(value, "__module__", None) != module:
        return value.__name__ if inspect.ismodule(value) else repr(value)
    elif inspect.isfunction(value):
        captured, source = inspect.getclosurevars(value), _source(value)
        # A list that the function itself appends to is a log, not a setting.
        logs = re.findall(r"(?<![\w.])(\w+)\.append\(", source)
        names = sorted({**captured.globals, **captured.nonlocals}.items())
        inner = {name: item for name, item in names if name not in logs}
        inner |= {"": source, "()": value.__defaults__, "*": value.__kwdefaults__}
    else:
        fields = {
            **vars(value if isinstance(value, type) else type(value)),
            **getattr(value, "__dict__", {}),
        }
        inner = {
            name: item for name, item in fields.items() if name == "__call__" or name[:2] != "__"
        }
    return repr(
        [(key, _described(item, module, depth - 1)) for key, item in inner.items() if depth]
    )


def _source(definition: Any) -> str:
    try:
        return inspect.getsource(definition)
    except (OSError, TypeError):
        code = getattr(definition, "__code__", None)
        return repr(code and (code.co_code, code.co_consts, code.co_names))
