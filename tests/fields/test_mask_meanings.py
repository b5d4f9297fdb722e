"""Masks that could be read in two ways: the stops, the options that settle them, and sound sets."""

import io
import shutil
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image, ImageFilter

import pipeprep
from pipeprep.fields.mask import findings
from pipeprep.packing.render import worker
from pipeprep.system.memory import MemoryBudget, reuse_large_blocks
from tests.drawing import encoded, photo, put
from tests.fields.test_masks import assert_masks, speckles, tag, turned
from tests.helpers import cli, packed

BLACK, RED, GREEN, WHITE = (0, 0, 0), (255, 0, 0), (0, 255, 0), (255, 255, 255)


def blocks(*values, dtype=np.uint8):
    """32 by 32, with a block of each value side by side, off the centre."""
    mask = np.zeros((32, 32), dtype)
    for number, value in enumerate(values):
        mask[5:15, 3 + 8 * number : 11 + 8 * number] = value
    return mask


def blurred(radius):
    return Image.fromarray(blocks(255, 255)).filter(ImageFilter.GaussianBlur(radius))


def with_palette(mask, *colors):
    image = Image.fromarray(mask)
    image.putpalette(np.ravel(colors).tolist())
    return image


def draw(*masks, start=0, suffix=".png", **image_settings):
    for number, mask in enumerate(masks, start):
        put(f"images/{number:03}.jpg", photo(32, 32, number), **image_settings)
        content = Image.fromarray(mask) if isinstance(mask, np.ndarray) else mask
        put(f"masks/{number:03}{suffix}", content)


def pack(path="s.h5", **options):
    return packed("images", path, masks="masks", **options)


def unrecorded_looks():
    """Rows are made as by version 0.3."""
    return mock.patch.object(findings, "of_values", lambda values, look: 0)


def spaced(values, step):
    """Each value in a pixel or a line of its own, with background between."""
    mask = np.zeros((32, 32), np.uint8)
    mask[::step, :: 32 // np.shape(values)[1]] = values
    return mask


def as_tiff(values):
    tifffile.imwrite(file := io.BytesIO(), values)
    return file.getvalue()


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        ([blocks()] * 70 + [blocks(255)], r"0 and white.*\n  070 .*mask_threshold=128"),
        ([blocks(65535, dtype=np.uint16), blocks()], "mask_threshold=32768"),
        ([blocks(1), blocks(1), blocks(255)], r'others 0 and white.*\n  002 .*mask_map="255=1"'),
        ([blocks(), blocks() + 255], "0 and white"),
        ([blurred(1)], "soft edges"),
        ([blurred(1).quantize()], "soft edges"),
        ([np.where(speckles(32, 32, top=9), blocks(255), blocks(255) ^ 1)], "0 and white"),
        ([blurred(3), blocks(255)], "soft edges"),
        ([Image.open(io.BytesIO(encoded(Image.fromarray(blocks(255)))))], "soft edges"),
        ([Image.fromarray(blocks(255)).reduce(2).resize((32, 32), 2)], "soft edges"),
    ],
)
def test_black_and_white_masks_stop_until_an_option_says_what_they_are(masks, message):
    draw(*masks)
    for build, output in ((pipeprep.pack, "s.h5"), (pipeprep.resize, "small")):
        with pytest.raises(pipeprep.DataError, match=f"(?s){message}"):
            build("images", output, size=32, masks="masks")
    report = pipeprep.pack("images", "s.h5", size=32, masks="masks", mask_map="255=255")
    assert report.outputs[0].decoded == 0
    assert_masks(pipeprep.open("s.h5"), masks)


@pytest.mark.parametrize(
    "masks",
    [
        [blocks(7, 255), blocks(255), blocks(255), blocks(20)],
        [blocks(1, 255), blocks(1), blocks(255)],
        [blocks(1), blocks() + 255],
        [blocks(1, 2), blocks() + 255, blocks() + 255],
        [spaced(np.arange(256).reshape(16, 16), 2)],
        [spaced(np.repeat([[64], [128], [192], [255]], 32, axis=1), 8)],
        [np.pad(np.arange(36, dtype="u1").reshape(6, 6).repeat(3, 0).repeat(3, 1) * 7, 7)],
        [blocks(128, 255), blocks(255)],
        [blocks(85), blocks(170), blocks(255)],
        [speckles(32, 32, top=256)],
        [speckles(32, 32, top=4) * 85],
        [np.kron(np.arange(256, dtype=np.uint8).reshape(16, 16) // 4 * 4, np.ones((2, 2), "u1"))],
        [np.where(blocks(1, 1), speckles(32, 32), 255).astype(np.uint8)],
    ],
)
def test_class_numbers_beside_255_are_kept(masks):
    draw(*masks)
    assert_masks(pack(), masks)


def test_a_map_of_white_leaves_no_greys_behind():
    draw(blurred(1))
    for pairs in ("255=1", "255=1,-1=255"):
        with pytest.raises(pipeprep.DataError, match="soft edges"):
            pack(mask_map=pairs)
    store = pack(mask_map={level: level // 128 for level in range(256)})
    assert_masks(store, [np.array(blurred(1)) >= 128])


def test_negative_values_do_not_hide_soft_edges():
    draw(as_tiff(np.array(blurred(1), "i2") - blocks(0, 0, 0, 1)), suffix=".tif")
    with pytest.raises(pipeprep.DataError, match="soft edges"):
        pack(mask_map="255=1,-1=255")


def test_white_is_meant_only_where_the_map_makes_it():
    draw(blocks(7), blocks(7, 1))
    assert_masks(pack(mask_map="7=255,1=0"), [blocks(255)] * 2)
    draw(blocks(1), blocks(255))
    with pytest.raises(pipeprep.DataError, match="others 0 and white"):
        pack("other.h5", mask_map="7=255")


@pytest.mark.parametrize(
    ("first", "added", "options", "message"),
    [
        (blocks(1), blocks(255), {}, "others 0 and white"),
        (blocks(), blocks(255), {}, "0 and white"),
        (blocks(255), blocks(1), {"mask_threshold": 128}, "would erase 1 mask"),
        (with_palette(blocks(1), BLACK, RED), with_palette(blocks(1), BLACK, GREEN), {}, "palett"),
    ],
)
def test_an_update_sees_old_masks_beside_new_ones(path, first, added, options, message):
    draw(first)
    before = pack(path, **options).masks[:]
    draw(added, start=1)
    for _ in range(2):  # The second time, the new row is in a draft.
        with pytest.raises(pipeprep.DataError, match=message):
            pack(path, **options)
    assert_masks(pipeprep.open(path), before)


def test_a_cluster_that_writes_shards_is_checked_too():
    from distributed import LocalCluster

    draw(blocks(1), blocks(), blocks(255), blocks(1))
    with LocalCluster(n_workers=1, processes=False, dashboard_address=None, protocol="tcp") as here:
        options = {"scheduler": here.scheduler_address, "shards": 2}
        with pytest.raises(pipeprep.DataError, match="others 0 and white"):
            pack("s.tfrec", **options)
        store = pack("s.tfrec", mask_map="255=1", **options)
    assert store.select("002").masks[0].tolist() == blocks(1).tolist()


def test_white_that_was_meant_is_not_asked_about_again():
    draw(blocks(255))
    pack(mask_map="255=255")
    draw(blocks(0, 255), start=1)
    assert_masks(pack(), [blocks(255), blocks(0, 255)])
    draw(blocks(1), start=2)
    with pytest.raises(pipeprep.DataError, match="others 0 and white"):
        pack()


def test_a_threshold_erases_no_mask_on_another_scale():
    draw(blocks(255), blocks(1), blocks(1, 2))
    with pytest.raises(pipeprep.DataError, match=r"(?s)erase 2 masks.*mask_threshold=1 keeps"):
        pack(mask_threshold=128)
    assert_masks(pack(mask_threshold=1), [blocks(1), blocks(1), blocks(1, 1)])
    store = pack("meant.h5", mask_threshold=128, mask_map="1=1,2=2")
    assert_masks(store, [blocks(1), blocks(), blocks()])


@pytest.mark.parametrize(
    ("kept", "emptied", "threshold"),
    [
        (blocks(1, 20), blocks(1), 2),
        (blocks(128, 255), blocks(128), 200),
        (blocks(255), speckles(32, 32, top=6), 128),
    ],
)
def test_a_threshold_may_empty_lower_classes_and_noise(kept, emptied, threshold):
    draw(kept, emptied)
    assert_masks(pack(mask_threshold=threshold), [kept >= threshold, blocks()])


def test_a_map_is_given_as_text_a_file_or_a_dict():
    draw(blocks(1, 2, 9))
    put("pairs.txt", "# from = to\n1 = 2  # road\n\n2=1, 40=3\n")
    put("job.toml", "mask_map = {1 = 2, 2 = 1}\n")
    for given in ("1=2,2=1", "pairs.txt", Path("pairs.txt"), {1: 2, 2: 1}, [(1, 2), (2, 1)]):
        assert_masks(pack(mask_map=given, overwrite=True), [blocks(2, 1, 9)])
    assert_masks(pack(config="job.toml", overwrite=True), [blocks(2, 1, 9)])
    assert_masks(pack(mask_map="9=300", overwrite=True), [blocks(1, 2, 300, dtype=np.uint16)])


def test_a_map_is_recorded_and_applied_once(path):
    table = np.full(34, 255, np.uint8)
    table[15:] = np.arange(19)
    put("pairs.txt", "".join(f"{old}={new}\n" for old, new in enumerate(table)))
    masks = [speckles(32, 32, seed, top=34) for seed in range(3)]
    draw(*masks[:2])
    pack(path, mask_map="pairs.txt", size=32)
    draw(masks[2], start=2)
    assert_masks(pack(path, mask_map="pairs.txt", size=32), table[masks])
    assert pipeprep.verify(path, source="images").ok
    for other in ("0=255", None):
        with pytest.raises(pipeprep.StoreError, match="mask_map"):
            pack(path, mask_map=other, size=32)

    pipeprep.resize("images", "small", size=32, masks="masks", mask_map="pairs.txt")
    for options in ({}, {"mask_map": "pairs.txt"}):
        assert_masks(packed("small", "again.h5", **options), table[masks])
    with pytest.raises(pipeprep.UsageError, match="not resized with this `mask_map=`"):
        packed("small", "other.h5", mask_map="1=2")


@pytest.mark.parametrize(("dtype", "void"), [("i1", -1), ("i2", -1), ("f4", -9999), ("i4", 70000)])
def test_a_map_takes_values_that_a_store_cannot_hold(dtype, void):
    draw(as_tiff(blocks(void, 3, dtype=dtype)), suffix=".tif")
    with pytest.raises(pipeprep.DataError, match=f'mask_map="{void}=255"'):
        pack(mask_map="3=1")
    assert_masks(pack(mask_map={void: 255, 3: 1}), [blocks(255, 1)])


def test_the_shell_takes_a_repeated_map_that_begins_with_a_minus():
    draw(as_tiff(blocks(-1, 1, dtype="i2")), suffix=".tif")
    cli("pack", "images", "s.h5", "--masks", "masks", "--mask-map", "-1=255", "--mask-map", "1=2")
    assert_masks(pipeprep.open("s.h5"), [blocks(255, 2)])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("1=2,1=3", "both 1=2 and 1=3"),
        ("255=-1", "from 0 to 65535"),
        ("1=a", "takes pairs"),
        ("1=2=3", "takes pairs"),
        ({1: 2.5}, "takes pairs"),
        ({}, "takes pairs"),
        ("empty.txt", "no pairs"),
        (["1=2", "1=3"], "both 1=2 and 1=3"),
        ("bad.txt", "bad.txt, line 2"),
        ("absent.txt", "absent.txt"),
    ],
)
def test_a_faulty_map_is_refused(given, message):
    draw(blocks(1))
    put("bad.txt", "1=2\n3 4\n")
    put("empty.txt", "# none\n")
    with pytest.raises(pipeprep.PipeprepError, match=message):
        pack(mask_map=given)


@pytest.mark.parametrize("suffix", [".png", ".gif", ".bmp", ".tif"])
def test_palettes_that_disagree_stop(suffix):
    first = with_palette(blocks(1, 2), BLACK, RED, GREEN)
    draw(first, with_palette(blocks(2, 1), BLACK, GREEN, RED), suffix=suffix)
    for options in ({}, {"mask_threshold": 2}, {"mask_map": "255=255"}):
        with pytest.raises(pipeprep.DataError, match=r"(?s)255 0 0 as number 2.*mask_colors="):
            pack(**options)
    put("colors.txt", "0 0 0\n255 0 0\n0 255 0\n")
    assert_masks(pack(mask_colors="colors.txt"), [blocks(1, 2)] * 2)
    assert_masks(pack("numbers.h5", mask_map="1=1,2=2"), [blocks(1, 2), blocks(2, 1)])


@pytest.mark.parametrize(("other", "suffix"), [(blocks(5), ".gif"), (blocks(3), ".png")])
def test_gifs_that_pillow_renumbered_stop(other, suffix):
    draw(blocks(3), suffix=".gif")
    draw(other, start=1, suffix=suffix)
    with pytest.raises(pipeprep.DataError, match="3 3 3 as number 1"):
        pack()


def test_palettes_may_differ_where_no_pixel_shows_it():
    masks = [blocks(1, 2), blocks(1), blocks(), blocks(2, 3), blocks(3, 2)]
    draw(
        with_palette(masks[0], BLACK, RED, GREEN, GREEN),
        with_palette(masks[1], BLACK, RED, WHITE),
        with_palette(masks[2], BLACK),
        with_palette(masks[3], BLACK, WHITE, GREEN, GREEN),
        masks[4],
    )
    assert_masks(pack(), masks)
    shutil.rmtree("masks")
    draw(*[blocks(255), blocks()] * 2, blocks(), suffix=".gif")
    assert_masks(pack(overwrite=True), [blocks(1), blocks()] * 2 + [blocks()])


@pytest.mark.parametrize("orientation", [2, 3, 6])
def test_a_frame_that_no_size_proves_stops(orientation):
    draw(blocks(), exif=tag(orientation))
    pack()  # An empty mask lies right either way.
    draw(blocks(1), start=1, exif=tag(orientation))
    with pytest.raises(pipeprep.DataError, match=r'(?s)\n  001 .*mask_frame="stored"'):
        pack()
    stored = [blocks(), turned(blocks(1), orientation)]
    assert_masks(pack("a.h5", mask_frame="upright"), [blocks(), blocks(1)])
    assert_masks(pack("b.h5", mask_frame="stored"), stored)
    put("images/002.jpg", photo(32, 16), exif=tag(6))
    put("masks/002.png", Image.new("L", (32, 16)))
    assert_masks(pack("c.h5", size=32), [*stored, blocks()])


@pytest.mark.parametrize(
    ("image", "mask", "pattern"),
    [
        ("case2/a", "case3/a", None),
        ("a", "case3/a", None),
        ("1/2/a", "2/1/a", None),
        ("test/a", "train_masks/a", None),
        ("case2/images/a", "case3/masks/a", None),
        ("case2/images/a", "case2/masks/a", "{id}"),
        ("train/a", "train_masks/a", "{id}"),
        ("a", "case1/a", "{id}"),
        ("7", "007", "{id}"),
        ("a", "part1/a", "*/{id}"),
        ("deep/down/a", "a", "{id}"),
    ],
)
def test_a_mask_in_folders_of_its_own_needs_a_pattern(image, mask, pattern):
    put(f"case1/{image}.jpg", photo(32, 32))
    put(f"drawn/{mask}.png", Image.fromarray(blocks(1)))
    options = {"masks": "drawn", "no_target": True}
    if pattern != "{id}":
        with pytest.raises(pipeprep.DataError, match="has no mask"):
            packed("case1", subset=True, **options)
    if pattern:
        assert_masks(packed("case1", mask_pattern=pattern, **options), [blocks(1)])
        assert pipeprep.verify("s.h5", source="case1").ok


@pytest.mark.parametrize("dtype", ["u1", "i2"])
def test_overviews_are_not_pages(dtype):
    def tiff(subfiletype):
        with tifffile.TiffWriter(file := io.BytesIO()) as writer:
            writer.write(blocks(1, 2, dtype=dtype), metadata=None)
            writer.write(np.zeros((16, 16), dtype), subfiletype=subfiletype, metadata=None)
        return file.getvalue()

    draw(tiff(0), suffix=".tif")
    with pytest.raises(pipeprep.DataError, match="several pages"):
        pack()
    draw(tiff(1), suffix=".tif")
    assert_masks(pack(), [blocks(1, 2)])


def test_a_tiff_that_pillow_cannot_unpack_keeps_its_palette():
    def tiff(mask, *colors):
        levels = np.zeros((3, 256), np.uint16)
        levels[:, : len(colors)] = np.transpose(colors) * 257
        tifffile.imwrite(file := io.BytesIO(), mask, colormap=levels, bigtiff=True, byteorder=">")
        return file.getvalue()

    draw(tiff(blocks(1), BLACK, RED), tiff(blocks(2), BLACK, GREEN, RED), suffix=".tif")
    with pytest.raises(pipeprep.DataError, match="palettes differ"):
        pack()
    put("colors.txt", "0 0 0\n255 0 0\n")
    assert_masks(pack(mask_colors="colors.txt"), [blocks(1)] * 2)


@pytest.mark.parametrize("options", [{}, {"size": 32}, {"size": 32, "fit": "crop"}])
def test_a_smaller_store_keeps_every_labelled_region(options):
    draw(blocks(1))
    pack("full.h5", **options)
    direct = pack("direct.h5", size="32x8").masks[:]
    assert direct.any()
    assert_masks(packed("full.h5", "small.h5", size="32x8"), direct)
    assert not packed("full.h5", "cropped.h5", size="32x8", fit="crop").masks[0].any()
    if not options:
        assert_masks(pack("like.h5", like="full.h5", size="32x8"), direct)


def test_concat_refuses_two_values_for_an_object(path):
    draw(*[blocks()] * 60, blocks(255))
    white, ones = pack(path, mask_map="255=255"), pack("ones.h5", mask_threshold=128)
    mapped = pack("mapped.h5", mask_map="255=1")
    for others in (ones, mapped.subset([0, 60])):
        with pytest.raises(pipeprep.UsageError, match="has masks of 0 and white"):
            pipeprep.concat([others, white])
    draw(blocks(1, 255))
    for other in (mapped, pack("ignoring.h5")):
        assert pipeprep.concat([ones, other]).masks[60].max() == 1


def left_half(data):
    return np.asarray(Image.open(io.BytesIO(data)))[:, :16]


def whole(data):
    return np.asarray(Image.open(io.BytesIO(data)))


def test_runs_need_a_decoder_that_keeps_the_size():
    put("images/a.png", photo(32, 32))
    put("runs.csv", f"id,runs\na,{pipeprep.to_rle(blocks(1), 'rows')}\n")
    options = {"labels": "runs.csv", "rle": "runs", "rle_order": "rows"}
    with pytest.raises(pipeprep.DataError, match="32x32, and `decode=` gives 32x16"):
        packed("images", decode=left_half, **options)
    assert_masks(packed("images", decode=whole, **options), [blocks(1)])


def test_to_rle_takes_pillows_booleans():
    values = np.asarray(Image.fromarray(blocks(255)).convert("1"))
    assert pipeprep.to_rle(values, "rows") == pipeprep.to_rle(blocks(1), "rows")


def test_large_masks_take_turns(monkeypatch):
    monkeypatch.setattr(worker, "PIXEL_MEMORY", MemoryBudget(60_000_000))
    for number in range(8):
        put(f"images/{number}.jpg", Image.new("RGB", (1000, 800)))
    rows = [(number, kind, "1 5") for number in range(8) for kind in range(32)]
    table = pd.DataFrame(rows, columns=["id", "kind", "runs"])
    options = {"labels": table, "rle": "runs", "rle_class": "kind", "rle_order": "rows"}
    reuse_large_blocks()  # Its one large block would be counted.
    tracemalloc.start()
    try:
        packed("images", size=16, jobs=8, **options)
        assert tracemalloc.get_traced_memory()[1] < 75_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("options", "stored"),
    [({"mask_threshold": 128}, 1), ({"mask_map": "255=1"}, 1), ({"mask_map": "255=255"}, 255)],
)
def test_a_resized_folder_that_was_never_checked_stops_and_takes_the_options(options, stored):
    draw(blocks(255), blocks())
    with unrecorded_looks():
        pipeprep.resize("images", "small", size=32, masks="masks", mask_map="255=255")
    with pytest.raises(pipeprep.DataError, match=r"0 and white"):
        packed("small")
    assert_masks(packed("small", **options), [blocks(stored), blocks()])
    assert pipeprep.verify("s.h5", source="small").ok


def test_what_resize_accepted_packs_with_no_option():
    draw(blocks(255))
    pipeprep.resize("images", "small", size=32, masks="masks", mask_map="255=255")
    assert_masks(packed("small"), [blocks(255)])


def test_a_map_leaves_a_resized_folders_padding_alone():
    draw(blocks(1))
    pipeprep.resize("images", "small", size="32x48", fit="pad", masks="masks")
    with pytest.raises(pipeprep.UsageError, match="not resized with this `mask_map=`"):
        packed("small", mask_map="0=2")
    assert_masks(packed("small", mask_map="1=2"), [np.pad(blocks(2), [(0, 0), (8, 8)])])


def test_concat_sees_every_mask():
    ones = [np.roll(blocks(1), shift) for shift in range(200)]
    draw(*ones)
    first = pack()
    draw(blocks(255), start=200)
    with pytest.raises(pipeprep.UsageError, match="has masks of 0 and white"):
        pipeprep.concat([first, pack("mixed.h5", mask_map="255=255")])


def test_concat_reads_masks_whose_looks_were_not_recorded():
    draw(blocks(), blocks(255))
    with unrecorded_looks():
        white = pack(mask_map="255=255")
    with pytest.raises(pipeprep.UsageError, match="has masks of 0 and white"):
        pipeprep.concat([white, pack("ones.h5", mask_threshold=128)])
