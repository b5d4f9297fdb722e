"""--tile, and what follows a row's region."""

import io
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image, ImageOps

import pipeprep
from pipeprep.imaging.decoders.jpeg import Jpeg
from tests.drawing import encoded, noise, photo, put
from tests.helpers import bytes_of, damage_row, packed, psnr
from tests.imaging.scans import dicom, ramp

TILES = {"tile": 32, "overlap": 8}


@pytest.fixture
def scenes():
    """Four lossless images in `in/`, one smaller than a tile, with masks and a table."""
    drawn = {}
    for seed, size in enumerate([(70, 50), (32, 32), (56, 80), (20, 40)]):
        drawn[f"s{seed}"] = image = np.asarray(noise(*size, seed))
        put(f"in/s{seed}.png", Image.fromarray(image))
        put(f"masks/s{seed}.png", Image.fromarray(image[..., 0] // 64))
    put("t.csv", "id,label,patient\n" + "".join(f"s{n},{n % 2},p{n}\n" for n in range(4)))
    return drawn


def pack(path="s.h5", **options):
    return pipeprep.pack("in", path, **TILES | options, quiet=True).outputs[0]


def cut(image, region):
    left, top, right, bottom = region
    return np.asarray(image)[top:bottom, left:right]


def turned(image, orientation, kind, **settings):
    exif = Image.Exif()
    exif[274] = orientation
    return encoded(image, kind, exif=exif, **settings)


def test_tiles_and_their_masks_stitch_back_exactly(scenes, path):
    encoding = "png" if path.suffix == ".tfrec" else "raw"
    store = packed("in", path, masks="masks", labels="t.csv", encoding=encoding, **TILES)
    assert store.shape == (6 + 1 + 6 + 2, 32, 32, 3)
    assert store.regions[:6].tolist() == [
        [left, top, left + 32, top + 32] for top in (0, 18) for left in (0, 24, 38)
    ]
    assert store.ids[:2].tolist() == ["s0@0", "s0@1"]
    assert list(store.table) == ["id", "label", "patient"]
    assert store.targets.tolist() == [int(name[1]) % 2 for name in store.originals]
    for (name, whole), (_, mask) in zip(
        store.stitch(store), store.stitch(store.masks), strict=True
    ):
        assert np.array_equal(whole, scenes.pop(name))
        assert np.array_equal(mask, whole[..., 0] // 64)
    assert not scenes
    assert pipeprep.verify(path, source="in", labels="t.csv", quiet=True).ok


def test_a_small_image_lies_in_the_corner_of_its_tile(scenes):
    store = packed("in", **TILES).select("s3@1")
    assert store.regions.tolist() == [[0, 8, 20, 40]]
    assert np.array_equal(store[0][:, :20], scenes["s3"][8:]) and not store[0][:, 20:].any()
    half = packed("in", "half.h5", size=16, **TILES).select("s3@1")
    assert half[0][:, :10].all() and not half[0][:, 10:].any()
    restored = half.restore(0, np.arange(16)[None].repeat(16, 0) + 1)
    assert not restored[:8].any() and restored[8].tolist() == (np.arange(20) // 2 + 1).tolist()


def test_stitch_averages_and_takes_predictions_as_it_needs_them(scenes):
    store, taken = packed("in", **TILES), []
    stitched = store.stitch(taken.append(n) or np.full((4, 4, 2), n) for n in range(len(store)))
    name, whole = next(stitched)
    assert (name, whole.shape, len(taken)) == ("s0", (50, 70, 2), 6)
    assert whole[[0, 0, 20, 49], [0, 30, 30, 69], 1].tolist() == [0, 0.5, 2, 5]
    for wrong in ([store[0]], iter([store[0]]), iter([store[0]] * 99)):
        with pytest.raises(pipeprep.UsageError, match="each of 15 rows"):
            list(store.stitch(wrong))


def test_regions_follow_views_and_concatenations(scenes):
    tiles, whole = packed("in", **TILES), packed("in", "whole.h5", size=32)
    order = np.random.default_rng(0).permutation(len(tiles))
    view = tiles.subset(order).with_columns(weight=1).load()
    assert all(np.array_equal(image, scenes[name]) for name, image in view.stitch(view))
    joined = pipeprep.concat([view, whole])
    assert joined.originals.tolist() == [*tiles.originals[order], *scenes]
    assert joined.regions[:-3].tolist() == [*tiles.regions[order].tolist(), [0, 0, 70, 50]]
    with h5py.File("s.h5") as tiled, h5py.File("whole.h5") as plain:
        assert np.array_equal(tiled["regions"], tiles.regions) and "regions" not in plain


@pytest.mark.parametrize("orientation", range(2, 9))
def test_regions_are_of_the_upright_image(orientation):
    files = {"a.png": turned(noise(75, 51), orientation, "PNG")}
    files["b.jpg"] = turned(photo(301, 203), orientation, "JPEG", quality=98)
    for name, data in files.items():
        put(f"{name[0]}/{name}", data)
    a, b = (ImageOps.exif_transpose(Image.open(io.BytesIO(data))) for data in files.values())
    for exact in (False, True):
        store = packed("a", f"a{exact}.h5", exact=exact, **TILES)
        assert np.array_equal(next(store.stitch(store))[1], a)
        store = packed("b", f"b{exact}.h5", tile=128, size=32, exact=exact)
        for tile, region in zip(store, store.regions.tolist(), strict=True):
            expected = b.crop(region).resize((32, 32), Image.Resampling.BICUBIC)
            assert psnr(tile, expected) > (60 if exact else 35)


def from_npy(data):
    return np.load(io.BytesIO(data))


def test_every_decoder_gives_the_tiles_of_its_whole_image():
    put("dicom/a.dcm", dicom(ramp()))
    put("tiff/a.tif", noise(64, 48))
    put("jpeg/a.jpg", noise(64, 48))
    for seed, name in enumerate(["red", "green"]):
        put(f"stains/a_{name}.png", noise(64, 48, seed).convert("L"))
    Path("npy").mkdir()
    np.save("npy/a.npy", np.asarray(noise(64, 48)) * np.uint16(257))
    jobs = {"dicom": {}, "tiff": {"bands": "3,1"}, "jpeg": {}, "stains": {"channels": "red,green"}}
    for source, options in (jobs | {"npy": {"decode": from_npy}}).items():
        store = packed(source, f"{source}.h5", **options, **TILES)
        whole = packed(source, f"whole_{source}.h5", **options)
        assert (len(store), store.dtype) == (6, whole.dtype)
        assert np.array_equal(next(store.stitch(store))[1], whole[0]), source


def test_a_file_is_decoded_once_at_the_smallest_scale(monkeypatch):
    put("in/a.jpg", photo(640, 480))
    scales, load = [], Jpeg.load
    monkeypatch.setattr(Jpeg, "load", lambda *given: scales.append(given[1]) or load(*given))
    assert pack(tile=128, size=32).images == 24
    assert scales == [2]


def test_rows_of_a_file_share_a_fold_through_updates_and_repacking(scenes):
    def folds_of(path):
        store = pipeprep.open(path)
        pairs = set(zip(store.originals, store.table["fold"].tolist(), strict=True))
        assert len(pairs) == len(scenes)
        return dict(pairs)

    options = {"labels": "t.csv", "folds": 2}
    pack(**options)
    before = folds_of("s.h5")
    put("in/s0.png", noise(40, 32))
    assert not pipeprep.verify("s.h5", source="in", quiet=True).ok
    done = pack(**options)
    assert done.parts == "tile 32x32 overlap 8; 138% of the pixels of 4 files"
    assert (done.status, done.images, done.decoded) == ("updated", 11, 2)
    assert folds_of("s.h5") == before
    assert pack(**options).status == "up to date"
    pipeprep.pack("s.h5", "again.tfrec", folds=3, quiet=True)
    assert set(folds_of("again.tfrec").values()) == {0, 1, 2}


def test_a_repair_and_a_resumed_job_give_the_same_bytes(scenes, path):
    pack(path)
    whole = bytes_of(path)
    damage_row(path, 3)
    assert pack(path).decoded == 1 and bytes_of(path) == whole
    shutil.move(path, "old")
    good = Path("in/s2.png").read_bytes()
    put("in/s2.png", good[:-3000])
    with pytest.raises(pipeprep.DataError, match="1 of 4 images") as raised:
        pack(path)
    assert len(raised.value.faults) == 1
    put("in/s2.png", good)
    assert pack(path).decoded == 6 and bytes_of(path) == whole


def test_a_bad_file_is_skipped_whole(scenes, path):
    put("in/s0.png", Path("in/s0.png").read_bytes()[:-3000])
    put("in/s1.png", b"not an image")
    done = pack(path, skip_bad=True)
    assert [fault.name for fault in done.skipped] == ["s0", "s1"]
    assert set(pipeprep.open(path).originals) == {"s2", "s3"}
    assert pack(path, skip_bad=True).status == "up to date"
    assert pipeprep.verify(path, source="in", quiet=True).ok


def test_skipping_a_file_cannot_take_a_class_away(scenes):
    for name in ("s0", "s2"):
        put(f"in/{name}.png", b"not an image")
    with pytest.raises(pipeprep.DataError, match="every image of 1 class") as raised:
        pack(labels="t.csv", skip_bad=True)
    assert [fault.name for fault in raised.value.faults] == ["s0", "s2"]


def test_an_update_refuses_to_lose_a_file_or_to_change_the_rule(scenes):
    pack()
    with pytest.raises(pipeprep.StoreError, match="overlap 8 against 4"):
        pack(overlap=4)
    Path("in/s2.png").unlink()
    with pytest.raises(pipeprep.StoreError, match="lose 6 rows"):
        pack()


def test_like_and_repacking_keep_the_rule_and_the_regions(scenes):
    pipeprep.pack("in", "s{size}.h5", size=[32, 16], masks="masks", quiet=True, **TILES)
    first, like = pipeprep.open("s16.h5"), packed("in", "like.npy", like="s16.h5")
    assert np.array_equal(like[:], first[:]) and np.array_equal(like.regions, first.regions)
    assert len(packed("in", "apart.h5", like="s16.h5", overlap=0)) == 15
    small = packed("s32.h5", "small.h5", size=16, labels="t.csv", where="label=0")
    assert small.originals.tolist() == ["s0"] * 6 + ["s2"] * 6
    assert np.array_equal(small.regions, first.select(small.ids).regions)
    assert np.array_equal(small.masks[:], first.select(small.ids).masks[:])
    assert small.restore(5, np.ones((16, 16))).sum() == 32 * 32
    assert pipeprep.verify("small.h5", source="s32.h5", labels="t.csv", quiet=True).ok
    again = packed("in", "again.h5", like="small.h5")
    assert np.array_equal(again.select(small.ids)[:], small[:])


@pytest.mark.parametrize("archive", ["zip", "gztar"])
def test_tiles_come_from_archives(scenes, archive):
    store = packed(shutil.make_archive("data", archive, "in"), shuffle=True, **TILES)
    assert all(np.array_equal(image, scenes.pop(name)) for name, image in store.stitch(store))
    assert not scenes


@pytest.mark.parametrize("level", [0, 240])
def test_blank_tiles_are_left_out(path, level):
    rng = np.random.default_rng(0)
    for number, count in enumerate([2, 0, 3]):
        image = rng.normal(level, 3, (64, 128, 3)).clip(0, 255).astype(np.uint8)
        image[40:50, : 32 * count] = np.asarray(noise(128, 10, number))[:, : 32 * count]
        put(f"in/{number}.png", Image.fromarray(image))
    options = {"overlap": 0, "crop": "content", "folds": 2}
    done, store = pack(path, **options), pipeprep.open(path)
    assert sorted(store.ids) == ["0@4", "0@5", "2@4", "2@5", "2@6"]
    assert [(fault.name, fault.cause) for fault in done.skipped] == [("1", "is blank")]
    assert pack(path, **options).status == "up to date"
    shutil.rmtree(pipeprep.system.cache.cache_folder())
    assert pack(path, **options).status == "up to date"
    assert pipeprep.verify(path, source="in", quiet=True).ok
    put("in/1.png", noise(32, 32))
    assert not pipeprep.verify(path, source="in", quiet=True).ok
    assert pack(path, **options).decoded == 1


def test_options_that_cannot_work_are_refused(scenes):
    for options, message in [
        ({"tile": None}, "overlap.* needs .*tile"),
        ({"overlap": 32}, "less than"),
        ({"tile": 0, "overlap": 0}, "tile.* must be from 1"),
        ({"size": "16x8"}, "proportions"),
        ({"margin": 0.1}, "margin.* needs"),
        ({"crop": "boxes"}, "cannot go with"),
    ]:
        with pytest.raises(pipeprep.UsageError, match=message):
            pack(**options)
    with pytest.raises(pipeprep.UsageError, match="keeps each image whole"):
        pipeprep.resize("in", "small", size=16, crop="content", quiet=True)
    pipeprep.resize("in", "small", size=32, quiet=True)
    packed("in", size=32)
    for source in ("small", "s.h5"):
        with pytest.raises(pipeprep.UsageError, match="original files"):
            packed(source, "t.h5", tile=16)


def test_prepare_gives_an_images_tiles(scenes):
    store = packed("in", size=16, **TILES)
    assert np.array_equal(store.prepare("in/s0.png"), store[:6])
    assert np.array_equal(pipeprep.prepare(sorted(Path("in").iterdir()), like=store), store[:])


def inverted_in_place(image):
    return np.invert(image, out=image)


def test_a_transform_cannot_touch_the_neighbouring_tile(scenes):
    store = packed("in", transform=inverted_in_place, **TILES)
    assert all(np.array_equal(whole, ~scenes[name]) for name, whole in store.stitch(store))


def test_predictions_with_their_channels_first_are_refused(scenes):
    pack(**TILES)
    store = pipeprep.open("s.h5")
    with pytest.raises(pipeprep.UsageError, match=r"\(H, W, K\), not \(2, 16, 16\)"):
        next(store.stitch(np.ones((len(store), 2, 16, 16))))
    with pytest.raises(pipeprep.UsageError, match=r"\(H, W, K\), not \(1, 32, 32\)"):
        store.restore(0, np.ones((1, 32, 32)))
    assert store.restore(0, np.ones((16, 16, 16))).shape[2] == 16
