"""Tiled TIFFs that are read a window at a time. Lower limits let small files stand for them."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

import pipeprep
from pipeprep.model import limits
from pipeprep.packing.inputs import large_files
from pipeprep.packing.render import slides
from tests.drawing import noise, photo, put
from tests.helpers import damage_row, flip, packed, python

RGB = np.asarray(noise(150, 100))
TILES = {"tile": 40, "overlap": 8}


def lower_limits(monkeypatch):
    """Only by windows can a file be read now."""
    monkeypatch.setattr(limits, "SLIDE_PIXELS", 0)
    monkeypatch.setattr(limits, "IMAGE_PIXELS", 6000)
    monkeypatch.setattr(slides, "_WINDOW_PIXELS", 3000)


def slide(path, values, **settings):
    Path(path).parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, values, **{"tile": (32, 48), "compression": "zlib"} | settings)


LAB = ImageCms.ImageCmsProfile(ImageCms.createProfile("LAB")).tobytes()
KINDS = {
    "rgb": (RGB, {}, {}),
    "jpeg": (np.asarray(photo(150, 100)), {"compression": "jpeg"}, {}),
    "planar": (np.moveaxis(RGB, 2, 0), {"photometric": "rgb", "planarconfig": "separate"}, {}),
    "big-endian 16 bits": (RGB * np.uint16(250), {"byteorder": ">", "bigtiff": True}, {}),
    "white is zero": (RGB[..., 0], {"photometric": "miniswhite"}, {}),
    "palette": (RGB[..., 0], {"colormap": np.asarray(noise(256, 3))[..., 0] * np.uint16(257)}, {}),
    "alpha": (np.dstack([RGB, RGB[..., 0] // 128 * 255]), {"extrasamples": ["unassalpha"]}, {}),
    "unusable profile": (RGB, {"iccprofile": LAB}, {}),
    "no data": (
        RGB[..., 0].astype(np.float32),
        {"extratags": [(42113, "s", 0, "200", False)]},
        {"window": "128:256"},
    ),
    "channel pages": (
        np.moveaxis(RGB, 2, 0),
        {"ome": True, "photometric": "minisblack", "metadata": {"axes": "CYX"}},
        {"bands": "all"},
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_windows_show_what_the_whole_file_does(kind, monkeypatch):
    values, settings, options = KINDS[kind]
    slide("in/a.tif", values, **settings)
    whole = pipeprep.pack("in", "whole.h5", quiet=True, **options).outputs[0]
    lower_limits(monkeypatch)
    done = pipeprep.pack("in", "s.h5", quiet=True, **options, **TILES).outputs[0]
    store = pipeprep.open("s.h5")
    assert np.array_equal(next(store.stitch(store))[1], pipeprep.open("whole.h5")[0])
    assert done.conversions.keys() == whole.conversions.keys()


def test_a_pyramid_past_the_limit_on_files_with_a_mask_like_it(monkeypatch):
    lower_limits(monkeypatch)
    monkeypatch.setattr(limits, "IMAGE_FILE_BYTES", 100)
    monkeypatch.setattr(large_files, "_LARGE_BYTES", 100)
    Path("in").mkdir()
    with tifffile.TiffWriter("in/a.svs") as file:
        file.write(RGB, tile=(16, 16), metadata=None)
        file.write(RGB[::2, ::2], tile=(16, 16), subfiletype=1, metadata=None)
    slide("masks/a.tif", RGB[..., 1] // 64)
    options = {"masks": "masks", "quiet": True, **TILES}
    store = packed("in", **options)
    assert np.array_equal(next(store.stitch(store))[1], RGB)
    assert np.array_equal(next(store.stitch(store.masks))[1], RGB[..., 1] // 64)
    assert pipeprep.verify("s.h5", source="in", quiet=True).ok
    damage_row("s.h5", 7)
    assert pipeprep.pack("in", "s.h5", **options).outputs[0].decoded == 1
    flip("in/a.svs", 2000)
    assert not pipeprep.verify("s.h5", source="in", quiet=True).ok


def test_run_lengths_on_a_slide_in_an_archive(monkeypatch):
    lower_limits(monkeypatch)
    slide("in/a.tif", RGB)
    put("t.csv", f"id,runs\na,{pipeprep.to_rle(RGB[..., 0] > 99, 'columns')}\n")
    source = shutil.make_archive("data", "zip", "in")
    store = packed(source, labels="t.csv", rle="runs", rle_order="columns", **TILES)
    assert np.array_equal(next(store.stitch(store.masks))[1], RGB[..., 0] > 99)


@pytest.mark.parametrize("cause", ["ends early", "cannot be read"])
def test_one_bad_tile_fails_its_slide(monkeypatch, cause):
    lower_limits(monkeypatch)
    slide("in/a.tif", RGB)
    put("in/b.png", Image.fromarray(RGB[:40, :40]))
    data = Path("in/a.tif").read_bytes()
    put("in/a.tif", data[:-100] + (b"" if cause == "ends early" else bytes(100)))
    with pytest.raises(pipeprep.DataError, match=f"(?s)1 of 2 images.*a.tif .*{cause}"):
        packed("in", **TILES)
    assert packed("in", skip_bad=True, **TILES).ids.tolist() == ["b@0"]


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_slide_past_the_limit_on_pixels_takes_little_memory():
    side, tile = 24_576, np.asarray(photo(512, 512))
    Path("in").mkdir()
    tiles = (tile if n % 7 == 0 else None for n in range((side // 512) ** 2))
    tifffile.imwrite("in/a.tif", tiles, shape=(side, side, 3), dtype="u1", tile=(512, 512))
    peak = python(
        "import pipeprep\n"
        "pipeprep.pack('in', 's.h5', tile=512, crop='content', size=64, jobs=2, quiet=True)\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    assert len(pipeprep.open("s.h5")) == 330 and int(peak) < 600_000


def pyramid(path, *levels):
    Path(path).parent.mkdir(exist_ok=True)
    with tifffile.TiffWriter(path) as file:
        file.write(levels[0], tile=(16, 16), subifds=len(levels) - 1, metadata=None)
        for level in levels[1:]:
            file.write(level, tile=(16, 16), subfiletype=1, metadata=None)


@pytest.mark.parametrize("options", [{"tile": 64}, {"crop": "content", "fit": "stretch"}])
def test_each_size_comes_from_the_smallest_level_that_covers_it(monkeypatch, options):
    monkeypatch.setattr(limits, "SLIDE_PIXELS", 0)
    monkeypatch.setattr("pipeprep.imaging.source._SIDE_TO_FIND_CONTENT", 16)
    shades = {(131, 130): 50, (65, 65): 100, (32, 32): 150}  # The smaller sizes are rounded down.
    pyramid("in/a.tif", *(np.full(size, shade, np.uint8) for size, shade in shades.items()))
    sizes = [64, 32, 8] if "tile" in options else [130, 65, 16]
    pipeprep.pack("in", "s{size}.h5", size=sizes, quiet=True, **options)
    for size, shade in zip(sizes, shades.values(), strict=True):
        rows = pipeprep.open(f"s{size}.h5")[:]
        assert np.unique(rows).tolist() == [shade]
        assert np.array_equal(pipeprep.prepare(["in/a.tif"], like=f"s{size}.h5"), rows)
    assert np.unique(packed("in", size=8, exact=True, **options)[:]).tolist() == [50]


def test_a_smaller_level_shows_the_same_places(monkeypatch):
    lower_limits(monkeypatch)
    image = photo(150, 100)
    pyramid("in/a.tif", np.asarray(image), np.asarray(image.reduce(2)))
    store = packed("in", tile=40, overlap=6, size=20)
    for row, region in zip(store, store.regions.tolist(), strict=True):
        assert np.array_equal(row, image.crop(region).reduce(2))


def test_sixteen_bits_are_judged_by_the_whole_slide(monkeypatch):
    lower_limits(monkeypatch)
    dark = RGB[..., 0].astype(np.uint16)
    slide("in/a.tif", dark)
    with pytest.raises(pipeprep.DataError, match="nearly black"):
        packed("in", dtype="uint8", **TILES)
    slide("in/a.tif", np.vstack([dark, dark[:20] * 250]))
    slide("masks/a.tif", np.full((120, 150), 300, np.uint16))
    store = packed("in", dtype="uint8", masks="masks", tile=40, crop="content")
    assert store.regions[:, 1].tolist() == [80] * 4
    assert np.unique(store.masks[:]).tolist() == [300]
