"""Which library decodes a PNG depends on what other threads do, so nothing else may depend on it."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

import pipeprep
from pipeprep.imaging.decoders import png
from tests.helpers import pixels_of

kornia_rs = pytest.importorskip("kornia_rs")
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


def outcome(data, **options):
    try:
        return pixels_of(data, **options).tolist()
    except pipeprep.PipeprepError as error:
        return str(error)


def alone_and_crowded(monkeypatch, data, **options):
    alone = outcome(data, **options)
    with monkeypatch.context() as patch:
        patch.setattr(png, "_decoding_threads", {-1, -2, -3})
        return alone, outcome(data, **options)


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
    alone, crowded = alone_and_crowded(monkeypatch, file_of(*shape, depth), **options)
    assert isinstance(alone, list) and alone == crowded and kornia_calls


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
    assert isinstance(outcome(file_of(9, 7, 3, **changes)), list) == is_usable
    assert not kornia_calls


def test_a_store_does_not_depend_on_the_threads():
    Path("in").mkdir()
    for number in range(48):
        Path(f"in/{number}.png").write_bytes(file_of(300 + number, 300, (1, 3, 4)[number % 3]))
    for jobs in (1, 8):
        Path(str(jobs)).mkdir()
        pipeprep.pack("in", f"{jobs}/s.npy", size=64, jobs=jobs)
    assert Path("1/s.npy").read_bytes() == Path("8/s.npy").read_bytes()
