"""`size`, `augment`, `views` and `each` together, across stores, adapters, ranks and devices."""

import itertools
import pickle

import keras
import numpy as np
import pytest
import torch

import pipeprep
from pipeprep.reader.augment import Augment
from pipeprep.reader.keras import Batches, tf_dataset, tfrecord_dataset
from pipeprep.reader.torch import Loader
from tests.helpers import packed, psnr
from tests.reader.samples import (
    COLOURS,
    GEOMETRY,
    KINDS,
    VALUES,
    WARPS,
    everything,
    images_of,
    on_255,
    read,
    smooth,
    store_of,
)

ALL = Augment(**GEOMETRY | WARPS | VALUES | COLOURS, p=0.7)


def speckled(image, rng):
    image[tuple(rng.integers(image.shape[:2]))] = 1
    return image


def own_shapes(count=9, **options):
    images = [smooth(*[(48, 70), (60, 48), (48, 48)][k % 3], k) for k in range(count)]
    return store_of(images, size=48, fit="shorter", **options)


@pytest.mark.parametrize("kind", KINDS)
def test_every_adapter_gives_the_very_same_pixels(kind):
    store = own_shapes(**KINDS[kind])
    augment = Augment(**everything(store), p=0.5)
    options = {"seed": 4, "shuffle": True, "size": 20, "augment": augment, "each": speckled}
    for more in (
        {},
        {"normalize": (0.4, 0.2), "dtype": "float16"},
        {"normalize": "unit", "views": "d4"},
    ):
        loader, *others = (one(store, 4, **options | more) for one in (Loader, Batches, tf_dataset))
        for _ in range(2):
            expected = images_of(loader)
            assert all(np.array_equal(images_of(other), expected) for other in others)
    assert psnr(*(on_255(read(store, cache=cache, **options)) for cache in (None, "ram"))) > 30


def test_each_part_of_a_concatenation_is_cropped_as_it_is_alone():
    parts = [own_shapes(suffix="tfrec"), store_of([smooth(30, 40)] * 2), own_shapes(3)]
    expected = np.concatenate([read(part, size=16) for part in parts])
    mixed = np.random.default_rng(0).permutation(14)
    joined = pipeprep.concat(parts)
    assert np.array_equal(read(joined.subset(mixed), size=16), expected[mixed])
    options = {"size": 16, "augment": ALL}
    assert np.array_equal(read(joined, **options)[:9], read(parts[0], **options))


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (3, 2), (7, 9), (8, 8), (17, 4)])
@pytest.mark.parametrize("encoding", ["raw", "jpeg"])
def test_tiny_and_odd_shapes(shape, encoding):
    view = store_of([smooth(*shape)], encoding=encoding).subset([0] * 30)
    image = view[0]
    flips = {one.tobytes() for one in (image, image[::-1], image[:, ::-1], image[::-1, ::-1])}
    assert {one.tobytes() for one in read(view, 7, augment="hflip vflip")} == flips
    for size, amounts in itertools.product((1, 2, 20), ({}, WARPS)):
        found = read(view, size=size, augment=Augment(**GEOMETRY | amounts)).astype(int)
        assert image.min() - 8 <= found.min() and found.max() <= int(image.max()) + 8


def test_a_draw_belongs_to_the_seed_epoch_and_row():
    store = own_shapes().subset(np.arange(1100) % 9)
    options = {"size": 8, "augment": ALL, "each": speckled}
    expected = read(store, **options)
    assert len({image.tobytes() for image in expected}) == 1100
    assert np.array_equal(read(store, 7, threads=3, cache="ram", **options), expected)
    for rank in range(3):
        loader = Loader(store, 50, True, 0, rank=rank, world_size=3, **options)
        rows = list(loader.sampler)
        assert np.array_equal(images_of(loader), expected[rows])
    for other in ({"seed": 1}, {"epoch": 1}):
        assert (read(store, **options | other) != expected).any((1, 2, 3)).all()


@pytest.mark.parametrize(
    "order",
    [{"balance": True}, {"weights": [1, 9, 1, 0, 0, 1]}, {"shuffle": True, "epoch_size": 30}],
    ids=lambda order: next(iter(order)),
)
@pytest.mark.parametrize("change", [{"augment": "crop"}, {"each": lambda x, rng: rng.permuted(x)}])
def test_a_row_that_comes_again_is_drawn_anew_also_after_a_resume(numbered, order, change):
    view = pipeprep.open(numbered).subset([0, 1, 1, 1, 1, 1])
    options = {"seed": 2, "epoch_size": 36} | order | change
    ranks = [Loader(view, 2, rank=rank, world_size=3, **options) for rank in range(3)]
    whole = [image.tobytes() for loader in ranks for image in images_of(loader)]
    assert len(set(whole)) == len(whole) == options["epoch_size"]
    seen = []
    for loader in ranks:
        loader.set_epoch(0)
        seen += list(images_of(itertools.islice(loader, 2)))
    for rank in range(2):
        resumed = Loader(view, 3, rank=rank, world_size=2, **options)
        resumed.load_state_dict(ranks[0].state_dict())
        seen += list(images_of(resumed))
    assert sorted(image.tobytes() for image in seen) == sorted(whole)


def test_resumed_and_pickled_runs_see_the_pixels_of_an_unbroken_one():
    store = own_shapes(encoding="jpeg")
    options = {"size": 16, "augment": ALL, "each": speckled, "weights": np.arange(9), "seed": 1}
    whole = Loader(store, 2, **options)
    epochs = [images_of(whole) for _ in range(2)]
    broken, resumed = Loader(store, 2, **options), Loader(store, 3, **options)
    list(itertools.islice(broken, 2))
    resumed.load_state_dict(broken.state_dict())
    resumed = pickle.loads(pickle.dumps(resumed))
    assert np.array_equal(images_of(resumed), epochs[0][4:])
    assert np.array_equal(images_of(resumed), epochs[1])
    assert np.array_equal(images_of(Batches(store, 5, epoch=1, **options)), epochs[1])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [None, 20, 64])
def test_a_device_applies_the_same_values(kind, size, device):
    store = store_of([smooth(48, 48, seed) for seed in range(8)], **KINDS[kind])
    for amounts in ({}, GEOMETRY, everything(store), everything(store) | {"p": 0.4}):
        options = {"size": size, "augment": Augment(**amounts), "views": "flips"}
        expected = on_255(read(store, **options))
        for cache in (None, "device"):
            found = on_255(read(store, 3, cache=cache, device=device, **options))
            assert found.shape == expected.shape and min(map(psnr, found, expected)) > 33


SHRUNK = {
    "centre": Augment(),
    "crop": Augment(**GEOMETRY),
    "reflected": Augment(rotate=45, shift=0.4, zoom=0.5),
    "constant": Augment(crop=True, rotate=45, border="constant"),
    "some warped": Augment(**GEOMETRY, shift=0.2, border="constant", p=0.5),
}


@pytest.mark.parametrize("augment", SHRUNK.values(), ids=SHRUNK)
@pytest.mark.parametrize("size", [16, 50, 90])
def test_a_device_shrinks_fine_detail_as_the_threads_do(augment, size, device):
    image = np.random.default_rng(0).integers(256, size=(110, 131, 3), dtype=np.uint8)
    view = store_of([image]).subset([0] * 16)
    expected = read(view, size=size, augment=augment)
    found = read(view, 8, size=size, augment=augment, cache="device", device=device)
    assert min(map(psnr, found, expected)) > 45


@pytest.mark.parametrize("augment", SHRUNK.values(), ids=SHRUNK)
@pytest.mark.parametrize("size", [20, 32, 64, 128])
def test_a_scaled_decode_agrees_with_a_cache_where_no_scale_divides_the_row(augment, size):
    view = store_of([smooth(273, 329)], encoding="jpeg").subset([0] * 16)
    found, expected = (read(view, size=size, augment=augment, cache=one) for one in (None, "ram"))
    assert min(map(psnr, found, expected)) > 35


@pytest.mark.parametrize("batch_size", [1, 32])
def test_a_device_gives_no_border_to_a_sample_that_it_does_not_warp(batch_size, device):
    view = store_of([np.full((8, 8, 3), 255, np.uint8)]).subset([0] * 32)
    options = {"size": 60, "augment": Augment(rotate=30, p=0.5, border="constant")}
    expected = read(view, **options)
    found = read(view, batch_size, cache="device", device=device, **options)
    unwarped = (expected == 255).all((1, 2, 3))
    assert 8 < unwarped.sum() < 24 and (found[unwarped] == 255).all()


def test_a_centre_crop_to_half_the_size_is_that_of_a_cache():
    image = np.random.default_rng(0).integers(256, size=(128, 128, 3), dtype=np.uint8)
    store = store_of([image], encoding="jpeg")
    assert np.array_equal(read(store, size=64), read(store, size=64, cache="ram"))


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_white_stays_white_where_a_device_multiplies_roughly(monkeypatch, dtype):
    """As with TF32, which Lightning advises its users to switch on."""
    einsum = torch.einsum
    monkeypatch.setattr(torch, "einsum", lambda *arguments: einsum(*arguments) * 1.002)
    store = store_of([np.full((40, 40, 3), 255, np.uint8)], dtype=dtype)
    assert (read(store, size=15, cache="device") == np.iinfo(dtype).max).all()


@pytest.mark.parametrize(
    "options",
    [
        {"augment": ALL, "views": "d4", "transform": torch.sqrt},
        {"augment": ALL, "size": 8, "cache": "device"},
        {"augment": "crop hflip", "size": 8, "cache": "device"},
        {"augment": "rot90 vflip"},
        {"augment": ALL, "each": speckled, "views": "hflip"},
        {"size": 8},
    ],
)
def test_no_stage_waits_for_the_device(store, options):
    """The meta device holds no values, so it fails wherever a GPU would have to be waited for."""
    options = options | {"normalize": "imagenet", "dtype": "bfloat16"}
    found, expected = (
        next(iter(Loader(store, 4, device=d, **options)))[0] for d in ("meta", "cpu")
    )
    assert found.is_meta and (found.shape, found.dtype) == (expected.shape, torch.bfloat16)


def test_a_device_cache_checks_its_needs_first(store):
    with pytest.raises(pipeprep.UsageError, match='cache="ram"'):
        Loader(store, 4, cache="device", device="meta", each=speckled)
    huge = store_of([smooth(1024, 1024)]).subset(np.zeros(10**7, int))
    with pytest.raises(pipeprep.StoreError, match="is free"):
        Loader(huge, 4, cache="device")
    shapes = own_shapes()
    assert np.array_equal(read(shapes, size=8, cache="device"), read(shapes, size=8))


def test_loaders_share_a_stream_and_autocast_leaves_the_pixels(store, gpu):
    one, other = (Loader(store, 4, seed=0, device=gpu, augment=ALL) for _ in range(2))
    assert one.sampler.batches.stream is other.sampler.batches.stream
    with torch.autocast("cuda"):
        inside = images_of(one)
    assert np.array_equal(inside, images_of(other))


@pytest.mark.parametrize(
    "options", [{"encoding": "raw"}, {"encoding": "png", "dtype": "uint16"}, {}]
)
def test_pure_tensorflow_takes_the_same_centre(options):
    for view in (
        own_shapes(suffix="tfrec", **options),
        store_of([smooth(40, 50)], "tfrec", **options),
    ):
        store = pipeprep.open(view.path)
        for size in (32, (30, 60)):
            found = images_of(tfrecord_dataset(store, 4, size=size))
            assert np.abs(on_255(found) - on_255(read(store, size=size))).max() <= 1.5
    with pytest.raises(pipeprep.UsageError, match="size="):
        tfrecord_dataset(own_shapes(suffix="tfrec").path, 4)


@pytest.mark.parametrize("cache", [None, "device"])
def test_views_are_each_turn_once_with_the_plain_one_first(store, cache):
    plain = store[:]
    flips = [plain, plain[:, :, ::-1], plain[:, ::-1], plain[:, ::-1, ::-1]]
    for name, count in (("hflip", 2), ("flips", 4), ("d4", 8)):
        found = read(store, 5, views=name, cache=cache)
        assert found.shape[1] == count and np.array_equal(found[:, :4], np.stack(flips[:count], 1))
    turns = {np.rot90(image[0], k).tobytes() for image in flips[:2] for k in range(4)}
    assert {view.tobytes() for view in found[0]} == turns
    assert next(iter(Loader(store, 5, views="d4")))[1].tolist() == store.targets[:5].tolist()


def test_views_decode_once(monkeypatch):
    import simplejpeg

    store, calls, decode = own_shapes(encoding="jpeg"), [], simplejpeg.decode_jpeg
    monkeypatch.setattr(
        simplejpeg, "decode_jpeg", lambda *a, **k: calls.append(1) or decode(*a, **k)
    )
    assert read(store, size=32, views="d4").shape == (9, 8, 32, 32, 3) and len(calls) == 9


@pytest.mark.parametrize("adapter", [Loader, Batches])
def test_the_steps_run_in_their_order(store, adapter):
    def marked(image, rng):
        image[0, 0] = 51
        return image

    def halved(images):
        assert len(images.shape) == 4
        return images / 2

    options = {"augment": Augment(vflip=True, cutout=(1, 1)), "views": "flips", "each": marked}
    found = images_of(adapter(store, 5, transform=halved, normalize=(0.5, 0.25), **options))
    expected = np.full((23, 4, 16, 16, 3), -2.0)
    expected[:, :, 0, 0] = (0.1 - 0.5) / 0.25
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("adapter", [Loader, Batches, tf_dataset])
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda image: next(iter([])), "StopIteration"),
        (lambda image: image[1:], r"\(15, 16, 3\)"),
        (lambda image: image / 255, "float64"),
        (lambda image: {"image": image}, "dict"),
    ],
)
def test_a_fault_in_each_names_the_row(store, adapter, fault, words):
    view, bad = store.subset(slice(None, None, -1)), store[3]

    def function(image, rng):
        return fault(image) if np.array_equal(image, bad) else image

    with pytest.raises(Exception, match=f"image {store.ids[3]} .*{words}"):
        list(adapter(view, 4, each=function, threads=2))


def test_each_cannot_spoil_a_cache_and_may_drop_a_grey_axis():
    store = own_shapes(mode="gray").load()
    options = {"size": 48, "each": lambda image, rng: np.invert(image, out=image)[..., 0]}
    for _ in range(2):
        assert np.array_equal(read(store, **options), 255 - read(store, size=48))


def test_an_albumentations_pipeline_repeats_only_with_the_seed(store):
    import albumentations

    steps = [albumentations.Affine(rotate=(-90, 90), p=1), albumentations.GaussNoise(p=1)]
    steps += [albumentations.OneOf([albumentations.CLAHE(), albumentations.ElasticTransform()])]
    view, options = store.subset([0] * 40), {"each": albumentations.Compose(steps, seed=1)}
    ranks = [Loader(view, 3, seed=0, rank=k, world_size=2, threads=3, **options) for k in range(2)]
    passes = [images_of(loader) for _ in range(2) for loader in ranks]
    assert len({image.tobytes() for images in passes for image in images}) == 80
    alone = pickle.loads(pickle.dumps(Loader(view, 40, seed=0, threads=0, **options)))
    assert np.array_equal(images_of(alone)[1::2], passes[1])


@pytest.mark.parametrize(
    "wrong",
    [
        {"size": 0},
        {"size": "224"},
        {"size": (8, 8, 3)},
        {"size": 10**6},
        {"views": 0},
        {"views": "8"},
        {"views": "d4", "size": (8, 6)},
        {"each": [abs]},
    ],
    ids=str,
)
def test_a_wrong_stage_is_named(store, wrong):
    with pytest.raises(pipeprep.UsageError, match=f"{next(iter(wrong))}|square"):
        Loader(store, 4, **wrong)


@pytest.fixture
def task():
    """Discs or rings on a mottled ground, which no augmentation turns into each other."""
    from PIL import Image, ImageDraw

    from tests.drawing import put

    for number in range(96):
        image = Image.fromarray(smooth(48, 48 + number % 3 * 8, number) // 4)
        pen, centre = ImageDraw.Draw(image), (image.width / 2, 24)
        pen.circle(centre, 12 + number % 5, "white" if number % 2 else None, "white", 3)
        put(f"in/{('ring', 'disc')[number % 2]}/{number}.png", image)
    train, val = packed("in", size=48, fit="shorter", folds=4, duplicates="exact").split(0)
    common = {"size": 24, "normalize": train.stats(), "seed": 0}
    return train, val, common, {"augment": ALL, "each": speckled, "balance": True}


def test_lightning_learns_with_everything_on(task):
    import lightning

    from tests.reader.pytorch.lightning_runs import trainer

    train, val, common, training = task
    torch.manual_seed(0)
    nn = torch.nn
    layers = nn.Conv2d(3, 8, 5), nn.ReLU(), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(8, 2)

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = nn.Sequential(*layers)

        def training_step(self, batch):
            return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

        def predict_step(self, batch):
            return self.net(batch[0].flatten(0, 1)).unflatten(0, (-1, 8)).mean(1).argmax(1)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.01)

    model, fitter = Model(), trainer(max_epochs=4)
    fitter.fit(model, Loader(train, 12, epoch_size=480, **common | training))
    found = torch.cat(fitter.predict(model, Loader(val, 10, views="d4", **common)))
    assert fitter.global_step == 160 and (found.numpy() == val.targets).mean() > 0.9


def test_keras_learns_with_everything_on(task):
    train, val, common, training = task
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [
            layers.Conv2D(8, 5, activation="relu"),
            layers.GlobalMaxPooling2D(),
            layers.Dense(2, "softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    model.fit(Batches(train, 12, epoch_size=480, **common | training), epochs=4, verbose=0)
    found = model.predict(Batches(val, 10, **common), verbose=0).argmax(1)
    assert (found == val.targets).mean() > 0.9
