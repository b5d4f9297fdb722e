"""How long a ResNet waits for its data, in mixed precision. Needs CUDA and torchvision.

FFCV and DALI join in where they are installed too. Every input does the same crop and flip.
"""

import time
from importlib.util import find_spec
from itertools import islice, repeat

import pipeprep
from benchmarks.harness import Bench, table
from benchmarks.peers.recipes import CROP_AREA

_BATCH, _SIZE = 128, 224
_MEAN, _STD = [123.7, 116.3, 103.5], [58.4, 57.1, 57.4]
# The first batches fill the queues and drain what workers had read ahead. Nine copies of the
# corpus make all of these one epoch.
_WARM_UP, _TIMED, _COPIES = 50, 150, 9


def _ffcv(out, threads):
    import numpy as np
    import torch
    from ffcv import transforms
    from ffcv.fields.decoders import IntDecoder
    from ffcv.loader import Loader, OrderOption

    from benchmarks.peers.with_ffcv import crop_and_flip, write_beton

    store, path, device = pipeprep.open(out / "raw.h5"), str(out / "jpeg.beton"), torch.device(0)
    write_beton(path, store, store.targets, "jpeg", threads)
    image = [
        *crop_and_flip(_SIZE, CROP_AREA),
        transforms.ToTensor(),
        transforms.ToDevice(device, non_blocking=True),
        transforms.ToTorchImage(),
        transforms.NormalizeImage(np.array(_MEAN), np.array(_STD), np.float16),
    ]
    label = [IntDecoder(), transforms.ToTensor(), transforms.Squeeze()]
    pipelines = {"image": image, "label": label}
    return Loader(path, _BATCH, threads, order=OrderOption.RANDOM, pipelines=pipelines)


def _dali(samples, threads):
    """Batches without end, decoded on the GPU."""
    from nvidia.dali import fn, pipeline_def
    from nvidia.dali.plugin.pytorch import DALIGenericIterator

    @pipeline_def(batch_size=_BATCH, num_threads=threads, device_id=0)
    def pipeline():
        paths, numbers = map(list, zip(*samples, strict=True))
        files, labels = fn.readers.file(files=paths, labels=numbers, random_shuffle=True)
        images = fn.decoders.image_random_crop(files, device="mixed", random_area=list(CROP_AREA))
        images = fn.resize(images, size=[_SIZE, _SIZE])
        mirror = fn.random.coin_flip()
        return fn.crop_mirror_normalize(images, mean=_MEAN, std=_STD, mirror=mirror), labels

    for (batch,) in DALIGenericIterator(pipeline(), ["images", "labels"]):
        yield batch["images"], batch["labels"][:, 0].long()


def gpu_wait(bench: Bench) -> str:
    import torch

    if not torch.cuda.is_available():
        return "Not run: there is no CUDA device."
    if not find_spec("torchvision"):
        return "Not run: torchvision is not installed."
    import torchvision
    from torchvision.transforms import v2

    from pipeprep.reader.torch import Loader

    source, out = bench.corpus("photo", 3000), bench.scratch()
    (out / "originals").mkdir()
    for copy in range(_COPIES):
        (out / "originals" / str(copy)).symlink_to(source.absolute())
    for encoding in ("raw", "jpeg"):
        pipeprep.pack(out / "originals", out / f"{encoding}.h5", size=_SIZE, encoding=encoding)
    pipeprep.pack(out / "originals", out / "whole.h5", size=320, fit="shorter", encoding="jpeg")
    steps = [
        v2.RandomResizedCrop(_SIZE, CROP_AREA),
        v2.RandomHorizontalFlip(),
        v2.ToImage(),
        v2.ToDtype(torch.float32, True),
    ]
    folder = torchvision.datasets.ImageFolder(out / "originals", v2.Compose(steps))
    common = {"shuffle": True, "drop_last": True}
    ours = common | {"normalize": "imagenet", "device": "cuda", "augment": True}
    loaders = {
        "ImageFolder": torch.utils.data.DataLoader(
            folder,
            _BATCH,
            num_workers=bench.threads,
            pin_memory=True,
            **common,
        ),
        "Loader, raw": Loader(out / "raw.h5", _BATCH, **ours),
        "Loader, JPEG": Loader(out / "jpeg.h5", _BATCH, **ours),
        'Loader, cache="device"': Loader(out / "jpeg.h5", _BATCH, cache="device", **ours),
        "Loader, JPEG 320, size=224": Loader(out / "whole.h5", _BATCH, size=_SIZE, **ours),
    }
    if find_spec("ffcv"):
        loaders["FFCV, JPEG"] = _ffcv(out, bench.threads)
    if find_spec("nvidia") and find_spec("nvidia.dali"):
        loaders["DALI, originals"] = _dali(folder.samples, bench.threads)

    def seconds_per_batch(model, optimizer, batches):
        for index, (images, targets) in enumerate(islice(batches, _WARM_UP + _TIMED)):
            if index == _WARM_UP:
                torch.cuda.synchronize()
                started = time.perf_counter()
            images = images.to("cuda", non_blocking=True, memory_format=torch.channels_last)
            with torch.autocast("cuda"):
                loss = torch.nn.functional.cross_entropy(
                    model(images), targets.cuda(non_blocking=True)
                )
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        torch.cuda.synchronize()
        return (time.perf_counter() - started) / _TIMED

    rows = []
    for name in ("resnet18", "resnet50"):
        model = torchvision.models.get_model(name).to("cuda", memory_format=torch.channels_last)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        # With one batch already on the GPU, the model waits for nothing.
        busy = seconds_per_batch(model, optimizer, repeat(next(iter(loaders["Loader, raw"]))))
        for label, loader in loaders.items():
            took = seconds_per_batch(model, optimizer, loader)
            rows.append([name, label, f"{_BATCH / took:,.0f}", f"{max(0, 1 - busy / took):.1%}"])
    return table(["model", "input", "images/s", "time waiting for data"], rows)
