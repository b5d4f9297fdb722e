"""The stores in version_2/ were written once, and are never to be written again.

Image n is flat, 16 high and 16 + 8n wide, and the left half of its mask holds n + 1. The
`large_table` stores were written with the limit lowered, to have that layout in a small file.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pipeprep
from tests.drawing import number_in, put
from tests.helpers import bytes_of, packed

KEPT = Path(__file__).parent / "version_2"
NUMBERS = [3, 1, 0, 2]


def half_filled(number, width, height=8):
    return np.repeat([[number + 1, 0]], width // 2, axis=1).repeat(height, axis=0)


@pytest.mark.parametrize(
    "name", ["masks.h5", "masks.npy", "masks.tfrec", "shapes.h5", "shapes.tfrec"]
)
def test_a_version_2_store_opens_whole(name):
    assert pipeprep.verify(KEPT / name, source=KEPT / "images", labels=KEPT / "labels.csv").ok
    store = pipeprep.open(KEPT / name)
    assert store.ids.tolist() == list(map(str, NUMBERS))
    assert [store.classes[target] for target in store.targets] == ["dog", "cat", "dog", "cat"]
    np.testing.assert_array_equal(store.table["age"], [1.5, np.nan, 3, 4])
    assert store.table["note"].tolist() == ["é", "", "a", "b"]
    assert [len(view) for view in store.split(0)] == [2, 2]
    for row, number in enumerate(NUMBERS):
        width = 8 + 4 * number if name.startswith("shapes") else 8
        assert store[row].shape == (8, width, 3) and number_in(store[row]) == number
        assert np.array_equal(store.masks[row], half_filled(number, width))
        original = half_filled(number, 16 + 8 * number, 16)
        assert np.array_equal(store.restore(row, store.masks[row]), original)


def test_the_layout_of_large_tables_opens_whole(path):
    name = KEPT / f"large_table{path.suffix}"
    assert pipeprep.verify(name).ok
    store = pipeprep.open(name)
    assert store.classes == ["a", "b", "c"] and list(map(number_in, store)) == [0, 1, 2, 3]
    assert np.asarray(store.targets).tolist() == [[1, 1, 0], [0, 0, 1], [1, 0, 1], [0, 1, 0]]
    assert store.table["caption"].tolist() == ["é" * 200, "", "cat", "dog"]


def test_a_version_2_store_is_updated_without_decoding_what_it_has(path):
    shutil.copytree(KEPT, ".", dirs_exist_ok=True)
    name, options = f"masks{path.suffix}", {"labels": "labels.csv", "masks": "masks", "folds": 2}
    before = bytes_of(name)
    assert pipeprep.pack("images", name, size=8, **options).outputs[0].status == "up to date"
    assert bytes_of(name) == before
    put("masks/3.png", Image.new("L", (40, 16), 9))
    (output,) = pipeprep.pack("images", name, size=8, **options).outputs
    assert (output.status, output.decoded) == ("updated", 1)
    assert pipeprep.open(name).masks[:].max(axis=(1, 2)).tolist() == [9, 2, 1, 3]


def test_a_version_2_resized_folder_still_gives_its_masks():
    assert pipeprep.verify(KEPT / "small", source=KEPT / "images").ok
    masks = packed(KEPT / "small").masks[:]
    assert np.array_equal(masks, [half_filled(number, 8) for number in range(4)])
