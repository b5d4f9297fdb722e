"""The labels of several views, end to end.

Classes, columns and one-hot values are matched by name. Those of the first view keep their
positions, and each later view's new ones follow.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pipeprep.model import limits
from pipeprep.model.arrays import Array, blanks, is_text, text_array
from pipeprep.model.errors import Fault, UsageError
from pipeprep.model.labels import Labels, Target, find_column
from pipeprep.model.multi_hot import MultiHot
from pipeprep.model.wording import listed
from pipeprep.reader.views.given_labels import (
    GIVEN,
    are_numerals,
    categories_of,
    classes_for,
    real_target,
)

_EXACT_IN_FLOAT = 2**53


class _Targets(NamedTuple):
    """Those of one view."""

    target: Target
    values: Array | MultiHot

    def places_in(self, classes: list[str]) -> Array:
        """For each of its classes, the number in the joined list. Without names, the same."""
        numbers = {name: number for number, name in enumerate(classes)}
        return np.array([numbers[name] for name in self.target.classes or classes], np.int64)


class _Unjoinable(Exception):
    """Why the targets cannot be joined, and the way out."""


def join_labels(parts: Sequence[Labels], names: Sequence[str]) -> Labels:
    """`names` stand for the parts in messages."""
    try:
        target, targets = _join_targets(parts)
    except _Unjoinable as error:
        cause, advice = error.args
        faults = [Fault(name, _described(part)) for name, part in zip(names, parts, strict=True)]
        raise UsageError(f"these stores cannot be joined: {cause}", faults, advice) from None
    columns, categories = {}, {}
    for name, own_names in _matched_columns(parts).items():
        columns[name], found = _join_column(parts, own_names)
        if found is not None:
            categories[name] = found
    ids = _join_text([part.ids for part in parts])
    return Labels(ids, columns, parts[0].id_column, target, targets, categories)


def _described(labels: Labels) -> str:
    if labels.target is None or labels.targets is None:
        return "no target"
    classes = f": {listed(labels.target.classes, 6)}" if labels.target.classes else ""
    return f"{labels.target} of shape {labels.targets.shape}{classes}"


def _join_targets(parts: Sequence[Labels]) -> tuple[Target | None, Array | MultiHot | None]:
    # A round of pseudo-labels may pick no row, and such a view says nothing about the target.
    telling = [part for part in parts if len(part) or (part.target and part.target.classes)]
    telling = telling or list(parts[:1])
    own = [_Targets(p.target, p.targets) for p in telling if p.target and p.targets is not None]
    if not own:
        return None, None
    if len(own) < len(telling):
        raise _Unjoinable(
            "only some have targets",
            "Give the others theirs with with_targets(array), or drop all: with_targets(None).",
        )
    classes = _join_classes([one.target for one in own])
    if any(one.values.ndim == 2 for one in own):
        return _join_rows_of_numbers(own, classes)
    if all(one.target.kind == "class" for one in own):
        numbers = np.concatenate([_class_numbers(one, classes) for one in own])
        return replace(own[0].target, classes=classes_for(numbers, classes, "concat")), numbers
    return _join_reals(own, classes)


def _join_classes(targets: list[Target]) -> list[str]:
    lists = [target.classes for target in targets if target.classes]
    classes = list(dict.fromkeys(name for names in lists for name in names))
    rename = "Give them the same names with with_targets(store.targets, classes=[...])."
    if any(map(are_numerals, lists)) and not all(
        any(name.isdigit() for name in names) for names in lists
    ):
        raise _Unjoinable("some classes have names, and others only numbers", rename)
    spellings: dict[str, set[str]] = {}
    for name in classes:
        spellings.setdefault(name.casefold(), set()).add(name)
    for alike in spellings.values():
        if len(alike) > 1 and not any(alike <= set(names) for names in lists):
            raise _Unjoinable(f"the classes {listed(sorted(alike))} may or may not be one", rename)
    return classes


def _class_numbers(one: _Targets, classes: list[str]) -> Array:
    numbers = np.asarray(one.values)
    return one.places_in(classes)[numbers] if one.target.classes else numbers


def _join_reals(own: list[_Targets], classes: list[str]) -> tuple[Target, Array]:
    """Class numbers join real ones as grades do, or as 0 and 1 do beside a chance."""
    reals = [one for one in own if one.target.kind != "class"]
    joined = []
    for one in own:
        if one.target.kind == "class":
            joined.append(_class_numbers(one, classes))
        elif one.target.classes and one.places_in(classes)[1] == 0:
            joined.append(1 - np.asarray(one.values))  # It is the chance of the other class.
        else:
            joined.append(np.asarray(one.values))
    values = np.concatenate(joined).astype(np.float32)
    target = real_target(values, classes, None)
    columns = {tuple(one.target.meaning[1]) for one in own if one.target.columns != GIVEN}
    all_given = all(one.target.columns == GIVEN for one in reals)
    same_quantity = len(reals) == len(own) or all_given or len(columns) == 1
    if not same_quantity or not (are_numerals(classes) or target.kind == "soft"):
        raise _Unjoinable(
            "some targets are classes, and others real values",
            "Make them one kind with with_targets(array).",
        )
    return target if target.classes or all_given else reals[0].target, values


def _join_rows_of_numbers(
    own: list[_Targets], classes: list[str]
) -> tuple[Target, Array | MultiHot]:
    """Targets of shape (N, K), among which class numbers become one-hot."""
    wide = [one for one in own if one.values.ndim == 2]
    unnamed = {one.values.shape[1] for one in wide if not one.target.classes}
    width = len(classes) or max(unnamed)
    if unnamed - {width}:
        raise _Unjoinable(
            f"targets without class names must have {width:,} numbers a row",
            "Name their classes with with_targets(array, classes=[...]).",
        )
    if any(one.values.ndim == 1 and one.target.kind != "class" for one in own):
        raise _Unjoinable(
            "some targets are one real value, and others several",
            "Make them one kind with with_targets(array).",
        )
    if any(one.target.kind == "columns" and one.values.shape[1] < width for one in wide):
        raise _Unjoinable(
            "their targets are different columns, and a missing one need not be 0",
            "Give each the same ones with with_targets(array, classes=[...]).",
        )
    blocks = [_widened(one, classes, width) for one in own]
    target = replace(wide[0].target, classes=classes or None)
    sparse = [block for block in blocks if isinstance(block, MultiHot)]
    is_large = 4 * sum(map(len, blocks)) * width > limits.LARGE_ARRAY_BYTES
    if is_large and len(sparse) == len(blocks):
        counts = np.concatenate([np.diff(block.starts) for block in sparse])
        indices = np.concatenate([block.indices for block in sparse])
        return target, MultiHot(indices, np.append(0, np.cumsum(counts)), width)
    values = np.concatenate([np.asarray(block) for block in blocks])
    return real_target(values, classes, target), values


def _widened(one: _Targets, classes: list[str], width: int) -> Array | MultiHot:
    """With a place for each joined class. Zeros and ones come as lists of classes."""
    count = len(one.values)
    if one.target.kind == "class":
        numbers = _class_numbers(one, classes)
        if len(outside := np.unique(numbers[(numbers < 0) | (numbers >= width)])):
            raise _Unjoinable(
                f"the class number {listed(outside, 5)} has no place among {width:,}",
                "Number the classes from 0 with with_targets(array).",
            )
        return MultiHot(numbers, np.arange(count + 1), width)
    places = one.places_in(classes) if classes else np.arange(width)
    if sets := Labels(np.empty(count), targets=one.values).label_sets():
        indices = places[sets.indices]
        return MultiHot(indices[np.lexsort((indices, sets.owners))], sets.starts, width)
    values = np.zeros((count, width), np.float32)
    values[:, places] = one.values
    return values


def _matched_columns(parts: Sequence[Labels]) -> dict[str, list[str | None]]:
    """For each joined column, its name in each part, in any letter case."""
    matched: dict[str, list[str | None]] = {}
    for number, part in enumerate(parts):
        for name in part.columns:
            free = [
                known
                for known, own in matched.items()
                if own[number] is None and (known == name or known not in part.columns)
            ]
            matched.setdefault(find_column(name, free) or name, [None] * len(parts))[number] = name
    return matched


def _join_column(
    parts: Sequence[Labels], names: list[str | None]
) -> tuple[Array, list[str] | None]:
    """Its cells and its one-hot values. It is text if any part has text in it."""
    pieces = [
        np.full(len(part), np.nan) if name is None else part.columns[name]
        for part, name in zip(parts, names, strict=True)
    ]
    known = [part.categories.get(name or "") for part, name in zip(parts, names, strict=True)]
    numbers = [
        cells for cells, name in zip(pieces, names, strict=True) if name and not is_text(cells)
    ]
    if numbers and all(blanks(cells).all() for cells in pieces if is_text(cells)):
        filled = [np.full(len(c), np.nan) if is_text(c) else c for c in pieces if len(c)]
        joined = np.concatenate(filled or numbers)
        integers = [cells for cells in filled if cells.dtype.kind == "i"]
        if joined.dtype.kind == "i" or all(abs(c).max() <= _EXACT_IN_FLOAT for c in integers):
            return joined, None
    # A table's booleans are text, and those of `with_columns` are numbers.
    flags = all(
        set(cells.tolist()) <= {b"True", b"False", b""} for cells in pieces if is_text(cells)
    )
    flags = flags and any(map(is_text, pieces))
    as_text = [cells if is_text(cells) else _written(cells, flags) for cells in pieces]
    lists = [
        categories_of(cells) if values is None else values
        for cells, values in zip(as_text, known, strict=True)
    ]
    if None in lists:
        return _join_text(as_text), None
    return _join_text(as_text), list(dict.fromkeys(v for values in lists for v in values or ()))


def _written(numbers: Array, as_flags: bool) -> Array:
    distinct, places = np.unique(numbers, return_inverse=True)
    words = ["" if np.isnan(n) else str(n).removesuffix(".0") for n in distinct.tolist()]
    if as_flags:
        words = [{"0": "False", "1": "True"}.get(word, word) for word in words]
    return text_array(words)[places]


def _join_text(pieces: list[Array]) -> Array:
    """As Python objects, if padding to the widest piece would make a large array much larger."""
    padded = max(cells.itemsize for cells in pieces) * sum(map(len, pieces))
    if padded > max(limits.LARGE_ARRAY_BYTES, 2 * sum(cells.nbytes for cells in pieces)):
        pieces = [cells.astype(object) for cells in pieces]
    return np.concatenate(pieces)
