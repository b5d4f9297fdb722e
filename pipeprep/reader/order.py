"""Which rows make each batch: a pure function of the seed, the epoch and the rank.

Each rank has a share of the epoch. Taking a row from every share in turn gives the epoch's
sequence, and a position is a count of rows along it. So the rest of an epoch can be shared out
again among other ranks, in batches of another size.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from pipeprep.model.arrays import Array

Shuffle = bool | Literal["blocks"]
BLOCKS_MIXED = 64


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

    def __len__(self) -> int:
        return self.batches_of(self.rows_taken(self.count))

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
        if done:
            sequence = np.empty(self.count, np.int64)
            for rank in range(shares):
                sequence[rank::shares] = self._share(epoch, rank, shares)
            rows = sequence[done + self.rank :: self.world_size]
        else:
            rows = self._share(epoch, self.rank, self.world_size)
        return rows[: self.rows_taken(self.count - done)]

    def _share(self, epoch: int, rank: int, shares: int) -> Array:
        random = random_state(self.seed, epoch)
        if self.classes is not None:
            rows = self._balanced(self.classes, random, rank, shares)
            # With one generator for all, every rank would have the same classes at each step.
            return (random_state(self.seed, epoch, rank) if rank else random).permutation(rows)
        if self.shuffle == "blocks":
            return self._in_blocks(random, rank, shares)
        rows = random.permutation(self.count) if self.shuffle else np.arange(self.count)
        return rows[rank::shares]

    def _in_blocks(self, random: np.random.RandomState, rank: int, shares: int) -> Array:
        """Runs of neighbouring rows in random order, mixed a few dozen runs at a time."""
        block_of = np.arange(self.count) // self.block_rows
        turn = random.permutation(-(-self.count // self.block_rows))[block_of]
        mine = np.array_split(np.argsort(turn, kind="stable"), shares)[rank]
        mixed = np.lexsort((random.random_sample(len(mine)), turn[mine] // BLOCKS_MIXED))
        rows: Array = mine[mixed]
        return rows

    def _balanced(
        self, classes: Array, random: np.random.RandomState, rank: int, shares: int
    ) -> Array:
        """The ranks go round the classes, each taking up where the one before it stopped.

        A rank cycles through its own rows of each class. Ranks share a row only where its class
        has too few to go round.
        """
        draws = np.array_split(np.arange(self.count), shares)[rank]
        if not len(draws):
            return draws
        shuffled = random.permutation(self.count)
        by_class = shuffled[np.argsort(classes[shuffled], kind="stable")]
        _, starts, sizes = np.unique(classes[by_class], return_index=True, return_counts=True)
        drawn = random.permutation(len(sizes))[draws % len(sizes)]
        turn, size = np.arange(len(draws)) // len(sizes), sizes[drawn]
        own = np.maximum(1, -((rank - size) // shares))  # len(range(rank, size, shares))
        rows: Array = by_class[starts[drawn] + (rank + turn % own * shares) % size]
        return rows
