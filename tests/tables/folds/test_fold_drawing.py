import csv
import tracemalloc

import numpy as np
import pytest

from pipeprep import DataError
from pipeprep.model.arrays import text_array
from pipeprep.model.labels import Labels, Target
from pipeprep.tables.folds.drawing import UNASSIGNED, FoldSpec, draw_folds, settle_folds
from pipeprep.tables.folds.groups import blank_groups, equal_pairs, group_numbers
from pipeprep.tables.folds.strata import strata_of

FIVE = FoldSpec(5, (), 0)


def table(targets, patients=None, kind="class"):
    ids = text_array([f"im{n}" for n in range(len(targets))])
    columns = {} if patients is None else {"patient": text_array(patients)}
    return Labels(ids, columns, target=Target(kind, ["y"]), targets=np.asarray(targets))


def ids_and_strata(targets, spec, kind="class"):
    labels = table(targets, kind=kind)
    return labels.ids, strata_of(labels, spec)


def padded(kept, length):
    return np.array([*kept, *[UNASSIGNED] * (length - len(kept))])


def draw(targets, groups=None, kept=(), spec=FIVE, kind="class"):
    groups = np.arange(len(targets)) if groups is None else groups
    return draw_folds(
        *ids_and_strata(targets, spec, kind), groups, spec, padded(kept, len(targets))
    )


def settle(targets, drawn, groups=None, kept=(), copies=(), alike=(), spec=FIVE):
    groups = np.arange(len(targets)) if groups is None else groups
    pairs = [np.array(pairs, np.int64).reshape(-1, 2) for pairs in (copies, alike)]
    kept = padded(kept, len(targets))
    return settle_folds(*ids_and_strata(targets, spec), groups, spec, kept, drawn, *pairs)


def spread(folds):
    return np.ptp(np.bincount(folds, minlength=5))


def test_markers_of_missing_values_are_shared_with_none():
    markers = ["", " ", "NA", "na", "N/A", "#N/A", "NaN", "NULL", "None", "?", "--", "Unknown"] * 2
    labels = table([0] * 27, [*markers, "Nat King", "p", "Nat King"])
    assert group_numbers(labels, "patient").tolist() == [*range(26), 24]
    assert blank_groups(labels, "patient").tolist() == [True] * 24 + [False] * 3
    numbers = Labels(labels.ids[:4], {"patient": np.array([np.nan, 0, np.nan, 0])})
    assert group_numbers(numbers, "patient").tolist() == [0, 1, 2, 1]


@pytest.mark.parametrize("other", ["josé 1", "José  1 ", "Jose\u0301\xa01", "José 1\u200b"])
def test_two_spellings_of_a_group_are_shown(other):
    with pytest.raises(DataError, match="numbers the groups") as error:
        group_numbers(table([0] * 4, ["José 1", "x", other, other]), "patient")
    assert sorted(fault.name for fault in error.value.faults) == ["im0", "im2"]


@pytest.mark.parametrize("pair", [("007", "7"), ("7.0", "7"), ("P07", "P7"), ("00", "0")], ids=str)
def test_padding_zeros_are_another_spelling(pair):
    with pytest.raises(DataError, match="padding zeros") as error:
        group_numbers(table([0] * 4, ["x", *pair, "70"]), "patient")
    assert sorted(fault.name for fault in error.value.faults) == ["im1", "im2"]


def test_other_zeros_tell_groups_apart():
    ids = ["007", "070", "700", "0a01", "00a1", "1.1", "1.10", "1.01", "10", "1.0"]
    assert group_numbers(table([0] * 10, ids), "patient").tolist() == list(range(10))


@pytest.mark.parametrize("kind", [int, float, str])
@pytest.mark.parametrize(
    ("ids", "groups"),
    [
        ([-1, 5, -1, 5], [0, 1, 2, 1]),
        ([-999, 0, -999, 0], [0, 1, 2, 1]),
        ([-1, -2] * 2, [0, 1] * 2),
    ],
)
def test_minus_one_is_missing_unless_other_ids_are_negative(kind, ids, groups):
    labels = table([0] * 4, list(map(str, ids)))
    if kind is not str:
        labels = Labels(labels.ids, {"patient": np.array(ids, kind)})
    assert group_numbers(labels, "patient").tolist() == groups
    assert blank_groups(labels, "patient").sum() == (2 if groups[2] else 0)


def test_equal_pairs():
    assert equal_pairs(np.array([7, 0, 3, 7, 0, 7], np.uint64)).tolist() == [[0, 3], [0, 5]]


def test_the_draw_is_the_same_everywhere():
    assert draw(np.arange(15) % 2).tolist() == [1, 3, 4, 3, 3, 4, 0, 1, 1, 4, 0, 2, 2, 0, 2]


@pytest.mark.parametrize(("rows", "classes"), [(7, 2), (203, 9), (30_000, 3), (30_000, 4_000)])
def test_single_rows_are_spread_exactly(rows, classes):
    targets = np.random.RandomState(0).randint(classes, size=rows)
    folds = draw(targets)
    assert spread(folds) <= 1
    assert all(spread(folds[targets == n]) <= 1 for n in range(min(classes, 300)))


@pytest.mark.parametrize("common", [-1, 99])
def test_rare_real_values_beside_a_common_one(common):
    values = np.array([*range(5), *[common] * 195], np.float32)
    assert sorted(draw(values, kind="real")[:5]) == [0, 1, 2, 3, 4]


def test_small_updates_spread_a_new_rare_class():
    targets = [0] * 50
    folds = draw(targets)
    for _ in range(20):
        targets += [0, 0, 1, 0, 0]
        before, folds = folds, draw(targets, kept=folds)
        assert folds[: len(before)].tolist() == before.tolist()
    assert np.bincount(folds, targets).tolist() == [4] * 5 and spread(folds) == 0


@pytest.mark.parametrize("seed", range(3))
def test_the_melanoma_table(real, seed):
    rows = list(csv.DictReader((real / "labels/siim_isic_2020/train.csv").read_text().splitlines()))
    labels = table([int(row["target"]) for row in rows], [row["patient_id"] for row in rows])
    folds = draw(labels.targets, group_numbers(labels, "patient"), spec=FoldSpec(5, (), seed))
    assert spread(folds) <= 11 and spread(folds[labels.targets == 1]) == 1


def test_many_groups_and_classes_take_little_memory():
    targets, groups = np.random.RandomState(0).randint(3_000, size=30_000), np.arange(30_000) // 10
    tracemalloc.start()
    folds = draw(targets, groups)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6 and spread(folds) <= 60


@pytest.mark.parametrize("seed", range(30))
def test_settling_keeps_every_promise(seed):
    random = np.random.RandomState(seed)
    rows = random.randint(40, 200)
    targets, groups = random.randint(3, size=rows), random.randint(rows, size=rows)
    kept = draw(targets[:20], groups[:20]) if seed % 2 else []
    drawn = draw(targets, groups, kept)
    assert settle(targets, drawn, groups, kept).tolist() == drawn.tolist()
    alike = random.randint(rows, size=(rows, 2))[: seed * 5]
    folds = settle(targets, drawn, groups, kept, alike=alike)
    assert folds[: len(kept)].tolist() == list(kept) and set(folds) == set(range(5))
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))


def test_one_copy_moves_two_rows_at_most():
    targets = np.zeros(200, int)
    drawn = draw(targets)
    pair = [0, np.flatnonzero(drawn != drawn[0])[0]]
    folds = settle(targets, drawn, copies=[pair])
    assert folds[pair[0]] == folds[pair[1]] and spread(folds) == 0 and (folds != drawn).sum() == 2


def test_every_row_with_two_copies():
    targets = np.arange(180) % 2
    folds = settle(targets, draw(targets), copies=equal_pairs(np.arange(180) % 60 + 1))
    assert (folds.reshape(3, 60) == folds[:60]).all()
    assert np.bincount(folds * 2 + targets).tolist() == [18] * 10


def test_skipped_rows_are_made_up_for():
    targets = np.arange(200) % 2
    drawn = draw(targets)
    made = np.setdiff1d(np.arange(200), np.flatnonzero(drawn == 0)[:30])
    folds = settle(targets[made], drawn[made])
    assert spread(folds) == 0 and spread(folds[targets[made] == 1]) <= 1
    assert (folds != drawn[made]).sum() <= 26


def test_only_copies_cause_a_refusal():
    targets, kept = [0] * 6, [0, 1, 2, 3, 4]
    drawn = draw(targets, kept=kept)
    with pytest.raises(DataError, match="--overwrite"):
        settle(targets, drawn, kept=kept, copies=[(0, 5), (5, 1)])
    assert settle(targets, drawn, kept=kept, alike=[(0, 1), (3, 5), (5, 2)]).tolist() == [*kept, 3]
    with pytest.raises(DataError, match="there are 4"):
        settle(targets, drawn, copies=[(0, 1), (2, 3)])
    folds = settle(targets, drawn, alike=[(2, 3), (0, 1)])
    assert folds[2] == folds[3] and set(folds) == set(range(5))


def test_a_chain_of_look_alikes_does_not_swallow_the_data():
    targets, groups = np.zeros(1000, int), np.arange(1000) // 10
    chain = np.array([(row - 1, row) for row in range(10, 1000, 10)])
    folds = settle(targets, draw(targets, groups), groups, alike=chain)
    assert spread(folds) <= 50 and (folds[chain[:, 0]] != folds[chain[:, 1]]).sum() == 4
