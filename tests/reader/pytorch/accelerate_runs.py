"""One of two ranks under Accelerate. It prints what it received: python accelerate_runs.py STORE"""

import json
import sys

import torch
from accelerate import Accelerator, DataLoaderConfiguration

import pipeprep
from pipeprep.reader.torch import Loader


def rows(loader):
    return [targets.tolist() for _, targets in loader]


def gathered(accelerator, loader):
    return [
        row for _, targets in loader for row in accelerator.gather_for_metrics(targets).tolist()
    ]


def main(path):
    store, seen = pipeprep.open(path), {}
    odd = store.subset(slice(27))
    early = Loader(odd, 5, shuffle=True, normalize="unit")  # Each rank draws a seed of its own.
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    model, train = accelerator.prepare(torch.nn.Conv2d(3, 1, 1), early)
    seen["train"], seen["steps"] = [], []
    for images, targets in train:
        with accelerator.accumulate(model):
            accelerator.backward(model(images).sum())
        seen["train"].append(targets.tolist())
        seen["steps"].append(accelerator.sync_gradients)
    seen["gradient"] = model.module.weight.grad.flatten().tolist()
    seen["next epoch"] = gathered(accelerator, train)
    train.set_epoch(0)
    seen["resumed"] = rows(accelerator.skip_first_batches(train, 1))

    for count in (1, 20, 23, 27):
        val = accelerator.prepare(Loader(store.subset(slice(count)), 5, augment="hflip"))
        seen[f"val {count}"] = [len(val), gathered(accelerator, accelerator.prepare(val))]
    seen["own ranks"] = rows(accelerator.prepare(Loader(odd, 27, rank=0, world_size=1)))

    for setting in ({"split_batches": True}, {"even_batches": False}):
        other = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**setting))
        ours, stock = other.prepare(Loader(odd, 6), torch.utils.data.DataLoader(early.dataset, 6))
        seen[next(iter(setting))] = [rows(ours), rows(stock)]
    print(json.dumps(seen))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
