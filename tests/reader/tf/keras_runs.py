"""Real `fit` runs that record the rows a model receives: python keras_runs.py STORE"""

import sys
import warnings

import keras
import numpy as np

import pipeprep
from pipeprep.reader.keras import Batches, tf_dataset

warnings.simplefilter("ignore")
store, ALL = pipeprep.open(sys.argv[1]), list(range(40))


class Recorder(keras.Model):
    """Its one weight is the list of targets that it has been trained on."""

    def __init__(self):
        super().__init__()
        self.dense = keras.layers.Dense(1)
        self.seen = self.add_weight((400,), "zeros", trainable=False)

    def call(self, images):
        return self.dense(keras.ops.mean(keras.ops.cast(images, "float32"), (1, 2)))

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        if training:
            rows = keras.ops.cast(y, "float32") + 1
            self.seen.assign(keras.ops.concatenate([self.seen[4:], keras.ops.reshape(rows, (4,))]))
        return keras.ops.mean(y_pred) * 0


def built():
    model = Recorder()
    model(store[:4])
    model.compile("sgd", jit_compile=keras.backend.backend() == "jax")
    return model


def fit(batches, model=None, **settings):
    model = model or MODEL
    model.seen.assign(np.zeros(400, "float32"))
    model.fit(batches, verbose=0, **settings)
    return [int(row) - 1 for row in model.seen.numpy() if row]


def expected(epochs, **options):
    batches = Batches(store, 4, seed=5, **{"shuffle": True} | options)
    return [row for _ in range(epochs) for _, rows in batches for row in rows.tolist()]


def shuffled(**options):
    return Batches(store, 4, seed=5, **{"shuffle": True} | options)


MODEL = built()
three = expected(3)
assert sorted(three[:40]) == sorted(three[40:80]) == ALL and three[:40] != three[40:80]

# The model gets the batches in the order of the pass, whatever Keras shuffles or probes.
for threads in (0, 2):
    assert fit(shuffled(threads=threads), epochs=3) == three
    assert fit(shuffled(threads=threads), epochs=6, steps_per_epoch=5) == three
    assert fit(shuffled(threads=threads), epochs=6, steps_per_epoch=4, shuffle=False) == three[:80]
    assert fit(shuffled(threads=threads), epochs=12, steps_per_epoch=1) == three[:48]
    plain = fit(Batches(store, 4, threads=threads), epochs=4, steps_per_epoch=5)
    assert sorted(plain[:40]) == sorted(plain[40:]) == ALL
assert fit(shuffled(shuffle="blocks", threads=2), epochs=2) == expected(2, shuffle="blocks")
assert fit(shuffled(), epochs=3, validation_data=Batches(store, 4, threads=2)) == three

# One `fit` after another goes on to new rows.
batches = shuffled(threads=2)
assert fit(batches) + fit(batches, epochs=2) == three
batches = shuffled()
assert fit(batches, steps_per_epoch=3) + fit(batches) == three[:12] + three[40:80]

# Resuming.
assert fit(shuffled(epoch=1), epochs=3, initial_epoch=1) == three[40:]
if keras.backend.backend() == "tensorflow":
    dataset = tf_dataset(store, 4, shuffle=True, seed=5, epoch=1)
    assert fit(dataset, epochs=3, initial_epoch=1) == three[40:]


class Crash(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 1:
            raise InterruptedError


for settings in ({"epochs": 3}, {"epochs": 6, "steps_per_epoch": 5}):
    model = built()  # A model that has been restored keeps its first epoch.
    for crash in ([Crash()], []):
        batches = shuffled(threads=2)
        callbacks = [batches.callback(), keras.callbacks.BackupAndRestore("backup"), *crash]
        try:
            # The backup holds the model's list, so this is both runs together.
            assert fit(batches, model, callbacks=callbacks, **settings) == three
        except InterruptedError:
            assert crash


class Reversed(Batches):
    def __getitem__(self, index):
        images, rows = super().__getitem__(index)
        return images, 39 - rows


assert fit(Reversed(store, 4, True, 5, threads=2), epochs=3) == [39 - row for row in three]

# Without a seed, Keras' own seeding decides.
orders = []
for seed in (1, 1, 2):
    keras.utils.set_random_seed(seed)
    orders.append([Batches(store, 40, shuffle=True)[0][1].tolist() for _ in range(2)])
assert orders[0] == orders[1] != orders[2] and orders[0][0] != orders[0][1]

# Predictions follow the store, also where threads read ahead.
scores = MODEL.predict(Batches(store, 4, threads=2), verbose=0)
np.testing.assert_allclose(scores, MODEL.predict(store[:], verbose=0), atol=1e-3)
