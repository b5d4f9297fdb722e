"""The series and position of DICOM slices become columns, by which they are stacked."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from pydicom import uid

import pipeprep
from pipeprep import DataError, UsageError
from tests.drawing import put
from tests.helpers import packed
from tests.imaging.scans import dicom

# Where each file lies, in the order of their names.
PLACES = [2, 0, 3, 1]
SAGITTAL = [0, 1, 0, 0, 0, -1]  # Its normal points along -x.


def put_slice(name, series, place, **tags):
    values = np.arange(64, dtype=np.int16).reshape(8, 8) + 64 * series
    values[0, 0] = place
    tags = {
        "SeriesInstanceUID": f"1.2.{series}",
        "ImagePositionPatient": [7.5 - 5 * place, 3, -place],
        "ImageOrientationPatient": SAGITTAL,
    } | tags
    put(f"in/{name}", dicom(values, WindowCenter=128, WindowWidth=256, **tags))


def draw(count=2, **tags):
    for series in range(count):
        for number, place in enumerate(PLACES):
            put_slice(f"{series}_{number}.dcm", series, place, **tags)


def places(store, count=4):
    return store.stack("dicom_series", count)[:][:, :, 0, 0, 0].tolist()


@pytest.mark.parametrize("suffix", ["h5", "npy", "tfrec"])
def test_slices_go_by_position_through_an_update_and_a_repack(suffix):
    draw()
    store = packed("in", f"s.{suffix}", encoding="raw")
    assert store.table["dicom_series"].tolist() == ["1.2.0"] * 4 + ["1.2.1"] * 4
    assert store.table["dicom_position"][:4].tolist() == [2.5, -7.5, 7.5, -2.5]
    assert places(store) == [[0, 1, 2, 3]] * 2
    put_slice("0_0.dcm", 0, 9)
    updated = packed("in", f"s.{suffix}", encoding="raw")
    assert places(updated) == [[0, 1, 3, 9], [0, 1, 2, 3]]
    Path("t.csv").write_text("id,label\n" + "".join(f"{name},1\n" for name in store.ids))
    for options in {}, {"no_target": True}, {"labels": "t.csv"}:
        assert places(packed(updated.path, "copy.h5", overwrite=True, **options)) == places(updated)


def test_a_store_with_a_table_verifies_and_is_not_read_again(monkeypatch):
    draw()
    names = [path.stem for path in sorted(Path("in").iterdir())]
    Path("t.csv").write_text("id,study,label\n" + "".join(f"{n},x,1\n" for n in names))
    monkeypatch.setattr("pipeprep.files.tree._SETTLED_NS", 0)
    store = packed("in", "s.h5", labels="t.csv")
    assert pipeprep.verify("s.h5", source="in", labels="t.csv").ok
    with pytest.raises(UsageError, match="DICOM series differs within 1 stack: x"):
        store.stack("study", 2)
    monkeypatch.setattr("pipeprep.imaging.decoders.dicom.slices.place_of", None)
    assert places(packed("in", "s.h5", labels="t.csv")) == [[0, 1, 2, 3]] * 2


def test_a_series_shares_a_fold():
    draw(count=3)
    for name, group in ("s.h5", None), ("named.h5", "dicom_series"):
        store = packed("in", name, folds=3, group=group)
        assert sorted(store.stack("dicom_series", 2).table["fold"]) == [0, 1, 2]
    with pytest.raises(DataError, match=r"(?s)needs that many DICOM series.*none"):
        packed("in", "four.h5", folds=4)
    assert len(set(packed("in", "four.h5", folds=4, group="none").table["fold"])) == 4


def test_folds_that_were_drawn_without_the_series_stay(monkeypatch):
    draw()
    with monkeypatch.context() as patch:
        patch.setattr("pipeprep.packing.plan.series.find_spec", lambda name: None)
        old = packed("in", "s.h5", folds=4)
    with pytest.raises(UsageError, match="no DICOM position"):
        old.with_columns(study=1, fold=0).stack("study", 2)
    new = packed("in", "s.h5", folds=4)
    assert new.table["fold"].tolist() == old.table["fold"].tolist() and "dicom_series" in new.table


@pytest.mark.parametrize(
    "tags", [{"ImageType": ["LONG"] * 5000}, {"syntax": uid.DeflatedExplicitVRLittleEndian}]
)
def test_long_and_deflated_headers_in_an_archive(tags):
    draw(count=1, **tags)
    assert places(packed(shutil.make_archive("in", "gztar", "in"))) == [[0, 1, 2, 3]]


def put_tilted(name, place, degrees):
    """An axial slice of 400 mm, tilted about its centre, which lies far from the origin."""
    down = np.array([0, np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    corner = [-200, 40, -500 + 10 * place] - 200 * down
    tags = {
        "ImageOrientationPatient": [1, 0, 0, *down.round(6)],
        "ImagePositionPatient": list(corner.round(4)),
    }
    put_slice(name, 0, place, PixelSpacing=[50, 50], **tags)


def test_a_series_that_tilts_has_one_axis_also_after_an_update(monkeypatch):
    monkeypatch.setattr("pipeprep.files.tree._SETTLED_NS", 0)
    put_tilted("c.dcm", 0, 25)
    packed("in", "s.h5")
    for name, place, degrees in ("a", 1, -20), ("d", 2, 0), ("b", 3, 0):
        put_tilted(f"{name}.dcm", place, degrees)
    updated, fresh = packed("in", "s.h5"), packed("in", "fresh.h5")
    assert places(updated) == [[0, 1, 2, 3]]
    assert updated.table["dicom_position"].tolist() == fresh.table["dicom_position"].tolist()


def test_a_scout_view_is_not_stacked_with_its_series():
    draw(count=1)
    put_slice("0.dcm", 0, 9, ImageOrientationPatient=[1, 0, 0, 0, 1, 0])
    store = packed("in")
    with pytest.raises(UsageError, match=r"(?s)1 image cannot.* 0  has no DICOM position"):
        places(store)
    assert places(store.subset(np.isfinite(store.table["dicom_position"]))) == [[0, 1, 2, 3]]


def test_the_advice_settles_two_slices_in_one_place():
    draw(count=1)
    put_slice("again.dcm", 0, 9, ImagePositionPatient=[2.5, 0, 0])
    store = packed("in")
    with pytest.raises(UsageError, match=r"order=\['dicom_position', 'id'\]"):
        places(store)
    stacks = store.stack("dicom_series", 5, order=["dicom_position", "id"])
    assert stacks[0][:, 0, 0, 0].tolist() == [0, 1, 9, 2, 3]


@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")
def test_a_series_may_have_an_anonymised_id():
    draw(count=1, SeriesInstanceUID="ID_0ab5820b2a")
    assert places(packed("in")) == [[0, 1, 2, 3]]


def test_only_slices_have_the_columns():
    put_slice("xray.dcm", 0, 0, ImagePositionPatient=None)
    assert not packed("in", "xrays.h5").table
    put_slice("slice", 1, 0)
    assert packed("in", "both.h5").table["dicom_series"].tolist() == ["1.2.1", ""]
