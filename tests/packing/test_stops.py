"""Stops whose wording decides what the user does next."""

import numpy as np
import pytest
import tifffile

import pipeprep
from tests.drawing import put


def test_a_store_of_other_images_is_not_offered_for_overwriting(path):
    put("train/a.jpg", 1)
    put("test/b.jpg", 2)
    pipeprep.pack("train", path, size=8, labels=put("t.csv", "id,label\na,cat\n"))
    with pytest.raises(
        pipeprep.StoreError, match=r"no image in common.*overwrite=True would delete"
    ):
        pipeprep.pack("test", path, like=path)


def test_every_bad_file_is_shown_unless_none_is_good():
    for number in range(12):
        put(f"in/{number}.jpg", b"")
    with pytest.raises(pipeprep.DataError, match="and 2 more") as stop:
        pipeprep.pack("in", "s.h5", size=8)
    assert len(stop.value.faults) == 12
    put("in/good.jpg", 1)
    with pytest.raises(pipeprep.DataError) as stop:
        pipeprep.pack("in", "s.h5", size=8)
    assert str(stop.value).count("is empty") == 12


def test_a_missing_extra_is_named_when_no_size_is_given(monkeypatch):
    tifffile.imwrite(put("in/a.tif", b""), np.zeros((5, 8, 8), np.uint16), photometric="minisblack")
    monkeypatch.setattr("pipeprep.imaging.extras.find_spec", lambda name: None)
    monkeypatch.setattr("pipeprep.imaging.sample.needs_isolation", lambda *_: False)  # no child
    with pytest.raises(pipeprep.PipeprepError, match="pip install tifffile"):
        pipeprep.pack("in", "s.h5", bands="4,3,2", dtype="uint16")
