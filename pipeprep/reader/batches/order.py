"""Which rows make each batch: a pure function of the seed, the epoch and the rank.

Each rank has a share of the epoch. Taking a row from every share in turn gives the epoch's
sequence, and a position is a count of rows along it. So the rest of an epoch can be shared out
again among other ranks, in batches of another size.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from pipeprep.model import limits
from pipeprep.model.arrays import Array, blanks, is_text, texts
from pipeprep.model.errors import UsageError
from pipeprep.model.labels import FOLD, named_column
from pipeprep.model.wording import listed
from pipeprep.reader.batches.arguments import check_flag, check_ranks, check_whole, is_flag
from pipeprep.reader.views.given_rows import for_each_row
from pipeprep.reader.views.store import Store

Shuffle = bool | Literal["blocks"]
BLOCKS_MIXED = 64
# Ranks must agree on the order, and cannot count on their generators being seeded alike.
SEED_OF_RANKS = 0
_BLOCK_BYTES = 4_000_000


def random_state(*key: int) -> np.random.RandomState:
    """NumPy promises that this generator's streams never change, and not so its newer ones."""
    return np.random.RandomState(np.random.MT19937(np.random.SeedSequence(key)))


class Position(NamedTuple):
    epoch: int
    done: int = 0  # rows of the epoch's sequence that have been used, by all ranks together
    shares: int = 1  # the number of ranks that began the epoch


@dataclass(frozen=True)
class Order:
    count: int
    batch_size: int
    shuffle: Shuffle = False
    seed: int = 0
    drop_last: bool = False
    rank: int = 0
    world_size: int = 1
    classes: Array | None = None  # each row's, to draw them equally often
    block_rows: int = 1  # for shuffle="blocks"
    training: bool = False  # whether the ranks need equal numbers of batches
    weights: Array | None = None  # each row's, to draw it in proportion
    epoch_size: int | None = None

    @property
    def length(self) -> int:
        """The rows of an epoch, over all ranks."""
        return self.epoch_size or self.count

    @property
    def is_random(self) -> bool:
        return bool(self.shuffle) or self.classes is not None or self.weights is not None

    @property
    def _may_repeat(self) -> bool:
        return self.classes is not None or self.weights is not None or self.length != self.count

    def __len__(self) -> int:
        return self.batches_of(self.rows_taken(self.length))

    def batches_of(self, rows: int) -> int:
        return rows // self.batch_size if self.drop_last else -(-rows // self.batch_size)

    def rows_taken(self, among: int) -> int:
        """How many of so many rows this rank takes.

        A rank with a batch more than the others would wait for their gradients for ever, so in
        training the odd rows sit this epoch out. Evaluation keeps them all.
        """
        least = among // self.world_size
        if self.training and self.batches_of(least) != self.batches_of(least + 1):
            return least
        return len(range(self.rank, among, self.world_size))

    def rows(self, epoch: int, done: int = 0, shares: int = 1) -> Array:
        """This rank's rows from a position on; each `batch_size` of them in turn is a batch."""
        if done or self._may_repeat:
            return self._own(self._sequence(epoch, shares if done else self.world_size), done)
        random = random_state(self.seed, epoch)
        return self._share(random, self.rank, self.world_size)[: self.rows_taken(self.count)]

    def repeats(self, epoch: int, done: int = 0, shares: int = 1) -> Array:
        """For each of `rows`, how often it comes earlier in the epoch's sequence."""
        counts = np.zeros(self.length, np.int64)
        if self._may_repeat:
            sequence = self._sequence(epoch, shares if done else self.world_size)
            by_row = np.argsort(sequence, kind="stable")
            rows = sequence[by_row]
            counts[by_row] = np.arange(self.length) - np.searchsorted(rows, rows)
        return self._own(counts, done)

    def _own(self, sequence: Array, done: int) -> Array:
        return sequence[done + self.rank :: self.world_size][: self.rows_taken(self.length - done)]

    def _sequence(self, epoch: int, shares: int) -> Array:
        if self.weights is not None:
            return self._weighted(self.weights, random_state(self.seed, epoch))
        if self.classes is not None:
            parts = self._balanced(self.classes, epoch, shares)
        elif self.length == self.count:
            parts = [self._share(random_state(self.seed, epoch), k, shares) for k in range(shares)]
        elif self.shuffle == "blocks":
            parts = np.array_split(self._of_laps(epoch), shares)
        else:
            return self._of_laps(epoch)
        sequence = np.empty(self.length, np.int64)
        for rank, part in enumerate(parts):
            sequence[rank::shares] = part
        return sequence

    def _share(self, random: np.random.RandomState, rank: int, shares: int) -> Array:
        if self.shuffle == "blocks":
            return self._in_blocks(random, rank, shares)
        rows = random.permutation(self.count) if self.shuffle else np.arange(self.count)
        return rows[rank::shares]

    def _of_laps(self, epoch: int) -> Array:
        """Each epoch goes on where the last one ended, so no row comes again before all have."""
        first, start = divmod(epoch * self.length, self.count)
        laps = range(first, first + -(-(start + self.length) // self.count))
        rows = np.concatenate([self._share(random_state(self.seed, lap), 0, 1) for lap in laps])
        return rows[start : start + self.length]

    def _weighted(self, weights: Array, random: np.random.RandomState) -> Array:
        """Evenly spaced points along the weights: a row comes its due, rounded up or down."""
        rows = random.permutation(np.flatnonzero(weights))
        ends = np.cumsum(weights[rows] / weights.max())
        points = (random.random_sample() + np.arange(self.length)) * (ends[-1] / self.length)
        return random.permutation(rows[np.searchsorted(ends[:-1], points, side="right")])

    def _in_blocks(self, random: np.random.RandomState, rank: int, shares: int) -> Array:
        """Runs of neighbouring rows in random order, mixed a few dozen runs at a time."""
        block_of = np.arange(self.count) // self.block_rows
        turn = random.permutation(-(-self.count // self.block_rows))[block_of]
        mine = np.array_split(np.argsort(turn, kind="stable"), shares)[rank]
        mixed = np.lexsort((random.random_sample(len(mine)), turn[mine] // BLOCKS_MIXED))
        rows: Array = mine[mixed]
        return rows

    def _balanced(self, classes: Array, epoch: int, shares: int) -> list[Array]:
        """Each rank's share. The ranks go round the classes, each from where the last one stopped.

        A rank cycles through its own rows of each class. Ranks share a row only where its class
        has too few to go round.
        """
        random = random_state(self.seed, epoch)
        shuffled = random.permutation(self.count)
        by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
        _, starts, sizes = np.unique(classes[by_class], return_index=True, return_counts=True)
        in_turn, parts = random.permutation(len(sizes)), []
        for rank, draws in enumerate(np.array_split(np.arange(self.length), shares)):
            drawn = in_turn[draws % len(sizes)]
            turn, size = np.arange(len(draws)) // len(sizes), sizes[drawn]
            own = np.maximum(1, -((rank - size) // shares))  # len(range(rank, size, shares))
            rows = by_class[starts[drawn] + (rank + turn % own * shares) % size]
            # With one generator for all, every rank would have the same classes at each step.
            mixing = random_state(self.seed, epoch, rank) if rank else random
            parts.append(mixing.permutation(rows))
        return parts


def checked_order(
    store: Store,
    batch_size: int,
    shuffle: Shuffle,
    seed: int | None,
    drop_last: bool,
    options: Mapping[str, Any],
) -> Order:
    if is_flag(shuffle):
        shuffle = bool(shuffle)
    elif not isinstance(shuffle, str) or shuffle != "blocks":
        raise UsageError(f'shuffle is True, False or "blocks", not {shuffle!r}')
    drop_last = check_flag("drop_last", drop_last)
    classes = _classes(store) if check_flag("balance", options.get("balance")) else None
    weights = None if options.get("weights") is None else _weights(store, options["weights"])
    drawn = classes is not None or weights is not None
    if classes is not None and weights is not None:
        raise UsageError("balance and weights each decide how often a row comes; give one of them")
    if drawn and shuffle == "blocks":
        raise UsageError('balance and weights draw rows from anywhere, so cannot go with "blocks"')
    epoch_size = options.get("epoch_size")
    if epoch_size is not None:
        epoch_size = check_whole("epoch_size", epoch_size, 1)
        if epoch_size > limits.EPOCH_ROWS:
            raise UsageError(
                f"epoch_size must be at most {limits.EPOCH_ROWS:,}, not {epoch_size:,}",
                advice="For an endless stream, go through the epochs one after another.",
            )
        if not len(store):
            raise UsageError("epoch_size needs rows to draw, and this view is empty")
    row_bytes = store.pixels.payload_bytes * math.prod(store.rows.shape[1:])
    return Order(
        len(store),
        check_whole("batch_size", batch_size, 1),
        shuffle,
        SEED_OF_RANKS if seed is None else check_whole("seed", seed, 0),
        drop_last,
        *check_ranks(options.get("rank"), options.get("world_size")),
        classes,
        block_rows=max(1, int(_BLOCK_BYTES / row_bytes)),
        training=bool(shuffle) or drop_last or drawn or epoch_size is not None,
        weights=weights,
        epoch_size=epoch_size,
    )


def ways_to_a_target(store: Store) -> str:
    columns = [name for name in store.labels.columns if name not in (store.labels.id_column, FOLD)]
    from_column = f"target= (one of {listed(columns, 8)}), " if columns else ""
    return (
        f"To get a target, pack with {from_column}labels= or pattern=, or use "
        "store.with_targets(values)."
    )


def _classes(store: Store) -> Array:
    classes = store.labels.class_of_rows()
    if classes is None:
        target = store.labels.target
        raise UsageError(
            f"balance needs classes, and this store's target is {target or 'none'}",
            advice="" if target else ways_to_a_target(store),
        )
    return classes


def _weights(store: Store, given: Any) -> Array:
    if isinstance(given, str):
        cells = store.labels.columns[named_column(given, store.labels.columns, "weights=")]
        if is_text(cells):
            raise UsageError(f"weights needs numbers, and the column {given!r} is text")
        given = np.where(blanks(cells), np.nan, cells)
    elif hasattr(given, "iloc"):
        given = for_each_row(given, store.labels.ids, "weights")
    try:
        weights = np.asarray(given).astype(np.float64)
    except (TypeError, ValueError):
        raise UsageError(
            f"weights is a column's name, or a number for each row, not {type(given).__name__}"
        ) from None
    if weights.shape != (len(store),):
        raise UsageError(
            f"weights needs a number for each of this view's {len(store):,} rows, not an array of "
            f"shape {weights.shape}"
        )
    if (wrong := ~np.isfinite(weights) | (weights < 0)).any():
        names = listed(texts(store.labels.ids[wrong]), 5)
        raise UsageError(f"weights must be finite, from 0 and not blank, unlike those of {names}")
    if not weights.any():
        raise UsageError("the weights are all 0, so no row can be drawn")
    return weights
