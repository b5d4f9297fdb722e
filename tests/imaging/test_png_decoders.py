"""Which library decodes a PNG depends on the thread and the job's length. Nothing else may."""

import struct
import zlib
from pathlib import Path

import kornia_rs
import numpy as np
import pytest
from PIL import Image

import pipeprep
from pipeprep.imaging.decoders import png
from pipeprep.imaging.functions import isolation
from tests.helpers import packed, put

COLOR_TYPES = {1: 0, 3: 2, 4: 6}


def chunk(name, content):
    return struct.pack(">I", len(content)) + name + content + zlib.crc32(name + content).to_bytes(4)


def random_lines(width, height, depth):
    """Any bytes are a valid line after a filter's number."""
    lines = np.random.default_rng(0).integers(0, 256, (height, 1 + width * depth), np.uint8)
    lines[:, 0] = np.arange(4, 4 + height) % 5
    return lines.tobytes()


def file_of(width, height, depth, lines=None, methods=bytes(3), extra=b""):
    header = struct.pack(">IIBB", width, height, 8, COLOR_TYPES[depth]) + methods
    pixels = chunk(b"IDAT", zlib.compress(lines or random_lines(width, height, depth)))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + extra + pixels + chunk(b"IEND", b"")


@pytest.fixture(autouse=True)
def kornia_calls(monkeypatch):
    calls, decode = [], kornia_rs.io.decode_image_png_u8

    def counted(*arguments):
        calls.append(arguments)
        return decode(*arguments)

    monkeypatch.setattr(png, "HAS_IMAGECODECS", False)
    monkeypatch.setattr(kornia_rs.io, "decode_image_png_u8", counted)
    return calls


@pytest.mark.parametrize("depth", COLOR_TYPES)
@pytest.mark.parametrize("shape", [(1, 1), (131, 77), (40, 203)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"size": 32},
        {"size": 96, "fit": "pad", "filter": "lanczos"},
        {"size": 24, "exact": True},
        {"size": 24, "mode": "gray"},
        {"size": 24, "mode": "rgba"},
        {"size": 24, "dtype": "float32", "filter": "bilinear"},
        {"size": 24, "bands": "1"},
    ],
)
def test_the_pixels_are_the_same(monkeypatch, kornia_calls, depth, shape, options):
    path = put("in/a.png", file_of(*shape, depth))
    store = packed("in", **options)
    assert not kornia_calls
    assert np.array_equal(store.prepare(path), store[0]) and kornia_calls


LINES = random_lines(9, 7, 3)
IRREGULAR = {
    "unknown filter": ({"lines": LINES[:28] + b"\5" + LINES[29:]}, False),
    "too few lines": ({"lines": LINES[:-1]}, False),
    "unknown filter method": ({"methods": b"\0\1\0"}, False),
    "too many lines": ({"lines": LINES + LINES[:28]}, True),
    "odd palette": ({"extra": chunk(b"PLTE", bytes(4))}, True),
    "colour key": ({"extra": chunk(b"tRNS", bytes(6))}, True),
}


@pytest.mark.parametrize("name", IRREGULAR)
def test_irregular_files_are_left_to_pillow(kornia_calls, name):
    changes, is_usable = IRREGULAR[name]
    put("in/a.png", file_of(9, 7, 3))
    store, path = packed("in"), put("odd.png", file_of(9, 7, 3, **changes))
    if is_usable:
        assert np.array_equal(store.prepare(path), store[0])
    else:
        with pytest.raises(pipeprep.PipeprepError, match=r"damaged|ends early|not supported"):
            store.prepare(path)
    assert not kornia_calls


def halved(image):
    return image // 2


@pytest.mark.parametrize(
    "options",
    [
        {"size": [48, 64]},
        {"size": 64, "transform": halved, "folds": 2},
        {"size": 64, "masks": "masks"},
        {"size": 64, "fit": "shorter", "mode": "rgba", "encoding": "png"},
    ],
)
def test_a_long_job_decodes_in_child_processes_to_the_same_store(monkeypatch, options):
    for number in range(9):
        put(f"in/{number}.png", file_of(400 + number, 300, (1, 3, 4)[number % 3]))
        put(f"masks/{number}.png", Image.fromarray(np.eye(300, 400 + number, dtype=np.uint8)))
    whole = file_of(400, 300, 3)
    put("in/cut.png", whole[:-500])
    put("in/flipped.png", whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:])
    for name in ("cut", "flipped"):
        put(f"masks/{name}.png", Image.new("L", (400, 300)))
    opened, start = [], isolation.Isolated.__init__

    def counted(*arguments, **keywords):
        opened.append(True)
        start(*arguments, **keywords)

    monkeypatch.setattr(isolation.Isolated, "__init__", counted)
    pipeprep.pack("in", "short/{size}.h5", skip_bad=True, **options)
    assert not opened
    monkeypatch.setattr("pipeprep.packing.plan.planning._LONG_JOB_BYTES", 0)
    pipeprep.pack("in", "long/{size}.h5", skip_bad=True, **options)
    assert len(opened) == 11 and len(pipeprep.open("long/64.h5")) == 9
    assert Path("long/64.h5").read_bytes() == Path("short/64.h5").read_bytes()
