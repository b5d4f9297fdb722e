import errno
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import pipeprep
from tests.drawing import encoded, number_in, photo, put
from tests.helpers import packed
from tests.imaging.scans import dicom


def draw(folders, root="in"):
    for number, folder in enumerate(folders):
        put(f"{root}/{folder}/0.jpg", number)


def classes_of_rows(store):
    return [store.classes[target] for target in store.targets]


def top_folders(store):
    return [name.partition("/")[0] for name in store.ids]


@pytest.mark.parametrize(
    "folders",
    [
        ["trainingSet", "testSet"],
        ["trainset", "holdout"],
        ["fold0", "fold1"],
        ["lernen/cat", "lernen/dog", "pruefen/cat", "pruefen/dog"],
        ["a/0", "a/1", "a/2", "b/0", "b/1"],
        ["covid/images", "covid/masks", "normal/images", "normal/masks"],
        ["data/cat", "data/dog"],
        ["images", "masks"],
        ["JPEGImages", "SegmentationClass"],
        ["photos", "ground_truth"],
        ["cat", "dog", "cat - Copy"],
        ["cat", "dog", "backup"],
        ["Cardigan", "cardigan2/x", "cardigan."],
        ["cat", "dog", "Copy of cat"],
        ["cat", "dog", "cat - Kopie"],
        ["cat", "dog", "test"],
        ["0", "1", "New folder"],
        ["train/cat", "train/dog", "predict"],
        ["train/cat", "train/dog", "new"],
        ["cat", "dog", "PetImages/cat", "PetImages/dog"],
        ["0", "1", "archive/data/0", "archive/data/1"],
        ["a/abbey", "a/alley", "b/barn"],
        ["trainA", "trainB"],
        ["patient00001/study1", "patient00002/study1"],
        ["sub-01", "sub-02"],
        ["Case_7", "Case_12", "other"],
        ["1.2.826.0.1.3680043.10001", "1.2.826.0.1.3680043.10005"],
        ["images_001", "images_002"],
        ["HAM10000_images_part_1", "HAM10000_images_part_2"],
        ["cells", "cells_gt"],
        ["lung_img", "lung_mask"],
        ["image", "mask", "depth"],
        ["cat", "nan"],
        ["0", "1", "10", "O"],
    ],
    ids=str,
)
def test_folders_that_may_not_be_classes_stop_until_told(folders):
    draw(folders)
    with pytest.raises(pipeprep.DataError, match='target_type="class"'):
        packed("in", size=8)
    store = packed("in", size=8, target_type="class")
    assert classes_of_rows(store) == top_folders(store) and len(store) == len(folders)
    for options in ({}, {"target_type": "class"}):
        val = packed("in", f"val{len(options)}.h5", like="s.h5", **options)
        assert val.targets.tolist() == store.targets.tolist()


@pytest.mark.parametrize(
    "folders",
    [
        ["terrier", "bull terrier", "bull"],
        ["Apple___healthy", "Apple___Apple_scab", "Corn_(maize)___Common_rust_"],
        ["apple/healthy", "apple/scab", "corn/healthy", "corn/rust"],
        ["train", "bus", "bullet train", "car"],
        ["ann/session1", "ann/session2", "bob/session1", "bob/session2"],
        ["ann/2024-05-01", "ann/2024-05-02", "bob/2024-05-01", "bob/2024-05-02"],
        ["n01443537/images", "n01629819/images"],
        ["with_mask", "without_mask"],
        ["mask", "no_mask"],
        ["glass", "trash", "recycled"],
        ["young", "old"],
        ["Pepper,_bell___healthy", "Pepper,_bell___Bacterial_spot"],
        ["Audi GT", "BMW"],
        ["Ford GT", "Ford Mustang"],
        ["gas mask", "hat"],
        ["image", "text", "table"],
        ["valid", "invalid"],
        ["patient", "control"],
        ["suitcase1", "suitcase2"],
        ["BMW Series 3", "BMW Series 5"],
        ["p0", "p1", "p2"],
        ["trains", "parts", "party"],
        ["train/steam", "train/diesel", "bus/school", "bus/city"],
        ["benign/40X", "benign/100X", "malignant/40X", "malignant/100X"],
        ["A/A1", "A/A2", "B/B1"],
    ],
    ids=str,
)
def test_ordinary_class_folders_need_no_flag(folders):
    draw(folders)
    store = packed("in", size=8)
    assert classes_of_rows(store) == top_folders(store) and len(store) == len(folders)


@pytest.mark.parametrize("folders", [["scans", "lung mask"], ["image", "depth", "normal"]], ids=str)
def test_files_with_the_same_names_of_their_own_are_pairs(folders):
    for number, folder in enumerate(folders):
        put(f"in/{folder}/case_17.png", number)
    with pytest.raises(pipeprep.DataError, match="images and their masks"):
        packed("in", size=8)


@pytest.mark.parametrize("suffix", [".dcm", ""])
@pytest.mark.parametrize(
    ("folders", "are_classes"),
    [
        (["10006", "10011"], False),
        (["ID_00b21ac", "ID_0cc3"] + [f"p{number}" for number in range(6)], False),
        ([f"birads{number}" for number in range(7)], True),
        (["normal", "pneumonia"], True),
        (["T1", "T2"], True),
    ],
    ids=str,
)
def test_numbered_folders_of_dicom_may_be_patients(folders, are_classes, suffix):
    for number, folder in enumerate(folders):
        put(f"in/{folder}/{number}{suffix}", dicom(np.full((8, 8), number, np.uint8)))
    if not are_classes:
        with pytest.raises(pipeprep.DataError, match=r"(?s)patients or studies.*no_target=True"):
            packed("in", size=8)
    store = packed("in", size=8, target_type=None if are_classes else "class")
    assert classes_of_rows(store) == top_folders(store) and len(store) == len(folders)


NUMBERS = ["0", "1", "2"]
OWN_NAMES = "baby bird bridge coast comic face lenna zebra".split()


def draw_files(folders):
    paths = [f"{folder}/{name}" for folder, names in folders.items() for name in names]
    for number, path in enumerate(paths):
        put(f"in/{path}.jpg", number)
    return len(paths)


@pytest.mark.parametrize(
    "folders",
    [
        *(
            dict.fromkeys(names.split(), NUMBERS)
            for names in [
                "input target",
                "Inputs Outputs",
                "input target depth",
                "x y",
                "train_X train_Y",
                "noisy clean",
                "lr hr",
                "low_res high_res",
                "lowRes highRes",
                "blur sharp",
                "left right",
                "train train_cleaned",
            ]
        ),
        {"input": NUMBERS, "target": [*NUMBERS, "3", "4", "5"]},
        {"DIV2K_LR_bicubic": ["X4/0001x4", "X4/0002x4"], "DIV2K_HR": ["0001", "0002"]},
        {"hazy": ["1_hazy", "2_hazy"], "clear": ["1_GT", "2_GT"]},
        {"rain": ["rain-001", "rain-002"], "norain": ["norain-001", "norain-002"]},
        {"real": OWN_NAMES, "fake": OWN_NAMES},
        dict.fromkeys(["A", "B"], tuple(f"scan_{7_000_000 + 913 * k}" for k in range(8))),
    ],
    ids=lambda folders: "+".join(folders),
)
def test_two_versions_of_each_image_stop_until_told(folders):
    count = draw_files(folders)
    with pytest.raises(pipeprep.DataError, match=r'(?s)versions.*goes with.*target_type="class"'):
        packed("in", size=8)
    store = packed("in", size=8, target_type="class")
    assert classes_of_rows(store) == top_folders(store) and len(store) == count
    assert packed("in", "val.h5", like="s.h5").targets.tolist() == store.targets.tolist()
    assert packed("in", "plain.h5", size=8, no_target=True).targets is None


@pytest.mark.parametrize(
    "folders",
    [
        *(
            dict.fromkeys(names.split(), NUMBERS)
            for names in [
                "cat dog",
                "real fake",
                "a b",
                "x o",
                "x y z",
                "low medium high",
                "low_risk high_risk",
                "clean dirty",
                "blur noise",
                "target nontarget",
                "left right forward",
                "0 x",
            ]
        ),
        {"noisy": NUMBERS, "clean": [*NUMBERS, "3", "4"]},
        {"input": ["mouse", "keyboard"], "output": ["screen", "printer"]},
        {"left": ["left_0", "left_1"], "right": ["right_2", "right_3"]},
        dict.fromkeys(["cat", "dog"], tuple("abcdefghij")),
        dict.fromkeys(["cat", "dog"], tuple(f"Image ({977 * k})" for k in range(10))),
        dict.fromkeys(["fig", "kiwi"], tuple(f"{r}{k}_100" for r in ("", "r_") for k in range(5))),
        dict.fromkeys("ABCD", OWN_NAMES),
    ],
    ids=lambda folders: "+".join(folders),
)
def test_classes_may_repeat_their_file_names(folders):
    count = draw_files(folders)
    store = packed("in", size=8)
    assert classes_of_rows(store) == top_folders(store) and len(store) == count


@pytest.mark.parametrize("kind", [None, "zip", "gztar"])
def test_recycle_bins_hidden_files_and_backups_are_passed_over(kind):
    draw(["cat", "dog", "#recycle/dog", "@Recycle", "#snapshot/cat"])
    for name in (".trashed-17-c.jpg", "0.jpg_original", "0.jpg~", "0.jpg.bak"):
        shutil.copy("in/cat/0.jpg", f"in/cat/{name}")
    put("in/cat/README", "")
    source = shutil.make_archive("data", kind, "in") if kind else "in"
    assert packed(source, size=8).ids.tolist() == ["cat/0", "dog/0"]


@pytest.mark.parametrize(
    ("good", "bad", "content"),
    [
        ("a.jpg", "b", b"<!DOCTYPE html>"),
        ("a.jpg", "b", b""),
        ("a", "b", b"Too many requests"),
        ("a.jpg", "b.jpg.part", b""),
    ],
)
def test_a_failed_download_is_a_bad_image(good, bad, content):
    put(f"in/cat/{good}", encoded(photo()))
    put(f"in/cat/{bad}", content)
    put("in/cat/LICENSE", "Do as you like.")
    with pytest.raises(pipeprep.DataError, match=f"(?s)1 of 2.*cat/{bad}"):
        packed("in", size=8)
    assert packed("in", size=8, skip_bad=True).ids.tolist() == ["cat/a"]


@pytest.mark.skipif(sys.platform == "win32", reason="links need privileges")
@pytest.mark.parametrize("kind", [None, "tar"])
def test_a_class_behind_a_dangling_link_stops_the_run(kind):
    draw(["ant", "cat"])
    os.symlink("../unmounted", "in/St.Bee")
    os.symlink("../unmounted", "in/.cache")
    source = shutil.make_archive("data", kind, "in") if kind else "in"
    with pytest.raises(pipeprep.DataError, match=r"(?s)1 name.*St.Bee"):
        packed(source, size=8, skip_bad=True)


def test_a_disk_that_fails_while_listing_stops_the_run(monkeypatch):
    draw(["ant", "bee"])
    scandir = os.scandir

    def failing(path):
        if str(path).endswith("bee/"):
            raise OSError(errno.EIO, "Input/output error")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", failing)
    with pytest.raises(pipeprep.DataError, match="cannot list in/bee"):
        packed("in", size=8, skip_bad=True)


@pytest.mark.parametrize(
    ("files", "suffix"),
    [
        (["images/a.jpg", "masks/a.png", "masks/b.png"], "jpg"),
        (["a.jpg", "b.png"], "jpg"),
        (["images/a.png", "masks/b.png"], "tif"),
    ],
)
def test_a_mask_does_not_stand_in_for_a_missing_image(files, suffix):
    for number, name in enumerate(files):
        put(f"in/{name}", number)
    table = put("t.csv", f"file,label\na.{suffix},0\nb.{suffix},1\n")
    store = packed("in", size=8, labels=table, subset=True)
    assert store.ids.tolist() == [f"a.{suffix}"] and number_in(store[0]) == 0


def resize_inside(source, first, count=4):
    for number in range(count):
        put(f"{source}/{number}.jpg", first + number)
    pipeprep.resize(source, f"{source}/small", size=8, quiet=True)


def test_a_resized_folder_that_was_moved_out_of_its_source_is_data():
    Path("in").mkdir()
    for first, name in enumerate(["cat", "dog"]):
        resize_inside(name, 4 * first)
        os.rename(f"{name}/small", f"in/{name}")
    store = packed("in")
    assert store.classes == ["cat", "dog"] and list(map(number_in, store)) == list(range(8))


def test_a_resized_folder_that_moved_with_its_source_is_still_a_copy():
    resize_inside("cat", 0)
    Path("in").mkdir()
    os.rename("cat", "in/cat")
    os.remove("in/cat/3.jpg")
    put("in/cat/0.jpg", 9)
    assert packed("in", size=8).ids.tolist() == ["cat/0", "cat/1", "cat/2"]


@pytest.mark.parametrize("change", ["renamed", "removed", "replaced"])
def test_a_resized_folder_among_some_of_its_sources_stops_the_run(change):
    resize_inside("in", 0)
    for number in range(4):
        if change == "renamed":
            os.rename(f"in/{number}.jpg", f"in/new{number}.jpg")
        elif change == "replaced":
            put(f"in/{number}.jpg", number + 10)
        elif number:
            os.remove(f"in/{number}.jpg")
    with pytest.raises(pipeprep.DataError, match=r"(?s)in/small was resized.*\.pipeprep\.json"):
        packed("in", size=8, no_target=True)
    os.remove("in/small/.pipeprep.json")
    assert "small/3" in packed("in", size=8, no_target=True).ids
