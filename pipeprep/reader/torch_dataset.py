"""`Dataset`: a store's samples one at a time, for a stock DataLoader."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pipeprep.config.option import Location
from pipeprep.reader.arguments import check_transform
from pipeprep.reader.feed import as_store
from pipeprep.reader.scaling import Normalize, Scaling
from pipeprep.reader.store import Store
from pipeprep.reader.torch_ops import Values, signed, torch


class Dataset(torch.utils.data.Dataset[Any]):
    """Samples of `(image, target)`, or the image alone without a target, for a stock DataLoader.

    The image is a CHW tensor. With `normalize`, `transform` gets it on 0-1, and the mean and std
    come last. Workers receive the store's path and open it themselves, under any start method.
    """

    def __init__(
        self,
        store: Store | Location,
        transform: Callable[[torch.Tensor], Any] | None = None,
        normalize: Normalize = None,
    ) -> None:
        self.store, self.transform = as_store(store), check_transform(transform)
        # `transform` may be set or cleared later, so both ways to scale are kept.
        self._plain, self._around_transform = (
            Values(self.store, Scaling.of(normalize, self.store, split), None, torch.device("cpu"))
            for split in (False, True)
        )

    def __len__(self) -> int:
        return len(self.store)

    def __getitem__(self, index: int) -> Any:
        return self._samples([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """What a DataLoader calls. It reads the batch at once, unless a subclass has a say."""
        if type(self).__getitem__ is not Dataset.__getitem__:
            return [self[index] for index in indices]
        return self._samples(indices)

    def _samples(self, indices: Sequence[int]) -> list[Any]:
        rows = np.asarray(indices)
        values = self._plain if self.transform is None else self._around_transform
        read = self.store[rows]
        # Rows of their own shapes each make a batch of one.
        stacks = [image[None] for image in read] if isinstance(read, list) else [read]
        scaled = (values.scaled(torch.from_numpy(signed(stack))) for stack in stacks)
        images = [image for stack in scaled for image in stack.permute(0, 3, 1, 2)]
        if self.transform is not None:
            images = [values.transformed(image, self.transform) for image in images]
        targets = self.store.labels.targets
        if targets is None:
            return images
        return list(zip(images, torch.from_numpy(targets[rows]), strict=True))
