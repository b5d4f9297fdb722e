"""Miniatures of well-known sets, as they unpack. Each image shows its true mask as brightness."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pipeprep
from tests.drawing import put
from tests.helpers import cli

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
        ("in/c#/images/a", "gt/c#/masks/a", "in --masks gt --no-target", "c{folder}/images/a", "c{folder}/masks/a"),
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
