import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import pipeprep
from tests.drawing import draw_dataset, encoded, noise, number_in, put
from tests.helpers import bytes_of, flip, packed


def again(dataset, path, **options):
    (output,) = pipeprep.pack(dataset.images, path, **dataset.options | options).outputs
    return output.status, output.decoded


def assert_as_fresh(dataset, path, **options):
    shutil.rmtree("fresh", ignore_errors=True)
    again(dataset, "fresh" / path, **options)
    assert bytes_of(path) == bytes_of("fresh" / path)


def test_only_what_changed_is_decoded(dataset, path):
    assert again(dataset, path) == ("written", 12)
    assert again(dataset, path) == ("up to date", 0)
    shutil.rmtree(os.environ["PIPEPREP_CACHE"])
    assert again(dataset, path) == ("up to date", 0)
    draw_dataset(Path(), 14)
    put("images/im3.jpg", 99)
    assert again(dataset, path) == ("updated", 3)
    assert_as_fresh(dataset, path)
    put(dataset.labels, dataset.labels.read_text().replace("im4,1", "im4,2"))
    assert again(dataset, path) == ("updated", 0)
    assert_as_fresh(dataset, path)
    assert sorted(entry.name for entry in Path().iterdir()) == [
        "fresh",
        "images",
        "labels.csv",
        path.name,
    ]


def test_a_change_that_keeps_size_and_time_is_seen(path):
    def write(number):
        os.utime(put("in/a.bmp", number), (10**9, 10**9))

    write(1)
    packed("in", path, size=8)
    write(2)
    assert number_in(packed("in", path, size=8)[0]) == 2


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"size": 8}, "size 16x16 against 8x8"),
        ({"size": None}, "size 16x16 against the source's"),
        ({"labels": "fewer.csv", "subset": True}, "would lose 1 row"),
        ({"labels": "renamed.csv"}, "class numbers"),
        ({"no_target": True}, "its target"),
        ({"target": "patient"}, "its target"),
    ],
)
def test_anything_that_loses_needs_overwrite(dataset, path, change, words):
    table = dataset.labels.read_text()
    put("fewer.csv", table[: table.rindex("im")])
    put("renamed.csv", table.replace(",0,", ",zero,"))
    again(dataset, path)
    before = bytes_of(path)
    with pytest.raises(pipeprep.StoreError, match=words):
        again(dataset, path, **change)
    assert bytes_of(path) == before
    again(dataset, path, overwrite=True, **change)
    assert_as_fresh(dataset, path, **change)


def test_an_image_gone_bad_does_not_silently_leave_the_store(dataset, path):
    again(dataset, path)
    put("images/im3.jpg", b"")
    with pytest.raises(pipeprep.StoreError, match="im3"):
        again(dataset, path, skip_bad=True)
    assert len(pipeprep.open(path)) == 12


def test_rows_kept_by_lenient_are_not_passed_off_as_sound(path):
    put("in/a.jpg", encoded(noise())[:9000])
    assert len(packed("in", path, size=8, lenient=True)) == 1
    with pytest.raises(pipeprep.DataError, match="ends early"):
        packed("in", path, size=8)


def test_an_open_store_outlives_its_replacement(dataset, path):
    old = packed(dataset.images, path, **dataset.options)
    again(dataset, path, size=8, overwrite=True)
    assert old[:].shape == (12, 16, 16, 3) and list(map(number_in, old)) == dataset.numbers


def test_what_pipeprep_did_not_write_is_never_replaced(dataset, path):
    theirs = put(path / "train00-5.tfrec" if path.suffix == ".tfrec" else path, b"precious")
    if path.suffix == ".npy":
        np.save(path, np.arange(5))
    before = theirs.read_bytes()
    with pytest.raises(pipeprep.StoreError, match="did not write"):
        again(dataset, path, overwrite=True)
    assert theirs.read_bytes() == before


def test_a_users_file_in_a_tfrecord_folder_survives(dataset):
    again(dataset, "s.tfrec", shards=3)
    put("s.tfrec/notes/mine.txt", "mine")
    again(dataset, "s.tfrec", shards=2)
    assert Path("s.tfrec/notes/mine.txt").read_text() == "mine"
    assert len(list(Path("s.tfrec").glob("*.tfrec"))) == 2 and pipeprep.verify("s.tfrec").ok


def test_folds_are_neither_dropped_nor_redrawn_unasked(dataset):
    again(dataset, "s.h5", folds=3)
    dataset = draw_dataset(Path(), 30)
    again(dataset, "s.h5", folds=3)
    whole = bytes_of("s.h5")
    for change in ({}, {"folds": 3, "seed": 1}):
        with pytest.raises(pipeprep.StoreError, match="folds=3, seed=0"):
            again(dataset, "s.h5", **change)
    flip("s.h5", whole.rindex(np.float64(5.5).tobytes()))
    assert again(dataset, "s.h5", folds=3) == ("repaired", 0) and bytes_of("s.h5") == whole


def test_a_dataset_that_the_user_added_is_not_repaired_away(dataset):
    again(dataset, "s.h5")
    with h5py.File("s.h5", "r+") as file:
        file["predictions"] = np.arange(5000)
    with pytest.raises(pipeprep.StoreError, match="has added"):
        again(dataset, "s.h5")


def test_a_renamed_store_with_a_damaged_manifest_is_repaired(dataset):
    again(dataset, "first.tfrec")
    os.rename("first.tfrec", "s.tfrec")
    flip("s.tfrec/manifest.json", 90)
    again(dataset, Path("s.tfrec"))
    assert_as_fresh(dataset, Path("s.tfrec"))


@pytest.mark.parametrize(("again", "words"), [(None, "its table"), ("id,age,sex\na,1,f\n", "fold")])
def test_an_update_keeps_the_users_table_and_folds(again, words):
    put("one/a.jpg", 0)
    packed("one", size=8, labels=put("t.csv", "id,fold,age,sex\na,0,1,f\n"))
    with pytest.raises(pipeprep.StoreError, match=f"would lose .*{words}"):
        packed("one", size=8, labels=again and put("t.csv", again))


def test_folds_drawn_without_a_target_are_not_kept_for_one(dataset):
    packed(dataset.images, folds=2, no_target=True, **dataset.options)
    with pytest.raises(pipeprep.StoreError, match="not stratified"):
        packed(dataset.images, folds=2, **dataset.options)
    report = pipeprep.pack(dataset.images, "s.h5", folds=2, overwrite=True, **dataset.options)
    assert report.outputs[0].decoded == 0
