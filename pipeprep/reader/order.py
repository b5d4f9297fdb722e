"""Which rows make each batch: a pure function of the seed, the epoch and the rank."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError

Shuffle = bool | Literal["blocks"]
BLOCKS_MIXED = 64


def random_state(*key: int) -> np.random.RandomState:
    """NumPy promises that this generator's streams never change, and not so its newer ones."""
    return np.random.RandomState(np.random.MT19937(np.random.SeedSequence(key)))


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

    def __post_init__(self) -> None:
        if not isinstance(self.batch_size, int | np.integer) or self.batch_size < 1:
            raise UsageError(f"batch_size must be a whole number from 1, not {self.batch_size!r}")
        if self.shuffle not in (True, False, "blocks"):
            raise UsageError(f'shuffle is True, False or "blocks", not {self.shuffle!r}')
        if not 0 <= self.rank < self.world_size:
            raise UsageError(f"rank must be from 0 to {self.world_size - 1}, not {self.rank}")
        if not isinstance(self.seed, int | np.integer) or self.seed < 0:
            raise UsageError(f"seed must be a whole number from 0, not {self.seed!r}")
        if self.shuffle == "blocks" and self.classes is not None:
            raise UsageError('balance draws rows from anywhere, so it cannot go with "blocks"')

    def _batches(self, rows: int) -> int:
        return rows // self.batch_size if self.drop_last else -(-rows // self.batch_size)

    @property
    def _used(self) -> int:
        """Rows in an epoch, over all ranks.

        A rank with a batch more than the others would wait for their gradients for ever, so in
        training the odd rows sit this epoch out. Evaluation keeps them all.
        """
        least, odd = divmod(self.count, self.world_size)
        training = self.shuffle or self.drop_last or self.classes is not None
        uneven = odd and self._batches(least) != self._batches(least + 1)
        return self.count - odd if training and uneven else self.count

    def __len__(self) -> int:
        return self._batches(len(range(self.rank, self._used, self.world_size)))

    def rows(self, epoch: int) -> Array:
        """This rank's rows for the epoch; each `batch_size` of them in turn is a batch."""
        random = random_state(self.seed, epoch)
        share = slice(self.rank, self._used, self.world_size)
        if self.classes is not None:
            rows = self._balanced(self.classes, random, len(range(self.count)[share]))
        elif self.shuffle == "blocks":
            rows = self._in_blocks(random)
        else:
            rows = (random.permutation(self.count) if self.shuffle else np.arange(self.count))[
                share
            ]
        return rows[: len(self) * self.batch_size]

    def _in_blocks(self, random: np.random.RandomState) -> Array:
        """Runs of neighbouring rows in random order, mixed a few dozen runs at a time."""
        block_of = np.arange(self.count) // self.block_rows
        turn = random.permutation(-(-self.count // self.block_rows))[block_of]
        mine = np.array_split(np.argsort(turn, kind="stable")[: self._used], self.world_size)[
            self.rank
        ]
        rows: Array = mine[
            np.lexsort((random.random_sample(len(mine)), turn[mine] // BLOCKS_MIXED))
        ]
        return rows

    def _balanced(self, classes: Array, random: np.random.RandomState, wanted: int) -> Array:
        """Each rank is dealt its own rows of each class, and cycles through them as needed."""
        shuffled = random.permutation(self.count)
        mine = shuffled[np.argsort(classes[shuffled], kind="stable")][self.rank :: self.world_size]
        if not len(mine):
            return mine
        _, starts, sizes = np.unique(classes[mine], return_index=True, return_counts=True)
        turn, place = np.arange(wanted) // len(sizes), np.arange(wanted) % len(sizes)
        drawn = random.permutation(len(sizes))[place]
        return random.permutation(mine[starts[drawn] + turn % sizes[drawn]])
