"""Masks from files: their values, their geometry, their stops, and their life in a store."""

import io
import shutil
import struct
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

import pipeprep
from pipeprep.imaging.png_chunks import SIGNATURE, chunk
from tests.drawing import encoded, photo, put
from tests.helpers import bytes_of, cli, flip, packed

NEAREST = Image.Resampling.NEAREST
SIZES = [(61, 40), (37, 50), (44, 44), (90, 31)]


def speckles(width, height, seed=0, top=21, dtype=np.uint8):
    """Every pixel differs from its neighbours, so any shift or blend shows."""
    return np.random.default_rng(seed).integers(0, top, (height, width)).astype(dtype)


def by_pillow(values, size, fit, pad=0):
    image, (height, width) = Image.fromarray(values), size
    if fit == "crop":
        return np.array(ImageOps.fit(image, (width, height), NEAREST))
    if fit == "pad":
        return np.array(ImageOps.pad(image, (width, height), NEAREST, color=pad))
    if fit == "stretch":
        return np.array(image.resize((width, height), NEAREST))
    scale = ImageOps.cover if fit == "shorter" else ImageOps.contain
    return np.array(scale(image, (width, height), NEAREST))


def tag(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif


def turned(values, orientation):
    image = Image.fromarray(values)
    image.getexif()[274] = orientation
    return np.array(ImageOps.exif_transpose(image))


@pytest.fixture
def drawn():
    masks = [speckles(*size, seed) for seed, size in enumerate(SIZES)]
    for number, mask in enumerate(masks):
        put(f"images/im{number}.jpg", photo(*SIZES[number], seed=number))
        put(f"masks/im{number}.png", Image.fromarray(mask))
    return masks


def assert_masks(store, expected):
    assert len(store.masks) == len(expected)
    for mask, wanted in zip(store.masks, expected, strict=True):
        np.testing.assert_array_equal(mask, wanted)


def stretched(masks, side=16):
    return [by_pillow(mask, (side, side), "stretch") for mask in masks]


def one_mask(content, name="a.png", **options):
    put("one/images/a.jpg", photo(6, 4))
    shutil.rmtree("one/masks", ignore_errors=True)
    put(f"one/masks/{name}", content)
    return packed("one/images", "one/s.h5", masks="one/masks", overwrite=True, **options).masks[0]


def test_the_default_fit_is_stretch_and_views_have_their_own_masks(drawn, path):
    store = packed("images", path, size=16, masks="masks")
    assert (store.recipe.fit, store.masks.shape, store.masks.dtype) == (
        "stretch",
        (4, 16, 16),
        "u1",
    )
    np.testing.assert_array_equal(store.masks, stretched(drawn))
    assert_masks(store.subset([3, 1]), stretched([drawn[3], drawn[1]]))
    assert packed("images", "plain.h5", size=16).masks is None


@pytest.mark.parametrize("fit", ["crop", "pad", "stretch", "shorter", "longer"])
def test_a_mask_follows_its_image_in_every_orientation_and_size(fit):
    masks = [speckles(*SIZES[number % 4], number) for number in range(8)]
    for number, mask in enumerate(masks):
        put(f"images/{number}.jpg", photo(*SIZES[number % 4]), exif=tag(number + 1))
        put(f"masks/{number}.png", Image.fromarray(mask))
    sizes = [(18, 18), (75, 75)] if fit in ("shorter", "longer") else [(18, 30), (75, 64)]
    pipeprep.pack("images", "s{size}.h5", size=sizes, fit=fit, masks="masks", mask_pad=99)
    for size, name in zip(sizes, sorted(Path().glob("s*.h5")), strict=True):
        expected = [by_pillow(turned(m, n + 1), size, fit, 99) for n, m in enumerate(masks)]
        assert_masks(pipeprep.open(name), expected)
    store = packed("images", "raw.h5", size=18, masks="masks", no_exif=True)
    assert_masks(store, stretched(masks, 18))


def test_masks_drawn_upright_are_told_by_their_size_or_their_own_tag():
    mask = speckles(12, 8)
    put("images/a.jpg", photo(12, 8), exif=tag(6))
    put("masks/a.png", Image.fromarray(turned(mask, 6)))
    put("images/b.jpg", photo(12, 8), exif=tag(8))
    put("masks/b.png", Image.fromarray(mask), exif=tag(8))
    expected = [turned(mask, 6), turned(mask, 8)]
    assert_masks(packed("images", masks="masks"), expected)

    put("images/c.jpg", photo(8, 12), exif=tag(3))
    put("masks/c.png", Image.fromarray(mask.T))
    with pytest.raises(pipeprep.DataError, match=r'(?s)c  has an image.*mask_frame="upright"'):
        packed("images", masks="masks")
    store = packed("images", masks="masks", mask_frame="upright", overwrite=True)
    assert_masks(store, [*expected, mask.T])


@pytest.mark.parametrize("first", ["crop", "pad", "stretch", "shorter"])
def test_a_resized_folder_hands_its_masks_on(drawn, first, path):
    options = {"masks": "masks", "mask_threshold": 10, "mask_pad": 7}
    pipeprep.resize("images", "small", size=30, fit=first, **options)
    middle = [by_pillow((mask >= 10).astype(np.uint8), (30, 30), first, 7) for mask in drawn]
    np.testing.assert_array_equal(Image.open("small/im1_mask.png"), middle[1])
    expected = [by_pillow(mask, (12, 20), "pad", 7) for mask in middle]
    store = packed("small", path, size="12x20", fit="pad")
    assert_masks(store, expected)
    assert pipeprep.verify(path, source="small").ok
    assert pipeprep.verify("small", source="images").ok
    assert pipeprep.resize("images", "small", size=30, fit=first, **options).outputs[0].decoded == 0
    # The threshold is not applied a second time, and the originals give the same through --like.
    again = {"masks": "small", "mask_suffix": "_mask", "mask_threshold": 10}
    assert_masks(packed("small", "again.h5", size="12x20", fit="pad", **again), expected)
    assert_masks(packed("images", "like.h5", like=path, **options), expected)


def mirrored(image, mask=None):
    return np.roll(image[:, ::-1], 3, 0), None if mask is None else np.roll(mask[:, ::-1], 3, 0)


def only_mirrors_the_image(image):
    return image[:, ::-1]


def test_a_transform_moves_the_mask_at_its_own_step(drawn):
    first = [mirrored(mask, mask)[1] for mask in stretched(drawn, 30)]
    store = packed("images", size=30, masks="masks", transform=mirrored)
    assert_masks(store, first)
    plain = packed("images", "plain.h5", size=30, masks="masks")
    np.testing.assert_array_equal(store[1], mirrored(plain[1])[0])
    np.testing.assert_array_equal(store.prepare("images/im1.jpg", transform=mirrored), store[1])
    assert_masks(packed("plain.h5", "from_store.h5", transform=mirrored), first)

    pipeprep.resize("images", "small", size=30, masks="masks", transform=mirrored)
    assert_masks(packed("small", "chain.h5", size=16), stretched(first))
    like = packed("images", "like.h5", like="chain.h5", masks="masks", transform=mirrored)
    assert_masks(like, stretched(first))


def test_a_transform_that_could_leave_the_mask_behind_is_refused(drawn):
    packed("images", "plain.h5", size=16, masks="masks")
    for source, masks in (("images", "masks"), ("plain.h5", None)):
        with pytest.raises(pipeprep.UsageError, match="takes only the image"):
            packed(source, "s.h5", size=8, masks=masks, transform=only_mirrors_the_image)
    for function, message in [
        (lambda image, mask: image, "must return the image and the mask"),
        (lambda image, mask: (image, mask / 2), "a mask of float64"),
    ]:
        with pytest.raises(pipeprep.DataError, match=message):
            packed("images", "s.h5", size=8, masks="masks", transform=function)


def test_like_and_prepare_repeat_only_the_image(drawn):
    train = packed("images", size=16, masks="masks", mask_threshold=3)
    test = packed("images", "test.h5", like="s.h5")
    assert test.masks is None and test.recipe == train.recipe
    np.testing.assert_array_equal(test[:], train[:])
    np.testing.assert_array_equal(train.prepare("images/im3.jpg"), train[3])


def test_restore_equals_pillow_for_a_prediction_of_any_size(drawn):
    store = packed("images", size=16, fit="stretch")
    for row, (width, height) in enumerate(SIZES):
        guess = speckles(23, 9, row)
        expected = by_pillow(guess, (height, width), "stretch")
        np.testing.assert_array_equal(store.restore(row, guess), expected)
        planes = store.subset([row]).restore(0, np.dstack([guess, guess / 2]))
        np.testing.assert_array_equal(planes, np.dstack([expected, expected / 2]))


@pytest.mark.parametrize("first", ["crop", "pad", "shorter"])
@pytest.mark.parametrize("second", ["crop", "pad", "stretch"])
def test_restore_undoes_a_chain(first, second):
    mask = speckles(30, 18, top=200) + 1
    put("images/a.png", photo(30, 18))
    put("masks/a.png", Image.fromarray(mask))
    pipeprep.resize("images", "large", size=150, fit=first, masks="masks", mask_pad=255)
    train = packed("large", size="400x600", fit=second, enlarge=True)
    test = packed("images", "test.h5", like="s.h5")
    back = test.restore(0, train.masks[0])
    np.testing.assert_array_equal(back, train.restore(0, train.masks[0]))
    np.testing.assert_array_equal(back[back > 0], mask[back > 0])
    kept_columns = 18 if first == "crop" else 27 if (first, second) == ("shorter", "crop") else 30
    kept_rows = 12 if first == second == "crop" else 18
    assert np.count_nonzero(back) == kept_rows * kept_columns


def test_restore_needs_the_size_of_the_original():
    store = pipeprep.open(Path(__file__).parent.parent / "stores/version_1/with_sources/s.h5")
    with pytest.raises(pipeprep.StoreError, match="did not record its original's size"):
        store.restore(0, np.ones((4, 4)))


def test_values_are_kept_whatever_the_file():
    values = speckles(6, 4, top=5)
    palette = Image.fromarray(values, "P")
    palette.putpalette([200, 0, 0, 0, 0, 0, 9, 9, 90, 0, 200, 0, 255, 255, 255])
    for name in ("a.png", "a.gif", "a.bmp", "a.tif"):
        np.testing.assert_array_equal(one_mask(palette, name), values)
    np.testing.assert_array_equal(one_mask(Image.fromarray(values).convert("RGBA")), values)
    webp = encoded(Image.fromarray(values), "WEBP", lossless=True)
    np.testing.assert_array_equal(one_mask(webp, "a.webp"), values)
    np.testing.assert_array_equal(one_mask(Image.fromarray(values).convert("RGB"), "a.tif"), values)
    np.testing.assert_array_equal(one_mask(Image.fromarray(values > 2)), values > 2)
    np.testing.assert_array_equal(
        one_mask(Image.fromarray(values > 2), mask_threshold=128), values > 2
    )
    for dtype, name in (("u2", "a.png"), ("u2", "a.tif"), ("i4", "a.tif"), ("f4", "a.tif")):
        large = values.astype(dtype) * 16000
        np.testing.assert_array_equal(one_mask(Image.fromarray(large), name), large)
    put("colors.txt", "0 0 0 void\n255 255 255\n\n0,200,0\tlow bush\n9 9 90 a\n200 0 0 b\n")
    for image in (palette, palette.convert("RGB")):
        found = one_mask(image, mask_colors="colors.txt")
        np.testing.assert_array_equal(found, np.array([4, 0, 3, 2, 1])[values])
    assert pipeprep.open("one/s.h5").masks.classes == ["void", "", "low bush", "a", "b"]


@pytest.mark.parametrize(
    ("dtype", "settings"),
    [
        ("?", {}),
        ("u1", {"photometric": "miniswhite"}),
        ("u1", {"bitspersample": 4}),
        ("i1", {}),
        ("i2", {"byteorder": ">", "compression": "zlib"}),
        ("f4", {"byteorder": ">", "compression": "zlib"}),
        ("i8", {}),
        ("f8", {}),
    ],
)
def test_a_tiff_gives_the_numbers_that_were_saved(dtype, settings):
    values = speckles(6, 4, top=2 if dtype == "?" else 16).astype(dtype)
    tifffile.imwrite(file := io.BytesIO(), values, **settings)
    np.testing.assert_array_equal(one_mask(file.getvalue(), "a.tif"), values)
    if dtype == "?":
        found = one_mask(file.getvalue(), "a.tif", mask_threshold=128)
        np.testing.assert_array_equal(found, values)


def test_a_pbm_gives_0_and_1():
    values = speckles(6, 4, top=2) > 0
    for options in ({}, {"mask_threshold": 128}):
        found = one_mask(encoded(Image.fromarray(values), "PPM"), "a.pbm", **options)
        np.testing.assert_array_equal(found, values)


@pytest.mark.parametrize("dtype", ["u1", "i4"])
def test_a_tiff_with_its_own_tag_is_turned_once(dtype):
    values = speckles(6, 4)
    put("images/a.jpg", photo(6, 4), exif=tag(3))
    put("masks/a.tif", Image.fromarray(values.astype(dtype)), exif=tag(3))
    assert_masks(packed("images", masks="masks"), [turned(values, 3)])
    assert_masks(packed("images", "raw.h5", masks="masks", no_exif=True), [values])


@pytest.mark.parametrize("settings", [{}, {"bigtiff": True}, {"byteorder": ">"}], ids=str)
@pytest.mark.parametrize("compression", [None, "lzw"])
def test_a_tiff_and_its_mask_are_turned_by_their_tag_and_never_by_xmp(compression, settings):
    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    values = speckles(12, 8)
    for orientation in range(9):  # 0 stands for no tag.
        tags = [(274, "H", 1, orientation)] * bool(orientation) + [(700, "B", len(xmp), xmp)]
        file = io.BytesIO()
        tifffile.imwrite(file, values, compression=compression, extratags=tags, **settings)
        for folder in ("images", "masks"):
            put(f"{folder}/{orientation}.tif", file.getvalue())
    store = packed("images", size=8, fit="shorter", masks="masks")
    expected = [turned(values, orientation) for orientation in range(9)]
    assert_masks(store, expected)
    for row, wanted in enumerate(expected):
        np.testing.assert_array_equal(store[row][..., 0], wanted)


def test_every_png_filter_gives_what_pillow_gives():
    rng = np.random.default_rng(0)
    lines = (rng.random((400, 7)) < 0.08) * rng.integers(1, 256, (400, 7))
    lines[:, 0] = rng.integers(0, 5, 400)
    header = chunk(b"IHDR", struct.pack(">IIBBxxx", 6, 400, 8, 0))
    pixels = chunk(b"IDAT", zlib.compress(lines.astype(np.uint8).tobytes()))
    put("masks/a.png", b"".join([SIGNATURE, *header, *pixels, *chunk(b"IEND")]))
    put("images/a.jpg", photo(6, 400))
    assert_masks(packed("images", masks="masks", mask_map="255=255"), [Image.open("masks/a.png")])


def test_a_later_larger_value_is_never_clipped(drawn, path):
    packed("images", path, size=16, masks="masks")
    drawn[3] = speckles(*SIZES[3], top=60000, dtype=np.uint16)
    put("masks/im3.png", Image.fromarray(drawn[3]))
    with pytest.raises(
        pipeprep.StoreError, match=r"(?s)dtype uint8 against uint16.*overwrite=True"
    ):
        packed("images", path, size=16, masks="masks")
    assert_masks(packed("images", path, size=16, masks="masks", overwrite=True), stretched(drawn))
    put("masks/im3.png", Image.new("L", SIZES[3]))
    assert pipeprep.pack("images", path, size=16, masks="masks").outputs[0].decoded == 1
    padded = packed("images", "p.h5", size=16, fit="pad", masks="masks", mask_pad=1000)
    assert padded.masks[3][0, 0] == 1000


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.png", Image.new("L", (4, 6)), {}, "a.png: it is 6x4 and its image is 4x6"),
        ("a.jpg", Image.new("L", (6, 4)), {}, "a.jpg: this JPEG is lossy.*mask_threshold="),
        ("a.webp", Image.new("L", (6, 4)), {}, "a.webp: this WebP is lossy"),
        ("a.png", Image.new("RGB", (6, 4), "red"), {}, "a.png: it is in colour.*mask_colors="),
        ("a.png", Image.new("RGB", (6, 4), "red"), {"mask_colors": "c.txt"}, "colour 255 0 0"),
        ("a.png", Image.new("LA", (6, 4), (9, 0)), {}, "its transparency or its colours"),
        ("a.tif", Image.new("F", (6, 4), 0.5), {}, "whole numbers"),
        ("a.png", Image.new("L", (6, 4), 1), {"mask_threshold": 128}, "every mask empty"),
        ("a.png", b"", {}, "a.png: the file is empty"),
        ("b.png", Image.new("L", (6, 4)), {}, "a.jpg  has no mask\n.*b.png  has no image"),
        ("a.png", Image.new("L", (6, 4)), {"mask_colors": "bad.txt"}, "bad.txt, line 2"),
    ],
)
def test_stops_name_the_file_and_the_way_out(name, content, options, message):
    put("c.txt", "0 0 0 void\n")
    put("bad.txt", "0 0 0 void\n0 0 0 again\n")
    with pytest.raises(pipeprep.DataError, match=message):
        one_mask(content, name, **options)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--mask-threshold 9", "--mask-threshold needs --masks"),
        ("--masks images", "--mask-suffix _mask"),
        ("--masks masks --rle runs", "cannot go with it"),
        ("--masks masks --no-exif --mask-frame upright", "would not lie on them"),
        ("--rle runs", "--rle needs --rle-order"),
        ("--rle runs --rle-order rows", "--rle needs a table"),
    ],
)
def test_options_that_make_no_sense(drawn, flags, message):
    done = cli("pack", "images", "s.h5", "--size", 8, *flags.split())
    assert done.returncode == 2 and message in done.stderr


def test_the_stop_names_the_ending_of_the_masks(drawn):
    for mask in list(Path("masks").iterdir()):
        mask.rename(mask.with_stem(mask.stem + "-gt"))
    done = cli("pack", "images", "s.h5", "--size", 8, "--masks", "masks")
    assert done.returncode == 1 and "add --mask-suffix=-gt." in done.stderr
    cli("pack", "images", "s.h5", "--size", 8, "--masks", "masks", "--mask-suffix=-gt")
    assert len(pipeprep.open("s.h5").masks) == 4


def test_subset_and_skip_bad_keep_each_mask_with_its_image(drawn, path):
    Path("masks/im1.png").rename("masks/other.png")
    with pytest.raises(pipeprep.DataError, match="subset=True to keep the 3"):
        packed("images", path, size=16, masks="masks")
    store = packed("images", path, size=16, masks="masks", subset=True)
    assert_masks(store, stretched([drawn[0], *drawn[2:]]))
    pipeprep.resize("images", "small", size=16, masks="masks", subset=True)
    assert pipeprep.verify(path, "small", source="images").ok

    Path("masks/other.png").unlink()
    put("masks/im0.png", Image.new("L", (3, 3)))
    store = packed("images", "skip.h5", size=16, masks="masks", skip_bad=True)
    assert store.ids.tolist() == ["im2", "im3"]
    assert_masks(store, stretched(drawn[2:]))


def test_masks_are_found_wherever_they_lie(drawn):
    for number in range(4):
        shutil.copy(f"masks/im{number}.png", put(f"mixed/im{number}_mask.png", b""))
        for folder in ("mixed", "same", "around", f"classes/c{number // 2}"):
            shutil.copy(f"images/im{number}.jpg", put(f"{folder}/im{number}.jpg", b""))
        for stain in ("red", "blue"):
            put(f"stains/im{number}_{stain}.png", Image.new("L", SIZES[number]))
        shutil.copy(f"masks/im{number}.png", f"stains/im{number}_mask.png")
    shutil.copytree("masks", "same", dirs_exist_ok=True)
    shutil.copytree("masks", "around/masks")
    for kind in ("zip", "gztar"):
        shutil.make_archive(f"../{Path.cwd().name}-data", kind)
    data = f"../{Path.cwd().name}-data"
    for source, options in [
        ("mixed", {"mask_suffix": "_mask"}),
        ("mixed", {"masks": "mixed", "mask_suffix": "_mask"}),
        ("same", {"mask_suffix": ".png"}),
        ("around", {"masks": "around/masks"}),
        ("classes", {"masks": "masks"}),
        ("stains", {"mask_suffix": "_mask", "channels": "red,blue"}),
        (f"{data}.zip/images", {"masks": f"{data}.zip/masks"}),
        (f"{data}.tar.gz/images", {"masks": f"{data}.tar.gz/masks"}),
        (f"{data}.tar.gz/mixed", {"mask_suffix": "_mask"}),
    ]:
        assert_masks(packed(source, size=16, overwrite=True, **options), stretched(drawn))
        assert pipeprep.verify("s.h5", source=source).ok, source
    pipeprep.resize("stains", "small", size=16, mask_suffix="_mask", channels="red,blue")
    assert_masks(packed("small", overwrite=True), stretched(drawn))
    put("masks/im0.bmp", Image.new("L", SIZES[0]))
    with pytest.raises(pipeprep.DataError, match=r"im0\.jpg  could have any of im0\.bmp, im0\.png"):
        packed("images", size=16, masks="masks", overwrite=True)


def test_paths_given_one_by_one_find_their_masks(drawn):
    def check(paths, **options):
        store = packed(paths, size=16, overwrite=True, **options)
        assert_masks(store, stretched([drawn[2], drawn[0]]))
        assert pipeprep.verify("s.h5", source=paths).ok

    paths = ["images/im2.jpg", "images/im0.jpg"]
    check(paths, masks="masks")
    pipeprep.resize("images", "small", size=16, masks="masks")
    check(["small/im2.jpg", "small/im0.jpg"])
    with pytest.raises(pipeprep.UsageError, match="its own mask"):
        packed(["masks/im0.png"], "other.h5", masks="masks")
    shutil.copytree("masks", "images", dirs_exist_ok=True)
    check(paths, mask_suffix=".png")


def test_the_one_folder_beside_the_masks_is_no_class(drawn):
    store = packed(".", size=16, masks="masks")
    assert store.targets is None and store.ids[0] == "images/im0"
    assert_masks(store, stretched(drawn))


def from_npy(data):
    return np.load(io.BytesIO(data))


def test_masks_go_with_images_that_the_user_decodes(drawn):
    for number, mask in enumerate(drawn):
        np.save(put(f"arrays/im{number}.npy", b""), mask.astype(np.uint16) * 100)
    options = {"decode": from_npy, "window": "minmax", "masks": "masks"}
    assert_masks(packed("arrays", size=16, **options), stretched(drawn))
    assert pipeprep.verify("s.h5", source="arrays").ok


def test_a_concatenation_has_each_stores_masks_and_geometry(drawn):
    first = packed("images", "a.h5", size=16, masks="masks")
    second = packed("images", "b.tfrec", size=16, masks="masks", fit="pad")
    both = pipeprep.concat([first, second])
    assert_masks(both, [*first.masks, *second.masks])
    np.testing.assert_array_equal(both.restore(7, drawn[0]), second.restore(3, drawn[0]))


def test_a_config_files_test_set_has_no_masks(drawn):
    shutil.copytree("images", "unseen")
    options = 'source = "images"\nstore = "s.h5"\nsize = 16\nmasks = "masks"\nmask_threshold = 2\n'
    put("job.toml", options + '[test]\nsource = "unseen"\nstore = "test.h5"\n')
    pipeprep.pack(config="job.toml")
    assert pipeprep.open("s.h5").masks and pipeprep.open("test.h5").masks is None


def test_a_changed_or_damaged_mask_redoes_its_row_alone(drawn, path):
    def again():
        (output,) = pipeprep.pack("images", path, size=16, masks="masks", folds=2).outputs
        return output.status, output.decoded

    def changes(**options):
        (checked,) = pipeprep.verify(path, source="images", **options).stores
        return [(fault.name, fault.cause) for fault in checked.changes]

    put("masks/im2.png", b"")
    with pytest.raises(pipeprep.DataError):
        again()
    put("masks/im2.png", Image.new("L", SIZES[2]))
    assert [again(), again()] == [("written", 1), ("up to date", 0)]
    put("masks/im2.png", Image.fromarray(drawn[2]))
    assert changes() == [("im2", "has its mask changed")]
    assert again() == ("updated", 1)
    store, whole = pipeprep.open(path), bytes_of(path)
    assert_masks(store, stretched(drawn))

    place = store.stored.contents.index[1, 1]
    flip(store.stored.parts[place["part"]], int(place["offset"]) + 50)
    with pytest.raises(pipeprep.StoreError):
        pipeprep.open(path).masks[1]
    assert again() == ("repaired", 1) and bytes_of(path) == whole
    with pytest.raises(pipeprep.StoreError, match="it has masks, and this job has none"):
        packed("images", path, size=16, fit="stretch", folds=2)

    Path("masks").rename("moved")
    assert "--masks" in changes()[0][1]
    Path("moved/im0.png").rename("moved/x.png")
    assert changes(masks="moved") == [
        ("im0", "has its mask removed"),
        ("x.png", "is a mask without an image"),
    ]


def test_processes_and_a_cluster_write_the_same_bytes(drawn, monkeypatch):
    from distributed import LocalCluster

    from pipeprep.packing.render import dispatch

    options = {"size": 16, "masks": "masks", "mask_threshold": 9}
    packed("images", "threads.h5", **options)
    with LocalCluster(n_workers=1, processes=False, dashboard_address=None, protocol="tcp") as here:
        packed("images", "cluster.h5", scheduler=here.scheduler_address, **options)
    monkeypatch.setattr(dispatch, "_suits_processes", lambda *_: True)
    packed("images", "processes.h5", jobs=2, **options)
    assert bytes_of("threads.h5") == bytes_of("cluster.h5") == bytes_of("processes.h5")


def test_folds_are_stratified_by_the_classes_present(path):
    classes = np.random.default_rng(0).permutation([0] * 25 + [1] * 15 + [2] * 5 + [3] * 5)
    for number, value in enumerate(classes):
        mask = np.zeros((16, 16), np.uint8)
        mask[:4], mask[:2] = min(value, 1), value
        put(f"images/{number}.png", photo(16, 16, number))
        put(f"masks/{number}.png", Image.fromarray(mask))
    store = packed("images", path, masks="masks", folds=5)
    assert store.masks[:].max(axis=(1, 2)).tolist() == classes.tolist()
    for one in (store, packed(path, "again.h5", folds=5, seed=1)):
        for fold in range(5):
            found = one.split(fold)[1].masks[:].max(axis=(1, 2))
            assert np.bincount(found).tolist() == [5, 3, 1, 1]


def test_info_counts_pixels_and_draws_the_masks():
    mask = np.zeros((128, 128), np.uint8)
    mask[:32] = 1
    put("images/a.png", Image.new("RGB", (128, 128)))
    put("masks/a.png", Image.fromarray(mask))
    packed("images", masks="masks")
    report = pipeprep.info("s.h5", preview="sheet.png")
    assert report.masks.pixels == {"0": 12288, "1": 4096} and "25.0%" in str(report)
    assert '"1": 4096' in cli("info", "s.h5", "--json").stdout
    sheet = Image.open("sheet.png")
    assert [sheet.getpixel((60, y)) for y in (20, 100)] == [(114, 0, 0), (0, 0, 0)]


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_h5py_numpy_and_tensorflow_read_the_masks(drawn, dtype):
    import tensorflow as tf

    drawn[1] = speckles(*SIZES[1], top=np.iinfo(dtype).max, dtype=dtype)
    put("masks/im1.png", Image.fromarray(drawn[1]))
    for name in ("s.h5", "s.npy", "s.tfrec"):
        packed("images", name, size=16, masks="masks")
    with h5py.File("s.h5") as file:
        np.testing.assert_array_equal(file["masks"], stretched(drawn))
    with open("s.npy", "rb") as file:
        arrays = [np.load(file) for _ in iter(lambda: file.peek(1), b"")]
    np.testing.assert_array_equal(arrays[-1], stretched(drawn))
    records = tf.data.TFRecordDataset(list(map(str, Path("s.tfrec").glob("*.tfrec"))))
    wanted = {"mask": tf.io.FixedLenFeature([], tf.string)}
    pngs = [tf.io.parse_single_example(record, wanted)["mask"] for record in records]
    masks = [tf.io.decode_png(png, dtype=dtype)[..., 0] for png in pngs]
    np.testing.assert_array_equal(masks, stretched(drawn))
