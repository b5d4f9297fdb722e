"""--skip-bad leaves out rows, but never a whole class, nor every mask that marks something."""

import numpy as np
import pytest
from PIL import Image

import pipeprep
from tests.drawing import photo, put
from tests.fields.test_mask_meanings import blocks, draw, pack
from tests.helpers import packed

RUNS = {"labels": "t.csv", "rle": "runs", "rle_order": "rows", "skip_bad": True}


def draw_images(count, bad=()):
    for number in range(count):
        put(f"images/{number}.png", b"" if number in bad else photo(8, 8, number))


def put_table(header, cells):
    put("t.csv", header + "\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells)))


@pytest.mark.parametrize(
    ("header", "cells", "options"),
    [
        ("id,label", "a a b b c c".split(), {}),
        ("id,label", ["a", "a b", "b", "b", "a c", "c"], {"target_type": "multi-label"}),
        ("id,a,c", "1,0 1,0 1,0 0,0 1,1 0,1".split(), {"target": ["a", "c"]}),
    ],
)
def test_a_class_of_the_target_is_not_lost(header, cells, options):
    put_table(header, cells)
    options = options | {"labels": "t.csv", "skip_bad": True}
    draw_images(6, bad=(0, 4, 5))
    with pytest.raises(pipeprep.DataError, match=r"1 class of the target: c\n  4 .*\n  5 "):
        packed("images", **options)
    draw_images(6, bad=(0, 4))
    assert packed("images", **options).ids.tolist() == list("1235")


def test_an_update_does_not_skip_a_new_class(path):
    for number in range(4):
        put(f"images/{'ab'[number % 2]}/{number}.png", number)
    packed("images", path)
    put("images/c/4.png", b"")
    with pytest.raises(pipeprep.DataError, match="class of the target: c"):
        packed("images", path, skip_bad=True)
    assert len(pipeprep.open(path)) == 4


def test_a_row_among_classes_of_one_row_each_is_skipped():
    put_table("id,label", "abcd")
    draw_images(4, bad=(1,))
    assert packed("images", labels="t.csv", skip_bad=True).ids.tolist() == list("023")


def test_runs_do_not_all_go():
    draw_images(4)
    put_table("id,runs", ["-1", "9 4 2 9", "", "0 3"])
    for build, output in ((pipeprep.pack, "s.h5"), (pipeprep.resize, "small")):
        with pytest.raises(pipeprep.DataError, match=r"only the empty masks\n  1 .*\n  3 "):
            build("images", output, size=8, **RUNS)
    put_table("id,runs", ["-1", "9 4 2 9", "", "1 3"])
    assert packed("images", **RUNS).masks[:].sum() == 3


def test_a_plane_does_not_go():
    draw_images(4)
    put_table("id,organ,runs", ["liver,1 3", "liver,2 3", "lung,", "lung,60 9"])
    with pytest.raises(pipeprep.DataError, match="class of the mask: lung"):
        packed("images", rle_class="organ", **RUNS)


def test_a_set_of_only_empty_masks_may_lose_an_image():
    draw_images(3, bad=(1,))
    put_table("id,runs", ["-1", "-1", ""])
    assert packed("images", **RUNS).ids.tolist() == ["0", "2"]


@pytest.mark.parametrize(
    ("sound", "faulty", "message"),
    [
        (blocks(), Image.new("RGB", (32, 32), "red"), "only the empty masks"),
        (blocks(1), blocks(1, 2)[:20], "class of the mask: 2"),
    ],
)
def test_faulty_mask_files_take_no_class_along(path, sound, faulty, message):
    draw(sound, sound, sound, faulty)
    with pytest.raises(pipeprep.DataError, match=message):
        pack(path, skip_bad=True)
    draw(blocks(2), start=4)
    assert len(pack(path, skip_bad=True)) == 4


def test_a_colour_that_the_table_lacks_is_not_skipped_away():
    red, green = (
        Image.fromarray(np.uint8(color) * blocks(1)[..., None]) for color in ([9, 0, 0], [0, 9, 0])
    )
    put("colors.txt", "0 0 0\n9 0 0\n")
    draw(red, red, green)
    assert len(pack(mask_colors="colors.txt", skip_bad=True)) == 2
    draw(green, start=3)
    with pytest.raises(pipeprep.DataError, match="has the colour 0 9 0"):
        pack("other.h5", mask_colors="colors.txt", skip_bad=True)
