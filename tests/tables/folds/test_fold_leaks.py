"""Folds across sizes, updates, skipped files and near-duplicates."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import pipeprep
from tests.drawing import draw_dataset, noise, photo, put
from tests.helpers import bytes_of, packed


def folds_of(path):
    store = pipeprep.open(path)
    return dict(zip(store.ids.tolist(), store.table["fold"].tolist(), strict=True))


def draw_with_copies(count, first=0):
    for number in range(first, first + count):
        put(f"in/{number}.jpg", photo(seed=number), quality=95)
        put(f"in/{number}_small.jpg", photo(seed=number).reduce(2), quality=80)


def split_copies(folds):
    return [name for name in folds if folds[name] != folds[name.removesuffix("_small")]]


def test_rows_that_are_the_same_only_when_small_share_a_fold_in_every_size(path):
    for number in range(30):
        put(f"in/{number}.png", noise(64, 64, number))
    for number in range(4):
        dark = np.zeros((64, 64, 3), np.uint8)
        dark[5 + 12 * number, 9] = 3
        put(f"in/dark{number}.png", Image.fromarray(dark))
    pipeprep.pack("in", f"{{size}}{path.suffix}", size=[8, 64], folds=5)
    small, large = folds_of(f"8{path.suffix}"), folds_of(f"64{path.suffix}")
    assert small == large and len({large[f"dark{number}"] for number in range(4)}) == 1


@pytest.mark.parametrize("sizes", [[8, 16], [16]])
def test_a_size_added_after_updates_gets_the_same_folds(sizes):
    for count in (11, 23, 37):
        draw_dataset(Path(), count)
        pipeprep.pack("images", "s_{size}.h5", size=8, labels="labels.csv", folds=3)
    before = folds_of("s_8.h5")
    pipeprep.pack("images", "s_{size}.h5", size=sizes, labels="labels.csv", folds=3)
    assert folds_of("s_16.h5") == folds_of("s_8.h5") == before
    packed("images", "fresh.h5", size=8, labels="labels.csv", folds=3)
    assert folds_of("fresh.h5") != before


def test_a_size_that_was_left_behind_catches_up_with_the_same_folds():
    for count, sizes in ((11, [8, 16]), (23, 8), (37, 8), (37, 16)):
        draw_dataset(Path(), count)
        report = pipeprep.pack("images", "s_{size}.h5", size=sizes, labels="labels.csv", folds=3)
    options = {"labels": "labels.csv", "folds": 3, "overwrite": True}
    pipeprep.pack("images", "s_{size}.h5", size=24, encoding="jpeg", **options)
    assert folds_of("s_8.h5") == folds_of("s_16.h5") == folds_of("s_24.h5")
    assert "different folds" not in " ".join(report.notes)
    assert "different folds" in pipeprep.pack("images", "s_{size}.h5", size=8, **options).notes[0]


def test_sizes_that_were_packed_apart_keep_their_folds_and_say_so():
    for count, name, size in ((11, "s_8.h5", 8), (37, "s_8.h5", 8), (37, "s_16.h5", 16)):
        draw_dataset(Path(), count)
        pipeprep.pack("images", name, size=size, labels="labels.csv", folds=3)
    before = folds_of("s_8.h5"), folds_of("s_16.h5")
    report = pipeprep.pack("images", "s_{size}.h5", size=[8, 16], labels="labels.csv", folds=3)
    assert (
        folds_of("s_8.h5"),
        folds_of("s_16.h5"),
    ) == before and "different folds" in report.notes[0]


def test_skipped_empty_files_tie_nobody_together(path):
    data = draw_dataset(Path(), 60, per_patient=2)
    for number in range(0, 40, 2):
        put(f"images/im{number}.jpg", b"")
    store = packed(data.images, path, folds=4, group="patient", skip_bad=True, **data.options)
    assert np.ptp(np.bincount(store.table["fold"])) <= 2


def test_near_duplicates_share_a_fold_and_are_listed(path):
    draw_with_copies(15)
    pipeprep.pack("in", path, size=32, folds=5)
    folds = folds_of(path)
    assert split_copies(folds) == [] and np.bincount(list(folds.values())).tolist() == [6] * 5
    sets = pipeprep.info(path).duplicates
    assert sorted(one.ids for one in sets) == sorted([f"{n}", f"{n}_small"] for n in range(15))
    assert not any(one.identical for one in sets)
    assert "15 sets of near-duplicates" in str(pipeprep.info(path))
    pipeprep.pack("in", "exact.h5", size=32, folds=5, duplicates="exact")
    assert split_copies(folds_of("exact.h5"))


def test_a_resumed_build_links_the_same_rows(path):
    draw_with_copies(10)
    pipeprep.pack("in", "clean" / path, size=32, folds=5)
    good = Path("in/7.jpg").read_bytes()
    put("in/7.jpg", b"")
    with pytest.raises(pipeprep.DataError):
        pipeprep.pack("in", path, size=32, folds=5)
    put("in/7.jpg", good)
    assert pipeprep.pack("in", path, size=32, folds=5).outputs[0].decoded == 1
    assert bytes_of(path) == bytes_of("clean" / path)


def test_old_rows_keep_their_folds_and_a_new_copy_joins_its_original(path):
    draw_with_copies(8)
    for number in range(20, 30):
        put(f"in/{number}.jpg", photo(seed=number), quality=95)
    pipeprep.pack("in", path, size=32, folds=5, duplicates="exact")
    before = folds_of(path)
    assert split_copies(before)
    draw_with_copies(10, first=20)
    assert pipeprep.pack("in", path, size=32, folds=5).outputs[0].decoded == 10
    after = folds_of(path)
    assert before.items() <= after.items() and split_copies(after) == split_copies(before)
    assert len(pipeprep.info(path).duplicates) == 18


def test_copied_jpegs_have_signatures_too():
    draw_with_copies(10)
    pipeprep.resize("in", "small", size=128)
    assert pipeprep.pack("small", "s.tfrec", folds=5).outputs[0].conversions
    assert split_copies(folds_of("s.tfrec")) == []


def test_verify_finds_near_duplicates_between_stores_of_any_size():
    for number in range(12):
        put(f"train/{number}.jpg", photo(seed=number))
        put(f"test/t{number}.jpg", photo(seed=100 + number))
    put("test/again.jpg", photo(seed=3).reduce(2), quality=80)
    shutil.copy("train/5.jpg", "test/same.jpg")
    packed("train", "train.h5", size=64, folds=2)
    packed("test", "test.tfrec", size=48)
    shared = pipeprep.verify("train.h5", "test.tfrec").shared
    assert [(one["identical"], one["ids"]) for one in shared] == [
        (True, [("5", "same")]),
        (False, [("3", "again")]),
    ]


def page(seed):
    """All have as many lines, so their thumbnails hardly differ."""
    random, image = np.random.RandomState(seed), Image.new("L", (320, 400), 255)
    for line in range(14):
        words = ["".join(random.choice(list("mild"), random.randint(2, 8))) for _ in range(20)]
        ImageDraw.Draw(image).text((20, 30 + 14 * line), " ".join(words), fill=0)
    image.paste(255, (200, 0, 320, 400))
    return image


@pytest.mark.parametrize("size", [48, 128])
def test_pages_of_text_are_linked_only_to_their_copies(size):
    for number in range(30):
        put(f"in/{number}.jpg", photo(seed=number))
    for number in range(5):
        put(f"in/page{number}.jpg", page(number))
    put("test/other.jpg", page(9))
    put("in/page0_small.jpg", page(0).reduce(2), quality=80)
    put("test/again.jpg", page(1), quality=60)
    pipeprep.pack("in", "s.h5", size=size, folds=5)
    assert split_copies(folds_of("s.h5")) == []
    assert len({fold for name, fold in folds_of("s.h5").items() if "page" in name}) > 1
    assert [one.ids for one in pipeprep.info("s.h5").duplicates] == [["page0", "page0_small"]]
    (shared,) = pipeprep.verify("s.h5", packed("test", "test.npy", size=64)).shared
    assert shared["ids"] == [("page1", "again")]


def form(seed):
    random, image = np.random.RandomState(seed), Image.new("L", (320, 400), 255)
    pen = ImageDraw.Draw(image)
    pen.rectangle((20, 15, 300, 50), fill=60)
    for top in range(70, 380, 32):
        pen.text((20, top), f"Question {top}", fill=0)
        pen.rectangle((120, top - 5, 300, top + 18), outline=0)
        pen.text((125, top), "".join(random.choice(list("mild "), 24)), fill=0)
    return image


@pytest.mark.parametrize("size", [128, 224])
def test_filled_forms_are_linked_only_to_their_copies(size):
    for number in range(30):
        put(f"in/{number}.jpg", photo(seed=number))
    for number in range(5):
        put(f"in/form{number}.jpg", form(number))
    put("in/form0_small.jpg", form(0).reduce(2), quality=60)
    pipeprep.pack("in", "s.h5", size=size, fit="pad", folds=5)
    assert [one.ids for one in pipeprep.info("s.h5").duplicates] == [["form0", "form0_small"]]


def test_every_real_photo_shares_a_fold_with_its_copy_and_no_other_is_linked(real):
    photos = sorted((real / "photos").glob("*/*"))
    for number, file in enumerate(photos):
        put(f"in/{number}.jpg", file.read_bytes())
        with Image.open(file) as image:
            image.draft(image.mode, (image.width // 2, image.height // 2))
            kept = {key: image.info[key] for key in ("exif", "icc_profile") if image.info.get(key)}
            put(f"in/{number}_small.jpg", image, quality=80, **kept)
    pipeprep.pack("in", "s.h5", size=96, folds=5)
    assert split_copies(folds_of("s.h5")) == []
    sets = sorted(one.ids for one in pipeprep.info("s.h5").duplicates)
    assert sets == sorted([f"{n}", f"{n}_small"] for n in range(len(photos)))
