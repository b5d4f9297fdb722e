"""The slips of a user in a hurry: each message says what to type instead."""

import json

import pytest

import pipeprep
from tests.drawing import put
from tests.helpers import cli, packed
from tests.imaging.scans import dicom, ramp


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("pack images s.h5 --size 8 16", "--size 192x256"),
        ("pack images s.h5 --labels labels.csv more.csv", "--labels a.csv --labels b.csv"),
        ("resize 0.jpg 1.jpg 2.jpg 3.jpg 4.jpg 5.jpg out", "2.jpg, 3.jpg, 4.jpg and 2 more\nName"),
        ("info a.h5 b.h5", "b.h5\nGive one at a time"),
        # On Windows, the parser expands a pattern that matches something, as a shell would.
        ("pack images/*.png s.h5", "Name the folder itself"),
        ("pack images s.h5 --labels images", "goes in --masks"),
        ("info images", "is a folder, not a store"),
    ],
)
def test_a_slip_is_answered_with_the_right_form(dataset, words, expected):
    done = cli(*words.split(), "--json")
    assert done.returncode == 2 and expected in done.stderr
    assert json.loads(done.stdout)["ok"] is False


def test_a_shard_leads_to_its_store(dataset):
    (shard,) = packed("images", "s.tfrec", size=8).path.glob("*.tfrec")
    with pytest.raises(pipeprep.StoreError, match=r"is one shard; .* folder, .*s\.tfrec$"):
        pipeprep.open(shard)
    with pytest.raises(pipeprep.StoreError, match="not a pipeprep store"):
        pipeprep.open(put("other/a.tfrec", b"someone else's"))


def test_a_windowed_dicom_is_not_said_to_look_as_in_a_viewer():
    put("in/a.dcm", dicom(ramp(-1000)))
    plain, windowed = pipeprep.pack("in", "a.h5"), pipeprep.pack("in", "b.h5", window="40:400")
    assert plain.outputs[0].conversions["DICOM as a viewer shows it"] == 1
    assert windowed.outputs[0].conversions == {"through --window": 1}
