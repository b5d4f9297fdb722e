"""A store that is made from another follows it, though the original files have not changed."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pipeprep
from pipeprep.packing.output.draft import DraftWriter
from tests.drawing import put
from tests.helpers import bytes_of, packed


def by_setting(image, mask=None):
    """Changes the second image, or its mask, by values that no recipe records."""
    if image[0, 0, 0] == 1:
        image = np.full_like(image, int(os.environ["LEVEL"]))
        mask = None if mask is None else np.full_like(mask, int(os.environ["CLASS"]))
    return image if mask is None else (image, mask)


@pytest.fixture
def build_source(monkeypatch):
    for number in range(3):
        put(f"in/{number}.png", Image.new("RGB", (16, 16), (number,) * 3))
        put(f"masks/{number}.png", Image.new("L", (16, 16), number))

    def build(level, mask_class=1):
        monkeypatch.setenv("LEVEL", str(level))
        monkeypatch.setenv("CLASS", str(mask_class))
        pipeprep.pack("in", "big.h5", masks="masks", transform=by_setting, overwrite=True)

    return build


def values_in(path):
    with pipeprep.open(path) as store:
        return store[:][:, 0, 0, 0].tolist(), store.masks[:][:, 0, 0].tolist()


def changed_in(path, source):
    return [fault.name for fault in pipeprep.verify(path, source=source).stores[0].changes]


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(("level", "mask_class"), [(200, 1), (10, 3)])
def test_only_the_changed_row_is_reported_and_made_again(
    build_source, path, level, mask_class, overwrite
):
    options = {"size": 8, "encoding": "raw"}
    build_source(10)
    pipeprep.pack("big.h5", path, **options)
    build_source(level, mask_class)
    assert changed_in(path, "big.h5") == ["1"]
    (output,) = pipeprep.pack("big.h5", path, overwrite=overwrite, **options).outputs
    assert (output.status, output.decoded) == ("updated", 1)
    assert values_in(path) == ([0, level, 2], [0, mask_class, 2])
    assert changed_in(path, "big.h5") == changed_in(path, "in") == []
    pipeprep.pack("big.h5", f"fresh/{path}", **options)
    assert bytes_of(path) == bytes_of(f"fresh/{path}")
    assert pipeprep.pack("big.h5", path, **options).outputs[0].status == "up to date"


@pytest.mark.parametrize("size", [16, 8])
def test_unfinished_work_from_the_earlier_source_is_not_kept(build_source, size, monkeypatch):
    build_source(10)
    append = DraftWriter.append

    def interrupted(*arguments):
        append(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(DraftWriter, "append", interrupted)
        pipeprep.pack("big.h5", "small.h5", size=size)
    build_source(200)
    assert pipeprep.pack("big.h5", "small.h5", size=size).outputs[0].decoded == (size == 8)
    assert values_in("small.h5")[0] == [0, 200, 2]


def test_a_store_is_compared_with_any_store_on_its_way(build_source):
    build_source(10)
    pipeprep.pack("big.h5", "middle.h5", size=8)
    pipeprep.pack("middle.h5", "copy.npy")
    pipeprep.pack(pipeprep.open("copy.npy").subset([2, 1]), "small.h5", size=4)
    assert changed_in("small.h5", "big.h5") == changed_in("small.h5", "middle.h5") == []
    build_source(200)
    assert changed_in("small.h5", "big.h5") == changed_in("copy.npy", "big.h5") == ["1"]
    assert changed_in("small.h5", "middle.h5") == []


def test_an_output_with_no_record_is_kept_unless_the_source_may_differ(build_source, monkeypatch):
    build_source(10)
    packed("in", "plain.h5", masks="masks")
    with monkeypatch.context() as patch:
        patch.setattr("pipeprep.packing.repack.source.record_of", lambda *_: {})
        for name in ("big.h5", "plain.h5"):
            pipeprep.pack(name, Path("small", name), size=8)
    build_source(200)
    pipeprep.pack("big.h5", "small/big.h5", size=8)
    assert values_in("small/big.h5")[0] == [0, 200, 2]
    for overwrite, decoded in ((False, 0), (True, 3), (True, 0)):
        report = pipeprep.pack("plain.h5", "small/plain.h5", size=8, overwrite=overwrite)
        assert report.outputs[0].decoded == decoded
