"""`loader.sampler`: which rank a Loader serves, where its next pass starts, and its saved state."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

from pipeprep.model.arrays import checksum
from pipeprep.model.errors import UsageError
from pipeprep.model.wording import listed
from pipeprep.reader.batches.arguments import check_whole
from pipeprep.reader.batches.feed import Pass
from pipeprep.reader.batches.order import SEED_OF_RANKS, Order, Position
from pipeprep.reader.pytorch.batches import TensorBatches
from pipeprep.reader.pytorch.ops import torch

Batches = Generator[Any, None, None]
# A loaded position outlasts passes that take one batch, such as a look at the shapes. It outlasts
# only so many, because some loops call `next(iter(loader))` at every step.
_PEEKS = 3


class Sampler:
    def __init__(self, batches: TensorBatches, order: Order, finds_rank: bool) -> None:
        self.batches, self.own_order, self.finds_rank = batches, order, finds_rank
        self._feed = batches.feed
        self._seed_is_shared = self._feed.seed_given
        self._rows_checksum = self._feed.store.rows_checksum()
        self._weights_checksum = None if order.weights is None else checksum(order.weights)
        self._next = self.reached = Position(self._feed.first_epoch)
        self._claimed: Position | None = None
        self._peeks = 0
        self._resuming = True  # until a pass has left the position that was given or loaded
        # A trainer's last word on the batches of a pass. It is also told how many there are.
        self.hand_over: Callable[[Batches, int], Batches] | None = None

    @property
    def order(self) -> Order:
        """Worked out when wanted, since a Loader is often made before the ranks start."""
        order, group = self.own_order, torch.distributed
        if not (self.finds_rank and order.training and group.is_available()):
            return order
        if not group.is_initialized() or group.get_world_size() == 1:
            return order
        return replace(self.shared_order, rank=group.get_rank(), world_size=group.get_world_size())

    @property
    def shared_order(self) -> Order:
        """With a seed that all ranks agree on."""
        order = self.own_order
        return order if self._seed_is_shared else replace(order, seed=SEED_OF_RANKS)

    def __len__(self) -> int:
        order = self.order
        return order.rows_taken(order.length)

    def __iter__(self) -> Iterator[int]:
        """The rows that the next pass will give."""
        return map(int, self.order.rows(*self._next))

    def start_at(self, epoch: int) -> None:
        self._move_to(check_whole("epoch", epoch, 0))
        self._resuming = True

    def _move_to(self, epoch: int) -> None:
        if self._next.epoch != epoch:
            self._next = self.reached = Position(epoch)
            self._peeks, self._resuming = 0, False

    def begin(self) -> Pass:
        self.reached = self._next
        begun = Pass(self._feed, self.order, self._next)
        if self._peeks and len(begun):
            self._peeks -= 1
        else:
            self._leave_position()
        return begun

    def read(self, begun: Pass, first: int = 0) -> Batches:
        """The pass's batches from `first` on."""
        batches = self._read(begun, first)
        return self.hand_over(batches, len(begun) - first) if self.hand_over else batches

    def _read(self, begun: Pass, first: int) -> Batches:
        batches = self.batches
        batches.find_pinning_device()
        with closing(begun.stream(batches.fetch, first)) as fetched:
            for count, sent in enumerate(fetched, first + 1):
                batch = batches.receive(*sent)
                self.reached = begun.position_after(count)
                yield batch

    def claim(self, begun: Pass) -> bool:
        """A pass goes past its first batch. False if another has done so from the same start."""
        if begun.start is self._claimed:
            return False
        self._claimed = begun.start
        if begun.start is self._next:
            self._leave_position()
        return True

    def _leave_position(self) -> None:
        self._next = Position(self._next.epoch + 1)
        self._peeks, self._resuming = 0, False

    def state_dict(self) -> dict[str, Any]:
        return self.reached._asdict() | {"order": self._settings()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        position, saved = _position(state), state["order"]
        own = self._settings()
        if not self._feed.seed_given:
            own["seed"] = saved["seed"]
        differing = [name for name in own if own[name] != saved.get(name)]
        # Between epochs anything may change: trainers move on to other rows or sizes there.
        if differing and position.done:
            raise UsageError(
                f"this state is from the middle of an epoch of a Loader that differs in "
                f"{listed(differing)}: {saved}, not {own}",
                advice=f"Make the Loader as it was, or start it with epoch={position.epoch}.",
            )
        self.own_order = replace(self.own_order, seed=own["seed"])
        self._next = self.reached = position
        self._seed_is_shared, self._peeks, self._resuming = True, _PEEKS, True

    def _settings(self) -> dict[str, Any]:
        """What decides the sequence of an epoch."""
        order = self.order
        return {
            "count": order.count,
            "rows": self._rows_checksum,
            "seed": order.seed,
            "shuffle": order.shuffle,
            "balance": order.classes is not None,
            "weights": self._weights_checksum,
            "epoch_size": order.epoch_size,
        }


def _position(state: dict[str, Any]) -> Position:
    try:
        order = state["order"]
        if "batch" in state:  # Checkpoints of the first release count batches.
            done = state["batch"] * order["batch_size"] * order["world_size"]
            return Position(state["epoch"], done, order["world_size"])
        return Position(state["epoch"], state["done"], state["shares"])
    except (KeyError, TypeError):
        raise UsageError("load_state_dict takes what a Loader's state_dict() gave") from None
