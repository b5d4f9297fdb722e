import io
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import pyvips
from PIL import Image, ImageOps, PngImagePlugin

import pipeprep
from tests.drawing import encoded, photo, put
from tests.helpers import packed, pixels_of, psnr, python

WITHOUT_IMAGECODECS = "import sys; sys.modules['imagecodecs'] = None; import pipeprep\n"
DEEP = np.random.default_rng(0).integers(0, 65536, (12, 10, 3), dtype=np.uint16)


def wide_gamut_profile():
    return imagecodecs.cms_profile("adobergb")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF"])
def test_formats_are_told_by_content(kind):
    data = encoded(photo(), kind)
    expected = Image.open(io.BytesIO(data)).convert("RGB")
    for name in ("a.JPG", "a.png", "a", "a.dat"):
        assert np.array_equal(pixels_of(data, name), expected)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_crop_is_taken_from_the_upright_image(kind, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    data = encoded(photo(333, 200), kind, exif=exif, **({} if kind == "TIFF" else {"quality": 95}))
    expected = ImageOps.fit(ImageOps.exif_transpose(Image.open(io.BytesIO(data))), (30, 48))
    assert psnr(pixels_of(data, size="48x30"), expected) > 36
    assert np.array_equal(pixels_of(data, size="48x30", exact=True), expected)
    assert psnr(pixels_of(data, no_exif=True), photo(333, 200)) > 30


@pytest.mark.parametrize(
    "settings",
    [
        {"exif": b"Exif\0\0II*\0\xff\xff\xff\x7f"},
        {"exif": b"Exif\0\0junk"},
        {"icc_profile": b"junk" * 50},
    ],
)
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_broken_metadata_costs_nothing(kind, settings):
    assert np.array_equal(
        pixels_of(encoded(photo(), kind, **settings)), pixels_of(encoded(photo(), kind))
    )


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("exact", [False, True])
def test_profiles_become_srgb(kind, exact):
    data = encoded(
        Image.new("RGB", (64, 64), (90, 160, 80)), kind, icc_profile=wide_gamut_profile()
    )
    expected = (
        pyvips.Image.new_from_buffer(data, "").icc_transform("srgb", embedded=True).numpy()[0, 0]
    )
    assert expected[0] < 60
    np.testing.assert_allclose(pixels_of(data, size=8, exact=exact)[4, 4], expected, atol=2)
    np.testing.assert_allclose(pixels_of(data, size=8, no_icc=True)[4, 4], (90, 160, 80), atol=2)
    luma = expected @ [0.299, 0.587, 0.114]
    np.testing.assert_allclose(
        pixels_of(data, size=8, mode="gray", exact=exact)[4, 4], luma, atol=2
    )


def test_profiles_apply_to_16_bits_too():
    flat = np.full((8, 8, 3), (23000, 41000, 20500), np.uint16)
    image = pyvips.Image.new_from_array(flat, interpretation="rgb16").copy()
    image.set_type(pyvips.GValue.blob_type, "icc-profile-data", wide_gamut_profile())
    expected = image.icc_transform("srgb", embedded=True, depth=16).numpy()
    np.testing.assert_allclose(pixels_of(image.pngsave_buffer(bitdepth=16)), expected, atol=400)


@pytest.mark.parametrize(
    "settings", [{"progressive": True}, {"subsampling": 1}, {"keep_rgb": True}]
)
def test_jpeg_variants(settings):
    data = encoded(photo(), **settings)
    assert np.array_equal(pixels_of(data), Image.open(io.BytesIO(data)))


@pytest.mark.parametrize("sampling", [0x31, 0x42, 0x14])
def test_unusual_jpeg_sampling(sampling):
    # One block of luma for each in a unit, then two of chroma: every coefficient zero, so grey.
    plain = encoded(Image.new("RGB", (8, 8), "gray"), subsampling=0)
    frame, scan = plain.index(b"\xff\xc0"), plain.index(b"\xff\xda") + 14
    across, down = divmod(sampling, 16)
    bits = ("001010" * across * down + "0000" * 2) * 4
    data = bytearray(plain[:scan]) + int(bits, 2).to_bytes(len(bits) // 8) + b"\xff\xd9"
    data[frame + 5 : frame + 9] = struct.pack(">HH", 16 * down, 16 * across)
    data[frame + 11] = sampling
    assert (pixels_of(bytes(data), size=4) == 128).all()


@pytest.mark.parametrize("kind", ["JPEG", "TIFF"])
def test_cmyk_is_converted_and_not_inverted(kind):
    red = encoded(Image.new("CMYK", (32, 32), (0, 255, 255, 0)), kind)
    np.testing.assert_allclose(pixels_of(red, size=8)[4, 4], (255, 0, 0), atol=2)


def test_the_first_picture_of_several_is_used():
    for kind in ("MPO", "GIF", "TIFF", "PNG", "WEBP"):
        red, blue = (Image.new("RGB", (16, 16), color) for color in ("red", "blue"))
        data = encoded(red, kind, save_all=True, append_images=[blue])
        np.testing.assert_allclose(pixels_of(data)[8, 8], (255, 0, 0), atol=3)


@pytest.mark.parametrize("exact", [False, True])
def test_transparency_is_on_white_and_hidden_colour_stays_hidden(exact):
    image = Image.new("RGBA", (40, 40), (255, 0, 0, 0))
    image.paste((0, 0, 255, 255), (0, 0, 19, 40))
    for data in (
        image,
        encoded(image.quantize(), "PNG"),
        imagecodecs.png_encode(np.asarray(image) * np.uint16(257)),
    ):
        flat = pixels_of(data, size=10, exact=exact, dtype="uint8")
        assert flat[5, 0].tolist() == [0, 0, 255] and flat[5, 9].tolist() == [255, 255, 255]
        kept = pixels_of(data, size=10, mode="rgba", exact=exact, dtype="uint8")
        assert kept[5, 9, 3] == 0 and 0 < kept[5, 4, 3] < 255 and kept[5, 4, 0] <= 1


@pytest.mark.parametrize("encode", [imagecodecs.png_encode, imagecodecs.tiff_encode])
def test_16_bits_are_kept(encode):
    assert np.array_equal(pixels_of(encode(DEEP)), DEEP)
    gray = DEEP[..., 0].copy()
    assert np.array_equal(pixels_of(encode(gray), mode="gray")[..., 0], gray)
    assert np.array_equal(pixels_of(encode(DEEP), encoding="png"), DEEP)
    for exact in (False, True):
        assert (
            pixels_of(encode(np.full((30, 30, 3), 4095, np.uint16)), size=7, exact=exact) == 4095
        ).all()


def test_16_bits_among_8_are_scaled():
    put("in/a.png", imagecodecs.png_encode(np.full((8, 8), 4095, np.uint16)))
    put("in/b.png", Image.new("L", (8, 8), 7))
    report = pipeprep.pack("in", "s.h5")
    assert pipeprep.open("s.h5")[:][:, 0, 0, 0].tolist() == [16, 7]
    assert report.outputs[0].conversions == {"16-bit scaled to 8": 1}


def test_16_bit_colour_names_its_extra():
    put("in/a.png", imagecodecs.png_encode(DEEP))
    message = python(
        WITHOUT_IMAGECODECS + "pipeprep.pack('in', 's.h5', dtype='uint8')\n"
        "try: pipeprep.pack('in', 'deep.h5')\nexcept pipeprep.PipeprepError as e: print(e)"
    )
    assert "imagecodecs" in message and 'dtype="uint8"' in message
    np.testing.assert_allclose(pipeprep.open("s.h5")[0], DEEP / 257, atol=1)


def test_an_image_that_needs_the_extra_is_named_and_can_be_skipped():
    put("in/a.jpg", 1)
    put("in/b.tif", imagecodecs.tiff_encode(np.zeros((8, 8, 3), np.float32), photometric="rgb"))
    message = python(
        WITHOUT_IMAGECODECS + "try: pipeprep.pack('in', 's.h5', size=8)\n"
        "except pipeprep.DataError as e: print(e)\n"
        "pipeprep.pack('in', 's.h5', size=8, skip_bad=True)"
    )
    assert "b.tif  this kind of TIFF needs imagecodecs" in message
    assert pipeprep.open("s.h5").ids.tolist() == ["a"]


def test_a_broken_png_text_chunk_costs_nothing():
    data = encoded(photo(), "PNG")
    text = b"zTXtkey\0\0not deflate"
    for crc in (zlib.crc32(text), 0):
        broken = data[:33] + (len(text) - 4).to_bytes(4) + text + crc.to_bytes(4) + data[33:]
        assert np.array_equal(pixels_of(broken), photo())


def as_libvips_shows(file):
    image = pyvips.Image.new_from_file(str(file)).autorot()
    if image.get_typeof("icc-profile-data"):
        depth = 16 if image.format == "ushort" else 8
        image = image.icc_transform("srgb", embedded=True, intent="perceptual", depth=depth)
    values = np.atleast_3d(image.numpy()) * {"ushort": 1 / 257, "float": 255}.get(image.format, 1.0)
    if image.interpretation == "cmyk":
        values = np.dstack(
            [(255 - values[..., :3]) * (255 - values[..., 3:4]) / 255, values[..., 4:]]
        )
    if values.shape[2] in (2, 4):
        values = values[..., :-1] * values[..., -1:] / 255 + 255 - values[..., -1:]
    return values


REFUSED = {
    "jpeg_variants/testorig12.jpg": "12-bit",
    "jpeg_variants/ultrahdr.jpg": "ends early",
    "tiff/rgb32f_color.tiff": "floating-point",
    "eurosat/*/*": "13 bands .*bands=",
    "tiff_channels/IXMtest_A02_s9.tif": "3 channel pages .*bands=",
    "tiff_channels/ome.tiff": "2 channel pages .*bands=",
}


def test_every_real_file_agrees_with_libvips(real):
    folder = real / "formats"
    refused = {file: words for name, words in REFUSED.items() for file in folder.glob(name)}
    assert set(refused.values()) == set(REFUSED.values())
    for file in sorted(filter(Path.is_file, folder.rglob("*"))):
        if file.parent.name in ("avif", "heic"):  # These are compared with libheif's tools.
            continue
        if file in refused:
            with pytest.raises(pipeprep.DataError, match=refused[file]):
                pixels_of(file.read_bytes(), file.name, dtype="uint16")
        else:
            ours = pixels_of(file.read_bytes(), file.name, dtype="uint16") / 257
            assert np.abs(ours - as_libvips_shows(file)).max() <= 2, file


def test_pngsuite_is_the_same_without_imagecodecs(real):
    suite = real / "formats" / "pngsuite"
    python(WITHOUT_IMAGECODECS + f"pipeprep.pack({str(suite)!r}, 'plain.h5', size=32)")
    plain, full = pipeprep.open("plain.h5")[:], packed(suite, size=32)[:]
    assert len(plain) == len(list(Path(suite).iterdir()))
    assert np.abs(plain.astype(int) - full).max() <= 2


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("size", [(32, 32), (64, 32)])
def test_an_orientation_in_xmp_alone_turns_nothing(kind, size):
    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", xmp.decode())
    # Compressed, because a plain TIFF's pixels are read without Pillow.
    in_tiff = {"tiffinfo": {700: xmp}, "compression": "tiff_lzw"}
    settings = {"TIFF": in_tiff, "PNG": {"pnginfo": text}}.get(kind, {"xmp": xmp})
    data, plain = encoded(photo(*size), kind, **settings), encoded(photo(*size), kind)
    assert xmp in data
    for options in ({}, {"no_exif": True}, {"size": 16}):
        assert np.array_equal(pixels_of(data, **options), pixels_of(plain, **options))


@pytest.mark.parametrize("settings", [{}, {"transparency": 3}])
def test_a_gifs_canvas_is_clear_around_a_small_first_frame(settings):
    frame = Image.new("P", (8, 8), 1)
    frame.putpalette([0, 0, 255, 255, 0, 0, 0, 255, 0, 0, 0, 0])
    data = bytearray(encoded(frame, "GIF", optimize=False, background=2, **settings))
    data[6:10] = struct.pack("<HH", 16, 12)
    descriptor = data.index(b",\0\0\0\0\x08\0")
    data[descriptor + 1 : descriptor + 5] = struct.pack("<HH", 3, 2)
    expected = np.full((12, 16, 3), 255)
    expected[2:10, 3:11] = (255, 0, 0)
    assert np.array_equal(pixels_of(bytes(data)), expected)
    assert np.array_equal(pixels_of(bytes(data), mode="rgba")[..., 3], 255 - expected[..., 1])
