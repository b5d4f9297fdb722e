"""Lists as research sets ship them. Each image's pixels hold its number, which checks its label."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import pipeprep
from tests.drawing import number_in, put
from tests.helpers import packed

pytestmark = pytest.mark.usefixtures("own_folder")
BIRDS = [f"00{1 + n % 2}.{['Tern', 'Wren'][n % 2]}/Bird_{n:04}_18.jpg" for n in range(6)]


def draw(names):
    for number, name in enumerate(names):
        put(f"in/{name}", number)


def lines(path, *rows, end="\n"):
    return put(path, "".join(f"{row}{end}" for row in rows))


def pack(labels, path="s.h5", **options):
    """The store, which must agree with its sources, and the number in each row's pixels."""
    store = packed("in", path, size=4, labels=labels, **options)
    assert pipeprep.verify(path, source="in", labels=labels).ok
    return store, np.array(list(map(number_in, store)))


def stop(labels, **options):
    with pytest.raises(pipeprep.DataError) as caught:
        pack(labels, **options)
    return str(caught.value)


def advised_names(message):
    return re.search(r"names\W+([\w,]+)", message.partition("Name its columns")[2])[1]


def classes_of(store):
    return [store.classes[target] for target in store.targets]


@pytest.fixture
def celeba():
    names = [f"{n + 1:06}.jpg" for n in range(8)]
    draw(names)
    signs = [" ".join(f"{1 if n >> bit & 1 else -1:2}" for bit in range(3)) for n in range(8)]
    rows = [f"{name} {cells}" for name, cells in zip(names, signs, strict=True)]
    return [
        lines("list_attr_celeba.txt", 8, "5_o_Clock_Shadow Smiling Young ", *rows, end="\r\n"),
        lines("list_eval_partition.txt", *(f"{name} {n // 3}" for n, name in enumerate(names))),
        lines("identity_CelebA.txt", *(f"{name} {90 + n // 2}" for n, name in enumerate(names))),
    ]


def test_celebas_attributes(celeba):
    store, numbers = pack(celeba[0], target="Smiling")
    assert numbers.tolist() == list(range(8))
    assert (store.targets == np.where(numbers & 2, 1, -1)).all()
    assert (store.table["5_o_Clock_Shadow"] == np.where(numbers & 1, 1, -1)).all()


def test_celebas_three_lists_are_one_table(celeba):
    options = {"where": "partition!=2", "group": "identity_CelebA", "folds": 2}
    store, numbers = pack(celeba, target="Young", **options)
    assert numbers.tolist() == list(range(6))
    assert (store.targets == np.where(numbers & 4, 1, -1)).all()
    assert (store.table["identity_CelebA"] == 90 + numbers // 2).all()
    assert (store.table["fold"][::2] == store.table["fold"][1::2]).all()


def test_a_partition_beside_a_table_is_not_its_target(celeba):
    assert pack(celeba[:2])[0].classes is None


def test_names_go_to_the_table_that_has_no_header(celeba):
    store, numbers = pack(celeba[:2], names="id,part", where="part=1", target="Smiling")
    assert numbers.tolist() == [3, 4, 5] and store.targets.tolist() == [1, -1, -1]
    assert "header of its own" in stop(celeba[0], names="id,part")


@pytest.mark.parametrize(
    "top", [[], ["#Image CLASS-ID SPECIES BREED ID", "#SPECIES: 1:Cat, 2:Dog"]]
)
def test_oxford_pets_after_one_message(top):
    breeds = ["Abyssinian", "american_bulldog", "Bengal"]
    names = [f"{breeds[n % 3]}_{100 - n}" for n in range(7)]
    draw(f"{name}.jpg" for name in names)
    rows = (f"{name} {1 + n % 3} {1 + n % 3 % 2} {1 + n % 3 // 2}" for n, name in enumerate(names))
    table = lines("list.txt", *top, *list(rows)[:6])
    message = stop(table)
    assert "Abyssinian_100, 1, 1, 1" in message and "subset" in message
    store, numbers = pack(table, names=advised_names(message), subset=True)
    assert numbers.tolist() == list(range(6)) and (store.targets == 1 + numbers % 3).all()


def test_tiny_imagenets_annotations_after_one_message():
    draw(f"val_{n}.JPEG" for n in range(4))
    table = lines("val.txt", *(f"val_{n}.JPEG\tn0{n % 2}\t0\t0\t63\t63" for n in range(4)))
    message = stop(table)
    assert "subset" not in message
    store, numbers = pack(table, names=advised_names(message))
    assert classes_of(store) == [f"n0{n % 2}" for n in numbers]


def test_cubs_lists_name_images_by_their_numbers():
    draw(BIRDS)
    tables = [
        lines("images.txt", *(f"{n + 1} {name}" for n, name in enumerate(BIRDS))),
        lines("image_class_labels.txt", *(f"{n + 1} {1 + n % 2}" for n in reversed(range(6)))),
        lines("train_test_split.txt", *(f"{n + 1} {int(n < 4)}" for n in range(6))),
    ]
    store, numbers = pack(tables[:2])
    assert len(store) == 6 and (store.targets == 1 + numbers % 2).all()
    store, numbers = pack(tables, "t.h5", where="split=1", target="image_class_labels")
    assert sorted(numbers) == [0, 1, 2, 3] and (store.targets == 1 + numbers % 2).all()
    for count, options in [
        (6, {"labels": tables[0]}),
        (2, {"labels": tables[::2], "where": "split=0"}),
    ]:
        store, numbers = pack(path=f"{count}.h5", **options)
        assert len(store) == count and classes_of(store) == [BIRDS[n][:8] for n in numbers]


@pytest.mark.parametrize("pattern", [None, "{label}/*"])
def test_food_101s_splits_keep_their_folders_classes(pattern):
    dishes = ["apple_pie", "baklava", "hot_dog"]
    names = [f"{dishes[n % 3]}/{1005649 - 7 * n}" for n in range(8)]
    draw(f"{name}.jpg" for name in names)
    train, numbers = pack(lines("train.txt", *names[:6]), pattern=pattern)
    assert numbers.tolist() == list(range(6)) and (train.targets == numbers % 3).all()
    test, numbers = pack(lines("test.txt", names[7]), "test.h5", pattern=pattern)
    assert numbers.tolist() == [7] and test.targets.tolist() == [1] and test.classes == dishes


FORMS = {
    "a header, with the path last": ("image_id class_id path", "{n} {label} d/{id}.jpg"),
    "a count and padding": ("4\nimage_name    category_label", "d/{id}.jpg       {label}"),
    "the label first": ("", "{label} d/{id}.jpg"),
    "a number, the path and the label": ("", "{n} d/{id}.jpg {label}"),
    "a number, the label and the path": ("", "{n}\t{label}\td/{id}.jpg"),
    "paths from the root": ("", "/d/{id}.jpg {label}"),
    "bare ids": ("", "{id} {label}"),
    "bare ids, second": ("", "{label} {id}"),
    "a comment as wide as the rows": ("# my list", "{id}.jpg {label}"),
    "a title": ("The training images of 2020\nphoto kind", "{id}.jpg {label}"),
    "commas": ("", "{id}.jpg,{label}"),
    "commas and a comment": ("# made in May", "{id},{label}"),
    "tabs and a count": ("4", "{id}\t{label}"),
    "a title of one word": ("Birds", "{id}.jpg {label}"),
    "quotes, as from R": ('"file" "label"', '"{n}" "{id}.jpg" {label}'),
    "no name for the ids": ("label", "{id}.jpg\t{label}"),
    "no name for the row numbers": ("file,label", "{n},{id}.jpg,{label}"),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms(form):
    top, row = FORMS[form]
    ids = ["0034309", "1025794", "0000007", "0917341"]
    draw(f"d/{name}.jpg" for name in ids)
    rows = (row.format(n=n + 1, id=name, label=7 - n % 2) for n, name in enumerate(ids))
    store, numbers = pack(lines("t.txt", top, *rows), target="class_id" if "last" in form else None)
    assert numbers.tolist() == [0, 1, 2, 3] and store.targets.tolist() == [7, 6, 7, 6]


@pytest.mark.parametrize(
    "classes",
    [["707-320", "Boeing 717", "Cessna 172, old"], ["Boeing 737", "Boeing 747", "Yak 42"]],
)
def test_aircraft_have_spaces_in_their_classes(classes):
    draw(f"00{n}4309.jpg" for n in range(6))
    store, numbers = pack(lines("t.txt", *(f"00{n}4309 {classes[n % 3]}" for n in range(6))))
    assert len(store) == 6 and classes_of(store) == [classes[n % 3] for n in numbers]


def test_the_images_show_where_a_name_with_spaces_begins():
    names = ["2020 party.jpg", "2021 beach day.jpg", "2022 zoo.jpg"]
    draw(names)
    labelled = lines("a.txt", *(f"{name} {n}" for n, name in enumerate(names)))
    label_first = lines("b.txt", *(f"{2 - n} {name}" for n, name in enumerate(names)))
    assert pack(labelled)[0].targets.tolist() == [0, 1, 2]
    assert pack(label_first, "b.h5")[0].targets.tolist() == [2, 1, 0]
    assert pack(lines("c.txt", *names[1:]), "c.h5")[1].tolist() == [1, 2]


def test_numbers_after_a_path_may_be_columns():
    draw(f"im{n}.jpg" for n in range(6))
    table = lines("t.txt", *(f"im{n}.jpg {n + 2} {n % 2}" for n in range(6)))
    assert "a name for each column" in stop(table)
    store, numbers = pack(table, names="id,breed,label")
    assert (store.targets == numbers % 2).all()


def test_an_attribute_may_be_called_label():
    draw(["a.jpg", "b.jpg"])
    store, _ = pack(lines("t.txt", "Smiling label Young", "a.jpg -1 4 1", "b.jpg 1 2 1"))
    assert store.targets.tolist() == [4, 2] and store.table["Smiling"].tolist() == [-1, 1]


def test_a_first_row_with_a_blank_is_no_title():
    draw(["a.jpg", "b.jpg", "c.jpg"])
    assert "blank target" in stop(lines("t.csv", "a.jpg,", "b.jpg,1", "c.jpg,0"), subset=True)


@pytest.mark.parametrize(
    "cell", ["0.{},2024-01-31T09:00:00", "{},2024-01-31 09:00", "0.{0};9:3{0}"]
)
def test_a_number_with_a_time_after_it_is_no_class(cell):
    draw(f"{name}.jpg" for name in "abcdef")
    table = lines("t.txt", *(f"{name}.jpg {cell.format(n)}" for n, name in enumerate("abcdef")))
    assert "a number and more in a cell" in stop(table)
    store, numbers = pack(table, target_type="class")
    assert classes_of(store) == [cell.format(n) for n in numbers]


def test_a_comma_in_every_label_does_not_shift_the_header():
    draw(["a.jpg", "b.jpg"])
    assert "3 cells" in stop(
        lines("t.csv", "photo,score", "a.jpg,0,5", "b.jpg,1,5"), target="score"
    )


@pytest.mark.parametrize("top", [[], [2], ["# the test set"]])
@pytest.mark.parametrize("ids", [["000005", "000007", "000009"], ["ant", "bee", "cow"]])
def test_a_list_of_ids_chooses_images(top, ids):
    draw(f"{name}.jpg" for name in ids)
    store, numbers = pack(lines("train.txt", *top, ids[2], ids[0]))
    assert numbers.tolist() == [2, 0] and store.classes is None


@pytest.mark.parametrize("first", ["2008_000001", "gone.jpg"])
def test_a_listed_id_needs_its_image_even_if_it_is_the_first(first):
    draw(["2008_000002.jpg", "2008_000003.jpg"])
    assert f"{first}  has no image" in stop(lines("t.txt", first, "2008_000002"))


def test_a_list_chooses_a_tables_rows_and_its_classes_keep_their_numbers():
    draw(f"0000{n}_000.png" for n in range(4))
    rows = (f"0000{n}_000.png,{name}" for n, name in enumerate(["ant", "bee", "cow", "bee"]))
    table = lines("entries.csv", "Image Index,Finding", *rows)
    chosen = lines("test_list.txt", "00002_000", "00003_000")
    store, numbers = pack([chosen, table])
    assert numbers.tolist() == [2, 3] and store.targets.tolist() == [2, 1]
    changed = pipeprep.verify("s.h5", labels=[lines("other.txt", "00002_000"), table])
    assert [fault.name for fault in changed.stores[0].changes] == ["00003_000.png"]
    assert "00009_000" in stop([lines("more.txt", "00002_000", "00009_000"), table])


def test_a_list_of_ids_chooses_masks_too():
    draw(f"2007_00000{n}.jpg" for n in range(4))
    for n in (0, 1, 3):
        put(f"masks/2007_00000{n}.png", Image.new("L", (48, 36), n + 1))
    chosen = lines("train.txt", "2007_000003", "2007_000001")
    store = packed("in", size=4, labels=chosen, masks="masks")
    assert [int(mask.max()) for mask in store.masks] == [4, 2]
    assert pipeprep.verify("s.h5", source="in", labels=chosen).ok


def test_a_label_is_not_taken_for_the_id_of_a_numbered_slice():
    draw(f"s{study}/{k}.png" for study in range(2) for k in (0, 1))
    table = lines("t.csv", "study,label", "s0,0", "s1,1")
    assert 'pattern="**/{study}/*", id="study"' in stop(table)
    store, numbers = pack(table, pattern="**/{study}/*", id="study")
    assert len(store) == 4 and (store.targets == numbers // 2).all()


@pytest.mark.parametrize(
    ("content", "what"),
    [
        (b"MATLAB 5.0 MAT-file" + bytes(200), "a MATLAB file"),
        (
            json.dumps({"pie": ["pie/1"], "soup": ["soup/2"]}),
            "nested JSON (its keys are pie, soup)",
        ),
        (json.dumps({"images": [{"id": 1}]}, indent=2), "nested JSON"),
    ],
)
def test_a_file_that_is_no_table_is_named(content, what):
    draw(["a.jpg"])
    message = stop(put("labels", content))
    assert what in message and "DataFrame" in message and len(message) < 220


def test_a_json_list_of_rows_is_a_table():
    draw(["a.jpg", "b.jpg"])
    rows = [{"file": "b.jpg", "label": 4}, {"file": "a.jpg", "label": 2}]
    store, numbers = pack(put("t.json", json.dumps(rows, indent=1)))
    assert numbers.tolist() == [1, 0] and store.targets.tolist() == [4, 2]


def test_a_folder_of_parquet_parts():
    draw(f"p{n}.png" for n in range(4))
    sites = ["007", "a/b c", "007", "a/b c"]
    frame = pd.DataFrame({"id": ["p0", "p1", "p2", "p3"], "label": [5, 6, 7, 8], "site": sites})
    frame.assign(fold=[0, 0, 1, 1]).to_parquet("parts", partition_cols=["fold", "site"])
    frame[:0].to_parquet("parts/empty.parquet")
    frame.to_parquet(put("parts/_temporary/0.parquet", b""))
    store, numbers = pack("parts")
    assert sorted(numbers) == [0, 1, 2, 3] and (store.targets == 5 + numbers).all()
    assert store.table["site"].tolist() == [sites[n] for n in numbers]
    assert (store.table["fold"] == numbers // 2).all()
    part = next(Path("parts/fold=1").rglob("*.parquet"))
    part.write_bytes(b"")
    assert f"{part} is damaged" in stop("parts")


@pytest.mark.parametrize("start", ["", "/", "./"])
def test_a_list_may_start_inside_the_folder_of_all_images(start):
    paths = [f"{scene}/{n}.jpg" for scene in ("a/abbey", "b/bar/indoor") for n in range(2)]
    draw(f"data/256/{path}" for path in paths)
    rows = [f"{start}{path} {number}" for number, path in enumerate(paths)]
    store, numbers = pack(lines("t.txt", *rows[::-1]))
    assert store.targets.tolist() == numbers.tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize("header", [[], ["image label"]])
def test_the_images_show_where_ids_with_spaces_end(header):
    ids, labels = ["cat", "cat 1", "big cat (2)", "dog 1"], ["0", "x", "tiger", "great dane 2"]
    draw(f"{name}.jpg" for name in ids)
    rows = map(" ".join, zip(ids, labels, strict=True))
    store, numbers = pack(lines("t.txt", *header, *rows), target_type="class")
    assert classes_of(store) == labels and numbers.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("placeholder", [0, 0.5])
def test_a_sample_submission_may_be_a_dataframe(placeholder):
    draw(["a.jpg", "b.jpg", "c.jpg"])
    frame = pd.DataFrame({"id": list("cab"), "target": [1, 0, 1], "site": "arm"})
    pack(frame, "train.h5")
    sample, features = frame[["id"]].assign(target=placeholder), frame[["id", "site"]]
    store, numbers = pack([features, sample], like="train.h5")
    assert store.targets is None and numbers.tolist() == [2, 0, 1]
    assert store.table["site"].tolist() == ["arm"] * 3
    assert pack(sample, "sample.h5", like="train.h5")[0].targets is None
    assert pack(frame, "val.h5", like="train.h5")[0].targets.tolist() == [1, 0, 1]
    ones = pack(frame.assign(target=1), "ones.h5", like="train.h5", target="target")[0]
    assert ones.targets.tolist() == [1, 1, 1]


def test_two_columns_of_classes_are_told_how_to_be_learnt():
    draw(["a.jpg", "b.jpg"])
    table = lines("t.csv", "id,race,sex", "a,Black,Male", "b,East Asian,Female")
    assert "Train two class heads" in stop(table, target=["race", "sex"])
