"""Targets and columns that come from the user's arrays: `with_targets` and `with_columns`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from pipeprep.model import limits
from pipeprep.model.arrays import Array, is_text, text_array, texts
from pipeprep.model.errors import UsageError
from pipeprep.model.labels import Labels, Target, find_column
from pipeprep.model.wording import counted, listed
from pipeprep.reader.views.given_rows import for_each_row

# Stands for the table's columns in a target that was not made from them.
GIVEN = ["with_targets"]
_OTHER_CLASSES = (
    "If they stand for other classes, name those with classes=[...], or give classes=[]."
)


def are_numerals(classes: Sequence[str]) -> bool:
    """Whether these classes came from a column of integers, and are named 0, 1, 2 and so on."""
    return all(name == str(number) for number, name in enumerate(classes))


def with_targets(labels: Labels, given: Any, classes: Sequence[str] | None) -> Labels:
    if given is None:
        return replace(labels, target=None, targets=None)
    old = labels.target if classes is None else None
    names = list(old.classes or []) if old else _class_names(classes)
    values = for_each_row(given, labels.ids, "with_targets")
    if names and hasattr(given, "columns"):
        values = values[:, _class_columns(list(given.columns), names)]
    if values.dtype.kind in "OSUTu" and values.ndim == 1:
        values = _cells(values)
    if values.shape == (0,):
        values = values.astype(np.int64)
    if values.ndim > 2 or not (
        values.dtype.kind in "biuf" or (is_text(values) and values.ndim == 1)
    ):
        raise UsageError(
            f"with_targets takes a class, a number or a list of numbers for each row, "
            f"not {values.dtype} of shape {values.shape}"
        )
    if is_text(values):
        values, names = _numbered(texts(values), names)
    if values.ndim == 1 and values.dtype.kind != "f":
        values = values.astype(np.int64)
        target = Target("class", GIVEN, classes_for(values, names, "with_targets"))
        return replace(labels, target=target, targets=values)
    with np.errstate(over="ignore"):
        values = values.astype(np.float32)
    if len(blank := np.unique(np.nonzero(~np.isfinite(values))[0])):
        raise UsageError(
            f"with_targets: {counted(len(blank), 'row')} with a blank or infinite target: "
            f"{listed(texts(labels.ids[blank]), 5)}"
        )
    if values.ndim == 2 and names and values.shape[1] != len(names):
        raise UsageError(
            f"with_targets: each row has {counted(values.shape[1], 'number')}, for "
            f"{counted(len(names), 'class', 'classes')}: {listed(names)}",
            advice=_OTHER_CLASSES,
        )
    return replace(labels, target=real_target(values, names, old), targets=values)


def _class_columns(header: list[Any], classes: list[str]) -> list[int]:
    """A DataFrame's columns in the order of the classes, if they have their names."""
    positions, names = list(range(len(header))), list(map(str, header))
    found = [find_column(name, names) for name in classes]
    if len(names) == len(classes) and set(found) == set(names):
        return [names.index(name) for name in found if name is not None]
    misplaced = [
        name for name, own in zip(names, found, strict=False) if name in found and name != own
    ]
    if misplaced and header != positions:
        raise UsageError(
            f"with_targets: the columns {listed(names)} name some of the classes "
            f"{listed(classes)}, but in other places",
            advice="Give each column its class's name. To go by position, give .to_numpy().",
        )
    return positions


def real_target(values: Array, classes: list[str], old: Target | None) -> Target:
    """What float targets are: soft labels if they are the chances of classes, or just numbers."""
    chances = bool(((values >= 0) & (values <= 1)).all())
    if values.ndim == 1:
        if chances and len(classes) == 2:
            return Target("soft", GIVEN, classes)
        return Target("real", GIVEN)
    # Loose enough for a softmax that was computed in 16 bits.
    if chances and np.allclose(values.sum(axis=1), 1, atol=0.02):
        is_hard = np.isin(values, (0, 1)).all()
        if not (is_hard and old and old.kind in ("multi-label", "columns")):
            return Target("soft", GIVEN, classes or None)
    if old and old.kind in ("multi-label", "columns"):
        return replace(old, classes=classes)
    return Target("vector", GIVEN, classes or None)


def classes_for(numbers: Array, classes: list[str], who: str) -> list[str] | None:
    """The classes that these numbers stand for. Only numerals can grow to cover new numbers."""
    outside = np.unique(numbers[(numbers < 0) | (numbers >= len(classes))])
    if not classes or not len(outside):
        return classes or None
    if not are_numerals(classes):
        raise UsageError(
            f"{who}: there is no class number {listed(outside, 5)}, only 0 to {len(classes) - 1} "
            f"({listed(classes)})",
            advice="To name other classes, or none, use with_targets(numbers, classes=[...]).",
        )
    if outside[0] < 0 or outside[-1] >= limits.NUMBERED_CLASSES:
        return None
    return list(map(str, range(outside[-1] + 1)))


def _class_names(classes: Sequence[str] | None) -> list[str]:
    names = [] if classes is None else list(map(str, classes))
    if isinstance(classes, str | set) or len(set(names)) < len(names):
        raise UsageError(f"classes is a list of different names, not {classes!r}")
    return names


def _numbered(names: list[str], classes: list[str]) -> tuple[Array, list[str]]:
    classes = classes or sorted(set(names) - {""})
    numbers = {name: number for number, name in enumerate(classes)}
    if unknown := sorted(set(names) - set(numbers)):
        raise UsageError(
            f"with_targets: there is no class {listed(map(repr, unknown), 5)}, "
            f"only {listed(classes)}",
            advice=_OTHER_CLASSES,
        )
    return np.array([numbers[name] for name in names], np.int64), classes


def with_columns(labels: Labels, given: Mapping[str, Any]) -> Labels:
    columns, categories = dict(labels.columns), dict(labels.categories)
    for key, values in given.items():
        name, who = find_column(key, columns) or key, f"with_columns: {key!r}"
        if np.isscalar(values):
            cells = np.repeat(_cells(np.array([values])), len(labels))
        else:
            cells = for_each_row(values, labels.ids, who)
            if cells.ndim != 1:
                raise UsageError(f"{who} has the shape {cells.shape}; a column is one value a row")
            cells = _cells(cells)
        columns[name] = cells
        known = categories.pop(name, [])
        if is_text(cells):
            # A pandas Categorical has the values that other views of the same rows will see.
            declared = getattr(getattr(values, "dtype", None), "categories", ())
            if found := categories_of(cells, [*known, *map(str, declared)]):
                categories[name] = found
    return replace(labels, columns=columns, categories=categories)


def categories_of(cells: Array, known: Sequence[str] = ()) -> list[str] | None:
    """The values of a text column as a one-hot feature, after those known. None if too many."""
    distinct = set(cells.tolist()) - {b""}
    if len(distinct) > limits.CATEGORIES:
        return None
    return list(dict.fromkeys([*known, *sorted(texts(np.array(list(distinct), object)))]))


def _cells(values: Array) -> Array:
    """A copy as a store's column: int64, float64 with NaN for blanks, or text."""
    if values.dtype.kind == "f":
        return values.astype(np.float64)
    if values.dtype.kind in "biu" and (not len(values) or int(values.max()) < 2**63):
        return values.astype(np.int64)
    if values.dtype.kind in "Mm":
        values = np.where(np.isnat(values), "", values.astype(str))
    cells = [None if _is_missing(cell) else cell for cell in values.tolist()]
    present = [cell for cell in cells if cell is not None]
    if present and all(isinstance(cell, Real | np.bool_) for cell in present):
        numbers = np.array([np.nan if cell is None else cell for cell in cells])
        is_exact = all(isinstance(cell, float) or abs(int(cell)) <= 2**53 for cell in present)
        if numbers.dtype.kind in "bi" or is_exact:
            return _cells(numbers)
    return text_array(list(map(_as_text, cells)))


def _is_missing(cell: Any) -> bool:
    """None, NaN, or pandas's NA and NaT, which are told by name so as not to import pandas."""
    if type(cell).__name__ in ("NoneType", "NAType", "NaTType"):
        return True
    return isinstance(cell, Real) and cell != cell


def _as_text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode("utf-8", "surrogateescape")
    return "" if cell is None else str(cell)
