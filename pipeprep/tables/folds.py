"""Cross-validation folds: stratified by the target, with linked rows kept together."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeprep.model.arrays import Array, blanks, texts
from pipeprep.model.errors import DataError, Fault
from pipeprep.model.labels import Labels

UNASSIGNED = -1
# scikit-learn's grouped splitter spends about a quarter of a millisecond on each group.
_MOST_GROUPS_ONE_BY_ONE = 10_000
_REAL_BINS = 10


@dataclass(frozen=True)
class FoldSpec:
    count: int
    group: str | None
    seed: int


def linked_rows(labels: Labels, group: str | None, fingerprints: Iterable[Array]) -> Array:
    """A number for each row, shared by rows with one group value or one non-zero fingerprint."""
    keys = [(values, values != 0) for values in fingerprints]
    if group:
        keys.append((labels.columns[group], ~blanks(labels.columns[group])))
    links = [
        (np.flatnonzero(known), np.unique(values[known], return_inverse=True)[1])
        for values, known in keys
    ]
    leaders = np.arange(len(labels))
    while True:
        before = leaders.copy()
        for rows, sets in links:
            lowest = np.full(len(rows), len(labels))
            np.minimum.at(lowest, sets, leaders[rows])
            leaders[rows] = lowest[sets]
        leaders = leaders[leaders]
        if np.array_equal(leaders, before):
            return leaders


def assign_folds(labels: Labels, groups: Array, spec: FoldSpec, kept: Array) -> Array:
    """`kept` holds the folds that rows already have; rows linked to them join them."""
    fold_of_group = np.full(len(labels), UNASSIGNED)
    old = np.flatnonzero(kept != UNASSIGNED)
    fold_of_group[groups[old]] = kept[old]
    folds: Array = fold_of_group[groups]
    if (split := old[folds[old] != kept[old]]).size:
        raise DataError(
            "rows that must now share a fold are in different folds of the existing store",
            [Fault(name, "by its group or a duplicate") for name in texts(labels.ids[split])],
            "Add --overwrite to draw the folds afresh.",
        )
    new = np.flatnonzero(folds == UNASSIGNED)
    if not len(new):
        return folds
    if not len(old) and len(np.unique(groups)) < spec.count:
        raise DataError(
            f"--folds {spec.count} needs that many groups or different images, "
            f"and there are {len(np.unique(groups))}"
        )
    parts = _split(_strata(labels, spec.count)[new], groups[new], spec)
    if len(old):
        # The largest new part goes to the smallest fold.
        sizes = np.bincount(folds[folds != UNASSIGNED], minlength=spec.count)
        largest_first = np.argsort(-np.bincount(parts, minlength=spec.count), kind="stable")
        parts = np.argsort(sizes, kind="stable")[np.argsort(largest_first)][parts]
    folds[new] = parts
    return folds


def _strata(labels: Labels, count: int) -> Array:
    """A class for each row: its own, its rarest label, or its value's quantile."""
    if labels.targets is None:
        return np.zeros(len(labels), np.int64)
    classes = labels.class_of_rows()
    # Integers that seldom repeat are quantities.
    if classes is not None and (
        labels.targets.ndim == 2 or 2 * len(np.unique(classes)) <= len(classes)
    ):
        return classes
    values = labels.targets.reshape(len(labels), -1)[:, 0]
    bins = max(1, min(_REAL_BINS, len(values) // count))
    return np.searchsorted(np.quantile(values, np.linspace(0, 1, bins + 1)[1:-1]), values)


def _split(strata: Array, groups: Array, spec: FoldSpec) -> Array:
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    _, first_rows, groups, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    if len(sizes) < spec.count:
        return groups
    _, strata, frequency = np.unique(strata, return_inverse=True, return_counts=True)
    if len(sizes) < len(groups) and len(sizes) <= _MOST_GROUPS_ONE_BY_ONE:
        # Shuffling the group numbers seeds it; before 1.8 its own shuffle spoils the balance.
        shuffled = np.random.RandomState(spec.seed).permutation(len(sizes))[groups]
        folds = _run(StratifiedGroupKFold(spec.count), strata, shuffled, spec.count)
        if len(np.unique(folds)) == spec.count:
            return folds
    # Each group stands as one row, classed by its rarest member and its size.
    rarest = strata[first_rows]
    commonest_first = np.argsort(-frequency[strata], kind="stable")
    rarest[groups[commonest_first]] = strata[commonest_first]
    splitter = StratifiedKFold(spec.count, shuffle=True, random_state=spec.seed)
    kinds = np.unique(rarest * 64 + np.log2(sizes).astype(np.int64), return_inverse=True)[1]
    by_kind = np.argsort(kinds, kind="stable")
    folds = np.empty(len(sizes), np.int64)
    folds[by_kind] = _run(splitter, kinds[by_kind], None, spec.count)
    return folds[groups]


def _run(splitter: Any, strata: Array, groups: Array | None, count: int) -> Array:
    if np.bincount(strata).max() < count:  # scikit-learn refuses when every class is this small.
        strata = np.zeros_like(strata)
    folds = np.empty(len(strata), np.int64)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # It warns of classes rarer than the folds.
        for fold, (_, rows) in enumerate(splitter.split(strata, strata, groups)):
            folds[rows] = fold
    return folds
