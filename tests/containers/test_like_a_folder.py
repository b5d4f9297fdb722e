"""Every container gives what the same images give in a folder, through every command."""

import os
import time
from pathlib import Path

import fsspec
import numpy as np
import pytest

import pipeprep
from pipeprep.files import tree
from pipeprep.packing.render import dispatch
from tests.containers import writing
from tests.containers.writing import FILES, WITH_LABELS, WRITERS, drawn, label_of, mask_of
from tests.drawing import put
from tests.helpers import bytes_of, packed
from tests.slow_disk import SlowDisk

IMAGES = drawn()
TARGETS = list(map(label_of, IMAGES))


def pack(source, path="s.h5", **options):
    return pipeprep.pack(source, path, quiet=True, **options).outputs[0]


def changes(source, path="s.h5", **options):
    (checked,) = pipeprep.verify(path, source=source, quiet=True, **options).stores
    assert not checked.faults
    return [f"{fault.name} {fault.cause}" for fault in checked.changes]


@pytest.fixture(params=WRITERS, ids=lambda writer: writer.__name__)
def writer(request):
    return request.param


def test_pixels_ids_and_labels(writer):
    expected = packed(writing.folder(IMAGES), "folder.h5", size=16)
    store = packed(writer(IMAGES), size=16, folds=2)
    assert list(store.ids) == list(IMAGES) and np.array_equal(store[:], expected[:])
    assert store.targets.tolist() == TARGETS if writer in WITH_LABELS else store.targets is None
    assert sorted(set(store.table["fold"])) == [0, 1]


def test_a_table_is_joined_by_id_in_its_own_order(writer):
    put("t.csv", "id,site\n" + "".join(f"{name},s{int(name) % 2}\n" for name in reversed(IMAGES)))
    source = writer(IMAGES)
    store = packed(
        source, "s.tfrec", labels="t.csv", where="site=s1", encoding="png", no_target=False
    )
    assert list(store.ids) == ["11", "9", "7", "5", "3", "1"]
    assert np.array_equal(store[:], [IMAGES[name] for name in store.ids])
    assert changes(source, "s.tfrec") == changes(source, "s.tfrec", labels="t.csv") == []
    assert pipeprep.verify("s.tfrec", labels="t.csv").ok


def test_masks_from_a_second_column(writer):
    source, masks = writer(IMAGES, masks=True), writing.masks_option(writer)
    image = {"image": "image"} if writer is writing.hdf5_keys else {}
    store = packed(source, masks=masks, shuffle=True, **image)
    assert sorted(store.ids) == sorted(IMAGES)
    assert np.array_equal(store[:], [IMAGES[name] for name in store.ids])
    assert np.array_equal(store.masks[:], [mask_of(IMAGES[name]) for name in store.ids])
    assert changes(source) == []
    pipeprep.resize(source, "small", size=16, masks=masks, quiet=True, **image)
    assert packed("small", "small.h5").masks[:].shape == (12, 16, 16)


def test_a_change_is_seen_and_only_its_rows_are_made_again(writer, monkeypatch):
    monkeypatch.setattr(tree, "_SETTLED_NS", 0)
    source = writer(IMAGES)
    assert pack(source).status == "written" and pack(source).status == "up to date"
    assert changes(source) == []
    later = drawn(13) | {"4": IMAGES["4"][::-1].copy()}
    writing.remove(source)
    time.sleep(0.01)
    source = writer(later)
    assert {"4 was changed in the source", "12 was added to the source"} <= set(changes(source))
    assert pack(source).decoded == 2
    assert np.array_equal(pipeprep.open("s.h5")[:], list(later.values()))


@pytest.mark.parametrize("writer", WITH_LABELS, ids=lambda writer: writer.__name__)
def test_a_changed_label_is_never_up_to_date(writer, monkeypatch):
    pack(writer(IMAGES))
    monkeypatch.setattr(writing, "label_of", lambda name: 2 if name == "3" else int(name) % 3)
    source = writer(IMAGES)
    (change,) = changes(source)
    assert change.startswith("3 has its")
    assert (pack(source).status, pipeprep.open("s.h5").targets[3]) == ("updated", 2)


def test_resize(writer):
    pipeprep.resize(writing.folder(IMAGES), "expected", size=16, quiet=True)
    source = writer(IMAGES)
    pipeprep.resize(source, "small", size=16, quiet=True)
    ours, expected = (
        {n: b for n, b in bytes_of(p).items() if n[0] != "."} for p in ("small", "expected")
    )
    assert ours == expected and changes(source, "small") == []


def test_like_a_store_of_a_folder(writer):
    train = packed(writing.folder(IMAGES), "train.npy", size=20, fit="pad", mode="gray")
    assert np.array_equal(packed(writer(IMAGES), like="train.npy")[:], train[:])


def test_a_stopped_job_resumes(writer):
    source, calls = writer(drawn(24)), []

    def flipped(image):
        calls.append(1)
        if os.path.exists("stop") and len(calls) > 20:
            raise KeyboardInterrupt
        return image[::-1]

    put("stop", "")
    with pytest.raises(KeyboardInterrupt):
        pack(source, transform=flipped, jobs=1)
    os.remove("stop")
    assert 0 < pack(source, transform=flipped).decoded < 24
    assert np.array_equal(pipeprep.open("s.h5")[:][:, ::-1], list(drawn(24).values()))


@pytest.mark.parametrize("writer", FILES, ids=lambda writer: writer.__name__)
def test_from_a_bucket(writer, tmp_path):
    source, root = writer(IMAGES), f"/{tmp_path.name}"
    fsspec.filesystem("memory").put(source, f"{root}/{source}", recursive=True)
    store = packed(f"memory://{root}/{source}")
    assert list(store.ids) == list(IMAGES) and np.array_equal(store[:], list(IMAGES.values()))
    assert changes(f"memory://{root}/{source}") == []


@pytest.mark.parametrize("writer", [writing.parquet, writing.shards], ids=["in turn", "at offsets"])
def test_on_processes(writer, monkeypatch):
    monkeypatch.setattr(dispatch, "_suits_processes", lambda *_: True)
    assert np.array_equal(packed(writer(IMAGES), jobs=2)[:], list(IMAGES.values()))


@pytest.mark.long
def test_on_a_cluster():
    from tests.packing.cluster.dask_cluster import dask_cluster

    with dask_cluster() as (address, add_workers):
        add_workers(1)
        for writer in WRITERS:
            source, masks = writer(IMAGES, masks=True), writing.masks_option(writer)
            image = {"image": "image"} if writer is writing.hdf5_keys else {}
            options = {"masks": masks, "encoding": "png", "scheduler": address, **image}
            for name in (f"{writer.__name__}.h5", f"{writer.__name__}.tfrec"):
                store = packed(source, name, **options)
                assert np.array_equal(store[:], list(IMAGES.values()))
                assert np.array_equal(store.masks[:], list(map(mask_of, IMAGES.values())))


@pytest.mark.parametrize("writer", [writing.parquet, writing.npy], ids=["in turn", "at offsets"])
def test_a_slow_disk_is_asked_ahead(writer, monkeypatch):
    monkeypatch.setattr("pipeprep.containers.part._BLOCK_BYTES", 2000)
    Path("slow").mkdir()
    source = Path(writer(drawn(40)))
    source = source.rename("slow" / source)
    disk = SlowDisk("slow", monkeypatch)
    assert np.array_equal(packed(source, jobs=1)[:], list(drawn(40).values()))
    assert disk.most_at_once["open"] > 3
