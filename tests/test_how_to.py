"""Each task of the how-to page runs as written, and gives the right pixels and labels."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import pipeprep
from tests.conftest import ROOT
from tests.drawing import encoded, number_in, photo, put
from tests.helpers import bytes_of, packed
from tests.imaging.scans import dicom, windowed
from tests.manual import BLOCK, command, run_blocks, sections

TASKS = sections("how-to.md")
STOPS = TASKS["When a pack stops"]


def table(rows, header="image_name,target", path="train.csv"):
    return put(path, "\n".join([header, *rows, ""]))


def draw_competition(count=30):
    """Each image shows its number, and its target is that modulo 3. The table runs backwards."""
    for number in range(count):
        put(f"jpeg/train/ISIC_{number}.jpg", number, quality=95)
    for number in (100, 101):
        put(f"jpeg/test/ISIC_{number}.jpg", number, quality=95)
    table(f"ISIC_{n},{n % 3}" for n in reversed(range(count)))
    table(["ISIC_101,0", "ISIC_100,0"], path="sample_submission.csv")


def numbers(images):
    return [number_in(image) for image in images]


def is_labelled_right(store):
    return store.targets.tolist() == [number % 3 for number in numbers(store)]


def test_an_lmdb_and_a_csv_of_pixels():
    import lmdb

    with lmdb.open("photos.lmdb") as database, database.begin(write=True) as records:
        for number in range(3):
            records.put(f"k{number}".encode(), put("a.jpg", number).read_bytes())
    digits = np.random.default_rng(0).integers(0, 256, (4, 784))
    table((",".join(map(str, [n % 3, *row])) for n, row in enumerate(digits)), "x", "digits.csv")
    run_blocks(TASKS["Pack an LMDB or a CSV of pixels"])
    photos, store = pipeprep.open("photos.h5"), pipeprep.open("digits.h5")
    assert list(photos.ids) == ["k0", "k1", "k2"] and numbers(photos) == [0, 1, 2]
    assert np.array_equal(store[:].reshape(4, 784), digits)
    assert store.targets.tolist() == [0, 1, 2, 0]


def run_with_read_only(folder, code):
    """Under a read-only mount, as on Kaggle. Where there can be none, without write permission."""
    mount = f'mount -o bind,ro {folder} {folder} && exec "$@"'
    prefix = ["unshare", "-rm", "sh", "-c", mount, "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        prefix = []
        subprocess.run(["chmod", "-R", "a-w", folder], check=True)
        if os.access(folder, os.W_OK):
            pytest.skip("cannot make a folder read-only here")
    code = f"import os; assert not os.access({folder!r}, os.W_OK)\n{code}"
    subprocess.run([*prefix, sys.executable, "-c", code], check=True, timeout=300)


def test_a_notebook_with_read_only_input():
    draw_competition()
    for name in ("jpeg", "train.csv", "sample_submission.csv"):
        os.renames(name, f"kaggle/input/melanoma/{name}")
    os.mkdir("kaggle/working")
    text = TASKS["Work in a Kaggle or Colab notebook"].replace('"/kaggle', '"kaggle')
    first, second = (code for _, code in BLOCK.findall(text))
    os.mkdir("kaggle/input/packed")
    # The store is saved as a dataset, and a second notebook gets it as input.
    run_with_read_only("kaggle/input/melanoma", f"{first}assert '<img' in store._repr_html_()")
    shutil.copy("kaggle/working/train.h5", "kaggle/input/packed")
    run_with_read_only("kaggle/input", f"{first}{second}assert pipeprep.verify(trained_on).ok")
    train, test = pipeprep.open("kaggle/working/train.h5"), pipeprep.open("kaggle/working/test.h5")
    assert train.shape == (30, 256, 256, 3) and is_labelled_right(train)
    assert numbers(test) == [101, 100] and test.recipe == train.recipe and test.targets is None


def test_class_folders():
    for number, folder in enumerate(["train/daisy", "train/rose", "train/tulip", "val/tulip"]):
        put(f"flowers/{folder}/{number}.png", number)
    result = run_blocks(TASKS["Pack class folders"])
    val = result["val"]
    assert (result["names"], val.targets.tolist(), numbers(val)) == (["tulip"], [2], [3])
    assert val.shape == (1, 224, 224, 3)


def test_a_csv():
    draw_competition()
    text, names = TASKS["Pack with a CSV"], ["nevus", "melanoma"]
    rows = [f"ISIC_{n},p{n // 2},{45 + n // 2},{names[n % 2]}" for n in range(30)]
    csv = table(rows, "image_name,patient_id,age,diagnosis").read_text()
    assert csv.startswith(re.search(r"```text\n(.*?)```", text, re.DOTALL)[1])
    result = run_blocks(text)
    number = number_in(result["image"])
    assert (result["diagnosis"], result["age"]) == (names[number % 2], 45 + number // 2)
    train, val = (set(result[name].table["patient_id"]) for name in ("train", "val"))
    assert (len(train), len(val)) == (12, 3) and not train & val


def test_augmentation():
    for number in range(10):
        put(f"jpeg/train/ISIC_{number}.jpg", photo(seed=number))
    table(f"ISIC_{n},{n % 2}" for n in range(10))
    result = run_blocks(TASKS["Augment while you train"])
    assert result["train"][0].shape == (256, 341, 3)

    def epoch(name):
        ((images, _),) = result[name]
        assert images.shape[1:] == (3, 224, 224) and images.min() < 0
        return sorted(images.mean((1, 2, 3)).tolist())

    assert epoch("training") != epoch("training") and epoch("validation") == epoch("validation")


def test_segmentation():
    def white_on_the_left(columns):
        pixels = np.zeros((64, 256), np.uint8)
        pixels[:, :columns] = 255
        return Image.fromarray(pixels)

    for number in range(8):
        put(f"jpeg/train/{number}.jpg", white_on_the_left(64 + 16 * number))
        put(f"masks/{number}.png", white_on_the_left(64 + 16 * number))
    put("jpeg/test/a.jpg", white_on_the_left(96))
    result = run_blocks(TASKS["Segment images"])
    images, masks = result["images"], result["masks"]
    assert masks.unique().tolist() == [0, 1]
    assert ((images[:, 0] > 0.5) == masks).float().mean() > 0.99
    assert result["cell"] == f"1 {64 * 96}" and Path("seg.png").exists()


def test_dicom():
    units = {"p2/1": 60, "p1/1": 20, "p1/2": 150}
    for name, value in units.items():
        stored = np.full((32, 32), value + 1000, "int16")
        tags = {
            "RescaleSlope": 1,
            "RescaleIntercept": -1000,
            "WindowCenter": 40,
            "WindowWidth": 400,
        }
        put(f"dicom/{name}.dcm", dicom(stored, **tags))
    table(["p2,1,1", "p1,1,0", "p1,2,1"], "patient_id,image_id,label", "scans.csv")
    run_blocks(TASKS["Pack DICOM"])
    gray, ct = pipeprep.open("gray.h5"), pipeprep.open("ct.h5").select(units)
    values = np.array(list(units.values()))[:, None]
    assert gray.ids.tolist() == list(units) and gray.targets.tolist() == [1, 0, 1]
    assert gray[:][:, 9, 9] == pytest.approx(windowed(values, 40, 400), abs=1)
    expected = windowed(values, np.array([40, 80, 600]), np.array([80, 200, 2800]))
    assert ct[:][:, 9, 9] == pytest.approx(expected, abs=1) and ct.targets is None


def test_more_data():
    draw_competition(28)
    before = packed("jpeg/train", "train.h5", size=256, labels="train.csv", folds=5)
    draw_competition(30)
    put("last_year/old.png", 200)
    table(["old,2"], path="last_year.csv")
    result = run_blocks(TASKS["Add more data"])
    assert "28; decoded 2" in result["printed"]
    assert (result["both"].select(before.ids).table["fold"] == before.table["fold"]).all()
    assert len(result["both"]) == 31 and is_labelled_right(result["both"])
    assert "old" in result["train"].ids


def test_labels_from_a_mat_file():
    from scipy.io import savemat

    for number in range(1, 7):
        put(f"jpg/image_{number:05}.jpg", number, quality=95)
    savemat("imagelabels.mat", {"labels": np.arange(1, 7) % 3 + 1})
    run_blocks(TASKS["Take labels from a .mat or JSON file"])
    assert is_labelled_right(pipeprep.open("flowers.h5"))


@pytest.fixture
def trained_on():
    """Ages are the images' numbers, and the test table has another order than the submission."""
    draw_competition(12)
    rows = [f"ISIC_{n},{n or ''},{'fm'[n % 2]},{'ab'[n // 6]},{n % 3}" for n in range(12)]
    table(rows, "image_name,age,sex,site,target")
    table(["ISIC_100,,f", "ISIC_101,9,m"], "image_name,age,sex", "test.csv")
    return packed("jpeg/train", "train.h5", size=16, labels="train.csv")


def test_features(trained_on):
    alone = packed("jpeg/test", like="train.h5", labels="sample_submission.csv")
    with pytest.raises(pipeprep.UsageError, match=r"(?s)'age'.*give both.*test\.csv"):
        alone.feature_names("age")
    result = run_blocks(TASKS["Give the model table columns too"])
    assert result["names"] == ["age", "sex=f", "sex=m"]
    assert numbers(result["images"].permute(0, 2, 3, 1)) == [101, 100]
    assert np.allclose(result["features"], [[(9 - 6) / 10**0.5, 0, 1], [0, 1, 0]])


def test_k_images_of_each_class(trained_on):
    batches = list(run_blocks(TASKS["Draw K images of each class"])["loader"])
    assert len(batches) == 10
    for images, targets in batches:
        assert targets.unique(return_counts=True)[1].tolist() == [4, 4]
        seen = numbers(images.permute(0, 2, 3, 1))
        assert len(set(seen)) == 8 and targets.tolist() == [number % 3 for number in seen]


def test_two_heads(trained_on):
    result = run_blocks(TASKS["Train two class heads"])
    seen = numbers(result["images"].permute(0, 2, 3, 1))
    assert result["diagnosis"].tolist() == [number % 3 for number in seen]
    assert result["sites"][result["site"]].tolist() == ["ab"[number // 6] for number in seen]


def test_views_in_keras():
    for number in range(3):
        put(f"in/{number}.png", photo(seed=number))
    images = packed("in", "test.h5", size=8)[:] / 255
    top_left = "[keras.Input((8, 8, 3)), keras.layers.Lambda(lambda images: images[:, 0, 0])]"
    model = f"```python\nimport keras\nmodel = keras.Sequential({top_left})\n```\n"
    scores = run_blocks(model + TASKS["Average test-time views in Keras"])["scores"]
    assert np.allclose(scores, images[:, ::7, ::7].mean((1, 2)), atol=1e-5)


def test_every_row_of_a_hidden_test_set(trained_on):
    put("jpeg/test/007.jpg", b"")
    table(["007,0", "ISIC_101,0", "gone,0", "ISIC_100,0"], path="sample_submission.csv")
    submission = run_blocks(TASKS["Predict every row of a hidden test set"])["submission"]
    assert submission["image_name"].tolist() == ["007", "ISIC_101", "gone", "ISIC_100"]
    assert np.allclose(submission["target"], [0.5, 36 / 255, 0.5, 28 / 255], atol=0.01)


@pytest.mark.long
def test_the_example_notebook_in_a_real_kernel():
    draw = ROOT / "docs/examples/draw_demo.py"
    subprocess.run([sys.executable, draw, "kaggle/input/shapes"], check=True)
    put("kaggle/input/shapes/test/test_007.jpg", b"")
    os.mkdir("kaggle/working")
    text = (ROOT / "docs/examples/kaggle.ipynb").read_text("utf-8")
    put("in.ipynb", text.replace('\\"/kaggle/', f'\\"{Path.cwd()}/kaggle/'))
    execute = "nbformat.write(nbclient.execute(nbformat.read('in.ipynb', 4)), 'out.ipynb')"
    run_with_read_only("kaggle/input", f"import nbclient, nbformat; {execute}")
    cells = json.loads(Path("out.ipynb").read_text("utf-8"))["cells"]
    shown = json.dumps([cell.get("outputs") for cell in cells])
    assert "train.h5: written" in shown and "<img" in shown and "the file is empty" in shown
    assert not re.search(r"Warning|object at 0x|Report\(|--encoding", shown)
    assert float(re.search(r"validation accuracy: ([0-9.]+)", shown)[1]) > 0.8
    rows = [row.split(",") for row in Path("kaggle/working/submission.csv").read_text().split()]
    assert [name for name, _ in rows[1:]] == [f"test_{number:03}" for number in range(30)]
    assert {label for _, label in rows[1:]} == {"disc", "square", "triangle"}


def test_tpu_shards():
    draw_competition()
    result = run_blocks(TASKS["Write shards for a TPU"])
    assert len(list(Path("train.tfrec").glob("*.tfrec"))) == 15
    seen = []
    for images, targets in result["dataset"].as_numpy_iterator():
        seen += numbers(images * 255)
        assert targets.tolist() == [number % 3 for number in seen[-8:]]
    assert sorted(seen) == sorted(numbers(result["train"]))


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_a_makefile():
    draw_competition()
    text = TASKS["Run it from a Makefile in CI"]
    put("Makefile", re.search(r"```make\n(.*?)```", text, re.DOTALL)[1])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    def make():
        environment = os.environ | {"PATH": path}
        return subprocess.run(["make"], capture_output=True, text=True, env=environment)

    assert make().returncode == 0 and is_labelled_right(pipeprep.open("train.h5"))
    shutil.copy("jpeg/train/ISIC_0.jpg", "jpeg/test/leak.jpg")
    done = make()
    assert "train.h5: up to date" in done.stdout and "test.h5: updated" in done.stdout
    assert done.returncode != 0 and "share 1 image" in done.stdout


def test_the_stop_that_is_shown():
    draw_competition()
    put("jpeg/train/ISIC_3.jpg", encoded(photo())[:3000])
    put("jpeg/train/ISIC_4.jpg", b"")
    table(f"ISIC_{n},{n % 3}" for n in range(30))
    line, shown = re.search(r"```console\n\$ (.*?)\n(.*?)```", STOPS, re.DOTALL).groups()
    assert command(line) == (1, shown)


# For each message: what causes it, the options of the job, and the way out.
SIZE, LABELS = "--size 8", "--size 8 --labels train.csv"
CAUSES = {
    "cannot be used": (lambda: put("in/c.png", b""), SIZE, "--skip-bad"),
    "the table and the images do not match": (lambda: table(["a,0", "b,1", "c,0"]), LABELS, "--subset"),
    "the masks and the images do not match": (lambda: [put(f"m/{name}_gt.png", Image.new("L", (48, 36))) for name in "ab"], "--size 8 --masks m", "--mask-suffix _gt"),
    "is unclear": (lambda: table(["a,benign", "b,Benign"]), LABELS, "--target-type class"),
    "with a blank target": (lambda: table(["a,", "b,1"]), LABELS, "--fill-target 0"),
    "the text is not utf-8": (lambda: put("train.csv", b"id,label\na,caf\xe9\nb,tea\n"), LABELS, "--text-encoding cp1252"),
    "not classes": (lambda: (os.renames("in/a.png", "in/train/a.png"), os.renames("in/b.png", "in/val/b.png")), SIZE, "--target-type class"),
    "not all of one size": (lambda: Image.open("in/b.png").resize((9, 9)).save("in/b.png"), "", "--size 8"),
    "was made with another recipe": (lambda: packed("in", size=4), SIZE, "--overwrite"),
    "would lose": (lambda: packed("in", size=8, folds=2), SIZE, "--overwrite"),
}  # fmt: skip


@pytest.fixture
def two_images():
    put("in/a.png", 1)
    put("in/b.png", 2)


def stops_with(words, options=SIZE):
    status, output = command(f"pipeprep pack in s.h5 {options}")
    return status != 0 and words in output


@pytest.mark.parametrize("words", CAUSES)
def test_a_stop_and_the_option_that_gets_past_it(two_images, words):
    cause, options, way_out = CAUSES[words]
    cause()
    assert stops_with(words, options) and stops_with(way_out.split()[0], options)
    assert command(f"pipeprep pack in s.h5 {options} {way_out}")[0] == 0
    assert numbers(pipeprep.open("s.h5")) == [1, 2]


def test_a_stop_for_a_missing_extra(monkeypatch):
    put("in/a.dcm", dicom(np.zeros((8, 8), "int16")))
    monkeypatch.setitem(sys.modules, "pydicom", None)
    assert stops_with("extra: pip install")


def test_a_stop_for_another_programs_file(two_images):
    put("s.h5", "mine")
    assert stops_with("pipeprep did not write it") and bytes_of("s.h5") == b"mine"


def test_a_stop_for_disk_space(two_images, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10**9, free=10**5))
    assert stops_with("not enough disk space", "--size 256")
    assert command("pipeprep pack in s.h5 --size 256 --encoding jpeg")[0] == 0
