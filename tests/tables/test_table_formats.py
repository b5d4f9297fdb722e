"""Every format of table gives the store that a clean CSV of the same data gives."""

import gzip
import re
import sys
import zipfile
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pipeprep
from tests.drawing import number_in, put
from tests.helpers import bytes_of, packed

IDS = ["007", "b", "010"]
FRAME = pd.DataFrame(
    {
        "id": IDS,
        "label": pd.Categorical(["dog", "cat", "dog"], categories=["dog", "emu", "cat"]),
        "weight": [2.5, np.nan, 1e-7],
        "narrow": np.array([0.1, np.nan, 3], np.float32),
        "count": pd.array([1, None, 3], "Int64"),
        "large": [2**53 + 1, 5, -7],
        "flag": [True, False, True],
        "place": ["Köln, Süd", None, " x "],
        "day": pd.to_datetime(["2024-01-02", None, "2024-03-04"]),
        "moment": pd.to_datetime(["2024-01-02 00:00", "2024-01-02 03:04", None]),
        "born": [date(2000, 1, 2), None, date(1999, 1, 1)],
        "empty": [None] * 3,
    }
)


@pytest.fixture(autouse=True)
def images(own_folder):
    for number, name in enumerate(IDS):
        put(f"in/{name}.jpg", number)


def saved(frame, form):
    if form == "frame":
        return frame
    name = f"t.{form}"
    if form == "parquet":
        frame.to_parquet(name)
    elif form == "xlsx":
        frame.to_excel(name, index=False)
    elif form == "jsonl":
        frame.to_json(name, orient="records", lines=True)
    else:
        frame.to_csv(name, index=frame.index.name is not None)
    return name


def with_table(labels, path="s.h5", **options):
    return packed("in", path, size=8, labels=labels, **options)


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("form", ["frame", "parquet", "csv.gz", "xlsx", "jsonl"])
def test_typed_cells_give_what_a_csv_gives(form, indexed):
    frame = {
        "xlsx": FRAME.drop(columns=["large", "moment", "narrow"]),
        "jsonl": FRAME.drop(columns=["day", "moment", "born", "narrow"]),
    }.get(form, FRAME)
    with_table(saved(frame, "csv"), "csv.h5")
    if indexed and form not in ("xlsx", "jsonl"):
        frame = frame.set_index("id")
    store = with_table(labels := saved(frame, form))
    assert store.ids.tolist() == IDS and store.targets.tolist() == [1, 0, 1]
    assert bytes_of("s.h5") == bytes_of("csv.h5")
    assert pipeprep.verify("s.h5", labels=labels).ok
    changed = pipeprep.verify("s.h5", labels=saved(frame.assign(weight=2.5), form))
    assert [fault.name for fault in changed.stores[0].changes] == ["b", "010"]


@pytest.mark.parametrize("form", ["frame", "parquet", "jsonl"])
def test_a_type_settles_what_text_leaves_open(form):
    frame = pd.DataFrame({"id": IDS, "code": ["1,234", "12", "5"], "label": ["-1", "1", "1"]})
    store = with_table(saved(frame.iloc[[2, 0, 1]], form))
    assert store.table["code"].tolist() == ["5", "1,234", "12"]
    assert store.targets.tolist() == [1, -1, 1] and list(store.table) == ["id", "code", "label"]


@pytest.mark.parametrize("form", ["frame", "parquet", "jsonl"])
@pytest.mark.parametrize(
    ("cells", "classes", "targets"),
    [
        ([["a, b"], ["c|d"], ["a, b"]], ["a, b", "c|d"], [[1, 0], [0, 1], [1, 0]]),
        ([[2, 0], [], [1]], ["0", "1", "2"], [[1, 0, 1], [0, 0, 0], [0, 1, 0]]),
        ([[2, 0], [1, 2], [0, 1]], ["0", "1", "2"], [[1, 0, 1], [0, 1, 1], [1, 1, 0]]),
        ([[0.5, 1.0], [0.25, 0.0], [1.0, 1.0]], None, [[0.5, 1], [0.25, 0], [1, 1]]),
    ],
)
def test_list_cells(form, cells, classes, targets):
    store = with_table(saved(pd.DataFrame({"id": IDS, "label": cells}), form))
    assert (store.classes, store.targets.tolist()) == (classes, targets)


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ([[0, 1], [1, 0], [0, 1]], 'target_type="vector"'),
        ([["a"], None, ["b"]], "fill_target="),
        ([{"a": 1}] * 3, "records"),
        ([b"\xff"] * 3, "not text"),
        ([["\ud800"]] * 3, "not text"),
    ],
)
def test_cells_without_one_reading_stop(cells, words):
    with pytest.raises(pipeprep.DataError, match=words):
        with_table(pd.DataFrame({"id": IDS, "label": cells}))


@pytest.mark.parametrize("form", ["parquet", "csv.gz", "xlsx", "jsonl"])
def test_a_file_that_is_cut_short_stops(form):
    file = Path(saved(FRAME[["id", "label"]], form))
    file.write_bytes(file.read_bytes()[:-5])
    with pytest.raises(pipeprep.DataError, match=file.name):
        with_table(file)


def test_a_missing_library_is_named(monkeypatch):
    file = saved(FRAME, "parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(pipeprep.UsageError, match="`tables` extra"):
        with_table(file)


def test_a_workbook_with_several_sheets_must_say_which():
    with pd.ExcelWriter("t.xlsx") as book:
        for sheet, labels in (("ann", [0, 1, 2]), ("bob", [2, 1, 1])):
            pd.DataFrame({"id": IDS, "label": labels}).to_excel(book, sheet_name=sheet, startrow=2)
    with pytest.raises(pipeprep.DataError, match=r"t\.xlsx/ann"):
        with_table("t.xlsx")
    assert with_table("t.xlsx/bob").targets.tolist() == [2, 1, 1]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("007.jpg 2\nb.jpg 0\n010.jpg  1\n", None),
        ("file label\r\n007.jpg 2\r\nb.jpg 0\r\n010.jpg 1\r\n", None),
        ("image class\n007 2\nb 0\n010 1\n", None),
        (gzip.compress(b"/old/in/007.jpg 2\n/old/in/b.jpg 0\n/old/in/010.jpg 1"), None),
        ("007 2\nb 0\n010 1\n", "id,label"),
        ("2,007\n0,b\n1,010\n", ["label", "id"]),
        ("007.jpg\t2\nb.jpg\t0\n010.jpg\t1\n", "id,label"),
    ],
)
def test_lists_and_tables_without_a_header(text, names):
    store = with_table(put("t.txt", text), names=names)
    assert store.targets.tolist() == [2, 0, 1] and list(map(number_in, store)) == [0, 1, 2]
    assert pipeprep.verify("s.h5", source="in", labels="t.txt").ok


def test_spaces_in_names_are_not_between_cells():
    put("spaced/my cat 1.jpg", 0), put("spaced/my dog.jpg", 1)
    listed = packed("spaced", labels=put("t.txt", "my cat 1.jpg tabby cat\nmy dog.jpg pug\n"))
    assert listed.classes == ["pug", "tabby cat"] and listed.targets.tolist() == [1, 0]
    alone = packed("spaced", "a.h5", labels=put("t.csv", "image id\nmy dog\nmy cat 1\n"))
    assert alone.ids.tolist() == ["my dog", "my cat 1"]


def test_names_never_make_a_class_of_a_header():
    with pytest.raises(pipeprep.DataError, match="header of its own"):
        with_table(put("t.csv", "file,kind\nb,cat\n"), names="id,label", subset=True)


SPLITS = "id,label,split,fold_\n007,emu,train,1.0\nb,cat,val,0.0\n010,dog,train,\nz,,test,2.0\n"


@pytest.mark.parametrize(
    ("where", "ids", "classes"),
    [
        ("split=train", ["007", "010"], ["cat", "dog", "emu"]),
        (["split=train", "Split=val"], IDS, ["cat", "dog", "emu"]),
        (["split=train", "fold_=1"], ["007"], ["cat", "dog", "emu"]),
        (["label!=", "label!=dog"], ["007", "b"], ["cat", "emu"]),
    ],
)
def test_where(where, ids, classes):
    store = with_table(put("t.csv", SPLITS), where=where)
    assert (store.ids.tolist(), store.classes) == (ids, classes)
    assert pipeprep.verify("s.h5", source="in", labels="t.csv").ok


def test_where_is_reused_by_verify_and_hides_no_fault():
    with_table(put("t.csv", SPLITS), where="split=train")
    moved = pipeprep.verify("s.h5", labels=put("u.csv", SPLITS.replace("val", "train")))
    assert [fault.name for fault in moved.stores[0].changes] == ["b"]
    with pytest.raises(pipeprep.DataError, match="test, train, val"):
        with_table("t.csv", "t.h5", where="split=Train")
    put("in/stray.jpg", 9)
    with pytest.raises(pipeprep.DataError, match="1 image without a row"):
        with_table("t.csv", "t.h5", where="split=train")


def test_an_id_template():
    put("deep/p1/001.jpg", 0), put("deep/p2/001.jpg", 1)
    put("t.csv", "patient,id,label\np2,1,5\np1,1,3\n")
    store = packed("deep", labels="t.csv", id="{patient}/{id:03d}")
    assert store.ids.tolist() == ["p2/001", "p1/001"] and list(map(number_in, store)) == [1, 0]
    assert store.targets.tolist() == [5, 3]
    assert pipeprep.verify("s.h5", source="deep", labels="t.csv").ok
    for wrong in ("{patient", "{nobody}/x", "{}"):
        with pytest.raises(pipeprep.UsageError):
            packed("deep", "t.h5", labels="t.csv", id=wrong)


@pytest.mark.parametrize(
    ("cells", "fill", "targets"),
    [
        (["1", "", "NA"], 0, [1, 0, 0]),
        ([1.0, None, -1.0], 0, [1, 0, -1]),
        (["cat", None, "dog"], "none", [0, 2, 1]),
        ([["a"], None, ["a"]], "no tag", [[1, 0], [0, 1], [1, 0]]),
    ],
)
def test_fill_target(cells, fill, targets):
    labels = pd.DataFrame({"id": IDS, "label": cells})
    labels = saved(labels, "csv") if "NA" in cells else labels
    assert with_table(labels, fill_target=fill).targets.tolist() == targets
    assert pipeprep.verify("s.h5", labels=labels).ok


def test_real_tables(real):
    def against(name, column, count, read, **options):
        frame = read(real / "labels" / name).head(count)
        folder = name.partition("/")[0]
        for cell in frame[column]:
            put(f"{folder}/{cell.removeprefix('/data/').removesuffix('.jpg')}.jpg", 0)
        labels = real / "labels" / name
        return frame, packed(folder, f"{folder}.h5", size=4, labels=labels, subset=True, **options)

    frame, store = against(
        "bigearthnet/metadata.parquet", "patch_id", 18, pd.read_parquet, target="labels"
    )
    found = [{store.classes[k] for k in np.flatnonzero(row)} for row in store.targets]
    assert found == list(map(set, frame["labels"]))

    findings = ["Edema", "Fracture", "No Finding"]
    frame, store = against(
        "chexpert/train.csv", "Path", 30, pd.read_csv, target=findings, fill_target=0
    )
    assert store.targets.tolist() == frame[findings].fillna(0).to_numpy().tolist()

    kinds = ["Common Nevus", "Atypical Nevus", "Melanoma"]
    frame, store = against(
        "ph2/PH2_dataset.xlsx",
        "Image Name",
        200,
        lambda file: pd.read_excel(file, header=12, engine="openpyxl"),
        target=kinds,
        fill_target=0,
    )
    assert store.targets.tolist() == frame[kinds].notna().to_numpy().tolist()

    frame, store = against(
        "office31/dslr_list.txt", 0, 498, lambda file: pd.read_csv(file, sep=" ", header=None)
    )
    assert store.targets.tolist() == frame[1].tolist()

    boxes = real / "labels/hf_imagefolder"
    store = packed(boxes, "boxes.h5", size=4, labels=boxes / "metadata.jsonl")
    assert store.targets is None and '"bbox": [[83, 174, 112, 157]]' in store.table["objects"][0]


@pytest.mark.parametrize("condition", ["split!=Val", "split != 'val'", "held!=1", "fold!=0,1"])
def test_a_mistyped_exclusion_stops(condition):
    table = pd.DataFrame({"id": IDS, "label": 0, "split": ["train", "val", "train"]})
    table = table.assign(held=[False, True, False], fold=[0, 1, 2])
    with pytest.raises(pipeprep.DataError, match="no row has that value"):
        with_table(table, where=condition)
    assert with_table(table, where=["split!=val", "label!="]).ids.tolist() == ["007", "010"]


@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
def test_integers_that_pandas_made_floats(form):
    table = saved(pd.DataFrame({"n": [7, None, 10], "label": [10, None, 2]}), form)
    store = with_table(table, id="{n:03d}", target_type="class", subset=True)
    assert store.ids.tolist() == ["007", "010"] and store.targets.tolist() == [10, 2]
    assert pipeprep.verify(store, labels=table).ok


def test_a_series_is_a_table():
    store = with_table(pd.Series(["dog", "cat", "dog"], IDS))
    assert store.ids.tolist() == IDS and store.targets.tolist() == [1, 0, 1]
    for number in range(3):
        put(f"numbered/{number}.png", number)
    store = packed("numbered", "n.h5", size=8, labels=pd.Series([0, 1, 2], [2, 0, 1]))
    assert list(map(number_in, store)) == [2, 0, 1] and store.targets.tolist() == [0, 1, 2]


def test_part_of_a_list_from_another_machine_whose_bare_names_repeat():
    for number, name in enumerate(["cat", "dog"]):
        put(f"part/{name}/1.jpg", number)
    table = put("list.txt", "/data/cat/1.jpg 0\n/data/emu/1.jpg 2\n/data/dog/1.jpg 1\n")
    store = packed("part", size=8, labels=table, subset=True)
    assert list(map(number_in, store)) == store.targets.tolist() == [0, 1]


def test_a_zero_byte_in_a_typed_cell_stops():
    with pytest.raises(pipeprep.DataError, match="not text"):
        with_table(pd.DataFrame({"id": IDS, "label": ["cat", "cat\0", "dog"]}))


def test_a_workbooks_merged_cells_and_formulas_are_not_blanks():
    table = pd.DataFrame({"patient": list("ppq"), "label": [2, 2, 1], "id": IDS, "age": 30})
    table.set_index(["patient", "label", "id"]).to_excel("merged.xlsx", merge_cells=True)
    store = with_table("merged.xlsx", fill_target=0)
    assert store.table["patient"].tolist() == list("ppq") and store.targets.tolist() == [2, 2, 1]
    with pytest.raises(pipeprep.DataError, match="formula in B3 has never been calculated"):
        with_table(saved(table.assign(label=[2, "=1+1", 1]), "xlsx"), "f.h5", fill_target=0)


@pytest.mark.parametrize(
    ("formula", "to_be_calculated", "value"),
    [
        ('<f t="shared" ref="B3" si="0">1+1</f><v/>', False, None),
        ('<f t="shared" si="0"/>', False, None),
        ("<f>1+1</f><v>0</v>", True, None),  # as XlsxWriter saves any formula
        ("<f>1-1</f><v>0</v>", False, 0),
        ("<f>1+1</f><v>2</v>", True, 2),
    ],
)
def test_a_formula_counts_only_once_it_is_calculated(formula, to_be_calculated, value):
    plain = saved(pd.DataFrame({"id": IDS, "label": [2, "=1+1", 1]}), "xlsx")
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile("f.xlsx", "w") as new:
        for name in old.namelist():
            data = re.sub(rb"<f>1\+1</f>.*?(?=</c>)", formula.encode(), old.read(name))
            new.writestr(
                name, data if to_be_calculated else data.replace(b' fullCalcOnLoad="1"', b"")
            )
    if value is None:
        with pytest.raises(pipeprep.DataError, match="formula in B3 has never been calculated"):
            with_table("f.xlsx", fill_target=0)
    else:
        assert with_table("f.xlsx").targets.tolist() == [2, value, 1]


def test_thousands_points_in_a_workbooks_text_are_not_read_as_fractions():
    table = pd.DataFrame({"id": IDS, "label": ["12.000", "5", "7"], "size": ["1,5", "2", "3"]})
    with pytest.raises(pipeprep.DataError, match=r"12\.000 could be 12000 or 12\.000"):
        with_table(saved(table, "xlsx"))
    numbers = with_table(saved(table.assign(label=[1.125, 5, 7]), "xlsx"))
    assert numbers.targets.tolist() == [1.125, 5, 7]
    points = with_table(saved(table.assign(size=1.5), "xlsx"), "points.h5")
    assert points.targets.tolist() == [12, 5, 7]


def test_a_stray_first_line_in_json_lines_is_named():
    with pytest.raises(pipeprep.DataError, match=r"(?s)t\.jsonl, line 1.*one object on each line"):
        with_table(put("t.jsonl", '// labels\n{"id": "b", "label": 0}\n'))
