"""Every `sh`, `python` and `toml` block of the manual runs, a page at a time."""

import csv
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pipeprep
from tests.conftest import ROOT
from tests.drawing import photo, put
from tests.helpers import cli, python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
RUN_SCRIPT = "import runpy, sys; sys.argv.pop(0); runpy.run_path(sys.argv[0], run_name='__main__')"


@pytest.fixture
def competition():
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
    shutil.make_archive("data", "zip", ".")
    for name in ("train.h5", "train.npy", "train.tfrec"):
        pipeprep.pack("jpeg/train", name, size=256, labels="train.csv", folds=5, group="patient_id")


# The recipes need other libraries, and run one by one in test_recipes.py.
RUN_WHOLE = [p for p in PAGES if BLOCK.search(p.read_text("utf-8")) and p.name != "recipes.md"]


@pytest.mark.parametrize("page", RUN_WHOLE, ids=lambda p: p.name)
def test_the_pages_blocks_run(competition, page):
    code = []
    for language, text in BLOCK.findall(page.read_text("utf-8")):
        if language == "toml":
            put("job.toml", text)
        elif language == "python":
            code.append(text)
        else:
            for line in text.splitlines():
                done = cli(*shlex.split(line)[1:])
                assert done.returncode == 0, line + done.stdout + done.stderr
    python(RUN_SCRIPT, put("page.py", "\n".join(code)))


def test_links_lead_somewhere():
    for page in PAGES:
        for name, _, anchor in (
            link.partition("#") for link in re.findall(r"\]\((.*?)\)", page.read_text("utf-8"))
        ):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (
                    page.name,
                    anchor,
                )


@pytest.mark.parametrize("script", ["train_torch", "train_keras", "compete"])
def test_the_scripts_go_from_folders_to_a_submission(script):
    python(RUN_SCRIPT, ROOT / "docs/examples/draw_demo.py", ".")
    printed = python(RUN_SCRIPT, ROOT / f"docs/examples/{script}.py")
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


@pytest.mark.parametrize("script", ["segment_torch", "segment_keras"])
def test_a_u_net_goes_from_folders_to_a_submission(script):
    python(RUN_SCRIPT, ROOT / "docs/examples/draw_masks.py", ".")
    assert float(python(RUN_SCRIPT, ROOT / f"docs/examples/{script}.py").split()[-1]) > 0.9
    scores = []
    for row in csv.DictReader(Path("submission.csv").read_text().splitlines()):
        true = np.array(Image.open(f"solution/{row['id']}.png")).ravel("F") > 0
        found = np.zeros_like(true)
        for start, length in np.array(row["pixels"].split(), int).reshape(-1, 2):
            found[start - 1 : start - 1 + length] = True
        scores.append(2 * (found & true).sum() / (found.sum() + true.sum()))
    assert len(scores) == 20 and np.mean(scores) > 0.9
