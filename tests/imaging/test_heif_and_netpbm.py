import io
import shutil
import subprocess

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, features

import pipeprep
from tests.drawing import encoded, noise, photo, put
from tests.helpers import packed, pixels_of, psnr

HAS_AVIF = "avif" in features.get_supported_modules()


def heic(image, **settings):
    pillow_heif.from_pillow(image).save(buffer := io.BytesIO(), quality=95, **settings)
    return buffer.getvalue()


def avif(image, **settings):
    if not HAS_AVIF:
        pytest.skip("this build of Pillow has no AVIF")
    return bytes(imagecodecs.avif_encode(np.asarray(image), level=95, speed=10, **settings))


@pytest.mark.skipif(HAS_AVIF, reason="this build of Pillow has AVIF")
def test_a_pillow_without_avif_says_so():
    with pytest.raises(pipeprep.DataError, match="AVIF is not supported by this build of Pillow"):
        pixels_of(bytes(imagecodecs.avif_encode(np.asarray(photo(16, 16)))))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turn_is_applied_once(orientation):
    (exif := Image.Exif())[274] = orientation
    image = photo(96, 64)
    expected = pixels_of(encoded(image, "PNG", exif=exif))
    pillow_heif.encode(
        "RGB", image.size, image.tobytes(), file := io.BytesIO(), exif=exif.tobytes()
    )
    assert psnr(pixels_of(file.getvalue()), expected) > 28
    if HAS_AVIF:
        assert psnr(pixels_of(encoded(image, "AVIF", exif=exif)), expected) > 28


@pytest.mark.parametrize("kind", ["heic", "avif"])
def test_a_colour_space_given_by_numbers_becomes_srgb(kind):
    def saved(primaries, transfer):
        image = Image.new("RGB", (64, 64), (200, 100, 50))
        if kind == "avif":
            return avif(image, primaries=primaries, transfer=transfer)
        return heic(image, color_primaries=primaries, transfer_characteristics=transfer)

    assert np.abs(pixels_of(saved(12, 13)) - np.array([215, 93, 31])).max() <= 3
    assert np.abs(pixels_of(saved(1, 13)) - np.array([200, 100, 50])).max() <= 2
    with pytest.raises(pipeprep.DataError, match=r"HDR .*no_icc=True"):
        pixels_of(saved(9, 16))
    assert np.abs(pixels_of(saved(9, 16), no_icc=True) - np.array([200, 100, 50])).max() <= 2


@pytest.mark.parametrize("save", [heic, avif])
def test_transparency_odd_sizes_and_cuts(save):
    image = photo(67, 65).convert("RGBA")
    image.paste((0, 0, 0, 0), (0, 0, 32, 65))
    put("in/whole", data := save(image))
    for length in (40, 300, len(data) // 2, len(data) - 5):
        put(f"in/cut{length}", data[:length])
    (output,) = pipeprep.pack("in", "s.h5", skip_bad=True, quiet=True).outputs
    assert output.images == 1 and all("ends early" in one.cause for one in output.skipped)
    store = pipeprep.open("s.h5")
    assert (
        store[0][:, :24].min() > 250 and psnr(store[0][:, 40:], np.asarray(image)[:, 40:, :3]) > 30
    )
    assert {"pillow-heif", "pillow's avif"} & set(store.stored.contents.libraries)


@pytest.mark.skipif(not shutil.which("heif-convert"), reason="needs libheif's tools")
def test_real_files_agree_with_libheifs_tools(real, tmp_path):
    for file in [*real.glob("formats/heic/*"), *(real.glob("formats/avif/*") if HAS_AVIF else ())]:
        subprocess.run(["heif-convert", "--quiet", file, f"{file.stem}.png"], check=True)
        # Of several images, the second of this file is the primary one.
        shown = Image.open(f"{file.stem}-2.png" if file.stem == "zPug_3" else f"{file.stem}.png")
        if profile := shown.info.get("icc_profile"):
            srgb = ImageCms.createProfile("sRGB")
            shown = ImageCms.profileToProfile(shown, io.BytesIO(profile), srgb)
        assert psnr(pixels_of(file.read_bytes()), shown.convert("RGB")) > 38, file


@pytest.mark.parametrize("white", [15, 255, 1023, 65535])
@pytest.mark.parametrize("variant", [2, 3, 5, 6])
def test_netpbm_is_scaled_by_its_own_white(variant, white):
    values = np.random.default_rng(0).integers(0, white + 1, (5, 7, 1 if variant in (2, 5) else 3))
    body = values.astype(">u2" if white > 255 else "u1").tobytes()
    if variant < 5:
        body = " ".join(map(str, values.ravel())).encode()
    put("in/a.pnm", data := b"P%d\n# a comment\n7 5\n%d\n" % (variant, white) + body)
    store = packed("in")
    full = 65535 if white > 255 else 255
    assert np.abs(store[0] - values * (full / white)).max() <= 0.501
    with pytest.raises(pipeprep.DataError, match="ends early"):
        pixels_of(data[:-9])


def test_in_a_bitmap_one_is_black():
    for data in (b"P1\n2 1\n1 0\n", b"P4\n2 1\n\x80"):
        assert pixels_of(data, mode="gray").ravel().tolist() == [0, 255]


@pytest.mark.parametrize("save", [heic, avif])
def test_a_zeroed_block_is_damage_and_a_flat_image_is_not(save):
    data = save(noise(128, 128))
    with pytest.raises(pipeprep.DataError, match=r"damaged .*zeros"):
        pixels_of(data[:-4000] + bytes(2048) + data[-1952:])
    assert not pixels_of(save(Image.new("RGB", (1500, 1500))), size=4).any()
