from pathlib import Path

import pipeprep
from tests.drawing import put
from tests.helpers import packed


def changes(path, **options):
    report = pipeprep.verify(path, **options)
    assert report.ok == (not report.stores[0].changes)
    return {fault.name: fault.cause for fault in report.stores[0].changes}


def test_source_changes(dataset, path):
    packed(dataset.images, path, **dataset.options)
    assert changes(path, source="images") == {}
    put("images/new.jpg", 50)
    put("images/im1.jpg", 51)
    Path("images/im2.jpg").unlink()
    assert changes(path, source="images") == {
        "im1": "was changed in the source",
        "im2": "was removed from the source",
        "new.jpg": "was added to the source",
    }


def test_label_changes(dataset, path):
    packed(dataset.images, path, folds=2, **dataset.options)
    table = dataset.labels.read_text()
    assert changes(path, labels=put("saved.csv", table.replace(",", ";").replace(".", ","))) == {}
    put(
        "new.csv",
        table.replace("im1,1", "im1,2").replace("im2,", "im77,").replace("p04,\n", "p04,9\n"),
    )
    assert changes(path, labels="new.csv") == {
        "im1": "has its label changed in the table",
        "im4": "has its age changed in the table",
        "im2": "was removed from the table",
        "im77": "was added to the table",
    }


def test_what_was_left_out_on_purpose_is_no_change(dataset):
    put("images/unlisted.jpg", 50)
    put("images/im3.jpg", b"")
    Path("images/im2.jpg").unlink()
    packed(dataset.images, subset=True, skip_bad=True, **dataset.options)
    assert changes("s.h5", source="images", labels="labels.csv") == {}
    put("images/im3.jpg", 3)
    assert changes("s.h5", source="images") == {"im3": "was changed in the source"}


def test_several_stores_are_compared_without_failing():
    for number, name in enumerate(["train/cat/a", "train/dog/b", "val/dog/c"]):
        put(f"{name}.jpg", min(number, 1))
    packed("train", "train.h5", size=8)
    packed("val", "val.tfrec", size=16)
    report = pipeprep.verify("train.h5", "val.tfrec")
    assert report.ok and report.shared[0]["ids"] == [("dog/b", "dog/c")]
    assert "class lists" in report.notes[1] and "size 8x8 against 16x16" in report.notes[2]


def test_things_that_are_no_store_fail():
    put("other.h5", b"x" * 5000)
    put("folder/a.jpg", 1)
    assert [bool(s.faults) for s in pipeprep.verify("other.h5", "folder", "none.npy").stores] == [
        True
    ] * 3
    assert "damaged" not in str(pipeprep.verify("folder", "none.npy"))


def test_an_image_or_row_that_subset_lacked_is_an_addition():
    for number, name in enumerate("ac"):
        put(f"in/{name}.jpg", number)
    packed("in", size=8, labels=put("t.csv", "id,label\na.jpg,0\nb.jpg,1\n"), subset=True)
    assert changes("s.h5", source="in", labels="t.csv") == {}
    put("in/b.jpg", 2)
    put("t.csv", "id,label\na.jpg,0\nb.jpg,1\nc.jpg,1\n")
    assert changes("s.h5", source="in", labels="t.csv") == {
        "b.jpg": "was added to the source",
        "c.jpg": "was added to the table",
    }
