import io
import os

import numpy as np
import PIL
import pytest
from PIL import Image, ImageOps

import pipeprep
from tests.drawing import encoded, noise, photo, put
from tests.helpers import packed, pixels_of, psnr, python

FILTERS = ["bilinear", "bicubic", "lanczos", "nearest", "box"]


def by_pillow(image, fit, size, name="bicubic"):
    kernel = Image.Resampling[name.upper()]
    if fit == "stretch":
        return image.resize(size, kernel)
    return {"crop": ImageOps.fit, "pad": ImageOps.pad}[fit](image, size, kernel)


@pytest.mark.parametrize("name", FILTERS)
@pytest.mark.parametrize("fit", ["crop", "pad", "stretch"])
def test_exact_is_pillow_pixel_for_pixel(fit, name):
    for width, height in [(331, 247), (90, 301), (20, 15)]:
        data = encoded(noise(width, height))
        stored = pixels_of(data, size="40x56", fit=fit, filter=name, exact=name not in FILTERS[3:])
        assert np.array_equal(stored, by_pillow(Image.open(io.BytesIO(data)), fit, (56, 40), name))


@pytest.mark.parametrize("name", FILTERS[:3])
@pytest.mark.parametrize("fit", ["crop", "pad", "stretch"])
def test_the_fast_path_stays_close_at_any_size(fit, name):
    random = np.random.default_rng(0)
    for seed in range(6):
        width, height, *size = [*random.integers(17, 900, 2), *random.integers(24, 90, 2)]
        data = encoded(photo(width, height, seed), quality=95, subsampling=0)
        expected = by_pillow(Image.open(io.BytesIO(data)), fit, tuple(size), name)
        assert psnr(pixels_of(data, size=tuple(size[::-1]), fit=fit, filter=name), expected) > 36


@pytest.mark.parametrize("size", [(1, 1), (1, 500), (500, 2), (9, 17)])
@pytest.mark.parametrize("fit", ["crop", "pad", "stretch"])
def test_slivers_keep_their_colour(size, fit):
    image = pixels_of(encoded(Image.new("RGB", size, (200, 200, 200))), size=8, fit=fit)
    assert image.shape == (8, 8, 3) and abs(int(image.max()) - 200) <= 1


@pytest.mark.parametrize(
    "folder", ["cassava", "flickr", "imagenet", "isic_1024", "isic_large", "phone"]
)
def test_quality_on_real_photos(real, folder):
    files = sorted((real / "photos" / folder).iterdir())
    originals = {file.stem: ImageOps.exif_transpose(Image.open(file)) for file in files}
    pipeprep.pack(files[0].parent, "{size}.npy", size=[96, 224, 256])
    for size in (96, 224, 256):
        store = pipeprep.open(f"{size}.npy")
        pairs = zip(store.ids, store, strict=True)
        scores = [
            psnr(image, by_pillow(originals[name], "crop", (size, size))) for name, image in pairs
        ]
        assert np.mean(scores) >= 38 and min(scores) >= 27


def test_a_row_does_not_depend_on_the_other_sizes():
    put("in/a.jpg", noise(640, 480))
    pipeprep.pack("in", "all_{size}.h5", size=[30, 100, 220, "48x64"])
    for size in (30, 100, 220, "48x64"):
        assert np.array_equal(
            pipeprep.open(f"all_{size}.h5")[0], packed("in", f"{size}.h5", size=size)[0]
        )


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_modes(kind, exact):
    data = encoded(photo(), kind, quality=95)
    gray = by_pillow(Image.open(io.BytesIO(data)).convert("L"), "crop", (32, 32))
    stored = pixels_of(data, size=32, mode="gray", exact=exact)
    assert stored.shape == (32, 32, 1) and psnr(stored[..., 0], gray) > (100 if exact else 38)
    rgba = pixels_of(data, size=32, mode="rgba", exact=exact)
    assert (
        np.array_equal(rgba[..., :3], pixels_of(data, size=32, exact=exact))
        and rgba[..., 3].min() == 255
    )


@pytest.mark.parametrize(("dtype", "white"), [("uint16", 65535), ("float16", 1), ("float32", 1)])
def test_dtypes_are_scaled(dtype, white):
    stored = pixels_of(Image.new("RGB", (9, 9), (255, 51, 0)), size=4, dtype=dtype)
    assert stored.dtype == dtype
    np.testing.assert_allclose(stored[0, 0], [white, white / 5, 0], rtol=1e-3)


@pytest.mark.parametrize(("fit", "expected"), [("shorter", (64, 48)), ("longer", (48, 36))])
def test_resize_can_keep_the_aspect(fit, expected):
    put("in/wide.jpg", photo(320, 240))
    put("in/tall.jpg", photo(240, 320))
    pipeprep.resize("in", "out", size=48, fit=fit)
    assert Image.open("out/wide.jpg").size == expected
    assert Image.open("out/tall.jpg").size == expected[::-1]


def test_pillow_serves_where_there_is_no_simd_resizer():
    put("in/a.jpg", photo())
    python(
        "import sys; sys.modules['cykooz_resizer'] = None; import pipeprep\n"
        "pipeprep.pack('in', 'plain.h5', size=50)"
    )
    plain = pipeprep.open("plain.h5")
    assert plain.stored.contents.libraries["resizer"].startswith("pillow")
    assert psnr(plain[0], packed("in", size=50)[0]) > 50


def test_pillow_simd_is_used_when_it_is_installed():
    put("in/a.jpg", photo())
    used = packed("in", size=50).stored.contents.libraries["resizer"] == "pillow-simd"
    assert used == (".post" in PIL.__version__) >= ("EXPECT_PILLOW_SIMD" in os.environ)


def test_a_jpeg_whose_half_barely_covers_the_output_is_decoded_in_full():
    data = encoded(noise(400, 300), quality=95)
    expected = by_pillow(Image.open(io.BytesIO(data)), "crop", (128, 128))
    assert psnr(pixels_of(data, size=128), expected) > 50
