"""A Feed's batches as tensors on a device.

For the CPU, the reader's threads finish each batch. For another device they send the stored values,
and the device does the arithmetic; the threads keep only the stages that need the processor, or
that leave less to send. On CUDA a batch crosses the bus from pinned memory, on a side stream.
Other fields are always framed by the threads, and the device only widens their type.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from operator import itemgetter
from typing import Any

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import StoreError, UsageError
from pipeprep.model.schema import IMAGE
from pipeprep.model.wording import byte_size, counted
from pipeprep.reader.batches.feed import Feed, Pass
from pipeprep.reader.batches.layout import Parts
from pipeprep.reader.changes.draws import Batch
from pipeprep.reader.pytorch.ops import (
    WHOLE_DTYPE,
    TensorScaler,
    for_loss,
    map_tensors,
    signed,
    torch,
)
from pipeprep.reader.pytorch.stages import Tensors, device_arrays, staged
from pipeprep.system.memory import physical_memory

_UPLOAD_BYTES = 64_000_000
# Floats on their way to another type are made so many at a time, to stay in the processor's cache.
_CONVERTED_VALUES = 1_000_000
# A cache that took more of a device's free memory would leave the model none.
_CACHE_SHARE = 0.9


class TensorBatches:
    def __init__(
        self,
        feed: Feed,
        device: "torch.device | str | int | None",
        dtype: Any,
        pin_memory: bool | None,
        collate: Callable[[list[Any]], Any] | None,
    ) -> None:
        self.feed, self._dtype, self._pin_memory, self._collate = feed, dtype, pin_memory, collate
        self.device = _usable("cpu" if device is None else device)
        self._on_cpu = self.device.type == "cpu"
        self.stream = _side_stream(self.device) if self.device.type == "cuda" else None
        self.pins_batches = self._on_cpu and bool(pin_memory)
        # Pinning memory starts CUDA on a thread's current GPU, so it is told which one to use.
        self._pinning = self.device if self.stream and pin_memory in (None, True) else None
        self._calls_user = feed.transform is not None or collate is not None
        stages = feed.stages
        self._scaler = TensorScaler(feed.store, feed.scaling, dtype, self.device, stages.size[1])
        self._resident = self._upload() if feed.cache == "device" else None
        self._stages_on_device = self._resident is not None or not (
            self._on_cpu or stages.each or stages.resizes
        )
        if not self._stages_on_device:
            stages.check_libraries()

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorBatches, (self.feed, self.device, self._dtype, self._pin_memory, self._collate)

    def on_way_to(self, device: torch.device) -> "TensorBatches":
        """Made on that device, unless the user's functions expect batches on the CPU."""
        if _usable(device) == self.device or (self._on_cpu and self._calls_user):
            return self
        return TensorBatches(self.feed, device, self._dtype, self._pin_memory, self._collate)

    def find_pinning_device(self) -> None:
        """As a pass begins, when a trainer has chosen this rank's GPU."""
        if self.pins_batches:
            self._pinning = _usable("cuda") if torch.cuda.is_available() else None

    def fetch(self, batch: Batch) -> tuple[Tensors, Any, dict[str, Any]]:
        """On a reader thread: the tensors, on CUDA the event of their arrival, and item counts."""
        feed = self.feed
        arrays = feed.layout.labels(batch.rows)
        if self._stages_on_device and batch.draw:
            arrays |= device_arrays(batch.draw, feed.stages)
        tensors = {name: torch.from_numpy(a) for name, a in arrays.items()}
        others, counts = feed.other_fields(batch), {}
        if self._resident is not None:
            tensors["rows"] = torch.from_numpy(batch.rows.repeat(feed.stages.draws))
        elif self._on_cpu:
            tensors[IMAGE] = self._finished_here(batch, others).movedim(-1, -3)
        else:
            tensors[IMAGE] = self._to_send(batch, others)
        for name, values in others.items():
            if name in feed.layout.with_items:  # They travel as one padded tensor.
                counts[name] = list(map(len, values))
            if self._on_cpu or name in counts:
                values = feed.field_stages[name].for_loss(values, WHOLE_DTYPE)
            tensors[name] = torch.from_numpy(signed(values))
        if self._on_cpu and self._resident is not None:
            tensors[IMAGE] = self._finished(tensors)
        if self._pinning and not (self._on_cpu and self._calls_user):
            with torch.cuda.device(self._pinning):
                tensors = {name: tensor.pin_memory() for name, tensor in tensors.items()}
        if self.stream is None:  # MPS, for one, must be called from a single thread.
            return tensors, None, counts
        with torch.cuda.device(self.device), torch.cuda.stream(self.stream):
            moved = {name: t.to(self.device, non_blocking=True) for name, t in tensors.items()}
            return moved, self.stream.record_event(), counts

    def receive(self, tensors: Tensors, copied: Any, counts: dict[str, Any]) -> Any:
        """On the caller's thread: `(inputs, targets)` from what `fetch` gave."""
        if copied:
            stream = torch.cuda.current_stream(self.device)
            stream.wait_event(copied)
            kept = [] if self._resident is None else [self._resident]
            for tensor in (*tensors.values(), *self._scaler.factors, *kept):
                tensor.record_stream(stream)  # Or the stream that made it could reuse its memory.
        elif not self._on_cpu:
            tensors = {name: tensor.to(self.device) for name, tensor in tensors.items()}
        feed, layout = self.feed, self.feed.layout
        parts: Parts = tensors if self._on_cpu else tensors | {IMAGE: self._finished(tensors)}
        for name, field in layout.fields.items():
            parts[name] = for_loss(field, parts[name])
        for name, own in counts.items():
            parts[name] = [items[:count] for items, count in zip(parts[name], own, strict=True)]
        count = len(parts[IMAGE]) // feed.stages.pictures
        then = self._scaler.with_mean_and_std
        parts = layout.transformed(feed.transform, parts, feed.stages.axes, then)
        if self._collate is None:
            batch = layout.arranged(parts, torch.Tensor.long)
        else:
            for name in {IMAGE, *layout.fields} - set(layout.with_items):
                # A transform may have made a structure of tensors of it.
                parts[name] = [map_tensors(itemgetter(k), parts[name]) for k in range(count)]
            batch = self._collate(layout.samples(parts, torch.Tensor.long))
        if self._pinning and self._on_cpu and self._calls_user:
            batch = map_tensors(lambda t: t.pin_memory() if t.is_cpu else t, batch)
        return batch

    def _finished_here(self, batch: Batch, others: dict[str, Array]) -> torch.Tensor:
        """In NumPy, as for Keras, so that the pixels are the very same."""
        feed, wanted = self.feed, self._scaler.scaled_dtype
        images = feed.images(batch, others)
        if not feed.scaling.before:
            tensor = torch.from_numpy(images)
            return tensor if tensor.dtype == wanted else self._empty_like(images).copy_(tensor)
        if wanted == torch.float32:
            return torch.from_numpy(feed.floats(images, np.dtype(np.float32)))
        # torch changes the type, as NumPy lacks bfloat16 and is slow to round to float16.
        tensor, step = self._empty_like(images), max(1, _CONVERTED_VALUES // images[0].size)
        for start in range(0, len(images), step):
            floats = feed.floats(images[start : start + step], np.dtype(np.float32))
            tensor[start : start + step] = torch.from_numpy(floats)
        return tensor

    def _empty_like(self, images: Array) -> torch.Tensor:
        """A tensor of their shape and of the wanted type, in memory that is reused."""
        wanted = self._scaler.scaled_dtype
        memory = self.feed.buffers.take(images.shape, np.dtype(f"i{wanted.itemsize}"))
        return torch.from_numpy(memory).view(wanted)

    def _to_send(self, batch: Batch, others: dict[str, Array]) -> torch.Tensor:
        feed, stages, pinned = self.feed, self.feed.stages, self._pinning is not None
        count = len(batch.rows) * (stages.reads if self._stages_on_device else stages.pictures)
        # torch's pinned allocator reuses a block only once its copy has finished.
        with torch.cuda.device(self.device) if pinned else nullcontext():
            shape, dtype = (count, *stages.image_shape), self._scaler.carrier
            images = torch.empty(shape, dtype=dtype, device="cpu", pin_memory=pinned)
        out = images.numpy().view(feed.store.dtype)
        if self._stages_on_device:
            feed.pixels.read_into(out, stages.sources(batch.rows))
        else:
            feed.images(batch, others, out)
        return images

    def _finished(self, tensors: Tensors) -> torch.Tensor:
        resident = self._resident
        images = tensors[IMAGE] if resident is None else resident.index_select(0, tensors["rows"])
        images = images.flatten(0, -4)
        if self._stages_on_device:
            # The caller may be inside autocast, which would round the pixels to half precision.
            kind = self.device.type
            with torch.autocast(kind, enabled=False) if kind in ("cpu", "cuda") else nullcontext():
                images = staged(images, tensors, self.feed.stages)
        return self._scaler.scaled(images).movedim(-1, -3)

    def _upload(self) -> torch.Tensor | None:
        store, field = self.feed.store, self.feed.store.pixels.field
        if field.size is None or self.feed.stages.each:
            if self._on_cpu:  # Its memory is RAM.
                self.feed.keep_in_ram()
                return None
            need = "each= runs on the processor" if field.size else "these have their own shapes"
            raise UsageError(
                f'cache="device" keeps the rows as one tensor on {self.device}, but {need}',
                advice='Use cache="ram".',
            )
        needed, free = store.rows.size * store.pixels.row_bytes, _free_bytes(self.device)
        if free is not None and needed > _CACHE_SHARE * free:
            raise StoreError(
                f'cache="device" needs {byte_size(needed)} on {self.device}, and room beside it '
                f"for the model; {byte_size(free)} is free",
                advice='Use cache="ram", or pack at a smaller size=.',
            )
        shape = (*store.rows.shape, *field.size, field.depth)
        resident = torch.empty(shape, dtype=self._scaler.carrier, device=self.device)
        rows = max(1, _UPLOAD_BYTES // store.pixels.row_bytes // self.feed.stages.slices)
        plain = Feed(store, rows, False, 0, False, None)
        batches = Pass.of_epoch(plain, 0).stream(lambda batch: plain.images(batch, {}))
        for index, images in enumerate(batches):
            values = signed(images).reshape(-1, *shape[1:])
            resident[index * rows : (index + 1) * rows] = torch.from_numpy(values)
        return resident


@cache
def _side_stream(device: torch.device) -> Any:
    """One for all Loaders, because torch keeps a pool of device memory for each stream."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def _free_bytes(device: torch.device) -> int | None:
    if device.type == "cuda":
        pooled = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + pooled
    if device.type == "mps" and hasattr(torch.mps, "recommended_max_memory"):  # from torch 2.5
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    return physical_memory() if device.type == "cpu" else None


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
