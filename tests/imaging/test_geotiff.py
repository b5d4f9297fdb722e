"""TIFFs as GIS tools write them."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile

import pipeprep
from tests.drawing import put
from tests.helpers import packed, pixels_of, python
from tests.imaging.test_bands_and_windows import tiff

COLORS = np.random.default_rng(0).integers(1, 255, (32, 48, 3), dtype=np.uint8)
INFRARED = COLORS[::-1, :, 0] // 2 + 30
ON_MAP = [(33550, "d", 3, (10.0, 10.0, 0.0))]


def sparse(values, **settings):
    """Only its top row of tiles is written."""
    tiles = [values[:16, left : left + 16] for left in (0, 16, 32)] + [None] * 3
    return tiff(iter(tiles), shape=values.shape, dtype=values.dtype, tile=(16, 16), **settings)


def top_of(values, fill=0):
    return np.concatenate([values[:16], np.full_like(values[16:], fill)])


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)], ids=["8 bits", "16 bits"])
def test_tiles_that_are_left_out_are_zero_or_no_data(compression, scale):
    values = COLORS * scale
    data = sparse(values, photometric="rgb", compression=compression)
    assert np.array_equal(pixels_of(data), top_of(values))
    assert np.array_equal(pixels_of(data, bands="3,1"), top_of(values)[..., [2, 0]])
    marked = sparse(values[..., 0], compression=compression, extratags=[(42113, "s", 0, "255")])
    assert np.array_equal(pixels_of(marked, mode="gray"), top_of(values[..., :1], 255))


@pytest.mark.parametrize("has_palette", [False, True])
def test_a_sparse_map_of_classes_as_image_and_as_mask(has_palette):
    classes = COLORS[..., 0] % 4
    palette = np.arange(768).reshape(256, 3) % 251 if has_palette else np.arange(768) // 3
    palette = palette.reshape(256, 3).astype("uint16")
    settings = {"photometric": "palette", "colormap": palette.T * 257} if has_palette else {}
    for folder in ("in", "masks"):
        put(f"{folder}/a.tif", sparse(classes, **settings))
    store = packed("in", masks="masks")
    assert np.array_equal(store[0], palette[top_of(classes)])
    assert np.array_equal(store.masks[0], top_of(classes))


def with_tags(data, **values):
    with tifffile.TiffFile(buffer := io.BytesIO(data)) as file:
        for name, value in values.items():
            file.pages.first.tags[name].overwrite(value)
    return buffer.getvalue()


def test_a_file_may_leave_everything_out_but_not_lose_the_place_of_its_pixels():
    data = tiff(COLORS, photometric="rgb")
    assert not pixels_of(with_tags(data, StripOffsets=0, StripByteCounts=0)).any()
    with pytest.raises(pipeprep.DataError, match="damaged"):
        pixels_of(with_tags(data, StripOffsets=0))


@pytest.mark.parametrize(
    "settings",
    [
        {"compression": "webp", "compressionargs": {"lossless": True}},
        *({"compression": name} for name in ("lerc", "zstd", "lzma", "png", "jpeg2000")),
        {"bigtiff": True, "byteorder": ">"},
    ],
    ids=str,
)
def test_codings_that_pillow_lacks(settings):
    for values in (COLORS, np.dstack([COLORS, np.full_like(INFRARED, 255)])):
        assert np.array_equal(pixels_of(tiff(values, photometric="rgb", **settings)), COLORS)
    turned = tiff(COLORS, photometric="rgb", extratags=[(274, "H", 1, 6)], **settings)
    assert np.array_equal(pixels_of(turned), np.rot90(COLORS, -1))


def test_without_the_extra_they_ask_for_it():
    put("lerc/a.tif", tiff(COLORS, photometric="rgb", compression="lerc"))
    put("sparse/a.tif", sparse(COLORS, photometric="rgb"))
    said = python(
        "import sys; sys.modules['tifffile'] = None; import pipeprep\n"
        "for name in ('lerc', 'sparse'):\n"
        "    try: pipeprep.pack(name, name + '.h5', size=8, skip_bad=True, quiet=True)\n"
        "    except pipeprep.UsageError as error: print(error)"
    )
    assert said.count("`tiff` extra") == 2


def with_fourth(band, **settings):
    values = np.dstack([COLORS * np.uint16(257) if band.itemsize == 2 else COLORS, band])
    return tiff(values, photometric="rgb", extrasamples=["unassalpha"], **settings)


def test_infrared_that_is_marked_as_alpha_stops():
    with_border = INFRARED.copy()
    with_border[:20], with_border[-1] = 0, 255
    for data in (
        with_fourth(INFRARED),
        with_fourth(with_border),
        with_fourth(with_border, extratags=ON_MAP),
        with_fourth(INFRARED * np.uint16(16), extratags=ON_MAP),
    ):
        for options in ({}, {"mode": "gray", "size": 8}, {"window": "minmax"}):
            with pytest.raises(pipeprep.DataError, match=r'fourth band.*bands="1,2,3"'):
                pixels_of(data, **options)
        assert np.array_equal(pixels_of(data, bands="1,2,3", dtype="uint8"), COLORS)
    both = np.dstack([COLORS, INFRARED])
    assert np.array_equal(pixels_of(with_fourth(INFRARED), mode="rgba"), both)
    with pytest.raises(pipeprep.DataError, match="bands="):
        pixels_of(with_fourth(INFRARED), decode=lambda data: tifffile.imread(io.BytesIO(data)))


def test_true_transparency_goes_on_white():
    outline = top_of(np.full_like(INFRARED, 255))
    outline[16] = 90
    fading = np.tile(np.arange(0, 192, 4, dtype="uint8"), (32, 1))
    watermark = (COLORS[..., 0] > 150) * np.uint8(128)
    for alpha, tags in [(outline, ON_MAP), (fading, []), (fading * 0 + 128, []), (watermark, [])]:
        expected = 255 - (255 - COLORS) * (alpha[..., None] / 255)
        np.testing.assert_allclose(pixels_of(with_fourth(alpha, extratags=tags)), expected, atol=1)


def test_a_decoder_may_give_the_alpha_of_a_png():
    data = imagecodecs.png_encode(np.dstack([COLORS, INFRARED]))
    found = pixels_of(data, "a.png", decode=lambda data: imagecodecs.png_decode(data))
    assert np.array_equal(found, pixels_of(data, "a.png"))


@pytest.mark.parametrize("decode", [None, lambda data: tifffile.imread(io.BytesIO(data))])
def test_sidecars_are_not_samples(decode):
    data = tiff(COLORS, photometric="rgb")
    for name in "a.tif a.tif.ovr a.tif.MSK a.tif.msk.ovr a.ovr b.msk c.tif.1".split():
        put(f"in/{name}", data)
    for name in ("a.tfw", "a.prj", "a.aux", "a.tif.aux.xml"):
        put(f"in/{name}", b"10.0\n")
    assert packed("in", decode=decode).ids.tolist() == ["a", "b", "c.tif.1"]


def test_overviews_are_neither_frames_nor_bands():
    with tifffile.TiffWriter(buffer := io.BytesIO()) as file:
        file.write(INFRARED, metadata=None)
        file.write(INFRARED > 0, photometric="mask", subfiletype=4, metadata=None)
        file.write(INFRARED[::2, ::2], subfiletype=1, metadata=None)
    put("in/a.tif", buffer.getvalue())
    for name, options in {"a.h5": {"mode": "gray"}, "b.h5": {"bands": "all"}}.items():
        assert not pipeprep.pack("in", name, quiet=True, **options).outputs[0].conversions
        assert np.array_equal(pipeprep.open(name)[0], INFRARED[..., None])


def test_too_many_bands_are_counted():
    data = tiff(np.zeros((8, 8, 70), "uint8"), planarconfig="contig")
    with pytest.raises(pipeprep.UsageError, match=r"^`bands=` .* 64 channels, not 70"):
        pixels_of(data, bands="all")
    assert pixels_of(data, bands="70,1").shape == (8, 8, 2)
