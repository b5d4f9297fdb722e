"""The stores in version_1/ were written once, and are never to be written again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pipeprep
from tests.drawing import number_in, put
from tests.helpers import bytes_of, packed

KEPT = Path(__file__).parent / "version_1"


@pytest.mark.parametrize("name", ["raw.h5", "jpeg.h5", "raw.npy", "jpeg.tfrec", "png.tfrec"])
def test_a_version_1_store_opens_whole(name):
    assert pipeprep.verify(KEPT / name).ok
    store = pipeprep.open(KEPT / name)
    assert store.shape == (4, 8, 8, 3) and list(map(number_in, store)) == [3, 1, 0, 2]
    assert store.ids.tolist() == ["d", "007", "é", "c"]
    assert [store.classes[target] for target in store.targets] == ["dog", "cat", "dog", "cat"]
    np.testing.assert_array_equal(store.table["age"], [1.5, np.nan, 3, 4])
    assert [len(view) for view in store.split(0)] == [2, 2]


def test_a_version_1_resized_folder_still_gives_its_recipe():
    assert pipeprep.verify(KEPT / "resized").ok
    assert packed(KEPT / "resized").stored.contents.steps[0].size == (8, 8)


def copy_with_sources():
    shutil.copytree(KEPT / "with_sources", ".", dirs_exist_ok=True)


def test_a_version_1_store_is_updated_without_decoding_what_it_has(path):
    copy_with_sources()
    name, options = f"s{path.suffix}", {"size": 16, "labels": "labels.csv", "folds": 2}
    with pipeprep.open(name) as old:
        pixels, before = old[:], bytes_of(name)
    assert pipeprep.verify(name, source="images", labels="labels.csv").ok
    assert pipeprep.pack("images", name, **options).outputs[0].status == "up to date"
    assert bytes_of(name) == before
    for number in range(6):  # Each must find its original by that one's stored pixels.
        put(f"images/copy{number}.jpg", Image.open(f"images/{number}.jpg"), quality=80)
    put(
        "labels.csv",
        Path("labels.csv").read_text() + "".join(f"copy{n},cat,leg\n" for n in range(6)),
    )
    (output,) = pipeprep.pack("images", name, **options).outputs
    assert (output.status, output.decoded) == ("updated", 6) and pipeprep.verify(name).ok
    new = pipeprep.open(name)
    assert np.array_equal(new[:6], pixels) and new.classes == old.classes
    assert new.ids[:6].tolist() == old.ids.tolist()
    assert new.targets[:6].tolist() == old.targets.tolist()
    assert new.table["fold"].tolist() == 2 * old.table["fold"].tolist()


def test_a_version_1_resized_folder_is_updated_without_decoding_what_it_has():
    copy_with_sources()
    assert (
        pipeprep.resize("images", "small", size=16, fit="shorter").outputs[0].status == "up to date"
    )
    put("images/new.jpg", 5)
    (output,) = pipeprep.resize("images", "small", size=16, fit="shorter").outputs
    assert (output.status, output.decoded) == ("updated", 1)
    assert pipeprep.verify("small", source="images").ok
    assert packed("small", "new.h5", size=16).shape == (7, 16, 16, 3)
