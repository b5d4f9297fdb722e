"""Pixels that were never a file, and --window none."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image

from pipeprep import DataError, UsageError
from pipeprep.imaging.decoders.array import as_file
from tests.drawing import encoded, photo, put
from tests.helpers import packed, pixels_of


def test_an_array_and_a_pil_image_count_as_their_file_does():
    exif, plain = Image.Exif(), photo(32, 24)
    exif[0x0112] = 6
    clear = plain.convert("RGBA")
    clear.putalpha(photo(32, 24, 1).convert("L"))
    files = [encoded(one, "PNG") for one in (plain, plain.quantize(9), clear, plain.convert("1"))]
    files += [encoded(plain, "PNG", exif=exif), encoded(plain.convert("CMYK"), "TIFF")]
    for data in files:
        assert np.array_equal(pixels_of(as_file(Image.open(io.BytesIO(data)))), pixels_of(data))
    assert np.array_equal(pixels_of(as_file(np.asarray(plain))), plain)
    with pytest.raises(DataError, match="channels first"):
        as_file(np.zeros((3, 32, 32)))


def test_window_none_keeps_floats():
    values = np.random.default_rng(0).normal(0, 500, (3, 16, 16, 5)).astype(np.float32)
    values[0, 0, 0] = np.nan
    for number, one in enumerate(values):
        tifffile.imwrite(
            put(f"in/{number}.tif", b""), one, photometric="minisblack", planarconfig="contig"
        )
    options = {"window": "none", "dtype": "float32", "bands": "all"}
    assert np.array_equal(packed("in", **options)[:], values, equal_nan=True)
    assert np.array_equal(packed("in", "like.npy", like="s.h5")[:], values, equal_nan=True)
    halved = packed("in", "half.tfrec", size=8, filter="box", folds=2, **options)[:]
    means = values.reshape(3, 8, 2, 8, 2, 5).mean((2, 4))
    assert np.allclose(np.sort(halved, None), np.sort(means, None), atol=1e-3, equal_nan=True)
    assert np.allclose(packed("s.h5", "again.h5", size=8, filter="box")[1:], means[1:], atol=1e-3)
    gray = pixels_of(as_file(values[1, ..., 0]), window="none", dtype="float16", mode="gray")
    assert np.array_equal(gray, values[1, ..., :1].astype(np.float16))
    with pytest.raises(UsageError, match="float32"):
        packed("in", "whole.h5", **options | {"dtype": "uint8"})
    with pytest.raises(UsageError, match="png cannot hold 1 channel of float32"):
        packed("in", "one.h5", encoding="png", **options | {"bands": "1"})
    with pytest.raises(DataError, match="too large for float16"):
        pixels_of(as_file(values[1] * 1000), **options | {"dtype": "float16"})
    with pytest.raises(DataError, match="mixes no channels"):
        pixels_of(as_file(values[1, ..., :3]), window="none", dtype="float32", mode="gray")
