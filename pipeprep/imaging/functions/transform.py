"""The user's own step: finding it, and holding it to its contract."""

import inspect
import os
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import import_module
from itertools import combinations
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
    field_probes: Mapping[str, Callable[[Array], Array]]  # each makes a field for the probe
    with_items: Collection[str]  # the fields that it may lengthen or shorten

    def __call__(self, pixels: Array) -> Array:
        """For an image without its fields, such as a test set's, each is None, and so returned."""
        result = self._result(pixels, **dict.fromkeys(next(iter(self._fields_taken), ())))
        if isinstance(result, tuple) and result[1:] and all(one is None for one in result[1:]):
            result = result[0]
        return self._checked(result, pixels, "")

    def with_fields(self, pixels: Array, fields: dict[str, Array]) -> tuple[Array, list[Array]]:
        """The function gets each field by its name, and returns them in order after the image."""
        result = self._result(pixels, **{name: one.copy() for name, one in fields.items()})
        if not isinstance(result, tuple | list) or len(result) != 1 + len(fields):
            raise BadImage(f"{self.name} must return the {' and the '.join(['image', *fields])}")
        return self._checked(result[0], pixels, ""), [
            self._checked(returned, given, name)
            for returned, (name, given) in zip(result[1:], fields.items(), strict=True)
        ]

    def sketches(self, probe: Array, runs: int) -> tuple[str, ...]:
        """Of the image alone, and then with each set of fields that the function takes."""
        together = (self._sketch_with(names, probe, runs) for names in self._fields_taken if names)
        return sketch_of(lambda: self(probe), runs, probe), *together

    def _sketch_with(self, names: tuple[str, ...], probe: Array, runs: int) -> str:
        given = {name: self.field_probes[name](probe) for name in names}

        def joined(image: Array, others: list[Array]) -> Array:
            """Each part is brought to the probe's scale and count, so that all weigh alike."""
            pairs = zip([image, *others], [probe, *given.values()], strict=True)
            return np.array([np.resize(new / float(old.max()), probe.size) for new, old in pairs])

        unchanged = joined(probe, list(given.values()))
        return sketch_of(lambda: joined(*self.with_fields(probe, given)), runs, unchanged)

    @cached_property
    def _fields_taken(self) -> list[tuple[str, ...]]:
        """Each set of fields that the function can be called with, from the smallest."""
        known, signature = self.field_probes, _signature_of(self.function)
        sets = (names for count in range(len(known) + 1) for names in combinations(known, count))
        return [names for names in sets if _binds(signature, "image", **dict.fromkeys(names))]

    def _result(self, pixels: Array, **keywords: Array | None) -> Any:
        try:
            return self.function(pixels.copy(), **keywords)
        except Exception as error:
            raise BadImage(f"{self.name} raised {type(error).__name__}: {error}") from error

    def _checked(self, returned: Any, given: Array, field: str) -> Array:
        try:
            result = np.asarray(returned)
        except Exception as error:
            raise BadImage(f"{self.name} returned no array: {error}") from error
        if result.ndim == 2 and given.ndim == 3:
            result = result[..., None]
        free_axes = int(field in self.with_items)
        if (result.shape[free_axes:], result.dtype) != (given.shape[free_axes:], given.dtype):
            what = field and (f"{field} of " if free_axes else f"a {field} of ")
            raise BadImage(
                f"{self.name} returned {what}{result.dtype} {result.shape}; "
                f"it must keep {given.dtype} {given.shape}"
            )
        return result


def takes(function: Any, /, *arguments: str, **keywords: None) -> bool:
    return _binds(_signature_of(function), *arguments, **keywords)


def _signature_of(function: Any) -> inspect.Signature:
    try:
        # A torch module's own signature takes anything.
        return inspect.signature(getattr(function, "forward", function))
    except (TypeError, ValueError):  # Some built-in functions do not say what they take.
        return inspect.Signature()


def _binds(signature: inspect.Signature, /, *arguments: str, **keywords: None) -> bool:
    try:
        signature.bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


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
