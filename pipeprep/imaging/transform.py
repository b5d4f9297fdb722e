"""The user's own step: finding it, and holding it to its contract."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from pipeprep.imaging.fingerprint import fingerprint
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, UsageError
from pipeprep.model.recipe import Steps

Function = Callable[[Array], Any]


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
    return None if given is None else Transform(*load_function(given, "--transform"))


def load_function(given: str | Callable[..., Any], flag: str) -> tuple[str, str, Any]:
    """Its name, its hash and itself.

    `given` is always the user's word; a name found in a store is never imported.
    """
    function = _imported(given, flag) if isinstance(given, str) else given
    named: Any = function.func if isinstance(function, partial) else function
    if not hasattr(named, "__qualname__"):
        named = type(named)
    name = f"{named.__module__}:{named.__qualname__}"
    return name, fingerprint(function, named), function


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


def _imported(spec: str, flag: str) -> Function:
    module, _, attribute = spec.rpartition(":")
    if not module or not attribute:
        raise UsageError(f"{flag} takes module:function, not {spec!r}")
    # A console script, unlike `python -m`, does not look in the working directory.
    sys.path.insert(0, here := os.getcwd())
    try:
        function = getattr(import_module(module.removesuffix(".py").replace("/", ".")), attribute)
    except Exception as error:
        raise UsageError(f"{flag} {spec}: {type(error).__name__}: {error}") from None
    finally:
        sys.path.remove(here)
    if not callable(function):
        raise UsageError(f"{flag} {spec} is not a function")
    found: Function = function
    return found
