"""Tables whose plain arrays would be mostly padding or zeros."""

import csv
import os
from pathlib import Path

import h5py
import numpy as np
import pytest

import pipeprep
from pipeprep.reader.keras import Batches, tfrecord_dataset
from pipeprep.reader.torch import Dataset, Loader
from tests.drawing import put
from tests.helpers import bytes_of, flip, packed

ROWS, LAST_CLASS = 700, 24_999
CAPTIONS = ["é" * 50_000, "", *(f"cat {row}" for row in range(2, ROWS))]


@pytest.fixture
def options():
    put("in/0.png", 0)
    for row in range(1, ROWS):
        os.link("in/0.png", f"in/{row}.png")
    lines = (f"{row},{row} {LAST_CLASS},{CAPTIONS[row]}\n" for row in range(ROWS))
    return {"size": 2, "labels": put("t.csv", "id,label,caption\n" + "".join(lines)), "id": "id"}


def classes_of(targets):
    return [np.flatnonzero(row).tolist() for row in np.asarray(targets)]


def test_they_stay_small_and_read_back_dense(options, path):
    store = packed("in", path, **options)
    assert store.stored.size < 2_000_000
    assert store.table["caption"].tolist() == CAPTIONS
    assert store.targets.shape == (ROWS, LAST_CLASS + 1) and store.targets.dtype == np.float32
    view, expected = store.subset([5, 0]), [[5, LAST_CLASS], [0, LAST_CLASS]]
    assert classes_of(view.targets) == expected
    assert (
        classes_of(next(iter(Loader(view, 2)))[1]) == classes_of(Batches(view, 2)[0][1]) == expected
    )
    assert classes_of([Dataset(view)[1][1]]) == expected[1:]
    if path.suffix == ".tfrec":
        assert classes_of(next(iter(tfrecord_dataset(store, 6)))[1])[5] == expected[0]
    facts = pipeprep.info(path, csv="out.csv")
    assert facts.class_counts[str(LAST_CLASS)] == ROWS and facts.class_counts["5"] == 1
    assert [row[2] for row in csv.reader(Path("out.csv").read_text("utf-8").splitlines())][
        1:
    ] == CAPTIONS
    assert pipeprep.verify(path, labels="t.csv").ok
    assert pipeprep.pack("in", path, **options).outputs[0].status == "up to date"


def test_h5py_reads_them_by_their_starts_and_damage_is_repaired(options):
    packed("in", **options)
    with h5py.File("s.h5") as file:
        start, end = file["starts/labels/caption"][7:9]
        assert file["labels/caption"][start:end].tobytes() == b"cat 7"
        start, end = file["starts/targets"][7:9]
        assert file["targets"][start:end].tolist() == [7, LAST_CLASS]
        position = file["starts/labels/caption"].id.get_offset()
    whole = bytes_of("s.h5")
    flip("s.h5", position + 20)
    with pytest.raises(pipeprep.StoreError, match="column caption"):
        pipeprep.open("s.h5")
    assert pipeprep.pack("in", "s.h5", **options).outputs[0].decoded == 0
    assert bytes_of("s.h5") == whole


def test_a_smaller_table_stays_plain(options):
    put("t.csv", "id,label,caption\n0,0 99,long enough\n1,3,\n")
    packed("in", subset=True, **options)
    with h5py.File("s.h5") as file:
        assert file["targets"].shape == (2, 100) and "starts" not in file
        assert file["labels/caption"].asstr()[:].tolist() == ["long enough", ""]
