import numpy as np
import pytest

import pipeprep
from tests.drawing import number_in, put
from tests.helpers import packed


def with_targets(cells, path="s.h5", header="label", name="t.csv", **options):
    rows = [f"{number},{cell}\n" for number, cell in enumerate(cells)]
    for number in range(len(cells)):
        put(f"{path}_in/{number}.jpg", number)
    return packed(
        f"{path}_in", path, size=8, labels=put(name, f"id,{header}\n" + "".join(rows)), **options
    )


@pytest.mark.parametrize(
    ("cells", "options", "targets", "classes"),
    [
        ([3, 0, 3], {}, [3, 0, 3], ["0", "1", "2", "3"]),
        (["tiger shark", "ant", "Zebu"], {}, [2, 1, 0], ["Zebu", "ant", "tiger shark"]),
        (["NA", "EU", "None"], {"target_type": "class"}, [1, 0, 2], ["EU", "NA", "None"]),
        ([-1, 1], {}, [-1, 1], None),
        ([0.5, 2], {}, [0.5, 2.0], None),
        (["2 0", "1"], {}, [[1.0, 0, 1], [0, 1, 0]], ["0", "1", "2"]),
        (["b|a b", "b"], {}, [[1.0, 1], [0, 1]], ["a b", "b"]),
        (["tiger shark", "shark"], {"multi_label": True}, [[1.0, 1], [1, 0]], ["shark", "tiger"]),
        (['"0,2"', "1"], {"multi_label": True}, [[1.0, 0, 1], [0, 1, 0]], ["0", "1", "2"]),
        (["0,1", "1,0.5"], {"header": "A,B", "target": ["b", "a"]}, [[1, 0], [0.5, 1]], ["B", "A"]),
        (["\"['a', 'b']\"", "['b']"], {"multi_label": True}, [[1.0, 1], [0, 1]], ["a", "b"]),
        (["é", "e\u0301"], {}, [0, 0], ["é"]),
        (["x", "y"], {"header": "breed"}, [0, 1], ["x", "y"]),
    ],
)
def test_kinds_of_target(path, cells, options, targets, classes):
    store = with_targets(cells, path, **options)
    expected = np.array(targets)
    assert store.targets.dtype == (np.int64 if expected.dtype.kind == "i" else np.float32)
    assert store.targets.tolist() == targets and store.classes == classes


def test_without_an_obvious_target_there_is_none_and_the_summary_says_so():
    assert with_targets(["x,y"], header="a,b").targets is None
    assert "--target" in str(pipeprep.pack("s.h5_in", "s.h5", size=8, labels="t.csv"))


def test_like_keeps_class_numbers_and_column_types():
    with_targets(["ant,a1,1.5", "bee,7,2", "cat,8,3"], "train.h5", header="label,code,age")
    store = with_targets(["cat,7,4"], header="label,code,age", like="train.h5")
    assert store.targets.tolist() == [2] and store.classes == ["ant", "bee", "cat"]
    assert store.table["code"].tolist() == ["7"] and store.table["age"].dtype == np.float64
    with pytest.raises(pipeprep.DataError, match="'dog'"):
        with_targets(["dog"], "other.h5", like="train.h5")


def test_like_keeps_multi_label_positions():
    with_targets(["4 0", "1"], "train.h5")
    assert with_targets(["1"], like="train.h5").targets.tolist() == [[0, 1, 0, 0, 0]]
    options = {"like": "train.h5", "multi_label": True}
    assert with_targets([0], "test.h5", name="submission.csv", **options).targets is None
    with pytest.raises(pipeprep.UsageError, match="needs a target"):
        with_targets(["1 2"], "other.h5", header="tags", **options)


def test_a_submission_gives_only_ids_and_order():
    with_targets([0, 1], "train.h5")
    assert with_targets([0.5, 0.5], like="train.h5", name="sample_submission.csv").targets is None
    assert with_targets([0, 0], "other.h5", no_target=True).targets is None
    assert with_targets([30, 40], "test.h5", header="age", like="train.h5").targets is None


def test_numbered_class_folders_keep_their_numbers(path):
    for number in range(11):
        put(f"in/{number}/a.jpg", number)
    store = packed("in", path, size=8)
    assert list(map(number_in, store)) == store.targets.tolist()
    assert (store.targets.tolist() == list(range(11))) == (path.suffix != ".tfrec")


def test_a_folder_name_is_one_class():
    for name in ("1 2", "3", "0.5"):
        put(f"in/{name}/a.jpg", 0)
    assert packed("in", size=8).classes == ["0.5", "1 2", "3"]


def test_like_with_class_folders():
    for number, name in enumerate(["train/ant", "train/bee", "val/bee"]):
        put(f"{name}/a.jpg", number)
    packed("train", "train.h5", size=8)
    assert packed("val", like="train.h5").targets.tolist() == [1]


@pytest.mark.parametrize("cells", [[0, 10, "?"], [0.5, 1.5, 2.5, "about 3"], [0.5, 1, "#DIV/0!"]])
def test_a_stray_cell_does_not_turn_numbers_into_classes(cells):
    with pytest.raises(pipeprep.DataError, match=f"line {len(cells) + 1}"):
        with_targets(cells)


def test_like_keeps_the_targets_meaning():
    with_targets(["5.5,0", "6.5,1"], "train.h5", header="age,target", target="age")
    assert with_targets([0, 1], "other.h5", header="target", like="train.h5").targets is None
    with_targets(["5,7"], "pair.h5", header="a,b", target=["a", "b"])
    assert with_targets(
        ["5,7"], header="a,b", like="pair.h5", target=["b", "a"]
    ).targets.tolist() == [[5, 7]]
    with_targets([0, 2], "whole.h5")
    assert with_targets(["2.0"], "floats.h5", like="whole.h5").targets.tolist() == [2]


def test_a_folder_that_wraps_the_classes_is_not_their_class():
    put("in/data/ant/a.jpg", 0)
    put("in/data/bee/a.jpg", 1)
    assert packed("in", "classes.h5", size=8).classes == ["ant", "bee"]
    assert packed("in", size=8, no_target=True).ids.tolist() == ["data/ant/a", "data/bee/a"]


@pytest.mark.parametrize("step", [1, -1])
def test_a_submission_beside_a_table_adds_only_its_order(step):
    with_targets(["0,5", "1,6"], "train.h5", header="target,age")
    tables = [put("test.csv", "id,age\n0,7\n1,8\n"), put("submission.csv", "id,target\n1,0\n0,0\n")]
    store = packed("train.h5_in", like="train.h5", labels=tables[::step])
    assert store.targets is None and store.ids.tolist() == ["1", "0"]
    assert store.table["age"].tolist() == [8, 7]
    assert pipeprep.verify("s.h5", labels=tables[::step]).ok
