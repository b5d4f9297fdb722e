"""--pattern, crossed with tables, formats, updates, `verify`, --like and `resize`."""

import json
import os
import shutil
import warnings

import fsspec
import pytest
from PIL import Image

import pipeprep
from tests.drawing import number_in, put
from tests.helpers import bytes_of, cli, packed

PATTERN = "{patient}/{label}/*"
NAMES = ["benign", "malignant"]


def path_of(number):
    return f"{7 + number // 4:03}/{NAMES[number % 2]}/im{number}"


@pytest.fixture(autouse=True)
def slides():
    """Three patients with four images each, and a file that does not fit."""
    for number in range(12):
        put(f"in/{path_of(number)}.png", number)
    put("in/legend.png", 99)


def numbers(store):
    return list(map(number_in, store))


def assert_labelled(store):
    assert [store.classes[k] for k in store.targets] == [NAMES[n % 2] for n in numbers(store)]
    assert list(map(int, store.table["patient"])) == [7 + n // 4 for n in numbers(store)]


def changes(store="s.h5", **options):
    (checked,) = pipeprep.verify(store, quiet=True, **options).stores
    return [f"{fault.name} {fault.cause}" for fault in checked.changes]


def test_columns_give_the_target_and_the_groups(path):
    options = {"size": 8, "pattern": PATTERN, "folds": 3, "quiet": True}
    with pytest.raises(pipeprep.DataError, match="share their patient"):
        pipeprep.pack("in", path, **options)
    assert "left out 1 file: legend.png" in str(
        pipeprep.pack("in", path, group="patient", **options)
    )
    assert_labelled(store := pipeprep.open(path))
    assert store.ids.tolist() == list(map(path_of, numbers(store))) and len(store) == 12
    assert len(set(zip(store.table["patient"], store.table["fold"], strict=True))) == 3
    assert_labelled(packed(path, "part.h5", where="patient=008"))


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_gives_the_same_store(kind):
    packed("in", "folder.h5", size=8, pattern=PATTERN)
    packed(shutil.make_archive("data", kind, "in"), size=8, pattern=PATTERN)
    assert bytes_of("s.h5") == bytes_of("folder.h5")


def test_a_bucket_gives_the_same_store(tmp_path):
    fsspec.filesystem("memory").put("in", f"/{tmp_path.name}", recursive=True)
    assert_labelled(store := packed(f"memory://{tmp_path.name}", size=8, pattern=PATTERN))
    assert len(store) == 12 and changes(source=f"memory://{tmp_path.name}") == []


def test_a_list_of_paths_keeps_its_order():
    paths = [os.path.abspath(f"in/{path_of(number)}.png") for number in (5, 0, 11)]
    assert_labelled(store := packed(paths, size=8, pattern="**/" + PATTERN))
    assert numbers(store) == [5, 0, 11] and changes(source=paths) == []


def test_channels_share_their_columns():
    for number in range(4):
        for channel in ("red", "blue"):
            put(f"cells/{NAMES[number % 2]}/{number}_{channel}.png", number)
    store = packed("cells", size=8, channels="red,blue", pattern="{label}/{n:d}_*")
    assert store.table["n"].tolist() == [0, 2, 1, 3] and store.targets.tolist() == [0, 0, 1, 1]


def test_tfrecords_are_shuffled_as_class_folders_are():
    assert numbers(packed("in", "s.tfrec", size=8, pattern=PATTERN, encoding="png")) != numbers(
        packed("in", size=8, pattern=PATTERN)
    )


def test_where_verify_and_updates():
    options = {"size": 8, "pattern": PATTERN, "where": "patient!=008"}
    assert sorted(numbers(packed("in", **options))) == [0, 1, 2, 3, 8, 9, 10, 11]
    assert changes(source="in") == []
    put("in/another legend.png", 98)
    put(f"in/{path_of(12)}.png", 12)
    assert changes(source="in") == [f"{path_of(12)}.png was added to the source"]
    assert pipeprep.pack("in", "s.h5", quiet=True, **options).outputs[0].decoded == 1
    assert_labelled(pipeprep.open("s.h5"))
    with pytest.raises(pipeprep.StoreError, match=r"was made with.*\{patient\}"):
        packed("in", size=8, no_target=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pattern": "{label}/*"}, r"(?s)no image.*007/benign/im0.png"),
        ({"pattern": "**/{a}i{b}/*", "where": "c=1"}, "no column 'c'"),
        ({"pattern": "*/{a}n{b}/*"}, "two ways"),
        ({"folds": 3}, r'pattern="\{patient\}/\{label\}/\*", group="patient"'),
        ({"pattern": PATTERN, "id": "patient"}, "needs a table"),
        ({"group": "case", "folds": 3}, r"(?s)or a pattern.*\{case\}/\{label\}/\*"),
    ],
)
def test_slips(options, message):
    with pytest.raises(pipeprep.PipeprepError, match=message):
        packed("in", size=8, **options)


def test_a_store_is_no_source_for_a_pattern():
    packed("in", size=8, pattern=PATTERN)
    with pytest.raises(pipeprep.UsageError, match="columns already"):
        packed("s.h5", "t.h5", pattern=PATTERN)


def table(header, row, rows=range(12)):
    return put("t.csv", "\n".join([header, *map(row, rows)]))


def test_columns_join_a_table():
    labels = table("image,age", lambda n: f"im{n},{n}.5", reversed(range(12)))
    store = packed("in", size=8, labels=labels, pattern="{patient:d}/{kind}/*")
    assert store.targets.tolist() == [n + 0.5 for n in numbers(store)] and numbers(store)[0] == 11
    assert list(store.table["kind"]) == [NAMES[n % 2] for n in numbers(store)]
    assert changes(source="in", labels=labels) == []


def test_a_column_in_both_must_agree():
    labels = table("image,patient", lambda n: f"im{n},{7 + n // 4}")
    assert_labelled(packed("in", size=8, labels=labels, pattern=PATTERN))
    table("image,patient", lambda n: f"im{n},{7 + n // 4 + (n == 5)}")
    with pytest.raises(pipeprep.DataError, match=r"(?s)disagree.*im5 .*'008'.*'9'"):
        packed("in", "t.h5", size=8, labels=labels, pattern=PATTERN)


@pytest.mark.parametrize(
    "choice", [{"pattern": PATTERN, "where": "patient!=009"}, {"pattern": "{patient}/benign/*"}]
)
def test_files_that_are_passed_over_need_no_row_and_excuse_theirs(choice):
    labels = table("image,age", lambda n: f"im{n},{n}", [*range(9), 10])
    store = packed("in", size=8, labels=labels, **choice)
    assert list(store.table["age"]) == numbers(store) and len(store) in (6, 8)
    assert changes(source="in", labels=labels) == []
    os.remove(f"in/{path_of(2)}.png")
    with pytest.raises(pipeprep.DataError, match="im2  has no image"):
        packed("in", "t.h5", size=8, labels=labels, **choice)


@pytest.mark.parametrize(
    ("header", "key", "given"),
    [("patient", "{}", "patient"), ("Case No", "{:03}", "patient"), ("id", "c{:03}", "c{patient}")],
)
def test_a_row_may_label_all_files_of_a_patient(header, key, given):
    def grades(offset, rows):
        return table(f"{header},grade", lambda p: f"{key.format(p)},{p + offset}", rows)

    options = {"size": 8, "pattern": "{patient}/*/*", "id": given, "target": "grade"}
    with pytest.raises(pipeprep.DataError, match="1 row without an image, 4 images without a row"):
        packed("in", labels=grades(-7, [9, 7, 12]), **options)
    store = packed("in", labels="t.csv", subset=True, **options)
    assert store.targets.tolist() == [n // 4 for n in numbers(store)] == [2] * 4 + [0] * 4
    assert changes(source="in", labels="t.csv") == []
    assert len(changes(labels=grades(-6, [9, 7, 12, 8]))) == 8 + 1
    with pytest.raises(pipeprep.DataError, match="duplicate ids"):
        packed("in", "t.h5", labels=grades(-7, [7, 8, 9, 9]), **options)


def test_patients_that_differ_only_in_zeros_stay_apart():
    put("in/7/benign/x.png", 50)
    labels = put("t.csv", "patient,label\n007,a\n7,b\n008,a\n009,a")
    store = packed("in", size=8, labels=labels, pattern="{patient}/*/*", id="patient")
    assert numbers(store.subset(store.targets == 1)) == [50]


@pytest.mark.parametrize("pattern", [None, "{label}/*"])
def test_a_list_of_ids_chooses_rows_and_keeps_their_class(pattern):
    options = {"labels": put("t.csv", "id\nmalignant/im3\nbenign/im0"), "subset": True}
    store = packed("in/007", size=8, pattern=pattern, **options)
    assert numbers(store) == [3, 0] and store.targets.tolist() == [1, 0] and store.classes == NAMES
    assert changes(source="in/007", labels="t.csv") == []
    put("t.csv", "id\nmalignant/im1")
    assert packed("in/007", "val.h5", like="s.h5", **options).targets.tolist() == [1]


@pytest.mark.parametrize("like", ["s.h5", "s.json"])
def test_a_test_set_needs_no_pattern(like):
    packed("in", size=8, pattern=PATTERN)
    put(
        "s.json",
        json.dumps(json.loads(cli("info", "s.h5", "--json").stdout)) if "j" in like else "",
    )
    for name in ("flat/1", "nested/p1/a/1", "nested/p2/b/1", "val/020/malignant/im53"):
        put(f"{name}.png", 53)
    for source in ("flat", "nested"):
        assert packed(source, f"{source}.h5", like=like).targets is None
    assert_labelled(packed("val", "val.h5", like=like))


@pytest.mark.parametrize("again", [None, PATTERN + ".png"])
def test_through_a_resized_folder(again):
    options = {"size": 16, "pattern": PATTERN + ".png", "quiet": True}
    pipeprep.resize("in", "small", **options)
    assert not os.path.exists("small/legend.jpg") and changes("small", source="in") == []
    assert pipeprep.resize("in", "small", **options).outputs[0].status == "up to date"
    assert_labelled(packed("small", pattern=again))
    assert changes(source="small") == []
    assert packed("small/007", "part.h5").classes == NAMES


def test_the_masks_of_files_that_do_not_fit_are_left_out_too():
    for number in range(12):
        put(f"masks/{path_of(number)}.png", Image.new("L", (48, 36), number))
    options = {"size": 8, "masks": "masks", "pattern": "008/*/*"}
    store = packed("in", **options)
    assert [mask.max() for mask in store.masks] == numbers(store) == [4, 6, 5, 7]
    assert changes(source="in") == []
    os.remove(f"in/{path_of(4)}.png")
    with pytest.raises(pipeprep.DataError, match="1 mask without an image"):
        packed("in", "t.h5", **options)


def test_a_store_without_a_target_says_how_to_get_one():
    report = pipeprep.pack("in", "s.h5", size=8, pattern="{case}/{kind}/*", quiet=True)
    assert "--target; columns: case, kind" in str(report)
    from pipeprep.reader.torch import Loader

    with pytest.raises(pipeprep.UsageError, match=r"target= \(one of case, kind\)"):
        Loader("s.h5", 2, balance=True)
    with pytest.warns(UserWarning, match=r"no target.*pattern=") as caught:
        Loader("s.h5", 2, shuffle=True)
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        Loader("s.h5", 2), Loader("s.h5", 2, shuffle=True, keys=["image"])


def test_a_lone_column_of_a_pattern_is_no_target_unasked():
    assert packed("in", size=8, pattern="*/*/im{n:d}").targets is None


def test_a_column_may_be_called_id():
    packed("in", size=8, pattern="{id}/{label}/*")
    store = packed("s.h5", "people.h5", target="id")
    assert store.targets.tolist() == [n // 4 for n in numbers(store)] and len(store) == 12
