"""A store's files while it is open: changed, closed, many, or on an odd disk."""

import errno
import mmap
import os
import pickle
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pipeprep
from tests.drawing import draw_dataset, number_in
from tests.helpers import damage_row, packed, python

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="looks into /proc")
not_windows = pytest.mark.skipif(sys.platform == "win32", reason="Windows protects mapped files")


def read_and_trusted(store):
    time.sleep(0.05)  # A file that has only just been written is never trusted.
    store[:]
    return store[:]


def held(path):
    """The descriptors and maps that this process has of a store."""
    links = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    lines = Path("/proc/self/maps").read_text().splitlines()
    return [entry for entry in links + lines if str(path) in entry]


@not_windows
@pytest.mark.parametrize("keep_times", [False, True])
def test_a_row_that_changes_after_it_was_read_is_noticed(any_store, keep_times):
    before = read_and_trusted(any_store)
    place = any_store.stored.contents.rows[5]
    path = any_store.stored.parts[place["part"]]
    status = path.stat()
    with path.open("r+b") as file:
        file.seek(int(place["offset"] + place["length"] // 2))
        file.write(b"other bytes")
    if keep_times:
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    for index in (5, slice(None)):
        assert np.array_equal(read_and_trusted(any_store.subset([4, 6])), before[[4, 6]])
        with pytest.raises(pipeprep.StoreError, match="changed since it was opened"):
            any_store[index]


@not_windows
def test_a_store_that_is_copied_over_gives_its_own_pixels_or_an_error(textured):
    store = packed(textured.images, **textured.options)
    before = read_and_trusted(store)
    packed(textured.images, "other.h5", shuffle=True, **textured.options).close()
    shutil.copy("s.h5", "same.h5")
    shutil.copy("other.h5", "s.h5")
    with pytest.raises(pipeprep.StoreError, match="Open it again"):
        store[:]
    shutil.copy("same.h5", "s.h5")
    assert np.array_equal(store[:], before)
    os.rename("s.h5", "moved.h5")
    shutil.copy("other.h5", "s.h5")
    assert np.array_equal(read_and_trusted(store), before)
    shutil.copy("other.h5", "moved.h5")
    with pytest.raises(pipeprep.StoreError):
        store[:]


CUT = """
import os, sys, pipeprep
for name in sys.argv[1:]:
    store = pipeprep.open(name)
    store[:]
    for part in store.stored.parts:
        os.truncate(part, 0)
    try:
        store[-1]
    except pipeprep.StoreError as error:
        print("cut short" in str(error))
"""


@not_windows
def test_a_store_that_is_cut_short_does_not_kill_the_process(textured):
    layouts = {"a.npy": "raw", "b.h5": "jpeg", "c.tfrec": "raw"}
    for name, encoding in layouts.items():
        packed(textured.images, name, size=32, encoding=encoding).close()
    assert python(CUT, *layouts).split() == ["True"] * 3


@on_linux
def test_closing_releases_every_map_and_descriptor(any_store):
    from pipeprep.reader.torch import Loader

    with any_store as store:
        view, image, loaded = store.subset([1, 2]), store[1], store.subset([1]).load()
        loader = Loader(view, 1, threads=2)
        running = iter(loader)
        batch, _ = next(running)
        assert held(store.path)
    assert not held(store.path)
    store.close()
    for read in (lambda: store[0], lambda: view[:], view.stats, lambda: list(loader)):
        with pytest.raises(pipeprep.StoreError, match="closed"):
            read()
    assert np.array_equal(loaded[0], image) and np.array_equal(batch[0].permute(1, 2, 0), image)
    assert len(view.ids) == len(view.targets) == 2


@on_linux
def test_closing_under_readers_stops_them_cleanly(any_store):
    expected = any_store[:]

    def read_on():
        with pytest.raises(pipeprep.StoreError, match="closed"):
            while True:
                assert np.array_equal(any_store[:], expected)

    with ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(read_on) for _ in range(3)]
        time.sleep(0.05)
        any_store.close()
        assert not held(any_store.path)
    for reader in readers:
        reader.result()


FEW_DESCRIPTORS = """
import resource, sys, numpy as np, pipeprep
expected = pipeprep.open("s.tfrec")[:]
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
stores = [pipeprep.open("s.tfrec") for _ in range(4)]
assert all(np.array_equal(store[::-1], expected[::-1]) for store in stores)
assert np.array_equal(stores[0].load()[:], expected)
"""


@not_windows
@pytest.mark.parametrize("encoding", ["raw", "jpeg"])
def test_many_shards_need_few_descriptors(tmp_path, encoding):
    data = draw_dataset(tmp_path, 200)
    store = packed(data.images, "s.tfrec", shards=200, encoding=encoding, **data.options)
    assert list(map(number_in, store[:])) == data.numbers
    python(FEW_DESCRIPTORS)
    shutil.rmtree("s.tfrec")
    with pytest.raises(pipeprep.StoreError, match="replaced"):
        store[:]


def test_a_disk_that_cannot_map_files_is_read_without(any_store, monkeypatch):
    from pipeprep.reader.torch import Loader

    def refuse(*_, **__):
        raise OSError(errno.ENODEV, "No such device")

    expected, options = any_store[:], {"shuffle": True, "seed": 1, "augment": True}
    batches = [images for images, _ in Loader(any_store, 5, **options)]
    monkeypatch.setattr(mmap, "mmap", refuse)
    with pipeprep.open(any_store.path) as store:
        assert np.array_equal(store[:], expected) and np.array_equal(store.load()[3], expected[3])
        for (images, _), mapped in zip(Loader(store, 5, **options), batches, strict=True):
            assert images.equal(mapped)
    with pytest.raises(pipeprep.StoreError, match="closed"):
        store[0]
    damage_row(any_store.path, 4)
    with pytest.raises(pipeprep.StoreError, match="is damaged"):
        pipeprep.open(any_store.path)[:]


def test_a_tilde_is_the_home_folder(store, textured, monkeypatch):
    from pipeprep.reader.torch import Dataset, Loader

    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, os.getcwd())
    shutil.copy(textured.images / f"{store.ids[4]}.jpg", "one.jpg")
    assert np.array_equal(pipeprep.open(Path("~/s.h5")).prepare("~/one.jpg"), store[4])
    assert len(Loader("~/s.h5", 1)) == len(Dataset("~/s.h5")) == 23


def test_pandas_takes_the_table_for_a_table(store):
    view = store.subset([5, 3])
    frame = pd.DataFrame(view.table)
    assert frame.columns.tolist() == list(view.table) and len(frame) == 2
    assert frame["patient"].tolist() == store.table["PATIENT"][[5, 3]].tolist()
    assert "Age" in view.table and view.table.get("AGE") is view.table["age"]
    assert list(pickle.loads(pickle.dumps(view.table))) == list(view.table)
    with pytest.raises(TypeError, match="cannot be changed"):
        view.table["new"] = [1, 2]


def test_views_and_pickles_still_draw_themselves(store):
    view = pickle.loads(pickle.dumps(store.subset([1, 2]).load()))
    assert "<img" in view._repr_html_()
