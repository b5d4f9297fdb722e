"""`--masks instances.json`, with pycocotools' own `annToMask` as the oracle."""

import json
import re
import sys
import warnings

import numpy as np
import pytest
from PIL import Image

import pipeprep
from tests.drawing import photo, put
from tests.helpers import packed

tools = pytest.importorskip("pycocotools.mask")
COCO = pytest.importorskip("pycocotools.coco").COCO
pytestmark = pytest.mark.usefixtures("own_folder")
HEIGHT, WIDTH = 30, 40
TRIANGLE, SQUARE = [2, 2, 37.5, 4, 6, 28], [8, 6, 14, 6, 14, 12, 8, 12]


def compressed(seed):
    blocks = np.random.default_rng(seed).random((6, 8)) < 0.3
    runs = tools.encode(np.asfortranarray(blocks.repeat(5, 0).repeat(5, 1), np.uint8))
    return runs | {"counts": runs["counts"].decode()}


def annotated(*outlines, categories=((3, "car"), (7, "cat")), path="c.json"):
    """Each argument is an image's pairs of a category and an outline."""
    images, annotations = [], []
    for number, own in enumerate(outlines):
        put(f"in/{number}.png", photo(WIDTH, HEIGHT, number))
        images.append({"id": number, "file_name": f"{number}.png", "height": 30, "width": 40})
        annotations += [
            {"image_id": number, "category_id": category, "segmentation": outline}
            | {"bbox": [8, 6, 6, 6], "iscrowd": int(isinstance(outline, dict))}
            for category, outline in own
        ]
    document = {
        "images": images,
        "annotations": [one | {"id": number} for number, one in enumerate(annotations)],
        "categories": [{"id": number, "name": name} for number, name in categories],
    }
    return put(path, json.dumps(document))


def four_images(last=SQUARE):
    runs = {"size": [HEIGHT, WIDTH], "counts": [35, 10, 20, 10, 1125]}
    first = [(7, [SQUARE]), (3, [TRIANGLE, [30, 20, 38, 20, 34, 29]])]
    return annotated(first, [(3, runs), (7, compressed(1))], [], [(7, [last])])


def expected(file):
    """By file name, with smaller objects over larger ones."""
    coco, masks = COCO(str(file)), {}
    for image in coco.imgs.values():
        mask = masks[image["file_name"][:-4]] = np.zeros((image["height"], image["width"]), "u1")
        own = coco.imgToAnns[image["id"]]
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # by NumPy 2
            shapes = [(coco.annToMask(one), one["category_id"]) for one in own]
        for inside, value in sorted(shapes, key=lambda shape: -int(shape[0].sum())):
            mask[inside == 1] = value
    return masks


def assert_right(store, file):
    masks = expected(file)
    assert sorted(store.ids) == sorted(masks)
    for name, mask in zip(store.ids, store.masks, strict=True):
        right = Image.fromarray(masks[name]).resize(mask.shape[::-1], Image.Resampling.NEAREST)
        assert np.array_equal(mask, right), name


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_drawing_gives_no_warning():
    file = four_images()
    assert_right(packed("in", masks=file), file)


def changes(path="s.h5", **options):
    found = pipeprep.verify(path, source="in", **options).stores[0].changes
    return [(fault.name, fault.cause) for fault in found]


def test_polygons_and_both_kinds_of_runs(path):
    store = packed("in", path, masks=(file := four_images()))
    assert_right(store, file)
    assert store.masks.classes == ["background", "", "", "car", "", "", "", "cat"]
    assert store.masks[store.ids.tolist().index("0")][9, 11] == 7 and not changes(path)


def test_info_lists_the_categories_that_are_present_first():
    packed("in", masks=annotated([(7, [SQUARE])]))
    listed = re.findall(r"^ +(\d+ \w*) .*%", str(pipeprep.info("s.h5")), re.MULTILINE)
    assert listed == ["0 background", "7 cat", "3 car"]


def test_real_annotations_beside_their_boxes(real):
    file = real / "boxes/coco/annotations.json"
    store = packed(real / "boxes/coco/images", masks=file, boxes=file, size=500)
    assert_right(store, file)
    assert sum(map(len, store.boxes)) == 35


def test_a_file_of_masks_and_boxes_is_parsed_once(monkeypatch):
    file, loads, parsed = four_images(), json.loads, []

    def counting(text, **options):
        parsed.append(text == file.read_text())
        return loads(text, **options)

    monkeypatch.setattr(json, "loads", counting)
    store = packed("in", masks=file, boxes=file, size=(15, 20))
    assert sum(parsed) == 1
    assert store.boxes[3].tolist() == [[4, 3, 7, 6, 1]]
    assert store.masks[3][3:6, 4:7].min() == 7 and np.count_nonzero(store.masks[3]) == 9


def test_a_changed_annotation_is_noticed_and_only_its_row_is_redone():
    packed("in", masks=four_images())
    file = four_images(last=TRIANGLE)
    assert changes() == [("3", "has its mask changed")]
    (report,) = pipeprep.pack("in", "s.h5", masks=file, quiet=True).outputs
    assert (report.decoded, report.images) == (1, 4)
    assert_right(pipeprep.open("s.h5"), file)
    moved = file.rename("moved.json")
    assert "--masks" in changes()[0][1] and not changes(masks=moved)


def test_a_resumed_run_redoes_a_row_whose_annotation_has_changed():
    file = four_images()
    whole = put("in/0.png", b"broken")
    with pytest.raises(pipeprep.DataError, match=whole.name):
        packed("in", masks=file, size=(HEIGHT, WIDTH))
    file = four_images(last=TRIANGLE)
    assert_right(packed("in", masks=file, size=(HEIGHT, WIDTH)), file)


def test_resize_tiles_and_repacking():
    file = four_images()
    pipeprep.resize("in", "small", size=(15, 20), masks=file, quiet=True)
    assert pipeprep.verify("small", source="in").ok
    direct = packed("in", size=(15, 20), masks=file)
    for source in ("small", "s.h5"):
        again = packed(source, "again.npy", overwrite=True)
        assert np.array_equal(again.masks, direct.masks)
        assert again.masks.classes == direct.masks.classes
    tiles, masks = packed("in", "tiles.h5", masks=file, tile=20), expected(file)
    for name, (left, top, right, bottom), mask in zip(
        tiles.originals, tiles.regions.astype(int), tiles.masks, strict=True
    ):
        assert np.array_equal(mask, masks[name][top:bottom, left:right])


def test_an_image_that_the_file_does_not_list():
    file = four_images()
    put("in/4.png", photo(WIDTH, HEIGHT))
    with pytest.raises(pipeprep.DataError, match=r"(?s)4\.png.*assume.empty"):
        packed("in", masks=file)
    assert not packed("in", masks=file, assume_empty=True).masks[4].any() and not changes()
    assert len(packed("in", "t.h5", masks=file, subset=True)) == 4 and not changes("t.h5")


def test_categories_that_a_byte_or_the_background_would_lose():
    file = annotated([(0, [TRIANGLE]), (300, [SQUARE])], categories=[(0, "car"), (300, "cat")])
    with pytest.raises(pipeprep.DataError, match="0=1"):
        packed("in", masks=file)
    store = packed("in", masks=file, mask_map="0=1")
    assert np.unique(store.masks[0]).tolist() == [0, 1, 300] and store.masks.classes[1] == "car"
    without = packed("in", "t.h5", masks=file, mask_map="0=1,300=0")
    assert without.masks[0][9, 11] == 1 and without.masks.classes == ["background", "car"]


def test_another_split_must_number_its_categories_alike():
    packed("in", masks=four_images())
    other = annotated([(3, [SQUARE])], [], [], [], categories=[(3, "cat")], path="val.json")
    with pytest.raises(pipeprep.DataError, match="cat  is 3 here"):
        packed("in", "val.h5", masks=other, like="s.h5")
    assert packed("in", "val.h5", masks=other, like="s.h5", mask_map="3=7").masks[0].max() == 7


@pytest.mark.parametrize(
    ("outline", "words"),
    [
        ([], "no polygon or runs"),
        ([[*SQUARE, 3]], "pairs of x and y"),
        ([[0, 0, 1e9, 0, 9, 9]], "far outside"),
        ([[0.1, 0.1, 0.5, 0.1, 0.3, 0.9]], "fractions"),
        ({"size": [40, 30], "counts": [1200]}, "for a size of"),
        ({"size": [30, 40], "counts": [5, 5]}, "do not add up"),
        ({"size": [30, 40], "counts": compressed(0)["counts"][:-4]}, "do not add up"),
    ],
)
def test_an_annotation_that_cannot_be_drawn(outline, words):
    file = annotated([(3, [SQUARE])], [(3, [SQUARE, [1, 1, 2, 2]])], [(3, outline)])
    with pytest.raises(pipeprep.DataError, match=f"2.png.*{words}"):
        packed("in", masks=file)
    assert np.array_equal(*packed("in", masks=file, skip_bad=True).masks)


def test_an_image_of_another_size_than_stated():
    file = four_images()
    put("in/1.png", photo(80, 60))
    with pytest.raises(pipeprep.DataError, match="40 wide and 30 high"):
        packed("in", masks=file, size=16)


@pytest.mark.parametrize("drawn_upright", [True, False])
def test_the_stated_size_shows_the_frame_of_a_turned_image(drawn_upright):
    file = annotated([(3, [TRIANGLE])])
    exif = Image.Exif()
    exif[0x0112] = 6
    put("in/0.png", photo(HEIGHT, WIDTH) if drawn_upright else photo(WIDTH, HEIGHT), exif=exif)
    mask = np.rot90(expected(file)["0"], 0 if drawn_upright else -1)
    assert np.array_equal(packed("in", masks=file).masks[0], mask)


def test_a_file_of_boxes_alone():
    with pytest.raises(pipeprep.DataError, match="no polygons or runs"):
        packed("in", masks=annotated([(3, None)]))


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pycocotools", None)
    with pytest.raises(pipeprep.UsageError, match="pip install pycocotools"):
        packed("in", masks=four_images())
