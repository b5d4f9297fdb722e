"""PyTorch: `Loader` for whole batches, and `Dataset` for a stock DataLoader."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar, Unpack, cast

from pipeprep.config.option import Location
from pipeprep.model.errors import UsageError
from pipeprep.reader.feed import Feed, FeedOptions
from pipeprep.reader.order import Shuffle
from pipeprep.reader.prefetch import interruptible
from pipeprep.reader.scaling import Normalize
from pipeprep.reader.store import Store
from pipeprep.reader.torch_batches import TensorBatches
from pipeprep.reader.torch_dataset import Dataset
from pipeprep.reader.torch_ops import torch
from pipeprep.reader.torch_sampler import Sampler

__all__ = ["Dataset", "Loader"]
Init = TypeVar("Init", bound=Callable[..., None])


class _LoaderDataset(Dataset):
    """`loader.dataset`: the rows of the Loader, normalised and not augmented."""

    def __init__(self, sampler: Sampler) -> None:
        feed = sampler.batches.feed
        super().__init__(feed.store, None, feed.normalize)
        self.sampler = sampler


def _also_remade(init: Init) -> Init:
    """Lightning makes a loader anew by calling its class with a DataLoader's keywords."""

    @wraps(init)
    def either(self: "Loader", *arguments: Any, **keywords: Any) -> None:
        if "sampler" in keywords or "batch_sampler" in keywords:
            self._remake(keywords.get("sampler"), keywords.get("batch_sampler"))
        else:
            init(self, *arguments, **keywords)

    return cast(Init, either)


class Loader(torch.utils.data.DataLoader[Any]):
    """Batches of `(images, targets)`: NCHW in channels-last memory, and None without a target.

        for images, targets in Loader(store, 64, shuffle=True, augment=True, normalize="imagenet"):
            ...

    Masks, where the store has them, take the targets' place, and go through `transform` and `each`.
    A sample goes through `size`, `augment`, `views` and `each`. `transform` then gets the batch on
    the device; with `normalize` it is on 0-1, and the mean and std follow.

    Each pass is the next epoch, and begins when its first batch is asked for. Under
    torch.distributed a training pass (`shuffle`, `balance`, `weights`, `epoch_size` or `drop_last`)
    gives this rank's share; any other gives every row, unless `rank` and `world_size` are passed.

    Arguments:
        store: A store, a view, or the path of a store.
        batch_size: The number of rows in a batch.
        shuffle: True, or "blocks" for a store that is larger than RAM.
        seed: Decides the order and the augmentation.
            Without it, one is drawn from torch's generator.
        drop_last: Leave out a last batch that is not full.
        normalize: "unit" for floats on 0-1, "imagenet", or (mean, std) on 0-1.
        device: Where the batches arrive. The default is the CPU.
        options: size, augment, views, each, transform, dtype, columns, fill, keys, balance,
            weights, epoch_size, epoch, rank, world_size, cache and threads.
            `pipeprep.reader.feed.FeedOptions` describes each.
    """

    sampler: Sampler
    # Or Accelerate's `prepare` would swap it for a plain DataLoader over `dataset`.
    _is_accelerate_prepared = True

    @_also_remade
    def __init__(
        self,
        store: Store | Location,
        batch_size: int,
        shuffle: Shuffle = False,
        seed: int | None = None,
        drop_last: bool = False,
        normalize: Normalize = None,
        device: "torch.device | str | int | None" = None,
        **options: Unpack[FeedOptions],
    ) -> None:
        feed = Feed(store, batch_size, shuffle, seed, drop_last, normalize, **options)
        feed.draw_seed(lambda: int(torch.randint(2**62, (), device="cpu")))
        batches = TensorBatches(feed, device, options.get("dtype"))
        self._set_up(Sampler(batches, feed.order, options.get("rank") is None))

    def _set_up(self, sampler: Sampler) -> None:
        order, feed = sampler.own_order, sampler.batches.feed
        super().__init__(
            _LoaderDataset(sampler),
            order.batch_size,
            sampler=sampler,
            drop_last=order.drop_last,
            num_workers=1,
            persistent_workers=True,
        )
        # No process is ever started. With fewer workers, Lightning would advise adding some.
        self.num_workers = max(2, feed.threads)
        self.store, self.device = feed.store, sampler.batches.device

    def _remake(self, sampler: Any, batch_sampler: Any) -> None:
        """Become an unshuffled copy of a Loader, for `overfit_batches` or for `predict`."""
        dataset = getattr(sampler, "data_source", None)
        overfitting = isinstance(sampler, torch.utils.data.SequentialSampler)
        original = getattr(dataset if overfitting else batch_sampler, "sampler", None)
        if not isinstance(original, Sampler):
            raise UsageError(
                "a Loader takes no sampler",
                advice="Use shuffle, weights or store.subset(rows), or a DataLoader of a Dataset.",
            )
        order = replace(
            original.own_order, shuffle=False, classes=None, weights=None, epoch_size=None
        )
        if not overfitting:
            order = replace(order, drop_last=False, training=False)
        self._set_up(Sampler(original.batches, order, original.finds_rank))
        if not overfitting:
            # Lightning's wrapper notes the rows that go through it, for its prediction writers.
            vars(self)["batch_sampler"] = noting = type(batch_sampler)(self.batch_sampler)
            list(noting)

    def __len__(self) -> int:
        return len(self.sampler.order)

    def __iter__(self) -> Generator[tuple[Any, Any], None, None]:  # type: ignore[override]
        return interruptible(self._pass())

    def _pass(self) -> Generator[tuple[Any, Any], None, None]:
        sampler, batches = self.sampler, self.sampler.batches
        begun = sampler.begin()
        with closing(begun.stream(batches.fetch)) as fetched:
            for count, (tensors, copied) in enumerate(fetched, 1):
                batch = batches.receive(tensors, copied)
                sampler.reached = begun.position_after(count)
                yield batch
                if count == 1 and not sampler.claim(begun):
                    break
            else:
                return
        yield from self._pass()  # Two loops were resumed side by side; this one moves on an epoch.

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch.

            loader.set_epoch(7)

        Arguments:
            epoch: Counted from 0. A position that was just loaded within it is kept.
        """
        self.sampler.start_at(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The seed, and the position after the last batch handed out.

            checkpoint = {"loader": loader.state_dict()}

        It holds only plain values, so it can be saved with a model.
        """
        return self.sampler.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from a saved position, with any batch size and any number of ranks.

            loader.load_state_dict(checkpoint["loader"])

        Arguments:
            state: What `state_dict` gave. If it is from mid-epoch, the rows and their order must
                be as they were then, or this raises UsageError.
        """
        self.sampler.load_state_dict(state)
