"""`keys=` for Keras, whose `fit` needs `(inputs, targets)` and takes a dict for inputs alone."""

from collections.abc import ItemsView, KeysView
from functools import cache
from typing import Any, NamedTuple

from pipeprep.model.schema import IMAGE
from pipeprep.reader.batches.layout import FEATURES, ROW, TARGET


def for_fit(keys: dict[str, str], batch: dict[str, Any]) -> Any:
    """The dict as a pair. One with row numbers is for a step of the user's own, and stays."""
    inputs = {keys[part]: batch[keys[part]] for part in (IMAGE, FEATURES) if part in keys}
    others = (keys[part] for part in sorted(keys, key=lambda part: part != TARGET))
    targets = {key: batch[key] for key in others if key in batch and key not in inputs}
    return _pair(inputs, targets) if inputs and targets and ROW not in keys else batch


class _Pair(NamedTuple):
    inputs: dict[str, Any]
    targets: Any


class NamedPair(_Pair):
    """A pair in which a name finds its part, as in the dicts of the other readers."""

    only_target: str | None = None  # Keras refuses a dict of targets for a model of one output.

    def __getitem__(self, key: Any) -> Any:
        return self._parts()[key] if isinstance(key, str) else super().__getitem__(key)

    def __contains__(self, name: object) -> bool:
        return name in self._parts()

    def __reduce__(self) -> tuple[Any, ...]:
        return _pair, (self.inputs, self._named_targets())

    def keys(self) -> KeysView[str]:
        return self._parts().keys()

    def items(self) -> ItemsView[str, Any]:
        return self._parts().items()

    def _named_targets(self) -> Any:
        return self.targets if self.only_target is None else {self.only_target: self.targets}

    def _parts(self) -> dict[str, Any]:
        return {**self.inputs, **self._named_targets()}


def _pair(inputs: dict[str, Any], targets: dict[str, Any]) -> NamedPair:
    if len(targets) > 1:
        return NamedPair(inputs, targets)
    ((name, target),) = targets.items()
    return _type_of_pair(name)(inputs, target)


@cache
def _type_of_pair(only_target: str) -> type[NamedPair]:
    """The name is kept in the type, as Keras and tf.data rebuild a batch from type and values."""
    return type("NamedPair", (NamedPair,), {"only_target": only_target})
