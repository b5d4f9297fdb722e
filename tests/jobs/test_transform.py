from pathlib import Path

import numpy as np
import pytest

import pipeprep
from tests.drawing import put
from tests.helpers import cli, packed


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
