"""The reader's ways to do less work give the pixels, and the errors, of doing it all."""

import numpy as np
import pytest
import simplejpeg
import torch
from PIL import Image

import pipeprep
from pipeprep.reader.augment import Augment
from pipeprep.reader.torch import Loader
from tests.drawing import noise, put
from tests.helpers import damage_row, packed, psnr
from tests.reader.samples import KINDS, read, smooth, store_of


def jpegs(height, width, **options):
    """One row of noise, to be drawn many times."""
    image = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    return store_of([image], encoding="jpeg", **options)


def test_a_jpeg_that_is_unsound_below_the_crop_is_an_error_each_time(monkeypatch):
    encode = simplejpeg.encode_jpeg
    monkeypatch.setattr(simplejpeg, "encode_jpeg", lambda *a: encode(*a)[:-400] + b"\xff\xd9")
    store = jpegs(400, 64)
    for _ in range(2):
        with pytest.raises(pipeprep.StoreError, match="cannot be decoded"):
            read(store, size=32)


def test_damage_after_a_sound_decode_is_an_error():
    put("in/a.png", noise(64, 400))
    store = packed("in", encoding="jpeg")
    read(store, size=32)
    damage_row(store.path, 0)
    with pytest.raises(pipeprep.StoreError, match="is damaged"):
        read(store, size=32)


@pytest.mark.parametrize("size", [130, 150, 200])
def test_only_a_random_crop_differs_from_that_of_a_full_decode_and_by_little(size):
    view = store_of([smooth(250, 250)], encoding="jpeg").subset([0] * 20)
    assert np.array_equal(read(view, size=size), read(view, size=size, cache="ram"))
    found, expected = (read(view, size=size, augment="crop", cache=one) for one in (None, "ram"))
    assert min(map(psnr, found, expected)) > 40


@pytest.mark.parametrize("size", [200, 203])
@pytest.mark.parametrize("kind", ["colour", "rgba", "float16"])
@pytest.mark.parametrize("stored", [150, 200, 260])
@pytest.mark.parametrize("with_opencv", [True, False])
def test_large_samples_are_turned_exactly(hide_opencv, with_opencv, stored, kind, size):
    if not with_opencv:
        hide_opencv()
    view = store_of([smooth(stored, stored)], **KINDS[kind]).subset([0] * 50)
    (plain,) = read(view.subset([0]), size=size)
    turns = [np.rot90(image, k) for image in (plain, plain[:, ::-1]) for k in range(4)]
    found = read(view, size=size, augment="hflip rot90")
    assert {one.tobytes() for one in found} == {one.tobytes() for one in turns}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(203, 203), (190, 232)], ids=str)
def test_turns_and_views_are_the_same_without_opencv(hide_opencv, shape, kind):
    view = store_of([smooth(*shape, seed) for seed in range(2)], **KINDS[kind]).subset([0, 1] * 12)
    augment, views = ("hflip rot90", "d4") if shape[0] == shape[1] else ("hflip vflip", "flips")
    turned, viewed = read(view, augment=augment), read(view, views=views)
    assert np.array_equal(viewed[:, 3], view[:][:, ::-1, ::-1])
    hide_opencv()
    assert np.array_equal(turned, read(view, augment=augment))
    assert np.array_equal(viewed, read(view, views=views))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("normalize", [None, "imagenet"])
def test_a_large_batch_of_another_type_is_that_of_float32_rounded(normalize, dtype):
    view = store_of([smooth(200, 210, seed) for seed in range(3)]).subset([0, 1, 2] * 7)
    found, floats = (
        next(iter(Loader(view, 21, normalize=normalize, dtype=one)))[0]
        for one in (dtype, torch.float32)
    )
    assert found.dtype == dtype and torch.equal(found, floats.to(dtype))


def test_an_enlarged_crop_is_that_of_pillow():
    """Its box lies between pixels, so it is never OpenCV's to resize."""
    image = np.random.default_rng(0).integers(256, size=(191, 150, 3), dtype=np.uint8)
    expected = Image.fromarray(image).resize((240, 240), Image.BILINEAR, (0, 20.5, 150, 170.5))
    assert np.abs(read(store_of([image]), size=240)[0].astype(int) - expected).max() <= 2


@pytest.mark.parametrize("options", [{}, {"crop": True, "scale": (1, 1), "ratio": (1, 1)}], ids=str)
@pytest.mark.parametrize("with_opencv", [True, False])
def test_images_too_large_to_gather_are_flipped_with_their_masks(hide_opencv, with_opencv, options):
    if not with_opencv:
        hide_opencv()
    image = smooth(640, 640)
    mask = image[..., 0].astype(np.uint16) * 100
    put("in/a.png", Image.fromarray(image))
    put("masks/a.png", Image.fromarray(mask))
    repeated = packed("in", masks="masks").subset([0] * 8)
    ((images, masks),) = Loader(repeated, 8, seed=0, augment=Augment(hflip=True, **options))
    steps = [1 if np.array_equal(one, mask) else -1 for one in masks]
    assert set(steps) == {1, -1}
    assert np.array_equal(masks, [mask[:, ::step] for step in steps])
    assert np.array_equal(images.movedim(1, -1), [image[:, ::step] for step in steps])
