"""Every `sh`, `python` and `toml` block of the manual runs, a page at a time."""

import csv
import re
import runpy
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import pipeprep
from tests.conftest import ROOT
from tests.drawing import photo, put
from tests.imaging.scans import dicom, ramp
from tests.manual import BLOCK, run_blocks

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("competition"))
        patch.setenv("PIPEPREP_CACHE", str(tmp_path_factory.mktemp("cache")))
        draw_competition()
        return Path.cwd()


def draw_competition():
    for number in [*range(30), 100, 101]:
        put(f"jpeg/{'train' if number < 100 else 'test'}/ISIC_{number}.jpg", photo(seed=number))
    rows = [f"ISIC_{n},p{n // 2},{'fm'[n % 2]},{n or ''},{int(n % 3 == 0)}\n" for n in range(30)]
    put("train.csv", "image_name,patient_id,sex,age_approx,target\n" + "".join(rows))
    put("sample_submission.csv", "image_name,target\nISIC_101,0\nISIC_100,0\n")
    for number in range(30):
        put(
            f"masks/ISIC_{number}_mask.png",
            photo(seed=number).convert("L").point(lambda v: v > 128),
        )
    runs = [f"ISIC_{n},{organ},{n + 1} 500\n" for n in range(30) for organ in ("liver", "lung")]
    put("runs.csv", "id,organ,pixels\n" + "".join(runs))
    boxes = [f"ISIC_{n},{n},20,{200 + n},180,{('mole', 'scar')[n % 2]}\n" for n in range(30)]
    put("boxes.csv", "image,xmin,ymin,xmax,ymax,class\n" + "".join(boxes))
    for name in ("boxes.h5", "boxes.npy"):
        pipeprep.pack("jpeg/train", name, size=32, boxes="boxes.csv")
    shutil.make_archive("data", "zip", ".")
    for number in range(30):
        put(f"dicom/ISIC_{number}.dcm", dicom(ramp(-1000 + number)))
    slices = [(f"{study}_{number}", study, number) for study in range(4) for number in range(3)]
    for name, study, number in slices:
        put(f"ct/{name}.png", photo(seed=3 * study + number))
    put(
        "slices.csv",
        "id,study,slice,target\n" + "".join(f"{i},{s},{n},{s % 2}\n" for i, s, n in slices),
    )
    files = {path.stem: path.read_bytes() for path in Path("jpeg/train").iterdir()}
    outlines = [Path(f"masks/{name}_mask.png").read_bytes() for name in files]
    hub = pd.DataFrame({"image": files.values(), "label": [0, 1] * 15})
    hub.to_parquet("train.parquet")
    hub.to_parquet("test.parquet")
    pd.DataFrame({"photo": files.values(), "annotation": outlines}).to_parquet("scenes.parquet")
    with h5py.File("train-image.hdf5", "w") as file:
        file.update({name: np.void(data) for name, data in files.items()})
    for name in ("train.h5", "train.npy", "train.tfrec"):
        pipeprep.pack("jpeg/train", name, size=256, labels="train.csv", folds=5, group="patient_id")


# The how-to runs a section at a time, in test_how_to.py and test_recipes.py.
RUN_WHOLE = [p for p in PAGES if BLOCK.search(p.read_text("utf-8")) and p.name != "how-to.md"]


@pytest.mark.parametrize("page", RUN_WHOLE, ids=lambda p: p.name)
def test_the_pages_blocks_run(drawn, page):
    shutil.copytree(drawn, ".", dirs_exist_ok=True)
    run_blocks(page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_lead_somewhere():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for link in re.findall(r"\]\((.*?)\)", page.read_text("utf-8")):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert not broken


def test_the_readme_leads_to_every_page_and_the_changelog_has_this_version():
    readme, changelog = ((ROOT / name).read_text("utf-8") for name in ("README.md", "CHANGELOG.md"))
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
    assert re.search(r"^## (.*)", changelog, re.MULTILINE)[1] == pipeprep.__version__


@pytest.fixture
def example(monkeypatch, capsys):
    """Runs a script of docs/examples, and gives what it printed."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / f"docs/examples/{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    # Beside other tests, PyTorch's threads spend most of their time waiting for each other.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield run
    torch.set_num_threads(threads)


@pytest.mark.long
@pytest.mark.parametrize("script", ["train_torch", "train_keras", "compete"])
def test_the_scripts_go_from_folders_to_a_submission(example, script):
    example("draw_demo", ".")
    printed = example(script)
    assert float(printed.split()[-1]) > 0.8
    written, sample = (
        list(csv.reader(Path(name).read_text().splitlines()))
        for name in ("submission.csv", "sample_submission.csv")
    )
    assert [row[0] for row in written] == [row[0] for row in sample]
    assert {row[1] for row in written[1:]} == {"disc", "square", "triangle"}
    if script == "compete":
        rows = list(csv.DictReader(Path("out_of_fold.csv").read_text().splitlines()))
        assert len(rows) == 120 and all(row["predicted"] for row in rows)
        assert int(re.search(r"pseudo-labels: (\d+)", printed)[1]) > 10


@pytest.mark.long
@pytest.mark.parametrize("script", ["segment_torch", "segment_keras"])
def test_a_u_net_goes_from_folders_to_a_submission(example, script):
    example("draw_masks", ".")
    assert float(example(script).split()[-1]) > 0.9
    scores = []
    for row in csv.DictReader(Path("submission.csv").read_text().splitlines()):
        true = np.array(Image.open(f"solution/{row['id']}.png")).ravel("F") > 0
        found = np.zeros_like(true)
        for start, length in np.array(row["pixels"].split(), int).reshape(-1, 2):
            found[start - 1 : start - 1 + length] = True
        scores.append(2 * (found & true).sum() / (found.sum() + true.sum()))
    assert len(scores) == 20 and np.mean(scores) > 0.9


@pytest.mark.long
def test_the_script_goes_from_tiles_to_stitched_masks(example):
    example("draw_masks", ".")
    example("segment_tiles")
    scores = []
    for file in Path("solution").iterdir():
        true, found = (np.array(Image.open(one)) > 0 for one in (file, f"predicted/{file.name}"))
        scores.append(2 * (found & true).sum() / (found.sum() + true.sum()))
    assert len(scores) == 20 and np.mean(scores) > 0.9


@pytest.mark.long
def test_a_classifier_learns_from_the_order_of_slices(example):
    """A disc grows or shrinks along each study, and the files' names are mixed."""
    random, (y, x) = np.random.default_rng(0), np.ogrid[-16:16, -16:16]
    for study in range(24):
        radii = np.linspace(3, 12, 6 + study % 5)[:: 1 if study % 2 else -1]
        for name, place in enumerate(random.permutation(len(radii)).tolist()):
            values = 200 * (np.hypot(y, x) < radii[place]) + random.integers(-50, 50, (32, 32))
            tags = {"SeriesInstanceUID": f"1.{study}", "ImagePositionPatient": [0, 0, place]}
            put(f"scans/s{study}/{name}.dcm", dicom(values.astype(np.int16), **tags))
    put("studies.csv", "study,label\n" + "".join(f"s{n},{n % 2}\n" for n in range(24)))
    assert float(example("classify_studies").split()[-1]) == 1
