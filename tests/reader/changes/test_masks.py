"""Masks in batches. Each image is a function of its mask, so any misalignment shows."""

import pickle

import keras
import numpy as np
import pytest
import torch
from PIL import Image

from pipeprep import concat, to_rle
from pipeprep.model.errors import DataError, UsageError
from pipeprep.reader.augment import Augment
from pipeprep.reader.keras import Batches, tf_dataset, tfrecord_dataset
from pipeprep.reader.torch import Dataset, Loader
from tests.drawing import put
from tests.helpers import packed
from tests.reader.pytorch.test_dataset import albumentations  # noqa: F401

ADAPTERS = (Loader, Batches, tf_dataset)
ROWS, SIDE, CELL = 6, 48, 12
# A class has a channel to itself, so the one that weighs most in a blended pixel can be told.
COLOURS = np.array([[255, 0, 0], [0, 255, 0], [0, 0, 255]], np.uint8)
KINDS = {
    "raw": {},
    "npy": {"suffix": "npy"},
    "jpeg": {"encoding": "jpeg", "quality": 100},
    "tfrec": {"suffix": "tfrec"},
    "16-bit": {"suffix": "tfrec", "values": (7, 300, 65535), "mask_pad": 40000},
    "3 planes": {"planes": 3},
    "2 planes": {"suffix": "tfrec", "planes": 2},
    "6 planes": {"suffix": "tfrec", "planes": 6},
    "own shapes": {"fit": "shorter"},
    "own shapes, tfrec": {"suffix": "tfrec", "fit": "shorter", "planes": 3},
}
TURNS = {"hflip": True, "vflip": True, "rot90": True}
WARPS = {"rotate": 180, "shift": 0.2, "zoom": 0.3, "shear": 20}
FRAMINGS = {
    "plain": {},
    "turns": {"augment": Augment(**TURNS)},
    "crop": {"augment": Augment(**TURNS, crop=True)},
    "smaller": {"size": 21, "augment": Augment(**TURNS)},
    "wide": {"size": (30, 70), "augment": Augment(hflip=True, crop=True, **WARPS, p=0.3)},
    "warps": {"augment": Augment(**TURNS, crop=True, **WARPS)},
    "constant": {"size": 32, "augment": Augment(**WARPS, border="constant")},
    "views": {"views": "d4", "augment": "crop"},
}


def drawn(name="s", suffix="h5", values=(1, 100, 200), planes=0, **options):
    """Images of cells in three colours. Plane k, or the value `values[k]`, marks colour k % 3."""
    runs = ["id,class,runs"]
    for row in range(ROWS):
        cells = [(4, 4), (4, 7), (6, 4)][row % 3] if "fit" in options else (4, 4)
        classes = np.random.default_rng(row).integers(3, size=cells).repeat(CELL, 0).repeat(CELL, 1)
        put(f"{name}/images/{row}.png", Image.fromarray(COLOURS[classes]))
        mask = np.array(values, np.uint8 if max(values) < 256 else np.uint16)[classes]
        put(f"{name}/masks/{row}.png", Image.fromarray(mask))
        runs += [f"{row},c{k},{to_rle(classes == k % 3, order='rows')}" for k in range(planes)]
    if planes:
        put(f"{name}.csv", "\n".join(runs) + "\n")
        options |= {"labels": f"{name}.csv", "rle": "runs", "rle_class": "class"}
        options |= {"rle_order": "rows"}
    else:
        options = {"masks": f"{name}/masks", "mask_pad": 255} | options
    return packed(f"{name}/images", f"{name}.{suffix}", **{"size": SIDE} | options)


def arrays(batches):
    """All the images and masks of a pass, with channels and planes last."""
    parts = []
    for part in zip(*batches, strict=True):
        if isinstance(part[0], torch.Tensor):
            part = [
                one.cpu() if one.dtype == torch.int64 else one.cpu().movedim(-3, -1) for one in part
            ]
        parts.append(np.concatenate(part))
    return parts


def assert_aligned(images, masks, store):
    """Wherever one colour, or the black border, makes up most of a pixel, the mask says so."""
    weights = np.concatenate([images, 255 - images.sum(-1, keepdims=True, dtype=int)], -1)
    is_clear, classes = weights.max(-1) > 150, weights.argmax(-1)
    rules = store.masks.rules
    if rules.channel_axis:
        table = np.vstack([np.tile(np.eye(3), 2), np.full(6, rules.mask_pad)])[:, : masks.shape[-1]]
    else:
        table = np.append(np.unique(store.masks[0]), rules.mask_pad)
    assert is_clear.mean() > 0.85 and np.isin(masks, table).all()
    wrong = (table[classes] != masks).reshape(*classes.shape, -1).any(-1)
    assert (wrong & is_clear).mean() < 0.002  # Three cells can meet in one pixel.


@pytest.mark.parametrize("kind", KINDS)
def test_masks_follow_their_images_in_every_adapter(kind, device):
    store = drawn(**KINDS[kind])
    own_shapes = store.shape[1] is None
    for framing in FRAMINGS.values():
        options = {"size": SIDE, "seed": 3, "shuffle": True} | framing
        images, masks = arrays(Loader(store, 4, **options))
        assert_aligned(images, masks, store)
        others = [
            Batches(store, 4, **options),
            tf_dataset(store, 4, **options),
            Loader(store, 5, threads=2, cache="ram", **options),
            Loader(store, 4, device=device, cache=None if own_shapes else "device", **options),
        ]
        for other in others:
            other_images, other_masks = arrays(other)
            assert np.array_equal(other_masks, masks)
            assert_aligned(other_images, masks, store)


@pytest.mark.parametrize("size", [200, 40])
def test_large_rows_stay_aligned_however_they_are_decoded_and_cropped(size):
    store = drawn(size=197, fit="shorter", filter="nearest", **KINDS["jpeg"])
    for more in ({}, WARPS):
        augment = Augment(**TURNS | more, crop=True)
        assert_aligned(*arrays(Loader(store, 4, seed=0, size=size, augment=augment)), store)


def test_half_a_pixel_would_show():
    store = drawn()
    images, masks = arrays(Loader(store, 6, size=2 * SIDE))
    assert_aligned(images, masks, store)
    with pytest.raises(AssertionError):
        assert_aligned(images[:, 1:], masks[:, :-1], store)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if KINDS[kind].get("suffix") == "tfrec"])
def test_tensorflow_ops_alone_give_the_same_masks(kind):
    store = drawn(**KINDS[kind]).subset([0, 1, 2, 5])
    for size in (SIDE, 24, 34, (20, 61)):
        images, masks = arrays(tfrecord_dataset(store, 3, size=size))
        expected = arrays(Batches(store, 3, size=size))[1]
        assert masks.dtype == expected.dtype and np.array_equal(masks, expected)
        assert_aligned(images, masks, store)


@pytest.mark.parametrize("size", [24, 16, 32, 96])
def test_another_size_is_pillows_nearest(size):
    store = drawn()
    expected = [Image.fromarray(m).resize((size, size), Image.NEAREST) for m in store.masks]
    assert np.array_equal(arrays(Loader(store, 4, size=size))[1], expected)


def test_colour_blur_and_holes_leave_the_masks_alone():
    store = drawn()
    values = {"brightness": 0.5, "contrast": 0.5, "hue": 0.5, "blur": 0.1, "cutout": (4, 0.3)}
    plain, jittered = (
        arrays(Loader(store, 4, seed=0, augment=Augment(**WARPS | more), normalize="imagenet"))
        for more in ({}, values)
    )
    assert np.array_equal(plain[1], jittered[1]) and not np.allclose(plain[0], jittered[0])


def test_views_of_stores_keep_each_mask_with_its_row():
    first, second = drawn("a", folds=2), drawn("b", "tfrec", encoding="png")
    joined = concat([first.split(0)[0], second.subset([5, 1, 1])])
    for view in (joined, joined.load(), pickle.loads(pickle.dumps(joined))):
        for adapter in ADAPTERS:
            for batch in adapter(view, 4, shuffle="blocks", keys=["row", "mask"]):
                assert np.array_equal(batch["mask"], joined.masks[np.asarray(batch["row"])])
        loader = pickle.loads(pickle.dumps(Loader(view, 4, seed=0, **FRAMINGS["constant"])))
        images, masks = arrays(loader)
        assert_aligned(images, masks, joined)
        assert (masks == 255).any()
    with pytest.raises(UsageError, match="same `mask_pad=`"):
        Loader(concat([first, drawn("c", mask_pad=0)]), 4, **FRAMINGS["constant"])


def test_loaded_masks_outlive_their_files():
    with drawn(encoding="png") as store:
        loaded, expected = store.load().subset([4, 1]), store.masks[[4, 1]]
    assert np.array_equal(arrays(Loader(loaded, 2))[1], expected)


def test_masks_are_never_resampled_as_images():
    with pytest.raises(UsageError, match="would blend the classes"):
        Loader(drawn().field("mask"), 2, size=20)


def test_keys_give_targets_beside_masks_or_without_them():
    put("t.csv", "id,label,age\n" + "".join(f"{row},{row % 2},{row}\n" for row in range(ROWS)))
    store = drawn(suffix="tfrec", labels="t.csv", target="label")
    for adapter in (*ADAPTERS, tfrecord_dataset):
        (batch,) = adapter(store, ROWS, keys={"mask": "labels", "target": "y"})
        assert np.array_equal(batch["labels"], store.masks)
        assert np.array_equal(batch["y"], store.targets)
        (batch,) = adapter(store, ROWS, keys=["image", "target"])
        assert sorted(batch) == ["image", "target"]
    for adapter in ADAPTERS:
        (((_, features), masks),) = adapter(store, ROWS, columns="age")
        assert features.shape == (ROWS, 1) and np.array_equal(masks, store.masks)
        options = {"transform": lambda images: images, "each": lambda image, rng: image}
        assert len(list(adapter(store, ROWS, keys=["image"], **options))) == 1
    with pytest.raises(UsageError, match="use tf_dataset"):
        tfrecord_dataset(store, 2, keys=["row"])


def test_the_losses_take_the_masks_as_they_come():
    numbers, planes = drawn("a", values=(0, 1, 2)), drawn("b", planes=3)
    functional = torch.nn.functional
    for make in (Loader, lambda s, n, **k: torch.utils.data.DataLoader(Dataset(s, **k), n)):
        images, masks = next(iter(make(numbers, 4, normalize="unit")))
        assert functional.cross_entropy(20 * images, masks) < 1e-6
        assert (
            functional.binary_cross_entropy(*next(iter(make(planes, 4, normalize="unit")))) < 1e-6
        )
    for store, loss, dtype in (
        (numbers, keras.losses.SparseCategoricalCrossentropy(), np.int32),
        (planes, keras.losses.BinaryCrossentropy(), np.float32),
    ):
        images, masks = Batches(store, 4, normalize="unit")[0]
        assert masks.dtype == dtype and float(loss(masks, images)) < 1e-5


@pytest.mark.parametrize("kind", ["16-bit", "6 planes"])
def test_a_device_gets_masks_without_being_waited_for(kind):
    store = drawn(**KINDS[kind])
    for options in (*FRAMINGS.values(), {"cache": "device"}, {"each": rolled}):
        found, expected = (
            next(iter(Loader(store, 4, device=name, **options)))[1] for name in ("meta", "cpu")
        )
        assert found.is_meta and (found.shape, found.dtype) == (expected.shape, expected.dtype)


def rolled(image, rng, mask):
    step = rng.integers(1, SIDE)
    return np.roll(image, step, 0), np.roll(mask, step, 0)


@pytest.mark.parametrize("kind", ["raw", "16-bit", "3 planes"])
@pytest.mark.parametrize("views", [None, "flips"])
def test_each_and_transform_get_the_masks_and_return_them(kind, views, albumentations):  # noqa: F811
    store = drawn(**KINDS[kind])
    pipeline = albumentations.Compose([albumentations.Transpose(p=1), albumentations.D4()])

    def reversed_batch(images, mask):
        places = list(range(len(images)))[::-1]
        return images[places], mask[places]

    for adapter in ADAPTERS:
        plain = arrays(adapter(store, 4, views=views))[1]
        for options in ({"each": rolled}, {"each": pipeline}, {"transform": reversed_batch}):
            images, masks = arrays(adapter(store, 4, seed=0, views=views, **options))
            assert_aligned(images, masks, store)
            assert masks.shape == plain.shape and not np.array_equal(masks, plain)
        scaled = adapter(store, 4, views=views, normalize=(0.5, 0.5), transform=reversed_batch)
        images, masks = arrays(scaled)
        assert_aligned(np.rint((images + 1) * 127.5), masks, store)


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_a_function_that_could_leave_the_mask_behind_is_refused(adapter):
    store = drawn()
    for options in (
        {"transform": lambda images: images},
        {"transform": torch.nn.Identity()},
        {"each": lambda image, rng: image},
    ):
        with pytest.raises(UsageError, match="leave the mask"):
            adapter(store, 2, **options)
    for options, message in (
        ({"transform": lambda images, **more: images}, r"must return \(image, mask\)"),
        ({"transform": lambda images, mask: (images, None)}, "mask was None"),
        ({"each": lambda image, rng, mask: image}, r"must return \(image, mask\)"),
        ({"each": lambda image, rng, mask: (image, mask / 2)}, r"a mask of uint8 \(48, 48\)"),
    ):
        with pytest.raises(UsageError, match=message):
            list(adapter(store, 2, **options))
    with pytest.raises(DataError, match="failed on image 0"):
        list(adapter(store, 2, each=lambda image, rng, mask: mask[99]))
