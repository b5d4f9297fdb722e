"""PyTorch: `Loader` for whole batches, and `Dataset` for a stock DataLoader."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any, Unpack

import numpy as np

from pipeprep.config.option import Location
from pipeprep.model.arrays import checksum
from pipeprep.model.errors import StoreError, UsageError
from pipeprep.model.wording import byte_size, counted
from pipeprep.reader.feed import Batch, Feed, FeedOptions, Normalize, as_store, scaling
from pipeprep.reader.order import Shuffle
from pipeprep.reader.store import Store
from pipeprep.reader.torch_ops import Values, cropped, signed, torch, turned

__all__ = ["Dataset", "Loader"]
_UPLOAD_BYTES = 64_000_000


class Loader:
    """Batches of `(images, targets)`: NCHW in channels-last memory, and None without a target.

    With `columns`, the first is `(images, features)`. Each pass is the next epoch. Under
    torch.distributed, `rank` and `world_size` default to the process group's. On CUDA the stored
    values cross the bus from pinned memory on a side stream, and all arithmetic is on the device.
    `transform` gets each batch of images there, augmented and normalised.
    """

    def __init__(
        self,
        store: Store | Location,
        batch_size: int,
        shuffle: Shuffle = False,
        seed: int = 0,
        drop_last: bool = False,
        normalize: Normalize = None,
        device: "torch.device | str | int | None" = None,
        **options: Unpack[FeedOptions],
    ) -> None:
        grouped = torch.distributed.is_available() and torch.distributed.is_initialized()
        if grouped and options.get("rank") is None and options.get("world_size") is None:
            options["rank"] = torch.distributed.get_rank()
            options["world_size"] = torch.distributed.get_world_size()
        resident = options.get("cache") == "device"
        if resident:
            options["cache"] = None
        self._feed = feed = Feed(store, batch_size, shuffle, seed, drop_last, normalize, **options)
        self.store, self.batch_size = feed.store, batch_size
        self.device = _usable("cpu" if device is None else device)
        self._stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None  # type: ignore[no-untyped-call]
        self._values = Values(feed.store, feed.scaling, options.get("dtype"), self.device)
        self._rows_checksum = checksum(feed.store.rows)
        self._transform = options.get("transform")
        self._resident = self._upload() if resident else None
        self._epoch = self._batch = 0  # the position that state_dict gives
        self._next = (0, 0)  # where the next pass starts

    def __len__(self) -> int:
        return len(self._feed)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        epoch, start = self._epoch, self._batch = self._next
        self._next = (epoch + 1, 0)
        return self._pass(epoch, start)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. A position just loaded within it is kept."""
        if self._next[0] != epoch:
            self._epoch, self._batch = self._next = (epoch, 0)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed out."""
        return {"epoch": self._epoch, "batch": self._batch, "order": self._order_settings()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["order"] != self._order_settings():
            raise UsageError(
                f"this state is of a Loader with {state['order']}, not {self._order_settings()}"
            )
        self._epoch, self._batch = self._next = (state["epoch"], state["batch"])

    def _order_settings(self) -> dict[str, Any]:
        order = self._feed.order
        numbers = ("count", "batch_size", "seed", "drop_last", "world_size")
        settings: dict[str, Any] = {name: int(getattr(order, name)) for name in numbers}
        return settings | {
            "rows": self._rows_checksum,
            "shuffle": order.shuffle,
            "balance": order.classes is not None,
        }

    def _pass(self, epoch: int, start: int) -> Iterator[tuple[Any, Any]]:
        with closing(self._feed.stream(self._fetch, epoch, start)) as fetched:
            for index, (tensors, copied) in enumerate(fetched, start + 1):
                if copied:
                    stream = torch.cuda.current_stream(self.device)
                    stream.wait_event(copied)
                    for tensor in tensors.values():
                        tensor.record_stream(stream)  # Or the side stream could reuse its memory.
                images = tensors["images"] if self.device.type == "cpu" else self._finish(tensors)
                if self._transform:
                    images = self._transform(images)
                self._epoch, self._batch = (epoch, index) if index < len(self) else (epoch + 1, 0)
                inputs = (images, tensors["features"]) if "features" in tensors else images
                yield inputs, tensors.get("targets")

    def _fetch(self, batch: Batch) -> tuple[dict[str, torch.Tensor], Any]:
        """On a reader thread: the batch's tensors on their way to the device."""
        arrays = {"features": batch.features, "targets": batch.targets}
        if draw := batch.draw:
            flips = np.stack([draw.swap, draw.flip_rows, draw.flip_columns])
            arrays["flips"] = flips if flips.any() else None
            arrays["boxes"] = None if draw.boxes is None else draw.boxes.astype(np.float32)
        if self._resident is not None:
            arrays["rows"] = batch.rows
        elif self._stream is None:
            arrays["images"] = signed(self._feed.images(batch))
        tensors = {name: torch.from_numpy(a) for name, a in arrays.items() if a is not None}
        if self.device.type == "cpu":
            return tensors | {"images": self._finish(tensors)}, None
        if self._stream is None:
            return {name: tensor.to(self.device) for name, tensor in tensors.items()}, None
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            if self._resident is None:
                # torch's pinned allocator reuses a block only once its copy has finished.
                shape = (len(batch.rows), *self.store.image_shape)
                tensors["images"] = torch.empty(
                    shape, dtype=self._values.carrier, device="cpu", pin_memory=True
                )
                self._feed.images(batch, tensors["images"].numpy().view(self.store.dtype))
            moved = {name: t.to(self.device, non_blocking=True) for name, t in tensors.items()}
            return moved, self._stream.record_event()

    def _finish(self, tensors: dict[str, torch.Tensor]) -> torch.Tensor:
        resident = self._resident
        images = (
            tensors["images"] if resident is None else resident.index_select(0, tensors["rows"])
        )
        if "boxes" in tensors:
            images = cropped(self._values.as_float(images), tensors["boxes"])
        if "flips" in tensors:
            images = turned(images, tensors["flips"])
        return self._values.finish(images).permute(0, 3, 1, 2)

    def _upload(self) -> torch.Tensor:
        store = self.store
        needed = len(store) * store.pixels.row_bytes
        try:
            resident = torch.empty(store.shape, dtype=self._values.carrier, device=self.device)
        except RuntimeError:
            free = torch.cuda.mem_get_info(self.device)[0] if self._stream else None
            raise StoreError(
                f'cache="device" needs {byte_size(needed)} on {self.device}, which has '
                f"{'less' if free is None else byte_size(free)} free",
                advice='Use cache="ram", or pack at a smaller --size.',
            ) from None
        rows = max(1, _UPLOAD_BYTES // store.pixels.row_bytes)
        plain = Feed(store, rows, False, 0, False, None)
        for index, images in enumerate(plain.stream(plain.images, 0)):
            resident[index * rows : (index + 1) * rows] = torch.from_numpy(signed(images))
        return resident


class Dataset(torch.utils.data.Dataset[Any]):
    """Samples of `(image, target)`, or the image alone without a target, for a stock DataLoader.

    The image is a CHW tensor, normalised if asked, and then passed through `transform`. Workers
    receive the store's path and open it themselves, under any start method.
    """

    def __init__(
        self,
        store: Store | Location,
        transform: Callable[[torch.Tensor], Any] | None = None,
        normalize: Normalize = None,
    ) -> None:
        self.store, self.transform = as_store(store), transform
        self._values = Values(self.store, scaling(normalize, self.store), None, torch.device("cpu"))

    def __len__(self) -> int:
        return len(self.store)

    def __getitem__(self, index: int) -> Any:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        rows = np.asarray(indices)
        batch = self._values.finish(torch.from_numpy(signed(self.store[rows]))).permute(0, 3, 1, 2)
        images = list(map(self.transform, batch) if self.transform else batch)
        targets = self.store.labels.targets
        if targets is None:
            return images
        return list(zip(images, torch.from_numpy(targets[rows]), strict=True))


def _usable(name: "torch.device | str | int") -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UsageError(f'device is "cpu", "cuda" or the like, not {name!r}') from None
    if device.type != "cuda":
        return device
    # With too old a driver, torch counts devices that it cannot use.
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (device.index or 0) >= count:
        seen = counted(count, "CUDA device")
        raise UsageError(f"device={str(device)!r}, but PyTorch sees {seen} here")
    # Reader threads do not inherit the caller's current device.
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device
