import json
import os
import subprocess
import sys
from pathlib import Path

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import BasePredictionWriter, ModelCheckpoint

import pipeprep
from pipeprep.reader.torch import Loader
from tests.helpers import packed
from tests.reader.pytorch import lightning_runs
from tests.reader.pytorch.lightning_runs import Recorder, trainer, training
from tests.test_recipes import RECIPES

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
ALL = list(range(40))


def every_step(folder, steps):
    return [ModelCheckpoint(folder, "{step}", every_n_train_steps=steps, save_top_k=-1)]


def joined(by_epoch):
    return [value for values in by_epoch.values() for value in values]


@pytest.mark.parametrize("validated", [False, True])
@pytest.mark.parametrize("reload", [0, 1])
@pytest.mark.parametrize("limit", [{"max_epochs": 3}, {"max_steps": 12}])
def test_a_resumed_run_sees_what_an_unbroken_one_does(numbered, validated, reload, limit):
    def run(checkpoint=None, **settings):
        val = (lambda: Loader(numbered, 40, normalize="unit")) if validated else None
        model = Recorder(None, lambda: training(numbered, 10, seed=3), val)
        settings |= limit | {"reload_dataloaders_every_n_epochs": reload}
        trainer(**settings).fit(model, ckpt_path=checkpoint)
        return model

    each_epoch = ModelCheckpoint("epochs", "{step}", save_top_k=-1)
    whole = run(callbacks=[*every_step("steps", 2), each_epoch])
    assert [sorted(rows) for rows in whole.rows.values()] == [ALL] * 3
    assert len({tuple(rows) for rows in whole.rows.values()}) == 3
    checkpoints = [("steps", 2), ("steps", 4), ("steps", 6)]
    # Here Lightning counts an empty epoch and then makes a new Loader, which has only that count.
    if not (reload and "max_steps" in limit):
        checkpoints += [("epochs", 4), ("epochs", 8)]
    for folder, step in checkpoints:
        resumed = run(f"{folder}/step={step}.ckpt")
        assert joined(resumed.rows) == joined(whole.rows)[10 * step :], (folder, step)
        assert joined(resumed.pixels) == joined(whole.pixels)[10 * step :]


@pytest.mark.parametrize("batch_size", [2, 4, 5])
def test_a_drawn_seed_and_the_rows_left_survive_another_batch_size(numbered, batch_size):
    whole, resumed = Recorder(), Recorder()
    trainer(max_epochs=2, callbacks=every_step("saved", 2)).fit(whole, training(numbered))
    loader = training(numbered, batch_size)
    trainer(max_epochs=2).fit(resumed, loader, ckpt_path="saved/step=2.ckpt")
    # Lightning ends the epoch when its own count of batches, 2 of them old, is full.
    left = min(32, (len(loader) - 2) * batch_size)
    assert resumed.rows == {0: whole.rows[0][8:][:left], 1: whole.rows[1]}


@pytest.mark.parametrize("from_hook", [False, True])
@pytest.mark.parametrize("order", [{"shuffle": True}, {"balance": True}])
def test_overfitting_repeats_one_batch_and_keeps_the_options(numbered, from_hook, order):
    def make():
        return Loader(numbered, 4, normalize="unit", transform=lambda x: 1 - x, **order)

    model = Recorder(None, make, make)
    given = () if from_hook else (make(), make())
    trainer(max_epochs=3, overfit_batches=1).fit(model, *given)
    assert list(model.rows.values()) == [ALL[:4]] * 3 and model.validated == ALL[:4] * 3
    assert model.pixels[2] == pytest.approx(1 - pipeprep.open(numbered)[:4][:, 0, 0, 0] / 255, 1e-4)


@pytest.mark.parametrize("from_hook", [False, True])
def test_prediction_gives_every_row_and_names_them_to_a_writer(numbered, from_hook):
    named = []

    class Writer(BasePredictionWriter):
        def write_on_batch_end(self, trainer, model, prediction, batch_indices, *_):
            named.extend(batch_indices)

    def make():
        return Loader(numbered, 7, False, None, True, "unit", dtype="float16")

    given = () if from_hook else (make(),)
    batches = trainer(callbacks=[Writer()]).predict(Recorder(None, None, make), *given)
    assert torch.cat([rows for _, rows in batches]).tolist() == named == ALL
    assert batches[0][0].dtype == torch.float16


def test_fabric_goes_on_from_a_loaded_state(numbered):
    def rows(loader):
        return [row for _, batch in loader for row in batch.tolist()]

    whole, resumed = training(numbered, epoch=3), training(numbered)
    batches = iter(whole)
    next(batches)
    resumed.load_state_dict(whole.state_dict())
    wrapped = lightning.Fabric(accelerator="cpu").setup_dataloaders(resumed)
    assert (len(wrapped), len(wrapped.dataset), wrapped.batch_size) == (10, 40, 4)
    assert [rows(wrapped), rows(wrapped)] == [rows(batches), rows(whole)]


def launch(path, run):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
    command = [sys.executable, lightning_runs.__file__, path, run]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]


def seen(name):
    """For each epoch, and last for validation, what each of the two ranks received."""
    ranks = [json.loads(Path(f"{name}.{rank}.json").read_text()) for rank in (0, 1)]
    return list(zip(*ranks, strict=True))


def assert_shared(name, validated):
    first, second, validation = seen(name)
    assert sorted(first[0] + first[1]) == sorted(second[0] + second[1]) == ALL, name
    assert len(first[0]) == 20 and first != second
    assert validation == (validated, validated)


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")


@on_linux
def test_two_ranks_share_training_rows_and_resume_with_one(numbered):
    alone = Recorder()
    trainer(max_epochs=2, callbacks=every_step("one", 2)).fit(alone, training(numbered))
    launch(numbered, "ddp")
    assert_shared("early", ALL[:9] * 2)
    assert_shared("reloaded", ALL[:9] * 2)
    assert_shared("fabric", [])
    assert seen("overfit")[:2] == [([0, 2, 4, 6], [1, 3, 5, 7])] * 2

    rest, second, _ = seen("resumed")
    assert rest == (alone.rows[0][8::2][:12], alone.rows[0][9::2][:12])
    assert second == (alone.rows[1][::2], alone.rows[1][1::2])

    resumed = Recorder()
    trainer(max_epochs=1).fit(resumed, training(numbered), ckpt_path="ranks/step=2.ckpt")
    first, *_ = seen("early")
    assert sorted(first[0][:8] + first[1][:8] + resumed.rows[0]) == ALL


@on_linux
def test_spawned_ranks_share_a_pickled_loader(numbered):
    launch(numbered, "spawn")
    assert_shared("spawn", ALL[:9] * 2)


@pytest.mark.parametrize("hook", ["train_dataloader", "predict_dataloader"])
def test_the_recipe_sends_pinned_bytes_to_its_modules_gpu(textured, stand_in, hook):
    packed(textured.images, "train.h5", folds=2, **textured.options)
    recipe = {}
    exec(RECIPES["Lightning"].partition("lightning.seed_everything")[0], recipe)
    model = recipe["Classifier"](2).to("cuda:1")
    loader = getattr(model, hook)()
    stand_in.uploads.clear()
    images, _ = model.transfer_batch_to_device(next(iter(loader)), model.device, 0)
    assert images.device == model.device and images.dtype == torch.float32
    assert all(upload.is_pinned for upload in stand_in.uploads)
    assert max(upload.size for upload in stand_in.uploads) == images.numel()


def test_lightning_finds_nothing_to_advise_about_workers(numbered, monkeypatch, recwarn):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    model = Recorder(None, lambda: training(numbered, num_workers=1, pin_memory=True))
    trainer(max_epochs=1).fit(model)
    assert sorted(model.rows[0]) == ALL
    assert [one.message for one in recwarn if "workers" in str(one.message)] == []
