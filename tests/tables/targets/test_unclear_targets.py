"""Cells with two readings stop the run, and the way out that the message names gives the values."""

import csv
import io

import numpy as np
import pytest

import pipeprep
from tests.drawing import put
from tests.helpers import packed


def with_cells(cells, path="s.h5", **options):
    text = io.StringIO()
    csv.writer(text).writerows([("id", "label"), *((f"im{k}", c) for k, c in enumerate(cells))])
    for number in range(len(cells)):
        put(f"{path}_in/im{number}.jpg", number)
    table = put(f"{path}.csv", text.getvalue().encode())
    return packed(f"{path}_in", path, size=8, labels=table, **options)


def read_back(store):
    if store.classes is None:
        return store.targets.astype(float).round(4).tolist()
    if store.targets.ndim == 1:
        return [store.classes[target] for target in store.targets]
    return [{store.classes[k] for k in np.flatnonzero(row)} for row in store.targets]


# The cells, the line that shows the doubt, the way out, and the targets (None: the cells).
UNCLEAR = [
    (["benign", "malignant", "Benign"], 4, "class", None),
    (["benign", "benign."], 3, "class", None),
    (["tiger shark", "tiger_shark", "cat"], 3, "class", None),
    (["cat", "cat\u200b"], 3, "class", None),
    (["Cardigan", "cardigan", "tench"], 3, "class", None),
    (["07", "7", "12"], 3, "class", None),
    (["cat", "NA", "dog"], 3, "class", None),
    (["cat", "dog", "#N/A"], 4, "class", None),
    (["cat", "<NA>"], 3, "class", None),
    (["0", "1", "2", "10", "O"], 6, "class", None),
    (["0", "1", "O", "l"], 5, "class", None),
    (["0", "1", "2", "3+"] * 5 + ["1O"], 22, "class", None),
    (["1", "2", "3", "4a", "4b"] * 5 + ["2l"], 27, "class", None),
    (["0", "1"] * 10 + ["x", "x"], 22, "class", None),
    (["0", "1", "unknown"] * 2, 4, "class", None),
    (["0.5", "1.5", "error", "error"], 4, "class", None),
    (["TRUE", "FALSE", "1", "0"], 4, "class", None),
    (["yes", "no", "maybe", "Y"], 5, "class", None),
    ([*"ABCDEFGHIJKL", "a"], 14, "class", None),
    (["cat, dog", "cat, ox", "dog"], 2, "multi-label", [{"cat", "dog"}, {"cat", "ox"}, {"dog"}]),
    (["250.1", "250.10", "401.9"], 3, "class", None),
    (["008.45", "250.1"], 2, "class", None),
    (["0.5", "0.50", "1"], 3, "real", [0.5, 0.5, 1]),
    (["35%", "7.5 %", "100%"], 2, "real", [0.35, 0.075, 1]),
    (["35%", "70%"], 2, "class", None),
    (["$12", "$3.50"], 2, "real", [12, 3.5]),
    (["12 kg", "3 kg"], 2, "real", [12, 3]),
    (["12 500", "900"], 2, "real", [12500, 900]),
    (["1,2", "3"], 2, "real", [1.2, 3]),
    (["1,2", "3"], 2, "multi-label", [{"1", "2"}, {"3"}]),
    (["0 1 0", "1 0 0"], 2, "vector", [[0, 1, 0], [1, 0, 0]]),
    (["0 1", "1 0"], 2, "vector", [[0, 1], [1, 0]]),
    (["0|1|0", "1|0|0"], 2, "vector", [[0, 1, 0], [1, 0, 0]]),
    (["0,0,1", "1,0,0"], 2, "vector", [[0, 0, 1], [1, 0, 0]]),
    (["[0. 1.]", "[1e-1 9e-1]"], 2, "vector", [[0, 1], [0.1, 0.9]]),
    (["(0.25, -1)", "(3, 4)"], 2, "vector", [[0.25, -1], [3, 4]]),
    (["0.2|0.8", "0.5|0.5"], 2, "vector", [[0.2, 0.8], [0.5, 0.5]]),
    (["40 12 7 30", "9 8 50 21"], 2, "vector", [[40, 12, 7, 30], [9, 8, 50, 21]]),
    (["1 3 10 5", "7 2"], 2, "multi-label", [{"1", "3", "10", "5"}, {"7", "2"}]),
    (["[1, 2]", "[0]"], 2, "multi-label", [{"1", "2"}, {"0"}]),
    (["scab", "rust", "scab rust"], 4, "multi-label", [{"scab"}, {"rust"}, {"scab", "rust"}]),
    (["cat dog", "cat bird", "dog"], 2, "multi-label", [{"cat", "dog"}, {"cat", "bird"}, {"dog"}]),
    (["Ox", "Cat Dog", "Cat Ox"], 4, "multi-label", [{"Ox"}, {"Cat", "Dog"}, {"Cat", "Ox"}]),
    (["sun", "sun sea", "sun hill"], 3, "multi-label", [{"sun"}, {"sun", "sea"}, {"sun", "hill"}]),
    (["a b", "b c", "c d"], 3, "multi-label", [{"a", "b"}, {"b", "c"}, {"c", "d"}]),
    (["a, b", "a, c", "b, c"], 2, "multi-label", [{"a", "b"}, {"a", "c"}, {"b", "c"}]),
    (["lion", "sea lion", "sea turtle"], 3, "class", None),
    (["cat+dog", "cat+bird", "dog"], 2, "class", None),
    (["apple", "pie", "apple pie"], 4, "class", None),
    (["cat;dog", "cat"], 2, "multi-label", [{"cat", "dog"}, {"cat"}]),
    (["a b", "b a"], 3, "multi-label", [{"a", "b"}, {"a", "b"}]),
    (["['tiger shark']", "['cat']"], 2, "multi-label", [{"tiger shark"}, {"cat"}]),
    (["[tiger shark]", "[cat]"], 2, "multi-label", [{"tiger shark"}, {"cat"}]),
    (["Cat|dog", "cat"], 3, "multi-label", [{"Cat", "dog"}, {"cat"}]),
]


@pytest.mark.parametrize(("cells", "line", "way_out", "targets"), UNCLEAR)
def test_two_readings_stop_and_the_way_out_works(cells, line, way_out, targets):
    with pytest.raises(pipeprep.DataError, match=rf'(?s)line {line}\).*target_type="{way_out}"'):
        with_cells(cells)
    assert read_back(with_cells(cells, target_type=way_out)) == (targets or cells)
    assert pipeprep.verify("s.h5", labels="s.h5.csv").ok
    for options in ({}, {"target_type": way_out}):
        if options or "," not in cells[0]:
            store = with_cells(cells[::-1], f"val{len(options)}.h5", like="s.h5", **options)
            assert read_back(store) == (targets or cells)[::-1]


@pytest.mark.parametrize(
    "cells",
    [
        ["terrier", "bull terrier", "Staffordshire bull terrier", "bull mastiff"],
        ["Tomato healthy", "Tomato Late blight", "Potato healthy", "Potato Late blight"],
        ["tench, Tinca tinca", "Nevus, NOS", "Melanoma, NOS"],
        ["ski", "mask", "ski mask", *(f"{letter} shark" for letter in "abcdefghijkl")],
        ["golden retriever", "labrador retriever", "pug"],
        ["hot dog", "dog", "cat"],
        ["cloudy", "partly cloudy", "mostly cloudy", "sunny"],
        ["agree", "strongly agree", "disagree", "strongly disagree", "neutral"],
        ["collie", "border collie", "border terrier", "cairn terrier", "irish setter"],
        ["playing piano", "playing tennis", "playing chess", "playing golf", "tennis"],
        ["red car", "blue car", "red bus", "blue bus"],
        ["green apple", "apple pie", "pear"],
        ["lion", "sea lion", "sea turtle", "ox", "cat", "emu", "yak"],
        ["very negative", "negative", "neutral", "positive", "very positive"],
        ["mask", "no mask", "helmet", "no helmet"],
        ["grade", "grade 1", "grade 2"],
        ["A+", "A-", "A", "C", "C++", "C#"],
        ["1-2", "12", "3-9", "60+"],
        ["0", "1", "2", "A", "B", "C", "O"],
        ["01", "02", "10"],
        ["1st", "2nd", "3rd"],
        ["none", "mild", "severe"],
        ["résumé", "resume"],
    ],
    ids=str,
)
def test_class_names_need_no_flag(cells):
    assert read_back(with_cells(cells)) == cells


@pytest.mark.parametrize(
    ("cells", "targets"),
    [
        (["16 0", "7 1 2 0", "5"], [{"16", "0"}, {"7", "1", "2", "0"}, {"5"}]),
        (["2", "2.0", "2.50"], [2, 2, 2.5]),
        (["['a, b', \"it's\"]", "('c',)"], [{"a, b", "it's"}, {"c"}]),
        (["['a b' 'c']", '["caf\\u00e9"]'], [{"a b", "c"}, {"café"}]),
    ],
)
def test_one_reading_needs_no_flag(cells, targets):
    assert read_back(with_cells(cells)) == targets


@pytest.mark.parametrize(
    ("cells", "kind", "words"),
    [
        (["5051 5151", "", "9 93 109 94"], None, "run-length"),
        (["-1", "557374 2 1015 8"], None, "run-length"),
        (["cat & dog", "cat", "dog"], None, r"(?s)line 2.*put \| between"),
        (["a|b", "#N/A"], None, "(?s)blank target.*line 3"),
        (["a b", "NA"], "multi-label", "(?s)blank target.*line 3"),
        (["a", ""], "class", "(?s)blank target.*line 3"),
        (["35%", "40%", "0.5"], "real", "(?s)another unit.*line 4"),
        (["1", "many"], "real", "(?s)text for a target.*line 3"),
        (["1 2", "3 4", "5"], "vector", "(?s)not 2 numbers.*line 4"),
        (["1 2", "0,5 0,25"], "vector", "(?s)not a row of numbers.*line 3"),
        (["1 2", "nan 4"], "vector", "(?s)blank target.*line 3"),
    ],
    ids=str,
)
def test_cells_that_are_not_of_their_type_are_shown(cells, kind, words):
    with pytest.raises(pipeprep.DataError, match=words):
        with_cells(cells, target_type=kind)


def test_codes_stay_apart_in_the_table_too():
    cells = ["250.10", "250.1"]
    assert with_cells(cells, target_type="class").table["label"].tolist() == cells


def test_integers_as_classes_or_as_reals():
    assert with_cells([10, 2], target_type="class").targets.tolist() == [10, 2]
    assert with_cells([1, -1], "signs.h5", target_type="class").classes == ["-1", "1"]
    ages = with_cells([30, 7], "ages.h5", target_type="real")
    assert ages.targets.dtype == np.float32 and ages.targets.tolist() == [30, 7]


def test_a_vector_works_in_every_format_and_command(path):
    store = with_cells(["0.5 1 0", "1 0 2"] * 2, path, target_type="vector", folds=2)
    assert store.targets.dtype == np.float32 and store.classes is None
    assert sorted(store.targets.tolist()) == [[0.5, 1, 0]] * 2 + [[1, 0, 2]] * 2
    assert "label (vectors)" in str(pipeprep.info(path, preview="p.png", csv="out.csv"))
    with_cells(["0 1", "1 0"], "hot.h5", target_type="vector")
    assert "label (vectors)" in str(pipeprep.info("hot.h5", preview="hot.png"))
    with pytest.raises(pipeprep.DataError, match="3 numbers each"):
        with_cells(["1 2"], "val.h5", like=path)


@pytest.mark.parametrize(
    "options",
    [{"multi_label": True, "target_type": "real"}, {"no_target": True, "target_type": "class"}],
)
def test_options_that_contradict_are_refused(options):
    with pytest.raises(pipeprep.UsageError, match="cannot go with"):
        with_cells(["a"], **options)
