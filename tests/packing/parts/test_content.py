"""--crop content."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

import pipeprep
from pipeprep.imaging.decoders.jpeg import Jpeg
from tests.drawing import noise, photo, put
from tests.helpers import packed, psnr
from tests.imaging.scans import dicom
from tests.packing.parts.test_tiles import cut, turned

LEFT, TOP, RIGHT, BOTTOM = BORDER = 70, 45, 110, 60


def framed(picture, level, spread=0, label=True):
    """With a noisy border, and a label in its corner."""
    width, height = picture.size
    shape = TOP + height + BOTTOM, LEFT + width + RIGHT
    border = np.random.default_rng(0).normal(level, spread, shape).clip(0, 255)
    image = Image.fromarray(border.astype(np.uint8)).convert("RGB")
    image.paste(picture, (LEFT, TOP))
    if label:
        ImageDraw.Draw(image).text((6, 6), "L CC", "white" if level < 128 else "black")
    return image, [LEFT, TOP, LEFT + width, TOP + height]


@pytest.mark.parametrize("level", [0, 128, 255])
def test_the_picture_is_cut_out_exactly_and_its_mask_follows(level, path):
    image, region = framed(picture := noise(120, 90), level)
    put("in/a.png", image)
    put("masks/a.png", mask := image.getchannel(0).point(lambda value: value % 3))
    encoding = "png" if path.suffix == ".tfrec" else "raw"
    store = packed("in", path, crop="content", size="90x120", masks="masks", encoding=encoding)
    assert (store.ids[0], store.originals[0], store.regions[0].tolist()) == ("a", "a", region)
    assert np.array_equal(store[0], picture) and np.array_equal(store.masks[0], cut(mask, region))
    restored = store.restore(0, store.masks[0])
    assert np.array_equal(cut(restored, region), store.masks[0])
    assert restored.shape == image.size[::-1] and restored.sum() == store.masks[0].sum()
    assert np.array_equal(store.prepare("in/a.png"), picture)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_jpeg_is_cut_upright_at_every_size(orientation):
    image, region = framed(photo(501, 403).point(lambda value: 60 + value // 2), 4, 3)
    put("in/a.jpg", turned(image, orientation, "JPEG"))
    pipeprep.pack("in", "s{size}.h5", size=[16, 400], crop="content", quiet=True)
    marked = Image.new("L", image.size)
    marked.paste(1, region)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(turned(marked, orientation, "PNG"))))
    for size in (16, 400):
        store = pipeprep.open(f"s{size}.h5")
        assert np.abs(store.regions[0] - upright.getbbox()).max() <= 8
        assert np.array_equal(store[0], packed("in", f"{size}.h5", size=size, crop="content")[0])


@pytest.mark.parametrize(("size", "eighths"), [(16, 2), (300, 4), (600, 8), (None, 8)])
def test_a_file_is_decoded_once_to_find_its_picture_and_to_cut_it(monkeypatch, size, eighths):
    put("in/a.jpg", framed(photo(1000, 900).point(lambda value: 60 + value // 2), 0)[0])
    scales, load = [], Jpeg.load
    monkeypatch.setattr(Jpeg, "load", lambda *given: scales.append(given[1]) or load(*given))
    assert packed("in", crop="content", size=size).regions[0, 0] > LEFT - 8
    assert scales == [eighths]


def test_a_small_picture_in_a_wide_border_keeps_its_detail():
    image = Image.new("RGB", (1600, 1600))
    image.paste(picture := noise(128, 128).point(lambda value: 100 + value // 2), (640, 640))
    put("in/a.jpg", image, quality=100, subsampling=0)
    assert psnr(packed("in", crop="content", size=128)[0], np.asarray(picture)) > 40


def test_without_a_size_rows_have_their_own_and_a_plain_image_stays_whole():
    put("in/a.png", framed(noise(60, 40), 0, label=False)[0])
    put("in/b.png", Image.new("RGB", (30, 20)))
    put("in/c.png", noise(3, 1))
    store = packed("in", crop="content")
    assert [image.shape[:2] for image in store] == [(40, 60), (20, 30), (1, 3)]
    assert np.array_equal(packed("s.h5", "t.tfrec", size=8).regions, store.regions)


def test_twelve_bits_channels_and_dicom():
    values = np.zeros((100, 140), np.uint16)
    values[10:80, :50] = np.random.default_rng(0).integers(500, 2000, (70, 50))
    put("deep/a.png", Image.fromarray(values))
    put("dicom/a.dcm", dicom(values))
    for name, plane in (("red", values), ("green", np.roll(values, 20, 1)), ("blue", 0 * values)):
        put(f"stains/a_{name}.png", Image.fromarray(plane))
    for source, channels in (("deep", None), ("dicom", None), ("stains", "red,green,blue")):
        store = packed(source, f"{source}.h5", crop="content", size=8, channels=channels)
        assert store.regions.tolist() == [[0, 10, 70 if channels else 50, 80]]


def test_real_photos_and_x_rays_are_found_in_their_borders(real):
    scans = [real / "dicom/pydicom_data/RG1_J2KI.dcm", *sorted(real.glob("dicom/siim_chest/1.*"))]
    photos = [sorted(real.glob(f"photos/{name}/*"))[1] for name in ("cassava", "flickr")]
    pictures = packed([*photos, *scans], "pictures.h5", size=400, fit="longer")
    expected = []
    for number, picture in enumerate(pictures):
        for level in (5, 250):
            image, region = framed(Image.fromarray(picture), level, 4)
            put(f"in/{number}_{level}.jpg", image, quality=80)
            expected.append(region)
    assert np.abs(packed("in", crop="content", size=8).regions - expected).max() <= 12


def test_real_photos_without_a_border_stay_whole(real):
    photos = [file for name in ("cassava", "flickr") for file in real.glob(f"photos/{name}/*")]
    photos += real.glob("masks/carvana/images/*")
    store = packed(photos, crop="content", size=32)
    assert not store.regions[:, :2].any()
    assert np.array_equal(store.regions[:, :1:-1], store.source_sizes)
