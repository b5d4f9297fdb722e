"""The user's own step: finding it, and holding it to its contract."""

import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import import_module
from typing import Any

import numpy as np

from pipeprep.imaging.functions.function_hash import function_hash
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, UsageError
from pipeprep.model.recipe import Steps

Function = Callable[..., Any]


@dataclass(frozen=True)
class Transform:
    name: str
    hash: str
    function: Function

    def __call__(self, pixels: Array) -> Array:
        """For an image with no mask, such as a test set's, a function of both returns None too."""
        result = self._result(pixels, mask=None) if self._needs_mask else self._result(pixels)
        if isinstance(result, tuple) and len(result) == 2 and result[1] is None:
            result = result[0]
        return self._checked(result, pixels, "")

    def with_mask(self, pixels: Array, mask: Array) -> tuple[Array, Array]:
        result = self._result(pixels, mask=mask.copy())
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise BadImage(f"{self.name} must return the image and the mask")
        return self._checked(result[0], pixels, ""), self._checked(result[1], mask, "a mask of ")

    def check_takes_mask(self) -> None:
        check_takes_mask(self.name, self.function, "image")

    @cached_property
    def _needs_mask(self) -> bool:
        return not _accepts(self.function, "image") and _accepts(self.function, "image", mask=None)

    def _result(self, pixels: Array, **keywords: Array | None) -> Any:
        try:
            return self.function(pixels.copy(), **keywords)
        except Exception as error:
            raise BadImage(f"{self.name} raised {type(error).__name__}: {error}") from error

    def _checked(self, returned: Any, given: Array, what: str) -> Array:
        try:
            result = np.asarray(returned)
        except Exception as error:
            raise BadImage(f"{self.name} returned no array: {error}") from error
        if result.ndim == 2 and given.ndim == 3:
            result = result[..., None]
        if result.shape != given.shape or result.dtype != given.dtype:
            raise BadImage(
                f"{self.name} returned {what}{result.dtype} {result.shape}; "
                f"it must keep {given.dtype} {given.shape}"
            )
        return result


def check_takes_mask(name: str, function: Function, *arguments: str, way_out: str = "") -> None:
    """`arguments` name what the function gets before the mask. `way_out` is further advice."""
    if not _accepts(function, *arguments, mask=None):
        raise UsageError(
            f"there are masks, and {name} takes only the image, so it could move the image and "
            "leave the mask",
            advice=f"Give a function of ({', '.join(arguments)}, mask=None) that returns both. "
            f"{way_out}".strip(),
        )


def _accepts(function: Function, *arguments: str, **keywords: None) -> bool:
    try:
        # A torch module's own signature takes anything.
        inspect.signature(getattr(function, "forward", function)).bind(*arguments, **keywords)
    except (TypeError, ValueError):
        return False
    return True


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
    return name, function_hash(function, named), function


def check_given_again(steps: Steps, transform: Transform | None, how: str) -> None:
    given = (transform.name, transform.hash) if transform else None
    for step in steps:
        check_same_code("transform", step.transform, step.transform_hash, given, how)


def check_same_code(
    role: str, name: str | None, hash: str | None, given: tuple[str, str] | None, how: str
) -> None:
    """`name` and `hash` are what a step recorded, and `given` the same of the user's function."""
    if name is None:
        return
    if given is None:
        raise UsageError(f"the store was made with the {role} {name}; give {how}")
    given_name, given_hash = given
    if given_hash != hash:
        raise UsageError(
            f"{given_name} is not the code that the store was made with ({name}, as it was then)",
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
