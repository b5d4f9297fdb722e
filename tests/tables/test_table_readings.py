"""Cells that need more than themselves to be read: their column, their file or their format."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

import pipeprep
from tests.drawing import number_in, put
from tests.helpers import packed


def with_targets(cells, **options):
    for number in range(len(cells)):
        put(f"in/im{number}.png", number)
    rows = "".join(f"im{number},{cell}\n" for number, cell in enumerate(cells))
    return packed("in", size=8, labels=put("t.csv", "id,answer\n" + rows), **options)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([3 * n + 7 for n in range(30)], "real"),
        (range(1, 41), "class"),
        ([f"word{n % 36}" for n in range(40)], "class"),
        ([f"a{n}|b{n}" for n in range(40)], "multi-label"),
    ],
)
def test_nearly_a_class_for_each_row_stops(cells, kind):
    with pytest.raises(pipeprep.DataError, match=f'(?s)a class for each row.*target_type="{kind}"'):
        with_targets(cells)
    store = with_targets(cells, target_type=kind)
    assert (store.classes is None) == (kind == "real")
    assert np.array_equal(packed("in", "v.h5", labels="t.csv", like=store).targets, store.targets)


@pytest.mark.parametrize(
    "cells",
    [
        [3 * n + 7 for n in range(29)],
        list(reversed(range(40))),
        [n // 2 * 9 for n in range(40)],
        [n - 20 for n in range(40)],
    ],
)
def test_many_classes_that_have_one_reading(cells):
    assert with_targets(cells).targets.tolist() == cells


def from_tables(*tables):
    for number, name in enumerate("abc"):
        put(f"in/{name}.png", number)
    labels = [put(f"{number}.csv", text) for number, text in enumerate(tables)]
    store = packed("in", size=8, labels=labels)
    return store.select(list("abc"))


@pytest.mark.parametrize("order", [1, -1])
def test_each_table_keeps_its_decimal_mark(order):
    points = "id,depth\na,1.250\nb,2.500\nc,3\n"
    commas = "id;target;weight\nc;950;1,250\na;12.000;0,125\nb;7,5;2\n"
    store = from_tables(*[points, commas][::order])
    assert store.targets.tolist() == [12000, 7.5, 950]
    assert store.table["depth"].tolist() == [1.25, 2.5, 3]
    assert store.table["weight"].tolist() == [0.125, 2, 1.25]


@pytest.mark.parametrize("order", [1, -1])
def test_tables_that_add_rows_keep_theirs_too(order):
    tables = ["id,target\na,1.250\n", "id;target\nb;12.000\nc;7,5\n"][::order]
    assert from_tables(*tables).targets.tolist() == [1.25, 12000, 7.5]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "tables",
    [
        ["id,depth\na,1.5\nb,2\nc,3\n", "id;target\na;12.000\nb;7.500\nc;950\n"],
        ["id,target\na,1.5\n", "id;target\nb;12.000\nc;950\n"],
    ],
)
def test_another_table_does_not_settle_a_point(tables, order):
    with pytest.raises(pipeprep.DataError, match="could be 12000 or 12"):
        from_tables(*tables[::order])


@pytest.mark.parametrize("width", [1, 4])
def test_a_workbooks_ids_match_with_or_without_the_zeros_that_it_shows(width):
    book = openpyxl.Workbook()
    book.active.append(["id", "label"])
    for number in (1, 2, 31):
        put(f"in/{number:0{width}}.png", number)
        book.active.append([number, number % 2 + 1])
        for cell in book.active[book.active.max_row]:
            cell.number_format = "0000"
    book.save("t.xlsx")
    store = packed("in", size=8, labels="t.xlsx")
    assert list(map(number_in, store)) == [1, 2, 31] and store.targets.tolist() == [2, 1, 2]
    assert pipeprep.verify(store, source="in", labels="t.xlsx").ok


@pytest.mark.parametrize("numbers", [[7, 31], [7, 31, 208]])
def test_ids_that_lost_their_zeros_are_told_the_template(numbers):
    for number in numbers:
        put(f"in/{number:03}.png", number)
    labels = pd.DataFrame({"photo": numbers, "label": "cat"})
    with pytest.raises(pipeprep.DataError, match=r'id="\{photo:03d\}"'):
        packed("in", size=8, labels=labels)
    assert list(map(number_in, packed("in", size=8, labels=labels, id="{photo:03d}"))) == numbers


@pytest.mark.parametrize("line", ["{},{}\n", '{};"{}"\n', "{}\t{}\n"])
def test_a_very_long_cell_of_run_lengths(line):
    mask = np.random.RandomState(0).rand(300, 300) > 0.5
    put("in/a.png", Image.new("L", (300, 300)))
    runs = pipeprep.to_rle(mask, "rows")
    labels = put("t.csv", line.format("id", "runs") + line.format("a", runs))
    store = packed("in", size=300, labels=labels, rle="runs", rle_order="rows")
    assert len(runs) > 2**17 and np.array_equal(store.masks[0], mask)


def test_an_unclosed_quote_is_not_taken_for_a_long_cell():
    put("in/a.png", 0)
    labels = put("t.csv", 'id,label\na,"cat\n' + "b,dog\n" * 30_000 + "c,dog")
    with pytest.raises(pipeprep.DataError, match="line 2: a double quote is never closed"):
        packed("in", size=8, labels=labels, subset=True)
