import os
import sys
from pathlib import Path

import pytest
from PIL import Image

import pipeprep
from tests.drawing import encoded, number_in, photo, put
from tests.helpers import packed


def test_without_a_table_the_order_is_natural():
    for number in (10, 2, 1):
        put(f"in/img{number}.v2.jpg", number)
    store = packed("in", size=8)
    assert store.ids.tolist() == ["img1.v2", "img2.v2", "img10.v2"] and store.targets is None


def test_litter_is_neither_an_image_nor_a_class():
    put("in/cat/a.jpg", 1)
    for name in (
        "cat/._a.jpg",
        "cat/Thumbs.db",
        ".DS_Store",
        "notes.txt",
        "__MACOSX/cat/._a.jpg",
        "empty/desktop.ini",
    ):
        put(f"in/{name}", b"\0\5\x16\7")
    put("in/.ipynb_checkpoints/a-checkpoint.jpg", 2)
    store = packed("in", size=8)
    assert store.ids.tolist() == ["cat/a"] and store.classes == ["cat"]


def test_splits_are_not_classes():
    for split in ("train", "val", "test"):
        put(f"in/{split}/cat/a.jpg", 1)
    with pytest.raises(pipeprep.DataError, match=r"pipeprep pack in/val val.h5 --like train.h5"):
        packed("in", size=8)


def test_a_train_may_be_a_vehicle():
    for name in ("train", "bus"):
        put(f"in/{name}/a.jpg", 1)
    assert packed("in", size=8).classes == ["bus", "train"]


def test_an_image_beside_class_folders_is_a_fault():
    put("in/cat/a.jpg", 1)
    put("in/b.jpg", 2)
    with pytest.raises(pipeprep.DataError, match="no class folder"):
        packed("in", size=8)
    assert len(packed("in", size=8, no_target=True)) == 2


def test_zero_rows_is_an_error():
    put("in/notes.txt", "nothing")
    with pytest.raises(pipeprep.DataError, match="no images"):
        packed("in", size=8)
    put("in/a.jpg", b"")
    with pytest.raises(pipeprep.DataError, match="1 of 1"):
        packed("in", size=8, skip_bad=True)


@pytest.mark.skipif(sys.platform == "win32", reason="links need privileges")
def test_links_are_followed_but_not_in_circles():
    put("elsewhere/a.jpg", 3)
    Path("in").mkdir()
    os.symlink("../elsewhere", "in/cat")
    os.symlink("../in", "elsewhere/loop")
    os.symlink("a.jpg", "elsewhere/b.jpg")
    assert packed("in", size=8).ids.tolist() == ["cat/a", "cat/b"]
    os.symlink("gone.jpg", "elsewhere/c.jpg")
    os.mkfifo("elsewhere/d.jpg")
    with pytest.raises(pipeprep.DataError, match=r"(?s)link to nothing.*not a regular file"):
        packed("in", size=8)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux allows such names")
def test_a_name_that_is_not_utf8(path):
    name = os.fsdecode(b"caf\xe9")
    put(f"in/{name}.jpg", encoded(photo()))
    assert packed("in", path, size=8).ids.tolist() == [name]
    pipeprep.resize("in", "out", size=8)
    assert pipeprep.verify(path, "out", source="in").ok


def test_two_files_with_one_stem_both_survive():
    for number, name in enumerate(["a.jpg", "a.png", "b.jpg"]):
        put(f"in/{name}", number)
    assert packed("in", size=8).ids.tolist() == ["a.jpg", "a.png", "b"]
    pipeprep.resize("in", "out", size=8)
    found = {file.name: number_in(Image.open(file)) for file in Path("out").glob("*.jpg")}
    assert found == {"a.jpg.jpg": 0, "a.png.jpg": 1, "b.jpg": 2}


def test_an_output_inside_the_source_is_not_read_back():
    put("in/cat/a.jpg", 1)
    pipeprep.resize("in", "in/small", size=8)
    assert pipeprep.resize("in", "in/small", size=8).outputs[0].status == "up to date"
    assert pipeprep.resize("in", "in/smaller", size=4).outputs[0].images == 1
    assert packed("in", "in/s.tfrec", size=8).classes == ["cat"]
    assert pipeprep.verify("in/s.tfrec", source="in").ok


@pytest.mark.parametrize("names", [("train_images", "test_images"), ("train", "test1"), ("train",)])
def test_splits_by_other_names(names):
    for name in names:
        put(f"in/{name}/a.jpg", 1)
    with pytest.raises(pipeprep.DataError, match="splits"):
        packed("in", size=8)
