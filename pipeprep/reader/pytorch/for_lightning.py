"""What Lightning's Trainer and Fabric need of a Loader: how they count epochs, and remake it."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar, cast

from pipeprep.model.errors import UsageError
from pipeprep.reader.batches.arguments import check_whole
from pipeprep.reader.pytorch.ops import torch
from pipeprep.reader.pytorch.sampler import Sampler

Init = TypeVar("Init", bound=Callable[..., None])


class NoWorkers(int):
    """A `num_workers` of 0 that Lightning does not find too few, as it would advise adding some."""

    def __lt__(self, other: int) -> bool:
        return False


class TrainerSampler(Sampler, torch.utils.data.DistributedSampler[int]):
    """Trainers leave a DistributedSampler in place, and tell it the epoch."""

    _told: int | None = None  # the trainer's count of epochs
    _lead = 0  # by how many epochs the Loader is ahead of the trainer's count

    def __getattr__(self, name: str) -> Any:
        """The attributes of a DistributedSampler, as they are at this moment."""
        if name in ("rank", "seed", "shuffle", "drop_last"):
            return getattr(self.order, name)
        if name == "num_replicas":
            return self.order.world_size
        if name == "num_samples":
            return len(self)
        if name == "epoch":
            return self.reached.epoch
        if name == "dataset":
            return self._feed.store
        raise AttributeError(name)

    def set_epoch(self, epoch: int) -> None:
        """Follow a trainer's count. Fabric's starts at 0 even after a resume, so it is added on."""
        epoch = check_whole("epoch", epoch, 0)
        # With `max_steps`, a resumed Lightning counts an epoch in which it takes no batch.
        skipped_an_epoch = self._peeks and not self._next.done and self._told == epoch - 1
        if self._resuming:
            ahead = self._next.epoch - epoch
            self._lead = ahead if skipped_an_epoch else max(0, ahead)
        self._told = epoch
        self._move_to(max(0, epoch + self._lead))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._told = None


def also_remade(init: Init) -> Init:
    """Lightning makes a loader anew by calling its class with a sampler of its own."""

    @wraps(init)
    def either(loader: Any, *arguments: Any, **keywords: Any) -> None:
        if keywords.get("sampler") is None and keywords.get("batch_sampler") is None:
            init(loader, *arguments, **keywords)
        else:
            _remake(loader, keywords.get("batch_sampler"))

    return cast(Init, either)


def _remake(loader: Any, batch_sampler: Any) -> None:
    """Make it an unshuffled copy of a Loader, for `overfit_batches` or for `predict`."""
    original = getattr(batch_sampler, "sampler", None)
    dataset = getattr(original, "data_source", None)  # in Lightning's SequentialSampler
    if overfitting := dataset is not None:
        original = getattr(dataset, "sampler", None)
    if not isinstance(original, Sampler):
        raise UsageError(
            "a Loader takes no sampler or batch_sampler",
            advice="Use shuffle, weights or store.subset(rows), or a DataLoader of a Dataset.",
        )
    order = replace(original.own_order, shuffle=False, classes=None, weights=None, epoch_size=None)
    if not overfitting:
        order = replace(order, drop_last=False, training=False)
    loader._set_up(TrainerSampler(original.batches, order, original.finds_rank))
    if not overfitting:
        # Lightning's wrapper notes the rows that go through it, for its prediction writers.
        rows = torch.utils.data.BatchSampler(loader.sampler, order.batch_size, False)
        vars(loader)["batch_sampler"] = noting = type(batch_sampler)(rows)
        list(noting)
