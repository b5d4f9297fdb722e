import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pipeprep
from tests.drawing import draw_dataset, encoded, put
from tests.helpers import packed


def folds_of(store):
    return dict(zip(store.ids.tolist(), store.table["fold"].tolist(), strict=True))


def test_folds_are_stratified_seeded_and_split(path):
    data = draw_dataset(Path(), 60)
    store = packed(data.images, path, folds=5, **data.options)
    for fold in range(5):
        train, val = store.split(fold)
        assert np.bincount(val.targets).tolist() == [4, 4, 4]
        assert sorted([*train.ids, *val.ids]) == sorted(data.ids)
    assert store.ids.tolist() == data.ids
    assert folds_of(store) == folds_of(packed(data.images, "same.h5", folds=5, **data.options))
    assert folds_of(store) != folds_of(
        packed(data.images, "other.h5", folds=5, seed=1, **data.options)
    )


def test_melanoma_folds_keep_patients_apart_and_in_balance(real):
    table = real / "labels/siim_isic_2020/train.csv"
    Path("in").mkdir()
    bitmap = encoded(Image.new("RGB", (1, 1)), "BMP")
    for number, row in enumerate(csv.DictReader(table.read_text().splitlines())):
        Path(f"in/{row['image_name']}.bmp").write_bytes(bitmap[:-4] + number.to_bytes(4, "little"))
    store = packed("in", labels=table, folds=5, group="patient_id")
    folds, patients = store.table["fold"], store.table["patient_id"]
    assert len(set(zip(patients, folds, strict=True))) == len(set(patients))
    sizes = np.bincount(folds)
    assert np.ptp(sizes) <= 0.01 * sizes.mean() and np.ptp(np.bincount(folds, store.targets)) <= 3


@pytest.mark.parametrize(
    "cell", [lambda n: n / 7, lambda n: "0 1" if n < 5 else "0"], ids=["real", "multi-label"]
)
def test_other_targets_are_spread(cell):
    data = draw_dataset(Path(), 50)
    put(data.labels, "id,label\n" + "".join(f"im{n},{cell(n)}\n" for n in range(50)))
    folds = packed(data.images, folds=5, **data.options).table["fold"]
    assert sorted(folds[:5]) == [0, 1, 2, 3, 4] and np.bincount(folds).tolist() == [10] * 5


def test_duplicates_share_a_fold(path):
    for number in range(12):
        put(f"in/a{number}.png", number)
        shutil.copy(f"in/a{number}.png", f"in/copy{number}.png")
        put(f"in/other_format{number}.bmp", number)
    report = pipeprep.pack("in", path, size=8, folds=3)
    folds = folds_of(pipeprep.open(path))
    assert report.outputs[0].duplicates == 24 and report.outputs[0].decoded == 36
    assert all(folds[f"a{n}"] == folds[f"copy{n}"] == folds[f"other_format{n}"] for n in range(12))
    assert pipeprep.verify(path).ok
    assert pipeprep.pack("in", path, size=8, folds=3).outputs[0].status == "up to date"


def test_an_update_keeps_the_folds_and_the_groups(path):
    data = draw_dataset(Path(), 31, per_patient=2)
    options = data.options | {"folds": 3, "group": "patient"}
    before = folds_of(packed(data.images, path, **options))
    draw_dataset(Path(), 60, per_patient=2)
    after = folds_of(packed(data.images, path, **options))
    assert before.items() <= after.items()
    assert all(after[f"im{n}"] == after[f"im{n + 1}"] for n in range(0, 60, 2))
    assert np.ptp(np.bincount(list(after.values()))) <= 4


def test_an_update_that_would_leak_between_folds_is_refused(dataset):
    folds = folds_of(packed(dataset.images, folds=2, **dataset.options))
    other = next(name for name in folds if folds[name] != folds["im0"])
    shutil.copy("images/im0.jpg", f"images/{other}.jpg")
    with pytest.raises(pipeprep.DataError, match="overwrite=True"):
        packed(dataset.images, folds=2, **dataset.options)
    redrawn = folds_of(packed(dataset.images, folds=2, overwrite=True, **dataset.options))
    assert redrawn[other] == redrawn["im0"]


def test_a_fold_column_of_the_users_own(dataset, path):
    put(dataset.labels, "id,breed,Fold\n" + "".join(f"im{n},x,{n % 4}\n" for n in range(12)))
    store = packed(dataset.images, path, **dataset.options)
    assert store.split(fold=1)[1].ids.tolist() == ["im1", "im5", "im9"] and store.classes == ["x"]
    with pytest.raises(pipeprep.UsageError, match="no fold 4"):
        store.split(4)
    with pytest.raises(pipeprep.UsageError, match="already"):
        packed(dataset.images, folds=2, **dataset.options)


def test_too_few_groups():
    dataset = draw_dataset(Path(), 12, per_patient=2)
    with pytest.raises(pipeprep.DataError, match="there are 6"):
        packed(dataset.images, folds=7, group="patient", **dataset.options)


def test_blank_groups_are_counted_and_a_blank_column_is_refused():
    for number in range(4):
        put(f"few/{number}.jpg", number)
    table = put("t.csv", "id,label,patient,ward\n0,0,p,\n1,1,p,\n2,0,,\n3,1,,\n")
    options = {"size": 8, "labels": table, "folds": 2}
    assert "blank in 2 of 4" in str(pipeprep.pack("few", "s.h5", group="patient", **options))
    with pytest.raises(pipeprep.DataError, match="blank in every row"):
        pipeprep.pack("few", "other.h5", group="ward", **options)
