"""A batch is a dict of *parts*: the image, the row's other fields, its target, features and number.

Every adapter makes such a dict, of its own arrays or tensors. `BatchLayout` says which parts are
wanted, takes them through the user's transform, and gives them as a tuple or under their `keys`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pipeprep.fields import kind_of, kinds
from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError
from pipeprep.model.schema import IMAGE
from pipeprep.model.wording import listed
from pipeprep.reader.batches.arguments import check_columns
from pipeprep.reader.views.store import Store, fields_in_batches
from pipeprep.reader.views.table import Fill, feature_matrix

Keys = Mapping[str, str] | Sequence[str] | None
Parts = dict[str, Any]  # A part that the store lacks is absent.
TARGET, FEATURES, ROW = "target", "features", "row"


class BatchLayout:
    def __init__(self, store: Store, keys: Keys, columns: Any = None, fill: Fill = None) -> None:
        self.store, columns = store, check_columns(columns, fill)
        self._features = feature_matrix(store.labels, columns, fill) if columns else None
        names = fields_in_batches(store) if store.pixels.field.name == IMAGE else []
        self.keys = _checked_keys(keys, names, bool(columns))  # empty for tuples
        # Those that follow the image. One that the keys do not name is left unread.
        self.fields = {
            name: store.pixels.other_field(name).field
            for name in names
            if not self.keys or name in self.keys
        }
        self.with_items = [name for name, field in self.fields.items() if kind_of(field).has_items]

    def labels(self, rows: Array) -> dict[str, Array]:
        """The parts that are not fields, for these rows of the view."""
        columns = {FEATURES: self._features, TARGET: self.store.labels.targets}
        parts = {name: values[rows] for name, values in columns.items() if values is not None}
        return parts | {ROW: rows % len(self.store)} if ROW in self.keys else parts

    def check_function(self, name: str, function: Any, *arguments: str) -> None:
        names = list(self.fields)
        if function is not None and names:
            way_out = f"Or give keys= that name no {' or '.join(names)}."
            kind = kind_of(self.fields[names[0]])
            kind.check_function(names, name, function, *arguments, way_out=way_out)

    def result_parts(self, name: str, result: Any) -> Parts:
        """What a user's function returned: the image, and with it each field that it was given."""
        if not self.fields:
            return {IMAGE: result}
        names = IMAGE, *self.fields
        if not isinstance(result, tuple | list) or len(result) != len(names):
            fault = f"not {type(result).__name__}"
        else:
            parts = dict(zip(names, result, strict=False))
            if not (absent := [field for field in self.fields if parts[field] is None]):
                return parts
            fault = f"and its {absent[0]} was None"
        raise UsageError(f"{name} must return ({', '.join(names)}), {fault}")

    def through_albumentations(self, pipeline: Any, image: Any, **fields: Any) -> Any:
        """It takes keywords alone and returns a dict. This returns what other functions do."""
        given: Parts = {}
        for name, field in self.fields.items():
            given |= kind_of(field).to_albumentations(field, fields[name], pipeline)
        result = pipeline(image=image, **given)
        others = [kind_of(one).from_albumentations(one, result) for one in self.fields.values()]
        return (result["image"], *others) if others else result["image"]

    def transformed(
        self, transform: Any, parts: Parts, axes: tuple[int, ...], then: Callable[[Any], Any]
    ) -> Parts:
        """Each sample gets its `axes` after the transform, if any. `then` gets its images."""
        fields, count = {name: parts[name] for name in self.fields}, len(parts[IMAGE])
        if transform is not None:
            parts = parts | self.result_parts("transform", transform(parts[IMAGE], **fields))
            parts[IMAGE] = then(parts[IMAGE])
        for name in (IMAGE, *fields) if axes else ():
            parts[name] = _with_axes(parts[name], count, axes, name in self.with_items)
        return parts

    def arranged(self, parts: Parts, as_whole: Callable[[Any], Any]) -> Any:
        """A dict under the keys, or else `(inputs, targets)`, in which the targets may be None.

        `as_whole` turns one of the adapter's arrays into class numbers.
        """
        targets = parts.get(TARGET)
        if self.fields:
            fields = {name: self._collated(name, parts[name], as_whole) for name in self.fields}
            parts = parts | fields
            targets = fields if len(fields) > 1 else next(iter(fields.values()))
        if self.keys:  # A part that the store lacks is left out, so that they serve a test store.
            return {key: parts[part] for part, key in self.keys.items() if part in parts}
        features = parts.get(FEATURES)
        return parts[IMAGE] if features is None else (parts[IMAGE], features), targets

    def _collated(self, name: str, values: Any, as_whole: Callable[[Any], Any]) -> Any:
        if isinstance(values, list):
            return [self._collated(name, one, as_whole) for one in values]
        return kind_of(self.fields[name]).collated(self.fields[name], values, as_whole)

    def samples(self, parts: Parts, as_whole: Callable[[Any], Any]) -> list[Any]:
        """Each row as `arranged`, but without targets it is the inputs alone."""
        batch = self.arranged(parts, as_whole)
        return _unbatched(
            batch if self.keys or batch[1] is not None else batch[0], len(parts[IMAGE])
        )


def is_albumentations(transform: Any) -> bool:
    return any(kind.__module__.startswith("albumentations.") for kind in type(transform).__mro__)


def _checked_keys(keys: Any, fields: list[str], has_features: bool) -> dict[str, str]:
    """The key of each part that is wanted. A list names parts as they are."""
    if keys is None:
        return {}
    known = [kind.name for kind in kinds() if kind.in_batches]
    parts = dict.fromkeys([IMAGE, TARGET, *known, *fields, FEATURES, ROW])
    if isinstance(keys, list | tuple):
        keys = {str(part): part for part in keys}
    if not isinstance(keys, Mapping) or not keys or not all(part in parts for part in keys):
        raise UsageError(f"keys is a dict that names some of {listed(parts, 20)}, not {keys!r}")
    if len({name for name in keys.values() if isinstance(name, str)}) < len(keys):
        raise UsageError(f"keys must give each part a name of its own, not {keys!r}")
    if has_features != (FEATURES in keys):
        raise UsageError('with keys, columns=[...] and a key for "features" go together')
    return dict(keys)


def _unbatched(batch: Any, count: int) -> list[Any]:
    """The samples of a tuple or dict of sequences."""
    if isinstance(batch, dict):
        parts = {key: _unbatched(part, count) for key, part in batch.items()}
        return [{key: part[index] for key, part in parts.items()} for index in range(count)]
    if isinstance(batch, tuple):
        return list(zip(*(_unbatched(part, count) for part in batch), strict=True))
    return list(batch)


def _with_axes(values: Any, count: int, axes: tuple[int, ...], has_items: bool) -> Any:
    if has_items and isinstance(values, list) and len(values) == count:
        for length in reversed(axes):
            values = [values[start : start + length] for start in range(0, len(values), length)]
        return values
    shape = tuple(getattr(values, "shape", ()))
    if shape[:1] != (count,):
        raise UsageError(
            "with views or stacks, transform must return one array, with every image in it"
        )
    return values.reshape(count // math.prod(axes), *axes, *shape[1:])
