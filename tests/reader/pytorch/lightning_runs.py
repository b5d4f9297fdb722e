"""Real Lightning runs that record the rows a model receives: python lightning_runs.py STORE RUN

The tests call the functions with one process. As a script this makes the runs with two ranks.
"""

import json
import sys
from datetime import timedelta
from pathlib import Path

import lightning
import torch
from lightning.pytorch.strategies import DDPStrategy

import pipeprep
from pipeprep.reader.torch import Loader


class Recorder(lightning.LightningModule):
    """Notes the rows and pixels of each epoch, and writes them to `name`.RANK.json."""

    def __init__(self, name=None, train=None, val=None):
        super().__init__()
        self.layer = torch.nn.Linear(3, 1)
        self.name, self.make_train, self.make_val = name, train, val
        self.rows, self.pixels, self.validated = {}, {}, []

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def train_dataloader(self):
        return self.make_train()

    def val_dataloader(self):
        return self.make_val() if self.make_val else []

    def predict_dataloader(self):
        return self.make_val()

    def training_step(self, batch, _):
        images, rows = batch
        self.rows.setdefault(self.current_epoch, []).extend(rows.tolist())
        self.pixels.setdefault(self.current_epoch, []).extend(images[:, 0, 0, 0].tolist())
        return self.layer(images.mean((2, 3))).sum()

    def validation_step(self, batch, _):
        self.validated += batch[1].tolist()
        self.log("score", 1.0, on_step=True, sync_dist=True, batch_size=len(batch[1]))

    def predict_step(self, batch, _):
        return batch

    def on_train_end(self):
        if self.name:
            write(self.name, self.global_rank, [*self.rows.values(), self.validated])


def write(name, rank, seen):
    Path(f"{name}.{rank}.json").write_text(json.dumps(seen))


def trainer(**settings):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    quiet |= {"enable_checkpointing": "callbacks" in settings, "num_sanity_val_steps": 0}
    return lightning.Trainer(accelerator="cpu", **quiet | settings)


def training(store, batch_size=4, **options):
    return Loader(store, batch_size, True, normalize="unit", augment="hflip vflip", **options)


def two_ranks(method="popen", **settings):
    strategy = DDPStrategy(start_method=method, timeout=timedelta(seconds=120))
    return trainer(devices=2, strategy=strategy, **settings)


def main(path, run):
    store = pipeprep.open(path)
    # Made before the ranks start, and with a seed drawn by each process for itself.
    early, val = training(store), Loader(store.subset(slice(9)), 4, normalize="unit")
    if run == "spawn":
        two_ranks("spawn", max_epochs=2).fit(Recorder("spawn"), early, val)
        return
    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        "ranks", "{step}", every_n_train_steps=2, save_top_k=-1
    )
    two_ranks(max_epochs=2, callbacks=[saver]).fit(Recorder("early"), early, val)
    two_ranks(max_epochs=2, use_distributed_sampler=False, reload_dataloaders_every_n_epochs=1).fit(
        Recorder("reloaded", lambda: training(store), lambda: val)
    )
    two_ranks(max_epochs=2, overfit_batches=1).fit(Recorder("overfit", lambda: training(store)))
    two_ranks(max_epochs=2).fit(Recorder("resumed"), training(store), ckpt_path="one/step=2.ckpt")

    fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy="ddp")
    fabric.launch()
    loader = fabric.setup_dataloaders(training(store))
    epochs = [[row for _, rows in loader for row in rows.tolist()] for _ in range(2)]
    write("fabric", fabric.global_rank, [*epochs, []])
    fabric.barrier()
    # Left running, its threads now and then abort the process as Python exits.
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
