import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import pipeprep
from tests.drawing import color_of, put
from tests.helpers import flip, packed


def test_info_says_what_is_inside(dataset, path):
    shutil.copy("images/im0.jpg", "images/im1.jpg")
    shutil.copy("images/im2.jpg", "images/im5.jpg")
    put("images/im11.jpg", b"")
    store = packed(dataset.images, path, folds=2, skip_bad=True, **dataset.options)
    report = pipeprep.info(path)
    facts = json.loads(json.dumps(report.to_dict()))
    assert facts["shape"] == [11, 16, 16, 3] and facts["class_counts"] == {"0": 4, "1": 4, "2": 3}
    assert {"name": "age", "type": "real", "blanks": 3} in facts["columns"]
    assert sum(facts["folds"].values()) == 11 and facts["mean"] == store.stats()[0].tolist()
    assert facts["skipped"] == [{"name": "im11", "cause": "the file is empty"}]
    sets = [(sorted(found["ids"]), found["conflicting"]) for found in facts["duplicates"]]
    assert sets == [(["im0", "im1"], True), (["im2", "im5"], False)]
    assert max(map(len, str(report).splitlines())) < 80


def test_the_csv_is_safe_in_a_spreadsheet_and_replaces_only_itself():
    put("in/=1+1.jpg", 1)
    table = put("t.csv", "id,label,note,shift,gap\n=1+1,é,@SUM(A1),-2,\n")
    packed("in", size=8, labels=table)
    for _ in range(2):
        pipeprep.info("s.h5", csv="out.csv")
    rows = list(csv.reader(Path("out.csv").read_text("utf-8-sig").splitlines()))
    assert rows == [["id", "label", "note", "shift", "gap"], ["'=1+1", "é", "'@SUM(A1)", "-2", ""]]
    with pytest.raises(pipeprep.StoreError, match="exists"):
        pipeprep.info("s.h5", csv=table)
    assert table.read_text("utf-8").endswith("-2,\n")


@pytest.mark.parametrize(
    "options", [{}, {"dtype": "uint16"}, {"dtype": "float16"}, {"mode": "rgba"}]
)
def test_the_preview_shows_every_class(options):
    for number in range(30):
        for copy in range(20 if number == 0 else 1):
            put(f"in/class{number}/{copy}.png", number + 500)
    packed("in", size=8, **options)
    pipeprep.info("s.h5", preview="sheet.png")
    shown = {color for _, color in Image.open("sheet.png").getcolors(10**6)}
    assert shown >= {color_of(number + 500) for number in range(30)}


def test_the_preview_of_dim_planes_is_visible():
    for stain, level in (("red", 1000), ("green", 0), ("blue", 0), ("yellow", 0)):
        put(f"in/a_{stain}.png", Image.fromarray(np.full((8, 8), level, np.uint16)))
    packed("in", channels="red,green,blue,yellow")
    pipeprep.info("s.h5", preview="sheet.png")
    assert Image.open("sheet.png").getpixel((50, 50)) == (255, 0, 0)


def test_a_notebook_gets_the_same_with_users_text_escaped():
    put("in/a.jpg", 1)
    page = packed(
        "in", size=8, mode="gray", labels=put("t.csv", "id,label\na,<script>\n")
    )._repr_html_()
    assert "&lt;script&gt;" in page and "<script>" not in page and "<img" in page


def test_bench_gives_a_rate_a_limit_and_advice(dataset):
    packed(dataset.images, "s.tfrec", size=128)
    folder, store = pipeprep.bench(dataset.images), pipeprep.bench("s.tfrec")
    for report in (folder, store):
        assert report.limit == "decode" and report.epoch_seconds == pytest.approx(
            12 / report.images_per_second
        )
    assert "pipeprep pack images" in folder.advice and store.advice in " ".join(str(store).split())


@pytest.mark.parametrize(
    ("name", "fit", "limit"),
    [
        ("s.h5", "stretch", "memory"),
        ("s.h5", "shorter", "memory"),
        ("s.tfrec", "stretch", "decode"),
    ],
)
def test_bench_reads_the_masks_too(name, fit, limit):
    for number in range(3):
        put(f"in/{number}.png", number)
        put(f"masks/{number}.png", Image.fromarray(np.eye(36, 48, number, np.uint8)))
    stored = packed("in", name, size=8, fit=fit, masks="masks", encoding="raw").stored
    report = pipeprep.bench(name)
    assert report.limit == limit and "3 images with masks" in str(report)
    mask = stored.contents.index[1, 1]
    flip(stored.parts[mask["part"]], int(mask["offset"]))
    with pytest.raises(pipeprep.StoreError, match="damaged"):
        pipeprep.bench(name)


@pytest.mark.parametrize("bands", [4, 13])
def test_the_preview_of_bright_bands_is_not_washed_out(bands):
    values = np.full((8, 8, bands), 250, np.uint8)
    values[:, 4:] = 200
    Path("in").mkdir()
    tifffile.imwrite("in/a.tif", values, photometric="minisblack", planarconfig="contig")
    packed("in", bands="all")
    pipeprep.info("s.h5", preview="sheet.png")
    sheet = np.array(Image.open("sheet.png"), float)
    assert sheet[50, 30].max() == 255
    assert np.allclose(sheet[50, 110] / sheet[50, 30], 0.8, atol=0.01)
