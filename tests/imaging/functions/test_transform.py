import numpy as np
import pytest

import pipeprep
from tests.helpers import packed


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
