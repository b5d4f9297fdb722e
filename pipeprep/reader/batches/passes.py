"""A Pass is one trip through a Feed: one rank's rows for an epoch, or for the rest of one.

Passes share nothing that changes, so several can run at once.
"""

from collections.abc import Callable, Generator
from contextlib import closing
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np

from pipeprep.reader.batches.feed import HANDOVER_BYTES, Batch, Feed
from pipeprep.reader.batches.order import Order, Position
from pipeprep.reader.batches.prefetch import prefetched
from pipeprep.reader.changes.draws import Draw, part_of, sample_keys
from pipeprep.reader.pixels.fetching import BLOCK_REGION_BYTES, REGION_BYTES, RowsAhead

R = TypeVar("R")
# Batches that are only copied go several to a task, up to this much.
_TASK_BYTES = 8 * HANDOVER_BYTES
# Drawing costs as much for a batch as for this many rows, so they are drawn together.
_GROUP_ROWS = 1024


class Pass:
    def __init__(self, feed: Feed, order: Order, start: Position) -> None:
        self._feed, self._order, self.start = feed, order, start
        self._rows = order.rows(*start)
        self._length = order.batches_of(len(self._rows))
        self._step_rows = order.batch_size * order.world_size
        self._shares = start.shares if start.done else order.world_size
        self._region = BLOCK_REGION_BYTES if order.shuffle == "blocks" else REGION_BYTES
        self._group_rows = -(-_GROUP_ROWS // order.batch_size) * order.batch_size
        rows, group_rows = self._rows, self._group_rows
        repeats = order.repeats(*start) if feed.stages.is_random else np.zeros_like(rows)

        @lru_cache(feed.threads + 2)
        def draw_group(group: int) -> Draw:
            some = slice(group * group_rows, (group + 1) * group_rows)
            keys = sample_keys(order.seed, start.epoch, rows[some], repeats[some])
            return feed.stages.draw(keys, rows[some])

        self._draw_group = draw_group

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
        """The same whenever it is asked for. Its rows may still have to come from the disk."""
        feed, order = self._feed, self._order
        rows = self._rows[index * order.batch_size : (index + 1) * order.batch_size]
        draw = None
        if feed.stages.is_random or feed.stages.resizes:
            group, place = divmod(index * order.batch_size, self._group_rows)
            draw = part_of(self._draw_group(group), slice(place, place + len(rows)))
        features, targets = feed.features, feed.store.labels.targets
        return Batch(
            rows,
            None if features is None else features[rows],
            None if targets is None else targets[rows],
            draw,
        )

    def fetched(self, index: int) -> Batch:
        """That batch with its rows in memory, for a caller who asks in no known order."""
        batch = self.batch(index)
        self._feed.fetcher.fetch(self._feed.store.rows[batch.rows])
        return batch

    def fetched_in_order(self, index: int) -> Batch:
        """The same for threads that ask roughly in order, so that later rows can be fetched too."""
        self._ahead.wait_for((index + 1) * self._order.batch_size)
        return self.batch(index)

    @cached_property
    def _ahead(self) -> RowsAhead:
        return self._feed.fetcher.ahead(self._feed.store.rows[self._rows], self._region)

    def stream(self, make: Callable[[Batch], R], first: int = 0) -> Generator[R, None, None]:
        """`make` of each batch from `first` on, run on threads."""
        feed, size, step = self._feed, self._order.batch_size, 1
        decodes = any(source.decodes for source in feed.sources)
        if feed.threads and not (decodes or feed.stages.one_by_one):
            step = max(1, _TASK_BYTES // max(1, feed.batch_bytes))

        def task(first_row: int) -> list[R]:
            start = first_row // size
            return [make(self.batch(k)) for k in range(start, min(start + step, self._length))]

        rows = feed.store.rows[self._rows[: self._length * size]]
        starts = range(first * size, len(rows), step * size)
        with (
            closing(feed.fetcher.in_turn(rows, starts, self._region)) as fetched,
            closing(prefetched(task, fetched, feed.threads)) as tasks,
        ):
            for made in tasks:
                yield from made
