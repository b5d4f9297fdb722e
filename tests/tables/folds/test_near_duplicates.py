import io
import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

import pipeprep
from pipeprep.imaging.signature import SIGNATURE_BYTES, signatures
from pipeprep.tables.folds.groups import joined
from pipeprep.tables.folds.near_duplicates import near_pairs, nearest
from tests.drawing import color_of, encoded, noise, photo


def signed(images, size=64):
    return signatures(np.array([image.resize((size, size)) for image in images]))


def saved(image, quality=80):
    return Image.open(io.BytesIO(encoded(image, quality=quality)))


def photos(count):
    return [photo(96, 72, seed) for seed in range(count)]


def links(images):
    return sorted(map(tuple, near_pairs(signed(images)).tolist()))


def chest(seed):
    random = np.random.RandomState(seed)
    image = Image.new("RGB", (128, 128))
    for box, grey in [((10, 5, 118, 135), 180), ((25, 25, 58, 100), 60), ((70, 25, 103, 100), 60)]:
        ImageDraw.Draw(image).ellipse((box + random.randint(-2, 3, 4)).tolist(), (grey,) * 3)
    return image


@pytest.mark.parametrize("count", [0, 1])
def test_nothing_to_compare(count):
    assert near_pairs(np.zeros((count, SIGNATURE_BYTES), np.uint8)).shape == (0, 2)


@pytest.mark.parametrize("count", [1, 2, 9, 600])
def test_a_copy_links_in_a_store_of_any_length(count):
    images = photos(count)
    assert links(images) == []
    assert links([*images, saved(images[0].reduce(2))]) == [(0, count)]


def test_stores_of_two_sizes_compare():
    images = photos(5)
    both = np.vstack([signed(images, 64), signed(map(saved, images), 300)])
    assert sorted(near_pairs(both).tolist()) == [[n, n + 5] for n in range(5)]


def test_several_versions_link_closest_first():
    images = photos(30)
    versions = [saved(images[-1], quality) for quality in (15, 40, 60, 80, 100)]
    assert links(images + versions) == list(combinations(range(29, 35), 2))
    assert 30 in near_pairs(signed(images + versions))[-1]


def test_thousands_of_identical_rows_hide_no_copy():
    images = photos(3)
    rows = signed([*images, saved(images[0])])[[0, 1, 2, 3] + [0] * 20_000]
    assert near_pairs(rows).tolist() == [[0, row] for row in [*range(4, 20_004), 3]]


@pytest.mark.parametrize("count", [2, 5, 40])
@pytest.mark.parametrize("padded", [False, True])
def test_flat_images_and_noise_never_link(count, padded):
    flat = [Image.new("RGB", (48, 36), color_of(n // 2)) for n in range(count)]
    close = [Image.new("RGB", (48, 36), (100 + n, 90, 80)) for n in range(count)]
    for images in (flat, close, [noise(256, 192, seed) for seed in range(count)]):
        if padded:
            images = [ImageOps.pad(image, (256, 256)) for image in images]
        assert links(images) == []


def test_look_alikes_do_not_link_but_a_copy_among_them_does():
    images = [chest(seed) for seed in range(100)]
    assert links([*images, saved(images[7])]) == [(7, 100)]


def test_a_large_cluster_with_one_thumbnail_does_not_link():
    images = np.array([photo(64, 64)] * 16)
    images[:, :8, :8] = 0
    for number, image in enumerate(images):
        image[divmod(number, 8)] = 255
    assert len(near_pairs(signatures(images))) == 0


@pytest.mark.parametrize("count", [300, 5_001])
def test_the_search_finds_planted_neighbours(count):
    random = np.random.RandomState(0)
    points = random.randint(250, size=(count, 96))
    points[100:200] = points[:100] + random.randint(5, size=(100, 96))
    rows, distances = nearest(points.astype(np.uint8), 8)
    assert rows[:200, 0].tolist() == [*range(100, 200), *range(100)]
    assert (distances == ((points[rows] - points[:, None]) ** 2).sum(axis=2)).all()
    assert all(len({row, *others}) == 9 for row, others in enumerate(rows.tolist()))


def test_real_photos_link_to_their_copies_and_to_nothing_else(real):
    files = sorted(file for file in (real / "photos").rglob("*") if file.is_file())
    Path("in").mkdir()
    for number, file in enumerate(files):
        shutil.copyfile(file, f"in/{number:03}a{file.suffix}")
        image = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
        image.resize((image.width // 2, image.height // 2)).save(f"in/{number:03}b.jpg", quality=80)
    folders = np.repeat([file.relative_to(real).parts[1] for file in files], 2)
    for fit, size, encoding in [("crop", 96, "raw"), ("pad", 64, "jpeg")]:
        pipeprep.pack("in", f"{fit}.h5", size=size, fit=fit, encoding=encoding)
        rows = signatures(pipeprep.open(f"{fit}.h5")[:])
        for part in [rows, *(rows[folders == folder] for folder in set(folders))]:
            numbers = np.arange(len(part))
            assert joined(numbers, near_pairs(part)).tolist() == (numbers // 2 * 2).tolist()
