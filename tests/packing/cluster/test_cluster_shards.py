"""A cluster's workers write TFRecord shards themselves, and the bytes are a local build's."""

import errno
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from distributed import Client
from PIL import Image

import pipeprep
from pipeprep.packing.output.draft import DraftWriter
from pipeprep.store.formats.tfrecord import TFRecord
from tests.drawing import encoded, photo, put
from tests.helpers import bytes_of, damage_row
from tests.packing.cluster.dask_cluster import dask_cluster

COUNT = 60
TABLE = {"labels": "labels.csv", "target": "label", "size": 24}


@pytest.fixture(scope="module")
def address():
    with dask_cluster() as (address, add_workers):
        add_workers(2, cwd=Path.home(), umask=-1 if sys.platform == "win32" else 0)
        yield address


@pytest.fixture(autouse=True)
def images():
    for number in range(COUNT):
        put(f"in/{number}.jpg", encoded(photo(40 + number % 3 * 8, 48, number)))
    write_table(COUNT)


def write_table(count, classes=3):
    lines = (f"{n},{n % classes},tag{n % 4} tag{n % 5 + 4},{n / 7}\n" for n in range(count))
    put("labels.csv", "id,label,tags,age\n" + "".join(lines))


@pytest.fixture
def on_cluster(address, monkeypatch):
    """Packs there, and fails if this process writes any row."""

    def pack(source, store, **options):
        with monkeypatch.context() as patch:
            patch.delattr(DraftWriter, "append")
            return pipeprep.pack(source, store, scheduler=address, **options)

    return pack


@pytest.fixture
def both(on_cluster):
    """Packs here and on the cluster, compares the two, and returns the cluster's summary."""

    def pack(source="in", store="s.tfrec", **options):
        local = pipeprep.pack(source, f"local/{store}", **options).outputs[0]
        ours = on_cluster(source, f"out/{store}", **options).outputs[0]
        assert bytes_of("out") == bytes_of("local")
        assert sorted(os.listdir("out")) == sorted(os.listdir("local"))
        assert (ours.status, ours.decoded) == (local.status, local.decoded)
        return ours

    return pack


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shards": 12},
        {"shards": 100},
        {"shards": 3, "encoding": "raw", "shuffle": True},
        {"shards": 12, "fit": "shorter", "encoding": "png"},
        {"shards": 2, "target": "tags", "target_type": "multi-label"},
        {"shards": 12, "size": [16, 32], "store": "s{size}.tfrec"},
    ],
    ids=str,
)
def test_the_bytes_are_a_local_builds(both, options):
    assert both(**TABLE | options).decoded == COUNT
    assert both(**TABLE | options).status == "up to date"


def test_a_size_that_is_added_later(both):
    both(store="s{size}.tfrec", **TABLE | {"size": [16], "shards": 5})
    both(store="s{size}.tfrec", **TABLE | {"size": [16, 32], "shards": 5})


def test_duplicates_found_late_move_between_folds(both):
    for number in range(0, 20, 2):
        shutil.copy(f"in/{number}.jpg", f"in/{number + 1}.jpg")
        Image.open(f"in/{number + 20}.jpg").save(f"in/{number + 21}.jpg", quality=90)
    both(**TABLE, folds=3, shards=6)
    store = pipeprep.open("out/s.tfrec")
    folds = store.to_pandas()["fold"].tolist()
    assert folds[0:40:2] == folds[1:40:2]


def test_images_with_no_mask_or_several(both):
    for number in range(COUNT):
        for organ in range(number % 3):
            put(f"masks/{organ}/{number}.png", Image.new("1", (40 + number % 3 * 8, 48), 1))
    both(size=24, masks="masks", mask_pattern="{class}/{id}", assume_empty=True, shards=4)
    planes = pipeprep.open("out/s.tfrec").masks[:3].all(axis=(1, 2))
    assert planes.tolist() == [[False, False], [True, False], [True, True]]


def test_masks_and_the_folds_that_they_stratify(both):
    for number in range(COUNT):
        mask = np.zeros((48, 40 + number % 3 * 8), np.uint8)
        mask[:10] = number % 4
        put(f"masks/{number}.png", Image.fromarray(mask))
    os.remove("masks/7.png")
    both(size=24, masks="masks", folds=2, shards=8, skip_bad=True)
    assert [mask.max() for mask in pipeprep.open("out/s.tfrec").masks[:4]] == [0, 1, 2, 3]


def test_bad_images_stop_the_run_or_are_skipped(both, on_cluster):
    for number in [*range(5, 10), 33]:  # The first five are a whole shard.
        put(f"in/{number}.jpg", b"")
    with pytest.raises(pipeprep.DataError, match=r"(?s)6 of 60 images.*in/33\.jpg"):
        on_cluster("in", "kept.tfrec", **TABLE, shards=12)
    assert len(both(**TABLE, shards=12, skip_bad=True).skipped) == 6
    assert both(**TABLE, shards=12, skip_bad=True).status == "up to date"
    assert on_cluster("in", "kept.tfrec", **TABLE, shards=12, skip_bad=True).outputs[0].decoded == 0
    assert pipeprep.open("kept.tfrec").ids.tolist() == pipeprep.open("out/s.tfrec").ids.tolist()


def test_images_of_several_sizes_need_a_size(on_cluster):
    with pytest.raises(pipeprep.DataError, match=r"not all of one size: in/1\.jpg"):
        on_cluster("in", "s.tfrec")


def test_updates_and_repairs_decode_only_what_they_must(both):
    options = TABLE | {"shards": 6, "folds": 2}
    both(**options)
    put("in/3.jpg", encoded(photo(48, 48, 99)))
    put(f"in/{COUNT}.jpg", encoded(photo(48, 48, 98)))
    write_table(COUNT + 1)
    assert both(**options).decoded == 2
    put("labels.csv", Path("labels.csv").read_text().replace("tag1", "other"))
    assert both(**options).decoded == 0
    for folder in ("local", "out"):
        damage_row(f"{folder}/s.tfrec", 30)
    repaired = both(**options)
    assert (repaired.status, repaired.decoded) == ("repaired", 1)


@pytest.mark.parametrize("begun_on_cluster", [True, False])
@pytest.mark.parametrize("folds", [None, 3])
def test_either_kind_of_build_finishes_the_other(on_cluster, begun_on_cluster, folds):
    options = TABLE | {"shards": 12, "folds": folds}
    pipeprep.pack("in", "local/s.tfrec", **options)
    first, second = (on_cluster, pipeprep.pack) if begun_on_cluster else (pipeprep.pack, on_cluster)
    good = Path("in/31.jpg").read_bytes()
    put("in/31.jpg", b"")
    with pytest.raises(pipeprep.DataError):
        first("in", "out/s.tfrec", **options)
    put("in/31.jpg", good)
    assert second("in", "out/s.tfrec", **options).outputs[0].decoded == 1
    assert bytes_of("out") == bytes_of("local")


def test_a_resized_folder_is_held_to_its_record(both, address, capsys):
    pipeprep.resize("in", "small", size=32)
    shutil.copy("small/1.jpg", "small/2.jpg")
    (fault,) = both("small", size=16, shards=4, skip_bad=True).skipped
    assert fault.name == "2" and "changed since" in fault.cause
    assert pipeprep.open("out/s.tfrec").source_sizes[1].tolist() == [48, 48]
    os.rename("small/2.jpg", "small/moved.jpg")
    pipeprep.pack("small", "moved.tfrec", size=16, scheduler=address)
    assert "pass through this process" in capsys.readouterr().err
    assert len(pipeprep.open("moved.tfrec")) == COUNT


def test_archives(both, address):
    both(shutil.make_archive("zipped", "zip", "in"), **TABLE, shards=4)
    archive = shutil.make_archive("compressed", "gztar", "in")
    pipeprep.pack(archive, "tar/s.tfrec", scheduler=address, **TABLE, shards=4)
    assert bytes_of("tar") == bytes_of("local")


def test_one_shard_is_shared_out_and_progress_is_shown(on_cluster, address, monkeypatch):
    shown = []

    class Bar:
        def __init__(self, desc, **settings):
            self.update = lambda count: shown.append((desc, count))

        def __enter__(self):
            return self

        def __exit__(self, *error):
            pass

    def tasks_run(client):
        return client.run(lambda dask_worker: dask_worker.state.executed_count)

    monkeypatch.setitem(sys.modules, "ipykernel", sys)  # A notebook, so there is a bar.
    monkeypatch.setattr("tqdm.tqdm", Bar)
    with Client(address) as client:
        before = tasks_run(client)
        on_cluster("in", "s.tfrec", **TABLE, shards=1)
        assert all(count > before[worker] for worker, count in tasks_run(client).items())
    steps = [count for activity, count in shown if activity == "resizing"]
    assert sum(steps) == COUNT and len(steps) > 1


@pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX modes")
def test_modes_are_the_users_and_not_the_workers(both):
    def modes(folder):
        return {path.relative_to(folder): path.stat().st_mode for path in Path(folder).rglob("*")}

    both(**TABLE, shards=12)
    assert modes("out") == modes("local")
    for shard in Path().glob("*/s.tfrec/*.tfrec"):
        shard.chmod(0o440)
    put("in/3.jpg", encoded(photo(48, 48, 99)))
    both(**TABLE, shards=12)
    assert modes("out") == modes("local")


@pytest.mark.parametrize("resumed_there", [True, False])
def test_a_run_that_fails_after_its_shards_have_moved(on_cluster, monkeypatch, resumed_there):
    """The signatures stay behind in the pieces, and stored JPEGs would give other ones."""

    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left")

    options = TABLE | {"shards": 60, "folds": 2}
    pipeprep.pack("in", "local/s.tfrec", **options)
    with monkeypatch.context() as patch, pytest.raises(pipeprep.StoreError, match="No space"):
        patch.setattr(TFRecord, "commit", full)
        on_cluster("in", "out/s.tfrec", **options)
    resume = on_cluster if resumed_there else pipeprep.pack
    assert resume("in", "out/s.tfrec", **options).outputs[0].decoded == 0
    assert bytes_of("out") == bytes_of("local") and os.listdir("out") == ["s.tfrec"]
