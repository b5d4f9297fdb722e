"""A field that pipeprep knows nothing of: one class, and one line to register it."""

import io
from dataclasses import replace
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest
from PIL import Image

import pipeprep
from pipeprep import fields
from pipeprep.fields.kind import FieldKind
from pipeprep.fields.source import FieldSource, FieldValues
from pipeprep.files.folder import Folder
from pipeprep.files.scan import list_images
from pipeprep.model.arrays import texts
from pipeprep.model.schema import Field
from tests.drawing import number_in, put
from tests.helpers import bytes_of, flip, packed, python


class Depth(FieldKind, FieldSource):
    """Grey pictures in `depths/`, stored as they are."""

    name = "depth"
    size = (3, 5)

    @classmethod
    def source_for(cls, given):
        return cls()

    def find_files(self, given, samples, images):
        listing = list_images(Folder("depths"), lambda count: None)
        files = [[listing.names.index(f"{name}.png")] for name in texts(images.labels.ids)]
        return images, replace(images, listing=listing, files=np.array(files))

    def field(self, image, encodings, old):
        return Field(
            "depth", "depth", "uint8", "raw" if "raw" in encodings else "png", 1, self.size
        )

    def decode(self, field, files, geometry):
        if not files[0]:
            raise pipeprep.BadImage("its depth is empty")
        return FieldValues(np.array(Image.open(io.BytesIO(files[0])))[..., None])


def put_depth(number, level, size=(5, 3)):
    put(f"depths/im{number}.png", Image.new("L", size, level))


@pytest.fixture(autouse=True)
def depth(dataset):
    for number in dataset.numbers:
        put_depth(number, 10 * number)
    with mock.patch.dict(fields._by_name()):
        fields.register(Depth)
        yield


def levels(store):
    return store.field("depth")[:][:, 0, 0, 0].tolist()


def test_each_row_has_its_own_value_through_resume_update_and_repair(dataset, path):
    def again():
        (output,) = pipeprep.pack(dataset.images, path, **dataset.options).outputs
        return output.status, output.decoded

    put("depths/im4.png", b"")
    with pytest.raises(pipeprep.DataError, match="its depth is empty"):
        again()
    put_depth(4, 40)
    assert again() == ("written", 1)
    store = pipeprep.open(path)
    assert list(map(number_in, store)) == dataset.numbers
    assert levels(store) == [10 * number for number in dataset.numbers]
    assert again() == ("up to date", 0)

    put_depth(7, 255)
    assert again() == ("updated", 1)
    store, whole = pipeprep.open(path), bytes_of(path)
    assert levels(store.subset(store.ids == "im7")) == [255]
    place = store.stored.contents.index[2, 1]
    flip(store.stored.parts[place["part"]], int(place["offset"]) + 4)
    (fault,) = pipeprep.verify(path).stores[0].faults
    assert (fault.name, fault.cause) == (dataset.ids[2], "has a damaged depth")
    assert again() == ("repaired", 1) and bytes_of(path) == whole


def test_h5py_and_numpy_find_the_field(dataset):
    expected = [10 * number for number in dataset.numbers]
    packed(dataset.images, "s.h5", **dataset.options)
    with h5py.File("s.h5") as file:
        assert file["depths"][:, 0, 0, 0].tolist() == expected
    packed(dataset.images, "s.npy", **dataset.options)
    with open("s.npy", "rb") as file:
        arrays = [np.load(file) for _ in iter(lambda: file.peek(1), b"")]
    assert arrays[-1][:, 0, 0, 0].tolist() == expected


def test_rows_may_differ_in_shape(dataset, monkeypatch):
    import tensorflow as tf

    monkeypatch.setattr(Depth, "size", None)
    for number in dataset.numbers:
        put_depth(number, number, size=(number + 1, 2))
    expected = [[2, number + 1, 1] for number in dataset.numbers]
    for name in ("s.h5", "s.tfrec"):
        packed(dataset.images, name, **dataset.options)
        assert pipeprep.verify(name).ok
    with h5py.File("s.h5") as file:
        assert file["depth_shapes"][:].tolist() == expected
        assert file["depths"][:][file["depth_offsets"][:-1]].tolist() == dataset.numbers
    records = tf.data.TFRecordDataset(list(map(str, Path("s.tfrec").glob("*.tfrec"))))
    examples = [tf.train.Example.FromString(one.numpy()).features.feature for one in records]
    assert [list(one["depth/shape"].int64_list.value) for one in examples] == expected
    assert [one["depth"].bytes_list.value[0][0] for one in examples] == dataset.numbers
    rows = packed(dataset.images, "s.npy", **dataset.options).field("depth")
    assert [list(row.shape) for row in rows] == expected


def test_a_resized_folder_gets_a_file_for_it(dataset):
    pipeprep.resize(dataset.images, "small", size=8)
    assert Image.open("small/im3_depth.png").getpixel((0, 0)) == 30
    assert pipeprep.verify("small").ok


def test_reading_loads_nothing_that_only_packing_needs():
    put("own/a.png", 1)
    put("masks/a.png", Image.new("L", Image.open("own/a.png").size, 1))
    code = "import pipeprep; pipeprep.pack('own', 's.h5', masks='masks', quiet=True)"
    python(code)
    code = "import sys, pipeprep; print(pipeprep.open('s.h5').masks[0].max(), *sys.modules)"
    peak, *loaded = python(code).split()
    unwanted = ("pipeprep.tables", "pipeprep.packing", "pipeprep.imaging.registry")
    assert peak == "1" and [name for name in loaded if name.startswith(unwanted)] == []
