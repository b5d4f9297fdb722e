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

AS_WRITTEN = "target.type.{1,2}class"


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
        ["birds/wren", "birds/owl", "trees/oak", "trees/ash"],
        ["p1/benign", "p2/malignant", "p3/benign"],
        ["benign/40X", "benign/100X", "malignant/40X", "malignant/100X"],
        ["box_train", "box_test", "gt_box", "gt_query", "query"],
        ["imagesTr", "labelsTr"],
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
    with pytest.raises(pipeprep.DataError, match=AS_WRITTEN):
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
        ["train", "bus", "bullet train", "car"],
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
        ["cat/cat", "dog/dog"],
        ["cat", "dog", "dog/more"],
    ],
    ids=str,
)
def test_ordinary_class_folders_need_no_flag(folders):
    draw(folders)
    store = packed("in", size=8)
    assert classes_of_rows(store) == top_folders(store) and len(store) == len(folders)


@pytest.mark.parametrize("kind", [None, "zip"])
def test_the_one_level_that_varies_may_lie_inside_others(kind):
    draw(["data/v1/cat/images", "data/v1/dog/images"])
    store = packed(shutil.make_archive("all", kind, "in") if kind else "in", size=8)
    assert classes_of_rows(store) == ["cat", "dog"] and list(map(number_in, store)) == [0, 1]
    assert "classes     cat, dog" in str(pipeprep.pack("in", "t.h5", size=8, quiet=True))
    draw(["data/sub-01", "data/sub-02"], "people")
    with pytest.raises(pipeprep.DataError, match=r'level 2 .* pattern="\*/\{label\}/\*\*/\*"'):
        packed("people", "people.h5", size=8)
    put("val/data/dog/7.jpg", 7)
    assert packed("val", "val.h5", like="s.h5").targets.tolist() == [1]


@pytest.mark.parametrize(
    ("folder", "classes"), [("cat", ["cat"]), ("img_all", None), ("data/v1", None)]
)
def test_a_lone_folder_is_a_class_unless_it_only_wraps_the_files(folder, classes):
    draw([folder])
    assert packed("in", size=8).classes == classes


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
        with pytest.raises(pipeprep.DataError, match=r"(?s)patients or studies.*no.target"):
            packed("in", size=8)
    store = packed("in", size=8, target_type=None if are_classes else "class")
    assert classes_of_rows(store) == top_folders(store) and len(store) == len(folders)


def outline(picture):
    return picture.convert("L").point(lambda value: int(value > 128))


VERSIONS = {
    "grey": ("A/{}.png", "B/{}.png", lambda picture: picture.convert("L")),
    "outline": ("x/{}_0000.png", "y/{}_seg.png", outline),
    "smaller": ("HR/000{}.png", "LR/X4/000{}x4.png", lambda picture: picture.resize((16, 12))),
    "prefix": ("rain/rain-{}.jpg", "norain/norain-{}.png", lambda picture: picture),
    "stereo": ("left/{}.jpg", "right/{}.jpg", lambda picture: picture.crop((1, 0, 64, 48))),
}


@pytest.mark.parametrize("kind", VERSIONS)
def test_two_versions_of_each_image_stop_until_told(kind):
    first, second, change = VERSIONS[kind]
    for number in range(8):
        put("in/" + first.format(number), photo(64, 48, number))
        put("in/" + second.format(number), change(photo(64, 48, number)))
        put(f"in/unrelated/{number}.jpg", photo(64, 48, 10 + number))
    put("in/" + first.format(9), b"damaged")
    put("in/" + second.format(9), b"damaged")
    source = shutil.make_archive("data", "gztar", "in") if kind == "grey" else "in"
    with pytest.raises(pipeprep.DataError, match=rf"(?s)versions.*goes with.*{AS_WRITTEN}"):
        packed(source, size=8)
    store = packed(source, size=8, target_type="class", skip_bad=True)
    assert classes_of_rows(store) == top_folders(store) and len(store) == 24


@pytest.mark.parametrize("dataset", ["oxford_pets", "camvid"])
def test_real_photos_beside_their_masks_stop_under_any_names(dataset, real):
    folders = [folder for folder in (real / "masks" / dataset).iterdir() if folder.is_dir()]
    for name, folder in zip("AB", folders, strict=True):
        shutil.copytree(folder, f"in/{name}")
    with pytest.raises(pipeprep.DataError, match="versions"):
        packed("in", size=8)


@pytest.mark.parametrize(
    ("folders", "count"),
    [("cat dog", 3), ("left right", 12), ("input target", 5), ("x y z w", 6), ("0 1 2 3 4 5", 3)],
)
def test_classes_may_repeat_their_file_names(folders, count):
    paths = [f"{folder}/{number}.png" for folder in folders.split() for number in range(count)]
    for seed, path in enumerate(paths):
        picture = photo(32, 32, seed)
        picture.paste("white", (0, 0, 32, 6))  # What all share is no sign of one scene.
        put(f"in/{path}", picture)
    store = packed("in", size=8)
    assert classes_of_rows(store) == top_folders(store) and len(store) == len(paths)


def test_a_folder_for_each_image_and_its_masks_is_no_class():
    for number, name in enumerate(["0a7d", "1f3c", "9bb2"]):
        put(f"in/{name}/images/{name}.png", number)
        put(f"in/{name}/masks/1.png", outline(photo(48, 36, number)))
    store = packed("in", size=8, mask_pattern="{id}/masks/*", folds=3)
    assert store.targets is None and len(store) == 3


def test_folders_may_be_patients_where_masks_are_divided_into_folds():
    for number in range(9):
        put(f"in/TCGA_{'ABC'[number % 3]}/{number}.png", number)
        put(f"in/TCGA_{'ABC'[number % 3]}/{number}_mask.png", outline(photo(48, 36, number)))
    options = {"size": 8, "mask_suffix": "_mask", "folds": 3}
    with pytest.raises(pipeprep.DataError, match=r"(?s)patients or videos.*\{patient\}/\*"):
        packed("in", **options)
    store = packed("in", pattern="{patient}/*", group="patient", **options)
    assert len(set(zip(top_folders(store), store.table["fold"], strict=True))) == 3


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
