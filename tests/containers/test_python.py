import io
import os
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import pipeprep
from pipeprep import DataError, UsageError
from tests.containers import writing
from tests.containers.writing import CLASSES, drawn, png
from tests.drawing import put
from tests.helpers import packed

PIXELS = np.stack([*drawn(6).values()])


class Pairs:
    """As a torchvision data set."""

    classes = CLASSES

    def __init__(self, change=Image.fromarray):
        self.change = change

    def __len__(self):
        return len(PIXELS)

    def __getitem__(self, row):
        return self.change(PIXELS[row]), torch.tensor(row % 2)


@pytest.mark.parametrize(
    "source",
    [
        PIXELS,
        list(PIXELS),
        torch.from_numpy(PIXELS),
        PIXELS / 255,
        tuple(map(png, PIXELS)),
        [memoryview(png(one)) for one in PIXELS],
    ],
    ids=["array", "arrays", "tensor", "floats", "bytes", "views"],
)
def test_sequences(source):
    store = packed(source, dtype="uint8")
    assert np.array_equal(store[:], PIXELS) and list(store.ids) == list("012345")


def test_a_lone_image_is_not_taken_for_its_lines():
    with pytest.raises(DataError, match="one image in colour"):
        packed(PIXELS[0])


def test_a_dataframe_of_bytes_and_keys_of_channels():
    store = packed(pd.DataFrame({"image": map(png, PIXELS), "label": list("ababab")}).iloc[::-1])
    assert np.array_equal(store[:], PIXELS[::-1]) and store.targets.tolist() == [1, 0] * 3
    planes = {f"{n}_{name}": PIXELS[n, ..., k] for k, name in enumerate("rgb") for n in range(6)}
    assert np.array_equal(packed(planes, "planes.h5", channels="r,g,b")[:], PIXELS)


def test_pairs_give_their_labels_and_classes():
    store = packed(Pairs())
    assert np.array_equal(store[:], PIXELS)
    assert (store.classes, store.targets.tolist()) == (CLASSES, [0, 1] * 3)
    with pytest.raises(DataError, match="channels first"):
        packed(Pairs(lambda pixels: torch.tensor(pixels).permute(2, 0, 1)), "other.h5")


def test_a_dataset_of_files_and_its_splits():
    import datasets

    paths = sorted(map(str, Path(writing.folder(drawn(6))).iterdir()))
    made = datasets.Dataset.from_dict({"image": paths}).cast_column("image", datasets.Image())
    assert np.array_equal(packed(made)[:], PIXELS)
    with pytest.raises(UsageError, match=r"one split .* train"):
        packed(datasets.DatasetDict(train=made))
    for stream in (made.to_iterable_dataset(), iter(PIXELS)):
        with pytest.raises(UsageError, match="length"):
            packed(stream)


def test_paths_are_still_paths():
    paths = [str(put(f"{n}.png", png(one))) for n, one in enumerate(PIXELS)]
    for source in (
        dict.fromkeys(paths, 1),
        np.array(paths),
        list(map(os.fsencode, paths)),
        iter(paths),
    ):
        assert list(packed(source).ids) == paths


def test_it_is_read_on_the_callers_thread_and_a_failing_item_is_a_bad_image():
    class Rows:
        database = sqlite3.connect(":memory:")  # It refuses any other thread.

        def __len__(self):
            return 6

        def __getitem__(self, row):
            return self.database.execute(
                "select ?", [png(PIXELS[row]) if row != 3 else row.x]
            ).fetchone()[0]

    with pytest.raises(DataError, match="item 3 raised AttributeError"):
        packed(Rows(), jobs=2)
    assert np.array_equal(packed(Rows(), jobs=2, skip_bad=True)[:], PIXELS[[0, 1, 2, 4, 5]])


def test_keys_are_text_and_may_have_class_folders():
    keys = [b"b", 7, "../x", " a ", "v1.2.final", "=1+1"]
    store = packed(dict(zip(keys, PIXELS, strict=True)), no_target=True)
    assert sorted(store.ids) == sorted(["b", "7", "../x", "a", "v1.2.final", "=1+1"])
    assert np.array_equal(store.select("../x")[0], PIXELS[2])
    folders = {f"{('cat', 'dog')[n % 2]}/{n}": one for n, one in enumerate(PIXELS)}
    assert packed(folders, "folders.h5").classes == ["cat", "dog"]


@pytest.mark.parametrize(
    "key", ["../x", "a/../../x", "{here}/x", "..\\x", ".pipeprep-work/x", "a//b", "OK"]
)
def test_no_key_lets_resize_write_outside_its_folder(key):
    source = {"ok": PIXELS[0], key.format(here=os.getcwd()): PIXELS[1]}
    with pytest.raises(pipeprep.PipeprepError, match=r"cannot name|two files"):
        pipeprep.resize(source, "deep/small", size=8, quiet=True)
    assert not list(Path().rglob("*.jpg"))


def test_an_array_is_not_decoded():
    def decode(data):
        return np.asarray(Image.open(io.BytesIO(data)))

    packed([png(one) for one in PIXELS], "train.h5", decode=decode)
    assert np.array_equal(packed(PIXELS, like="train.h5", decode=decode)[:], PIXELS)
    with pytest.raises(UsageError, match="holds pixels"):
        packed(PIXELS, "other.h5", decode=decode)
