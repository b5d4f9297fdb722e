"""Every job in every format, with nothing that needs POSIX. `make test-windows` runs it on Wine."""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pipeprep
from pipeprep.system import disk
from pipeprep.system.memory import physical_memory
from tests.conftest import LAYOUTS
from tests.drawing import color_of, number_in, photo, put
from tests.helpers import PIPEPREP, bytes_of, cli, damage_row
from tests.servers import start, stop, wait_until

OUTPUTS = ["s.h5", "s.npy", "s.tfrec", "small"]
windows_only = pytest.mark.skipif(sys.platform != "win32", reason="is about Windows itself")

# While the file `hold` exists, the job crawls, and says so once it is well under way.
CRAWLING = """
import itertools, os, time
calls = itertools.count()
def crawl(image):
    if os.path.exists("hold"):
        time.sleep(0.05)
        if next(calls) == 50:
            open("midway", "w").close()
            while os.path.exists("hold"):
                time.sleep(0.05)
    return image
"""


def numbers_in(path):
    with pipeprep.open(path) as store:
        return dict(zip(map(str, store.ids), map(number_in, store[:]), strict=True))


@pytest.mark.parametrize(("suffix", "encoding"), LAYOUTS)
def test_pack_read_update_verify_and_repair(dataset, suffix, encoding):
    path, options = f"données.{suffix}", dataset.options | {"encoding": encoding}
    expected = dict(zip(dataset.ids, dataset.numbers, strict=True))
    assert pipeprep.pack("images", path, **options).outputs[0].status == "written"
    assert numbers_in(path) == expected
    assert pipeprep.pack("images", path, **options).outputs[0].status == "up to date"

    put("images/im3.jpg", 77)
    put("images/new.jpg", 78)
    put("labels.csv", dataset.labels.read_text() + "new,2,p9,1.5\n")
    assert pipeprep.pack("images", path, **options).outputs[0].decoded == 2
    assert numbers_in(path) == expected | {"im3": 77, "new": 78}
    with pipeprep.open(path) as store:
        assert store.targets.tolist() == [*dataset.targets, 2]
    assert pipeprep.verify(path, source="images", labels="labels.csv").ok

    whole = bytes_of(path)
    damage_row(path, 5)
    assert not pipeprep.verify(path).ok
    assert pipeprep.pack("images", path, **options).outputs[0].decoded == 1
    assert bytes_of(path) == whole
    assert sorted(os.listdir()) == [path, "images", "labels.csv"]


def test_resize_update_verify_and_pack(dataset, path):
    pipeprep.resize("images", "small", size=24, quiet=True)
    put("images/im3.jpg", 77)
    assert pipeprep.resize("images", "small", size=24, quiet=True).outputs[0].decoded == 1
    assert pipeprep.verify("small", source="images").ok
    pipeprep.pack("small", path, **dataset.options)
    assert numbers_in(path) == dict(zip(dataset.ids, dataset.numbers, strict=True)) | {"im3": 77}


@pytest.mark.parametrize("byte", [0x1A, 0x0A, 0x0D])
def test_bytes_that_mean_something_in_a_text_file_are_kept(path, byte):
    for number in range(3):
        put(f"in/{number}.png", Image.new("RGB", (8, 8), (byte,) * 3))
    pipeprep.pack("in", path, encoding="raw", quiet=True)
    assert pipeprep.verify(path).ok
    assert np.array_equal(pipeprep.open(path)[:], np.full((3, 8, 8, 3), byte))


def test_a_source_that_keeps_its_size_and_date_is_not_stale():
    path = "s.h5"
    for number in (1, 2):
        os.utime(put("in/a.bmp", number), (10**9, 10**9))
        time.sleep(2.1)  # Until then, a file is too new for its times to be trusted.
        pipeprep.pack("in", path, quiet=True)
        assert numbers_in(path) == {"a": number}


def crawling_job(name):
    verb = "resize" if name == "small" else "pack"
    options = ["--size", 16, "--transform", "crawling:crawl", "--jobs", 1]
    return [verb, "images", f"out/{name}", *options]


def start_and_hold(name):
    put("crawling.py", CRAWLING)
    put("hold", "")
    for number in range(70):
        put(f"images/{number:02}.jpg", Image.new("RGB", (640, 480), color_of(number)))
    job = start([*PIPEPREP, *crawling_job(name)])
    wait_until(lambda: Path("midway").exists() or job.poll() is not None)
    assert job.poll() is None
    return job


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_killed_job_resumes_to_the_same_bytes(name):
    stop(start_and_hold(name))
    os.remove("hold")
    resumed = json.loads(cli(*crawling_job(name), "--json").stdout)
    assert 0 < resumed["outputs"][0]["decoded"] < 70
    assert cli("verify", f"out/{name}").returncode == 0
    os.rename("out", "resumed")
    assert cli(*crawling_job(name)).returncode == 0
    assert bytes_of("resumed") == bytes_of("out")


def test_a_second_writer_waits_for_the_first():
    first = start_and_hold("s.h5")
    second = start([*PIPEPREP, *crawling_job("s.h5")], stderr=subprocess.PIPE, text=True)
    try:
        assert "waiting for it to finish" in second.stderr.readline()
    finally:
        os.remove("hold")
    assert first.wait(120) == 0 and second.wait(120) == 0
    assert list(numbers_in("out/s.h5").values()) == list(range(70))


def test_the_commands_that_look_at_a_store(dataset, path):
    pipeprep.pack("images", path, **dataset.options)
    assert cli("info", path, "--csv", "t.csv", "--preview", "p.png").returncode == 0
    assert len(Path("t.csv").read_bytes().splitlines()) == 13
    assert pipeprep.bench(path).ok


def test_the_memory_is_a_real_figure():
    assert 1e8 < physical_memory() < 1e14


@windows_only
def test_an_open_store_is_updated_once_it_is_closed(path, monkeypatch):
    monkeypatch.setattr(disk, "_HELD_PAUSES_S", (0, 0))
    put("in/a.png", 1)
    pipeprep.pack("in", path, encoding="raw", quiet=True)
    put("in/b.png", 2)
    with pipeprep.open(path) as store:
        assert number_in(store[0]) == 1
        with pytest.raises(pipeprep.StoreError, match=r"store\.close\(\)"):
            pipeprep.pack("in", path, encoding="raw", quiet=True)
        assert number_in(store[0]) == 1
    pipeprep.pack("in", path, encoding="raw", quiet=True)
    assert numbers_in(path) == {"a": 1, "b": 2} and pipeprep.verify(path).ok


@windows_only
@pytest.mark.parametrize("name", ["s.h5", "s.npy", "small"])
def test_a_file_that_a_scanner_holds_for_a_moment_is_replaced(name):
    job = pipeprep.resize if name == "small" else pipeprep.pack
    put("in/a.jpg", photo(seed=1))
    job("in", name, size=8, quiet=True)
    put("in/a.jpg", photo(seed=2))
    with open("small/a.jpg" if name == "small" else name, "rb") as held:
        threading.Timer(1.5, held.close).start()
        assert job("in", name, size=8, quiet=True).outputs[0].decoded == 1
    assert pipeprep.verify(name, source="in").ok
