"""A field of items in every reader. Each point is a spot in its label's channel of the image."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image

import pipeprep
from pipeprep import UsageError
from pipeprep.reader.augment import Augment
from pipeprep.reader.keras import Batches, tf_dataset, tfrecord_dataset
from pipeprep.reader.torch import Dataset, Loader
from tests.drawing import put
from tests.fields.key_points import KeyPoints, packed_with_points, registered
from tests.reader.conftest import stand_in  # noqa: F401

ADAPTERS = (Loader, Batches, tf_dataset)
COUNTS = [0, 0, 3, 1, 2, 3, 0, 3]
SIDE = 64
TURNS = {"hflip": True, "vflip": True, "rot90": True}
WARPS = {"rotate": 180, "shift": 0.2, "zoom": 0.3, "shear": 20, "border": "constant"}
FRAMINGS = {
    "plain": {},
    "turns": {"augment": Augment(**TURNS)},
    "crops": {"augment": Augment(**TURNS, crop=True), "cache": "ram"},
    "wide": {"size": (40, 80), "augment": "hflip"},
    "warps": {"size": 48, "augment": Augment(**TURNS, crop=True, **WARPS)},
    "views": {"views": "d4", "augment": "crop"},
}


@pytest.fixture(autouse=True)
def key_points():
    with registered():
        yield


def drawn(path="s.h5", counts=COUNTS, width=SIDE, **options):
    down, across = np.mgrid[:SIDE, :width] + 0.5
    points = {}
    for row, count in enumerate(counts):
        places = np.random.default_rng(row).uniform(8, (width - 8, SIDE - 8), (count, 2))
        image = np.zeros((SIDE, width, 3), np.uint8)
        for label, (x, y) in enumerate(places):
            image[..., label] = 255 * np.exp(-((across - x) ** 2 + (down - y) ** 2) / 6)
        put(f"images/{row}.png", Image.fromarray(image))
        points[row] = np.column_stack([places, np.arange(count)])
    return packed_with_points("images", path, points, **options)


def samples_of(batches):
    """The (H, W, C) image and the (K, 3) points of each sample or view."""
    for images, points in batches:
        if isinstance(images, torch.Tensor):
            assert isinstance(points, list)
            if images.ndim == 5:
                images, points = images.flatten(0, 1), [view for own in points for view in own]
            assert {own.dtype for own in points} == {torch.float32}
            images, points = images.movedim(1, -1).cpu(), [own.cpu() for own in points]
        else:
            images, points = np.asarray(images), np.asarray(points)
            images = images.reshape(-1, *images.shape[-3:])
            padded = points.reshape(len(images), -1, 3)
            points = [own[(own != -1).any(axis=1)] for own in padded]
        yield from zip(map(np.asarray, images), map(np.asarray, points), strict=True)


def check_spots(samples, least=4):
    """A spot well inside the picture has its point, and a point has its spot."""
    compared = 0
    for image, points in samples:
        places = {int(label): (x, y) for x, y, label in points}
        for label, plane in enumerate(np.moveaxis(image, 2, 0).astype(float)):
            edge = max(plane[[0, -1]].max(), plane[:, [0, -1]].max())
            if plane.max() < 60:
                assert label not in places
            elif edge < 5:
                down, across = np.indices(plane.shape) + 0.5
                centre = [np.average(axis, weights=plane) for axis in (across, down)]
                assert places[label] == pytest.approx(centre, abs=0.2)
                compared += 1
    assert compared >= least


@pytest.mark.parametrize("framing", FRAMINGS)
def test_points_follow_their_image_in_every_reader(framing):
    store = drawn()
    for adapter in ADAPTERS:
        check_spots(samples_of(adapter(store, 2, seed=1, **FRAMINGS[framing])))


@pytest.mark.parametrize("cache", [None, "device"])
def test_points_follow_an_image_that_is_changed_on_a_device(stand_in, cache):  # noqa: F811
    augment = Augment(**TURNS, crop=True, **WARPS)
    check_spots(samples_of(Loader(drawn(), 4, seed=1, augment=augment, device="cuda", cache=cache)))


@pytest.mark.parametrize("options", [{}, {"size": 48}, {"size": (20, 96)}], ids=str)
def test_tensorflow_ops_alone_give_the_points_of_the_other_readers(options):
    store = drawn("s.tfrec", width=96, encoding="png")
    ours = list(samples_of(tfrecord_dataset(store, 2, **options)))
    check_spots(ours, least=1)
    for (_, points), (_, others) in zip(ours, samples_of(Loader(store, 2, **options)), strict=True):
        np.testing.assert_allclose(points, others, atol=1e-3)


@pytest.mark.parametrize("path", ["s.h5", "s.npy", "s.tfrec"])
def test_a_row_may_have_no_points_and_so_may_all(path):
    for counts in (COUNTS, [0] * 8):
        store = drawn(f"{sum(counts)}{path}", counts, subset=True, overwrite=True)
        for view in (store, store.load(), pipeprep.concat([store, pipeprep.open(store.path)])):
            lengths = [len(points) for _, points in samples_of(Loader(view, 3))]
            assert lengths == counts * (len(view) // 8)


def test_keras_gets_points_padded_to_the_longest_of_the_batch():
    store = drawn()
    for adapter in (Batches, tf_dataset):
        _, _, (_, points), _ = adapter(store, 2)
        assert points.shape == (2, 3, 3) and np.array_equal(points[0, 2], [-1, -1, -1])


def test_a_dataset_gives_each_sample_its_points():
    dataset = pickle.loads(pickle.dumps(Dataset(drawn(), keys={"image": "x", "points": "y"})))
    samples = [(one["x"].movedim(0, -1).numpy(), one["y"].numpy()) for one in dataset]
    assert [len(points) for _, points in samples] == COUNTS
    check_spots(samples)


def test_functions_get_the_points_and_may_drop_some():
    def first_only(image, rng, points):
        return image * np.uint8([1, 0, 0]), points[points[:, 2] == 0]

    def unchanged(images, points):
        assert len(images) == len(points)
        return images, points

    store = drawn()
    for adapter in ADAPTERS:
        check_spots(samples_of(adapter(store, 2, each=first_only, transform=unchanged, views="d4")))
        with pytest.raises(UsageError, match=r"there are key points, .* leave the points"):
            adapter(store, 2, transform=lambda images: images)


def test_a_kind_says_what_the_model_gets(monkeypatch):
    def collated(field, values, as_whole):
        return {"places": values[..., :2], "labels": as_whole(values[..., 2])}

    monkeypatch.setattr(KeyPoints, "collated", collated)
    store = drawn("s.tfrec").subset([2, 3])
    for adapter in (Batches, tf_dataset, tfrecord_dataset):
        ((_, points),) = adapter(store, 2)
        assert np.asarray(points["labels"]).tolist() == [[0, 1, 2], [0, -1, -1]]
    ((_, points),) = Loader(store, 2)
    assert [own["labels"].tolist() for own in points] == [[0, 1, 2], [0]]
    assert Dataset(store)[1][1]["labels"].dtype == torch.int64


def test_two_fields_come_as_a_dict_in_the_place_of_the_target():
    for row in range(len(COUNTS)):
        put(f"masks/{row}.png", Image.fromarray(np.full((SIDE, SIDE), row, np.uint8)))
    store = drawn(masks="masks")
    for adapter in ADAPTERS:
        ((_, fields),) = adapter(
            store, 8, each=lambda image, rng, mask, points: (image, mask, points)
        )
        assert np.array_equal(fields["mask"], store.masks) and len(fields["points"]) == 8
