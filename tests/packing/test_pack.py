import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pipeprep
from tests.drawing import draw_dataset, encoded, noise, number_in, photo, put
from tests.helpers import bytes_of, packed


def payload_of(store, row=0):
    place = store.stored.contents.rows[row]
    return store.stored.parts[place["part"]].read_bytes()[place["offset"] :][: place["length"]]


def test_bytes_depend_on_neither_jobs_place_nor_time(path):
    data = draw_dataset(Path("first"), 150)
    shutil.copytree("first", "second")
    pipeprep.pack(data.images, "first" / path, size=16, labels=data.labels, jobs=1)
    time.sleep(1)
    pipeprep.pack(
        Path("second/images").absolute(), path, size=16, labels="second/labels.csv", jobs=5
    )
    assert bytes_of(path) == bytes_of("first" / path)
    assert list(map(number_in, pipeprep.open(path))) == data.numbers


def test_many_small_images_go_to_processes_and_come_out_the_same():
    Path("in").mkdir()
    files = [encoded(photo(16, 16, seed)) for seed in range(7)]
    for number in range(20_000):
        Path(f"in/{number}.jpg").write_bytes(files[number % 7] if number != 9 else b"")
    for jobs in (1, 2):
        pipeprep.pack("in", f"{jobs}.npy", size=4, jobs=jobs, skip_bad=True)
    assert bytes_of("1.npy") == bytes_of("2.npy")


def test_shuffle_is_seeded_and_keeps_labels(dataset, path):
    store = packed(dataset.images, path, shuffle=True, **dataset.options)
    assert store.ids.tolist() != dataset.ids
    assert [f"im{number_in(image)}" for image in store] == store.ids.tolist()
    assert [number_in(image) % 3 for image in store] == store.targets.tolist()
    same, other = (
        packed(dataset.images, f"{s}.h5", shuffle=True, seed=s, **dataset.options) for s in (0, 1)
    )
    assert same.ids.tolist() == store.ids.tolist() != other.ids.tolist()


def test_bad_images_are_all_named_and_nothing_is_published(dataset, path):
    good = Path("images/im5.jpg").read_bytes()
    put("images/im5.jpg", good[:300])
    put("images/im8.jpg", b"")
    with pytest.raises(pipeprep.DataError, match="2 of 12") as raised:
        packed(dataset.images, path, **dataset.options)
    assert sorted(fault.name for fault in raised.value.faults) == [
        "images/im5.jpg",
        "images/im8.jpg",
    ]
    assert not path.exists()
    (output,) = pipeprep.pack(dataset.images, path, skip_bad=True, **dataset.options).outputs
    assert output.decoded == 0 and sorted(fault.name for fault in output.skipped) == ["im5", "im8"]
    store, kept = pipeprep.open(path), [n for n in dataset.numbers if n not in (5, 8)]
    assert list(map(number_in, store)) == kept and store.targets.tolist() == [n % 3 for n in kept]
    pipeprep.pack(dataset.images, "fresh" / path, skip_bad=True, **dataset.options)
    assert bytes_of(path) == bytes_of("fresh" / path)
    assert (
        pipeprep.pack(dataset.images, path, skip_bad=True, **dataset.options).outputs[0].status
        == "up to date"
    )


def test_replacing_a_bad_image_decodes_only_that_one(dataset, path):
    pipeprep.pack(dataset.images, "clean" / path, **dataset.options)
    good = Path("images/im5.jpg").read_bytes()
    put("images/im5.jpg", b"")
    with pytest.raises(pipeprep.DataError):
        packed(dataset.images, path, **dataset.options)
    put("images/im5.jpg", good)
    assert pipeprep.pack(dataset.images, path, **dataset.options).outputs[0].decoded == 1
    assert bytes_of(path) == bytes_of("clean" / path)


def test_a_shard_of_only_bad_images_is_left_out(dataset):
    put(f"images/{dataset.ids[3]}.jpg", b"")
    store = packed(dataset.images, "s.tfrec", shards=12, skip_bad=True, **dataset.options)
    assert len(store[:]) == len(list(Path("s.tfrec").glob("*.tfrec"))) == 11
    assert pipeprep.verify("s.tfrec").ok


def test_without_a_size_images_must_agree():
    put("in/a.jpg", photo(20, 10))
    assert packed("in").shape == (1, 10, 20, 3)
    put("in/b.jpg", photo(10, 20))
    with pytest.raises(pipeprep.DataError, match="size="):
        packed("in", skip_bad=True)


@pytest.mark.parametrize("suffix", ["h5", "tfrec"])
def test_a_jpeg_that_fits_is_not_encoded_again(suffix):
    data = encoded(noise(32, 32), quality=90)
    put("in/a.jpg", data)
    assert payload_of(packed("in", f"a.{suffix}", size=32, encoding="jpeg")) == data
    assert len(payload_of(packed("in", f"b.{suffix}", encoding="jpeg", quality=40))) < len(data)
    pipeprep.resize("in", "small", size=16, quality=70)
    assert (
        payload_of(packed("small", f"c.{suffix}", encoding="jpeg"))
        == Path("small/a.jpg").read_bytes()
    )


def test_a_jpeg_that_only_seems_to_fit_is_not_copied():
    exif = Image.Exif()
    exif[274] = 3
    put("in/turned.jpg", encoded(photo(32, 32), exif=exif))
    put("in/gray.jpg", photo(32, 32).convert("L"))
    put("in/padded.jpg", encoded(photo(32, 32))[:-2] + bytes(99) + b"\xff\xd9")
    put("in/cut.jpg", encoded(noise(32, 32))[:900])
    (output,) = pipeprep.pack("in", "s.tfrec", size=32, skip_bad=True).outputs
    assert output.conversions == {"turned upright by EXIF": 1} and len(output.skipped) == 1
    assert pipeprep.open("s.tfrec")[:].shape == (3, 32, 32, 3)


def test_the_recipe_travels_from_resize_to_like_and_prepare(path):
    put("in/a.jpg", noise())
    pipeprep.resize("in", "small", size=24, fit="pad", mode="gray", quality=60)
    train = packed("small", path)
    assert train.shape == (1, 24, 24, 1)
    assert np.array_equal(train.prepare("in/a.jpg"), train[0])
    assert np.array_equal(train.prepare(Path("in/a.jpg").read_bytes()), train[0])
    assert np.array_equal(packed("in", "from_originals" / path, like=path)[0], train[0])
    pipeprep.resize("in", "again", like=path)
    assert np.array_equal(packed("again", "from_resized" / path, like=path)[0], train[0])


def test_a_resized_file_that_changed_is_a_fault(dataset):
    pipeprep.resize(dataset.images, "small", size=8)
    shutil.copy("small/im1.jpg", "small/im2.jpg")
    with pytest.raises(pipeprep.DataError, match=r"im2.jpg  changed since"):
        packed("small")


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("s.zarr", {}, ".h5"),
        ("s.npy", {"encoding": "jpeg"}, "raw"),
        ("s.h5", {"encoding": "jpeg", "mode": "rgba"}, "png"),
        ("s.npy", {"fit": "shorter", "size": 8}, "differ in shape"),
        ("s.h5", {"fit": "squash"}, "crop"),
        ("s.h5", {"size": [8, 16]}, "{size}"),
        ("s.h5", {"size": 0}, "size="),
        ("s.h5", {"size": "big"}, "size="),
        ("s.h5", {"size": 10**5}, "size="),
        ("s.h5", {"quality": 101}, "quality="),
        ("s.h5", {"shards": 2}, "TFRecord"),
        ("s.h5", {"group": "patient"}, "folds="),
        ("s.h5", {"target": "nothing"}, "patient"),
        ("s.h5", {"labels": "none.csv"}, "does not exist"),
        ("s.h5", {"sise": 8}, "`size`"),
        ("s3://bucket/s.h5", {}, "local"),
    ],
)
def test_wrong_usage_says_what_is_right(dataset, name, options, words):
    with pytest.raises(pipeprep.UsageError) as raised:
        pipeprep.pack(dataset.images, name, **dataset.options | options)
    assert words in str(raised.value)
    assert sorted(entry.name for entry in Path().iterdir()) == ["images", "labels.csv"]


def test_the_recipe_reaches_a_part_or_a_sum_of_resized_folders():
    for name in ("train/cat/a", "train/dog/b", "test/c"):
        put(f"in/{name}.jpg", noise())
    pipeprep.resize("in", "data/small", size=24, fit="pad")
    shutil.make_archive("data", "zip", "data")
    for kind in ("cat", "dog"):
        pipeprep.resize(f"in/train/{kind}", f"each/{kind}", size=24, fit="pad")
    for number, source in enumerate(["data/small/train", "data.zip/small/train", "each"]):
        store = packed(source, f"{number}.h5", size=16)
        assert np.array_equal(store.prepare("in/test/c.jpg"), store[0])
    shutil.move("each/cat/a.jpg", "each/dog/a.jpg")
    shutil.copy("in/test/c.jpg", "each/dog")
    with pytest.raises(pipeprep.DataError, match=r"(?s)1 of 3.*c\.jpg  did not go through"):
        packed("each", size=16)


@pytest.mark.parametrize(
    "other", [{"size": 8}, {"fit": "pad"}, {"mode": "gray"}, {"size": "32x48"}]
)
def test_like_refuses_a_folder_that_was_resized_another_way(dataset, other):
    packed(dataset.images, "train.h5", size=16)
    pipeprep.resize(dataset.images, "larger", size=32)
    assert packed("larger", like="train.h5").shape == (12, 16, 16, 3)
    pipeprep.resize(dataset.images, "other", **{"size": 32} | other)
    with pytest.raises(pipeprep.UsageError, match=next(iter(other))):
        packed("other", "other.h5", like="train.h5")


@pytest.mark.parametrize("progressive", [False, True])
def test_a_copied_jpeg_leaves_its_metadata_behind(progressive):
    exif = Image.Exif()
    exif[270] = "SECRET"
    plain = encoded(photo(64, 64), progressive=progressive)
    tagged = encoded(photo(64, 64), progressive=progressive, exif=exif, comment="SECRET")
    put("in/a.jpg", tagged + b"SECRET" + plain)
    pipeprep.resize("in", "out", size=64)
    assert bytes_of("out/a.jpg") == plain
    packed("in", encoding="jpeg")
    assert plain in bytes_of("s.h5") and b"SECRET" not in bytes_of("s.h5")


def test_like_does_not_enlarge_what_an_inherited_step_has_shrunk(dataset):
    pipeprep.resize(dataset.images, "small", size=8)
    packed("small", "like.h5")
    with pytest.raises(pipeprep.UsageError, match="enlarge"):
        packed(dataset.images, like="like.h5", size=16)
    assert packed(dataset.images, like="like.h5", size=4).image_shape == (4, 4, 3)
