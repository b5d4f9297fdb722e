"""`pipeprep.prepare` gives the batch of a store that was packed --like another."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pipeprep
from pipeprep import BadImage, UsageError
from pipeprep.reader.torch import Loader
from tests.drawing import put
from tests.helpers import packed
from tests.reader.samples import images_of, smooth

NORMALIZE = [None, "unit", "imagenet", (0.4, 0.2)]


def inverted(image):
    return 255 - image


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("new")
    shapes = {"0.jpg": (300, 420), "1.png": (130, 70), "2.jpg": (96, 96), "3.png": (20, 50)}
    return [put(folder / name, Image.fromarray(smooth(*shape))) for name, shape in shapes.items()]


def described(source, name="train.h5", **options):
    """The path of the JSON, once its store is gone."""
    packed(source, name, **options).close()
    Path("train.json").write_text(json.dumps(pipeprep.info(name).to_dict()))
    Path(name).unlink()
    return "train.json"


@pytest.mark.parametrize("encoding", ["raw", "jpeg", "png"])
@pytest.mark.parametrize("fit", ["crop", "pad", "stretch", "shorter", "longer"])
def test_it_equals_the_loaders_batch(paths, fit, encoding):
    like = described(paths[0].parent, size=96, fit=fit, encoding=encoding)
    store = packed(paths[0].parent, "new.h5", like=like)
    sizes = [96, 64, 32, 7, 120, (30, 50)] + [None] * (fit not in ("shorter", "longer"))
    for number, size in enumerate(sizes):
        for normalize in NORMALIZE if size == 64 else [NORMALIZE[number % 4]]:
            batch = pipeprep.prepare(paths, like=like, size=size, normalize=normalize)
            wanted = images_of(Loader(store, 3, size=size, normalize=normalize))
            np.testing.assert_array_equal(batch, wanted, strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "gray", "dtype": "uint16"},
        {"mode": "rgba", "dtype": "float16"},
        {"transform": inverted},
        {"crop": "content"},
        {"tile": 64},
    ],
    ids=" ".join,
)
def test_it_follows_the_whole_recipe(paths, options):
    put("in/a.png", Image.fromarray(np.pad(smooth(80, 90), [(30, 9), (5, 40), (0, 0)])))
    again = {"transform": options.get("transform")}
    like = described(paths[0].parent, size=48, **options)
    wanted = images_of(Loader(packed("in", like=like, **again), 9, size=32, normalize="unit"))
    batch = pipeprep.prepare(["in/a.png"], like=like, size=32, normalize="unit", **again)
    np.testing.assert_array_equal(batch, wanted, strict=True)


def test_an_image_may_come_in_any_form_and_a_store_may_be_open(paths):
    store, path = packed(paths[0].parent, "s.h5", size=32), paths[1]
    with Image.open(path) as picture:
        forms = [path, str(path), path.read_bytes(), picture, np.asarray(picture)]
        for like in store, store.subset([0]), "s.h5":
            assert np.array_equal(pipeprep.prepare(forms, like=like), store[[1] * 5])
        assert np.array_equal(store.prepare(picture), store[1])
        assert np.array_equal(pipeprep.prepare(np.stack([picture] * 2), like=store), store[[1, 1]])
    assert pipeprep.prepare([], like=store, normalize="unit").shape == (0, 32, 32, 3)


def test_bad_input_is_named(paths):
    like = described(paths[0].parent, size=32, fit="shorter")
    for images in str(paths[0]), paths[0], smooth(9, 9), Image.new("L", (9, 9)):
        with pytest.raises(UsageError, match="a list of images"):
            pipeprep.prepare(images, like=like, size=8)
    with pytest.raises(UsageError, match="needs size="):
        pipeprep.prepare(paths, like=like)
    with pytest.raises(UsageError, match="neither a store nor"):
        pipeprep.prepare(paths, like=put("other.json", "{}"), size=8)
    with pytest.raises(UsageError, match="without a transform"):
        pipeprep.prepare(paths, like=like, size=8, transform=inverted)
    for bad in b"no image", None, np.zeros((3, 9, 9), np.uint8):
        with pytest.raises(BadImage, match="image 1: "):
            pipeprep.prepare([paths[0], bad], like=like, size=8)
    with pytest.raises(BadImage, match=r"cut\.jpg: "):
        pipeprep.prepare([put("cut.jpg", paths[0].read_bytes()[:900])], like=like, size=8)


def test_an_open_file_is_read_and_a_missing_one_is_named():
    put("in/a.png", 1)
    store = packed("in", size=8)
    with open("in/a.png", "rb") as upload:
        assert np.array_equal(pipeprep.prepare([upload], like=store), store[:])
    with pytest.raises(pipeprep.BadImage, match=r"absent\.png: No such file"):
        pipeprep.prepare(["in/a.png", "absent.png"], like=store)
