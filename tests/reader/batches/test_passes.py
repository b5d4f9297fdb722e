"""Where a Loader's passes start: seeds, epochs, states, ranks, pickles, forks and Ctrl-C."""

import itertools
import pickle
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import pipeprep
from pipeprep.model.arrays import checksum
from pipeprep.reader.augment import Augment
from pipeprep.reader.torch import Dataset, Loader
from tests.helpers import python

ALL = list(range(40))


def rows(batches):
    return [row for _, targets in batches for row in targets.tolist()]


def resumed_after(batches, path):
    """A Loader that has loaded a state, and the rows due in that epoch and in the next."""
    whole, resumed = Loader(path, 4, shuffle=True), Loader(path, 4, shuffle=True)
    running = iter(whole)
    list(itertools.islice(running, batches))
    resumed.load_state_dict(whole.state_dict())
    return resumed, rows(running), rows(whole)


def test_without_a_seed_torch_draws_one(numbered):
    def two_orders(seed):
        torch.manual_seed(seed)
        return [tuple(rows(Loader(numbered, 4, shuffle=True))) for _ in range(2)]

    assert two_orders(1) == two_orders(1) and len({*two_orders(1), *two_orders(2)}) == 4
    rounds = [next(iter(Loader(numbered, 40, augment="hflip")))[0] for _ in range(2)]
    assert not torch.equal(*rounds)


def test_an_epoch_can_be_given_in_three_ways(numbered):
    loader, told, sampled = (Loader(numbered, 4, True, 1) for _ in range(3))
    epochs = [rows(loader) for _ in range(4)]
    given = Loader(numbered, 4, True, 1, epoch=2)
    told.set_epoch(2)
    sampled.sampler.set_epoch(2)
    assert list(sampled.sampler) == epochs[2] and len(sampled.sampler) == 40
    for one in (given, told, sampled):
        assert [rows(one), rows(one)] == epochs[2:]
    assert isinstance(loader, DataLoader) and int(loader.dataset[7][1]) == 7


def test_a_look_at_one_batch_keeps_a_loaded_position(numbered):
    loader, rest, following = resumed_after(3, numbered)
    iter(loader), next(iter(loader))
    kept = iter(loader)
    next(kept)
    assert [rows(loader), rows(loader)] == [rest, following]


def test_a_loop_of_single_batches_is_not_stuck_after_a_resume(numbered):
    loader, *_ = resumed_after(3, numbered)
    assert len({tuple(next(iter(loader))[1].tolist()) for _ in range(10)}) >= 7


def test_two_passes_at_once_are_two_epochs_each_worked_out_once(numbered, monkeypatch):
    from pipeprep.reader.batches.order import Order

    loader, same = Loader(numbered, 4, True, 1), Loader(numbered, 4, True, 1)
    expected, calls, original = [rows(same), rows(same)], [], Order.rows
    monkeypatch.setattr(Order, "rows", lambda *given: calls.append(given) or original(*given))
    assert list(map(rows, zip(*zip(loader, loader, strict=True), strict=True))) == expected
    assert len(calls) == 2

    loader, rest, following = resumed_after(3, numbered)
    first, second = map(rows, zip(*zip(loader, loader, strict=False), strict=True))
    assert first == rest and second[4:] == following[:24]


@pytest.mark.parametrize("order", [{"shuffle": True}, {"shuffle": "blocks"}, {"balance": True}])
def test_an_epoch_goes_on_over_other_batch_sizes_and_ranks(numbered, order):
    state, seen = None, []
    for batch_size, ranks, steps in [(2, 3, 1), (3, 2, 2), (1, 4, 1), (5, 2, None)]:
        loaders = [
            Loader(numbered, batch_size, rank=rank, world_size=ranks, **order)
            for rank in range(ranks)
        ]
        for loader in loaders:
            if state:
                loader.load_state_dict(state)
            seen += rows(itertools.islice(loader, steps))
        state = loaders[0].state_dict()
    assert sorted(seen) == ALL and state["epoch"] == 1


def test_a_state_of_the_first_release_loads(numbered):
    order = {"count": 40, "batch_size": 4, "seed": 0, "drop_last": False, "world_size": 1}
    order |= {"rows": checksum(np.arange(40)), "shuffle": True, "balance": False}
    loader = Loader(numbered, 4, shuffle=True)
    loader.load_state_dict({"epoch": 2, "batch": 3, "order": order})
    assert rows(loader) == rows(Loader(numbered, 4, shuffle=True, seed=0, epoch=2))[12:]


def test_other_rows_are_refused_only_in_the_middle_of_an_epoch(numbered):
    loader, half = Loader(numbered, 4, True), pipeprep.open(numbered).subset(slice(20))
    batches = iter(loader)
    next(batches)
    with pytest.raises(pipeprep.UsageError, match="rows"):
        Loader(half, 4, True).load_state_dict(loader.state_dict())
    list(batches)
    other = Loader(half, 4, True)
    other.load_state_dict(loader.state_dict())
    assert sorted(rows(other)) == ALL[:20] and other.state_dict()["epoch"] == 2


@pytest.mark.parametrize("ranks", [1, 2, 3, 8])
def test_balance_holds_over_all_ranks(numbered, ranks):
    view = pipeprep.open(numbered).subset([0] + [1] * 2 + [2] * 45)
    loaders = [Loader(view, 2, balance=True, rank=k, world_size=ranks) for k in range(ranks)]
    assert np.bincount([row for loader in loaders for row in rows(loader)]).tolist() == [16] * 3


@pytest.mark.parametrize("cache", [None, "ram", "device"])
def test_a_pickled_loader_goes_on_alike(numbered, cache):
    loader = Loader(numbered, 4, True, normalize="unit", augment=True, cache=cache, threads=2)
    list(loader)
    saved = pickle.dumps(loader)
    assert len(saved) < 6000  # The pixels alone are 7,680 bytes.
    for ours, theirs in zip(loader, pickle.loads(saved), strict=True):
        assert torch.equal(ours[0], theirs[0]) and torch.equal(ours[1], theirs[1])


FORK_AND_CTRL_C = """
import os, signal, sys, threading, time, pipeprep
from pipeprep.reader.torch import Loader

loader = Loader("s.tfrec", 1, "blocks", threads=2)
running = iter(loader)
next(running)
if not os.fork():
    signal.alarm(30)
    try:
        list(running)
    except pipeprep.UsageError as error:
        os._exit(0 if "fork" in str(error) and len(list(loader)) == 23 else 1)
    os._exit(2)
assert os.wait()[1] == 0 and len(list(running)) == 22

# Ctrl-C while a loop that was left waits for its threads.
store, left = pipeprep.open("s.tfrec"), threading.Event()
read, slow = store.pixels.read_into, threading.Event()
def interrupted(out, rows):
    if rows[0] == 1:
        slow.set()
        left.wait()
        time.sleep(0.2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.2)
    read(out, rows)
store.pixels.read_into = interrupted
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    for _ in Loader(store, 1, threads=2):
        slow.wait()
        left.set()
        break
    for _ in range(1000):
        time.sleep(0.01)
    sys.exit("the interrupt was lost")
except KeyboardInterrupt:
    pass

# Ctrl-C at any moment of a loop ends it. The last loop is still running when Python ends.
loader = Loader("s.tfrec", 2, normalize="unit", threads=2)
signal.signal(signal.SIGALRM, signal.default_int_handler)
for moment in range(1, 400):
    try:
        signal.setitimer(signal.ITIMER_REAL, moment * 2e-5)
        for _ in range(10_000):
            list(loader)
        sys.exit("the interrupt was lost")
    except KeyboardInterrupt:
        pass
running = iter(loader)
next(running)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks, and signals one thread")
def test_a_fork_does_not_hang_and_ctrl_c_is_not_lost(textured):
    pipeprep.pack(textured.images, "s.tfrec", size=16, quiet=True)
    python(FORK_AND_CTRL_C)


def test_a_subclass_of_dataset_has_its_say(numbered):
    class Reversed(Dataset):
        def __getitem__(self, index):
            image, row = super().__getitem__(index)
            return image, 39 - row

    assert rows(DataLoader(Reversed(numbered), 8)) == ALL[::-1]
    assert rows(DataLoader(torch.utils.data.Subset(Reversed(numbered), [1, 2]), 8)) == [38, 37]


def test_a_transform_sees_0_to_1_and_the_mean_and_std_come_last(store):
    options = {"normalize": "imagenet", "transform": lambda x: 1 - x[..., :8].clamp(0, 1)}
    expected = (1 - store[:][:, :, :8] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    for loader in (Loader(store, 23, **options), DataLoader(Dataset(store, **options), 23)):
        ((images, _),) = loader
        np.testing.assert_allclose(images.permute(0, 2, 3, 1), expected, atol=1e-5)
    assert next(iter(Loader(store, 4, dtype="bfloat16", **options)))[0].dtype == torch.bfloat16
    with pytest.raises(pipeprep.UsageError, match="after transform"):
        next(iter(Loader(store, 4, normalize="imagenet", transform=lambda x: x[:, :1])))
    (one, two), _ = next(iter(Loader(store, 4, normalize="unit", transform=lambda x: (x, x))))
    assert one is two


@pytest.mark.parametrize(
    "wrong",
    [
        {"balance": "patient"},
        {"balance": {0: 1, 1: 5}},
        {"balance": np.ones(23)},
        {"shuffle": "yes"},
        {"shuffle": np.arange(3)},
        {"drop_last": "no"},
        {"batch_size": True},
        {"batch_size": 2.0},
        {"seed": "1"},
        {"epoch": -1},
        {"rank": "0", "world_size": 2},
        {"world_size": 2.0, "rank": 0},
        {"rank": 2, "world_size": 2},
        {"augment": {"hflip": False}},
        {"augment": abs},
        {"augment": [abs]},
        {"augment": 0.5},
        {"transform": [abs]},
        {"columns": {"age", "patient"}},
        {"columns": 3},
        {"fill": "mean"},
        {"normalize": (0.5, -1)},
        {"normalize": (np.nan, 1)},
        {"normalize": True},
        {"cache": True},
        {"dtype": np.float32},
        {"device": 1.5},
        {"threads": True},
        {"sampler": [1, 2]},
    ],
    ids=lambda wrong: next(iter(wrong)),
)
def test_every_argument_is_checked(numbered, wrong):
    with pytest.raises(pipeprep.UsageError, match=next(iter(wrong))):
        Loader(numbered, **{"batch_size": 4} | wrong)


@pytest.mark.parametrize("wrong", [{"hflip": 0.3}, {"scale": 0.5}, {"ratio": (1, 2, 3)}])
def test_every_field_of_augment_is_checked(wrong):
    with pytest.raises(pipeprep.UsageError, match=next(iter(wrong))):
        Augment(**wrong)
