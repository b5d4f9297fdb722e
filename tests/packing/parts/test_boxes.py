"""--crop boxes, and boxes on tiles."""

from pathlib import Path

import numpy as np
import pytest

import pipeprep
from pipeprep.imaging.decoders.jpeg import Jpeg
from pipeprep.reader.torch import Loader
from tests.drawing import noise, photo, put
from tests.helpers import packed, psnr
from tests.packing.parts.test_content import framed
from tests.packing.parts.test_slides import lower_limits, slide
from tests.packing.parts.test_tiles import cut

BOXES = ["a,10,20,50,40,cat", "a,60,0,100,60,dog", "a,10,20,50,40,dog", "b,0.5,1.5,9.5,8.5,cat"]


def table(rows):
    put("boxes.csv", "\n".join(["id,xmin,ymin,xmax,ymax,class", *rows]))


@pytest.fixture
def scenes():
    drawn = {name: noise(100, 80, seed) for seed, name in enumerate("abc")}
    for name, image in drawn.items():
        put(f"in/{name}.png", image)
    table(BOXES)
    return drawn


def pack(path="s.h5", **options):
    given = {"boxes": "boxes.csv", "crop": "boxes", "assume_empty": True, "quiet": True}
    return pipeprep.pack("in", path, **given | options).outputs[0]


def test_each_box_is_a_row_with_its_class_as_the_target(scenes, path):
    done = pack(path, size=16, margin=0.1, exact=True, folds=2, encoding="raw")
    store = pipeprep.open(path)
    store = store.select(sorted(store.ids))
    assert [(fault.name, fault.cause) for fault in done.skipped] == [("c", "has no boxes")]
    assert store.originals.tolist() == ["a", "a", "a", "b"]
    regions = [[6, 18, 54, 42], [56, 0, 100, 66], [6, 18, 54, 42], [0, 0, 11, 10]]
    assert store.regions.tolist() == regions
    for image, name, region in zip(store, store.originals, regions, strict=True):
        assert np.array_equal(image, scenes[name].crop(region).resize((16, 16)))
    assert store.classes == ["cat", "dog"] and len(set(store.table["fold"][:3])) == 1
    assert next(iter(Loader(store, 4)))[1].tolist() == [0, 1, 1, 0]
    assert np.allclose(store.restore_boxes(1, store.boxes[1]), [[60, 0, 100, 60, 1]])
    assert pipeprep.verify(path, source="in", quiet=True).ok
    assert packed(path, "copy.h5", size=8).select(store.ids).targets.tolist() == [0, 1, 1, 0]


def test_an_update_redoes_only_the_file_whose_boxes_changed(scenes):
    pack()
    assert pack().status == "up to date"
    table([*BOXES[:3], "b,0,0,30,20,dog", "c,5,5,9,9,cat"])
    found = str(pipeprep.verify("s.h5", source="in", quiet=True))
    assert "b  has its boxes changed" in found and "c  has its boxes changed" in found
    assert pack().decoded == 2
    store = pipeprep.open("s.h5")
    assert store.targets.tolist() == [0, 1, 1, 1, 0]
    assert np.array_equal(store[3], cut(scenes["b"], (0, 0, 30, 20)))


def test_like_keeps_the_margin_and_the_class_numbers(scenes):
    pack(size=8, margin=0.1)
    table(BOXES[1:2])
    pack("t.h5", like="s.h5", crop=None)
    first, like = pipeprep.open("s.h5"), pipeprep.open("t.h5")
    assert like.targets.tolist() == [1] and np.array_equal(like[0], first[1])
    assert np.array_equal(first.prepare(scenes["a"].crop(first.regions[1].tolist())), first[1])


def test_the_smallest_box_sets_the_one_scale(monkeypatch):
    put("in/a.jpg", image := photo(801, 603), quality=98)
    table(["a,3,5,701,603,0", "a,101,203,301,403,1"])
    scales, load = [], Jpeg.load
    monkeypatch.setattr(Jpeg, "load", lambda *given: scales.append(given[1]) or load(*given))
    pack(size=40)
    store = pipeprep.open("s.h5")
    assert scales == [2]
    for row, region in zip(store, store.regions.tolist(), strict=True):
        assert psnr(row, image.crop(region).resize((40, 40))) > 38


def test_bad_boxes_are_named_and_none_is_refused(scenes):
    table([*BOXES, "c,0,0,500,20,cat"])
    with pytest.raises(pipeprep.DataError, match=r"(?s)1 of 3 images.*c.png .*outside"):
        pack(size=8)
    assert pack(size=8, skip_bad=True).images == 4
    with pytest.raises(pipeprep.UsageError, match=r"needs .*boxes"):
        packed("in", "t.h5", crop="boxes")


def test_boxes_follow_tiles_and_a_cut_border(scenes):
    table(["a,55,5,70,25,cat", "a,40,50,60,60,dog"])
    pack(tile=50, crop=None, size=25)
    store = pipeprep.open("s.h5")
    assert [len(store.boxes[row]) for row in range(4)] == [0, 1, 1, 1]
    assert store.boxes[1].tolist() == [[2.5, 2.5, 10, 12.5, 0]]
    assert store.restore_boxes(3, store.boxes[3]).tolist() == [[50, 50, 60, 60, 1]]
    table(["a,0,0,100,80,cat"])
    pack("large.h5", tile=20, crop=None)
    assert all(len(boxes) == 1 for boxes in pipeprep.open("large.h5").boxes[:20])
    put("in/a.png", framed(scenes["a"], 0)[0])
    table(["a,80,50,90,70,cat"])
    pack("t.h5", crop="content")
    assert pipeprep.open("t.h5").boxes[0].tolist() == [[10, 5, 20, 25, 0]]


def test_boxes_are_cut_from_a_slide(scenes, monkeypatch):
    lower_limits(monkeypatch)
    for name, image in scenes.items():
        Path(f"in/{name}.png").unlink()
        slide(f"in/{name}.tif", np.asarray(image))
    pack()
    store = pipeprep.open("s.h5")
    for image, name, region in zip(store, store.originals, store.regions, strict=True):
        assert np.array_equal(image, cut(scenes[name], region))
