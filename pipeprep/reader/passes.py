"""A Pass is one trip through a Feed: one rank's rows for an epoch, or for the rest of one.

Passes share nothing that changes, so several can run at once.
"""

import threading
from collections.abc import Callable, Generator
from contextlib import closing
from functools import lru_cache
from typing import TypeVar

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.reader.draws import Draw, part_of, sample_keys
from pipeprep.reader.feed import HANDOVER_BYTES, Batch, Feed
from pipeprep.reader.order import BLOCKS_MIXED, Order, Position
from pipeprep.reader.prefetch import prefetched

R = TypeVar("R")
# Batches that are only copied go several to a task, up to this much.
_TASK_BYTES = 8 * HANDOVER_BYTES
# Drawing costs as much for a batch as for a *lot* of this many rows.
_LOT_ROWS = 1024


class Pass:
    def __init__(self, feed: Feed, order: Order, start: Position) -> None:
        self._feed, self._order, self.start = feed, order, start
        self._rows = order.rows(*start)
        self._length = order.batches_of(len(self._rows))
        self._step_rows = order.batch_size * order.world_size
        self._shares = start.shares if start.done else order.world_size
        self._warm_blocks: dict[int, None] = {}
        self._warming = threading.Lock()
        self._lot_rows = -(-_LOT_ROWS // order.batch_size) * order.batch_size
        rows, lot_rows = self._rows, self._lot_rows
        repeats = order.repeats(*start) if feed.stages.is_random else np.zeros_like(rows)

        @lru_cache(feed.threads + 2)
        def draw_lot(lot: int) -> Draw:
            some = slice(lot * lot_rows, (lot + 1) * lot_rows)
            keys = sample_keys(order.seed, start.epoch, rows[some], repeats[some])
            return feed.stages.draw(keys, rows[some])

        self._draw_lot = draw_lot

    @classmethod
    def of_epoch(cls, feed: Feed, epoch: int) -> "Pass":
        return cls(feed, feed.order, Position(epoch))

    def __len__(self) -> int:
        return self._length

    def position_after(self, batches: int) -> Position:
        epoch, done, _ = self.start
        if batches < self._length:
            return Position(epoch, done + batches * self._step_rows, self._shares)
        return Position(epoch + 1)

    def batch(self, index: int) -> Batch:
        """The same whenever it is asked for."""
        feed, order = self._feed, self._order
        rows = self._rows[index * order.batch_size : (index + 1) * order.batch_size]
        if order.shuffle == "blocks" and feed.cache != "device":
            self._warm(rows)
        draw = None
        if feed.stages.is_random or feed.stages.resizes:
            lot, place = divmod(index * order.batch_size, self._lot_rows)
            draw = part_of(self._draw_lot(lot), slice(place, place + len(rows)))
        features, targets = feed.features, feed.store.labels.targets
        return Batch(
            rows,
            None if features is None else features[rows],
            None if targets is None else targets[rows],
            draw,
        )

    def _warm(self, rows: Array) -> None:
        feed, size = self._feed, self._order.block_rows
        with self._warming:  # One at a time, so that a disk's head stays in its block.
            for block in np.unique(rows // size).tolist():
                if block not in self._warm_blocks:
                    for source in feed.sources:
                        source.read_ahead(feed.store.rows[block * size : (block + 1) * size])
                    self._warm_blocks[block] = None
                    if len(self._warm_blocks) > 2 * BLOCKS_MIXED:
                        del self._warm_blocks[next(iter(self._warm_blocks))]

    def stream(self, make: Callable[[Batch], R], first: int = 0) -> Generator[R, None, None]:
        """`make` of each batch from `first` on, run on threads."""
        feed, step = self._feed, 1
        decodes = any(source.decodes for source in feed.sources)
        if feed.threads and not (decodes or feed.stages.one_by_one):
            step = max(1, _TASK_BYTES // max(1, feed.batch_bytes))

        def task(start: int) -> list[R]:
            return [make(self.batch(k)) for k in range(start, min(start + step, self._length))]

        with closing(prefetched(task, range(first, self._length, step), feed.threads)) as tasks:
            for made in tasks:
                yield from made
