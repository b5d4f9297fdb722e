"""What make, CI and submission notebooks rely on."""

import json
import os
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

import pipeprep
from pipeprep.store.formats.contract import Stored
from tests.conftest import ROOT
from tests.drawing import number_in, put
from tests.helpers import PIPEPREP, bytes_of, cli, damage_row, packed


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize("output", ["s.h5", "s.npy", "s.tfrec", "small"])
def test_an_output_that_is_up_to_date_stops_make(dataset, output):
    command = f"{' '.join(PIPEPREP)} {'pack' if '.' in output else 'resize'} images $@ --size 8"
    put("Makefile", f"{output}: labels.csv\n\t{command}\n")

    def make(*flags):
        return subprocess.run(["make", *flags], capture_output=True, text=True)

    assert "written" in make().stdout and make("-q").returncode == 0
    before = bytes_of(output)
    os.utime(output, (1, 1))
    assert make("-q").returncode == 1
    assert f"{output}: up to date" in make().stdout
    assert make("-q").returncode == 0 and bytes_of(output) == before


def test_touching_costs_no_reading_and_disturbs_no_reader(dataset, path, monkeypatch):
    store = packed(dataset.images, path, **dataset.options)
    with monkeypatch.context() as patch:
        patch.delattr(Stored, "damaged")
        for _ in range(3):
            report = pipeprep.pack(dataset.images, path, **dataset.options)
            assert report.outputs[0].status == "up to date"
            assert list(map(number_in, store[:])) == dataset.numbers
    store.close()
    damage_row(path, 0)
    assert pipeprep.pack(dataset.images, path, **dataset.options).outputs[0].status == "repaired"


@pytest.mark.parametrize(
    "arguments",
    [
        ["pack", "--nonsense"],
        ["pakc"],
        ["info", "a", "b"],
        ["pack", "in"],
        [],
        ["pack", "--size=x"],
    ],
)
def test_usage_errors_are_json_too(arguments):
    done = cli(*arguments, "--json")
    report = json.loads(done.stdout)
    assert done.returncode == 2 and report["ok"] is False and report["error"] in done.stderr


def test_strict_fails_on_shared_images_and_other_classes():
    for store, images in {"a": "x0 y1", "b": "x2 y1", "c": "x3 z4", "d": "x5 y6"}.items():
        for folder, number in images.split():
            put(f"{store}/{folder}/{number}.png", 37 * int(number))
        packed(store, f"{store}.h5")
    for other, words in (("b.h5", "share 1 image"), ("c.h5", "different class lists")):
        assert pipeprep.verify("a.h5", other).ok
        done = cli("verify", "a.h5", other, "--strict")
        assert done.returncode == 1 and "failed: " in done.stdout and words in done.stdout
    assert pipeprep.verify("a.h5", "d.h5", strict=True).ok


@pytest.mark.parametrize("cells", [("b", "a", "c"), ("a|b", "c", "a"), ("0.5", "1", "2")])
@pytest.mark.parametrize("size", [8, None])
def test_like_from_the_json_of_info(path, cells, size):
    for number in range(3):
        put(f"train/{number}.png", number)
    put("test/9.png", 9)
    rows = [f"{n}.png,{cell},{'xyz'[n]},{n}.5,0{n}" for n, cell in enumerate(cells)]
    put("train.csv", "\n".join(["id,label,site,age,code", *rows, ""]))
    put("test.csv", f"id,label,site,age,code\n9.png,{cells[1]},z,7,12\n")
    packed("train", path, size=size, mode="gray", labels="train.csv")
    put("train.json", cli("info", path, "--json").stdout.encode("utf-16"))  # as PowerShell does
    packed("test", f"one/s{path.suffix}", like=path, labels="test.csv")
    store = packed("test", f"two/s{path.suffix}", like="train.json", labels="test.csv")
    assert bytes_of("one") == bytes_of("two")
    assert store.table["code"].tolist() == ["12"] and store.shape[3] == 1
    assert store.targets.tolist() == pipeprep.open(path).targets[1:2].tolist()


@pytest.mark.parametrize("text", ["", "[]", '{"ok": false}', '{"like": {"steps": 3}}'])
def test_like_from_another_file_is_refused(dataset, text):
    with pytest.raises(pipeprep.UsageError, match=r"info train\.h5 --json"):
        packed(dataset.images, like=put("t.json", text))


def test_shards_with_the_older_names_are_repaired(dataset):
    packed(dataset.images, "s_1.tfrec", shards=2, **dataset.options).close()
    # As they were once named: s_1, then 00.
    shutil.move("s_1.tfrec/s_1_00-6.tfrec", "s_1.tfrec/s_100-6.tfrec")
    os.remove("s_1.tfrec/manifest.json")
    packed(dataset.images, "s_1.tfrec", shards=2, **dataset.options)
    names = sorted(shard.name for shard in Path("s_1.tfrec").glob("*.tfrec"))
    assert names == ["s_1_00-6.tfrec", "s_1_01-6.tfrec"] and pipeprep.verify("s_1.tfrec").ok


@pytest.mark.parametrize("preset", sorted((ROOT / "configs").glob("*.toml")), ids=lambda p: p.stem)
def test_each_preset_also_builds_its_test_store(preset):
    config = tomllib.loads(preset.read_text())
    for n in range(12):
        folder = config["source"] if n < 10 else config["test"]["source"]
        for ending in [f"_{stain}" for stain in config.get("channels", ())] or [""]:
            put(f"{folder}/i{n}{ending}.png", 21 * n)
    rows = [f"i{n},p{n},{n % 2}" for n in range(10)]
    put("train.csv", "\n".join(["image_name,patient_id,target", *rows]))
    put("test.csv", "image_name,patient_id\ni10,q\ni11,r\n")
    put("sample_submission.csv", "image_name,target\ni11,0\ni10,0\n")
    train, test = (pipeprep.open(one.path) for one in pipeprep.pack(config=preset).outputs)
    assert test.ids.tolist() == ["i11", "i10"] and test.targets is None
    assert test.recipe == train.recipe and test.shape[1:] == train.shape[1:]
    report = pipeprep.verify(config=preset)
    assert report.ok and len(report.stores) == 2
    assert len(pipeprep.pack(None, f"other{train.path.suffix}", config=preset).outputs) == 1
