"""`Loader`: whole batches of tensors, in the place of a DataLoader."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Any, Unpack, cast

from pipeprep.config.for_python import for_python
from pipeprep.config.option import Location
from pipeprep.model.errors import UsageError
from pipeprep.reader.batches.arguments import check_flag, check_whole
from pipeprep.reader.batches.feed import Feed, FeedOptions
from pipeprep.reader.batches.order import Shuffle
from pipeprep.reader.batches.prefetch import default_threads, interruptible
from pipeprep.reader.batches.scaling import Normalize
from pipeprep.reader.pytorch.batches import TensorBatches
from pipeprep.reader.pytorch.dataset import Dataset
from pipeprep.reader.pytorch.for_accelerate import BatchRows, BatchSampler, prepare_if_asked
from pipeprep.reader.pytorch.for_lightning import NoWorkers, TrainerSampler, also_remade
from pipeprep.reader.pytorch.ops import torch
from pipeprep.reader.pytorch.sampler import Sampler
from pipeprep.reader.views.store import Store


class DataLoaderOptions(FeedOptions, total=False):
    """`FeedOptions`, and the keywords of a DataLoader.

    Arguments:
        num_workers: The most threads that run `each`. It has no other effect.
        pin_memory: True pins batches that stay on the CPU. False sends unpinned ones to a GPU.
        generator: Where the seed is drawn from, if none is given.
        collate_fn: A function of a batch's finished samples, whose result is the batch.
    """

    num_workers: int | None
    pin_memory: bool | None
    generator: torch.Generator | None
    collate_fn: Callable[[list[Any]], Any] | None
    sampler: None
    batch_sampler: None
    # These manage worker processes, of which there are none.
    worker_init_fn: Callable[[int], None] | None
    persistent_workers: bool
    prefetch_factor: int | None
    multiprocessing_context: Any
    timeout: float
    in_order: bool
    pin_memory_device: str


_STOCK = DataLoaderOptions.__annotations__.keys() - FeedOptions.__annotations__.keys()


def _feed_options(options: DataLoaderOptions) -> FeedOptions:
    """Check the DataLoader's keywords, and give the others."""
    others = {name: value for name, value in options.items() if name not in _STOCK}
    if (workers := options.get("num_workers")) is not None:
        workers = check_whole("num_workers", workers, 0)
        # A count that was chosen for processes says nothing of the threads that reading needs.
        if options.get("each") is not None and options.get("threads") is None:
            others["threads"] = min(workers, default_threads())
    check_flag("pin_memory", options.get("pin_memory"))
    generator = options.get("generator")
    if generator is not None and not isinstance(generator, torch.Generator):
        raise UsageError(f"generator is a torch.Generator, not {generator!r}")
    if (collate := options.get("collate_fn")) is not None and not callable(collate):
        raise UsageError(f"collate_fn is one function, not {collate!r}")
    return cast(FeedOptions, others)


class _LoaderDataset(Dataset):
    """`loader.dataset`: the rows of the Loader, normalised and not augmented."""

    def __init__(self, sampler: Sampler) -> None:
        feed = sampler.batches.feed
        super().__init__(feed.store, None, feed.normalize)
        self.sampler = sampler  # Lightning leaves no other way back to the Loader that it remakes.

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        return [indices] if isinstance(indices, BatchRows) else super().__getitems__(indices)

    def __getstate__(self) -> dict[str, Any]:
        """A worker process needs only the rows, and must stay off the Loader's device."""
        return vars(self) | {"sampler": None}


class Loader(torch.utils.data.DataLoader[Any]):
    """Batches of `(images, targets)`: NCHW in channels-last memory, and None without a target.

        for images, targets in Loader(store, 64, shuffle=True, augment=True, normalize="imagenet"):
            ...

    A row's other field, if any, takes the target's place, and goes through `transform` and `each`.
    A sample goes through `size`, `augment`, `views` and `each`. `transform` then gets the batch on
    the device; with `normalize` it is on 0-1, and the mean and std follow.

    Each pass is the next epoch, and begins when its first batch is asked for. Under
    torch.distributed a training pass (`shuffle`, `balance`, `weights`, `epoch_size` or `drop_last`)
    gives this rank's share; any other gives every row, unless `rank` and `world_size` are passed.

    Arguments:
        store: A store, a view, or the path of a store.
        batch_size: The number of rows in a batch.
        shuffle: True, or "blocks" for a store on a spinning disk.
        seed: Decides the order and the augmentation.
            Without it, one is drawn from torch's generator.
        drop_last: Leave out a last batch that is not full.
        normalize: "unit" for floats on 0-1, "imagenet", or (mean, std) on 0-1.
        device: Where the batches arrive. The default is the CPU.
        options: size, augment, views, each, transform, dtype, columns, fill, keys, balance,
            weights, epoch_size, epoch, rank, world_size, cache and threads.
            `pipeprep.reader.batches.feed.FeedOptions` describes each. A DataLoader's keywords,
            such as num_workers and pin_memory, are taken too, but for a sampler of your own.
    """

    sampler: TrainerSampler

    @also_remade
    @for_python
    def __init__(
        self,
        store: Store | Location,
        batch_size: int,
        shuffle: Shuffle = False,
        seed: int | None = None,
        drop_last: bool = False,
        normalize: Normalize = None,
        device: "torch.device | str | int | None" = None,
        **options: Unpack[DataLoaderOptions],
    ) -> None:
        shuffle = False if shuffle is None else shuffle  # as a DataLoader takes it
        feed = Feed(
            store, batch_size, shuffle, seed, drop_last, normalize, **_feed_options(options)
        )
        generator = options.get("generator") or torch.default_generator
        feed.draw_seed(
            lambda: int(torch.randint(2**62, (), generator=generator, device=generator.device))
        )
        batches = TensorBatches(
            feed, device, options.get("dtype"), options.get("pin_memory"), options.get("collate_fn")
        )
        self._set_up(TrainerSampler(batches, feed.order, options.get("rank") is None))

    def _set_up(self, sampler: TrainerSampler) -> None:
        size, drop_last = sampler.own_order.batch_size, sampler.own_order.drop_last
        super().__init__(_LoaderDataset(sampler), size, sampler=sampler, drop_last=drop_last)
        vars(self)["batch_sampler"] = BatchSampler(sampler, size, drop_last)
        self.num_workers, self.pin_memory = NoWorkers(), sampler.batches.pins_batches
        self.store, self.device = sampler.batches.feed.store, sampler.batches.device

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        vars(self.dataset)["sampler"] = self.sampler

    @property
    def _is_accelerate_prepared(self) -> bool:
        prepare_if_asked(self)
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        """Accelerate sets it after asking."""

    def __len__(self) -> int:
        return len(self.sampler.order)

    def __iter__(self) -> Generator[tuple[Any, Any], None, None]:  # type: ignore[override]
        return interruptible(self._pass())

    def _pass(self) -> Generator[tuple[Any, Any], None, None]:
        begun = self.sampler.begin()
        with closing(self.sampler.read(begun)) as batches:
            for count, batch in enumerate(batches, 1):
                yield batch
                if count == 1 and not self.sampler.claim(begun):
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
