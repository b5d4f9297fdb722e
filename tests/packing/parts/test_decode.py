"""Tiles and boxes of files whose size only a --decode function knows."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pipeprep
from tests.drawing import noise, put
from tests.helpers import packed

FILES = 50
TILES = {"tile": 32, "overlap": 8, "encoding": "raw"}
FEW = 20  # calls besides: to learn the depth and the sizes, and to check rows that are reused


def counting(log, step=1):
    """A function that may run in another process, and so notes its calls in a file."""

    def decode(data):
        with open(log, "a") as file:
            file.write(".")
        is_array = data.startswith(b"own")
        image = np.load(io.BytesIO(data[3:])) if is_array else Image.open(io.BytesIO(data))
        return np.asarray(image)[::step, ::step]

    return decode


@pytest.fixture
def log(tmp_path):
    return str(tmp_path / "calls")


def calls(log):
    """How many since the last look."""
    found = len(Path(log).read_text())
    Path(log).write_text("")
    return found


def draw(sizes, suffix, step=1):
    """The files in `in/`, and what the function makes of them in `plain/`."""
    for number, size in enumerate(sizes):
        image, own = noise(*size, number), io.BytesIO()
        np.save(own, np.asarray(image))
        put(f"in/{number:02}{suffix}", image if suffix == ".png" else b"own" + own.getvalue())
        put(f"plain/{number:02}.png", Image.fromarray(np.asarray(image)[::step, ::step]))


def assert_alike(path, **options):
    store, plain = pipeprep.open(path), packed("plain", "plain.h5", overwrite=True, **options)
    store = store.select(plain.ids)
    assert len(pipeprep.open(path)) == len(plain)
    assert np.array_equal(store.regions, plain.regions) and np.array_equal(store[:], plain[:])
    assert np.array_equal(store.source_sizes, plain.source_sizes)
    assert pipeprep.verify(path, source="in", quiet=True).ok


VARIED = [(40 + number, 60) for number in range(FILES)]


@pytest.mark.parametrize(
    ("sizes", "suffix", "step"),
    [(VARIED, ".png", 1), ([(70, 50)] * FILES, ".own", 1), ([(140, 100)] * FILES, ".png", 2)],
)
def test_it_runs_once_a_file_if_the_size_is_the_headers_or_constant(log, sizes, suffix, step):
    draw(sizes, suffix, step)
    options = TILES | {"decode": counting(log, step), "quiet": True}
    pipeprep.pack("in", "s.h5", **options)
    assert FILES <= calls(log) < FILES + FEW
    assert pipeprep.pack("in", "s.h5", **options).outputs[0].status == "up to date"
    assert calls(log) < FEW
    assert_alike("s.h5", **TILES)


def test_sizes_that_follow_no_rule_are_measured(log):
    draw(VARIED, ".own")
    packed("in", decode=counting(log), **TILES)
    assert 2 * FILES <= calls(log) < 2 * FILES + FEW
    assert_alike("s.h5", **TILES)


@pytest.mark.parametrize("odd", [(120, 90), (70, 51), (20, 20)])
def test_only_a_file_of_another_size_is_done_again(log, path, odd):
    draw([odd if number == 3 else (70, 50) for number in range(FILES)], ".own")
    done = pipeprep.pack("in", path, decode=counting(log), **TILES, quiet=True).outputs[0]
    assert FILES <= calls(log) < FILES + FEW
    assert done.decoded == done.images and not done.skipped
    assert_alike(path, **TILES)


def test_a_forgotten_survey_does_not_let_a_wrong_guess_drop_rows(log, monkeypatch, tmp_path):
    draw([(120, 90) if number == 3 else (70, 50) for number in range(FILES)], ".own")
    options = TILES | {"decode": counting(log), "quiet": True}
    pipeprep.pack("in", "s.h5", **options)
    monkeypatch.setenv("PIPEPREP_CACHE", str(tmp_path / "other"))
    assert pipeprep.pack("in", "s.h5", **options).outputs[0].status == "up to date"
    assert_alike("s.h5", **TILES)


def test_with_blank_tiles_a_bad_file_folds_and_two_sizes(log):
    draw([(120, 90) if number == 3 else (70, 50) for number in range(FILES)], ".own")
    black = io.BytesIO()
    np.save(black, np.zeros((50, 70, 3), np.uint8))
    put("in/04.own", b"own" + black.getvalue())
    put("in/07.own", b"own and broken")
    for name in ("04", "07"):
        Path(f"plain/{name}.png").unlink()
    options = TILES | {"crop": "content", "folds": 2, "skip_bad": True}
    done = pipeprep.pack("in", "s{size}.h5", size=[16, 32], decode=counting(log), **options)
    for size, output in zip((16, 32), done.outputs, strict=True):
        causes = {fault.name[:2]: fault.cause for fault in output.skipped}
        assert causes.keys() == {"04", "07"} and "raised ValueError" in causes["07"]
        assert_alike(f"s{size}.h5", size=size, **options)


def test_boxes_given_as_fractions_follow_the_true_size(log):
    draw([(120, 90) if number == 3 else (70, 50) for number in range(FILES)], ".own")
    for number in range(FILES):
        put(f"labels/{number:02}.txt", "" if number == 8 else "0 0.5 0.5 0.4 0.4\n")
    options = {"boxes": "labels", "crop": "boxes", "size": 8}
    store = packed("in", decode=counting(log), **options)
    assert FILES <= calls(log) < FILES + FEW
    assert store.regions[3].tolist() == [36, 27, 84, 63]
    assert_alike("s.h5", **options)
