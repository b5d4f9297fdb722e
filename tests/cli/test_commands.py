import inspect
import json
import os
import re
import subprocess
import sys
from itertools import chain
from pathlib import Path

import pytest

import pipeprep
from tests.conftest import ROOT
from tests.drawing import put
from tests.helpers import PIPEPREP, cli, damage_row, python


def test_the_workflow_and_its_exit_statuses(dataset):
    packing = cli("pack", "images", "s.h5", "--size", 64, "--labels", "labels.csv", "--folds", 2)
    assert packing.returncode == 0 and "s.h5: written" in packing.stdout
    assert "expect about 147 KB" in packing.stderr and "--encoding jpeg" in packing.stderr
    assert "%" not in packing.stderr
    resizing = cli("resize", "images", "s{size}", "--size", 8, "--size", "4x6", "--json", "--quiet")
    assert [output["path"] for output in json.loads(resizing.stdout)["outputs"]] == ["s8", "s4x6"]
    assert resizing.stderr == ""
    assert cli("verify", "s.h5", "s8").returncode == 0
    assert json.loads(cli("info", "s.h5", "--json").stdout)["images"] == 12
    damage_row("s.h5", 0)
    verifying = cli("verify", "s.h5", "--json")
    assert verifying.returncode == 1
    assert json.loads(verifying.stdout)["stores"][0]["faults"][0]["name"] == dataset.ids[0]
    for wrong in (["pack", "images"], ["pack", "none", "t.h5"], ["pack", "--nonsense"], ["verify"]):
        assert cli(*wrong).returncode == 2


@pytest.mark.skipif(sys.platform == "win32", reason="file names have other rules there")
def test_an_error_is_json_too_and_names_cannot_command_the_terminal():
    put("in/\x1b[31m.jpg", b"")
    done = cli("pack", "in", "s.h5", "--size", 8, "--json")
    assert done.returncode == 1 and "\x1b" not in done.stderr
    assert json.loads(done.stdout)["faults"] == [
        {"name": "in/\x1b[31m.jpg", "cause": "the file is empty"}
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_bar(dataset):
    import termios

    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    subprocess.run([*PIPEPREP, "pack", "images", "s.h5", "--size", "8"], stderr=theirs, check=True)
    shown = os.read(ours, 10000).decode()
    assert "0/12" in shown and "images/s" in shown


@pytest.mark.parametrize("command", [[], ["resize"], ["pack"], ["verify"], ["info"], ["bench"]])
def test_help_has_examples_and_fits_80_columns(command):
    text = cli(*command, "--help").stdout
    assert "Example" in text and max(map(len, text.splitlines())) <= 80


def test_help_loads_no_heavy_library():
    code = "import sys\nfrom pipeprep.cli import main\ntry: main()\nfinally: print('numpy' in sys.modules)"
    assert python(code, "pack", "--help").endswith("False\n")


def test_a_config_serves_every_command_and_flags_win(dataset):
    config = put(
        "job.toml",
        '\ufeffsource = "images"\nstore = "s_{size}.h5"\nsize = [8, 12]\nlabels = "labels.csv"\nmode = "gray"\n'
        '[resize]\noutput = "small"\nsize = 4\nskip-bad = true\n',
    )
    assert cli("pack", "--config", config, "--mode", "rgba").returncode == 0
    assert pipeprep.open("s_12.h5").shape == (12, 12, 12, 4)
    assert cli("resize", "--config", config).returncode == 0 and Path("small/im0.jpg").exists()
    assert [store.path for store in pipeprep.verify(config=config).stores] == ["s_8.h5", "s_12.h5"]
    put("images/im0.jpg", 99)
    assert cli("verify", "--config", config).returncode == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("sise = 8", "`size`"),
        ("size = ", "not valid TOML"),
        ('exact = "no"', "true or false"),
        ("size = 8.5", "`size=` takes a number"),
    ],
)
def test_a_wrong_config_is_explained(dataset, text, words):
    with pytest.raises(pipeprep.UsageError, match=words):
        pipeprep.pack("images", "s.h5", config=put("job.toml", text))


@pytest.mark.parametrize(
    "preset", sorted((ROOT / "configs").glob("*.toml")), ids=lambda preset: preset.stem
)
def test_each_preset_runs_on_its_competitions_layout(preset):
    for n in range(10):
        put(f"jpeg/train/{n}.jpg", n)
        put(f"train_images/{n}.jpg", n)
        for stain in ("red", "green", "blue", "yellow"):
            put(f"train/{n}_{stain}.png", 111 * n)
    header, row = {
        "melanoma": ("image_name,patient_id,target", "{0},p{0},{1}"),
        "cassava": ("image_id,label", "{0}.jpg,{1}"),
        "protein": ("Id,Target", "{0},{1} 2"),
    }[preset.stem.partition("_")[0]]
    put("train.csv", "\n".join([header, *(row.format(n, n % 2) for n in range(10))]))
    assert pipeprep.pack(config=preset).outputs[0].images == 10
    assert pipeprep.verify(config=preset).ok


def test_an_empty_path_is_not_the_working_folder(dataset):
    done = cli("resize", dataset.images, "", "--size", 8)
    assert done.returncode == 2 and "OUTPUT takes text that is not empty" in done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="file names have other rules there")
def test_a_path_that_the_system_refuses_is_a_plain_error():
    done = cli("info", "x" * 300 + ".h5", "--json")
    assert done.returncode == 1 and "too long" in done.stderr
    assert "too long" in json.loads(done.stdout)["error"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["pack", "s.h5", "images"], "images come first"),
        (["resize", "images", "s.h5"], "pipeprep pack"),
    ],
)
def test_a_store_in_the_wrong_place_is_explained(dataset, arguments, words):
    done = cli(*arguments, "--size", 8)
    assert done.returncode == 2 and words in done.stderr


@pytest.mark.parametrize(
    ("command", "first"),
    [
        ("pack", "size labels target folds group like"),
        ("resize", "size fit encoding quality"),
        ("verify", "source labels masks boxes strict"),
    ],
)
def test_help_lists_each_option_once_and_the_main_ones_first(command, first):
    _, _, options = cli(command, "--help").stdout.partition("\nMain options:\n")
    sections = [re.findall(r"^  --([\w-]+)", text, re.MULTILINE) for text in options.split("\n\n")]
    assert sections[0] == first.split() and max(map(len, sections)) <= 12
    parameters = inspect.signature(getattr(pipeprep, command)).parameters.values()
    keywords = [one.name.replace("_", "-") for one in parameters if one.kind is one.KEYWORD_ONLY]
    assert sorted(chain(*sections)) == sorted([*keywords, "json"])
