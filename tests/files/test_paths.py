"""A DataFrame or a list of paths as the source."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pipeprep
from tests.drawing import number_in, photo, put
from tests.helpers import packed

PATHS = ["new/b.jpg", "old/deep/b.jpg", "new/a.png"]


@pytest.fixture
def frame(own_folder):
    for number, name in enumerate([*PATHS, "new/unlisted.jpg"]):
        put(name, number)
    return pd.DataFrame({"label": ["dog", "cat", "dog"], "path": PATHS}, index=[7, 3, 9])


@pytest.mark.parametrize("id", ["path", None])
def test_a_dataframe_packs_updates_and_verifies(frame, path, id):
    store = packed(frame, path, id=id, size=8)
    assert store.ids.tolist() == PATHS and list(map(number_in, store)) == [0, 1, 2]
    assert store.targets.tolist() == [1, 0, 1] and pipeprep.verify(path, source=frame).ok
    store.close()
    put("new/a.png", 5)
    frame = frame.astype(object)
    frame.loc[1] = "cat", Path("new/unlisted.jpg").absolute()
    changes = pipeprep.verify(path, source=frame).stores[0].changes
    assert {Path(fault.name).name for fault in changes} == {"a.png", "unlisted.jpg"}
    assert pipeprep.pack(frame, path, id=id, size=8).outputs[0].decoded == 2
    assert list(map(number_in, pipeprep.open(path))) == [0, 1, 5, 3]


def test_a_template_makes_the_paths(frame):
    frame = pd.DataFrame({"name": ["unlisted", "b", "gone"], "y": [1, 0, 1], "use": [1, 1, 0]})
    store = packed(frame, id="new/{name}.jpg", target="y", where="use=1")
    assert list(map(number_in, store)) == [3, 0] and store.targets.tolist() == [1, 0]
    assert pipeprep.verify("s.h5", source=frame).ok
    with pytest.raises(pipeprep.DataError, match=r"id='train/\{image\}"):
        packed(frame, "t.h5", id="name")


@pytest.mark.parametrize("form", [list, tuple, iter, np.array, pd.Series])
def test_a_list_keeps_its_order(frame, form):
    store = packed(form(PATHS), size=8)
    assert store.ids.tolist() == PATHS and list(map(number_in, store)) == [0, 1, 2]
    assert store.targets is None and pipeprep.verify("s.h5", source=PATHS).ok


def test_a_list_takes_a_table(frame):
    store = packed(list(map(Path, PATHS[1:])), labels=put("t.csv", "id,label\na,4\nb,2\n"))
    assert list(map(number_in, store)) == [2, 1] and store.targets.tolist() == [4, 2]


def test_missing_and_repeated_paths_are_faults(frame):
    frame.loc[0] = "cat", "new/b.png"
    with pytest.raises(pipeprep.DataError, match=r"new/b\.png  cannot be read"):
        packed(frame)
    assert packed(frame, skip_bad=True).ids.tolist() == PATHS
    for source in (PATHS * 2, pd.concat([frame, frame]), [], ["new"]):
        with pytest.raises(pipeprep.DataError):
            packed(source, "t.h5")


def test_paths_into_a_resized_folder_carry_its_recipe():
    put("in/x/a.jpg", photo(seed=1))
    pipeprep.resize("in", "small", size=32)
    store = packed(["small/x/a.jpg"], size=16)
    np.testing.assert_array_equal(store.prepare("in/x/a.jpg"), store[0])
    with pytest.raises(pipeprep.UsageError, match="enlarge=True"):
        packed(["small/x/a.jpg"], "t.h5", size=64)
