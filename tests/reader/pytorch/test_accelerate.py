import json
import os
import pickle
import subprocess
import sys
import threading

import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration, skip_first_batches
from accelerate.state import AcceleratorState, GradientState
from torch.utils.data import DataLoader

import pipeprep
from pipeprep.reader.torch import Dataset, Loader
from tests.reader.pytorch import accelerate_runs
from tests.reader.pytorch.test_loader_habits import SHUFFLED, assert_same
from tests.servers import free_ports

ALL = list(range(40))


@pytest.fixture(autouse=True)
def forget_accelerators():
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


@pytest.fixture
def on_second_gpu(stand_in, monkeypatch):
    monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", "cuda:1")
    return stand_in


def on_cpu(batches):
    return [[part.cpu() for part in batch] for batch in batches]


@pytest.mark.parametrize("options", [{}, {"device": "cuda"}, {"cache": "device"}])
@pytest.mark.parametrize("method", ["prepare", "prepare_data_loader"])
def test_batches_are_made_on_the_accelerators_device(numbered, on_second_gpu, options, method):
    options = options | {"normalize": "unit", "augment": "hflip", "seed": 0, "pin_memory": True}
    loader = getattr(Accelerator(), method)(Loader(numbered, 8, **options))
    batches = list(loader) + list(skip_first_batches(loader, 3))
    assert {part.device for batch in batches for part in batch} == {torch.device("cuda:1")}
    assert max(one.size for one in on_second_gpu.uploads if one.is_pinned) <= 8 * 8 * 8 * 3
    plain = Loader(numbered, 8, **options | {"device": None})
    torch.testing.assert_close(on_cpu(batches), list(plain) + list(plain)[3:])


def test_a_transform_written_for_the_cpu_stays_there(numbered, on_second_gpu):
    loader = Loader(numbered, 40, transform=lambda images: torch.from_numpy(255 - images.numpy()))
    ((images, targets),) = Accelerator().prepare(loader)
    assert images.device == targets.device == torch.device("cuda:1")
    assert (images.cpu().movedim(1, -1).numpy() == 255 - pipeprep.open(numbered)[:]).all()


def test_batches_stay_where_they_are_unless_accelerate_is_to_place_them(numbered, on_second_gpu):
    unprepared = Loader(numbered, 8)
    loaders = [
        Accelerator(device_placement=False).prepare(Loader(numbered, 8)),
        Accelerator().prepare(Loader(numbered, 8), device_placement=[False]),
        unprepared,
    ]
    assert unprepared._is_accelerate_prepared
    assert all(images.is_cpu for loader in loaders for images, _ in loader)


@pytest.mark.parametrize("options", [{}, {"drop_last": True}])
@pytest.mark.parametrize("skipped", [0, 1, 2])
def test_accumulation_steps_when_it_does_for_a_dataloader(numbered, options, skipped):
    def steps(loader):
        accelerator = Accelerator(cpu=True, gradient_accumulation_steps=4)
        model, loader = accelerator.prepare(torch.nn.Linear(1, 1), loader)
        val = accelerator.prepare(Loader(numbered, 40))
        for epoch in (accelerator.skip_first_batches(loader, skipped), loader):
            for _ in epoch:
                list(val)
                with accelerator.accumulate(model):
                    yield accelerator.sync_gradients
        assert not accelerator.gradient_state.in_dataloader

    expected = list(steps(DataLoader(Dataset(numbered), 6, **options)))
    assert list(steps(Loader(numbered, 6, **options))) == expected


@pytest.mark.parametrize("prepared", [False, True])
@pytest.mark.parametrize("skipped", [0, 2, 6])
def test_skipping_gives_the_rest_of_the_same_batches_and_then_the_next_epoch(
    numbered, prepared, skipped
):
    read = []

    def each(image, rng):
        read.append(1)
        return image // int(rng.integers(1, 4))

    options = SHUFFLED | {"each": each, "transform": lambda images: 1 - images, "epoch": 3}
    whole, loader = (Loader(numbered, 7, keys=["image", "row"], **options) for _ in range(2))
    if prepared:
        loader = Accelerator(cpu=True).prepare(loader)
    rest = skip_first_batches(loader, skipped)
    found = list(rest)
    assert len(rest) == 6 - skipped and len(read) == max(0, 40 - 7 * skipped)
    assert_same(found, list(whole)[skipped:])
    assert loader.state_dict() == whole.state_dict()
    assert_same(loader, whole)


@pytest.mark.parametrize("skips", [False, True])
def test_leaving_early_leaves_no_thread_and_no_mark(numbered, skips):
    accelerator, before = Accelerator(cpu=True), set(threading.enumerate())
    loader = accelerator.prepare(Loader(numbered, 1, threads=2, **SHUFFLED))
    for _ in skip_first_batches(loader, 2) if skips else loader:
        assert accelerator.gradient_state.in_dataloader
        break
    assert set(threading.enumerate()) <= before and not accelerator.gradient_state.in_dataloader
    assert loader.state_dict()["done"] == (3 if skips else 1)


@pytest.mark.parametrize("stateful", [False, True])
def test_save_state_keeps_the_position(numbered, stateful):
    def start():
        config = DataLoaderConfiguration(use_stateful_dataloader=stateful)
        accelerator = Accelerator(cpu=True, dataloader_config=config)
        loader = accelerator.prepare(Loader(numbered, 7, shuffle=True, augment=True))
        if not stateful:
            accelerator.register_for_checkpointing(loader)
        return accelerator, loader

    (accelerator, loader), (later, resumed) = start(), start()
    batches = iter(loader)
    next(batches), next(batches)
    accelerator.save_state("saved")
    later.load_state("saved")
    assert_same(pickle.loads(pickle.dumps(resumed)), batches)


@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize("prepared", [False, True])
def test_the_hugging_face_trainer_resumes_with_the_same_batches(numbered, prepared):
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, pixel_values, labels):
            self.seen.append((pixel_values, labels))
            scores = super().forward(pixel_values.mean((2, 3)))
            return {"loss": scores.sum(), "logits": scores}

    class OnLoaders(Trainer):
        def loader(self, **options):
            keys = {"image": "pixel_values", "target": "labels"}
            loader = Loader(numbered, 6, keys=keys, normalize="unit", size=6, **options)
            return self.accelerator.prepare(loader) if prepared else loader

        def get_train_dataloader(self):
            return self.loader(shuffle=True, augment=True)

        def get_test_dataloader(self, _):
            return self.loader()

    def run(checkpoint=None):
        model = Model(3, 1)
        model.seen = []
        settings = {"num_train_epochs": 3, "gradient_accumulation_steps": 2, "save_steps": 5}
        arguments = TrainingArguments("saved", use_cpu=True, disable_tqdm=True, **settings)
        trainer = OnLoaders(model, arguments)
        trainer.train(checkpoint)
        assert trainer.predict(None).label_ids.tolist() == ALL
        return model.seen

    whole = run()
    assert len(whole) == 4 * 7 and not torch.equal(whole[0][1], whole[7][1])
    assert_same(run("saved/checkpoint-5"), whole[7 + 2 :])


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_ranks(numbered):
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_ports(1)[0]), "WORLD_SIZE": "2"}
    group |= {"GLOO_SOCKET_IFNAME": "lo", "LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    ranks = [
        subprocess.Popen(
            [sys.executable, accelerate_runs.__file__, numbered],
            stdout=subprocess.PIPE,
            env=os.environ | group | {"RANK": rank, "LOCAL_RANK": rank},
        )
        for rank in "01"
    ]
    try:
        first, second = (json.loads(rank.communicate(timeout=240)[0]) for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
    trained = [row for batch in first["train"] + second["train"] for row in batch]
    assert len(set(trained)) == len(trained) == 26 and first["gradient"] == second["gradient"]
    for seen in (first, second):
        assert list(map(len, seen["train"])) == [5, 5, 3] and seen["steps"] == [False, True, True]
        assert len(set(seen["next epoch"])) == 26 and seen["resumed"] == seen["train"][1:]
        for count, steps in ((1, 1), (20, 2), (23, 3), (27, 3)):
            assert seen[f"val {count}"] == [steps, ALL[:count]]
        assert seen["own ranks"] == [ALL[:27]]
        for ours, stock in (seen["split_batches"], seen["even_batches"]):
            assert ours == stock
