import imagecodecs
import numpy as np
import pytest
from PIL import Image

import pipeprep
from tests.drawing import encoded, noise, put
from tests.helpers import packed, psnr

STAINS = ["red", "green", "blue", "yellow"]


@pytest.fixture
def planes():
    drawn = {}
    for sample, name in enumerate(["cell_1", "cell_2"]):
        for number, stain in enumerate(STAINS):
            # A fourth plane of zeros would blank the others if it were taken for alpha.
            plane = (
                noise(40, 40, 4 * sample + number).convert("L")
                if number < 3
                else Image.new("L", (40, 40))
            )
            drawn[name, stain] = plane
            put(f"in/{name}_{stain}.png", plane)
    put("labels.csv", "Id,Target\ncell_2,16 0\ncell_1,3\n")
    return drawn


def test_each_plane_is_resized_on_its_own(planes, path):
    store = packed("in", path, size=16, channels=",".join(STAINS), labels="labels.csv", exact=True)
    assert store.shape == (2, 16, 16, 4)
    for name, image in zip(store.ids, store, strict=True):
        assert np.array_equal(
            image, np.dstack([planes[name, stain].resize((16, 16)) for stain in STAINS])
        )
    assert np.array_equal(store.prepare([f"in/cell_2_{stain}.png" for stain in STAINS]), store[0])


def test_a_missing_stain_is_a_fault(planes, tmp_path):
    (tmp_path / "in/cell_1_blue.png").unlink()
    with pytest.raises(pipeprep.DataError, match="cell_1  blue: the file is missing"):
        packed("in", size=16, channels=STAINS)
    assert packed("in", size=16, channels=STAINS, skip_bad=True).ids.tolist() == ["cell_2"]


def test_some_of_the_stains_can_be_chosen(planes):
    assert np.array_equal(packed("in", channels="blue,red")[0][..., 0], planes["cell_1", "blue"])


def test_channels_travel_through_resize(planes):
    pipeprep.resize("in", "small", size=16, channels=STAINS)
    assert pipeprep.verify("small", source="in").ok
    assert np.array_equal(
        packed("small")[:], packed("in", "direct.h5", size=16, channels=STAINS)[:]
    )


def test_files_of_several_colours_stop():
    colors = np.asarray(noise(40, 40, 0))
    put("in/a_left.png", noise(40, 40, 1).convert("L"))
    two_stains = np.random.default_rng(0).integers(0, [256, 256, 1], (256, 256, 3), np.uint8)
    for values in (colors, colors * np.uint8([1, 1, 0]), colors * np.uint16(16), two_stains):
        put("in/a_right.png", imagecodecs.png_encode(values))
        for run, output in ((pipeprep.pack, "s.h5"), (pipeprep.resize, "small")):
            with pytest.raises(pipeprep.DataError, match="right: it has several colours"):
                run("in", output, size=8, channels="left,right", dtype="uint16", quiet=True)


@pytest.mark.parametrize("tint", [(1, 1, 1), (0, 1, 0), (1, 1, 0), (1, 0.5, 0), (0.3, 0.6, 1)])
def test_a_stain_may_have_any_one_tint_and_a_scale_bar(tint):
    stain = np.array(noise(12, 12, 0).convert("L").resize((96, 96)))
    colors = (stain[..., None] * np.array(tint)).astype("uint8")
    stain[80:84, 8:40] = colors[80:84, 8:40] = 255
    put("in/a_exact.png", Image.fromarray(colors))
    put("in/a_lossy.jpg", encoded(Image.fromarray(colors), quality=85))
    image = packed("in", channels="exact,lossy")[0]
    assert np.array_equal(image[..., 0], stain) and psnr(image[..., 1], stain) > 28


@pytest.mark.parametrize("side", [32, 64])
@pytest.mark.parametrize("tint", [(1, 0, 0), (0, 1, 0), (1, 1, 0)])
def test_dense_dots_in_a_small_jpeg_are_one_stain(side, tint):
    dots = np.random.default_rng(0).random((side, side, 1)) < 0.3
    put("in/a_dots.jpg", encoded(Image.fromarray(dots * np.uint8(tint) * 255), quality=90))
    expected = np.asarray(Image.open("in/a_dots.jpg")).max(axis=2)
    np.testing.assert_allclose(packed("in", channels="dots")[0][..., 0], expected, atol=2)


def test_real_photos_are_not_stains(real):
    for folder in ("cassava", "isic_1024", "phone"):
        put("in/a_front.jpg", min((real / "photos" / folder).glob("*.[jJ]*")).read_bytes())
        with pytest.raises(pipeprep.DataError, match="several colours"):
            packed("in", size=32, channels="front")


def test_stains_saved_in_their_colours_keep_their_range(real):
    image = packed(real / "formats/hpa_jpg", size=256, channels=STAINS)[0]
    blue = Image.open(real / "formats/hpa_jpg/800_A6_1_blue.jpg").getchannel("B").resize((256, 256))
    assert psnr(image[..., 2], blue) > 33
