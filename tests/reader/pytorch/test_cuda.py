"""Streams, pinned memory and the choice of a GPU, and that the stand-in would see each go wrong."""

import pickle
from contextlib import nullcontext

import numpy as np
import pytest
import torch

import pipeprep
from pipeprep.reader.augment import Augment
from pipeprep.reader.pytorch.batches import TensorBatches
from pipeprep.reader.torch import Loader
from tests.helpers import packed
from tests.reader.pytorch.cuda_stand_in import RaceError, Stream, stand_in_for_cuda
from tests.reader.samples import GEOMETRY, VALUES, WARPS, images_of, smooth, store_of

EVERYTHING = {"augment": Augment(**GEOMETRY | WARPS | VALUES), "normalize": "imagenet"}


def sums(loader):
    """Like a training loop, it drops each batch and waits for the GPU only at the end."""
    return torch.cat([images.sum((1, 2, 3)) for images, _ in loader]).tolist()


def no_wait(patch):
    patch.setattr(Stream, "wait_event", lambda stream, event: None)


def event_before_the_copy(patch):
    fetch = TensorBatches.fetch

    def early(self, batch):
        event = self.stream.record_event()
        return fetch(self, batch)[0], event, {}

    patch.setattr(TensorBatches, "fetch", early)


def no_record_stream(patch):
    patch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: None)


def wrong_stream_recorded(patch):
    record, other = torch.Tensor.record_stream, torch.cuda.Stream()
    patch.setattr(torch.Tensor, "record_stream", lambda tensor, _: record(tensor, other))


def one_pinned_buffer(patch):
    to_send, buffer = TensorBatches._to_send, torch.empty((4, 8, 8, 3), dtype=torch.uint8)
    buffer = buffer.pin_memory()
    patch.setattr(TensorBatches, "_to_send", lambda *arguments: buffer.copy_(to_send(*arguments)))


def draws_left_behind(patch):
    fetch = TensorBatches.fetch

    def partly(self, batch):
        tensors, *others = fetch(self, batch)
        return tensors | {"mirrored": torch.ones(4, dtype=torch.bool)}, *others

    patch.setattr(TensorBatches, "fetch", partly)
    no_record_stream(patch)


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize(
    ("plant", "error", "message"),
    [
        (no_wait, RaceError, "without waiting for its writer"),
        (event_before_the_copy, RaceError, "without waiting for its writer"),
        (no_record_stream, RaceError, "no record_stream"),
        (wrong_stream_recorded, RaceError, "no record_stream"),
        (one_pinned_buffer, RaceError, "changed while it was being copied"),
        (draws_left_behind, RuntimeError, "same device"),
    ],
)
def test_the_stand_in_finds_a_planted_fault(numbered, threads, plant, error, message):
    def run(plant):
        with stand_in_for_cuda(), pytest.MonkeyPatch.context() as patch:
            plant(patch)
            return sums(Loader(numbered, 4, device="cuda", threads=threads))

    assert run(lambda patch: None) == sums(Loader(numbered, 4))
    with pytest.raises(error, match=message):
        run(plant)


def test_the_stand_in_finds_a_write_that_overtakes_a_read():
    with pytest.raises(RaceError, match="waiting for its reader"), stand_in_for_cuda():
        values = torch.ones(3).cuda()
        with torch.cuda.stream(torch.cuda.Stream()):
            values.sum()
        values.zero_()


def test_the_stand_in_refuses_what_a_gpu_does(stand_in):
    first, second = (torch.ones(3, device=f"cuda:{k}") for k in range(2))
    for wrong in (lambda: first + second, lambda: first + torch.ones(3), first.pin_memory):
        with pytest.raises(RuntimeError):
            wrong()
    with pytest.raises(TypeError):
        first.numpy()
    assert (first * torch.tensor(2)).sum().item() == 6 and stand_in.waits == ["item"]
    assert stand_in.started == {0, 1}


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("cache", [None, "device"])
def test_a_pass_sends_pinned_stored_values_to_one_gpu_and_never_waits(
    store, stand_in, threads, cache
):
    options = {"columns": ["age"], "fill": 0, "keys": ["image", "target", "features", "row"]}
    options |= EVERYTHING | {"cache": cache, "threads": threads, "transform": torch.abs}
    loader = Loader(store, 8, device="cuda:1", **options)
    stand_in.waits.clear(), stand_in.uploads.clear()
    with torch.inference_mode():
        places = {str(tensor.device) for batch in loader for tensor in batch.values()}
    assert places == {"cuda:1"} and stand_in.started == {1} and stand_in.waits == []
    sizes, pinned, streams = zip(*stand_in.uploads, strict=True)
    assert all(pinned) and not set(streams) & set(stand_in.default_streams)
    assert (max(sizes) < store[:8].nbytes) if cache else (max(sizes) == store[:8].nbytes)


@pytest.mark.parametrize("cache", [None, "device"])
@pytest.mark.parametrize("transform", [None, torch.abs])
def test_a_loop_may_run_on_a_stream_of_its_own_and_outlive_its_loader(
    numbered, gpu, cache, transform
):
    options = {"normalize": "imagenet", "cache": cache, "transform": transform}
    loader = Loader(numbered, 4, device=gpu, **options)
    with torch.cuda.stream(torch.cuda.Stream()):
        found = [images.sum((1, 2, 3)) for images, _ in loader]
        del loader
        found = torch.cat(found).tolist()
    assert found == pytest.approx(sums(Loader(numbered, 4, **options)), abs=1e-3)


@pytest.mark.parametrize("busy", ["model", "copies"])
def test_batches_are_right_whichever_stream_lags(textured, gpu, busy):
    store = packed(textured.images, size=128)
    loader = Loader(store.subset(list(range(23)) * 5), 8, device=gpu, threads=2)
    with torch.cuda.stream(loader.sampler.batches.stream) if busy == "copies" else nullcontext():
        torch.cuda._sleep(10**9)
    assert sums(loader) == store[:].sum((1, 2, 3)).tolist() * 5


def test_a_store_too_large_for_the_gpu_says_so(gpu):
    huge = store_of([smooth(1024, 1024)]).subset(np.zeros(10**6, int))
    with pytest.raises(pipeprep.StoreError, match='cache="ram"'):
        Loader(huge, 4, device=gpu, cache="device")


@pytest.mark.parametrize(
    "more", [{}, {"cache": "device"}, {"transform": torch.sqrt}, {"dtype": "float16"}]
)
def test_pin_memory_pins_for_the_gpu_that_is_current_in_the_loop(numbered, stand_in, more):
    options = {"normalize": "unit", "threads": 2} | more
    loader = Loader(numbered, 8, pin_memory=True, **options)
    assert loader.pin_memory and stand_in.started == set()
    torch.cuda.set_device(1)
    batches = list(loader)
    assert all(part.is_pinned() and part.is_cpu for batch in batches for part in batch)
    assert batches[0][0].is_contiguous(memory_format=torch.channels_last)
    assert np.array_equal(images_of(batches), images_of(Loader(numbered, 8, **options)))
    assert stand_in.started == {1}


def test_nothing_is_pinned_unasked_or_against_a_wish(numbered, stand_in):
    expected = sums(Loader(numbered, 4))
    assert stand_in.started == set()
    assert sums(Loader(numbered, 4, device="cuda", pin_memory=False)) == expected
    assert {upload.is_pinned for upload in stand_in.uploads} == {False}
    assert sums(Loader(numbered, 4, device="cuda", pin_memory=True)) == expected


def test_a_pickled_dataset_leaves_the_gpu_alone(numbered, stand_in):
    loader = Loader(numbered, 4, device="cuda", cache="device", normalize="unit")
    stand_in.uploads.clear()
    image, target = pickle.loads(pickle.dumps(loader.dataset))[7]
    assert stand_in.uploads == [] and target == 7 and torch.equal(image, loader.dataset[7][0])
    assert sums(pickle.loads(pickle.dumps(loader))) == sums(loader)


@pytest.mark.parametrize(
    "options",
    [
        {"augment": "hflip"},
        {"augment": "hflip vflip rot90"},
        {"augment": True},
        EVERYTHING,
        {"augment": Augment(**GEOMETRY), "size": 12, "cache": "device"},
        {"augment": Augment(rotate=20, zoom=0.3, hflip=True), "size": 12, "cache": "device"},
    ],
)
def test_what_is_sent_keeps_its_shapes(options):
    """XLA and MPS compile for each shape."""
    view = store_of([smooth(48, 48)]).subset([0] * 32 * 40)
    sampler = Loader(view, 32, seed=0, device="meta", **options).sampler
    sent = sampler.begin().stream(sampler.batches.fetch)
    assert len({tuple((name, t.shape) for name, t in one.items()) for one, *_ in sent}) <= 2
