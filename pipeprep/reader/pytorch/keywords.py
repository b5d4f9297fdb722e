"""What the keywords of a stock DataLoader mean to a Loader."""

from collections.abc import Callable
from typing import Any, cast

from pipeprep.model.errors import UsageError
from pipeprep.reader.batches.arguments import check_flag, check_whole
from pipeprep.reader.batches.feed import FeedOptions
from pipeprep.reader.batches.prefetch import default_threads
from pipeprep.reader.pytorch.ops import torch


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


def feed_options(options: DataLoaderOptions) -> FeedOptions:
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
