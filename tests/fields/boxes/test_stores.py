"""Boxes through a store's life."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

import pipeprep
from pipeprep import DataError, StoreError, UsageError
from tests.drawing import put
from tests.fields.boxes.scenes import (
    CLASSES,
    SCENES,
    WRITERS,
    check_boxes,
    check_tight,
    coco,
    picture,
    put_images,
    table,
    yolo,
)
from tests.helpers import bytes_of, flip, packed

MOVED = SCENES | {"c": [[31, 16, 66, 48, 1]]}


@pytest.fixture(autouse=True)
def images():
    put_images()


@pytest.mark.parametrize("fit", ["stretch", "pad", "crop", "shorter", "longer"])
def test_boxes_follow_each_fit_and_go_back(fit):
    store = packed("images", boxes=coco(), size=48, fit=fit)
    for row in range(4):
        check_tight(store[row], store.boxes[row])
    np.testing.assert_allclose(store.restore_boxes(2, store.boxes[2]), SCENES["c"], atol=1e-3)
    assert [len(one) for one in store.boxes[:]] == [2, 0, 1, 3]


def test_a_crop_keeps_a_box_with_a_quarter_left():
    scene = SCENES | {"a": [[4, 4, 20, 20, 0], [3, 30, 19, 40, 1]]}
    assert packed("images", boxes=coco(scene), size=64, fit="crop").boxes[0].tolist() == [
        [0, 4, 4, 20, 0]
    ]


def test_restoring_keeps_every_box_and_further_columns():
    store = packed("images", boxes=coco(), size=48, fit="pad").subset([3])
    found = store.restore_boxes(0, [[0, 0, 24, 24, 2, 0.9], [1, 1, 2, 2, 0, 0.1]])
    np.testing.assert_allclose(found, [[0, 0, 48, 32, 2, 0.9], [2, 0, 4, 0, 0, 0.1]])
    assert store.restore_boxes(0, []).shape == (0, 4)
    with pytest.raises(UsageError, match=r"\(K, 4\)"):
        store.restore_boxes(0, [1, 2, 3, 4])


def test_resume_update_and_repair_redo_one_row(path):
    def again(scenes):
        (output,) = pipeprep.pack("images", path, boxes=coco(scenes), quiet=True).outputs
        return output.status, output.decoded

    with pytest.raises(DataError, match="outside"):
        again(SCENES | {"c": [[0, 0, 200, 9, 1]]})
    assert again(SCENES) == ("written", 1) and again(SCENES) == ("up to date", 0)
    assert again(MOVED) == ("updated", 1)
    store, whole = pipeprep.open(path), bytes_of(path)
    check_boxes(store, MOVED)
    place = store.stored.contents.index[3, 1]
    store.close()
    flip(store.stored.parts[place["part"]], int(place["offset"]) + 4)
    (fault,) = pipeprep.verify(path).stores[0].faults
    assert (fault.name, fault.cause) == ("d", "has damaged boxes")
    assert again(MOVED) == ("repaired", 1) and bytes_of(path) == whole


@pytest.mark.parametrize("write", WRITERS)
def test_a_changed_annotation_is_noticed(write):
    packed("images", boxes=write())
    changed = write(SCENES | {"c": [[30, 16, 66, 48, 0]], "e": []})
    changes = pipeprep.verify("s.h5", source="images").stores[0].changes
    assert [fault.name[0] for fault in changes] == ["c", "e"] and "changed" in changes[0].cause
    assert packed("images", boxes=changed, subset=True).boxes[2][0, 4] == 0


def test_verify_is_told_where_the_boxes_have_gone():
    packed("images", boxes=coco())
    Path("boxes.json").rename("other.json")
    assert "--boxes" in str(report := pipeprep.verify("s.h5", source="images")) and not report.ok
    assert pipeprep.verify("s.h5", source="images", boxes="other.json").ok


def test_an_update_keeps_the_class_numbers_or_stops():
    packed("images", boxes=table())
    no_ants = {name: [box for box in boxes if box[4]] for name, boxes in SCENES.items()}
    check_boxes(packed("images", boxes=table(no_ants)), no_ants)
    put("boxes.csv", Path("boxes.csv").read_text().replace("cow", "ape"))
    with pytest.raises(StoreError, match="boxes with classes ant, bee, cow against ape, bee"):
        packed("images", boxes="boxes.csv")
    with pytest.raises(StoreError, match="it has boxes, and this job has none"):
        packed("images", fit="stretch")


def test_an_update_may_add_a_class_after_the_others(path):
    packed("images", path, boxes=table())
    put("boxes.csv", Path("boxes.csv").read_text().replace("48,bee", "48,dog"))
    assert pipeprep.pack("images", path, boxes="boxes.csv", quiet=True).outputs[0].decoded == 1
    check_boxes(store := pipeprep.open(path), SCENES | {"c": [[30, 16, 66, 48, 3]]})
    assert store.boxes.classes == [*CLASSES, "dog"]


def test_an_update_records_a_new_class_that_has_no_box():
    packed("images", boxes=yolo())
    put("classes.txt", "\n".join([*CLASSES, "ape"]))
    assert packed("images", boxes="labels").boxes.classes == [*CLASSES, "ape"]


def test_like_numbers_the_classes_and_needs_no_boxes(path):
    train = packed("images", path, boxes=coco(), size=48)
    put_images({"c": SCENES["c"]}, "val")
    val = packed("val", "val.h5", boxes=table({"c": SCENES["c"]}), like=path)
    assert val.boxes.classes == CLASSES and np.array_equal(val.boxes[0], train.boxes[2])
    assert [len(one) for one in pipeprep.concat([val, train]).load().boxes] == [1, 2, 0, 1, 3]
    test = packed("val", "test.h5", like=path)
    assert test.boxes is None and np.array_equal(test[0], val[0])
    np.testing.assert_allclose(test.restore_boxes(0, val.boxes[0]), SCENES["c"])
    alone = packed("val", "alone.h5", boxes="boxes.csv", size=48)
    with pytest.raises(UsageError, match="differ in classes"):
        pipeprep.concat([train, alone])
    with pytest.raises(DataError, match="no class ant, cow"):
        packed("images", "more.h5", boxes=coco(), like="alone.h5")


def test_a_store_is_copied_and_resized_with_its_boxes(path):
    packed("images", "first.h5", boxes=coco())
    check_boxes(packed("first.h5", path))
    small = packed(path, f"small{path.suffix}", size=32)
    check_boxes(small, scale=(1 / 3, 1 / 2))
    np.testing.assert_allclose(small.restore_boxes(0, small.boxes[0]), SCENES["a"], atol=1e-3)
    assert pipeprep.verify(small.path, source=path).ok


@pytest.mark.parametrize("write", WRITERS)
def test_boxes_of_the_originals_follow_a_resized_folder(write):
    pipeprep.resize("images", "small", size=48, fit="stretch", quiet=True)
    store = packed("small", boxes=write(), size=24)
    check_boxes(store, scale=(1 / 4, 3 / 8))
    np.testing.assert_allclose(store.restore_boxes(3, store.boxes[3]), SCENES["d"], atol=1e-3)
    assert pipeprep.verify("s.h5", source="small").ok


def test_a_resized_folder_must_show_which_images_the_boxes_were_drawn_on():
    pipeprep.resize("images", "small", size=48, fit="pad", quiet=True)
    with pytest.raises(DataError, match="before or after"):
        packed("small", boxes=yolo())
    later = dict.fromkeys(SCENES, ((1, 2, 30, 40, 0),))
    check_boxes(packed("small", boxes=coco(later, size=(48, 48))), later)


def test_a_transform_gets_boxes_beside_a_mask(path):
    def mirrored(image, mask=None, boxes=None):
        boxes[:, [0, 2]] = image.shape[1] - boxes[:, [2, 0]]
        return image[:, ::-1], mask[:, ::-1], boxes[boxes[:, 4] != 1]

    for name, boxes in SCENES.items():
        put(f"masks/{name}.png", picture(boxes).getchannel(0).point(lambda level: level > 0))
    options = {"boxes": coco(), "masks": "masks", "size": 48, "encoding": "raw"}
    with pytest.raises(UsageError, match="leave the mask and boxes"):
        packed("images", path, transform=lambda image, mask: (image, mask), **options)
    store = packed("images", path, transform=mirrored, **options)
    assert store.boxes[3][:, 4].tolist() == [2, 0]
    check_tight(store[3], store.boxes[3])
    check_tight(np.dstack([store.masks[3] * 255] * 3), store.boxes[3][1:])
    assert pipeprep.verify(path, source="images").ok


def test_folds_share_out_a_rare_class_and_the_empty_images():
    scenes = {
        f"n{k}": [[k, 0, k + 9, 9, 0], [0, 20, 9 + k, 40, 1]][: (k > 3) + (k > 35)]
        for k in range(40)
    }
    put_images(scenes, "many")
    store = packed("many", boxes=coco(scenes), folds=4, duplicates="exact", size=(16, 96))
    assert sorted(store.table["fold"][36:]) == [0, 1, 2, 3]


def test_info_counts_them_and_the_preview_outlines_them():
    put_images(dict.fromkeys(SCENES, ()))
    packed("images", boxes=coco())
    report = pipeprep.info("s.h5", preview="sheet.png")
    counts = report.to_dict()["boxes"]
    assert (counts["count"], counts["empty_images"]) == (6, 1)
    assert counts["boxes"] == dict.fromkeys(CLASSES, 2) and "bee" in str(report)
    down, across = np.nonzero((np.asarray(Image.open("sheet.png"))[:, :136] == (255, 0, 0)).all(2))
    assert (np.ptp(across), np.ptp(down)) == pytest.approx((32 * 4 / 3, 24 * 4 / 3), abs=1.5)


@pytest.mark.parametrize("scenes", [SCENES, dict.fromkeys(SCENES, ())])
def test_h5py_and_numpy_read_them(scenes):
    expected = list(map(list, scenes.values()))
    packed("images", "s.h5", boxes=coco(scenes))
    with h5py.File("s.h5") as file:
        assert [
            one.tolist() for one in np.split(file["boxes"][:], file["boxes_offsets"][1:-1])
        ] == expected
        assert json.loads(file["manifest"][()])["fields"][1]["options"]["classes"] == CLASSES
    packed("images", "s.npy", boxes=coco(scenes))
    with open("s.npy", "rb") as file:
        *_, offsets, boxes = (np.load(file) for _ in iter(file.peek, b""))
    assert [one.tolist() for one in np.split(boxes, offsets[1:-1])] == expected
