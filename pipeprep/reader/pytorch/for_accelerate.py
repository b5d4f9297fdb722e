"""What Accelerate, and the Hugging Face Trainer on top of it, need of a Loader.

`prepare` would swap a Loader for a plain DataLoader over its `dataset`, unless it says that it is
prepared already. So it says so, and does Accelerate's part itself. `skip_first_batches` makes that
swap in any case, so the Loader's `batch_sampler` carries its batches into the new DataLoader.
"""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from inspect import currentframe
from traceback import walk_stack
from typing import Any

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError
from pipeprep.reader.batches.order import Order
from pipeprep.reader.batches.prefetch import interruptible
from pipeprep.reader.pytorch.ops import torch
from pipeprep.reader.pytorch.sampler import Batches, Sampler


def prepare_if_asked(loader: Any) -> None:
    """Accelerate hands a prepared loader nothing, so its settings are read from the caller."""
    for frame, _ in walk_stack(currentframe()):
        if frame.f_code.co_qualname == "Accelerator.prepare_data_loader":
            _prepare(loader, frame.f_locals["self"], frame.f_locals["device_placement"])


def _prepare(loader: Any, accelerator: Any, places: bool | None) -> None:
    sampler: Sampler = loader.sampler
    if sampler.finds_rank and accelerator.num_processes > 1:
        sampler.own_order = _shared_out(sampler.shared_order, accelerator)
        sampler.finds_rank = False
    device = None
    if accelerator.device_placement if places is None else places:
        device, loader.pin_memory = accelerator.device, False
        sampler.batches = sampler.batches.on_way_to(device)
        loader.device = device
    order = sampler.order
    loader.total_batch_size = order.batch_size * order.world_size
    loader.use_stateful_dataloader = accelerator.use_stateful_dataloader  # for `save_state`
    is_padded = isinstance(order, _GatheredOrder) and not order.training
    remainder = order.count % loader.total_batch_size if is_padded else 0
    sampler.hand_over = partial(_hand_over, device, accelerator.non_blocking, remainder)


def _shared_out(order: Order, accelerator: Any) -> Order:
    ranks, size = accelerator.num_processes, order.batch_size
    if accelerator.split_batches:
        if size % ranks:
            raise UsageError(f"split_batches cannot split a batch_size of {size} {ranks} ways")
        size //= ranks
    if not order.training:  # Filling up must not make a batch that is larger than the view.
        size = min(size, max(1, order.count))
    share = {"rank": accelerator.process_index, "world_size": ranks, "batch_size": size}
    return _GatheredOrder(**vars(order) | share, padded=accelerator.even_batches)


@dataclass(frozen=True)
class _GatheredOrder(Order):
    """At each step the ranks have batches of one size, so that they can be gathered.

    In evaluation they take whole batches in turn, and the first rows fill up the last step.
    `gather_for_metrics` cuts those off, and so gives each row once and in order.
    """

    padded: bool = True

    def rows_taken(self, among: int) -> int:
        return among // self.world_size if self.training else len(self.rows(0, self.count - among))

    def rows(self, epoch: int, done: int = 0, shares: int = 1) -> Array:
        if self.training:
            return super().rows(epoch, done, shares)
        firsts = np.arange(done, self.count, self.batch_size * self.world_size)[:, None]
        rows = (firsts + self.rank * self.batch_size + np.arange(self.batch_size)).ravel()
        return rows % self.count if self.padded else rows[rows < self.count]

    def repeats(self, epoch: int, done: int = 0, shares: int = 1) -> Array:
        if self.training:
            return super().repeats(epoch, done, shares)
        return np.zeros_like(self.rows(epoch, done))


def _hand_over(
    device: torch.device | None, non_blocking: bool, remainder: int, batches: Batches, count: int
) -> Batches:
    """Accumulation steps at the last batch, and `gather_for_metrics` trims it, if it is marked."""
    accelerate = import_module("accelerate")
    send, loop = accelerate.utils.send_to_device, accelerate.data_loader.DataLoaderStateMixin()
    loop.gradient_state = accelerate.state.GradientState()
    loop.begin()
    loop.remainder = remainder
    try:
        for number, batch in enumerate(batches, 1):
            loop.end_of_dataloader = number == count
            yield batch if device is None else send(batch, device, non_blocking)
    finally:
        batches.close()
        loop.end()


class BatchRows(list[int]):
    """The rows of a batch. A DataLoader that collates them gets the batch from `take`."""

    take: Callable[[], Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


torch.utils.data._utils.collate.default_collate_fn_map[BatchRows] = lambda one, **_: one[0].take()


class BatchSampler(torch.utils.data.BatchSampler):
    """Each loop over it is a pass, which reads nothing before the first batch that is taken."""

    sampler: Sampler

    def __len__(self) -> int:
        return len(self.sampler.order)

    def __iter__(self) -> Generator[list[int], None, None]:
        sampler, order = self.sampler, self.sampler.order
        begun = sampler.begin()
        sampler.claim(begun)
        rows, size = order.rows(*begun.start), order.batch_size
        streams: dict[int, Iterator[Any]] = {}  # by the number of the batch that each gives next

        def take(index: int) -> Any:
            stream = streams.pop(index, None) or interruptible(sampler.read(begun, index))
            streams[index + 1] = stream
            return next(stream)

        try:
            for index in range(len(begun)):
                batch = BatchRows(rows[index * size : (index + 1) * size].tolist())
                batch.take = partial(take, index)
                yield batch
            sampler.reached = begun.position_after(len(begun))
        finally:
            streams.clear()

    def set_epoch(self, epoch: int) -> None:
        """The Trainer calls this in the epoch that it resumes."""
        self.sampler.start_at(epoch)
