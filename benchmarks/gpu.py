"""How long a ResNet waits for its data, in mixed precision. Needs CUDA and torchvision."""

import time
from importlib.util import find_spec
from itertools import islice, repeat

import pipeprep
from benchmarks.harness import Bench, table

_BATCH, _SIZE = 128, 224
# The first batches fill the queues and drain what workers had read ahead. Nine copies of the
# corpus make all of these one epoch.
_WARM_UP, _TIMED, _COPIES = 50, 150, 9


def gpu_wait(bench: Bench) -> str:
    import torch

    if not torch.cuda.is_available():
        return "Not run: there is no CUDA device."
    if not find_spec("torchvision"):
        return "Not run: torchvision is not installed."
    import torchvision
    from torchvision.transforms import v2

    from pipeprep.reader.torch import Loader

    source, out = bench.corpus("photo"), bench.scratch()
    (out / "originals").mkdir()
    for copy in range(_COPIES):
        (out / "originals" / str(copy)).symlink_to(source.absolute())
    for encoding in ("raw", "jpeg"):
        pipeprep.pack(out / "originals", out / f"{encoding}.h5", size=_SIZE, encoding=encoding)
    steps = [
        v2.RandomResizedCrop(_SIZE),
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
    }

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
