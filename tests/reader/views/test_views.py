"""Views of one store: with_targets, with_columns, select, split and to_pandas."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pipeprep
from pipeprep import UsageError
from tests.drawing import number_in, put
from tests.helpers import packed


@pytest.fixture
def pets():
    """Image n is of the class n % 3."""
    rows = ["id,label,split,age"]
    for n in range(9):
        put(f"in/im{n}.png", n)
        rows.append(
            f"im{n},{['cat', 'dog', 'fox'][n % 3]},{['train', 'val', ''][n // 3]},{n or ''}"
        )
    labels = put("pets.csv", "\n".join(rows))
    return packed("in", "pets.h5", size=8, labels=labels, target="label")


def numbers(view):
    return [number_in(image) for image in view]


def test_select_gives_rows_in_the_order_asked(pets):
    view = pets.select(pd.Series(["im7", "im0", "im7"]))
    assert numbers(view) == [7, 0, 7] and view.targets.tolist() == [1, 0, 1]
    assert numbers(pets.select("im3")) == [3] and len(pets.select([])) == 0
    assert numbers(view.select(["im0"])) == [0]
    with pytest.raises(UsageError, match="1 id more than once: im7"):
        view.select(["im0", "im7"])
    with pytest.raises(UsageError, match=r"lacks 2 ids: im1\.png, im"):
        pets.select(["im0", "im1.png", "im"])
    with pytest.raises(UsageError, match="lacks 1 id"):
        pets.subset([]).select(["im0"])


def test_split_takes_any_column(pets):
    rest, chosen = pets.split("val", column="Split")
    assert numbers(rest) == [0, 1, 2, 6, 7, 8] and numbers(chosen) == [3, 4, 5]
    assert numbers(pets.split([2, 5], column="age")[1]) == [2, 5]
    assert numbers(pets.with_columns(fold=np.arange(9) % 4).split("1")[1]) == [1, 5]
    with pytest.raises(UsageError, match="no split 'test', only train, val"):
        pets.split("test", column="split")
    with pytest.raises(UsageError, match="no column 'part'"):
        pets.split("val", column="part")


def test_with_targets_keeps_the_classes_and_copies_the_array(pets):
    given = np.arange(9)[::-1] % 3
    view = pets.with_targets(given)
    given[:] = 0
    assert view.targets.tolist() == [2, 1, 0] * 3 and view.classes == pets.classes
    assert pets.targets.tolist() == [0, 1, 2] * 3
    assert pets.with_targets(["fox"] * 9).targets.tolist() == [2] * 9
    assert pets.with_targets(None).targets is None

    soft = np.random.default_rng(0).dirichlet([1, 1, 1], 9)
    view = pickle.loads(pickle.dumps(pets.with_targets(soft).load().select(["im5", "im2"])))
    assert view.targets.dtype == np.float32 and view.classes == pets.classes
    assert np.allclose(view.targets, soft[[5, 2]]) and numbers(view) == [5, 2]
    assert np.array_equal(
        pets.with_targets(view.select(["im2"] * 9).to_pandas().target).targets[0], view.targets[1]
    )
    assert "soft labels" in view._repr_html_()

    real = pets.with_targets(np.arange(9) / 2)
    assert real.classes is None and real.targets[3] == 1.5 and "<img" in real._repr_html_()
    assert pets.with_targets(range(9), classes=[]).targets.tolist() == list(range(9))
    assert pets.with_targets(np.ones((9, 2)), classes=["a", "b"]).classes == ["a", "b"]


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ([0] * 8, "8 values, for 9 rows"),
        (1, "for 9 rows"),
        ([3] * 9, "no class number 3, only 0 to 2"),
        ([-1] * 9, "no class number -1"),
        (["cow"] * 9, "no class 'cow'"),
        (["cat"] * 8 + [None], "no class ''"),
        ([0.5] * 8 + [np.nan], "blank or infinite target: im8"),
        ([1] * 8 + [None], "blank or infinite target: im8"),
        (np.ones((9, 2)), "2 numbers, for 3 classes"),
        (np.ones((9, 3, 1)), r"shape \(9, 3, 1\)"),
        ([[1]] * 8 + [[1, 2]], "different lengths"),
    ],
)
def test_targets_that_cannot_be_right_are_refused(pets, targets, message):
    with pytest.raises(UsageError, match=message):
        pets.with_targets(targets)


def test_a_series_indexed_by_id_is_matched_to_the_ids(pets):
    scores = pd.Series({f"im{n}": n / 10 for n in reversed(range(12))})
    assert np.allclose(pets.with_targets(scores).targets, np.arange(9) / 10)
    assert np.allclose(pets.with_columns(score=scores).table["score"], np.arange(9) / 10)
    with pytest.raises(UsageError, match="lacks 1 id: im0"):
        pets.with_targets(scores[:-1])


def test_a_dataframes_columns_are_matched_to_the_classes(pets):
    frame = pd.DataFrame({"fox": [0.5] * 9, "cat": 0.125, "dog": 0.375})
    assert pets.with_targets(frame).targets[0].tolist() == [0.125, 0.375, 0.5]


def test_with_columns_takes_what_numpy_and_pandas_give(pets):
    view = pets.subset([4, 2, 0]).with_columns(
        AGE=[1, 2, 3],
        year=2019,
        source="web",
        kept=np.array([True, False, True]),
        site=["é", np.nan, "b"],
        count=pd.array([1, None, 3], "Int64"),
        note=pd.array([None, "x", None], "string"),
        day=pd.Series(pd.to_datetime(["2020-01-02", None, None])),
    )
    table = {name: cells.tolist() for name, cells in view.subset([0, 1]).table.items()}
    assert table["age"] == [1, 2] and "AGE" not in table and "year" not in pets.table
    assert (table["year"], table["source"], table["kept"]) == ([2019] * 2, ["web"] * 2, [1, 0])
    assert (table["site"], table["note"]) == (["é", ""], ["", "x"])
    assert table["count"][0] == 1 and np.isnan(table["count"][1])
    assert table["day"][0].startswith("2020-01-02") and table["day"][1] == ""
    for wrong, message in (([1], "1 value, for 9"), (np.ones((9, 2)), "one value a row")):
        with pytest.raises(UsageError, match=message):
            pets.with_columns(x=wrong)


def test_new_text_columns_are_one_hot_features(pets):
    from pipeprep.reader.torch import Loader

    def features(view, name):
        ((_, found), _) = next(iter(Loader(view, 9, columns=name)))
        return found.tolist()

    two = pets.subset([0, 1])
    assert features(two.with_columns(site=["b", "a"]), "site") == [[0, 1], [1, 0]]
    assert features(two.with_columns(split="val"), "split") == [[0, 1]] * 2
    declared = pd.Categorical(["z", "z"], categories=["z", "y", "x"])
    assert features(two.with_columns(site=declared), "site") == [[1, 0, 0]] * 2


def test_to_pandas_has_ids_targets_and_blanks(pets):
    frame = pets.select(["im7", "im0"]).with_columns(target="mine").to_pandas()
    assert list(frame) == ["id", "target", "label", "split", "age", "column_target"]
    assert frame.id.tolist() == ["im7", "im0"] and frame.target.tolist() == [1, 0]
    assert frame.split.isna().tolist() == [True, False]
    assert frame.age.isna().tolist() == [False, True]
    frame.loc[0, ["target", "age"]] = 0
    assert pets.targets[7] == 1 and pets.table["age"][7] == 7
    assert list(packed("in", "bare.h5").to_pandas()) == ["id"]
    assert len(pets.subset([]).to_pandas()) == 0


def test_tfrecord_dataset_refuses_what_the_records_do_not_hold(pets):
    from pipeprep.reader.keras import tfrecord_dataset

    records = packed("in", "s.tfrec", size=8, labels="pets.csv", target="label")
    changed = records.with_targets([0] * 9)
    for view in (
        changed,
        pickle.loads(pickle.dumps(changed.subset([1, 2]).with_columns(a=1).load())),
        pipeprep.concat([records.subset([0]), changed.subset([1])]),
        pipeprep.concat([records, pets]),
    ):
        with pytest.raises(UsageError, match="use tf_dataset"):
            tfrecord_dataset(view, 4)
    served = records.with_columns(odd=np.arange(9) % 2).split(1, column="odd")[1]
    ((images, targets),) = tfrecord_dataset(served, 4)
    assert numbers(images) == [1, 3, 5, 7] and targets.numpy().tolist() == [1, 0, 2, 1]


@pytest.fixture
def numbered():
    """Its ids are numbers, and are not in order."""
    for n in range(4):
        put(f"numbers/{n}.png", n)
    table = pd.DataFrame({"id": [3, 1, 0, 2], "label": 0})
    return packed("numbers", "numbers.h5", size=8, labels=table)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([0, 1, 2, 3], name="image"),
        pd.RangeIndex(4, name="id"),
        pd.CategoricalIndex(list("0123")),
        pd.Index(map(Path, "0123")),
        pd.MultiIndex.from_arrays([list("xxyy"), [0, 1, 2, 3]]),
    ],
)
def test_every_kind_of_index_of_ids_is_matched(numbered, index):
    values = pd.Series([0, 10, 20, 30], index)
    assert numbered.with_targets(values).targets.tolist() == [30, 10, 0, 20]
    assert numbered.with_columns(v=values).table["v"].tolist() == [30, 10, 0, 20]
    assert numbers(numbered.subset(values > 15)) == [3, 2]


def test_an_index_of_bare_numbers_stops_where_it_may_tell_the_rows(pets, numbered):
    by_label = pets.to_pandas().sort_values("label")
    for call, given in (
        (pets.with_targets, by_label["target"]),
        (pets.subset, by_label["target"] == 1),
        (numbered.with_targets, pd.Series(range(5), [7, 0, 1, 2, 3])),
        (pets.subset([1, 2, 3]).with_targets, pets.to_pandas()[1:4][::-1]["target"]),
        (numbered.with_targets, pd.Series(range(4), [9, 4, 12, 5])),
    ):
        with pytest.raises(UsageError, match="may or may not tell its rows"):
            call(given)
    assert (pets.with_targets(by_label["target"].sort_index()).targets == pets.targets).all()
    for index in ([0, 1, 2, 3], [3, 1, 0, 2], [4, 5, 9, 12], [0, 1, 0, 1]):
        assert numbered.with_targets(pd.Series([5, 6, 7, 8], index)).targets.tolist() == [
            5,
            6,
            7,
            8,
        ]


def test_columns_named_as_classes_are_never_taken_in_another_order(pets):
    chances = pd.DataFrame({"Fox": [0.5] * 9, "DOG": 0.375, "cat": 0.125})
    assert pets.with_targets(chances).targets[0].tolist() == [0.125, 0.375, 0.5]
    with pytest.raises(UsageError, match="in other places"):
        pets.with_targets(chances.rename(columns={"DOG": "hound"}))


def test_split_takes_any_collection_and_numbers_as_text(pets):
    assert numbers(pets.split(pd.Series(["dog"]), column="label")[1]) == [1, 4, 7]
    assert numbers(pets.split(["2", "5"], column="age")[1]) == [2, 5]


def test_a_tables_booleans_join_those_of_with_columns(pets):
    table = pd.DataFrame({"id": pets.ids, "label": "cat", "held": [True] + [False] * 8})
    stored = packed("in", size=8, labels=table)
    both = pipeprep.concat([stored, pets.with_columns(held=pets.ids == "im4")])
    assert numbers(both.split(True, column="held")[1]) == [0, 4]
