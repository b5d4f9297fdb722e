"""A store's bytes depend neither on the thread that made a row, nor on where a run was stopped."""

import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pipeprep
from pipeprep.system import disk
from tests.drawing import noise, put
from tests.helpers import bytes_of, packed


@pytest.fixture
def stopped_before_publishing(monkeypatch):
    """Runs a pack that is interrupted when only the last rename of one store is left to do."""

    def run(name, *arguments, **options):
        publish = disk.publish

        def interrupted(draft, path):
            if path.name == name:
                raise KeyboardInterrupt
            publish(draft, path)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(disk, "publish", interrupted)
            pipeprep.pack(*arguments, **options)

    return run


def draw_classes(numbers):
    for number in numbers:
        put(f"in/{'ab'[number % 2]}/{number}.png", noise(16, 16, number))


@pytest.mark.parametrize("stem", ["train", "train_256", "256", "v1-2.5", "train_", "m²"])
def test_shards_that_have_their_names_are_resumed(stem, stopped_before_publishing):
    draw_classes(range(6))
    name = f"{stem}.tfrec"
    stopped_before_publishing(name, "in", name, shards=3)
    assert pipeprep.pack("in", name, shards=3).outputs[0].decoded == 0
    pipeprep.pack("in", f"unbroken/{name}", shards=3)
    assert bytes_of(name) == bytes_of(f"unbroken/{name}")


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("is_update", [False, True])
@pytest.mark.parametrize(("source", "suffix"), [("in", "tfrec"), ("a.h5", "h5")])
def test_a_stop_between_two_sizes(source, suffix, is_update, seed, stopped_before_publishing):
    options = {"size": [8, 16], "folds": 3, "seed": seed, "skip_bad": True}
    options |= {"shards": 6} if suffix == "tfrec" else {}
    for name in ("a/0", "a/100", "b/101"):
        put(f"in/{name}.png", b"")
    put("in/b/copy.png", noise(16, 16, 1))
    for numbers in (range(1, 20), range(20, 30)):
        draw_classes(numbers)
        pipeprep.pack("in", "a.h5", skip_bad=True)
        if is_update and not os.path.exists("unbroken"):
            pipeprep.pack(source, f"unbroken/{{size}}.{suffix}", **options)
            shutil.copytree("unbroken", "resumed")
    pipeprep.pack(source, f"unbroken/{{size}}.{suffix}", **options)
    stopped_before_publishing(f"16.{suffix}", source, f"resumed/{{size}}.{suffix}", **options)
    assert Path(f"resumed/8.{suffix}").exists()
    pipeprep.pack(source, f"resumed/{{size}}.{suffix}", **options)
    assert bytes_of("resumed") == bytes_of("unbroken")


def test_a_png_is_the_same_wherever_its_threads_stack_lies():
    masks = np.random.default_rng(0).integers(0, 200, (300, 2, 2), np.uint8)
    masks = masks.repeat(4, axis=1).repeat(4, axis=2)
    for number, mask in enumerate(masks):
        put(f"in/{number:03}.png", noise(8, 8, number))
        put(f"masks/{number:03}.png", Image.fromarray(mask))
    first = packed("in", masks="masks", encoding="png")
    np.testing.assert_array_equal(first.masks[:], masks)
    try:
        for run in range(12):
            threading.stack_size((16 + 3 * run) << 16)
            pipeprep.pack("in", f"{run}.h5", masks="masks", encoding="png", jobs=8)
            assert bytes_of(f"{run}.h5") == bytes_of("s.h5")
    finally:
        threading.stack_size(0)
