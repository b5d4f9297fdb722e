import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import pipeprep
from pipeprep.reader.augment import Augment
from pipeprep.reader.keras import Batches, tf_dataset, tfrecord_dataset
from pipeprep.reader.torch import Loader
from tests.drawing import draw_dataset, number_in
from tests.helpers import damage_row, packed, python


def images_of(batches):
    return np.concatenate([images for images, _ in batches])


@pytest.mark.parametrize(
    "options", [{}, {"shuffle": True, "seed": 3, "normalize": "imagenet", "augment": "rot90 hflip"}]
)
def test_the_adapters_give_the_same_pixels(any_store, options):
    loader, *others = (
        adapter(any_store, 5, **options) for adapter in (Loader, Batches, tf_dataset)
    )
    assert len(loader) == len(others[0]) == others[1].cardinality() == 5
    for _ in range(2):
        expected = [
            (images.permute(0, 2, 3, 1).numpy(), targets.numpy()) for images, targets in loader
        ]
        for batches in map(list, others):
            np.testing.assert_allclose(images_of(batches), images_of(expected), atol=1e-5)
            assert all(np.array_equal(a[1], b[1]) for a, b in zip(batches, expected, strict=True))


def test_crops_agree_with_pytorch(store):
    options = {"augment": Augment(crop=True), "seed": 0}
    ((images, _),) = Loader(store, 23, **options)
    np.testing.assert_allclose(
        images_of(Batches(store, 23, **options)), images.permute(0, 2, 3, 1), atol=2
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"encoding": "raw"},
        {"encoding": "png"},
        {"mode": "gray"},
        {"dtype": "uint16"},
        {"dtype": "float16"},
    ],
)
def test_pure_tensorflow_reads_the_same(textured, options):
    store = packed(textured.images, "s.tfrec", folds=2, shards=4, **textured.options, **options)
    for view in (store, store.split(0)[0], store.subset([1, 5, 6])):
        dataset = tfrecord_dataset(view, 5)
        assert np.array_equal(images_of(dataset), view[:]) and dataset.cardinality() == len(
            Batches(view, 5)
        )
        assert np.concatenate([targets for _, targets in dataset]).tolist() == view.targets.tolist()
    assert b"PyFunc" not in dataset._as_serialized_graph().numpy()


def test_pure_tensorflow_reads_views_of_one_store_that_were_loaded_and_joined(textured):
    store = packed(textured.images, "s.tfrec", folds=2, shards=4, **textured.options)
    first, second = store.subset([1, 2, 7]), store.subset([9, 20])
    for parts in ([first.load(), second.load()], [first, second.load()], [first.load(), second]):
        assert np.array_equal(
            images_of(tfrecord_dataset(pipeprep.concat(parts), 2)), store[[1, 2, 7, 9, 20]]
        )
        backwards = pipeprep.concat(parts[::-1])
        mixed = images_of(tfrecord_dataset(backwards, 2, shuffle=True))
        assert sorted(map(bytes, mixed)) == sorted(map(bytes, backwards[:]))
        with pytest.raises(pipeprep.UsageError, match="keep the store's order"):
            tfrecord_dataset(backwards, 2)


def test_pure_tensorflow_shuffles_each_epoch(textured):
    store = packed(textured.images, "s.tfrec", shards=3, **textured.options)
    dataset = tfrecord_dataset(store, 5, shuffle=True, seed=0, normalize="unit")
    first, second = images_of(dataset), images_of(dataset)
    assert not np.array_equal(first, second)
    np.testing.assert_allclose(np.sort(first, axis=0), np.sort(store[:] / 255, axis=0), atol=1e-6)
    assert np.array_equal(
        first, images_of(tfrecord_dataset(store, 5, shuffle=True, seed=0, normalize="unit"))
    )


def test_structure_without_a_target_and_with_columns(textured, store):
    unlabelled = packed(textured.images, "test.h5", size=16)
    assert (
        Batches(unlabelled, 4)[0].shape
        == next(iter(tf_dataset(unlabelled, 4))).shape
        == (4, 16, 16, 3)
    )
    for adapter in (Batches, tf_dataset):
        (images, features), targets = next(iter(adapter(store, 4, columns="age", fill=0)))
        assert (len(images), tuple(features.shape), len(targets)) == (4, (4, 1), 4)


def test_a_damaged_row_raises_with_its_id(store):
    damage_row("s.h5", 13)
    with pytest.raises(pipeprep.StoreError, match=store.ids[13]):
        Batches("s.h5", 4)[3]
    with pytest.raises(tf.errors.OpError, match=store.ids[13]):
        list(tf_dataset("s.h5", 4))


FIT = """
import sys, keras, numpy as np, pipeprep
from pipeprep.reader.keras import Batches, tf_dataset

def small_cnn():
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential([keras.Input((24, 24, 3)), layers.Conv2D(8, 3, activation="relu"),
                              layers.GlobalAveragePooling2D(), layers.Dense(2, activation="softmax")])
    model.compile(keras.optimizers.Adam(0.03), "sparse_categorical_crossentropy")
    return model

for name in sys.argv[1:]:
    train, val = pipeprep.open(name).split(0)
    adapter = tf_dataset if name == "s.tfrec" and keras.backend.backend() == "tensorflow" else Batches
    model = small_cnn()
    model.fit(adapter(train, 12, shuffle=True, normalize=train.stats()), epochs=12, verbose=0)
    guesses = model.predict(adapter(val, 5, normalize=train.stats()), verbose=0).argmax(1)
    assert (guesses == val.targets).mean() > 0.9, name

model = small_cnn()
model.fit(Batches(train, 12, shuffle=True, normalize="unit"), epochs=3, class_weight={0: 0, 1: 1}, verbose=0)
assert model.predict(Batches(val, 12, normalize="unit"), verbose=0).argmax(1).all()

class Recorded(Batches):
    served = []
    def __getitem__(self, index):
        images, targets = super().__getitem__(index)
        self.served.append(frozenset(image.tobytes() for image in images))
        return images, targets

# Both are two passes of six batches.
for settings in ({"epochs": 2}, {"epochs": 4, "steps_per_epoch": 4}):
    Recorded.served.clear()
    model.fit(Recorded(train, 12, shuffle=True, normalize="unit", threads=0), verbose=0, **settings)
    passes = list(dict.fromkeys(Recorded.served))
    assert len(passes) == 12, len(passes)
    assert all(len(frozenset().union(*passes[k : k + 6])) == len(train) for k in (0, 6))
"""


@pytest.mark.parametrize("backend", ["tensorflow", "torch", "jax"])
def test_keras_learns_weighs_classes_and_sees_each_row_once_a_pass(stripes, backend):
    names = ["s.h5", "s.npy", "s.tfrec"]
    for name in names:
        packed(stripes, name, size=24, folds=4)
    python(FIT, *names, env=os.environ | {"KERAS_BACKEND": backend})


def test_pure_tensorflow_notices_a_replaced_store(textured):
    _, val = packed(textured.images, "s.tfrec", folds=2, **textured.options).split(0)
    dataset = tfrecord_dataset(val, 4)
    packed(textured.images, "s.tfrec", folds=2, seed=1, overwrite=True, **textured.options)
    with pytest.raises(tf.errors.OpError, match="replaced"):
        list(dataset)


@pytest.mark.parametrize("backend", ["tensorflow", "torch", "jax"])
def test_fit_gives_the_model_every_row_in_turn_and_resumes(numbered, backend):
    script = Path(__file__).with_name("keras_runs.py").read_text()
    python(script, numbered, env=os.environ | {"KERAS_BACKEND": backend})


def test_a_subclass_of_batches_has_its_say_and_pickles(numbered):
    class Reversed(Batches):
        def __getitem__(self, index):
            images, rows = super().__getitem__(index)
            return images, 39 - rows

    batches = Batches(numbered, 8, shuffle=True, seed=1)
    copy, changed = pickle.loads(pickle.dumps(batches)), Reversed(numbered, 8, True, 1)
    iter(changed)
    for _ in range(2):
        for plain, same, other in zip(batches, copy, changed, strict=True):
            assert plain[1].tolist() == same[1].tolist() == (39 - other[1]).tolist()


@pytest.mark.parametrize("adapter", [Batches, tf_dataset])
def test_a_transform_sees_0_to_1_and_the_mean_and_std_come_last(store, adapter):
    options = {"normalize": "imagenet", "transform": lambda x: 1 - x[:, :8].clip(0, 1)}
    expected = (1 - store[:][:, :8] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(images_of(adapter(store, 5, **options)), expected, atol=1e-5)
    assert images_of(adapter(store, 5, dtype="float16", **options)).dtype == np.float16


@pytest.mark.parametrize("adapter", [tf_dataset, tfrecord_dataset])
def test_without_a_seed_tensorflow_draws_one(textured, adapter):
    store = packed(textured.images, "s.tfrec", shards=3, **textured.options)

    def two_orders(seed, **options):
        tf.random.set_seed(seed)
        return [images_of(adapter(store, 5, shuffle=True, **options)).tobytes() for _ in range(2)]

    assert two_orders(1) == two_orders(1)
    assert len({*two_orders(1), *two_orders(2), *two_orders(1, epoch=1)}) == 6


@pytest.mark.skipif(sys.platform != "linux", reason="counts descriptors in /proc")
def test_pure_tensorflow_keeps_few_shards_open(tmp_path):
    data = draw_dataset(tmp_path, 600)
    store = packed(data.images, "s.tfrec", shards=300, folds=3, **data.options)
    for view in (store, store.subset(slice(1, None, 3))):
        for shuffle in (False, True):
            before, most, numbers = len(os.listdir("/proc/self/fd")), 0, []
            for images, _ in tfrecord_dataset(view, 20, shuffle):
                most = max(most, len(os.listdir("/proc/self/fd")))
                numbers += map(number_in, images.numpy())
            expected = list(map(number_in, view[:]))
            assert sorted(numbers) == sorted(expected) and (numbers != expected) == shuffle
            assert most - before <= 70
