"""A function is known by what it does, in updates, resumed runs, --like and prepare."""

import io
import os
import shutil
import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageFilter

import pipeprep
from pipeprep.packing.output.draft import DraftWriter
from tests.conftest import ROOT
from tests.drawing import put
from tests.helpers import cli, packed

# No digest of code looks into this object.
hidden = SimpleNamespace()


@pytest.fixture(autouse=True)
def images():
    vars(hidden).update(gain=0.5, blur=ImageFilter.GaussianBlur(1), label=1)
    generator = np.random.default_rng(0)
    for number in range(12):
        put(f"in/{number}.png", Image.fromarray(generator.integers(0, 256, (16, 16, 3), np.uint8)))
        put(f"masks/{number}.png", Image.fromarray(np.eye(16, dtype=np.uint8)))


def status(path="s.h5", source="in", **options):
    command = pipeprep.pack if "." in str(path) else pipeprep.resize
    return command(source, path, quiet=True, **options).outputs[0].status


def assert_no_update(*arguments, **options):
    with pytest.raises(pipeprep.StoreError, match="another recipe"):
        status(*arguments, **options)


def assert_not_alike(**function):
    with pytest.raises(pipeprep.UsageError, match="not the code"):
        status("other.h5", like="s.h5", **function)
    with pytest.raises(pipeprep.UsageError, match="not the code"):
        pipeprep.open("s.h5").prepare("in/0.png", **function)


def dim(image):
    return (image * hidden.gain).astype(image.dtype)


def blur(image):
    return np.asarray(Image.fromarray(image).filter(hidden.blur))


def dim_at_one_size(image):
    return dim(image.reshape(16, 16, 3))


def read_dimmed(data):
    return dim(np.asarray(Image.open(io.BytesIO(data))))


def read_png_dimmed(data):
    return dim(np.asarray(Image.open(io.BytesIO(data), formats=["PNG"])))


@pytest.mark.parametrize(
    "options",
    [
        {"transform": dim},
        {"transform": dim, "dtype": "uint16"},
        {"transform": dim, "dtype": "float32", "mode": "gray"},
        {"transform": blur},
        {"decode": read_dimmed},
    ],
)
def test_a_changed_setting_is_noticed_everywhere(options):
    function = {role: options[role] for role in ("transform", "decode") if role in options}
    store = packed("in", **options)
    assert status(**options) == "up to date"
    assert np.array_equal(packed("in", "t.h5", like="s.h5", **function)[:], store[:])
    for gain, radius in [(0.55, 1.5), (1, 0)]:
        hidden.gain, hidden.blur = gain, ImageFilter.GaussianBlur(radius)
        assert_no_update(**options)
        assert_not_alike(**function)


@pytest.mark.parametrize(
    ("output", "encoding", "function"),
    [
        ("s.h5", "raw", {"transform": dim_at_one_size}),
        ("s.npy", "raw", {"decode": read_png_dimmed}),
        ("s.tfrec", "jpeg", {"transform": dim_at_one_size}),
        ("small", "webp", {"transform": dim_at_one_size}),
        ("small", "png", {"transform": dim_at_one_size}),
    ],
)
def test_rows_tell_what_the_probe_cannot(function, output, encoding):
    options = {"size": 16, "encoding": encoding, **function}
    status(output, **options)
    assert status(output, **options) == "up to date"
    hidden.gain = 0.6
    assert_no_update(output, **options)
    assert status(output, overwrite=True, **options) == "written"


def test_a_smaller_store_follows_a_source_rebuilt_with_a_changed_function(path):
    status("large.h5", transform=dim)
    before = packed("large.h5", path, size=4)[:].copy()
    hidden.gain = 0.25
    status("large.h5", transform=dim, overwrite=True)
    after = packed("large.h5", path, size=4)[:]
    assert np.array_equal(after, packed("large.h5", f"fresh{path.suffix}", size=4)[:])
    assert after.mean() < 0.75 * before.mean()


def test_rows_made_from_a_store_are_compared_too():
    status("plain.h5")
    status(source="plain.h5", transform=dim_at_one_size)
    assert status(source="plain.h5", transform=dim_at_one_size) == "up to date"
    hidden.gain = 0.6
    assert_no_update(source="plain.h5", transform=dim_at_one_size)


@pytest.mark.parametrize("function", [dim, dim_at_one_size])
@pytest.mark.parametrize("gain", [0.5, 0.25])
def test_a_draft_is_resumed_only_by_the_same_function(function, gain, path, monkeypatch):
    append = DraftWriter.append

    def interrupted(*arguments):
        append(*arguments)
        raise KeyboardInterrupt

    options = {"transform": function, "encoding": "raw", "jobs": 1}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(DraftWriter, "append", interrupted)
        status(path, **options)
    hidden.gain = gain
    (output,) = pipeprep.pack("in", path, **options).outputs
    assert (output.decoded < 12) == (gain == 0.5)
    assert np.array_equal(pipeprep.open(path)[:], dim(packed("in", "plain.h5")[:]))


def test_a_change_to_the_mask_alone_is_noticed():
    def relabel(image, mask=None):
        return image, None if mask is None else mask * hidden.label

    def relabel_at_one_size(image, mask):
        return relabel(image, mask.reshape(16, 16))

    for function in (relabel_at_one_size, relabel):
        hidden.label = 2
        status(masks="masks", transform=function, overwrite=True)
        assert status(masks="masks", transform=function) == "up to date"
        hidden.label = 3
        assert_no_update(masks="masks", transform=function)
    assert_not_alike(transform=relabel)


def test_only_an_update_minds_other_code_with_the_same_results():
    def run(output, code, *more):
        put("steps.py", code)
        return cli("pack", "in", output, "--transform", "steps:halve", *more)

    code = "def by(): return 2\ndef halve(image):\n    return image // by()\n"
    run("s.h5", code)
    commented = code.replace("    return", '    "Darker."\n    # Why not?\n    return') + "X = 1"
    assert "up to date" in run("s.h5", commented).stdout
    rewritten = code.replace("return 2", "return 1 + 1")
    assert "--overwrite" in run("s.h5", rewritten).stderr
    assert run("t.h5", rewritten, "--like", "s.h5").returncode == 0
    assert "up to date" in run("t.h5", rewritten, "--like", "s.h5").stdout
    store = pipeprep.open("s.h5")
    assert np.array_equal(store.prepare("in/0.png", transform=lambda x: x >> 1), store[0])


def test_where_the_probe_tells_nothing_the_code_and_its_numbers_decide():
    def scaled(image, gain):
        return image.reshape(16, 16, 3) // gain

    def blackened(image, corner):
        return image * 0 if image[0, 0, 0] == corner else image

    for function in (scaled, blackened):
        keyword = function.__code__.co_varnames[1]
        status(transform=partial(function, **{keyword: 2}), overwrite=True)
        store = pipeprep.open("s.h5")
        image = store.prepare("in/0.png", transform=partial(function, **{keyword: 2}))
        assert np.array_equal(image, store[0])
        assert_not_alike(transform=partial(function, **{keyword: 3}))


def test_rounding_is_no_change():
    status(transform=dim, dtype="float32")
    hidden.gain += 1e-6
    assert status(transform=dim, dtype="float32") == "up to date"


calls, tables = 0, {}


class Counting:
    def __init__(self):
        self.calls, self.lock = 0, threading.Lock()

    def __call__(self, image):
        global calls
        calls, self.calls = calls + 1, self.calls + 1
        return tables.setdefault(image.shape, np.arange(256, dtype=np.uint8)[::-1])[image]


def test_counters_caches_and_library_objects_are_no_change():
    status(transform=(function := Counting()))
    before = function.calls
    assert status(transform=function) == status(transform=Counting()) == "up to date"
    assert function.calls - before < 12


def test_a_function_that_draws_from_numpy_is_known_and_its_stream_is_left_alone():
    def noisy(image):
        return dim(image) + np.random.randint(0, 20, image.shape, np.uint8)

    np.random.seed(1)
    store = packed("in", transform=noisy, jobs=1)
    np.random.seed(1)
    assert np.array_equal(store[:], list(map(noisy, packed("in", "plain.h5")[:])))
    assert status(transform=noisy) == "up to date"
    hidden.gain = 0.52
    assert_no_update(transform=noisy)
    assert_not_alike(transform=noisy)


def test_a_function_with_a_generator_of_its_own_passes_for_itself():
    generator = np.random.default_rng(0)

    def sometimes_flipped(image):
        return image[::-1] if generator.random() < 0.3 else image

    def noisy(image):
        return dim(image) + generator.integers(0, 4, image.shape, np.uint8)

    for function in (*[sometimes_flipped] * 8, noisy):
        status(transform=function, jobs=1, overwrite=True)
        assert status(transform=function, jobs=1) == "up to date"
        assert status("t.h5", like="s.h5", transform=function, jobs=1, overwrite=True) == "written"
    hidden.gain = 0.9
    assert_no_update(transform=noisy, jobs=1)


def test_a_folder_and_a_store_with_their_own_records_of_one_function_go_together():
    status("small", size=16, encoding="png", transform=lambda image: image >> 1)
    store = packed("in", size=16, transform=dim)
    assert np.array_equal(packed("small", "t.h5", like="s.h5")[:], store[:])


@pytest.mark.parametrize("output", ["s.h5", "small"])
def test_outputs_with_a_hash_of_the_source_text_are_known_by_their_rows(output):
    shutil.copytree(ROOT / "tests/stores/version_2_functions", "old")
    os.chdir("old")
    functions = {"transform": dim, "decode": read_dimmed}
    assert status(output, size=8, **functions) == "up to date"
    put("in/new.png", Image.new("RGB", (16, 16), (200,) * 3))
    assert status(output, size=8, **functions) == "updated"
    assert (packed("in", "t.h5", like="s.h5", **functions)[-1] == 50).all()
    assert len(packed("small", "u.h5", like="s.h5")) >= 3
    assert_not_alike(transform=blur, decode=read_dimmed)
    hidden.gain = 0.6
    assert_no_update(output, size=8, **functions)
