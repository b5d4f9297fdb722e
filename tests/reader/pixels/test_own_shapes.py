"""Stores packed with --fit shorter or longer."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pipeprep
from tests import helpers
from tests.conftest import LAYOUTS
from tests.drawing import put

SIZES = [(40, 80), (60, 40), (40, 40), (48, 120), (90, 60)]
SHORTER = [(20, 40), (30, 20), (20, 20), (20, 50), (30, 20)]
LONGER = [(10, 20), (20, 13), (20, 20), (8, 20), (20, 13)]


def draw(path, size, seed):
    put(path, Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)))


def by_id(store):
    return store.subset(np.argsort(store.ids))


def packed(*arguments, **options):
    return by_id(helpers.packed(*arguments, **options))


@pytest.fixture(autouse=True)
def photos(own_folder):
    for number, size in enumerate(SIZES):
        draw(Path("in", "ab"[number > 2], f"{number}.png"), size, number)


@pytest.mark.parametrize(("fit", "sizes"), [("shorter", SHORTER), ("longer", LONGER)])
@pytest.mark.parametrize(("suffix", "encoding"), [one for one in LAYOUTS if one[0] != "npy"])
def test_each_row_keeps_its_shape(suffix, encoding, fit, sizes):
    store = packed("in", f"s.{suffix}", size=20, fit=fit, encoding=encoding, exact=True, folds=2)
    files = sorted(Path("in").rglob("*.png"))
    assert store.shape == (5, None, None, 3) and store.source_sizes.tolist() == list(
        map(list, SIZES)
    )
    assert isinstance(store[:], list) and [one.shape[:2] for one in store[:]] == sizes
    assert store[[]] == [] and store[-1].flags.writeable
    for view in (store, store.load(), pickle.loads(pickle.dumps(store))):
        for row, (file, size) in enumerate(zip(files, sizes, strict=True)):
            assert np.array_equal(view[row], store.prepare(file))
            if encoding != "jpeg":
                assert np.array_equal(view[row], Image.open(file).resize(size[::-1], Image.BICUBIC))
    view = store.subset([3, 1, 3])
    assert view.source_sizes.tolist() == [[48, 120], [60, 40], [48, 120]]
    values = np.concatenate([image.reshape(-1, 3) for image in view]) / 255
    assert np.allclose(view.stats(), [values.mean(0), values.std(0)])
    assert pipeprep.verify(store.path, source="in", quiet=True).ok


def test_a_loaded_row_is_the_callers_own():
    loaded = packed("in", size=20, fit="shorter").load()
    loaded[0][:] = 0
    assert loaded[0].any()


def test_a_loaded_view_keeps_its_pixels_as_a_field():
    store = packed("in", size=20, fit="shorter", encoding="jpeg")
    loaded, expected = store.load(), store[2]
    store.close()
    assert np.array_equal(loaded.field("image")[2], expected)


def test_info_and_bench():
    packed("in", size=20, fit="shorter", encoding="jpeg")
    report = pipeprep.info("s.h5", preview="sheet.png")
    assert report.shape == [5, None, None, 3] and "5 of ?x?x3 uint8" in str(report)
    assert Image.open("sheet.png").width > 600
    assert pipeprep.bench("s.h5").images_per_second > 0


@pytest.mark.parametrize("name", ["s.h5", "s.tfrec"])
def test_an_update_and_a_repair_decode_only_what_they_must(name):
    options = {"size": 20, "fit": "shorter", "encoding": "raw", "quiet": True}
    pipeprep.pack("in", name, **options)
    helpers.damage_row(name, np.argsort(pipeprep.open(name).ids)[3])
    with pytest.raises(pipeprep.StoreError, match="damaged"):
        pipeprep.open(name)[:]
    draw("in/a/1.png", (40, 100), 9)
    assert pipeprep.pack("in", name, **options).outputs[0].decoded == 2
    updated, fresh = by_id(pipeprep.open(name)), packed("in", "fresh.h5", **options)
    assert updated[1].shape == (20, 50, 3) and all(map(np.array_equal, updated, fresh))


def test_like_and_resized_folders():
    store = packed("in", size=20, fit="shorter")
    assert all(map(np.array_equal, packed("in", "like.tfrec", like="s.h5"), store))
    pipeprep.resize("in", "small", size=20, fit="shorter", encoding="png", quiet=True)
    again = packed("small", "again.h5", size=20, fit="shorter")
    assert all(map(np.array_equal, again, store))
    assert again.source_sizes.tolist() == store.source_sizes.tolist()
    with pytest.raises(pipeprep.UsageError, match="enlarge"):
        packed("small", "large.h5", size=30, fit="shorter")
    with pytest.raises(pipeprep.UsageError, match="differ in shape"):
        packed("in", "like.npy", like="s.h5")
    with pytest.raises(pipeprep.UsageError, match="needs `size=`"):
        packed("in", "none.h5", fit="longer")


def test_channels_and_sixteen_bits():
    for name, size in (("p", (20, 40)), ("q", (30, 20))):
        for level, channel in enumerate(("red", "green"), 1):
            put(
                f"stains/{name}_{channel}.png",
                Image.fromarray(np.full(size, level * 20_000, np.uint16)),
            )
    store = packed("stains", size=10, fit="shorter", channels="red,green")
    assert [one.shape for one in store] == [(10, 20, 2), (15, 10, 2)]
    assert store[1][3, 3].tolist() == [20_000, 40_000]


def test_a_dataset_gives_each_row_as_it_is():
    from pipeprep.reader.torch import Dataset, Loader

    store = packed("in", size=20, fit="shorter")
    samples = Dataset(store, normalize="unit").__getitems__([3, 1])
    for row, (image, target) in zip([3, 1], samples, strict=True):
        assert (
            np.allclose(image.permute(1, 2, 0), store[row] / 255) and target == store.targets[row]
        )
    with pytest.raises(pipeprep.UsageError, match="size="):
        Loader(store, 2)
