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

from pipeprep.imaging.functions.fingerprint import UserFunction, sketch_of
from pipeprep.imaging.functions.syntax import code_digest
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, UsageError

Function = Callable[..., Any]


@dataclass(frozen=True)
class Transform(UserFunction):
    function: Function

    def __call__(self, pixels: Array) -> Array:
        """For an image without its fields, such as a test set's, each is None, and so returned."""
        result = self._result(pixels, **self._absent)
        if isinstance(result, tuple) and result[1:] and all(one is None for one in result[1:]):
            result = result[0]
        return self._checked(result, pixels, "")

    def with_fields(self, pixels: Array, fields: dict[str, Array]) -> tuple[Array, list[Array]]:
        """The function gets each field by its name, and returns them in order after the image."""
        result = self._result(pixels, **{name: one.copy() for name, one in fields.items()})
        if not isinstance(result, tuple | list) or len(result) != 1 + len(fields):
            raise BadImage(f"{self.name} must return the {' and the '.join(['image', *fields])}")
        return self._checked(result[0], pixels, ""), [
            self._checked(returned, given, f"a {name} of ")
            for returned, (name, given) in zip(result[1:], fields.items(), strict=True)
        ]

    def sketches(self, probe: Array, runs: int) -> tuple[str, ...]:
        """Of the image alone, and then of the image and a mask, if the function takes one."""
        alone = sketch_of(lambda: self(probe), runs, probe)
        if not self._ways_to_call[1]:
            return (alone,)
        mask = (probe[..., 0] / probe.max() * 3.5).astype(np.uint8)

        def joined(image: Array, others: list[Array]) -> Array:
            """A step from one class to the next weighs as much as one from black to white."""
            return np.dstack([image, others[0] * float(probe.max())])

        def run() -> Array:
            return joined(*self.with_fields(probe, {"mask": mask}))

        return alone, sketch_of(run, runs, joined(probe, [mask]))

    @cached_property
    def _absent(self) -> dict[str, None]:
        alone, with_mask = self._ways_to_call
        return {"mask": None} if with_mask and not alone else {}

    @cached_property
    def _ways_to_call(self) -> tuple[bool, bool]:
        """Whether it takes an image alone, and whether it takes one with a mask."""
        try:
            # A torch module's own signature takes anything.
            signature = inspect.signature(getattr(self.function, "forward", self.function))
        except (TypeError, ValueError):
            return False, False
        return _binds(signature, "image"), _binds(signature, "image", mask=None)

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


def _binds(signature: inspect.Signature, *arguments: str, **keywords: None) -> bool:
    try:
        signature.bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


def load_transform(given: str | Function | None) -> Transform | None:
    return None if given is None else Transform(*load_function(given, "--transform"))


def load_function(given: str | Callable[..., Any], flag: str) -> tuple[str, str, Any]:
    """Its name, the digest of its code, and itself.

    `given` is always the user's word; a name found in a store is never imported.
    """
    function = _imported(given, flag) if isinstance(given, str) else given
    named: Any = function.func if isinstance(function, partial) else function
    if not hasattr(named, "__qualname__"):
        named = type(named)
    name = f"{named.__module__}:{named.__qualname__}"
    return name, code_digest(function, named.__module__), function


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
