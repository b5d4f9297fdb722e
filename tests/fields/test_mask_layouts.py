"""Miniatures of well-known sets, as they unpack. Each image shows its true mask as brightness."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pipeprep
from tests.drawing import photo, put
from tests.helpers import cli, packed

SHAPE = (24, 32)


def blob(number, value=1, side=8):
    """A square at a place of its own, and so no flip of any other."""
    mask, top, left = np.zeros(SHAPE, np.uint8), 8 * (number % 2), 8 * (number // 2 % 3)
    mask[top : top + side, left : left + side] = value
    return mask


def show(path, mask, step=60):
    put(path, Image.fromarray((mask * step + 20).astype(np.uint8)).convert("RGB"), quality=100)


def draw(path, values, mode=None):
    image = Image.fromarray(values)
    put(path, image.convert(mode) if mode else image)


def draw_indices(path, values):
    image = Image.fromarray(values)
    image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0] + [9] * 759)
    put(path, image)


def assert_true(store, count, step=60):
    assert len(store) == count and store.masks[:].any()
    for image, mask in zip(store, store.masks, strict=True):
        if mask.ndim == 3:
            mask = mask @ np.arange(1, mask.shape[2] + 1)
        np.testing.assert_array_equal(mask, np.rint((image[..., 0] - 20.0) / step))


def pack(command, *adds):
    """Right at once, or else with the options that its stop prints, which must be `adds`."""
    source, *options = shlex.split(command)
    done = cli("pack", source, "s.h5", *options)
    if adds:
        pasted = next(line for line in done.stderr.splitlines() if line.startswith("  --"))
        assert done.returncode == 1 and shlex.split(pasted) == list(adds), done.stderr
        done = cli("pack", source, "s.h5", *options, *adds)
    assert done.returncode == 0, done.stderr
    table = {"labels": options[options.index("--labels") + 1]} if "--labels" in options else {}
    assert pipeprep.verify("s.h5", source=source, **table).ok
    return pipeprep.open("s.h5")


def runs(mask, relative=False):
    """Down the columns, pixel by pixel."""
    found, end, flat = [], 0, [*mask.T.ravel(), 0]
    for place, value in enumerate(flat):
        if value and not (place and flat[place - 1]):
            length = flat.index(0, place) - place
            found += [place - end if relative else place + 1, length]
            end = place + length
    return " ".join(map(str, found))


def cityscapes():
    for number in range(6):
        city = ("aachen", "bochum")[number // 3]
        frame, ids = (
            f"train/{city}/{city}_00000{number % 3}_0000{19 + number // 3}",
            blob(number, 7) + 4,
        )
        show(f"leftImg8bit/{frame}_leftImg8bit.png", ids, 10)
        draw(f"gtFine/{frame}_gtFine_labelIds.png", ids)
        draw(f"gtFine/{frame}_gtFine_instanceIds.png", ids.astype(np.uint16) * 1000)
        draw(f"gtFine/{frame}_gtFine_color.png", np.dstack([ids, ids * 9, ids, ids * 0 + 255]))
        put(f"gtFine/{frame}_gtFine_polygons.json", "{}")


def test_cityscapes():
    cityscapes()
    images, masks = "{folder}/{name}_leftImg8bit", "{folder}/{name}_gtFine_labelIds"
    command = "leftImg8bit/train --masks gtFine/train"
    assert_true(pack(command, "--pattern", images, "--mask-pattern", masks), 6, 10)


def test_cityscapes_by_city():
    cityscapes()
    store = pack(
        "leftImg8bit/train --pattern {city}/{frame}_leftImg8bit --masks gtFine/train "
        "--mask-pattern {city}/{frame}_gtFine_labelIds --folds 2 --group city"
    )
    assert_true(store, 6, 10)
    assert len(set(zip(store.table["city"], store.table["fold"], strict=True))) == 2


def test_busi():
    for number in range(6):
        kind = ("benign", "malignant", "normal")[number // 2]
        stem, whole = f"BUSI/{kind}/{kind} ({number % 2 + 1})", blob(number, kind != "normal")
        draw(f"{stem}_mask.png", whole * 255, ("1", "RGB")[number % 2])
        if number == 1:
            draw(f"{stem}_mask_1.png", blob(4, 255), "1")
            whole |= blob(4)
        show(f"{stem}.png", whole)
    store = pack("BUSI", "--mask-pattern", "{id}_mask*", "--mask-threshold", "1")
    assert_true(store, 6)
    assert store.classes == ["benign", "malignant", "normal"]
    done = cli("pack", "BUSI", "other.h5", "--mask-suffix", "_mask", "--assume-empty")
    assert done.returncode == 1 and "{id}_mask*" in done.stderr


def test_mvtec():
    for number in range(6):
        kind = ("broken_large", "contamination", "good")[number // 2]
        show(f"bottle/test/{kind}/00{number % 2}.png", blob(number, kind != "good"))
        if kind != "good":
            draw(f"bottle/ground_truth/{kind}/00{number % 2}_mask.png", blob(number, 255))
    adds = "--mask-pattern", "{id}_mask", "--assume-empty", "--mask-threshold", "128"
    stop = cli("pack", "bottle/test", "s.h5", "--masks", "bottle/ground_truth").stderr
    assert "never annotated, add instead:\n  --mask-pattern '{id}_mask' --subset --mask-t" in stop
    assert_true(pack("bottle/test --masks bottle/ground_truth", *adds), 6)


def test_severstal():
    rows = ["ImageId,ClassId,EncodedPixels"]
    for number, classes in enumerate([(1,), (), (2, 3), (), (3,)]):
        name, defects = f"000{number}cc93b.jpg", [blob(number + k, k) for k in classes]
        rows += [f"{name},{mask.max()},{runs(mask)}" for mask in defects]
        show(f"train_images/{name}", sum(defects, blob(0, 0)))
    put("train.csv", "\n".join(rows))
    options = "--labels train.csv --rle EncodedPixels --rle-order columns --rle-class ClassId"
    store = pack(f"train_images {options}", "--assume-empty")
    assert_true(store, 5)
    assert sorted(store.ids) == sorted(path.name for path in Path("train_images").iterdir())


def test_siim_pneumothorax():
    scans = pytest.importorskip("tests.imaging.scans")
    rows = ["ImageId, EncodedPixels"]
    for number, places in enumerate([(1,), (), (2, 5), None]):
        uid = f"1.2.276.0.7230010.3.1.4.8323329.{number}"
        rows += [f"{uid}, {runs(blob(place), relative=True)}" for place in places or ()]
        rows += [f"{uid}, -1"] * (places == ())
        shades = sum(map(blob, places or ()), blob(0, 0)) * 60 + 20
        scan = scans.dicom(shades, WindowCenter=128, WindowWidth=256)
        put(f"dicom-images-train/{uid}.2/{uid}.3/{uid}.dcm", scan)
    put("train-rle.csv", "\n".join(rows))
    command = "dicom-images-train --labels train-rle.csv --rle EncodedPixels --rle-order columns"
    assert_true(pack(command, "--assume-empty", "--rle-relative"), 4)


def test_davis_by_video():
    for number in range(6):
        frame = f"480p/{('bear', 'boat', 'bus')[number // 2]}/0000{number % 2}"
        objects = blob(number) + blob(number + 1, 2)
        show(f"DAVIS/JPEGImages/{frame}.jpg", objects)
        draw_indices(f"DAVIS/Annotations/{frame}.png", objects)
    command = "DAVIS/JPEGImages/480p --masks DAVIS/Annotations/480p --folds 3"
    source, *options = command.split()
    done = cli("pack", source, "s.h5", *options)
    assert done.returncode and "--pattern" in done.stderr and "--group" in done.stderr
    store = pack(command + " --pattern {video}/* --group video")
    assert_true(store, 6)
    assert len(set(zip(store.table["video"], store.table["fold"], strict=True))) == 3


def test_oxford_pets_trimaps():
    for number, name in enumerate(["Abyssinian_1", "Abyssinian_10", "great_pyrenees_1"]):
        trimap = 2 - blob(number) + blob(number + 1)
        show(f"images/{name}.jpg", trimap)
        draw(f"annotations/trimaps/{name}.png", trimap)
        put(f"annotations/trimaps/._{name}.png", b"\0\5\x16\7")
    put("images/Abyssinian_1.mat", b"MATLAB 5.0 MAT-file")
    assert_true(pack("images --masks annotations/trimaps"), 3)


@pytest.mark.parametrize(
    ("image", "mask", "command", "pattern", "mask_pattern"),
    [
        ("in/2#_training", "gt/2#_manual1", "in --masks gt", "{name}_training", "{name}_manual1"),
        ("in/1#_sat", "in/1#_mask", "in", "{name}_sat", "{name}_mask"),
        ("in/la_00#_0000", "gt/la_00#", "in --masks gt", "la_{name}_0000", "la_{name}"),
        ("in/c#/photo/a", "gt/c#/drawn/a", "in --masks gt --no-target", "c{folder}/photo/a", "c{folder}/drawn/a"),
        ("in/u#_000#", "gt/u#_road_000#", "in --masks gt", "u{name}_{name2}", "u{name}_road_{name2}"),
        ("in/#", "gt/0000#_skin", "in --masks gt", "", "{id}_skin"),
        ("in/0001TP_00#", "in/0001TP_00#_L", "in", "", "{id}_L"),
        ("in/f#_color", "in/f#_sem", "in", "f{name}_color", "f{name}_sem"),
        ("in/p#/scan/p#", "in/p#/lesion/p#_x", "in --mask-suffix _x --no-target", "", "{id}/lesion/{id}_x"),
        ("in/a#", "gt/drawn/mask_a#", "in --masks gt", "", "drawn/mask_{id}"),
        ("in/p#/p#_1", "in/p#/p#_1_mask", "in", "", "{id}_mask"),
    ],
)  # fmt: skip
def test_other_names(image, mask, command, pattern, mask_pattern):
    for number in range(3):
        show(image.replace("#", str(number)) + ".png", blob(number))
        draw(mask.replace("#", str(number)) + ".png", blob(number))
    adds = ["--pattern", pattern] * bool(pattern) + ["--mask-pattern", mask_pattern]
    assert_true(pack(command, *adds), 3)


def test_a_folder_of_objects_for_each_image():
    for number, name in enumerate(["00071198d0", "003cee8935", "00ae65c1c6"]):
        show(f"stage1/{name}/images/{name}.png", blob(number) + blob(number + 1))
        for k in (0, 1):
            draw(f"stage1/{name}/masks/{k}e5{number}f.png", blob(number + k, 255))
    options = "--pattern {id}/images/* --mask-pattern {id}/masks/* --mask-threshold 128"
    assert_true(pack(f"stage1 {options}"), 3)


def test_masks_that_differ_only_in_their_extension():
    for number in range(3):
        show(f"in/{number}.jpg", blob(number))
        draw(f"in/{number}.png", blob(number))
    assert_true(pack("in", "--mask-pattern", "{id}.png"), 3)


def test_isic_2017_has_superpixels_among_its_images():
    for number in range(3):
        show(f"in/ISIC_000{number}.jpg", blob(number))
        draw(f"in/ISIC_000{number}_superpixels.png", blob(1, 40) + blob(2, 80), "RGB")
        draw(f"gt/ISIC_000{number}_segmentation.png", blob(number, 255))
    masks = {"masks": "gt", "mask_suffix": "_Segmentation", "mask_threshold": 128}
    for options in ({}, masks | {"assume_empty": True}):
        with pytest.raises(pipeprep.DataError, match=r"ISIC_\{name\}\.jpg"):
            packed("in", **options)
    assert_true(packed("in", "subset.h5", subset=True, **masks), 3)
    adds = "--pattern ISIC_{name}.jpg --mask-pattern {id}_segmentation --mask-threshold 128"
    assert_true(pack("in --masks gt", *adds.split()), 3)


@pytest.mark.parametrize("with_regions", [False, True])
def test_ph2_has_a_folder_for_each_file_of_a_case(with_regions):
    for number in range(4):
        case = f"IMD00{number + 2}"
        show(f"in/{case}/{case}_Dermoscopic_Image/{case}.bmp", blob(number))
        draw(f"in/{case}/{case}_lesion/{case}_lesion.bmp", blob(number, 255), "1")
        if with_regions and number % 2:
            draw(f"in/{case}/{case}_roi/{case}_R1_Label4.bmp", blob(number, 255, 4), "1")
    stop = cli("pack", "in", "s.h5").stderr
    assert "may be masks of the images beside them" in stop and "{label}" not in stop
    adds = next(line for line in stop.splitlines() if line.startswith("  --"))
    assert_true(pack("in" + adds), 4)


def test_chase_has_two_observers():
    for number in range(4):
        stem = f"in/Image_0{number // 2}{'LR'[number % 2]}"
        show(f"{stem}.jpg", blob(number))
        draw(f"{stem}_1stHO.png", blob(number, 255), "1")
        draw(f"{stem}_2ndHO.png", blob(number + 1, 255), "1")
    assert_true(pack("in --mask-suffix _1stHO", "--pattern", "Image_{name}.jpg"), 4)


def test_versions_that_are_not_drawn_are_samples():
    for number in range(4):
        for ending in (".jpg", "_flip.png"):
            put(f"in/{number}{ending}", photo(32, 32, number))
    assert len(packed("in")) == 8


@pytest.mark.parametrize(
    ("image", "masks", "pattern"),
    [
        ("CXR_#", ("left/CXR_#", "right/CXR_#"), "{class}/{id}"),
        ("#", ("0/0000#_hair", "0/0000#_l_eye"), "0/{id:d}_{class}"),
    ],
    ids=["Montgomery", "CelebAMask-HQ"],
)
def test_a_file_for_each_class(image, masks, pattern):
    for number in range(1, 4):
        show(f"in/{image}.png".replace("#", str(number)), blob(number) + blob(number + 1, 2))
        for k, mask in enumerate(masks):
            draw(f"gt/{mask}.png".replace("#", str(number)), blob(number + k))
    assert_true(pack("in --masks gt", "--mask-pattern", pattern), 3)


def test_an_offered_pattern_keeps_each_folder_in_one_fold():
    cityscapes()
    images, masks = "{folder}/{name}_leftImg8bit", "{folder}/{name}_gtFine_labelIds"
    command = "leftImg8bit/train --masks gtFine/train --folds 2 --no-target"
    store = pack(command, "--pattern", images, "--group=folder", "--mask-pattern", masks)
    assert len(set(zip(store.table["folder"], store.table["fold"], strict=True))) == 2


def test_an_offer_keeps_the_names_that_were_given():
    cityscapes()
    images, masks = "{city}/{name}_leftImg8bit", "{city}/{name}_gtFine_labelIds"
    command = "leftImg8bit/train --masks gtFine/train --folds 2 --pattern {city}/* --group city"
    assert_true(pack(command, "--pattern", images, "--mask-pattern", masks), 6, 10)


def test_camvid_names_its_colours_first():
    show("in/a.png", blob(0))
    draw("gt/a.png", np.dstack([blob(0, 64), blob(0, 0), blob(0, 128)]))
    put("class_dict.csv", "name,r,g,b\r\nVoid,0, 0, 0\r\nSUV 4x4,64, 0, 128\r\n")
    store = packed("in", masks="gt", mask_colors="class_dict.csv")
    assert_true(store, 1)
    assert store.masks.classes == ["Void", "SUV 4x4"]


def test_uw_madison_makes_its_ids_from_the_paths():
    rows = ["id,class,segmentation"]
    for n in range(3):
        show(f"in/case{n}/case{n}_day0/scans/slice_0001_32_24.png", blob(n) + blob(n + 1, 2))
        rows += [f"case{n}_day0_slice_0001,organ{k},{runs(blob(n + k))}" for k in (0, 1)]
    put("train.csv", "\n".join(rows))
    options = "--labels train.csv --rle segmentation --rle-order columns --rle-class class"
    paths = "--pattern {case}/{day}/scans/slice_{n:d}_* --id {day}_slice_{n}"
    assert_true(pack(f"in {options} {paths}"), 3)


def test_clouds_joins_the_image_and_the_class_in_one_column():
    rows = ["Image_Label,EncodedPixels"]
    for n in range(3):
        show(f"in/00{n}a.jpg", blob(n) + blob(n + 1, 2))
        rows += [f"00{n}a.jpg_{name},{runs(blob(n + k))}" for k, name in enumerate(["Fish", "Fog"])]
    put("train.csv", "\n".join(rows))
    options = {"labels": "train.csv", "rle": "EncodedPixels", "rle_order": "columns"}
    with pytest.raises(pipeprep.DataError, match=r"rle.class.{1,2}Label"):
        packed("in", **options)
    assert_true(packed("in", rle_class="Label", **options), 3)
    assert pipeprep.verify("s.h5", labels="train.csv", source="in").ok


def test_coco_annotations_are_left_out_with_their_images():
    pytest.importorskip("pycocotools")
    images = [{"id": k, "file_name": f"{name}.png"} for k, name in enumerate(["a/1", "b/2"])]
    square = {"image_id": 0, "category_id": 1, "segmentation": [[0, 0, 8, 0, 8, 8, 0, 8]]}
    categories = [{"id": 1, "name": "cell"}]
    put("c.json", json.dumps({"images": images, "annotations": [square], "categories": categories}))
    for image in images:
        show(f"in/{image['file_name']}", blob(0))
    assert_true(packed("in", masks="c.json", pattern="a/*"), 1)
    assert pipeprep.verify("s.h5", source="in").ok
