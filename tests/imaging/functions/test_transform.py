from functools import partial
from operator import call
from pathlib import Path

import numpy as np
import pytest

import pipeprep
from tests.drawing import put
from tests.helpers import cli, packed, python


def invert(image):
    return 255 - image


def test_a_transform_must_be_given_again(dataset):
    plain = packed(dataset.images, "plain.h5", size=8)
    store = packed(dataset.images, size=8, transform=invert)
    assert np.array_equal(store[:], 255 - plain[:])
    assert np.array_equal(store.prepare("images/im0.jpg", transform=f"{__name__}:invert"), store[0])
    assert np.array_equal(
        packed(dataset.images, "like.h5", like="s.h5", transform=invert)[:], store[:]
    )
    for other in (None, lambda image: image):
        with pytest.raises(pipeprep.UsageError, match="invert"):
            store.prepare("images/im0.jpg", transform=other)
        with pytest.raises(pipeprep.UsageError, match="invert"):
            packed(dataset.images, "other.h5", like="s.h5", transform=other)


def test_a_transform_that_resize_applied_is_not_applied_twice(dataset):
    pipeprep.resize(dataset.images, "small", size=8, encoding="png", transform=invert)
    direct = packed(dataset.images, "direct.h5", size=8, transform=invert)
    assert np.array_equal(packed("small", size=8, transform=invert)[:], direct[:])
    assert np.array_equal(packed("small", "like.h5", like="direct.h5")[:], direct[:])


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda image: 1 / 0, "ZeroDivisionError"),
        (lambda image: image / 2, "float64"),
        (lambda image: None, "object"),
    ],
)
def test_a_failing_transform_names_the_image(dataset, function, words):
    with pytest.raises(pipeprep.DataError, match=rf"images/im0.jpg .*{words}"):
        packed(dataset.images, size=8, transform=function)


def test_a_changed_helper_is_noticed(dataset):
    source = "def level(): return {}\ndef apply(image): return image * 0 + level()\n"
    arguments = ("pack", "images", "s.h5", "--size", 8, "--transform", "hair:apply")
    put("hair.py", source.format(1))
    assert cli(*arguments).returncode == 0
    put("hair.py", source.format(22))
    assert "--overwrite" in cli(*arguments).stderr
    assert cli(*arguments, "--overwrite").returncode == 0
    assert (pipeprep.open(Path("s.h5"))[:] == 22).all()


def test_changed_settings_are_noticed(dataset):
    class Settings:
        divisor = 1

    table, offsets = {"add": 0}, np.zeros(3, np.uint8)
    gains, calls = [1], []

    def dim(image):
        calls.append(image.shape)
        return image * gains[0] // Settings.divisor + table["add"] + offsets

    for change in (
        lambda: setattr(Settings, "divisor", 4),
        lambda: table.update(add=1),
        lambda: offsets.fill(1),
        lambda: gains.insert(0, 0),
    ):
        packed(dataset.images, size=8, transform=dim, overwrite=True)
        assert (
            pipeprep.pack(dataset.images, "s.h5", size=8, transform=dim).outputs[0].status
            == "up to date"
        )
        change()
        with pytest.raises(pipeprep.StoreError, match="another recipe"):
            packed(dataset.images, size=8, transform=dim)


def test_lambdas_on_one_line_are_told_apart(dataset):
    same, inverted = (lambda image: image), (lambda image: 255 - image)
    for first, second in [(same, inverted), (partial(call, same), partial(call, inverted))]:
        store = packed(dataset.images, size=8, transform=first, overwrite=True)
        assert np.array_equal(store.prepare("images/im0.jpg", transform=first), store[0])
        with pytest.raises(pipeprep.StoreError, match="another recipe"):
            packed(dataset.images, size=8, transform=second)


_masks, _table = {}, None


def with_dictionary(image):
    return image * _masks.setdefault(image.shape, np.ones_like(image))


def with_lazy_table(image):
    global _table
    if _table is None:
        _table = np.arange(256, dtype=np.uint8)
    return _table[image]


def with_default(image, _ones={}):  # noqa: B006
    if image.shape not in _ones:
        _ones[image.shape] = np.ones_like(image)
    return image * _ones[image.shape]


class Shifter:
    def __init__(self):
        self.planes = {}
        self.shifts = {}

    def shift(self, shape, amount):
        self.shifts[shape] = amount

    def __call__(self, image):
        plane = self.planes.setdefault(image.shape, np.ones_like(image))
        return image * plane + self.shifts.get(image.shape, 0)


@pytest.mark.parametrize("function", [with_dictionary, with_lazy_table, with_default, Shifter()])
def test_a_function_with_a_memo_passes_for_itself(dataset, function):
    store = packed(dataset.images, size=8, transform=function)
    function(np.zeros((3, 3, 3), np.uint8))
    assert np.array_equal(store.prepare("images/im0.jpg", transform=function), store[0])
    report = pipeprep.pack(dataset.images, "s.h5", size=8, transform=function)
    assert report.outputs[0].status == "up to date"


def test_a_setting_that_starts_empty_is_no_memo(dataset):
    shifter = Shifter()
    packed(dataset.images, size=8, transform=shifter)
    shifter.shift((8, 8, 3), 1)
    with pytest.raises(pipeprep.StoreError, match="another recipe"):
        packed(dataset.images, size=8, transform=shifter)


def test_hashes_that_stores_have_recorded_stay_the_same():
    put("steps.py", RECORDED_SOURCE)
    hashes = python(
        "import steps; from pipeprep.imaging.functions.transform import load_transform\n"
        "print(*(load_transform(step).hash for step in steps.ALL))"
    )
    assert hashes.split() == RECORDED_HASHES.split()


RECORDED_SOURCE = """\
from functools import partial
LEVEL = 2
def plain(image, gain=1): return image * gain + LEVEL
class Step:
    def __init__(self, gain): self.gain = gain
    def __call__(self, image): return image * self.gain
def made(gain):
    def step(image): return image * gain
    return step
lone = lambda image: 255 - image
ALL = [plain, partial(plain, gain=3), Step(2), made(2), lone]
"""
RECORDED_HASHES = (
    "2953c82a35fbb1f9 4cf42c487ac95841 43acd1da0349ba8f 4e8a1da19be2f5af 416330cdb930ab70"
)
