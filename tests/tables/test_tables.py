import csv

import numpy as np
import pytest

import pipeprep
from tests.drawing import number_in, put
from tests.helpers import bytes_of, packed

CLEAN = 'id,label,place,weight\nb,dog,Orléans,2.5\na,cat,Málaga,\nc,cat,"Köln, Süd",10.25\n'
SEMICOLONS = CLEAN.replace(",", ";").replace('"Köln; Süd"', "Köln, Süd")
SAVED_AS = {
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "tabs": SEMICOLONS.replace(";", "\t"),
    "BOM": "\ufeff" + CLEAN,
    "UTF-16": CLEAN.encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "title": "Animals, spring\n\n" + CLEAN,
    "padded title": "Animals,,,\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "spaces": SEMICOLONS.replace(";", " ; ").replace("\n", " \n"),
    "pandas index": "".join(
        f"{k - 1 if k else ''},{line}\n" for k, line in enumerate(CLEAN.splitlines())
    ),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "R's blanks": CLEAN.replace("Málaga,", "Málaga,NA"),
    "joined with cat": CLEAN.replace("a,cat", "id,label,place,weight\na,cat"),
}


@pytest.fixture(autouse=True)
def images(own_folder):
    for number, name in enumerate("abc"):
        put(f"in/{name}.jpg", number)


def with_table(text, path="s.h5", **options):
    return packed("in", path, size=8, labels=put("t.csv", text), **options)


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_a_table_as_people_save_it_gives_the_same_store(text):
    store = with_table(CLEAN, "clean.h5")
    assert store.table["place"].tolist() == ["Orléans", "Málaga", "Köln, Süd"]
    np.testing.assert_array_equal(store.table["weight"], [2.5, np.nan, 10.25])
    with_table(text)
    assert bytes_of("s.h5") == bytes_of("clean.h5")


@pytest.mark.parametrize(
    "names", [["狗", "猫"], ["\u03b1", "\u03b2"], ["à côté", "été"], ["§§", "™©"]]
)
@pytest.mark.parametrize("count", [3, 6, 50, 500])
def test_sound_utf_8_is_never_taken_for_another_encoding(names, count):
    ids = ["a", "b", *(f"ISIC_{k:07}" for k in range(count - 2))]
    rows = "".join(f"{name},{names[k % 2]}\n" for k, name in enumerate(ids))
    assert with_table("id,label\n" + rows, subset=True).classes == names


@pytest.mark.parametrize(
    ("text", "targets"),
    [
        ("id\tlabel\ttags\na\t1.250\t1,2\nb\t2.500\tx\n", [1.25, 2.5]),
        ("id\tlabel\tweight\na\t1,250\t1,2\nb\t2,5\t3\n", [1.25, 2.5]),
        ("id\tlabel\na\t1,5\nb\t2,0625\n", [1.5, 2.0625]),
        ("id\tlabel\na\t1,5\nb\t5,5\n", [1.5, 5.5]),
        ("id\tlabel\na\t1,5\nb\t-2,5\n", [1.5, -2.5]),
        ("id;label\na;1,5\nb;2\n", [1.5, 2]),
        ("id;label;weight\na;1.250;0.5\nb;2;1\n", [1.25, 2]),
        ("id;label\na;1.000,5\nb;2.000\n", [1000.5, 2000]),
    ],
)
def test_the_decimal_mark_is_told_from_numbers_alone(text, targets):
    assert with_table(text, subset=True).targets.tolist() == targets


def test_header_case_does_not_matter():
    store = with_table(CLEAN.replace("id,label", "ID,LABEL"), id="id")
    assert store.targets.tolist() == [1, 0, 0] and store.table["label"][0] == "dog"


def test_a_title_as_wide_as_the_table_is_not_its_header():
    store = with_table("Animals, spring\nid,label\na,1\nb,0\n", subset=True)
    assert store.targets.tolist() == [1, 0] and store.classes == ["0", "1"]


def test_ids_are_exact_text(path):
    names = ["007", "7", "1e5", "NA", "1.10", "été 2", "画像"]
    for number, name in enumerate(names):
        put(f"odd/{name}.jpg", number)
    table = put(
        "t.csv",
        "id,label\n" + "".join(f"{name},{k}\n" for k, name in reversed(list(enumerate(names)))),
    )
    store = packed("odd", path, size=8, labels=table)
    assert store.ids.tolist() == names[::-1]
    assert list(map(number_in, store)) == store.targets.tolist()


@pytest.mark.parametrize(
    "form", ["{}", "{}.jpg", "{}.png", "in/{}.jpg", "./{}", "C:\\data\\{}.JPG"]
)
def test_an_id_may_have_an_extension_or_a_folder(form):
    store = with_table(
        "file,label\n" + "".join(f"{form.format(n)},{'abc'.index(n)}\n" for n in "cab")
    )
    assert list(map(number_in, store)) == store.targets.tolist() == [2, 0, 1]


def test_ids_of_another_folder_do_not_take_these_images():
    store = with_table("file,label\nin/a.jpg,0\nother/b.jpg,1\n", subset=True)
    assert store.ids.tolist() == ["in/a.jpg"]


def test_names_from_macos_match():
    put("mac/e\u0301.jpg", 4)
    assert packed("mac", size=8, labels=put("t.csv", "id,label\né,4\n")).ids.tolist() == ["é"]


def test_several_files_make_one_table():
    first, second = (
        put("1.csv", "id,label,age\nc,x,30\n"),
        put("2.csv", "Site;ID;Label\narm;a;y\nleg;b;x\n"),
    )
    store = packed("in", size=8, labels=[first, second])
    assert store.ids.tolist() == ["c", "a", "b"] and store.targets.tolist() == [0, 1, 0]
    assert store.table["site"].tolist() == ["", "arm", "leg"]
    np.testing.assert_array_equal(store.table["age"], [30, np.nan, np.nan])


def test_tables_that_cannot_go_side_by_side_say_why():
    first = put("1.csv", "id,label,age\na,x,30\nb,y,31\nc,x,32\n")
    second = put("2.csv", "id,site,age\na,arm,30\nb,leg,31\nc,arm,32\n")
    with pytest.raises(pipeprep.DataError, match=r"(?s)duplicate ids.*no other column in common"):
        packed("in", size=8, labels=[first, second])


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("patient_id", "p1 p2 p1"),
        ("PatientID", "7 8 7"),
        ("StudyInstanceUID", "uid3 uid4 uid3"),
        ("kfold", "0 1 2"),
        ("is_valid", "False True False"),
        ("split", "0 1 0"),
        ("Patient Number", "7 8 7"),
        ("cv_fold", "0 1 2"),
        ("partition", "0 1 2"),
        ("is_training_image", "0 1 1"),
        ("Usage", "Training PublicTest PrivateTest"),
        ("set", "train train train"),
    ],
)
def test_a_lone_column_of_patients_or_splits_is_a_target_only_if_named(name, cells):
    rows = [f"{image},{cell}\n" for image, cell in zip("abc", cells.split(), strict=True)]
    text = f"id,{name}\n" + "".join(rows)
    store = with_table(text)
    assert store.targets is None and list(map(str, store.table[name])) == cells.split()
    named = with_table(text, "named.h5", target=name)
    assert [named.classes[number] for number in named.targets] == cells.split()


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("patient_sex", "f m f"),
        ("kind", "bullet_train steam_train bullet_train"),
        ("individual_id", "w1 w2 w1"),
        ("subject", "art maths art"),
        ("vehicle", "bus train bus"),
    ],
)
def test_any_other_lone_column_is_the_target(name, cells):
    rows = [f"{image},{cell}\n" for image, cell in zip("abc", cells.split(), strict=True)]
    assert with_table(f"id,{name}\n" + "".join(rows)).targets.tolist() == [0, 1, 0]


def test_columns_are_typed_from_all_their_values():
    store = with_table(
        "id,count,code,late,huge,gappy\na,1,007,1,9007199254740993,1\nb,2,12,2,,\nc,-3,13,x,1,3\n"
    )
    assert store.table["count"].dtype == np.int64 and store.table["gappy"].dtype == np.float64
    assert [store.table[name][0] for name in ("code", "late", "huge")] == [
        "007",
        "1",
        "9007199254740993",
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "empty"),
        ("id,label\n", "no rows"),
        ("a,0\nb,1\nc,1\n", "no header"),
        ("id,label\na,0\nb,1\nc,1\na.jpg,1\n", r"(?s)duplicate ids.*line 2.*line 5"),
        ("id,label\na,0\nb,\nc,1\n", r"(?s)blank target.*b .*line 3"),
        ("id,label\na,x\nb,\nc,y\n", r"(?s)blank target.*line 3"),
        ("id,label\na,0.5\nb,NaN\nc,1\n", r"(?s)blank target.*line 3"),
        ("id,label\na,0\nb,1\n", r"c.jpg  has no row"),
        ("id,label\na,0\nb,1\nc,1\nd,1\n", r"d  has no image \(t.csv, line 5\)"),
        ("id,twin,label\na,b,0\nb,c,1\nc,a,1\n", "id="),
        ("id,label\nx,0\ny,1\n", "names any of the images"),
        ("id,label,label\na,0,0\n", "two columns"),
        ("id,label\na,0\nb,1,2\nc,1\n", "line 3: 3 cells"),
        ('id,label\na,"x\nb,y\nc,z\n', "line 2: a double quote"),
        ('id,label\na,"1,2"\nb,3\nc,4\n', "multi_label=True"),
        ('id,label\na,"1,2"\nb,"3,3"\nc,4\n', "multi_label=True"),
        ('id,label\na,"1,234"\nb,3\nc,4\n', "1234 or 1.234"),
        ("id\tlabel\na\t0\nb\t1,2\nc\t3,10\n", "multi_label=True"),
        ("id\tlabel\ttags\na\t1.250\t1,2\nb\t2.500\t3\nc\t3.125\t4\n", "1250 or 1.250"),
        ("id;label\na;45\nb;1.200\nc;8\n", "1200 or 1.200"),
        ("id,label\na,12 500\nb,900\nc,1 200\n", "one number or a list"),
        ("id,label,patient\na,0,p\nb,1,q\nc,1", "ends in the middle of line 4"),
        (
            "id,label\na,здоровый лист\nb,мозаика\nc,ожог\n".encode("cp1251"),
            "(?s)line 2.*text_encoding=",
        ),
        (b"PK\3\4 and so on", "workbook"),
    ],
)
def test_a_table_that_cannot_be_trusted_is_refused(text, words, tmp_path):
    with pytest.raises(pipeprep.DataError, match=words):
        with_table(text)
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["in", "t.csv"]


def test_an_id_that_names_two_files_is_refused():
    put("in/a.png", 9)
    with pytest.raises(pipeprep.DataError, match="more than one file"):
        with_table("id,label\na,0\nb,1\nc,1\n", subset=True)


def test_a_table_past_the_limit_is_refused_unread():
    with open("big.csv", "wb") as file:
        file.truncate(10**9)
    with pytest.raises(pipeprep.DataError, match="limit"):
        packed("in", size=8, labels="big.csv")


@pytest.mark.parametrize(
    ("files", "id_column"),
    [
        (["siim_isic_2020/train.csv"], "image_name"),
        (["hpa/train.csv"], "Id"),
        (["isic_2019/ISIC_2019_Training_GroundTruth.csv"], "image"),
        (["cassava/train.csv"], "image_id"),
        (["isic_archive/metadata_benign.csv", "isic_archive/metadata_malignant.csv"], "isic_id"),
    ],
)
def test_real_tables_read_back(real, path, files, id_column):
    files = [real / "labels" / name for name in files]
    rows = [row for file in files for row in csv.DictReader(file.read_text("utf-8").splitlines())][
        ::97
    ]
    for number, row in enumerate(rows):
        put(f"drawn/{row[id_column].removesuffix('.jpg')}.jpg", number)
    store = packed("drawn", path, size=8, labels=files, subset=True)
    assert list(map(number_in, store)) == list(range(len(rows)))
    assert set(store.table) == {name for row in rows for name in row}
    for name, values in store.table.items():
        cells = [row.get(name, "") for row in rows]
        np.testing.assert_array_equal(
            values, cells if values.dtype.kind == "U" else [float(c or "nan") for c in cells]
        )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (",image,label\n0,2.jpg,x\n1,1.jpg,y\n2,1.jpg,y\n", "duplicate ids"),
        (",image,label\n0,7.jpg,x\n1,8.jpg,y\n2,9.jpg,y\n", "names any"),
        ("image,label\nimg_a,2\nimg_b,0\nimg_c,1\n", "names any"),
        ("no,image,label\n0,02,x\n1,01,y\n2,00,y\n", "id="),
        ("id,file,label\n0,7.jpg,x\n1,8.jpg,y\n2,9.jpg,y\n", "id="),
        ("image,label\ntrain/0.jpg,x\ntrain/1.jpg,y\ntrain/2.jpg,y\n", "names any"),
    ],
)
def test_numbered_files_are_never_joined_by_position_or_across_splits(text, words):
    for number in range(3):
        put(f"test/{number}.jpg", number)
    with pytest.raises(pipeprep.DataError, match=words):
        packed("test", size=8, labels=put("t.csv", text))


def test_an_ids_folders_must_be_the_files_folders():
    put("d/train/dog/3.jpg", 3)
    put("d/train/dog/4.jpg", 4)
    table = put(
        "t.csv", "file,label\nd/test/dog/4.jpg,x\nd/train/bird/3.jpg,y\nd/train/dog/4.jpg,z\n"
    )
    assert packed("d/train", size=8, labels=table, subset=True).ids.tolist() == [
        "d/train/dog/4.jpg"
    ]


def test_a_file_with_the_same_ids_adds_its_columns():
    tables = [put("1.csv", "id,label\na,0\nb,1\nc,1\n"), put("2.csv", "id,fold\nc,2\na,0\nb,1\n")]
    assert packed("in", size=8, labels=tables).table["fold"].tolist() == [0, 1, 2]
