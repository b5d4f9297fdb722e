"""Cross-validation folds: stratified, and with linked rows kept together.

`draw_folds` gives provisional folds from the table alone. `settle_folds` corrects them once the
images have been read, when it is known which rows were skipped and which are duplicates. In both,
`kept` holds the folds that rows have in an existing store, or UNASSIGNED; those never change.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from shlex import quote
from typing import Any, Self

import numpy as np

from pipeprep.config.label_options import NO_GROUP, FoldOptions
from pipeprep.model.arrays import Array, texts
from pipeprep.model.errors import DataError, Fault
from pipeprep.model.labels import Labels, named_column
from pipeprep.model.wording import escaped
from pipeprep.tables.folds.groups import joined

# How many moves are tried to even out a draw, and to mend one.
_DRAW_TRIES = 20_000
_SETTLE_TRIES = 200_000
# Near-duplicates may add this many rows to a bundle, however small the folds are.
_FEW_ROWS = 8
UNASSIGNED = -1
# This many of the heaviest bundles, and of the lightest, are each put in the best fold for them.
# Those in between go to the folds in turn, which is much quicker.
_ONE_BY_ONE = 5_000
_BATCH = 2_048
# The weights of rarer strata stop growing here, which keeps every cost within 64 bits.
_MOST_RARITY = 1_000


@dataclass(frozen=True)
class FoldSpec:
    """How a store's folds were drawn. Rows keep theirs only between equal specs."""

    count: int
    groups: tuple[str, ...]
    seed: int
    stratify: tuple[str, ...] = ()
    part: bool = False  # whether they were drawn for a larger store, which these rows come from
    declines_groups: bool = field(default=False, compare=False)  # by --group none

    @classmethod
    def asked(cls, count: int, options: FoldOptions, labels: Labels) -> Self:
        def columns(names: tuple[str, ...], option: str) -> tuple[str, ...]:
            return tuple(sorted({named_column(name, labels.columns, option) for name in names}))

        groups = columns(options.group_columns, "--group")
        stratify = columns(options.stratify, "--stratify")
        declines = bool(options.group) and not groups
        return cls(count, groups, options.seed, stratify, declines_groups=declines)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        group = record["group"]
        groups = (group,) if isinstance(group, str) else tuple(group or ())
        stratify, part = tuple(record.get("stratify", ())), record.get("part", False)
        return cls(record["count"], groups, record["seed"], stratify, part, group == [])

    def to_json(self) -> dict[str, Any]:
        group: Any = list(self.groups) if self.group_option else None
        if len(self.groups) == 1:
            group = self.groups[0]
        record = {"count": self.count, "group": group, "seed": self.seed}
        optional = {"stratify": list(self.stratify), "part": self.part}
        return record | {name: value for name, value in optional.items() if value}

    @property
    def group_option(self) -> tuple[str, ...]:
        return (NO_GROUP,) if self.declines_groups else self.groups

    def __str__(self) -> str:
        words = [f"--folds {self.count} --seed {self.seed}"]
        words += [f"--group {quote(name)}" for name in self.group_option]
        words += [f"--stratify {quote(name)}" for name in self.stratify]
        return escaped(" ".join(words)) + (" on a larger store" if self.part else "")


def draw_folds(ids: Array, strata: Array, groups: Array, spec: FoldSpec, kept: Array) -> Array:
    """A fold for each row. New rows join their group, or go where their class is scarcest."""
    bundles = _numbered(groups)
    pinned = _pinned(ids, bundles, spec, kept)
    if UNASSIGNED not in pinned:
        return pinned[bundles]
    return _drawn(strata, bundles, spec, pinned).folds[bundles]


def settle_folds(
    ids: Array,
    strata: Array,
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
    pinned = _pinned(ids, bundles, spec, kept)
    links = _possible_links(look_alikes, bundles, pinned, spec.count)
    if len(links):
        bundles = _numbered(joined(bundles, links))
        pinned = _pinned(ids, bundles, spec, kept)
    if UNASSIGNED not in pinned:
        return pinned[bundles]

    # A fresh draw shows how even these folds can be, and so when to stop moving rows.
    placement = _drawn(strata, bundles, spec, pinned)
    fresh, fresh_cost, fresh_sizes = placement.folds, placement.cost, placement.sizes
    commonest, staying = _commonest_folds(bundles, drawn, spec.count)
    placement.reset(np.where(pinned == UNASSIGNED, commonest, pinned))
    placement.improve(staying, fresh_cost, _SETTLE_TRIES)
    # Single moves cannot mend everything, such as two large groups that should trade places.
    slack = max(2, len(ids) // spec.count // 20)
    uneven = np.ptp(placement.sizes) > np.ptp(fresh_sizes) + slack
    if uneven or np.count_nonzero(placement.sizes) < np.count_nonzero(fresh_sizes):
        return fresh[bundles]
    return placement.folds[bundles]


def _numbered(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1].astype(np.int64)


def _pinned(ids: Array, bundles: Array, spec: FoldSpec, kept: Array) -> Array:
    """The fold that each bundle has through its kept rows, or UNASSIGNED."""
    pinned = np.full(bundles.max(initial=-1) + 1, UNASSIGNED)
    old = np.flatnonzero(kept != UNASSIGNED)
    np.maximum.at(pinned, bundles[old], kept[old])
    torn = bundles[old][pinned[bundles[old]] != kept[old]]
    if len(torn):
        rows = old[np.isin(bundles[old], torn)]
        rows = rows[np.argsort(bundles[rows], kind="stable")]
        names = zip(texts(ids[rows]), kept[rows].tolist(), strict=True)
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


def _drawn(strata: Array, bundles: Array, spec: FoldSpec, pinned: Array) -> "Placement":
    numbers = np.column_stack([_numbered(column) for column in strata.T])
    counts = numbers.max(axis=0) + 1
    numbers += np.cumsum(counts) - counts
    placement = Placement(numbers, bundles, pinned, spec.count, spec.seed)
    placement.fill()
    placement.improve(np.ones_like(pinned), 0, _DRAW_TRIES)
    return placement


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


class Placement:
    """The fold of each bundle. Those that `pinned` gives a fold never move.

    A *bundle* is rows that must share a fold. A *stratum* is a class that a row counts as. The
    *cost* is the weighted sum of the squares of how many rows each fold has of each stratum, and in
    all. It is least when the folds are even. All arithmetic is on integers, so every machine finds
    the same placement.

    `strata` has a line of numbers for each row, and `bundles` one. Both count from 0 without gaps.
    """

    def __init__(self, strata: Array, bundles: Array, pinned: Array, count: int, seed: int) -> None:
        totals = np.bincount(strata.ravel())
        # A fold's size counts as one more stratum, to which every row belongs.
        width = len(totals) + 1
        keys = bundles[:, None] * width + np.insert(strata, 0, len(totals), axis=1)
        keys, rows = np.unique(keys, return_counts=True)
        # Each entry says that a bundle has so many rows of a stratum. They are sorted by bundle.
        self._bundle, self._stratum = np.divmod(keys, width)
        self._rows = rows
        self._starts = np.searchsorted(self._bundle, np.arange(len(pinned) + 1))
        # Rare strata weigh most, since one row is a larger share of them. A fold's size weighs
        # least, since any bundle can even that out.
        rarity = np.minimum(totals.max() ** 2 // totals**2, _MOST_RARITY**2)
        self._weights = np.append(4 * min(len(totals), 64) * rarity, 1)
        self._weighted = self._weights[self._stratum] * rows
        self._own_cost = np.add.reduceat(self._weighted * rows, self._starts[:-1])
        self._count = count
        self._free = np.random.RandomState(seed).permutation(np.flatnonzero(pinned == UNASSIGNED))
        self.reset(pinned)

    def reset(self, folds: Array) -> None:
        """Start again from these folds, one for each bundle."""
        self.folds = folds.copy()
        fold = folds[self._bundle]
        placed = fold != UNASSIGNED
        self._held = np.zeros((len(self._weights), self._count), np.int64)
        np.add.at(self._held, (self._stratum[placed], fold[placed]), self._rows[placed])

    @property
    def sizes(self) -> Array:
        sizes: Array = self._held[-1].copy()
        return sizes

    @property
    def cost(self) -> int:
        return int(self._weights @ (self._held**2).sum(axis=1))

    def fill(self) -> None:
        """Give each free bundle a fold, the heaviest first."""
        width = len(self._weights)
        ranked = self._weighted * width + self._stratum
        main_stratum = np.maximum.reduceat(ranked, self._starts[:-1]) % width
        order = self._free[np.lexsort((main_stratum[self._free], -self._own_cost[self._free]))]
        dealt = order[_ONE_BY_ONE:-_ONE_BY_ONE]
        dealt = dealt[np.argsort(main_stratum[dealt], kind="stable")]
        self.folds[dealt] = np.arange(len(dealt)) % self._count
        self.reset(self.folds)
        for bundle in order[self.folds[order] == UNASSIGNED].tolist():
            self._move(bundle, int(self._crowding(bundle).argmin()))

    def improve(self, price: Array, goal: int, tries: int) -> None:
        """Move free bundles until the cost is down to `goal`, no move helps, or `tries` are spent.

        Moves that gain most for their bundle's `price` come first.
        """
        cost = self.cost
        # Taking only from the fullest fold at first spares moves that would have to be undone.
        for fullest_only in (True, False):
            before = None
            while cost != before:
                before = cost
                for bundle in self._sweep(price):
                    if cost <= goal or tries == 0:
                        return
                    tries -= 1
                    crowding = self._crowding(bundle)
                    here, best = crowding[self.folds[bundle]], int(crowding.argmin())
                    gain = int(here - self._own_cost[bundle] - crowding[best])
                    if gain > 0 and (here == crowding.max() or not fullest_only):
                        self._move(bundle, best)
                        cost -= 2 * gain

    def _sweep(self, price: Array) -> Iterator[int]:
        for start in range(0, len(self._free), _BATCH):
            yield from self._worth_moving(self._free[start : start + _BATCH], price)

    def _worth_moving(self, bundles: Array, price: Array) -> list[int]:
        """The bundles whose move would lower the cost as the folds stand now, the best first."""
        lengths = self._starts[bundles + 1] - self._starts[bundles]
        firsts = np.cumsum(lengths) - lengths
        entries = np.repeat(self._starts[bundles] - firsts, lengths) + np.arange(lengths.sum())
        terms = self._weighted[entries, None] * self._held[self._stratum[entries]]
        crowding = np.add.reduceat(terms, firsts)
        here = crowding[np.arange(len(bundles)), self.folds[bundles]] - self._own_cost[bundles]
        gains = here - crowding.min(axis=1)
        order = np.argsort(-gains // price[bundles], kind="stable")
        chosen: list[int] = bundles[order[gains[order] > 0]].tolist()
        return chosen

    def _crowding(self, bundle: int) -> Array:
        """How much each fold already has of what the bundle brings."""
        entries = slice(self._starts[bundle], self._starts[bundle + 1])
        crowding: Array = self._weighted[entries] @ self._held[self._stratum[entries]]
        return crowding

    def _move(self, bundle: int, fold: int) -> None:
        entries = slice(self._starts[bundle], self._starts[bundle + 1])
        strata, rows = self._stratum[entries], self._rows[entries]
        if self.folds[bundle] != UNASSIGNED:
            self._held[strata, self.folds[bundle]] -= rows
        self._held[strata, fold] += rows
        self.folds[bundle] = fold
