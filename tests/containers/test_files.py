"""What is particular to each kind of file: its tables, its oddities, and what is refused."""

import io
import os
import shutil
import tarfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipeprep
from pipeprep import DataError, StoreError, UsageError
from tests.conftest import ROOT
from tests.containers import writing
from tests.containers.writing import CLASSES, drawn, example, png, write_records, write_shard
from tests.drawing import put
from tests.helpers import cli, flip, packed, python

IMAGES = drawn(6)
PIXELS = np.stack([*IMAGES.values()])
PNGS = list(map(png, PIXELS))


def table(path="t.parquet", **columns):
    pq.write_table(pa.table(columns), put(path, b""), row_group_size=4)
    return path


def test_class_names_and_their_numbers_come_from_the_metadata():
    train = packed(writing.parquet(IMAGES, label=[0, 0, 1, 1, 0, 1], age=[1.5] * 6), "train.h5")
    assert (train.classes, train.targets.tolist()) == (CLASSES, [0, 0, 1, 1, 0, 1])
    assert train.table["age"].tolist() == [1.5] * 6
    ants = packed("data.parquet", "ants.h5", where="label=ant")
    assert (list(ants.ids), ants.targets.tolist()) == (["2", "3", "5"], [1, 1, 1])
    joined = packed(
        "data.parquet", "joined.h5", labels=put("t.csv", "id,site\n5,a\n4,b\n"), subset=True
    )
    assert (joined.classes, joined.targets.tolist()) == (CLASSES, [1, 0])
    relabelled = packed("data.parquet", "new.h5", labels=writing.labels(IMAGES))
    assert relabelled.targets.tolist() == [2, 1, 0, 2, 1, 0]


def test_minus_one_is_no_label():
    packed(writing.parquet(IMAGES), "train.h5")
    test = writing.parquet(IMAGES, label=[-1] * 6, source=["a", "b"] * 3)
    assert packed(test, "test.h5").targets is None
    assert packed(test, "like.h5", like="train.h5").targets is None
    some = writing.parquet(IMAGES, label=[0, 1, -1, 2, 2, 2])
    with pytest.raises(DataError, match="1 row with a blank target"):
        packed(some)
    filled = packed(some, fill_target="unknown")
    assert (filled.classes, filled.targets[2]) == ([*CLASSES, "unknown"], 3)


def test_paths_in_an_unlabelled_split_are_no_class_folders():
    packed(writing.parquet(IMAGES), "train.h5")
    paths = [f"/cache/{'ab'[n % 2]}/{n}.png" for n in range(6)]
    test = writing.parquet(IMAGES, label=[-1] * 6, image_file_path=paths)
    for store in (packed(test, "test.h5"), packed(test, "like.h5", like="train.h5")):
        assert store.targets is None and np.array_equal(store[:], PIXELS)


def test_lists_of_classes_and_two_classes_of_one_name():
    import datasets

    names = datasets.ClassLabel(names=["tench, Tinca tinca", "crane", "B"])
    features = datasets.Features({"image": datasets.Image(), "tags": datasets.Sequence(names)})
    rows = {"image": [{"bytes": one, "path": None} for one in PNGS[:3]], "tags": [[0, 2], [], [1]]}
    datasets.Dataset.from_dict(rows, features).to_parquet("t.parquet")
    made = pq.read_table("t.parquet")
    twice = made.schema.metadata[b"huggingface"].replace(b'"B"', b'"crane"')
    pq.write_table(made.replace_schema_metadata({"huggingface": twice}), "t.parquet")
    store = packed("t.parquet")
    assert store.classes == ["tench, Tinca tinca", "crane (1)", "crane (2)"]
    assert store.targets.tolist() == [[1, 0, 1], [0, 0, 0], [0, 1, 0]]


def test_what_names_the_rows():
    def ids(cells=PNGS[:2], id=None, **columns):
        return list(packed(table(image=cells, **columns), overwrite=True, id=id).ids)

    def with_paths(*paths):
        return [{"bytes": data, "path": path} for data, path in zip(PNGS, paths, strict=False)]

    assert ids(image_id=[b"scan.v1", b"scan.v2"]) == ["scan.v1", "scan.v2"]
    assert pipeprep.verify("s.h5", source="t.parquet").ok
    assert ids(with_paths("b.png", "a.png")) == ["b", "a"]
    assert ids(with_paths("a.png", "a.png")) == ids(image_id=[7, 7]) == ["0", "1"]
    assert ids(id="{p}/{k}", p=["x", "x"], k=[2, 1]) == ["x/2", "x/1"]
    assert pipeprep.verify("s.h5", source="t.parquet").ok
    with pytest.raises(DataError, match="duplicate ids"):
        ids(id="p", p=["x", "x"])


def test_a_tables_ids_are_not_taken_for_row_numbers():
    source = table(image=PNGS[:3], sample=[2, 0, 1])
    labels = put("t.csv", "sample,label\n0,a\n1,b\n2,c\n")
    with pytest.raises(DataError, match="sample"):
        packed(source, labels=labels)
    assert np.array_equal(packed(source, labels=labels, id="sample")[:], PIXELS[[1, 2, 0]])


def test_a_ranking_is_not_taken_for_row_numbers():
    source, labels = table(image=PNGS[:3]), put("t.csv", "rank,label\n2,a\n0,b\n1,c\n")
    with pytest.raises(DataError, match="rank may or may not hold the row numbers"):
        packed(source, labels=labels)
    assert np.array_equal(packed(source, labels=labels, id="rank")[:], PIXELS[[2, 0, 1]])
    numbered = put("n.csv", "id,rank,label\n0,2,a\n1,0,b\n2,1,c\n")
    assert np.array_equal(packed(source, "n.h5", labels=numbered, id="id")[:], PIXELS[:3])


def test_several_columns_of_images_need_a_choice():
    source = table(left=PNGS, right=PNGS[::-1], digest=[b"\xff\0"] * 6)
    done = cli("pack", source, "s.h5")
    assert "left, right" in done.stderr and "--image" in done.stderr and "digest" not in done.stderr
    assert cli("pack", source, "s.h5", "--image", "right").returncode == 0
    assert np.array_equal(pipeprep.open("s.h5")[:], PIXELS[::-1])
    assert pipeprep.verify("s.h5", source=source).ok
    with pytest.raises(UsageError, match="no images called 'top'"):
        packed(source, image="top")
    with pytest.raises(UsageError, match="is for images inside other files"):
        packed(writing.folder(IMAGES), image="left")
    with pytest.raises(DataError, match="no images in"):
        packed(table(label=[1, 2]), "other.h5")


def test_bad_cells_are_bad_images_and_no_path_is_followed():
    secret = str(put("secret.png", PNGS[1]).absolute())
    cells = [{"bytes": PNGS[0]}, {"path": secret}, None, {"bytes": PNGS[3][:99]}]
    with pytest.raises(DataError) as stop:
        packed(source := table(image=cells))
    causes = " ".join(fault.cause for fault in stop.value.faults)
    assert "not followed" in causes and "has no image" in causes and "ends early" in causes
    assert list(packed(source, skip_bad=True).ids) == ["0"]


def test_a_table_that_unpacks_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("pipeprep.model.limits.TABLE_FILE_BYTES", 40_000)
    with pytest.raises(DataError, match="past the limit"):
        packed(table(image=PNGS, caption=["a" * 9000] * 6))


def test_splits_are_not_mixed_unasked():
    table("data/train-0.parquet", image=PNGS[:4])
    table("data/test-0.parquet", image=PNGS[4:])
    with pytest.raises(DataError, match=r"several splits(?s:.*)'data/\*train\*'"):
        packed("data")
    assert np.array_equal(packed("data/*train*")[:], PIXELS[:4])
    assert (
        len(packed("data/*", "all.h5")) == 6 and pipeprep.verify("s.h5", source="data/*train*").ok
    )


def test_partitions_are_columns():
    pd.DataFrame({"image": PNGS, "label": list("bbbaaa")}).to_parquet("t", partition_cols=["label"])
    store = packed("t")
    assert np.array_equal(store[:], PIXELS[[3, 4, 5, 0, 1, 2]]) and store.classes == ["a", "b"]


def test_decode_reads_cells_or_whole_parquet_files():
    def raw(data):
        return np.frombuffer(data, np.uint8).reshape(32, 40, 3)

    def spectrogram(data):
        return pd.read_parquet(io.BytesIO(data)).to_numpy()

    table("raw/0.parquet", pixels=[one.tobytes() for one in PIXELS])
    assert np.array_equal(packed("raw", decode=raw)[:], PIXELS)
    for number in range(2):
        table(f"each/{number}.parquet", a=[0.0, 1.0], b=[1.0, number])
    assert packed("each", "each.h5", decode=spectrogram, mode="gray", dtype="uint8")[1].sum() == 765


@pytest.mark.parametrize("writer", writing.FILES, ids=lambda writer: writer.__name__)
def test_a_file_that_is_cut_stops_with_its_name(writer):
    source = Path(writer(drawn()))
    file = max(source.iterdir()) if source.is_dir() else source
    os.truncate(file, file.stat().st_size // 2)
    with pytest.raises(DataError, match=f"{file.name} is cut or damaged"):
        packed(source, skip_bad=True)


def test_a_file_that_changes_during_the_run_stops():
    def rewriting(image):
        os.utime("data.npy")
        return image

    with pytest.raises(DataError, match="changed during the run"):
        packed(writing.npy(IMAGES), transform=rewriting, skip_bad=True)


def test_byte_strings_in_every_way_that_h5py_keeps_them():
    with h5py.File("keys.h5", "w") as file:
        file["a"], file["b10"], file["b9"] = (
            np.bytes_(PNGS[0]),
            np.void(PNGS[2]),
            np.array([PNGS[1]]),
        )
        file.create_dataset("c.jpg", data=np.frombuffer(PNGS[3], np.uint8), compression="gzip")
    store = packed("keys.h5")
    assert list(store.ids) == ["a", "b9", "b10", "c.jpg"] and np.array_equal(store[:], PIXELS[:4])
    with h5py.File("rows.h5", "w", userblock_size=512) as file:
        cells = file.create_dataset("jpeg", (6,), h5py.vlen_dtype(np.uint8))
        for row, data in enumerate(PNGS):
            cells[row] = np.frombuffer(data, np.uint8)
        file["labels"], file["name"] = np.arange(6, dtype=np.uint8) % 2, list("uvwxyz")
    store = packed("rows.h5", "rows.npy")
    assert np.array_equal(store[:], PIXELS) and list(store.ids) == list("uvwxyz")
    assert store.targets.tolist() == [0, 1] * 3


def test_labels_beside_two_arrays_are_not_guessed():
    with h5py.File("d.h5", "w") as file:
        file["x_train"], file["x_test"], file["y_train"] = PIXELS, PIXELS[::-1], np.arange(6) % 2
    with pytest.raises(UsageError, match="x_test, x_train"):
        packed("d.h5")
    assert packed("d.h5", image="x_test").targets is None
    assert packed("d.h5", "t.h5", image="/x_train", target="y_train").targets.tolist() == [0, 1] * 3


@pytest.mark.parametrize("way", ["link", "soft link", "virtual", "external"])
def test_hdf5_reads_no_other_file(way):
    other = writing.hdf5_array(IMAGES)
    PIXELS.tofile("raw.bin")
    with h5py.File("d.h5", "w") as file:
        if way == "virtual":
            layout = h5py.VirtualLayout(PIXELS.shape, np.uint8)
            layout[:] = h5py.VirtualSource(other, "image", PIXELS.shape)
            file.create_virtual_dataset("x", layout)
        elif way == "external":
            file.create_dataset("x", PIXELS.shape, np.uint8, external=[("raw.bin", 0, PIXELS.size)])
        else:
            file["x"] = h5py.ExternalLink(other, "image") if way == "link" else h5py.SoftLink("/y")
    with pytest.raises(DataError, match="does not open"):
        packed("d.h5")


def test_arrays_past_the_limits_or_never_written_are_refused_at_once(monkeypatch):
    monkeypatch.setattr("pipeprep.model.limits.IMAGE_FILE_BYTES", 9999)
    with h5py.File("d.h5", "w") as file:
        file.create_dataset("many", (10**12, 8, 8), np.uint8, chunks=(1, 8, 8))[0] = 1
        file.create_dataset("large", (1, 100, 100), np.uint8, chunks=(1, 8, 8))[:] = 1
        file.create_dataset("empty", (4, 8, 8), np.uint8)
    for name, cause in {"many": "limit", "large": "limit", "empty": "never written"}.items():
        with pytest.raises(DataError, match=cause):
            packed("d.h5", image=name, size=8)


@pytest.mark.parametrize(
    "shape", [(6, 3, 32, 32), (32, 32, 3), (6, 1, 99, 99), (6, 784), (6, 2, 8, 8, 3)]
)
def test_axes_with_two_readings_stop(shape):
    np.save("a.npy", np.zeros(shape, np.uint8))
    with pytest.raises(DataError, match=r"not plainly \(N, H, W\)"):
        packed("a.npy", bands="all")


def test_npy_in_other_orders_and_no_pickles():
    np.save("columns.npy", np.asfortranarray(PIXELS))
    assert np.array_equal(packed("columns.npy")[:], PIXELS)
    np.save("big.npy", (PIXELS[..., 0] * 257.0).astype(">u2"))
    assert np.array_equal(
        packed("big.npy", "big.h5", mode="gray")[:][..., 0] // 257, PIXELS[..., 0]
    )

    class Trap:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    np.save("objects.npy", np.array([Trap()]))
    with pytest.raises(DataError, match="pickled"):
        packed("objects.npy")
    assert not os.path.exists("ran")


@pytest.mark.parametrize("compression", ["", "ZLIB"])
def test_features_are_columns(compression):
    rows = [
        example(
            **{"image/encoded": data},
            image_name=f"é{n}.png".encode(),
            target=[0, 2][: 1 + n % 2],
            age=0.1,
            size=-n,
            blank=[],
        )
        for n, data in enumerate(PNGS)
    ]
    store = packed(write_records("train-00000-of-00001", rows, compression))
    assert np.array_equal(store[:], PIXELS) and store.ids[5] == "é5.png"
    assert store.targets[:2].tolist() == [[1, 0, 0], [1, 0, 1]]
    assert (store.table["age"][0], store.table["size"][5]) == (0.1, -5)


def test_a_flipped_bit_in_a_record_stops_and_tensorflow_is_not_loaded():
    source = writing.tfrecords(drawn())
    python(
        "import sys, pipeprep; pipeprep.pack('records', 's.h5'); assert 'tensorflow' not in sys.modules"
    )
    flip("records/ld01-5.tfrec", os.path.getsize("records/ld01-5.tfrec") - 9)
    with pytest.raises(DataError, match=r"ld01-5.tfrec .*record 5 fails its checksum"):
        packed(source)


def test_the_kaggle_shard(real):
    import tensorflow as tf

    (record,) = tf.data.TFRecordDataset(str(real / "tfrecords/ld_test00-1.tfrec"))
    features = tf.train.Example.FromString(record.numpy()).features.feature
    put("folder/a.jpg", features["image"].bytes_list.value[0])
    store = packed(real / "tfrecords/ld_test00-1.tfrec", size=64)
    assert list(store.ids) == ["2216849948.jpg"]
    assert np.array_equal(store[:], packed("folder", "folder.h5", size=64)[:])


def test_only_cls_is_a_webdatasets_target_unasked():
    def samples(**more):
        for n, data in enumerate(PNGS):
            yield {
                "__key__": f"k{n}",
                ("png", "jpg")[n % 2]: data,
                "txt": "ab"[n % 2],
                "json": {"label": n // 3},
                **more,
            }

    store = packed(write_shard("a.tar", samples()))
    assert np.array_equal(store[:], PIXELS) and store.targets is None
    assert list(store.table["txt"]) == ["a", "b"] * 3
    assert packed("a.tar", "b.h5", target="label").targets.tolist() == [0, 0, 0, 1, 1, 1]
    assert packed(write_shard("c.tar", samples(cls=4)), "c.h5").targets.tolist() == [4] * 6


def test_long_keys_and_a_damaged_header():
    keys = ["a", "é" * 80, "b/" * 70 + "c"]
    write_shard("a.tar", [{"__key__": k, "png": PNGS[n], "cls": n} for n, k in enumerate(keys)])
    store = packed("a.tar")
    assert list(store.ids) == keys and np.array_equal(store[:], PIXELS[:3])
    flip(shard := f"{writing.shards(drawn())}/000001.tar", 1024)
    with pytest.raises(DataError, match=f"{shard} is cut or damaged"):
        packed("shards", "b.h5")


def test_keys_that_repeat_lose_no_image():
    for shard in range(2):
        write_shard(
            f"s/{shard}.tar",
            [{"__key__": "a", "png": PNGS[3 * shard + n], "cls": n} for n in range(3)],
        )
    store = packed("s")
    assert np.array_equal(store[:], PIXELS) and store.targets.tolist() == [0, 1, 2] * 2


def test_a_tar_of_class_folders_with_notes_is_still_that():
    for n, data in enumerate(PNGS):
        put(f"in/{('cat', 'dog')[n % 2]}/{n}.png", data)
        put(f"in/{('cat', 'dog')[n % 2]}/{n}.txt", "0 .5 .5 .1 .1")
    with tarfile.open("a.tar", "w") as archive:
        archive.add("in", "")
    assert packed("a.tar").classes == ["cat", "dog"]


def test_a_damaged_store_is_never_another_tools_file(path):
    packed(writing.folder(IMAGES), path, **({"shards": 2} if path.suffix == ".tfrec" else {}))
    if path.is_dir():
        with pytest.raises(StoreError, match="shard of a pipeprep store"):
            packed(shutil.copytree(path, "renamed"))
        (path / "manifest.json").unlink()
        shutil.rmtree(path / "index")
    else:
        with path.open("r+b") as file:
            file.seek(100)
            file.write(b" " * 400)
    with pytest.raises(StoreError):
        packed(path, "again.h5")


def test_a_store_that_h5py_copied_is_not_taken_for_an_array():
    packed(writing.folder(IMAGES))
    with h5py.File("s.h5") as ours, h5py.File("copy.h5", "w") as copy:
        for name in ours:
            ours.copy(name, copy)
    with pytest.raises(StoreError, match="is a pipeprep store"):
        packed("copy.h5", "again.h5")


@pytest.mark.parametrize(
    "name", "1/raw.h5 1/raw.npy 1/png.tfrec 2/masks.h5 2/masks.npy 2/masks.tfrec".split()
)
def test_stores_of_both_versions_are_still_stores(name):
    old = pipeprep.open(ROOT / f"tests/stores/version_{name}")
    new = packed(old.path)
    assert list(new.ids) == list(old.ids) and new.recipe.size == old.recipe.size


@pytest.mark.parametrize("writer", [writing.parquet_folder, writing.tfrecords, writing.shards])
def test_loose_images_do_not_hide_parts(writer):
    source = writer(drawn())
    put(f"{source}/banner.png", PNGS[0])
    with pytest.raises(DataError, match=r"several kinds(?s:.*)banner.png") as stop:
        packed(source)
    parts = stop.value.advice.split("'")[1]
    assert np.array_equal(packed(parts)[:], list(drawn().values()))
    assert len(packed(source, "named.h5", image="image")) == 12
    assert list(packed(source, "loose.h5", pattern="*").ids) == ["banner"]
    assert pipeprep.verify("named.h5", "loose.h5", source=source).ok
    for part in Path(source).glob("*.[pt][af]r*"):
        os.truncate(part, 9000)
    with pytest.raises(DataError, match="several kinds"):
        packed(source, "cut.h5")


def test_images_still_pack_beside_their_labels_their_archive_and_a_store():
    for n, data in enumerate(PNGS):
        put(f"in/{('cat', 'dog')[n % 2]}/{n}.png", data)
    shutil.move(shutil.make_archive("all", "gztar", base_dir="in"), "in")
    table("in/train.parquet", id=list(IMAGES), age=range(6))
    put("in/cut.parquet", b"PAR1")
    np.save("in/cat/features.npy", PIXELS[0])
    packed("in", "in/first.tfrec")
    assert packed("in").targets.tolist() == [0, 0, 0, 1, 1, 1]
    assert packed("in", "all.h5", pattern="{label}/*").classes == ["cat", "dog"]


def test_parts_of_two_kinds_or_two_versions_are_not_mixed():
    table(f"{writing.shards(drawn())}/train.parquet", url=["a"])
    assert len(packed("shards")) == 12
    table("shards/more.parquet", image=PNGS)
    with pytest.raises(DataError, match="several kinds"):
        packed("shards")
    table("hub/full/Train-0.parquet", image=PNGS)
    table("hub/cropped/Train-0.parquet", image=PNGS[:2])
    with pytest.raises(DataError, match=r"'hub/full/\*train\*'"):
        packed("hub")
    assert np.array_equal(packed("hub/full/*train*", "full.h5")[:], PIXELS)


def test_rows_that_a_pattern_left_out_are_no_additions():
    source = table(image=PNGS[:3], id=["a_0", "b_1", "a_2"], label=[0, 1, 2])
    assert packed(source, pattern="a_{n}").table["label"].tolist() == [0, 2]
    assert pipeprep.verify("s.h5", source=source).ok


def test_npy_members_are_arrays():
    samples = [{"__key__": str(n), "npy": one, "cls": n} for n, one in enumerate(PIXELS)]
    assert np.array_equal(packed(write_shard("a.tar", samples))[:], PIXELS)
    for member, cause in {
        PIXELS[0].T.copy: "channels first",
        lambda: np.array([{}]): "pickle",
    }.items():
        with pytest.raises(DataError, match=cause):
            packed(write_shard("b.tar", [samples[0] | {"npy": member()}]), "b.h5")


@pytest.mark.parametrize("notes", [{"json": {"rle": "a" * 20_000}}, {"txt": b"caf\xe9"}])
def test_a_tars_annotations_that_fit_no_table_are_left_alone(notes, monkeypatch):
    monkeypatch.setattr("pipeprep.model.limits.TABLE_FILE_BYTES", 40_000)
    samples = [{"__key__": str(n), "png": data, **notes} for n, data in enumerate(PNGS)]
    store = packed(write_shard("a.tar", samples))
    assert np.array_equal(store[:], PIXELS) and not list(store.table)
    if "json" in notes:
        write_shard("s/0.tar", [one | {"cls": n} for n, one in enumerate(samples)])
        store = packed("s", "b.h5")
        assert list(store.table) == ["id", "cls"] and store.targets.tolist() == [*range(6)]


def test_hdf5_with_gaps_or_zeros_gives_no_black_image_and_does_not_hang():
    with h5py.File("d.h5", "w") as file:
        file.create_dataset("x", PIXELS.shape, np.uint8, chunks=(1, 32, 40, 3))[:5] = PIXELS[:5]
    with pytest.raises(DataError, match="never written in full"):
        packed("d.h5")
    with h5py.File("v.h5", "w") as file:
        cells = file.create_dataset("x", (6,), h5py.vlen_dtype(np.uint8))
        cells[:] = [np.frombuffer(data, np.uint8) for data in PNGS]
    whole = Path("v.h5").read_bytes()
    put("v.h5", whole[: whole.rindex(b"GCOL") + 16].ljust(len(whole), b"\0"))
    assert "heap of strings is damaged" in cli("pack", "v.h5", "s.h5").stderr


def test_reading_parquet_leaves_the_environment_alone(monkeypatch):
    monkeypatch.delenv("ARROW_DEFAULT_MEMORY_POOL", raising=False)
    table(image=PNGS)
    python(
        "import os, pipeprep; pipeprep.pack('t.parquet', 's.h5'); import pyarrow\n"
        "assert 'ARROW_DEFAULT_MEMORY_POOL' not in os.environ\n"
        "assert pyarrow.default_memory_pool().backend_name == 'system'"
    )
