"""What the keywords of a stock DataLoader mean to a Loader."""

from collections.abc import Callable
from typing import Any, cast

from pipeprep.model.errors import UsageError
from pipeprep.reader.arguments import check_flag, check_whole
from pipeprep.reader.feed import FeedOptions
from pipeprep.reader.torch_ops import torch


class DataLoaderOptions(FeedOptions, total=False):
    """`FeedOptions`, and the keywords of a DataLoader.

    Arguments:
        num_workers: Another name for `threads`.
        pin_memory: True pins batches that stay on the CPU. False sends unpinned ones to a GPU.
        generator: Where the seed is drawn from.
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


def feed_options(options: DataLoaderOptions, seed: int | None) -> FeedOptions:
    """Check the DataLoader's keywords, and give the others."""
    others = {name: value for name, value in options.items() if name not in _STOCK}
    if (workers := options.get("num_workers")) is not None:
        if others.get("threads") not in (None, workers):
            raise UsageError("num_workers is another name for threads; give one of them")
        others["threads"] = check_whole("num_workers", workers, 0)
    check_flag("pin_memory", options.get("pin_memory"))
    if (generator := options.get("generator")) is not None:
        if not isinstance(generator, torch.Generator):
            raise UsageError(f"generator is a torch.Generator, not {generator!r}")
        if seed is not None:
            raise UsageError("seed and generator each decide the order; give one of them")
    if (collate := options.get("collate_fn")) is not None and not callable(collate):
        raise UsageError(f"collate_fn is one function, not {collate!r}")
    functions = options.get("each"), options.get("transform"), collate
    if options.get("worker_init_fn") and any(one is not None for one in functions):
        raise UsageError(
            "worker_init_fn cannot set up your functions, as a Loader starts no worker processes",
            advice="Leave it out, and set them up before the loop. each= gets a seeded rng.",
        )
    return cast(FeedOptions, others)
