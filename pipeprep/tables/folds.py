"""Cross-validation folds: stratified by the target, with linked rows kept together.

`draw_folds` gives provisional folds from the table alone. `settle_folds` corrects them once the
images have been read, when it is known which rows were skipped and which are duplicates. In both,
`kept` holds the folds that rows have in an existing store, or UNASSIGNED; those never change.
"""

from dataclasses import dataclass

import numpy as np

from pipeprep.model.arrays import Array, texts
from pipeprep.model.errors import DataError, Fault
from pipeprep.model.labels import Labels
from pipeprep.tables.balance import UNASSIGNED, Placement
from pipeprep.tables.groups import joined

__all__ = ["UNASSIGNED", "FoldSpec", "draw_folds", "settle_folds", "strata_of"]

_REAL_BINS = 10
# How many moves are tried to even out a draw, and to mend one.
_DRAW_TRIES = 20_000
_SETTLE_TRIES = 200_000
# Near-duplicates may add this many rows to a bundle, however small the folds are.
_FEW_ROWS = 8


@dataclass(frozen=True)
class FoldSpec:
    count: int
    group: str | None
    seed: int


def draw_folds(labels: Labels, groups: Array, spec: FoldSpec, kept: Array) -> Array:
    """A fold for each row. New rows join their group, or go where their class is scarcest."""
    bundles = _numbered(groups)
    pinned = _pinned(labels, bundles, spec, kept)
    if UNASSIGNED not in pinned:
        return pinned[bundles]
    return _drawn(labels, bundles, spec, pinned).folds[bundles]


def settle_folds(
    labels: Labels,
    groups: Array,
    spec: FoldSpec,
    kept: Array,
    drawn: Array,
    copies: Array,
    look_alikes: Array,
) -> Array:
    """The final folds: as close to `drawn` as they can be while even, with duplicates together.

    `copies` and `look_alikes` are (K, 2) pairs of rows. Copies must share a fold. Look-alikes,
    closest first, share one wherever they can, and never cause an error.
    """
    bundles = _numbered(joined(groups, copies))
    pinned = _pinned(labels, bundles, spec, kept)
    links = _possible_links(look_alikes, bundles, pinned, spec.count)
    if len(links):
        bundles = _numbered(joined(bundles, links))
        pinned = _pinned(labels, bundles, spec, kept)
    if UNASSIGNED not in pinned:
        return pinned[bundles]

    # A fresh draw shows how even these folds can be, and so when to stop moving rows.
    placement = _drawn(labels, bundles, spec, pinned)
    fresh, fresh_cost, fresh_sizes = placement.folds, placement.cost, placement.sizes
    commonest, staying = _commonest_folds(bundles, drawn, spec.count)
    placement.reset(np.where(pinned == UNASSIGNED, commonest, pinned))
    placement.improve(staying, fresh_cost, _SETTLE_TRIES)
    # Single moves cannot mend everything, such as two large groups that should trade places.
    slack = max(2, len(labels) // spec.count // 20)
    uneven = np.ptp(placement.sizes) > np.ptp(fresh_sizes) + slack
    if uneven or np.count_nonzero(placement.sizes) < np.count_nonzero(fresh_sizes):
        return fresh[bundles]
    return placement.folds[bundles]


def _numbered(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1].astype(np.int64)


def _pinned(labels: Labels, bundles: Array, spec: FoldSpec, kept: Array) -> Array:
    """The fold that each bundle has through its kept rows, or UNASSIGNED."""
    pinned = np.full(bundles.max(initial=-1) + 1, UNASSIGNED)
    old = np.flatnonzero(kept != UNASSIGNED)
    np.maximum.at(pinned, bundles[old], kept[old])
    torn = bundles[old][pinned[bundles[old]] != kept[old]]
    if len(torn):
        rows = old[np.isin(bundles[old], torn)]
        rows = rows[np.argsort(bundles[rows], kind="stable")]
        names = zip(texts(labels.ids[rows]), kept[rows].tolist(), strict=True)
        raise DataError(
            "rows that must now share a fold, by their group or as duplicates, are in different "
            "folds of the existing store",
            [Fault(name, f"is in fold {fold}") for name, fold in names],
            "Add --overwrite to draw the folds afresh.",
        )
    if not len(old) and len(pinned) < spec.count:
        raise DataError(
            f"--folds {spec.count} needs that many groups or different images, "
            f"and there are {len(pinned)}"
        )
    return pinned


def _drawn(labels: Labels, bundles: Array, spec: FoldSpec, pinned: Array) -> Placement:
    placement = Placement(
        _numbered(strata_of(labels, spec.count)), bundles, pinned, spec.count, spec.seed
    )
    placement.fill()
    placement.improve(np.ones_like(pinned), 0, _DRAW_TRIES)
    return placement


def strata_of(labels: Labels, count: int) -> Array:
    """A class for each row: its own, its rarest label, or its value's decile."""
    if labels.targets is None:
        return np.zeros(len(labels), np.int64)
    classes = labels.class_of_rows()
    # Integers that seldom repeat are quantities.
    if classes is not None and (
        labels.targets.ndim == 2 or 2 * len(np.unique(classes)) <= len(classes)
    ):
        return classes
    values = np.asarray(labels.targets).reshape(len(labels), -1)[:, 0]
    _, value_of_row, repeats = np.unique(values, return_inverse=True, return_counts=True)
    # Equal values share the rank in their middle, so a very common one has a bin to itself.
    ranks = np.cumsum(repeats) - (repeats + 1) // 2
    bins = max(1, min(_REAL_BINS, len(values) // count))
    deciles: Array = ranks[value_of_row] * bins // len(values)
    return deciles


def _commonest_folds(bundles: Array, drawn: Array, count: int) -> tuple[Array, Array]:
    """The fold in which each bundle has most rows, and how many. The earliest row breaks a tie."""
    keys, first_rows, rows = np.unique(
        bundles * count + drawn, return_index=True, return_counts=True
    )
    order = np.lexsort((first_rows, -rows, keys // count))
    best = order[np.unique(keys[order] // count, return_index=True)[1]]
    return keys[best] % count, rows[best]


def _possible_links(pairs: Array, bundles: Array, pinned: Array, count: int) -> Array:
    """The pairs, taken in order, that can share a fold.

    A pair cannot if its rows are kept in different folds, or if a fold would be left empty. Nor
    may links add more than a fold's share of rows to a bundle: a chain of them, from group to
    group, could otherwise swallow most of the data.
    """
    if not len(pairs):
        return pairs
    most_added = max(_FEW_ROWS, len(bundles) // count)
    empty_folds = count - len(np.unique(pinned[pinned != UNASSIGNED]))
    spare_bundles = np.count_nonzero(pinned == UNASSIGNED) - empty_folds
    leaders, folds = list(range(len(pinned))), pinned.tolist()
    sizes = np.bincount(bundles).tolist()
    largest_part = sizes.copy()

    def leader(bundle: int) -> int:
        while leaders[bundle] != bundle:
            leaders[bundle] = leaders[leaders[bundle]]
            bundle = leaders[bundle]
        return bundle

    possible = np.zeros(len(pairs), bool)
    for number, ends in enumerate(bundles[pairs].tolist()):
        one, other = leader(ends[0]), leader(ends[1])
        # Two kept bundles either share a fold already or never can.
        if one == other or UNASSIGNED not in (folds[one], folds[other]):
            continue
        size, largest = sizes[one] + sizes[other], max(largest_part[one], largest_part[other])
        if spare_bundles > 0 and size - largest <= most_added:
            leaders[other] = one
            folds[one] = max(folds[one], folds[other])
            sizes[one], largest_part[one] = size, largest
            spare_bundles -= 1
            possible[number] = True
    links: Array = pairs[possible]
    return links
