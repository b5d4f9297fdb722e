"""Miniatures of well-known data sets, as they unpack. Each is right by the second command.

An image's colour is its place in the list, so a row's true label is read from its pixels.
"""

import re
import shlex
from itertools import product

import numpy as np
import pytest
from PIL import Image

import pipeprep
from pipeprep.cli.app import build_app
from tests.drawing import number_in, put


def files(template, **values):
    """Each path, with the values that it was made from."""
    rows = [dict(zip(values, row, strict=True)) for row in product(*values.values())]
    return [(template.format(**row), row) for row in rows]


def others(template, **values):
    """Files that must not become rows."""
    return [(path, None) for path, _ in files(template, **values)]


N, PETS = range(3), ["Bengal", "great_pyrenees", "american_pit_bull_terrier"]
SCENES = ["abbey", "airport/entrance", "church/indoor", "church/outdoor"]
FOLDS = ["--folds", "3"]
# The files, the options of the first command, and the pattern that its message must offer.
LAYOUTS = {
    "Dogs vs Cats": (
        files("train/{label}.{n}.jpg", label=["cat", "dog"], n=range(8, 12))
        + others("test1/{n}.jpg", n=N),
        [],
        "train/{label}.{number:d}",
    ),
    "Oxford Pets": (
        files("images/{label}_{n}.jpg", label=PETS, n=N)
        + others("annotations/trimaps/{label}_{n}.png", label=PETS, n=N),
        [],
        "images/{label}_{number:d}",
    ),
    "UTKFace": (
        files("UTKFace/{label}_{sex}_2_2017011{n}.jpg.chip.jpg", label=[1, 26], sex=[0, 1], n=N)
        + files("UTKFace/{label}_1_20170116174525125.jpg.chip.jpg", label=[39, 61]),
        [],
        "**/{label:d}_*",
    ),
    "SUN397": (
        files("{label[0]}/{label}/sun_{n}.jpg", label=SCENES, n="ab"),
        [],
        "*/{label:path}/*",
    ),
    "IDC": (
        files("{p}/{label}/{p}_idx5_x{n}_class{label}.png", p=[8863, 8864, 10253], label="01", n=N),
        FOLDS,
        "{patient}/{label}/*",
    ),
    "Tiny ImageNet": (
        files("train/{label}/images/{label}_{n}.JPEG", label=["n01443537", "n01629819"], n=N)
        + others("{split}/images/{split}_{n}.JPEG", split=["val", "test"], n=N),
        [],
        "train/{label}/*/*",
    ),
    "Office-31": (
        files("{d}/images/{label}/frame_{n}.jpg", d=["amazon", "dslr"], label=["bike", "mug"], n=N),
        [],
        "*/*/{label}/*",
    ),
    "Omniglot": (
        files(
            "{label}/{n}.png", label=["Greek/character01", "Latin/character01", "Latin/c02"], n=N
        ),
        [],
        "{label:path}/*",
    ),
    "Market-1501": (
        files("bounding_box_train/{label}_c{n}s1_000451_03.jpg", label=["0002", "0007"], n=N)
        + others("{f}/0001_c1s1_01.jpg", f=["bounding_box_test", "gt_bbox", "gt_query", "query"]),
        [],
        "bounding_box_train/{label:d}_*",
    ),
    "BreakHis": (
        files("{label}/SOB/{label}_{p}/{x}X/1.png", label=["benign", "bad"], p="abc", x=[40, 100]),
        FOLDS,
        "{label}/*/{patient}/*/*",
    ),
    "chest_xray": (
        files("chest_xray/train/{label}/IM-{n}.jpeg", label=["NORMAL", "PNEUMONIA"], n=N)
        + others("chest_xray/{split}/NORMAL/IM-9.jpeg", split=["val", "test"]),
        [],
        "*/train/{label}/*",
    ),
    "COVID-19 radiography": (
        files("{label}/images/{label}-{n}.png", label=["COVID", "Normal"], n=N)
        + others("{label}/masks/{label}-{n}.png", label=["COVID", "Normal"], n=N),
        [],
        "{label}/images/*",
    ),
    "UCF frames": (
        files("{label}/v_{label}_g0{p}/{n}.jpg", label=["Archery", "Biking"], p=N, n=range(2)),
        FOLDS,
        "{label}/{patient}/*",
    ),
    "COIL": (
        files("coil-100/{label}__{n}.png", label=["obj1", "obj10"], n=[0, 5, 10]),
        [],
        "**/{label}__{number:d}",
    ),
    "AgeDB": (
        files("AgeDB/{n}{label}_{name}_{label}_f.jpg", name=["Jo", "Al"], label=[35, 61], n=N),
        [],
        "**/*_*_{label}_*",
    ),
    "IMDB-WIKI": (
        files("imdb/{p:02}/nm{p:07}_rm{p}{label}_{label}.jpg", p=N, label=[1968, 1970]),
        [],
        "*/*/*_*_{label}",
    ),
    "Places365": (
        files("{label[0]}/{label}/{n}.jpg", label=["abbey", "arena/hockey", "bar"], n="ab"),
        [],
        "*/{label:path}/*",
    ),
    "OCT by patient": (
        files("{label}/{label}-{p}-{n}.jpeg", label=["CNV", "DME"], p=[1016, 53018, 8163], n=N),
        [*FOLDS, "--group", "patient"],
        "{label}/*-{patient}-*",
    ),
    "a backup": (
        files("{label}/{n}.png", label=["it's {a}", "dog"], n=N) + others("backup/{n}.png", n=N),
        [],
        "{label}/*",
    ),
    "MNIST": (files("{label}/{n}.png", label=range(10), n=range(2)), [], None),
    "CIFAR": (files("{label}/000{n}.png", label=["cat", "dog", "ship", "train"], n=N), [], None),
}


@pytest.fixture
def run(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as end:
            build_app(["pack"])(["pack", "in", "s.h5", "--size", "8", "--overwrite", *arguments])
        return end.value.code or 0, "".join(capsys.readouterr())

    return run


def drawn(name):
    for number, (path, _) in enumerate(LAYOUTS[name][0]):
        put(f"in/{path}", number, format="PNG")
    return [row for _, row in LAYOUTS[name][0]]


@pytest.mark.parametrize("name", LAYOUTS)
def test_what_a_message_offers_can_be_pasted(name, run):
    truth, (_, options, wanted) = drawn(name), LAYOUTS[name]
    status, message = run(*options)
    if wanted:
        assert status or pipeprep.open("s.h5").targets is None
        found = re.findall(r"--pattern '.*?'(?: --\w+ \S+)*", message)
        offers = {words[1]: words for words in map(shlex.split, found)}
        for words in [*offers.values(), offers[wanted]]:
            assert run(*options, *words)[0] == 0, words
    store = pipeprep.open("s.h5")
    rows = [truth[number_in(image)] for image in store]
    assert [store.classes[k] for k in store.targets] == [str(row["label"]) for row in rows]
    assert len(rows) == len(list(filter(None, truth)))
    if options:
        groups = store.table["patient"]
        assert len(set(zip(groups, store.table["fold"], strict=True))) == len(set(groups)) > 2


def test_the_few_malformed_names_of_utkface_are_counted(run):
    truth = drawn("UTKFace")
    pattern = "*/{age:d}_{sex:d}_{race:d}_*"
    _, message = run("--pattern", pattern, "--target", "age", "--target-type", "real")
    store = pipeprep.open("s.h5")
    rows = [truth[number_in(image)] for image in store]
    assert "left out 2 files: UTKFace/39_1_" in message and len(store) == 12
    assert store.targets.tolist() == [row["label"] for row in rows]
    assert store.table["sex"].tolist() == [row["sex"] for row in rows]


def after_one_message(run, layout, header, row, *options):
    """The store, once the first pattern that the stop prints is added, and each row's values."""
    for number, (path, _) in enumerate(layout):
        put(f"in/{path}", number, format="PNG")
    rows = (row.format(path=path, **values) for path, values in layout if values)
    put("t.csv", "\n".join([header, *dict.fromkeys(rows), ""]))
    status, message = run("--labels", "t.csv", *options)
    offer = re.search(r"--pattern '.*?'( --\w+ \w+)*", message)[0]
    assert status and run("--labels", "t.csv", *options, *shlex.split(offer))[0] == 0
    store = pipeprep.open("s.h5")
    truth = [layout[number_in(image)][1] for image in store]
    assert store.targets.tolist() == [values["y"] for values in truth]
    assert len(store) == sum(bool(values) for _, values in layout)
    return store, truth


@pytest.mark.parametrize(
    ("folder", "options"), [("patient", []), ("video", []), ("patient", ["--group", "who"])]
)
def test_chexperts_patients_are_only_in_its_paths(folder, options, run):
    layout = files("train/" + folder + "{p:05}/study{y}/view1.jpg", p=range(6), y=range(2))
    store, truth = after_one_message(run, layout, "Path,label", "{path},{y}", *FOLDS, *options)
    assert (
        len({(row["p"], fold) for row, fold in zip(truth, store.table["fold"], strict=True)}) == 6
    )
    assert run("--labels", "t.csv", *FOLDS, "--group", "none")[0] == 0


def test_people_who_are_the_classes_are_spread_over_the_folds(run):
    for number in range(9):
        put(f"in/subject{number % 3}/{number}.png", number)
    assert run(*FOLDS, "--target-type", "class")[0] == 0
    store = pipeprep.open("s.h5")
    assert len(set(zip(store.targets, store.table["fold"], strict=True))) == 9


def test_mimic_has_a_row_for_each_study(run):
    layout = files("files/p100{p}/s50{p}{y}/{n}.jpg", p=N, y=range(2), n="ab")
    after_one_message(run, layout, "subject_id,study_id,label", "100{p},50{p}{y},{y}")


def test_mura_names_each_study_by_its_path(run):
    layout = files("XR_HAND/patient{p}/study{y}/{n}.png", p=N, y=range(2), n="ab")
    after_one_message(run, layout, "study,label", "XR_HAND/patient{p}/study{y}/,{y}")


def test_ham10000_comes_in_two_parts_twice(run):
    layout = files("HAM_part_{k}/ISIC_{k}{y}.jpg", k=[1, 2], y=range(2))
    layout += others("ham2_part_{k}/ISIC_{k}{y}.jpg", k=[1, 2], y=range(2))
    after_one_message(run, layout, "image_id,dx", "ISIC_{k}{y},{y}")


@pytest.mark.parametrize("folder", ["images", "jpg"])
def test_a_store_whose_one_class_is_a_lone_folder_can_be_updated(folder):
    put(f"in/{folder}/a.png", 0)
    pipeprep.pack("in", "s.h5", size=8, target_type="class")
    put(f"in/{folder}/b.png", 1)
    with pytest.raises(pipeprep.StoreError, match=r"to none\n.*target.type"):
        pipeprep.pack("in", "s.h5", size=8)
    pipeprep.pack("in", "s.h5", size=8, target_type="class")
    assert pipeprep.open("s.h5").targets.tolist() == [0, 0]
    pipeprep.pack("in", "s.h5", size=8, overwrite=True)
    assert pipeprep.open("s.h5").targets is None


@pytest.mark.parametrize(
    "options", [["--no-target"], ["--labels", "ids.txt"], ["--pattern", "{video}/*"]]
)
def test_videos_with_masks_are_never_divided_unasked(options, run):
    paths = [path for path, _ in files("{video}/{n}.png", video=["bear", "bus", "car"], n=N)]
    for number, path in enumerate(paths):
        put(f"in/{path}", number)
        put(f"masks/{path}", Image.fromarray(np.eye(36, 48, dtype=np.uint8)))
    put("ids.txt", "\n".join(paths))
    options = [*options, *FOLDS, "--masks", "masks"]
    status, message = run(*options)
    offer = re.search(r"Add (.*--group \w+) to keep", message)[1]
    assert status and run(*options, *shlex.split(offer))[0] == 0
    store = pipeprep.open("s.h5")
    videos = (name.partition("/")[0] for name in store.ids)
    assert len(set(zip(videos, store.table["fold"], strict=True))) == 3
