"""Spreading bundles of rows over folds, evenly by size and by stratum.

A *bundle* is rows that must share a fold. A *stratum* is a class that a row counts as. The *cost*
of a placement is the weighted sum of the squares of how many rows each fold has of each stratum,
and in all. It is least when the folds are even. All arithmetic is on integers, so every machine
finds the same placement.
"""

from collections.abc import Iterator

import numpy as np

from pipeprep.model.arrays import Array

UNASSIGNED = -1
# This many of the heaviest bundles, and of the lightest, are each put in the best fold for them.
# Those in between go to the folds in turn, which is much quicker.
_ONE_BY_ONE = 5_000
_BATCH = 2_048
# The weights of rarer strata stop growing here, which keeps every cost within 64 bits.
_MOST_RARITY = 1_000


class Placement:
    """The fold of each bundle. Those that `pinned` gives a fold never move.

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
