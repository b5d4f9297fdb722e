"""Each kind of augmentation alone: its pixels against another implementation, and its range.

What was drawn is recovered from the pixels. A ramp's red and green say where each came from.
"""

import colorsys

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

import pipeprep
from pipeprep.reader.augment import Augment
from pipeprep.reader.torch import Loader
from tests.helpers import psnr
from tests.reader.samples import COLOURS, KINDS, VALUES, WARPS, on_255, read, smooth, store_of

DRAWS = 200


def ramp(height, width):
    y, x = np.mgrid[:height, :width].astype(np.uint8)
    return np.dstack([x, y, 0 * x])


def repeated(image, **options):
    return store_of([image], **options).subset([0] * DRAWS)


def mappings(height, width, augment, size=None):
    """(DRAWS, 2, 3): from (x, y, 1) in the output to the row, in pixels from each one's middle."""
    images = read(repeated(ramp(height, width), dtype="float32"), augment=augment, size=size)
    middle = np.array(images.shape[1:3]) // 2
    y, x = np.mgrid[-4:4, -4:4] + 0.5
    places = np.column_stack([x.ravel(), y.ravel(), np.ones(x.size)])
    patches = images[:, middle[0] - 4 : middle[0] + 4, middle[1] - 4 : middle[1] + 4, :2]
    sources = 255 * patches.reshape(DRAWS, -1, 2) + 0.5 - [width / 2, height / 2]
    return (np.linalg.pinv(places) @ sources).swapaxes(1, 2)


def covers(values, least, most):
    span = most - least
    counts = np.histogram(values, 4, (least - span / 100, most + span / 100))[0]
    near_ends = min(values) < least + span / 12 and max(values) > most - span / 12
    return near_ends and counts.sum() == len(values) and counts.min() > len(values) / 8


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_on_changes_no_pixel(kind):
    store = store_of([smooth(30, 40, seed) for seed in range(3)], **KINDS[kind])
    never = Augment(**WARPS, **VALUES, p=0)
    for options in ({"augment": Augment()}, {"augment": never}, {"size": (30, 40)}):
        assert np.array_equal(read(store, **options), store[:])


def test_rotation_is_rigid_and_covers_its_range():
    found = mappings(60, 90, Augment(rotate=40))
    assert covers(np.degrees(np.arctan2(found[:, 1, 0], found[:, 0, 0])), -40, 40)
    linear = found[:, :, :2]
    assert np.allclose(linear @ linear.swapaxes(1, 2), np.eye(2), atol=0.02)
    assert np.allclose(found[:, :, 2], 0, atol=0.05)


def test_shift_zoom_and_shear_cover_their_ranges():
    shifts = mappings(60, 90, Augment(shift=0.2))[:, :, 2]
    assert covers(shifts[:, 0], -18, 18) and covers(shifts[:, 1], -12, 12)
    assert abs(np.corrcoef(shifts.T)[0, 1]) < 0.2
    zooms = mappings(60, 90, Augment(zoom=0.3))
    assert covers(1 / zooms[:, 0, 0], 0.7, 1.3)
    assert np.allclose(zooms[:, 0, 0], zooms[:, 1, 1], atol=0.02)
    shears = mappings(60, 90, Augment(shear=20))
    assert covers(np.degrees(np.arctan(shears[:, 0, 1])), -20, 20)
    assert np.allclose(shears[:, 1], [0, 1, 0], atol=0.02)


@pytest.mark.parametrize("border", ["reflect", "constant"])
@pytest.mark.parametrize("kind", [*WARPS, "all"])
def test_a_warp_agrees_with_pillow(kind, border):
    amounts = WARPS | {"hflip": True, "crop": True} if kind == "all" else {kind: WARPS[kind]}
    augment, image = Augment(**amounts, border=border), smooth(60, 90)
    mode = {"reflect": "symmetric", "constant": "constant"}[border]
    padded = Image.fromarray(np.pad(image, [(60, 60), (90, 90), (0, 0)], mode))
    results = read(repeated(image), augment=augment)
    for result, matrix in zip(results[:10], mappings(60, 90, augment), strict=False):
        matrix[:, 2] += [135, 90] - matrix[:, :2] @ [45, 30]
        expected = padded.transform((90, 60), Image.AFFINE, matrix.ravel(), Image.BILINEAR)
        assert psnr(result, expected) > (40 if border == "reflect" else 33)


def test_a_warp_follows_the_crop_and_turn_that_are_drawn_without_it():
    view, turns = repeated(smooth(64, 64)), {"hflip": True, "rot90": True, "crop": True}
    plain, barely = (read(view, augment=Augment(**turns, rotate=most)) for most in (0, 1e-3))
    assert min(map(psnr, plain, barely)) > 45


@pytest.mark.parametrize("amounts", [{"crop": True}, {"rotate": 30}])
def test_shrinking_does_not_alias(amounts):
    checks = (np.indices((200, 200, 3))[:2].sum(0) % 2 * 255).astype(np.uint8)
    assert np.abs(read(repeated(checks), size=40, augment=Augment(**amounts)) - 127.5).max() < 16


@pytest.mark.parametrize(
    ("shape", "size"), [((90, 90), None), ((200, 200), 200), ((90, 120), 60), ((200, 100), 80)]
)
def test_crops_keep_their_range_of_area_and_ratio(shape, size):
    found = mappings(*shape, "crop", size)
    widths, heights = (found[:, k, k] * (size or 90) for k in (0, 1))
    largest = min(1, 4 / 3 * min(shape) / max(shape))
    assert covers(widths * heights / np.prod(shape), 0.35, largest)
    assert 0.74 < min(widths / heights) < 0.8 and max(widths / heights) < 1.35
    for axis, sides in enumerate((widths, heights)):  # They reach both edges, and pass neither.
        starts, half = found[:, axis, 2] - sides / 2, shape[1 - axis] / 2
        assert abs(starts.min() + half) < 3 and abs((starts + sides).max() - half) < 3


@pytest.mark.parametrize("encoding", ["raw", "jpeg"])
def test_a_centre_crop_is_that_of_the_original(real, encoding):
    files = sorted((real / "photos" / "flickr").iterdir())[:8]
    originals = [Image.open(file).convert("RGB") for file in files]
    store = store_of(map(np.asarray, originals), size=320, fit="shorter", encoding=encoding)
    expected = [ImageOps.fit(image, (128, 128)) for image in originals]
    assert np.mean(list(map(psnr, read(store, size=128), expected))) >= 30
    options = {"size": 128, "augment": True}
    assert (
        np.mean(list(map(psnr, read(store, **options), read(store, cache="ram", **options)))) > 30
    )


@pytest.mark.parametrize("size", [5, 12, 25, 50, 150, (20, 60)])
@pytest.mark.parametrize("encoding", ["raw", "jpeg"])
def test_a_centre_crop_at_every_scale_of_decoding(encoding, size):
    images = [ramp(101, 203), ramp(157, 101), ramp(101, 101)]
    store = store_of(images, size=101, fit="shorter", encoding=encoding)
    height, width = size if isinstance(size, tuple) else (size, size)
    for found, image in zip(read(store, size=size), images, strict=True):
        assert (
            psnr(found, ImageOps.fit(Image.fromarray(image), (width, height), Image.BILINEAR)) > 35
        )


@pytest.mark.parametrize(
    ("kind", "enhancer"),
    [
        ("brightness", ImageEnhance.Brightness),
        ("contrast", ImageEnhance.Contrast),
        ("saturation", ImageEnhance.Color),
    ],
)
def test_colour_agrees_with_pillow_and_covers_its_range(kind, enhancer):
    image = smooth(30, 40)
    enhance = enhancer(Image.fromarray(image)).enhance
    base, factors = np.asarray(enhance(0), float), []
    for result in read(repeated(image), augment=Augment(**{kind: 0.25})):
        factors.append(np.sum((result - base) * (image - base)) / np.sum((image - base) ** 2))
        assert np.abs(result - np.asarray(enhance(factors[-1]), float)).max() <= 2
    assert covers(factors, 0.75, 1.25)


def test_hue_turns_as_in_hsv_and_covers_its_range():
    colours = np.array([[[170, 90, 90], [90, 150, 110], [100, 110, 170], [128] * 3]], np.uint8)
    hues = np.array([colorsys.rgb_to_hsv(*colour / 255)[0] for colour in colours[0, :3]])
    results = read(repeated(colours), augment=Augment(hue=0.2))[:, 0]
    found = np.array([[colorsys.rgb_to_hsv(*c / 255)[0] for c in one[:3]] for one in results])
    turns = (found - hues + 0.5) % 1 - 0.5
    assert covers(turns.mean(1), -0.2, 0.2) and np.ptp(turns, axis=1).max() < 0.02
    assert (results[:, 3] == 128).all()


def test_blur_agrees_with_pillow_and_covers_its_range():
    point, image = np.zeros((50, 60, 3), np.uint8), smooth(50, 60)
    point[25, 30], augment = 255, Augment(blur=0.06)
    spread = read(repeated(point, dtype="float32"), augment=augment)[..., 0].sum(1)
    sigmas = np.sqrt(spread @ (np.arange(60) - 30) ** 2)
    assert covers(sigmas, 0, 3)
    for result, sigma in zip(read(repeated(image), augment=augment)[:20], sigmas, strict=False):
        expected = np.asarray(Image.fromarray(image).filter(ImageFilter.GaussianBlur(float(sigma))))
        assert psnr(result[8:-8, 8:-8], expected[8:-8, 8:-8]) > 42


def test_holes_are_of_their_size_and_lie_anywhere():
    view = repeated(np.full((16, 24, 3), 9, np.uint8))
    one, four = (read(view, augment=Augment(cutout=(n, 0.25)))[..., 0] == 0 for n in (1, 4))
    assert (one.sum((1, 2)) == 4 * 6).all() and (one.any(2).sum(1) == 4).all()
    assert four.any(0).all() and four.sum((1, 2)).max() == 4 * 4 * 6


@pytest.mark.parametrize("kind", [*WARPS, *VALUES, *COLOURS])
def test_p_is_the_chance_of_each_kind(kind):
    view = repeated(smooth(30, 30), dtype="float32")
    amount = (WARPS | VALUES | COLOURS | {"blur": 0.3})[kind]
    changed = (read(view, augment=Augment(**{kind: amount}, p=0.3)) != view[0]).any((1, 2, 3))
    assert 0.18 < changed.mean() < 0.42


def test_kinds_take_their_chances_apart():
    view = repeated(np.full((8, 8, 3), 0.5 * 255, np.uint8), dtype="float32")
    images = read(view, augment=Augment(brightness=0.5, cutout=(1, 0.25), p=0.5))
    cut, lit = images.min((1, 2, 3)) == 0, images.max((1, 2, 3)) != view[0].max()
    assert np.bincount(2 * cut + lit).min() > DRAWS / 7


@pytest.mark.parametrize("kind", ["rgba", "uint16", "float16", "float32"])
def test_other_types_get_what_bytes_get(kind):
    images = [smooth(40, 40, seed) for seed in range(6)]
    augment = Augment(True, True, True, True, **WARPS | VALUES | COLOURS | {"brightness": 0.9})
    found = on_255(read(store_of(images, **KINDS[kind]), augment=augment))
    assert np.abs(found[..., :3] - read(store_of(images), augment=augment)).max() < 4
    if kind == "rgba":  # Opaque, but for the holes.
        assert set(np.unique(found[..., 3])) == {0, 255}


@pytest.mark.parametrize("kind", ["two planes", "four planes", "five planes"])
@pytest.mark.parametrize("warps", [{}, WARPS])
def test_each_plane_gets_what_a_grey_image_gets(kind, warps):
    store = store_of([smooth(40, 40, seed) for seed in range(6)], **KINDS[kind])
    augment = Augment(True, True, True, True, **warps | VALUES)
    found = read(store, augment=augment)
    for plane in (0, -1):
        grey = store_of([image[..., plane] for image in store], mode="gray")
        assert (
            np.abs(found[..., plane] - read(grey, augment=augment)[..., 0].astype(int)).max() <= 2
        )


@pytest.mark.parametrize(("kind", "words"), [("grey", "is grey"), ("four planes", "a, b, c, d")])
def test_hue_says_why_it_needs_colour(kind, words):
    with pytest.raises(pipeprep.UsageError, match=words):
        Loader(store_of([smooth(8, 8)], **KINDS[kind]), 1, augment=Augment(hue=0.1))


@pytest.mark.parametrize("kind", ["saturation", "hue"])
@pytest.mark.parametrize("options", [{"bands": "3,2,1"}, {"window": ["40:80", "80:200", "99:50"]}])
def test_bands_and_windows_are_not_colours(kind, options):
    planes, colours = store_of([smooth(8, 8)], **options), store_of([smooth(8, 8)])
    for store in (planes, pipeprep.concat([colours, planes])):
        with pytest.raises(pipeprep.UsageError, match="separate planes"):
            Loader(store, 1, augment=Augment(**{kind: 0.1}))


def test_contrast_is_about_the_mean_of_each_band():
    store = store_of([smooth(40, 40) // np.uint8([1, 2, 4])], bands="1,2,3")
    found = read(store.subset([0] * 8), augment=Augment(contrast=0.3))
    assert np.abs(found.mean(axis=(1, 2)) - store[0].mean(axis=(0, 1))).max() < 0.5


def test_one_window_leaves_colours_as_colours():
    store = store_of([smooth(8, 8)], window="128:200")
    assert (read(store, augment=Augment(hue=0.4)) != store[:]).any()


@pytest.mark.parametrize("kind", KINDS)
def test_pillow_crops_alike_where_it_is_the_only_resizer(monkeypatch, kind):
    store = store_of([smooth(40, 50, seed) for seed in range(3)], **KINDS[kind])
    expected = on_255(read(store, size=24, augment=True))
    monkeypatch.setattr("pipeprep.imaging.resample.RESIZER", "pillow")
    assert np.abs(on_255(read(store, size=24, augment=True)) - expected).max() <= 2


@pytest.mark.parametrize("kind", KINDS)
def test_large_crops_are_alike_with_and_without_opencv(hide_opencv, kind):
    view = store_of([smooth(170, 200)], **KINDS[kind]).subset([0] * 8)
    fast = on_255(read(view, augment=True))
    hide_opencv()
    plain = on_255(read(view, augment=True))
    assert np.abs(fast - plain)[:, 1:-1, 1:-1].max() <= 2 and psnr(fast, plain) > 48


def test_only_the_kinds_that_need_opencv_ask_for_it(hide_opencv):
    store = store_of([smooth(16, 16)])
    hide_opencv()
    read(store, size=8, views="d4", augment=Augment(True, True, True, True, cutout=(1, 0.5)))
    with pytest.raises(ImportError, match="pip install opencv-python-headless"):
        Loader(store, 1, augment=Augment(rotate=5))


@pytest.mark.parametrize(
    "wrong",
    [
        {"rotate": -5},
        {"rotate": True},
        {"rotate": (-10, 10)},
        {"shift": 8},
        {"zoom": 1.2},
        {"shear": 90},
        {"hue": 20},
        {"blur": 3},
        {"contrast": float("nan")},
        {"p": 2},
        {"border": "wrap"},
        {"cutout": 4},
        {"cutout": (0.125, 4)},
        {"cutout": (4, 32)},
    ],
    ids=str,
)
def test_a_wrong_amount_is_named(wrong):
    with pytest.raises(pipeprep.UsageError, match=f"^{next(iter(wrong))} is"):
        Augment(**wrong)
