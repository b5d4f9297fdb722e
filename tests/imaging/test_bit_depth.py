from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image

import pipeprep
from tests.drawing import put
from tests.helpers import packed, pixels_of, python

ENCODERS = {
    "png": imagecodecs.png_encode,
    "tif": imagecodecs.tiff_encode,
    "lzw.tif": lambda values: imagecodecs.tiff_encode(values, compression="lzw"),
}


def values_of(bits, depth):
    values = np.random.default_rng(bits).integers(0, 2**bits, (20, 24, depth), dtype=np.uint16)
    if depth in (2, 4):
        values[..., -1] = 65535
    return values.squeeze()


@pytest.mark.parametrize("hidden", ["", "sys.modules['imagecodecs'] = None"])
def test_only_values_that_8_bits_would_crush_are_refused(hidden):
    for suffix, encode in ENCODERS.items():
        for depth in (1, 2, 3, 4) if suffix == "png" else (1, 3):
            for bits in (1, 8, 10, 12, 14):
                put(f"in/faint_{bits}_{depth}.{suffix}", encode(values_of(bits, depth)))
            marked = values_of(12, depth)
            marked[0, 0] = 65535
            put(f"in/faint_marked_{depth}.{suffix}", encode(marked))
            sound = {
                "full": values_of(16, depth),
                "black": values_of(0, depth),
                "flat": np.full_like(marked, 3000),
                "mask": values_of(1, depth) * np.uint16(65535),
                "widened": values_of(4, depth) * np.uint16(257),
            }
            for name, values in sound.items():
                put(f"in/{name}_{depth}.{suffix}", encode(values))
    lines = python(
        f"import sys; {hidden}\nimport pipeprep\n"
        "try: pipeprep.pack('in', 's.h5', size=8, dtype='uint8', quiet=True)\n"
        "except pipeprep.DataError as e: [print(f.name, f.cause) for f in e.faults]"
    ).splitlines()
    assert {Path(line.split()[0]) for line in lines} == set(Path("in").glob("faint*"))
    assert all('dtype="uint16"' in line for line in lines)


def test_every_way_to_8_bits_stops_and_the_way_out_keeps_the_values():
    values = values_of(12, 1)
    put("deep/a_dapi.png", imagecodecs.png_encode(values))
    put("mixed/a.png", imagecodecs.png_encode(values))
    put("mixed/b.png", Image.new("L", (24, 20), 7))
    put("plain/b.png", Image.new("L", (24, 20), 7))
    plain = packed("plain", "plain.h5")
    pipeprep.resize("deep", "small", size=16)
    for attempt in (
        lambda: packed("mixed"),
        lambda: packed("deep", encoding="jpeg"),
        lambda: packed("deep", like="plain.h5"),
        lambda: packed("deep", channels="dapi", dtype="uint8"),
        lambda: packed("small", dtype="uint8"),
        lambda: pipeprep.resize("mixed", "out", size=8),
        lambda: plain.prepare("deep/a_dapi.png"),
    ):
        with pytest.raises(pipeprep.DataError, match=r"reach only [34],\d+ .*dtype\W+uint16"):
            attempt()
    kept = packed("mixed", "kept.h5", dtype="uint16")
    assert np.array_equal(kept[0][..., 0], values) and (kept[1] == 7 * 257).all()


def test_a_dark_image_whose_range_is_declared_is_narrowed():
    dark = np.linspace(0, 0.1, 64, dtype=np.float32).reshape(8, 8)
    narrowed = pixels_of(imagecodecs.tiff_encode(dark), dtype="uint8")
    np.testing.assert_allclose(narrowed[..., 0], dark * 255, atol=0.51)
