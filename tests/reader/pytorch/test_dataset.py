"""The forms of a Dataset's samples, and `keys` in every adapter."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from pipeprep import UsageError, concat
from pipeprep.reader.torch import Dataset, Loader
from tests.drawing import noise, put
from tests.helpers import packed

KEYS = {"image": "pixel_values", "target": "labels", "features": "tabular", "row": "index"}


def test_each_form_has_the_stores_pixels(any_store):
    tensor, array, picture = (
        pickle.loads(pickle.dumps(Dataset(any_store, image=form)))[5][0]
        for form in ("tensor", "numpy", "pil")
    )
    assert isinstance(array, np.ndarray) and array.dtype == np.uint8 and array.flags.writeable
    assert isinstance(picture, Image.Image) and picture.mode == "RGB"
    for image in (tensor.permute(1, 2, 0), array, picture):
        assert np.array_equal(image, any_store[5])


@pytest.mark.parametrize(
    ("options", "mode"),
    [
        ({"mode": "gray"}, "L"),
        ({"mode": "rgba"}, "RGBA"),
        ({"mode": "gray", "dtype": "uint16"}, "I;16"),
        ({"mode": "gray", "dtype": "float32"}, "F"),
        ({"fit": "longer"}, "RGB"),
        ({"dtype": "uint16"}, None),
        ({"mode": "gray", "dtype": "float16"}, None),
    ],
)
def test_other_pixels(textured, options, mode):
    store = packed(textured.images, size=8, **options)
    array = Dataset(store, image="numpy")[1]
    assert array.dtype == store.dtype and np.array_equal(array, store[1])
    if mode is None:
        with pytest.raises(UsageError, match='use image="numpy"'):
            Dataset(store, image="pil")
    else:
        picture = Dataset(store, image="pil")[1]
        assert picture.mode == mode and np.array_equal(np.atleast_3d(picture), store[1])


def test_the_mean_and_std_follow_a_transform_of_an_array(store):
    def image(transform):
        return Dataset(store, transform, "imagenet", image="numpy")[2][0]

    expected = (store[2] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    assert np.allclose(image(None), expected, atol=1e-5) and image(None).dtype == np.float32
    flipped = image(lambda array: array[::-1].clip(0, 1))
    assert np.allclose(flipped, expected[::-1], atol=1e-5) and flipped.dtype == np.float32
    tensor = image(lambda array: torch.from_numpy(array).permute(2, 0, 1))
    assert np.allclose(tensor.permute(1, 2, 0), expected, atol=1e-5)
    with pytest.raises(UsageError, match="must return floats"):
        image(lambda array: (255 * array).astype(np.uint8))


def test_columns_give_the_features_of_a_loader(store):
    options = {"columns": ["age", "patient"], "fill": -1}
    (images, features), targets = next(iter(Loader(store, 9, **options)))
    stock = torch.utils.data.DataLoader(Dataset(store, **options), 9)
    (same_images, same_features), same_targets = next(iter(stock))
    assert images.equal(same_images) and features.equal(same_features)
    assert targets.equal(same_targets)
    assert features[:, 0].tolist() == np.nan_to_num(store.table["age"][:9], nan=-1).tolist()


def adapter(name):
    if name == "Dataset":
        return lambda store, size, shuffle=False, **options: torch.utils.data.DataLoader(
            Dataset(store, **options), size, shuffle
        )
    if name == "Loader":
        return Loader
    from pipeprep.reader import keras

    return getattr(keras, name)


@pytest.mark.parametrize("name", ["Dataset", "Loader", "Batches", "tf_dataset"])
def test_keys_make_dicts(store, name):
    view, seen = store.subset(slice(None, None, -2)), []
    for batch in adapter(name)(view, 5, shuffle=True, keys=KEYS, columns="age", fill=0):
        assert set(batch) == set(KEYS.values())
        rows, images = np.asarray(batch["index"]), np.asarray(batch["pixel_values"])
        images = images.transpose(0, 2, 3, 1) if name in ("Dataset", "Loader") else images
        assert np.array_equal(images, view[rows])
        assert np.array_equal(batch["labels"], view.targets[rows])
        assert np.array_equal(batch["tabular"][:, 0], np.nan_to_num(view.table["age"][rows]))
        seen += rows.tolist()
    assert sorted(seen) == list(range(len(view)))
    bare = adapter(name)(view.with_targets(None), 5, keys=["image", "target"])
    assert list(next(iter(bare))) == ["image"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image": "PIL"}, '"tensor", "numpy" or "pil"'),
        ({"image": "pil", "normalize": "unit"}, "do it in the transform"),
        ({"keys": {"pixel_values": "image"}}, "names some of image, target"),
        ({"keys": "image"}, "keys is a dict"),
        ({"keys": {"image": "x", "target": "x"}}, "a name of its own"),
        ({"keys": ["image", "features"]}, "go together"),
        ({"keys": ["image"], "columns": "patient"}, "go together"),
        ({"columns": "age"}, "blanks"),
    ],
)
def test_wrong_arguments(store, options, message):
    with pytest.raises(UsageError, match=message):
        Dataset(store, **options)


def test_albumentations_draws_anew_in_each_worker_and_epoch(store, albumentations):
    crop = albumentations.Compose([albumentations.RandomResizedCrop((16, 16))])
    dataset = Dataset(store.subset([0, 0]), crop, image="numpy")

    def two_epochs():
        torch.manual_seed(0)
        loader = torch.utils.data.DataLoader(dataset, num_workers=2)
        return [images.numpy().tobytes() for _ in range(2) for images, _ in loader]

    drawn = two_epochs()
    assert len(set(drawn)) == 4 and drawn == two_epochs()


@pytest.fixture
def albumentations():
    import albumentations

    return albumentations


@pytest.fixture
def masked():
    """A view of two joined stores, whose masks are the top bits of their images' red."""
    for number in range(4):
        image = noise(8, 8, number)
        put(f"{number // 2}/images/{number}.png", image)
        put(f"{number // 2}/masks/{number}.png", Image.fromarray(np.array(image)[..., 0] >> 6))
    stores = [
        packed(f"{k}/images", name, masks=f"{k}/masks") for k, name in enumerate(["a.h5", "b.npy"])
    ]
    view = concat(stores).with_targets([0, 1, 2, 3]).select(["3", "0", "2"]).load()
    return pickle.loads(pickle.dumps(view))


def test_a_mask_goes_through_the_transform_with_its_image(masked, albumentations):
    images, masks = masked[:], masked[:][..., 0] >> 6
    assert np.array_equal(masked.masks[:], masks)
    flips = {
        "tensor": lambda image, mask: (image.flip(-1).permute(1, 2, 0), mask.flip(-1)),
        "numpy": albumentations.Compose([albumentations.HorizontalFlip(p=1)]),
        "pil": lambda image, mask: (ImageOps.mirror(image), ImageOps.mirror(mask)),
    }
    for form, flip in flips.items():
        image, mask = Dataset(masked, flip, image=form)[1]
        assert np.array_equal(image, images[1, :, ::-1]) and np.array_equal(mask, masks[1, :, ::-1])
    sample = Dataset(masked, keys=["mask", "target"])[0]
    assert sample["target"] == 3 and sample["mask"].dtype == torch.int64
    assert np.array_equal(sample["mask"], masks[0])


def test_a_transform_that_could_leave_the_mask_behind_is_refused(masked):
    for transform in (lambda image: image, torch.nn.Identity()):
        with pytest.raises(UsageError, match="takes only the image"):
            Dataset(masked, transform)
        assert list(Dataset(masked, transform, keys=["image", "target"])[0]) == ["image", "target"]
    with pytest.raises(UsageError, match=r"must return \(image, mask\)"):
        Dataset(masked, lambda image, mask: image)[0]


def test_planes_come_first_in_a_tensor_and_must_agree_in_a_concatenation():
    def planes(name, classes):
        put("in/a.png", noise(4, 4))
        table = put("runs.csv", "id,kind,runs\na,{},1 4\na,{},5 2\n".format(*classes))
        return packed("in", name, labels=table, rle="runs", rle_order="rows", rle_class="kind")

    store = planes("a.h5", "xy")
    _, mask = Dataset(concat([store, planes("b.h5", "xy")]))[1]
    assert mask.dtype == torch.float32 and mask.sum(2).tolist() == [[4, 0, 0, 0], [0, 2, 0, 0]]
    with pytest.raises(UsageError, match="masks differ in classes"):
        concat([store, planes("c.h5", "xz")])


def test_albumentations_as_a_loaders_transform_is_sent_to_each(store, albumentations):
    with pytest.raises(UsageError, match="as each="):
        Loader(store, 4, transform=albumentations.Compose([albumentations.Blur()]))
