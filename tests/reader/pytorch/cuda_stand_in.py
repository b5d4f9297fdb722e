"""Two GPUs that are not there, for running CUDA code on any build of PyTorch.

    with stand_in_for_cuda() as cuda:
        ...

Tensors hold real values in ordinary memory, and every operation runs at once. Beside that, the
stand-in notes which stream each operation was queued on, and which others it is certain to follow.
So it finds a race whenever CUDA's rules allow one, whether or not a GPU would have lost it.
It says nothing about CUDA's own kernels, its allocator or its speed.
"""

import threading
import weakref
from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

import pytest
import torch
from torch.overrides import TorchFunctionMode
from xxhash import xxh3_64_intdigest

from pipeprep.reader.pytorch import batches as torch_batches

GPUS, MEMORY = 2, 8 * 10**9
READS_BACK = set("item tolist nonzero equal __bool__ __int__ __float__ __index__".split())
NEEDS_NO_VALUES = set(
    "__get__ __set__ __len__ __hash__ dim size stride numel element_size data_ptr is_contiguous "
    "is_floating_point is_complex requires_grad_ _has_compatible_shallow_copy_type".split()
)
TAKES_CPU_TENSORS = {"__getitem__", "__setitem__", "copy_"}


class RaceError(AssertionError):
    pass


class Stream:
    """`follows` says how many of each stream's operations come before this one's next."""

    def __init__(self, cuda, device):
        self.cuda, self.device, self.follows = cuda, device, Counter()

    def record_event(self):
        with self.cuda.lock:
            return self.follows.copy()

    def wait_event(self, event):
        with self.cuda.lock:
            self.follows |= event

    def wait_stream(self, other):
        self.wait_event(other.record_event())

    def synchronize(self):
        self.cuda.wait_for(self, "synchronize")


@dataclass(eq=False)
class Block:
    """Memory on a GPU. Once it is freed, its `home` stream may use it again at once."""

    home: Stream
    written: Counter = field(default_factory=Counter)
    used: Counter = field(default_factory=Counter)
    recorded: set = field(default_factory=set)


class Upload(NamedTuple):
    size: int
    is_pinned: bool
    stream: Stream


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        return [value]
    parts = value.values() if isinstance(value, dict) else value
    if isinstance(value, tuple | list | dict):
        return [tensor for part in parts for tensor in tensors_in(part)]
    return []


def digest(tensor):
    return xxh3_64_intdigest(tensor.detach().contiguous().view(-1).view(torch.uint8).numpy())


class Cuda:
    """The state that all threads share. Tests read `uploads`, `waits` and `started`."""

    def __init__(self):
        self.uploads = []
        self.waits = []  # the calls in which the processor waited for a GPU
        self.started = set()  # the GPUs on which the process has a context, which takes memory
        self.races = set()
        self.lock, self._thread = threading.RLock(), threading.local()
        self.default_streams = [Stream(self, torch.device("cuda", k)) for k in range(GPUS)]
        self._finished = Counter()  # what the processor has waited for
        self._blocks, self._pinned = weakref.WeakKeyDictionary(), weakref.WeakSet()
        self._in_flight = []

    # These have the names and meanings of torch.cuda's functions.

    def current_device(self):
        return getattr(self._thread, "index", 0)

    def set_device(self, device):
        self._thread.index = self._gpu(device).index

    def current_stream(self, device=None):
        index = self._gpu(device).index
        return vars(self._thread).get(f"stream {index}", self.default_streams[index])

    def device(self, device):
        return self._on_this_thread({"index": self._gpu(device).index})

    def stream(self, stream):
        if stream is None:
            return nullcontext()
        index = stream.device.index
        return self._on_this_thread({"index": index, f"stream {index}": stream})

    def synchronize(self, device=None):
        self.current_stream(device).synchronize()

    @contextmanager
    def _on_this_thread(self, settings):
        before = vars(self._thread).copy()
        vars(self._thread).update(settings)
        try:
            yield
        finally:
            vars(self._thread).clear()
            vars(self._thread).update(before)

    def _gpu(self, device):
        index = device if device is None or isinstance(device, int) else torch.device(device).index
        return torch.device("cuda", self.current_device() if index is None else index)

    def new_stream(self, device=None):
        return Stream(self, self._gpu(device))

    # The rules of streams.

    def _queue(self, stream, inputs, outputs):
        with self.lock:
            self.started.add(stream.device.index)
            stream.follows |= self._finished
            stream.follows[stream] += 1
            for block in filter(None, map(self._block, inputs)):
                if not block.written <= stream.follows:
                    self.races.add("a stream read a tensor without waiting for its writer")
                block.used[stream] = stream.follows[stream]
            for tensor in outputs:
                if not (block := self._block(tensor)):
                    block = self._blocks[tensor.untyped_storage()] = Block(stream)
                    weakref.finalize(tensor.untyped_storage(), self._free, block)
                elif not block.used <= stream.follows:
                    self.races.add("a stream wrote to a tensor without waiting for its reader")
                block.written = Counter({stream: stream.follows[stream]})

    def record_stream(self, tensor, stream):
        self._block(tensor).recorded.add(stream)

    def _free(self, block):
        with self.lock:
            for stream, last in block.used.items():
                is_over = last <= max(block.home.follows[stream], self._finished[stream])
                if not is_over and stream not in block.recorded:
                    self.races.add("a tensor in use on another stream was freed: no record_stream")

    def wait_for(self, stream, call):
        with self.lock:
            self.waits.append(call)
            self._finished |= stream.follows
            self.check_sources()
            self._in_flight = [one for one in self._in_flight if not one[0] <= self._finished]

    def check_sources(self):
        with self.lock, torch._C.DisableTorchFunction():
            if any(digest(source) != sent for _, source, sent in self._in_flight):
                self.races.add("pinned memory was changed while it was being copied")

    # Operations on tensors.

    def _block(self, tensor):
        return self._blocks.get(tensor.untyped_storage())

    def _place(self, tensor):
        return block.home.device if (block := self._block(tensor)) else tensor.device

    def _pin(self, tensor):
        self.started.add(self.current_device())
        self._pinned.add(tensor.untyped_storage())
        return tensor

    def _is_pinned(self, tensor):
        return tensor.untyped_storage() in self._pinned

    def call(self, function, arguments, keywords):
        name = getattr(function, "__name__", "")
        if name == "__get__" and (asked := function.__self__.__name__) in PLACES:
            return PLACES[asked](self._place(arguments[0]))
        if name in ("to", "cuda", "cpu"):
            return self._to(name, *arguments, **keywords)
        if name == "is_pinned":
            return self._is_pinned(arguments[0])
        if name == "pin_memory":
            if self._block(tensor := arguments[0]):
                raise RuntimeError("only CPU tensors can be pinned")
            return tensor if self._is_pinned(tensor) else self._pin(tensor.clone())
        if keywords.get("pin_memory"):
            return self._pin(function(*arguments, **keywords | {"pin_memory": False}))
        if keywords.get("device") is not None and torch.device(keywords["device"]).type == "cuda":
            made = function(*arguments, **keywords | {"device": "cpu"})
            self._queue(self.current_stream(keywords["device"]), [], [made])
            return made
        return self._compute(name, function, arguments, keywords)

    def _compute(self, name, function, arguments, keywords):
        inputs = tensors_in((arguments, keywords))
        places = {block.home.device for block in map(self._block, inputs) if block}
        if not places:
            return function(*arguments, **keywords)
        if name in ("numpy", "__array__"):
            raise TypeError("a tensor on a GPU cannot be an array")
        from_cpu = [one for one in inputs if one.dim() and not self._block(one)]
        if len(places) > 1 or (from_cpu and name not in NEEDS_NO_VALUES | TAKES_CPU_TENSORS):
            raise RuntimeError(f"{name} expected all tensors to be on the same device")
        stream, known = self.current_stream(*places), [one.untyped_storage() for one in inputs]
        result = function(*arguments, **keywords)
        outputs = [one for one in tensors_in(result) if one.untyped_storage() not in known]
        if name == "__setitem__" or (name.endswith("_") and not name.endswith("__")):
            outputs += tensors_in(arguments[0])
        outputs += tensors_in(keywords.get("out"))
        if name in NEEDS_NO_VALUES:
            self._queue(stream, [], [one for one in outputs if not self._block(one)])
        elif name == "copy_" and from_cpu:
            self._copied(*arguments[:2], stream, keywords.get("non_blocking"))
        elif outputs or not tensors_in(result):  # Otherwise it only made a view.
            self._queue(stream, inputs, outputs)
            if name in READS_BACK or from_cpu:
                self.wait_for(stream, name)
        return result

    def _to(self, name, tensor, *arguments, copy=False, **keywords):
        if name != "to":
            arguments = (self._gpu(*arguments or [None]) if name == "cuda" else "cpu",)
        device, dtype, non_blocking, _ = torch._C._nn._parse_to(*arguments, **keywords)
        place = self._place(tensor)
        if device is not None and device.type == "cuda":
            device = self._gpu(device)
        if device in (None, place):
            return self._compute("to", torch.Tensor.to, (tensor,), {"dtype": dtype, "copy": copy})
        if device.type != "cuda":
            moved = tensor.to(device, dtype, copy=True)
            if place.type == "cuda":
                self._copied(moved, tensor, self.current_stream(place), non_blocking)
            return moved
        moved, stream = tensor.to(dtype=dtype, copy=True), self.current_stream(device)
        self._queue(stream, [], [moved])
        self._copied(moved, tensor, stream, non_blocking)
        return moved

    def _copied(self, target, source, stream, non_blocking):
        with self.lock:
            self._queue(stream, [source], [target] if self._block(target) else [])
            if not self._block(source):
                self.uploads.append(Upload(source.nbytes, self._is_pinned(source), stream))
            if not non_blocking:
                self.wait_for(stream, "copy")
            elif self._is_pinned(source):
                # Holding the source is what torch's allocator of pinned memory does, too.
                self._in_flight.append((stream.record_event(), source, digest(source)))


PLACES = {
    "device": lambda place: place,
    "is_cuda": lambda place: place.type == "cuda",
    "is_cpu": lambda place: place.type == "cpu",
}


class Intercepting(TorchFunctionMode):
    def __init__(self, cuda):
        self.cuda = cuda

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        return self.cuda.call(function, arguments, keywords or {})


class Autocast(torch.autocast):
    """The processor does the arithmetic, so it must be the one to round."""

    def __init__(self, device_type, *arguments, **keywords):
        super().__init__(device_type.replace("cuda", "cpu"), *arguments, **keywords)


@contextmanager
def stand_in_for_cuda():
    """On leaving, it raises RaceError if there was any race."""
    cuda, start = Cuda(), threading.Thread.start

    def start_intercepted(thread):
        """A mode holds only on the thread that entered it."""
        run = thread.run

        def intercepted():
            del thread.run
            with Intercepting(cuda):
                run()

        thread.run = intercepted
        start(thread)

    names = "current_device set_device current_stream device stream synchronize".split()
    functions = {name: getattr(cuda, name) for name in names} | {
        "Stream": cuda.new_stream,
        "is_available": lambda: True,
        "device_count": lambda: GPUS,
        "mem_get_info": lambda device=None: (MEMORY, MEMORY),
        "memory_reserved": lambda device=None: 0,
        "memory_allocated": lambda device=None: 0,
        "_sleep": lambda cycles: None,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, function in functions.items():
            patch.setattr(torch.cuda, name, function)
        patch.setattr(torch.Tensor, "record_stream", lambda *both: cuda.record_stream(*both))
        patch.setattr(torch, "autocast", Autocast)
        patch.setattr(threading.Thread, "start", start_intercepted)
        torch_batches._side_stream.cache_clear()
        try:
            with Intercepting(cuda):
                yield cuda
        finally:
            torch_batches._side_stream.cache_clear()
    cuda.check_sources()
    if cuda.races:
        raise RaceError("; ".join(sorted(cuda.races)))
