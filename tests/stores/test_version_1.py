"""The stores in version_1/ were written once, and are never to be written again."""

from pathlib import Path

import numpy as np
import pytest

import pipeprep
from tests.drawing import number_in
from tests.helpers import packed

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
