"""Boxes from each format, and the stops for those that cannot be trusted."""

import csv
import json
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import pipeprep
from pipeprep import DataError, UsageError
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
    voc,
    yolo,
)
from tests.helpers import packed

ROWS = pd.DataFrame(
    [[name, *box] for name, boxes in SCENES.items() for box in boxes or [[np.nan] * 5]],
    columns=["image", "left", "top", "right", "bottom", "label"],
)
ROWS = ROWS.assign(w=ROWS.right - ROWS.left, h=ROWS.bottom - ROWS.top)


@pytest.fixture(autouse=True)
def images():
    put_images()


def stop(boxes, match, kind=DataError, **options):
    with pytest.raises(kind, match=match):
        packed("images", "stopped.h5", boxes=boxes, **options)
    assert not Path("stopped.h5").exists()


@pytest.mark.parametrize("write", WRITERS)
def test_every_format_gives_the_same_boxes(write, path):
    store = packed("images", path, boxes=write(), size=48)
    check_boxes(store, scale=(0.5, 0.75))
    assert store.boxes.classes == CLASSES and store.targets is None
    assert pipeprep.verify(path, source="images").ok


@pytest.mark.parametrize("write", WRITERS)
def test_boxes_are_read_inside_an_archive(write):
    name = write()
    shutil.make_archive("../data", "zip", ".")
    store = packed("../data.zip/images", boxes=f"../data.zip/{name}")
    check_boxes(store)
    assert store.boxes.classes == CLASSES


def test_yolo_is_found_beside_its_images_or_in_its_usual_folders():
    put("images/README.txt", "About this set")
    check_boxes(packed("images", boxes=yolo(folder="images")))
    put_images(folder="set/images/train")
    yolo(folder="set/labels/train")
    put("set/data.yaml", "nc: 3\nnames:\n  0: no\n  2: 'c: d'\n  1: 1.0 # a comment\n")
    store = packed("set/images/train", "y.h5", boxes="set/labels/train")
    assert store.boxes.classes == ["no", "1.0", "c: d"]
    assert len(packed("set", "z.h5", boxes="set/labels").boxes[3]) == 3


def test_yolo_classes_need_one_list_that_names_them_all():
    yolo()
    put("data.yaml", "names: [ant, cow, bee]")
    stop("labels", "name different classes")
    Path("classes.txt").unlink()
    put("data.yaml", "names: [ant, bee]")
    stop("labels", r"(?s)names 2 classes.*a\.txt")
    Path("data.yaml").unlink()
    assert packed("images", boxes="labels").boxes.classes == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("labels/c.txt", "0 .1 .1 .2 .1 .2 .2", "line 1 has 7 values"),
        ("labels/c.txt", "\ncat .5 .5 .1 .1", "line 2 has 'cat'"),
        ("labels/c.txt", "0 .5 nan .1 .1", "'nan'"),
        ("labels/c.txt", "0 48 32 10 10", "divide these"),
        ("xml/c.xml", "<annotation><object>", "not XML"),
        ("xml/c.xml", "<annotations/>", "not VOC's"),
        ("xml/c.xml", "<annotation><object><name>a</name></object></annotation>", "<xmin> of object 1"),
        ("xml/c.xml", '<!DOCTYPE a [<!ENTITY e "x">]><annotation>&e;</annotation>', "entity"),
    ],
)  # fmt: skip
def test_a_faulty_file_is_named(name, text, cause):
    voc(), yolo(), put(name, text)
    stop(name.split("/")[0], f"{name}.*{cause}")


def test_a_folder_of_two_formats_stops():
    stop(voc(folder=yolo()), "both VOC")


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (ROWS, {}),
        (ROWS.drop(columns=["right", "bottom"]), {}),
        (ROWS.rename(columns={"w": "width", "h": "height"}), {}),
        (ROWS, {"box_columns": "top,left,bottom,right", "id": "image"}),
        (ROWS[["image", "label", "w", "h"]].assign(CX=ROWS.left + ROWS.w / 2, CY=ROWS.top + ROWS.h / 2), {}),
        (ROWS.set_axis(["image", *"pqrstuv"], axis=1), {"box_columns": list("pquv"), "box_format": "xywh", "box_class": "t"}),
        (ROWS[["image", "label"]].assign(bbox=[None if np.isnan(row[0]) else row for row in ROWS.iloc[:, 1:5].values.tolist()]), {"box_format": "xyxy"}),
    ],
)  # fmt: skip
def test_a_table_is_read_by_its_names_or_the_options(frame, options):
    store = packed("images", boxes=frame, **options)
    check_boxes(store)
    assert store.boxes.classes == ["0", "1", "2"]
    frame.to_csv("t.csv", index=False)
    check_boxes(packed("images", "t.h5", boxes="t.csv", **options))


def test_boxes_may_be_nested_in_a_row_for_each_image():
    rows = [
        {"file_name": f"{name}.png", "objects": {"bbox": [box[:4] for box in boxes], "category": [box[4] for box in boxes]}}
        for name, boxes in SCENES.items()
    ]  # fmt: skip
    put("metadata.jsonl", "\n".join(map(json.dumps, rows)))
    check_boxes(packed("images", boxes="metadata.jsonl", box_format="xyxy"))


@pytest.mark.parametrize("options", [{}, {"box_columns": "found", "labels": "t.csv"}])
def test_records_may_be_written_as_python_shows_them(options):
    keys = "xmin", "ymin", "xmax", "ymax", "class"
    cells = [[dict(zip(keys, box, strict=True)) for box in boxes] for boxes in SCENES.values()]
    frame = pd.DataFrame({"image": list(SCENES), "found": cells})
    frame.to_csv("t.csv", index=False)
    check_boxes(packed("images", boxes="t.csv", **options))
    assert pipeprep.verify("s.h5", source="images", labels=options.get("labels")).ok


def test_a_label_beside_the_records_may_be_the_images():
    frame = pd.DataFrame({"image": list(SCENES), "label": list("ppqq")})
    frame["boxes"] = "[{'left': 1, 'top': 2, 'w': 3, 'h': 4}]"
    stop(frame, "may be in label")
    assert packed("images", boxes=frame, box_class="label").boxes[3].tolist() == [[1, 2, 4, 6, 1]]


def test_classes_that_are_spelt_nearly_alike_stop():
    stop(ROWS.assign(label=["bee", "BEE", "", "bee", "ant", "ant", "ant"]), "nearly alike.*BEE")


def test_where_chooses_among_the_boxes_of_an_image():
    ROWS.drop(columns=["w", "h"]).assign(reader=list("pqqqpqp")).to_csv("t.csv", index=False)
    options = {"boxes": "t.csv", "labels": "t.csv"}
    with pytest.raises(DataError, match='box_class="reader"'):
        packed("images", **options)
    store = packed("images", where="reader=q", **options)
    check_boxes(store, SCENES | {"a": SCENES["a"][1:], "d": SCENES["d"][1:2]})
    assert pipeprep.verify("s.h5", source="images", labels="t.csv").ok


def test_the_column_of_classes_may_be_the_target_too():
    frame = ROWS.drop(columns=["w", "h"]).assign(label=ROWS.left.notna().astype(int))
    store = packed("images", boxes=frame, labels=frame, target="label")
    assert store.targets.tolist() == [1, 0, 1, 1] and len(store.boxes[3]) == 3


@pytest.mark.parametrize("source", ["images", "small"])
def test_verify_compares_the_boxes_in_a_table_without_the_images(source):
    exif = Image.Exif()
    exif[274] = 3
    put("images/a.png", picture([]), exif=exif)
    pipeprep.resize("images", "small", size=48, fit="stretch", quiet=True)
    scenes = {name: boxes for name, boxes in SCENES.items() if boxes}
    packed(source, boxes=table(scenes), labels="boxes.csv", assume_empty=True, mask_frame="upright")
    assert pipeprep.verify("s.h5", labels="boxes.csv").ok
    report = pipeprep.verify("s.h5", labels=table(scenes | {"d": SCENES["d"][:2]}))
    assert [fault.name for fault in report.stores[0].changes] == ["d"]
    assert not pipeprep.verify("s.h5", labels=table(header="file,a,b,c,d,class")).ok


def test_yolo_names_are_never_passed_over_for_lack_of_the_extra(monkeypatch):
    yolo(), Path("classes.txt").unlink(), put("data.yaml", "names: [ant, bee, cow]")
    monkeypatch.setitem(sys.modules, "yaml", None)
    stop("labels", "`yolo` extra: pip install", pipeprep.PipeprepError)


def test_yolo_names_are_found_above_the_labels_in_a_bucket(tmp_path):
    yolo(folder="set/train/labels"), Path("classes.txt").rename("set/classes.txt")
    pytest.importorskip("fsspec").filesystem("memory").put("set", tmp_path.name, recursive=True)
    store = packed("images", boxes=f"memory://{tmp_path.name}/train/labels")
    check_boxes(store)
    assert store.boxes.classes == CLASSES


def test_a_table_with_two_readings_stops():
    stop(table(header="file,x,y,w,h,class"), "box_format")
    stop(table(header="file,p,q,r,s,class"), "box_columns")
    stop(ROWS.assign(x1=0, y1=0, x2=1, y2=1), "could be")
    stop(ROWS.assign(class_name="x"), "label or class_name")
    stop(table(header="file,x1,y1,x2,y2,species"), "may be in species")
    store = packed("images", boxes="boxes.csv", box_class="none")
    assert store.boxes.classes == ["0"] and not store.boxes[3][:, 4].any()


@pytest.mark.parametrize("numbers", [[3, 1, np.nan, 3, 1, 1, 3], [0, 1, 0, 0, 1, 1, 0]])
def test_class_numbers_under_an_unknown_name_stop(numbers):
    frame = ROWS.drop(columns="label").assign(digit=numbers)
    stop(frame, "may be in digit\\b")
    store = packed("images", boxes=frame, box_class="digit")
    assert store.boxes[0][:, 4].tolist() == numbers[:2]


def test_columns_that_measure_the_boxes_are_no_classes():
    frame = pd.DataFrame({"image": list("aabbcd"), "left": 1, "top": 2, "right": [5, 8] * 3})
    frame = frame.assign(bottom=9, w=frame.right - 1, area=(frame.right - 1) * 7)
    assert packed("images", boxes=frame.assign(score=[0.5, 0.9] * 3)).boxes.classes == ["0"]


def test_faulty_rows_are_shown():
    stop(ROWS.assign(top=ROWS.top.where(ROWS.image != "c")), "(?s)part of a box.*row 3")
    stop(ROWS.assign(label=ROWS.label.where(ROWS.image != "c")), "a box and no class")
    stop(ROWS.assign(top="x"), "something else than a number")


def test_the_table_of_boxes_may_also_be_the_labels():
    frame = ROWS.drop(columns=["w", "h"]).assign(farm=ROWS.image.map(dict(zip("abcd", "ppqq", strict=True))))  # fmt: skip
    frame.to_csv("t.csv", index=False)
    store = packed("images", boxes="t.csv", labels="t.csv", folds=2, group="farm")
    check_boxes(store)
    assert store.table["fold"].tolist() in ([0, 0, 1, 1], [1, 1, 0, 0]) and store.targets is None
    assert pipeprep.verify("s.h5", source="images", labels="t.csv").ok
    frame.assign(top=frame.top + (frame.image == "c")).to_csv("t.csv", index=False)
    assert not pipeprep.verify("s.h5", source="images").ok
    store = packed("images", "q.h5", boxes=frame, labels=frame, where="farm=p")
    check_boxes(store, {name: SCENES[name] for name in "ab"})


def test_crowds_and_boxes_without_area_are_left_out_and_counted():
    def change(document):
        first = document["annotations"][0]
        document["annotations"] += [first | {"iscrowd": 1}, first | {"bbox": [5, 5, 0, 9]}]

    report = str(pipeprep.pack("images", "s.h5", boxes=coco(change=change)))
    assert "1 crowd box" in report and "1 box without area" in report
    check_boxes(pipeprep.open("s.h5"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda document: document.pop("annotations"), "lacks a 'annotations'"),
        (lambda document: document["images"].pop(), "no such image"),
        (lambda document: document["categories"].pop(), "no such category"),
        (lambda document: document["images"].append(document["images"][0]), "twice"),
        (lambda document: document["images"].append({"id": 1, "file_name": "a.png"}), "each image once"),
        (lambda document: document["annotations"][0].pop("bbox"), r"(?s)no bbox.*a\.png"),
        (lambda document: document.update(images=3), "not laid out"),
    ],
)  # fmt: skip
def test_a_faulty_coco_file_stops(change, cause):
    stop(coco(change=change), cause)


@pytest.mark.parametrize("write", WRITERS)
def test_a_box_just_over_the_edge_is_clipped_and_one_further_out_stops(write):
    stop(write(SCENES | {"c": [[30, 16, 99, 48, 1]]}), r"c\.png.*outside an image 96 wide")
    report = pipeprep.pack("images", "s.h5", boxes=write(SCENES | {"c": [[-1, 16, 98, 48, 1]]}))
    assert "1 clipped" in str(report)
    check_boxes(pipeprep.open("s.h5"), SCENES | {"c": [[0, 16, 96, 48, 1]]})


def test_misplaced_boxes_stop_or_are_skipped():
    stop(coco(size=(192, 128)), "192 wide and 128 high, and this one is 96 wide")
    stop(voc(size=(64, 96)), r"a\.xml.*64 wide")
    stop(ROWS.assign(width=100, height=64), "100 wide")
    stop(table(SCENES | {"c": [[0.1, 0.2, 0.5, 0.6, 1]]}), "fractions, where pixels")
    stop(table(SCENES | {"c": [[30, 16, 20, 48, 1]]}), "ends before it starts")
    assert packed("images", boxes="boxes.csv", skip_bad=True).ids.tolist() == ["a", "b", "d"]


@pytest.mark.parametrize("write", WRITERS)
def test_an_image_without_annotation_needs_an_option(write):
    boxes = write({name: boxes for name, boxes in SCENES.items() if boxes})
    stop(boxes, r"(?s)b\.png.*assume_empty")
    check_boxes(packed("images", boxes=boxes, assume_empty=True))
    assert pipeprep.verify("s.h5", source="images").ok
    Path("images/d.png").unlink()
    stop(boxes, "(?s)has no image.*subset", assume_empty=True)
    assert packed("images", "few.h5", boxes=boxes, subset=True).ids.tolist() == ["a", "c"]
    assert pipeprep.verify("few.h5", source="images").ok


def test_idle_options_are_refused():
    stop(None, "box_format.* needs .*boxes", UsageError, box_format="xywh")
    stop(coco(), "in a table", UsageError, box_class="name")
    packed("images", boxes=coco())
    with pytest.raises(UsageError, match=r"boxes.* needs the original"):
        packed("s.h5", "t.h5", boxes=coco())


def put_turned(orientation, boxes):
    exif = Image.Exif()
    exif[274] = orientation
    shutil.rmtree("images")
    put("images/a.png", picture(boxes), exif=exif)


@pytest.mark.parametrize("orientation", range(2, 9))
def test_boxes_follow_an_exif_turn_once_their_frame_is_known(orientation):
    scene = {"a": SCENES["d"]}
    put_turned(orientation, scene["a"])
    stop(table(scene), "mask_frame=.upright")
    stop(yolo(scene), "mask_frame=.upright")
    if orientation < 5:
        stop(coco(scene), "mask_frame=.upright")
    proof = {} if orientation >= 5 else {"mask_frame": "stored"}
    store = packed("images", boxes=coco(scene), **proof)
    check_tight(store[0], store.boxes[0], 0)
    upright = {"a": store.boxes[0].astype(int).tolist()}
    proof = {} if orientation >= 5 else {"mask_frame": "upright"}
    check_boxes(packed("images", "u.h5", boxes=voc(upright, size=store[0].shape[1::-1]), **proof), upright)  # fmt: skip
    check_boxes(packed("images", "n.h5", boxes=table(scene), no_exif=True), scene)


def test_a_decoder_may_not_move_the_pixels_from_under_the_boxes():
    stop(yolo(), "decode.* gives", decode=lambda data: np.zeros((64, 64, 3), np.uint8))


def independent_reading(folder):
    """The source, the boxes' location, and by each image's stem its boxes with their names."""
    found = {}
    if folder.name == "coco":
        document = json.loads((folder / "annotations.json").read_text())
        names = {one["id"]: one["name"] for one in document["categories"]}
        for image in document["images"]:
            own = [one for one in document["annotations"] if one["image_id"] == image["id"]]
            found[image["file_name"][:-4]] = [
                [x, y, x + w, y + h, names[one["category_id"]]]
                for one in own
                for x, y, w, h in [one["bbox"]] * (not one["iscrowd"])
            ]
        return "images", "annotations.json", found
    edges = "xmin", "ymin", "xmax", "ymax"
    for file in folder.glob("Annotations/*"):
        found[file.stem] = [
            [*(one.findtext(f"bndbox/{edge}") for edge in edges), one.findtext("name")]
            for one in ElementTree.parse(file).findall("object")
        ]
    if found:
        return "JPEGImages", "Annotations", found
    for file in folder.glob("labels/*"):
        lines = np.loadtxt(file)[:, 1:] * (Image.open(folder / f"images/{file.stem}.jpg").size * 2)
        found[file.stem] = [
            [x - w / 2, y - h / 2, x + w / 2, y + h / 2, "0"] for x, y, w, h in lines
        ]
    if found:
        return "images", "labels", found
    for row in csv.DictReader((folder / "labels.csv").read_text().splitlines()):
        found.setdefault(row["filename"][:-4], []).append([*map(row.get, edges), row["class"]])
    return "images", "labels.csv", found


@pytest.mark.parametrize("name", ["coco", "voc", "wheat_yolo", "raccoon_csv"])
def test_real_boxes_come_back_as_they_were_written(real, name, path):
    folder = real / "boxes" / name
    source, boxes, expected = independent_reading(folder)
    store = packed(folder / source, path, boxes=folder / boxes, size=64, fit="pad")
    assert sorted(store.ids) == sorted(expected)
    for row, stem in enumerate(store.ids):
        ours, theirs = (
            store.restore_boxes(row, store.boxes[row]),
            np.reshape(expected[stem], (-1, 5)),
        )
        np.testing.assert_allclose(ours[:, :4], theirs[:, :4].astype(float), atol=0.1)
        assert [store.boxes.classes[int(k)] for k in ours[:, 4]] == theirs[:, 4].tolist()
