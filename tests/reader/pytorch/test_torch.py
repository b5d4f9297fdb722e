import gc
import itertools
import os
import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

import pipeprep
from pipeprep.reader.augment import Augment
from pipeprep.reader.torch import Dataset, Loader
from tests.drawing import put
from tests.helpers import damage_row, packed
from tests.servers import free_ports


def images_of(loader):
    return torch.cat([images for images, _ in loader]).permute(0, 2, 3, 1).cpu().numpy()


def rows_of(loader, store):
    row = {image.tobytes(): number for number, image in enumerate(store)}
    return [row[image.tobytes()] for image in images_of(loader)]


@pytest.mark.parametrize("cache", [None, "ram", "device"])
def test_batches_follow_the_store(any_store, device, cache):
    view = any_store.subset(slice(None, None, -1))
    loader = Loader(view, 5, device=device, cache=cache)
    for _ in range(2):
        batches = list(loader)
        assert [len(images) for images, _ in batches] == [5, 5, 5, 5, 3] and len(loader) == 5
        assert np.array_equal(images_of(batches), view[:])
        assert torch.cat([targets for _, targets in batches]).tolist() == view.targets.tolist()
    images, targets = batches[0]
    assert images.dtype == torch.uint8 and images.device.type == targets.device.type == device
    assert images.is_contiguous(memory_format=torch.channels_last)
    assert len(list(Loader(view, 5, drop_last=True))) == 4


@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_shuffling_is_over_samples_new_each_epoch_and_seeded(store, shuffle):
    loader = Loader(store, 4, shuffle, seed=0)
    first, second = rows_of(loader, store), rows_of(loader, store)
    assert sorted(first) == sorted(second) == list(range(23)) and first != second
    assert rows_of(Loader(store, 7, shuffle, seed=0, threads=0), store) == first
    assert rows_of(Loader(store, 4, shuffle, seed=1), store) != first
    batches = list(Loader(store, 4, shuffle, seed=0))
    assert torch.cat([targets for _, targets in batches]).tolist() == store.targets[first].tolist()


def test_one_shuffle_is_pinned_across_releases(store):
    assert rows_of(Loader(store, 4, shuffle=True, seed=7), store)[:8] == [
        10,
        18,
        15,
        19,
        7,
        13,
        20,
        9,
    ]


def test_a_block_shuffle_stays_within_a_window_of_the_store():
    from pipeprep.reader.batches.order import BLOCKS_MIXED, Order

    rows = Order(100_000, 50, "blocks", block_rows=20).rows(0)
    assert sorted(rows) == list(range(100_000))
    window = rows[: BLOCKS_MIXED * 20]
    assert len(set(window // 20)) == BLOCKS_MIXED and len(set(window[:50] // 20)) > 25


@pytest.mark.parametrize(("dtype", "white"), [("uint8", 255), ("uint16", 65535), ("float16", 1)])
def test_normalisation(textured, device, dtype, white):
    store = packed(textured.images, size=16, dtype=dtype)
    unit, (mean, std) = store[:].astype(float) / white, store.stats()
    imagenet = (unit - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    for normalize, expected in [
        (None, store[:]),
        ("unit", unit),
        ("imagenet", imagenet),
        ((mean, std), (unit - mean) / std),
    ]:
        np.testing.assert_allclose(
            images_of(Loader(store, 30, normalize=normalize, device=device)), expected, atol=1e-5
        )
    images, targets = next(
        iter(Loader(store, 4, normalize="unit", dtype=torch.float16, device=device))
    )
    assert images.dtype == torch.float16 and targets is None


def test_a_kept_batch_is_never_overwritten(textured, device):
    store = packed(textured.images, size=400)
    for cache in (None, "ram", "device"):
        loader = Loader(store, 2, device=device, cache=cache)
        kept = list(loader)
        for images, _ in loader:
            images.zero_()
        assert np.array_equal(images_of(kept), store[:]) and np.array_equal(
            images_of(loader), store[:]
        )


def test_a_damaged_row_raises_with_its_id(store):
    damage_row("s.h5", 13)
    with pytest.raises(pipeprep.StoreError, match=store.ids[13]):
        list(Loader("s.h5", 4))


def test_leaving_early_leaves_no_thread(textured):
    loader = Loader(packed(textured.images, size=16, encoding="jpeg"), 1)
    gc.collect()
    before = set(threading.enumerate())
    for _ in loader:
        assert set(threading.enumerate()) > before
        break
    assert set(threading.enumerate()) <= before


def test_flips_and_turns_are_drawn_for_each_sample(store, device):
    image, view = store[0], store.subset([0] * 200)

    def seen(*augment, **options):
        return {
            one.tobytes()
            for one in images_of(Loader(view, 200, augment=augment, device=device, **options))
        }

    turns = [np.rot90(image, k) for k in range(4)]
    assert seen("hflip") == {image.tobytes(), image[:, ::-1].tobytes()}
    assert seen("vflip") == {image.tobytes(), image[::-1].tobytes()}
    assert seen("rot90") == {one.tobytes() for one in turns}
    assert len(seen("rot90", "hflip", cache="device")) == 8


def test_crops_are_seeded_and_of_the_drawn_size(device):
    ramp = np.arange(64, dtype=np.uint8) * 4
    put("in/a.png", Image.fromarray(np.dstack(np.broadcast_arrays(ramp, ramp[:, None], ramp * 0))))
    view = packed("in").subset([0] * 50)
    options = {"augment": Augment(crop=True, scale=(0.25, 0.25), ratio=(1, 1)), "device": device}
    options["seed"] = 0
    loader = Loader(view, 25, **options)
    images = images_of(loader)
    assert np.abs(np.ptp(images[..., :2].astype(int), axis=(1, 2)) - 126).max() <= 2
    assert len({image.tobytes() for image in images}) > 45
    assert np.array_equal(images, images_of(Loader(view, 25, **options)))
    assert not np.array_equal(images, images_of(loader))


def test_transform_and_columns(store, device):
    with pytest.raises(pipeprep.UsageError, match="fill"):
        Loader(store, 4, columns=["age"])
    loader = Loader(
        store, 30, columns=["age", "patient"], fill=-1, transform=lambda x: x[:, :1], device=device
    )
    (((images, features), _),) = loader
    assert (
        images.shape == (23, 1, 16, 16)
        and features.shape == (23, 1 + len(set(store.table["patient"])))
        and features.dtype == torch.float32
    )
    assert features[:, 0].tolist() == np.nan_to_num(store.table["age"], nan=-1).tolist()
    patients = sorted(set(store.table["patient"]))
    assert [patients[k] for k in features[:, 1:].argmax(1)] == store.table["patient"].tolist()


def test_balance_draws_classes_equally(store):
    rare = store.subset(
        [*np.flatnonzero(store.targets == 0), *np.flatnonzero(store.targets == 1)[:2]]
    )
    targets = torch.cat([targets for _, targets in Loader(rare, 4, balance=True)])
    assert targets.bincount().tolist() == [5, 5]


@pytest.mark.parametrize(
    "options", [{"shuffle": True}, {"shuffle": "blocks"}, {"balance": True}, {}]
)
def test_ranks_share_the_rows(store, options):
    for world, batch in itertools.product((2, 3, 5), (1, 4, 11)):
        loaders = [
            Loader(store, batch, rank=rank, world_size=world, **options) for rank in range(world)
        ]
        shares = [set(rows_of(loader, store)) for loader in loaders]
        together = set().union(*shares)
        assert len(together) == sum(map(len, shares))
        assert [len(list(loader)) for loader in loaders] == list(map(len, loaders))
        if options:
            assert len(set(map(len, loaders))) == 1
        else:
            assert together == set(range(23))


def test_a_state_resumes_mid_epoch(store):
    options = {"shuffle": True, "augment": True}
    loader = Loader(store, 4, **options)
    list(loader)
    batches = iter(loader)
    next(batches), next(batches)
    state = pickle.loads(pickle.dumps(loader.state_dict()))
    resumed = Loader(store, 4, **options)
    resumed.load_state_dict(state)
    resumed.set_epoch(1)
    assert np.array_equal(images_of(resumed), images_of(batches))
    assert resumed.state_dict()["epoch"] == 2 and np.array_equal(
        images_of(resumed), images_of(loader)
    )
    with pytest.raises(pipeprep.UsageError, match="seed"):
        Loader(store, 4, seed=5, **options).load_state_dict(state)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", torch.multiprocessing.get_all_start_methods())
def test_dataset_in_a_stock_dataloader(store, method):
    view = store.subset(slice(1, None, 2))
    dataset = Dataset(view, transform=torch.fliplr)
    assert dataset[0][0].shape == (3, 16, 16) and len(pickle.dumps(dataset)) < 2000
    batches = list(DataLoader(dataset, 4, num_workers=2, multiprocessing_context=method))
    assert np.array_equal(images_of(batches), view[:][:, ::-1])
    assert torch.cat([targets for _, targets in batches]).tolist() == view.targets.tolist()


def test_a_small_cnn_learns(stripes, path, device):
    torch.manual_seed(0)
    train, val = packed(stripes, path, size=24, folds=4).split(0)
    nn = torch.nn
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 2)
    )
    optimizer = torch.optim.Adam(model.to(device).parameters(), 0.03)
    loader = Loader(
        train, 12, shuffle=True, normalize=train.stats(), augment="hflip", device=device
    )
    for _ in range(12):
        for images, targets in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), targets).backward()
            optimizer.step()
    ((images, targets),) = Loader(val, 99, normalize=train.stats(), device=device)
    assert (model(images).argmax(1) == targets).float().mean() > 0.9


RANK = """
import sys, torch, torch.distributed as dist
from pipeprep.reader.torch import Loader
dist.init_process_group("gloo", sys.argv[1], rank=int(sys.argv[2]), world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Conv2d(3, 1, 1))
for images, _ in Loader("s.h5", 11, shuffle=True, normalize="unit"):
    model(images).sum().backward()
assert sum(len(images) for images, _ in Loader("s.h5", 11)) == 23
share = Loader("s.h5", 11, rank=dist.get_rank(), world_size=2)
seen = torch.tensor(sum(len(images) for images, _ in share))
dist.all_reduce(seen)
print(int(seen))
dist.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_real_ranks_with_an_odd_row_count_do_not_hang(store):
    address, environment = (
        f"tcp://127.0.0.1:{free_ports(1)[0]}",
        os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    command = [sys.executable, "-c", RANK, address]
    ranks = [
        subprocess.Popen([*command, rank], stdout=subprocess.PIPE, env=environment) for rank in "01"
    ]
    try:
        assert [int(rank.communicate(timeout=120)[0]) for rank in ranks] == [23, 23]
    finally:
        for rank in ranks:
            rank.kill()


def test_nothing_on_the_device_path_reads_values_back(store):
    """The meta device holds no values, so it fails wherever a GPU would have to be waited for."""
    for cache in (None, "device"):
        options = {
            "normalize": "unit",
            "augment": "hflip rot90 crop",
            "dtype": "bfloat16",
            "cache": cache,
        }
        images, targets = next(iter(Loader(store, 4, device="meta", **options)))
        assert (images.shape, images.dtype, targets.device.type) == (
            (4, 3, 16, 16),
            torch.bfloat16,
            "meta",
        )


@pytest.mark.parametrize("options", [{"device": "gpu"}, {"device": "cuda:99"}, {"threads": -1}])
def test_a_wrong_argument_is_named(store, options):
    with pytest.raises(pipeprep.UsageError, match=next(iter(options))):
        Loader(store, 4, **options)


def test_16_bit_values_are_not_let_overflow_half_precision(dataset):
    deep = packed(dataset.images, size=8, dtype="uint16")
    with pytest.raises(pipeprep.UsageError, match="overflow"):
        Loader(deep, 4, dtype=torch.float16)
    assert next(iter(Loader(deep, 4, normalize="unit", dtype=torch.float16)))[0].max() <= 1
