"""Each format's own library is the oracle."""

import csv
import io
import json
import re
from pathlib import Path

import h5py
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

import pipeprep
from tests.conftest import LAYOUTS
from tests.drawing import number_in, put
from tests.helpers import packed, psnr


def decoded(payload):
    return np.asarray(Image.open(io.BytesIO(payload)))


def by_h5py(path):
    with h5py.File(path) as file:
        images = file["images"][:]
        if "offsets" in file:
            images = [decoded(part.tobytes()) for part in np.split(images, file["offsets"][1:-1])]
        columns = {name: data[:] for name, data in file["labels"].items()}
        return images, file["ids"].asstr()[:].tolist(), file["targets"][:].tolist(), columns


def by_numpy(path):
    with open(path, "rb") as file:
        _, table, manifest = (np.load(file) for _ in range(3))
    assert json.loads(manifest.item())["count"] == len(table)
    return np.load(path, mmap_mode="r"), table["id"].tolist(), table["target"].tolist(), table


def by_tensorflow(path):
    manifest = json.loads((path / "manifest.json").read_text())
    kinds = {"image": tf.string, "image_name": tf.string, "target": tf.int64}
    features = {name: tf.io.FixedLenFeature([], kind) for name, kind in kinds.items()}
    features["age"] = tf.io.FixedLenFeature([], tf.float32, default_value=0)
    records = tf.data.TFRecordDataset(sorted(map(str, path.glob("*.tfrec*"))))
    rows = list(records.map(lambda r: tf.io.parse_single_example(r, features)).as_numpy_iterator())
    if manifest["steps"][-1]["encoding"] == "raw":
        images = [np.frombuffer(row["image"], np.uint8).reshape(manifest["shape"]) for row in rows]
    else:
        images = [tf.io.decode_image(row["image"]).numpy() for row in rows]
    ids = [row["image_name"].decode() for row in rows]
    return images, ids, [row["target"] for row in rows], {"age": [row["age"] for row in rows]}


def natively(path):
    return {".h5": by_h5py, ".npy": by_numpy, ".tfrec": by_tensorflow}[path.suffix](path)


@pytest.mark.parametrize(("suffix", "encoding"), LAYOUTS)
def test_each_image_is_beside_its_own_label(dataset, suffix, encoding):
    path = Path(f"s.{suffix}")
    packed(
        dataset.images,
        path,
        encoding=encoding,
        **dataset.options,
        **{"shards": 5} if suffix == "tfrec" else {},
    )
    images, ids, targets, columns = natively(path)
    assert list(map(number_in, images)) == dataset.numbers
    assert ids == dataset.ids and targets == dataset.targets
    np.testing.assert_array_equal(
        columns["age"], [n + 0.5 if n % 4 else np.nan for n in dataset.numbers]
    )


@pytest.mark.parametrize(
    ("photos", "tables", "id_column", "target"),
    [
        ("cassava", "cassava/*.csv", "image_id", "label"),
        ("isic_1024", "isic_archive/*.csv", "isic_id", "diagnosis_1"),
    ],
)
def test_real_photos_with_their_tables(real, path, photos, tables, id_column, target):
    tables, folder = sorted((real / "labels").glob(tables)), real / "photos" / photos
    truth = {
        r[id_column]: r[target]
        for t in tables
        for r in csv.DictReader(t.read_text("utf-8").splitlines())
    }
    store = packed(folder, path, size=96, labels=tables, target=target, subset=True)
    images, ids, targets, _ = natively(path)
    assert len(ids) == len(list(folder.iterdir()))
    for image, name, number in zip(images, ids, targets, strict=True):
        assert store.classes[number] == truth[name]
        assert (
            psnr(image, ImageOps.fit(Image.open(folder / Path(name).with_suffix(".jpg")), (96, 96)))
            > 25
        )
    assert pipeprep.verify(path, source=folder, labels=tables).ok


def test_shards_follow_kaggle_and_dali_and_do_not_mix_folds(dataset):
    packed(dataset.images, "train_16.tfrec", folds=2, shards=4, **dataset.options)
    shards = sorted(Path("train_16.tfrec").glob("*.tfrec*"))
    assert [shard.name for shard in shards] == [f"train_16_0{k}-3.tfrec" for k in range(4)]
    for number, shard in enumerate(shards):
        records = list(tf.data.TFRecordDataset(str(shard)).as_numpy_iterator())
        assert len(records) == int(re.search(r"-([0-9]*)\.", str(shard))[1])
        features = [tf.train.Example.FromString(record).features.feature for record in records]
        assert {feature["fold"].int64_list.value[0] for feature in features} == {number // 2}
        index = np.loadtxt(shard.parent / "index" / f"{shard.stem}.idx", int)
        assert [
            shard.read_bytes()[start + 12 : start + size - 4] for start, size in index
        ] == records
    with pytest.raises(pipeprep.UsageError, match="multiple"):
        packed(dataset.images, "other.tfrec", folds=2, shards=3, **dataset.options)


def test_awkward_column_names_lose_nothing(path):
    put("in/a.jpg", 1)
    put("t.csv", "image,target,kind,mm/px,größe,画像,id,.\na,x,-7,0.5,1,2,3,4\n")
    store = packed("in", path, size=8, labels="t.csv", target="kind")
    assert [values[0] for values in store.table.values()] == ["a", "x", -7, 0.5, 1, 2, 3, 4]
    images, ids, targets, _ = natively(path)
    assert (number_in(images[0]), ids, targets) == (1, ["a"], [-7])


def test_a_store_of_one_byte(path):
    put("in/k/a.png", Image.new("L", (1, 1), 9))
    packed("in", path, mode="gray", encoding="raw")
    assert np.asarray(natively(path)[0]).tolist() == [[[[9]]]]


def test_opening_for_writing_with_h5py_does_no_harm(dataset):
    packed(dataset.images, **dataset.options)
    h5py.File("s.h5", "r+").close()
    assert pipeprep.verify("s.h5").ok


def test_large_integers_with_blanks_are_not_rounded():
    put("in/a.jpg", 1)
    put("in/b.jpg", 2)
    packed("in", "s.tfrec", size=8, labels=put("t.csv", "id,label,patient\na,0,123456789\nb,1,\n"))
    records = tf.data.TFRecordDataset("s.tfrec/s00-2.tfrec").as_numpy_iterator()
    features = [tf.train.Example.FromString(record).features.feature for record in records]
    assert [feature["patient"].bytes_list.value[0] for feature in features] == [b"123456789", b""]
