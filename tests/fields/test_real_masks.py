"""Seven public segmentation sets, each against Pillow."""

import csv

import numpy as np
import pytest
from PIL import Image

import pipeprep
from tests.helpers import packed


def as_it_is(image, folder):
    return np.array(image)


def from_128(image, folder):
    return (np.array(image.convert("L")) >= 128).astype(np.uint8)


def by_color(image, folder):
    lines = (folder / "label_colors.txt").read_text().splitlines()
    classes = np.full((image.height, image.width), 255, np.uint8)
    for number, line in enumerate(lines):
        classes[(np.array(image) == list(map(int, line.split()[:3]))).all(axis=2)] = number
    return classes


SETS = {
    "voc": ("JPEGImages", "SegmentationClass", ".png", as_it_is, {}),
    "carvana": ("images", "masks", "_mask.gif", as_it_is, {"mask_suffix": "_mask"}),
    "kvasir": ("images", "masks", ".jpg", from_128, {"mask_threshold": 128}),
    "oxford_pets": ("images", "trimaps", ".png", as_it_is, {}),
    "camvid": ("images", "labels", "_L.png", by_color, {"mask_suffix": "_L"}),
    "tgs_salt": ("images", "masks", ".png", from_128, {"mask_threshold": 32768}),
}


def nearest(values, height, width):
    return np.array(Image.fromarray(values).resize((width, height), Image.Resampling.NEAREST))


@pytest.mark.parametrize("name", SETS)
def test_mask_files_read_back_as_pillow_resizes_them(real, path, name):
    folder, (images, masks, ending, values_of, options) = real / "masks" / name, SETS[name]
    if name == "camvid":
        options = options | {"mask_colors": folder / "label_colors.txt"}
    store = packed(folder / images, path, size="90x120", masks=folder / masks, **options)
    assert len(store) == len(list((folder / masks).iterdir()))
    for row_id, mask in zip(store.ids, store.masks, strict=True):
        values = values_of(Image.open(folder / masks / (row_id + ending)), folder)
        np.testing.assert_array_equal(mask, nearest(values, 90, 120))
    assert pipeprep.verify(path, source=folder / images).ok


def test_the_salt_runs_equal_their_pictures_and_encode_back(real, path):
    folder = real / "masks/tgs_salt"
    options = {"labels": folder / "train.csv", "rle": "rle_mask", "rle_order": "columns"}
    store = packed(folder / "images", path, **options)
    rows = list(csv.DictReader((folder / "train.csv").read_text().splitlines()))
    assert store.ids.tolist() == [row["id"] for row in rows] and store.targets is None
    for row, mask in zip(rows, store.masks, strict=True):
        picture = np.array(Image.open(folder / "masks" / f"{row['id']}.png"))
        np.testing.assert_array_equal(mask, picture > 0)
        assert pipeprep.to_rle(mask, order="columns") == row["rle_mask"]


def test_the_organs_of_a_dataframe_get_a_plane_each(real, path):
    import pandas as pd

    folder = real / "masks/uw_madison"
    frame = pd.read_csv(folder / "train.csv")
    frame["path"] = [str(next(folder.rglob(f"slice_{name[-4:]}_*"))) for name in frame["id"]]
    options = {"rle": "segmentation", "rle_class": "class", "rle_order": "rows"}
    store = packed(frame, path, id="path", size=96, **options)
    assert store.masks.shape == (4, 96, 96, 3) and store.targets is None
    for _, row in frame.fillna("").iterrows():
        flat, numbers = np.zeros(310 * 360, np.uint8), list(map(int, row["segmentation"].split()))
        for start, length in zip(numbers[::2], numbers[1::2], strict=True):
            flat[start - 1 : start - 1 + length] = 1
        plane = store.select([row["path"]]).masks[0][..., store.masks.classes.index(row["class"])]
        np.testing.assert_array_equal(plane, nearest(flat.reshape(310, 360), 96, 96))
    assert pipeprep.verify(path, source=frame).ok
