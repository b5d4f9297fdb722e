"""What folds keep together and balance: --group, --stratify, blank tiles, parts of a store."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw

import pipeprep
from tests.drawing import noise, photo, put
from tests.helpers import cli, packed

N = np.arange(60)


def draw(count=60, **columns):
    for number in range(count):
        put(f"in/im{number}.png", noise(8, 8, number))
    frame = pd.DataFrame({"id": [f"im{n}" for n in range(count)]})
    frame.assign(**{name: cells[:count] for name, cells in columns.items()}).to_csv(
        "t.csv", index=False
    )


def pack(path="s.h5", **options):
    return packed("in", path, **{"labels": "t.csv", "folds": 5} | options)


def counts(store, column):
    return pd.crosstab(store.table[column], store.table["fold"]).to_numpy()


def stays_together(store, column):
    return ((counts(store, column) > 0).sum(axis=1) == 1).all()


def is_even(store, column, within=1):
    return np.ptp(counts(store, column), axis=1).max() <= within


def folds_of(store):
    return dict(zip(store.ids.tolist(), store.table["fold"].tolist(), strict=True))


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("patient_id", "p{}"),
        ("Patient ID", "{}"),
        ("anon_subject_id", "{}"),
        ("StudyInstanceUID", "1.2.{}"),
        ("case", "{}"),
        ("patient_uuid", "f{}e"),
        ("id_patient", "{}"),
        ("AccessionNumber", "{}"),
        ("folder", "patient_{}"),
    ],
)
def test_a_repeating_patient_needs_a_group(name, cell):
    draw(label=N % 2, **{name: [cell.format(n // 4) for n in N]})
    with pytest.raises(pipeprep.DataError, match=f'group="{name}.* group="none"') as error:
        pack()
    assert len(error.value.faults) == 60 and not Path("s.h5").exists()
    assert stays_together(pack(group=name), name)
    assert not stays_together(pack("apart.h5", group="none"), name)


def test_columns_that_cannot_leak_need_no_group():
    harmless = {
        "patient_id": [f"p{n}" if n > 20 else ["", "unknown", "-1"][n % 3] for n in N],
        "patient_age": N // 4,
        "study_id": ["only"] * 60,
        "subject": ["art", "music", "maths"] * 20,
        "lesion": N % 2,
        "pT": ["T1", "T2", "T3"] * 20,
        "person": N % 4,
        "SOPClassUID": ["1.2.840.10008.5.1", "1.2.840.10008.5.2"] * 30,
    }
    draw(label=N % 2, **harmless)
    assert is_even(pack(), "label")
    draw(label=N % 2, subject_id=N // 5)
    assert is_even(pack("learnt.h5", target="subject_id"), "subject_id", 0)
    assert is_even(pack("spread.h5", stratify="subject_id"), "subject_id", 0)


def test_patients_are_seen_where_their_column_would_be_left_out():
    draw(label=N % 2, patient=N // 4)
    packed("in", "plain.h5", labels="t.csv")
    fewer_columns = pd.read_csv("t.csv")[["id", "label"]]
    for source, options in [
        ("in", {"labels": "t.csv", "no_target": True}),
        ("plain.h5", {"no_target": True}),
        ("plain.h5", {"labels": fewer_columns}),
    ]:
        with pytest.raises(pipeprep.DataError, match='group="patient"'):
            packed(source, folds=5, overwrite=True, **options)
        store = packed(source, folds=5, group="patient", overwrite=True, **options)
        assert stays_together(store, "patient")
    assert pipeprep.verify(pack("ids.h5", no_target=True, group="patient"), labels="t.csv").ok


def test_rows_that_share_either_group_stay_together_through_an_update(path):
    columns = {"label": N % 2, "patient": N // 2, "lesion": (N + 1) // 2 + N // 6 * 100}
    draw(40, **columns)
    before = folds_of(pack(path, group=["patient", "lesion"]))
    draw(**columns)
    with pytest.raises(pipeprep.StoreError, match=r'group=\["lesion", "patient"]'):
        pack(path, group="patient")
    store = pack(path, group=["LESION", "patient"])
    assert stays_together(store, "patient") and stays_together(store, "lesion")
    assert before.items() <= folds_of(store).items() and len(set(before.values())) == 5
    assert "grouped by lesion, patient" in str(pipeprep.info(path))


def test_the_shell_a_config_file_and_python_agree():
    draw(label=N % 2, patient=N // 2, scan=N // 3, site=N // 30)
    expected = folds_of(pack(group=["patient", "scan"], stratify="site"))
    flags = "--labels t.csv --folds 5 --group patient --group scan --stratify site".split()
    assert cli("pack", "in", "shell.h5", *flags).returncode == 0
    config = put("job.toml", 'group = ["patient", "scan"]\nstratify = "site"')
    assert folds_of(pipeprep.open("shell.h5")) == expected
    assert folds_of(pack("toml.h5", config=config)) == expected


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"group": ["none", "label"]}, '"none" cannot go with'),
        ({"stratify": "label", "folds": None}, "`stratify=` needs `folds=`"),
        ({"stratify": "sight"}, "`stratify=`: there is no column"),
        ({"stratify": "id"}, "hardly repeats"),
        ({"stratify": "site"}, "blank in every row"),
    ],
)
def test_slips(options, words):
    draw(10, label=N % 2, site=[""] * 10)
    with pytest.raises(pipeprep.PipeprepError, match=words):
        pack(**options)


def test_group_none_needs_no_table_and_is_passed_on_by_a_store():
    draw(label=N % 2, patient=N // 4)
    assert len(packed("in", "bare.h5", folds=3, group="none").split(0)[1]) == 20
    assert is_even(packed(pack(group="none"), "three.h5", folds=3), "label")


def test_a_store_from_before_group_none_keeps_its_folds_with_it(path):
    shutil.copytree(Path(__file__).parents[2] / "stores/version_2", ".", dirs_exist_ok=True)
    name, options = f"masks{path.suffix}", {"labels": "labels.csv", "masks": "masks", "folds": 2}
    before = folds_of(pipeprep.open(name))
    assert folds_of(packed("images", name, size=8, group="none", **options)) == before


def test_stratify_replaces_the_target_and_is_recorded(path):
    site = [["north", "south", "", "west"][n % 12 // 3] for n in N]
    columns = {"label": N % 7, "site": site, "age": np.where(N % 6, N + 0.5, np.nan)}
    draw(45, **columns)
    before = folds_of(pack(path, stratify="site"))
    draw(**columns)
    with pytest.raises(pipeprep.StoreError, match='stratify="site"'):
        pack(path)
    store = pack(path, stratify="site")
    assert is_even(store, "site", 0) and before.items() <= folds_of(store).items()
    assert is_even(packed(store, "three.h5", folds=3), "site", 0)
    table = pd.DataFrame(dict(pack("age.h5", stratify="age").table))
    assert table.groupby("fold").age.count().tolist() == [10] * 5
    assert np.ptp(table.groupby("fold").age.mean()) < 5


def test_numbers_among_many_blanks_are_balanced_by_their_own_deciles():
    rows = np.arange(150)
    draw(150, age=np.where(rows < 30, rows + 0.5, np.nan), label=rows % 2)
    table = pd.DataFrame(dict(pack(stratify="age").table))
    assert pd.crosstab(table.age // 5, table.fold).to_numpy().tolist() == [[1] * 5] * 6
    assert table.fold.value_counts().tolist() == [30] * 5


def test_a_word_among_the_numbers_to_stratify_by_is_shown():
    draw(label=N % 2, age=[">89", ">89", "", "", *(N[4:] + 0.5)])
    with pytest.raises(pipeprep.DataError, match="hardly repeats") as error:
        pack(stratify="age")
    assert len(error.value.faults) == 2 and "'>89'" in str(error.value)


def test_each_of_several_class_columns_is_stratified():
    random = np.random.RandomState(0)
    columns = {name: random.permutation(200) % n for name, n in [("a", 4), ("b", 40), ("c", 8)]}
    draw(200, **columns)
    store = pack(target=list(columns))
    assert is_even(store, "b", 0) and is_even(store, "a", 4) and is_even(store, "c", 2)


@pytest.mark.parametrize(
    ("color", "options"),
    [
        ("black", {}),
        ("white", {"fit": "pad", "encoding": "jpeg"}),
        ("navy", {"duplicates": "exact"}),
    ],
)
def test_blank_tiles_are_spread_and_copies_are_not(color, options):
    def add(numbers):
        for number in numbers:
            put(f"in/ship/{number}.png", photo(48, 30, number))
            put(f"in/sea/{number}.png", Image.new("RGB", (48, 30), color))
        return packed("in", size=32, folds=5, **options)

    dot = Image.new("RGB", (48, 30), color)
    dot.paste("red", (12, 2, 15, 5))
    for number in range(5):
        put(f"in/ship/copy{number}.png", dot)
    add(range(20))
    folds = folds_of(add(range(20, 30)))
    assert np.bincount([folds[f"sea/{n}"] for n in range(30)]).tolist() == [6] * 5
    assert len({folds[f"ship/copy{n}"] for n in range(5)}) == 1


def drawing(text):
    image = Image.new("RGB", (96, 64), "silver")
    ImageDraw.Draw(image).text((20, 25), text, fill="black")
    return image


@pytest.mark.parametrize("options", [{}, {"fit": "pad", "encoding": "jpeg"}])
def test_placeholders_are_spread_and_stay_so_as_the_store_grows(options):
    def with_photos(count):
        for number in range(count):
            put(f"in/{number}.png", photo(96, 64, number))
        folds = folds_of(packed("in", size=64, folds=5, **options))
        return [folds[f"none{number}"] for number in range(15)]

    for number in range(15):
        put(f"in/none{number}.jpg", drawing("no image"))
    before = with_photos(15)
    assert len(set(before)) > 2 and np.bincount(before).max() <= 6
    assert with_photos(150) == before


def test_drawings_that_all_repeat_are_not_placeholders():
    for number in range(60):
        put(f"in/{number % 6}_{number}.png", drawing(f"figure {number % 6}"))
    report = pipeprep.pack("in", "s.h5", folds=5)
    assert len({(name[0], fold) for name, fold in folds_of(pipeprep.open("s.h5")).items()}) == 6
    assert not report.notes


def test_a_photo_that_swamps_a_fold_stays_in_it_and_is_named():
    for number in range(50):
        put(f"in/{number}.png", photo(48, 30, max(number, 19)))
    (note,) = pipeprep.pack("in", "s.h5", folds=5).notes
    folds = folds_of(pipeprep.open("s.h5"))
    (fold,) = {folds[str(number)] for number in range(20)}
    assert f"20 rows are one image, and fill much of fold {fold}" in note


@pytest.mark.parametrize("where", ["fold!=0", "site=0"])
@pytest.mark.parametrize("how", ["where", "view", "store"])
def test_a_part_of_a_store_gets_new_folds(path, where, how):
    draw(label=N % 2, patient=N // 2, site=N // 40)
    whole = pack(group="patient")
    part = packed(whole, "part.h5", where=where)
    source = {"where": whole, "view": whole.select(part.ids), "store": part}[how]
    options = {"folds": 5, "where": where if how == "where" else None}
    inner = packed(source, path, **options)
    assert sorted(inner.ids) == sorted(part.ids) and folds_of(inner) != folds_of(part)
    assert counts(inner, "label").min() == 4 and stays_together(inner, "patient")
    assert pipeprep.pack(source, path, **options).outputs[0].status == "up to date"


def test_a_part_keeps_its_folds_as_it_grows_and_is_not_redrawn_unasked():
    draw(label=N % 2, site=N // 40)
    whole = pack()
    packed(whole, "part.h5", where="site=0")
    with pytest.raises(pipeprep.StoreError, match="lose its folds"):
        packed(whole, "part.h5", where="site=0", folds=5)
    assert folds_of(packed(whole, "part.h5")) == folds_of(whole)
