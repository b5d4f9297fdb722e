import io
import shutil
import subprocess

import imagecodecs
import numpy as np
import pytest
import tifffile

import pipeprep
from tests.drawing import put
from tests.helpers import cli, packed, pixels_of
from tests.imaging.test_tiff_bands import GRAY, RGB, UNSPECIFIED
from tests.imaging.test_tiff_bands import tiff as flat_tiff

BANDS = np.random.default_rng(0).integers(0, 4096, (24, 32, 5), dtype=np.uint16)
PAGES = np.moveaxis(BANDS, -1, 0)


def tiff(values, **settings):
    tifffile.imwrite(buffer := io.BytesIO(), values, **{"photometric": "minisblack"} | settings)
    return buffer.getvalue()


LAYOUTS = {
    "interleaved": tiff(BANDS, planarconfig="contig"),
    "planar, big-endian": tiff(PAGES, planarconfig="separate", byteorder=">", compression="lzw"),
    "tiled": tiff(BANDS, planarconfig="contig", tile=(16, 16), compression="zstd"),
    "ImageJ": tiff(np.stack([PAGES, PAGES // 2]), imagej=True, metadata={"axes": "ZCYX"}),
    "OME": tiff(np.stack([PAGES, PAGES // 2], 1), ome=True, metadata={"axes": "CZYX"}),
    "an array as it is": tiff(BANDS),
    "unmarked pages": tiff(PAGES, metadata=None),
}


@pytest.mark.parametrize("data", LAYOUTS.values(), ids=LAYOUTS)
def test_bands_come_out_as_they_are(data):
    assert np.array_equal(pixels_of(data, bands="all"), BANDS)
    assert np.array_equal(pixels_of(data, bands="4,2"), BANDS[..., [3, 1]])
    with pytest.raises(pipeprep.DataError, match="5 bands, so no band 6"):
        pixels_of(data, bands=[1, 6])
    for length in (len(data) // 2, len(data) - 400):
        with pytest.raises(pipeprep.DataError, match=r"ends early|damaged"):
            pixels_of(data[:length], bands="all")


@pytest.mark.parametrize("planar", [False, True])
def test_three_bands_are_rgb_and_a_fourth_is_not_alpha(planar):
    assert (pixels_of(flat_tiff((40, 90, 30), GRAY, [0, 0], planar)) == (40, 90, 30)).all()
    for extra in ([UNSPECIFIED], []):
        data = flat_tiff((40, 90, 30, 1), RGB, extra, planar)
        with pytest.raises(pipeprep.DataError, match="bands="):
            pixels_of(data)
        assert (pixels_of(data, bands="1,2,3") == (40, 90, 30)).all()
        assert (pixels_of(data, bands="all", size=3) == (40, 90, 30, 1)).all()


def test_a_row_of_an_array_of_bands_is_not_taken_for_the_image():
    for options in ({}, {"window": "minmax"}):
        with pytest.raises(pipeprep.DataError, match=r'5 bands.*bands="all"'):
            pixels_of(tiff(BANDS), **options)


@pytest.mark.parametrize("end", [np.finfo("f4").min, np.finfo("f4").max])
def test_no_data_is_found_where_its_tag_is_rounded(end):
    data = tiff(np.array([[end, 10, 12, 20]], "f4"), extratags=[(42113, "s", 0, f"{end:g}")])
    assert pixels_of(data, window="minmax", mode="gray").ravel().tolist() == [0, 0, 51, 255]


def test_all_bands_means_as_many_in_every_file():
    put("in/a.tif", tiff(PAGES[:4], planarconfig="separate"))
    put("in/b.tif", LAYOUTS["interleaved"])
    with pytest.raises(pipeprep.DataError, match=r"b\.tif .*5 bands"):
        packed("in", bands="all")


@pytest.mark.parametrize("dtype", ["int16", "int32", "float32", "float64"])
def test_signed_and_floating_values_need_a_window(dtype):
    values = np.linspace(-500, 1500, 48).reshape(6, 8).astype(dtype)
    with pytest.raises(pipeprep.DataError, match="window="):
        pixels_of(tiff(values))
    shown = pixels_of(tiff(values), window="0:1000")[..., 0]
    np.testing.assert_allclose(shown, (values / 1000 + 0.5).clip(0, 1) * 255, atol=0.501)
    expected = (values + 500) / 2000
    values[2], expected[2] = -9999, 0
    if dtype.startswith("float"):
        values[3], expected[3] = np.nan, 0
    marked = tiff(values, extratags=[(42113, "s", 0, "-9999")])
    shown = pixels_of(marked, window="minmax", dtype="float32", mode="gray")
    np.testing.assert_allclose(shown[..., 0], expected, atol=1e-5)


def test_the_window_that_a_stop_names_works():
    for data, options in [
        (imagecodecs.png_encode(BANDS[..., :3].copy()), {}),
        (LAYOUTS["interleaved"], {"bands": "1,2,3"}),
    ]:
        with pytest.raises(pipeprep.DataError, match='window="2048:4096"'):
            pixels_of(data, dtype="uint8", **options)
        shown = pixels_of(data, window="2048:4096", **options)
        np.testing.assert_allclose(shown, BANDS[..., :3] / 4096 * 255, atol=0.501)


def test_each_file_of_channels_has_its_window():
    for name, plane in zip("ab", PAGES, strict=False):
        put(f"in/cell_{name}.png", imagecodecs.png_encode(plane.copy()))
    store = packed("in", channels="a,b", window=["2048:4096", "500:1000"])
    expected = (BANDS[..., :2] / (4096, 1000)).clip(0, 1) * 255
    np.testing.assert_allclose(store[0], expected, atol=0.501)


@pytest.mark.parametrize(
    "options",
    [
        {"bands": "4,3,2,1"},
        {"bands": "2,1", "window": ["minmax", "1000:2000"]},
        {"bands": "3", "window": "1000:2000"},
        {"bands": "2", "dtype": "uint16", "window": "minmax"},
    ],
    ids=str,
)
def test_every_route_reads_the_originals_once(options):
    put("in/a.tif", LAYOUTS["interleaved"])
    pipeprep.pack("in", "direct_{size}.h5", size=[16, 8], quiet=True, **options)
    direct = packed("in", "direct.h5", size=16, **options)
    pipeprep.resize("in", "small", size=16, quiet=True, **options)
    pipeprep.resize("in", "alike", like="direct.h5", quiet=True)
    chained = packed("small", "chained.h5")
    for image in (
        pipeprep.open("direct_16.h5")[0],
        chained[0],
        packed("small", "again.tfrec", **options)[0],
        packed("in", "like.h5", like="direct.h5")[0],
        packed("in", "like_chain.h5", like="chained.h5", **options)[0],
        packed("alike", "like_small.h5", like="direct.h5")[0],
        packed("direct.h5", "copy.npy")[0],
        packed("direct_16.h5", "like_rows.h5", like="direct.h5")[0],
        direct.prepare("in/a.tif"),
        chained.prepare("in/a.tif"),
    ):
        assert image.dtype == direct.dtype and np.array_equal(image, direct[0])
    smaller = packed("direct.h5", "smaller.h5", size=8)
    assert np.array_equal(smaller.prepare("in/a.tif"), smaller[0])
    put("in/b.tif", LAYOUTS["tiled"])
    (output,) = pipeprep.pack("in", "direct.h5", size=16, quiet=True, **options).outputs
    assert output.decoded == 1
    assert cli("info", "direct.h5", "--preview", "sheet.png").returncode == 0
    with pytest.raises(pipeprep.UsageError, match="original files"):
        packed("small", "other.h5", bands="5")
    with pytest.raises(pipeprep.PipeprepError, match=r"window"):
        packed("in", "direct.h5", size=16, **options | {"window": "7:7"})


def test_a_resized_folder_takes_a_window_only_while_it_has_the_numbers():
    put("in/a.png", imagecodecs.png_encode(PAGES[0].copy()))
    pipeprep.resize("in", "kept", size=(24, 32), quiet=True)
    pipeprep.resize("in", "shown", size=(24, 32), window="minmax", quiet=True)
    expected = packed("in", "direct.h5", window="900:500")[0]
    assert np.array_equal(packed("kept", window="900:500")[0], expected)
    for options in ({"window": "900:500"}, {"like": "direct.h5"}):
        with pytest.raises(pipeprep.UsageError, match="window"):
            packed("shown", "other.h5", **options)


@pytest.mark.parametrize(
    "options",
    [
        {"window": "40"},
        {"window": "40:0"},
        {"window": "nan:1"},
        {"bands": "0"},
        {"bands": "1,2", "mode": "rgb"},
        {"bands": "all", "window": ["minmax", "1:2"]},
    ],
    ids=str,
)
def test_options_that_make_no_sense(options):
    with pytest.raises(pipeprep.UsageError, match=r"window=|bands="):
        pixels_of(LAYOUTS["interleaved"], **options)


@pytest.mark.skipif(not shutil.which("gdal_translate"), reason="needs GDAL")
def test_real_files_agree_with_gdal(real):
    def as_gdal_reads(name, shape):
        options = ["-q", "-of", "ENVI", "-ot", "UInt16", "-co", "INTERLEAVE=BSQ"]
        subprocess.run(["gdal_translate", *options, name, "plain.raw"], check=True)
        return np.moveaxis(np.fromfile("plain.raw", "u2").reshape(-1, *shape[:2]), 0, -1)

    store = packed(real / "formats" / "eurosat", bands="all")
    for name, image in zip(store.ids, store[:], strict=True):
        assert np.array_equal(
            image, as_gdal_reads(real / f"formats/eurosat/{name}.tif", image.shape)
        )
    for file in real.glob("formats/tiff_channels/*"):
        image = pixels_of(file.read_bytes(), bands="all")
        pages = [f"GTIFF_DIR:{page + 1}:{file}" for page in range(image.shape[2])]
        assert np.array_equal(image, np.dstack([as_gdal_reads(one, image.shape) for one in pages]))


@pytest.mark.parametrize("settings", [{}, {"bigtiff": True}, {"byteorder": ">"}], ids=str)
def test_a_cut_through_the_description_alone_is_noticed(settings):
    data = tiff(PAGES, ome=True, metadata={"axes": "CYX"}, **settings)
    assert b"</OME>" in data[-30:]
    with pytest.raises(pipeprep.DataError, match="ends early"):
        pixels_of(data[:-30], bands="all")
