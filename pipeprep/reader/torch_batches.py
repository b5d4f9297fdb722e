"""A Feed's batches as tensors on a device.

On CUDA the stored values cross the bus from pinned memory on a side stream, and all arithmetic is
on the device. On the CPU the arithmetic is on the reader's threads.
"""

from typing import Any

import numpy as np

from pipeprep.model.errors import StoreError, UsageError
from pipeprep.model.wording import byte_size, counted
from pipeprep.reader.feed import Batch, Feed
from pipeprep.reader.keys import keyed
from pipeprep.reader.torch_ops import Values, cropped, signed, torch, turned

_UPLOAD_BYTES = 64_000_000


class TensorBatches:
    def __init__(self, feed: Feed, device: "torch.device | str | int | None", dtype: Any) -> None:
        self.feed, self._dtype = feed, dtype
        self.device = _usable("cpu" if device is None else device)
        self._on_cpu = self.device.type == "cpu"
        self.stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None  # type: ignore[no-untyped-call]
        self._values = Values(feed.store, feed.scaling, dtype, self.device)
        self._resident = self._upload() if feed.cache == "device" else None

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorBatches, (self.feed, self.device, self._dtype)

    def receive(self, tensors: dict[str, torch.Tensor], copied: Any) -> Any:
        """On the caller's thread: `(inputs, targets)` from what `fetch` gave."""
        if copied:
            stream = torch.cuda.current_stream(self.device)
            stream.wait_event(copied)
            for tensor in tensors.values():
                tensor.record_stream(stream)  # Or the side stream could reuse its memory.
        images = tensors["images"] if self._on_cpu else self._finish(tensors)
        if self.feed.transform is not None:
            images = self._values.transformed(images, self.feed.transform)
        if self.feed.keys:
            parts = {"target": tensors.get("targets"), "features": tensors.get("features")}
            return keyed(self.feed.keys, image=images, row=tensors.get("row"), **parts)
        inputs = (images, tensors["features"]) if "features" in tensors else images
        return inputs, tensors.get("targets")

    def fetch(self, batch: Batch) -> tuple[dict[str, torch.Tensor], Any]:
        """On a reader thread: the batch's tensors on their way to the device."""
        arrays = {"features": batch.features, "targets": batch.targets}
        if "row" in self.feed.keys:
            arrays["row"] = batch.rows.copy()
        if draw := batch.draw:
            flips = np.stack([draw.swap, draw.flip_rows, draw.flip_columns])
            arrays["flips"] = flips if flips.any() else None
            arrays["boxes"] = None if draw.boxes is None else draw.boxes.astype(np.float32)
        if self._resident is not None:
            arrays["rows"] = batch.rows
        elif self.stream is None:
            arrays["images"] = signed(self.feed.images(batch))
        tensors = {name: torch.from_numpy(a) for name, a in arrays.items() if a is not None}
        if self._on_cpu:
            return tensors | {"images": self._finish(tensors)}, None
        if self.stream is None:
            return {name: tensor.to(self.device) for name, tensor in tensors.items()}, None
        with torch.cuda.device(self.device), torch.cuda.stream(self.stream):
            if self._resident is None:
                # torch's pinned allocator reuses a block only once its copy has finished.
                shape = (len(batch.rows), *self.feed.shape)
                tensors["images"] = torch.empty(
                    shape, dtype=self._values.carrier, device="cpu", pin_memory=True
                )
                self.feed.images(batch, tensors["images"].numpy().view(self.feed.store.dtype))
            moved = {name: t.to(self.device, non_blocking=True) for name, t in tensors.items()}
            return moved, self.stream.record_event()

    def _finish(self, tensors: dict[str, torch.Tensor]) -> torch.Tensor:
        resident = self._resident
        images = (
            tensors["images"] if resident is None else resident.index_select(0, tensors["rows"])
        )
        if "boxes" in tensors:
            images = cropped(self._values.as_float(images), tensors["boxes"])
        if "flips" in tensors:
            images = turned(images, tensors["flips"])
        return self._values.scaled(images).permute(0, 3, 1, 2)

    def _upload(self) -> torch.Tensor:
        store = self.feed.store
        needed = len(store) * store.pixels.row_bytes
        try:
            resident = torch.empty(
                (len(store), *self.feed.shape), dtype=self._values.carrier, device=self.device
            )
        except RuntimeError:
            free = torch.cuda.mem_get_info(self.device)[0] if self.stream else None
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


def _usable(name: "torch.device | str | int") -> torch.device:
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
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
