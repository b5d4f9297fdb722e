"""The user's own step: finding it, fingerprinting it, and holding it to its contract."""

import inspect
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from pipeprep.arrays import Array, checksum
from pipeprep.errors import BadImage, UsageError
from pipeprep.recipe import Steps

Function = Callable[[Array], Any]
_DEPTH = 5  # of the settings that are fingerprinted, which may refer to each other


@dataclass(frozen=True)
class Transform:
    name: str
    hash: str
    function: Function

    def __call__(self, pixels: Array) -> Array:
        try:
            result = np.asarray(self.function(pixels.copy()))
        except Exception as error:
            raise BadImage(f"{self.name} raised {type(error).__name__}: {error}") from error
        if result.ndim == 2:
            result = result[..., None]
        if result.shape != pixels.shape or result.dtype != pixels.dtype:
            raise BadImage(
                f"{self.name} returned {result.dtype} {result.shape}; "
                f"it must keep {pixels.dtype} {pixels.shape}"
            )
        return result


def load_transform(given: str | Function | None) -> Transform | None:
    """`given` is always the user's word; a name found in a store is never imported."""
    if given is None:
        return None
    function = _imported(given) if isinstance(given, str) else given
    named: Any = function.func if isinstance(function, partial) else function
    if not hasattr(named, "__qualname__"):
        named = type(named)
    name = f"{named.__module__}:{named.__qualname__}"
    return Transform(name, _fingerprint(function, named), function)


def check_given_again(steps: Steps, transform: Transform | None, how: str) -> None:
    for step in steps:
        if step.transform is None or (transform and transform.hash == step.transform_hash):
            continue
        if transform is None:
            raise UsageError(f"the store was made with the transform {step.transform}; give {how}")
        raise UsageError(
            f"{transform.name} is not the code that the store was made with ({step.transform}, "
            "as it was then)",
            advice="Restore that code, or pack the store again with this.",
        )


def _imported(spec: str) -> Function:
    module, _, attribute = spec.rpartition(":")
    if not module or not attribute:
        raise UsageError(f"--transform takes module:function, not {spec!r}")
    # A console script, unlike `python -m`, does not look in the working directory.
    sys.path.insert(0, here := os.getcwd())
    try:
        function = getattr(import_module(module.removesuffix(".py").replace("/", ".")), attribute)
    except Exception as error:
        raise UsageError(f"--transform {spec}: {type(error).__name__}: {error}") from None
    finally:
        sys.path.remove(here)
    if not callable(function):
        raise UsageError(f"--transform {spec} is not a function")
    found: Function = function
    return found


def _fingerprint(function: Function, named: Any) -> str:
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
        captured = inspect.getclosurevars(value)
        inner = dict(sorted({**captured.globals, **captured.nonlocals}.items()))
        if "append" in value.__code__.co_names:  # Such a list is a log, not a setting.
            inner = {name: item for name, item in inner.items() if not isinstance(item, list)}
        inner |= {"": _source(value), "()": value.__defaults__, "*": value.__kwdefaults__}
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
