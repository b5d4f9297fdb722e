"""A field of zero or more items an image, which exists only in the tests."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

import pipeprep
from tests.drawing import photo, put
from tests.fields.key_points import packed_with_points, put_points, registered
from tests.helpers import bytes_of, flip, packed, python

# On images of 80 x 40. The first and the last have none.
POINTS = {"a": [], "b": [[40, 20, 1]], "c": [[8, 4, 2], [30, 10, 3], [50, 36, 4]], "d": []}
STRETCHED = [[], [[10, 10, 1]], [[2, 2, 2], [7.5, 5, 3], [12.5, 18, 4]], []]
OPTIONS = {"size": 20, "fit": "stretch"}


@pytest.fixture(autouse=True)
def images():
    for seed, name in enumerate(POINTS):
        put(f"images/{name}.png", photo(80, 40, seed))
    put_points(POINTS)
    with registered():
        yield


def points_of(store):
    return [row[:, 0].tolist() for row in store.field("points")]


@pytest.mark.parametrize(
    ("fit", "of_c"),
    [
        ("stretch", STRETCHED[2]),
        ("crop", [[5, 5, 3], [15, 18, 4]]),
        ("pad", [[2, 6, 2], [7.5, 7.5, 3], [12.5, 14, 4]]),
    ],
)
def test_points_follow_the_fit(path, fit, of_c):
    assert points_of(packed("images", path, size=20, fit=fit)) == [[], [[10, 10, 1]], of_c, []]
    assert pipeprep.verify(path).ok


def test_a_store_may_have_no_points_at_all(path):
    store = packed_with_points("images", path, dict.fromkeys(POINTS, ()), **OPTIONS)
    assert points_of(store) == [[]] * 4
    assert pipeprep.verify(path, source="images").ok
    assert points_of(packed_with_points("images", path, POINTS, **OPTIONS)) == STRETCHED


def test_resume_update_and_repair_redo_one_row(path):
    def again():
        (output,) = pipeprep.pack("images", path, **OPTIONS).outputs
        return output.status, output.decoded

    put("points/b.txt", "1 2")
    with pytest.raises(pipeprep.DataError, match="three numbers"):
        again()
    put_points({"b": POINTS["b"]})
    assert again() == ("written", 1)
    assert points_of(pipeprep.open(path)) == STRETCHED
    assert again() == ("up to date", 0)

    put_points({"b": []})
    assert again() == ("updated", 1)
    store, whole = pipeprep.open(path), bytes_of(path)
    assert points_of(store) == [[], [], STRETCHED[2], []]
    place = store.stored.contents.index[2, 1]
    flip(store.stored.parts[place["part"]], int(place["offset"]) + 4)
    (fault,) = pipeprep.verify(path).stores[0].faults
    assert (fault.name, fault.cause) == ("c", "has damaged points")
    assert again() == ("repaired", 1) and bytes_of(path) == whole


def test_a_store_is_copied_and_resized_with_its_points(path):
    packed("images", "first.h5", encoding="raw", **OPTIONS)
    assert points_of(packed("first.h5", path)) == STRETCHED
    halved = [[[x / 2, y / 2, label] for x, y, label in row] for row in STRETCHED]
    assert points_of(packed(path, f"small{path.suffix}", size=10)) == halved


def test_verify_compares_the_files_of_points(path):
    packed("images", path, **OPTIONS)
    assert pipeprep.verify(path, source="images").ok
    put_points({"a": [[1, 1, 1]], "e": []})
    Path("points/c.txt").unlink()
    changes = pipeprep.verify(path, source="images").stores[0].changes
    assert [(fault.name, fault.cause) for fault in changes] == [
        ("a", "has its points changed"),
        ("c", "has its points removed"),
        ("e.txt", "is a file without an image"),
    ]


def mirrored(image, mask=None, points=None):
    points[:, 0] = image.shape[1] - points[:, 0]
    return image[:, ::-1], mask[:, ::-1], points


def test_a_transform_gets_the_points_beside_a_mask():
    for name in POINTS:
        put(f"masks/{name}.png", Image.fromarray(np.repeat([[0, 1]] * 40, 40, 1).astype(np.uint8)))
    with pytest.raises(pipeprep.UsageError, match="leave the mask and points"):
        packed("images", masks="masks", transform=lambda image, mask=None: (image, mask), size=20)
    store = packed("images", masks="masks", transform=mirrored, size=20)
    assert points_of(store) == [[[20 - x, y, label] for x, y, label in row] for row in STRETCHED]
    assert store.masks[0][0].tolist() == [1] * 10 + [0] * 10


def test_info_names_the_field_and_the_preview_draws_it():
    packed("images", **OPTIONS)
    report = pipeprep.info("s.h5", preview="sheet.png")
    assert report.to_dict()["key points"] == {"dtype": "float32"} and report.masks is None
    assert (np.asarray(Image.open("sheet.png")) == (255, 0, 0)).all(axis=2).sum() == 4


def test_h5py_and_numpy_find_the_points():
    flat = [point for row in STRETCHED for point in row]
    packed("images", "s.h5", **OPTIONS)
    with h5py.File("s.h5") as file:
        assert file["points"][:].tolist() == flat
        assert file["points_offsets"][:].tolist() == [0, 0, 1, 4, 4]
    packed("images", "s.npy", **OPTIONS)
    with open("s.npy", "rb") as file:
        assert [np.load(file) for _ in iter(lambda: file.peek(1), b"")][-1].tolist() == flat


def test_a_folder_of_pictures_refuses_them():
    with pytest.raises(pipeprep.UsageError, match="cannot hold the field points"):
        pipeprep.resize("images", "small", size=20)


def test_without_their_kind_they_are_copied_but_not_resized():
    packed("images", **OPTIONS)
    code = """
import pipeprep, pytest
pipeprep.pack("s.h5", "copy.npy", quiet=True)
with pytest.raises(pipeprep.UsageError, match="can be copied, but not made again"):
    pipeprep.pack("s.h5", "small.h5", size=10)
"""
    python(code)
    assert points_of(pipeprep.open("copy.npy")) == STRETCHED
