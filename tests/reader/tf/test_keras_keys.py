"""`keys` names a Keras model's inputs and outputs."""

import os
import pickle

import numpy as np
import pytest
from PIL import Image

from pipeprep.reader.keras import Batches, tf_dataset, tfrecord_dataset
from tests.drawing import put
from tests.helpers import packed, python


@pytest.fixture
def store():
    for row in range(8):
        put(f"in/im{row}.png", Image.new("RGB", (8, 8), (row * 10,) * 3))
        put(f"masks/im{row}.png", Image.new("L", (8, 8), row % 3))
    put("t.csv", "id,label,age\n" + "".join(f"im{row},{row % 2},{row}.5\n" for row in range(8)))
    return packed("in", "s.tfrec", labels="t.csv", masks="masks", encoding="raw")


# With a learning rate of 0, the loss shows which values reached which input and output.
FIT = """
import keras, numpy as np, pipeprep
from pipeprep.reader.keras import Batches, tf_dataset

store, rows = pipeprep.open("s.tfrec"), np.arange(8)
photo, table = keras.Input((8, 8, 3), name="photo"), keras.Input((1,), name="about")
plane = keras.layers.Rescaling(255)(photo)[..., 0]
level = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")(plane[:, 0, :1])

def check(inputs, outputs, batches, expected):
    model = keras.Model(inputs, outputs)
    losses = dict.fromkeys(outputs, "mae") if isinstance(outputs, dict) else "mae"
    model.compile(keras.optimizers.SGD(0.0), losses)
    (loss,) = model.fit(batches, shuffle=False, verbose=0).history["loss"]
    assert abs(loss - expected) < 1e-3, (batches, loss, expected)

for adapter in (Batches, tf_dataset):
    keys = {"image": "photo", "features": "about", "target": "y"}
    batches = adapter(store, 4, normalize="unit", columns="age", keys=keys)
    check({"photo": photo, "about": table}, level + 2 * table, batches, (12 * rows + 1 - rows % 2).mean())

batches = Batches(store, 4, normalize="unit", keys={"image": "photo", "mask": "area", "target": "y"})
expected = (10 * rows - rows % 3).mean() + (20 * rows - rows % 2).mean()
check({"photo": photo}, {"area": plane, "y": 2 * level}, batches, expected)
assert [sorted(batch) for batch in batches] == [["area", "photo", "y"]] * 2
"""


@pytest.mark.parametrize("backend", ["tensorflow", "torch", "jax"])
def test_fit_gets_each_part_under_its_name(store, backend):
    python(FIT, env=os.environ | {"KERAS_BACKEND": backend})


@pytest.mark.parametrize("adapter", [Batches, tf_dataset, tfrecord_dataset])
def test_a_loop_gets_dicts(store, adapter):
    (batch,) = adapter(store, 8, keys=["image", "target", "mask"])
    assert type(batch) is dict and sorted(batch) == ["image", "mask", "target"]


@pytest.mark.parametrize("wanted", [["target"], ["mask"], ["target", "mask"]])
def test_a_name_finds_its_part_in_the_pair(store, wanted):
    values = {"image": store[:], "target": store.targets, "mask": store.masks[:]}
    values["features"] = store.table["age"][:, None]
    keys = {part: f"my {part}" for part in ["image", "features", *wanted]}
    (first,) = tf_dataset(store, 8, columns="age", keys=keys)
    for batch in (first, pickle.loads(pickle.dumps(first))):
        inputs, _ = batch
        assert sorted(inputs) == ["my features", "my image"] and "image" not in batch
        assert sorted(dict(batch)) == sorted(keys.values()) and "my image" in batch
        for name, part in batch.items():
            assert batch[name] is part and np.array_equal(part, values[name.removeprefix("my ")])


@pytest.mark.parametrize("adapter", [tf_dataset, tfrecord_dataset])
def test_a_map_over_the_dataset_finds_parts_by_name(store, adapter):
    (targets,) = adapter(store, 8, keys=["image", "target"]).map(lambda batch: batch["target"])
    assert targets.numpy().tolist() == [0, 1] * 4
