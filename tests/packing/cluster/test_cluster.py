"""Against a real `dask scheduler` and `dask worker` processes."""

import os
import subprocess
from pathlib import Path

import pytest

import pipeprep
from tests.conftest import ROOT
from tests.drawing import encoded, photo, put
from tests.helpers import PIPEPREP, bytes_of, cli
from tests.packing.cluster.dask_cluster import dask_cluster
from tests.servers import has_journalled, start, stop, wait_until


def on_path(folder):
    return f"{ROOT}{os.pathsep}{Path(folder).absolute()}"


@pytest.fixture
def cluster():
    with dask_cluster() as started:
        yield started


def test_a_lost_worker_costs_only_its_batch(cluster):
    address, add_workers = cluster
    files = [encoded(photo(640, 480, seed), quality=95) for seed in range(9)]
    for number in range(1500):
        put(f"in/{number}.jpg", files[number % 9])
    pipeprep.pack("in", "local.h5", size=96)
    workers = add_workers(2, cwd=Path.home())
    job = start(
        [*PIPEPREP, "pack", "in", "s.h5", "--size", 96, "--scheduler", address],
        stderr=subprocess.PIPE,
    )
    wait_until(lambda: has_journalled(Path()) or job.poll() is not None)
    stop(workers[0])
    assert not Path("s.h5").exists()
    assert job.wait(120) == 0, job.stderr.read().decode()
    assert bytes_of("s.h5") == bytes_of("local.h5")


@pytest.mark.parametrize(
    ("difference", "words"),
    [
        ("import pipeprep.version; pipeprep.version.VERSION = '9.9'", "has pipeprep 9.9"),
        ("import sys; sys.modules['cykooz_resizer'] = None", "has resizer pillow"),
        (
            "import sys\ndef deny(event, arguments):\n"
            "    if event == 'open' and str(arguments[0]).endswith('.jpg'): raise PermissionError(13, 'denied')\n"
            "sys.addaudithook(deny)",
            "cannot read images",
        ),
    ],
    ids=["version", "resizer", "access"],
)
def test_an_unfit_worker_is_reported_at_the_start(cluster, dataset, difference, words):
    address, add_workers = cluster
    put("site/sitecustomize.py", difference)
    add_workers(1, env=os.environ | {"PYTHONPATH": on_path("site")})
    done = cli("pack", "images", "s.h5", "--size", 8, "--scheduler", address)
    assert done.returncode == 1 and words in done.stderr and not Path("s.h5").exists()


def test_workers_run_the_users_decoder_and_survive_its_crash(cluster):
    address, add_workers = cluster
    add_workers(1, cwd=Path(put("elsewhere/empty.txt", "")).parent)
    put(
        "mine.py",
        "import os, numpy\ndef load(data):\n    return numpy.full((4, 4), int(data) or os.abort())",
    )
    for number in range(4):
        put(f"in/{number}.bin", str(number))
    options = ["--decode", "mine:load", "--window", "127.5:255", "--size", 2, "--skip-bad"]
    done = cli("pack", "in", "s.h5", *options, "--scheduler", address)
    assert done.returncode == 0 and "crashes" in done.stdout, done.stderr
    assert pipeprep.open("s.h5")[:][:, 0, 0, 0].tolist() == [1, 2, 3]


def test_workers_run_the_transform_as_it_is_now(cluster, dataset):
    """One worker cannot import its module, and the other has an older one."""
    address, add_workers = cluster
    put("older/mine.py", "def change(image):\n    return image * 0")
    add_workers(1, cwd=Path.home())
    add_workers(1, cwd=Path.home(), env=os.environ | {"PYTHONPATH": on_path("older")})
    for store, divisor in [("s.tfrec", 2), ("s.tfrec", 30), ("s.h5", 4)]:
        put("mine.py", f"BY = {divisor}\ndef change(image):\n    return image // BY  # {store}")
        options = ["--size", 8, "--transform", "mine:change", "--overwrite"]
        cli("pack", "images", f"local/{store}", *options)
        done = cli("pack", "images", f"out/{store}", *options, "--scheduler", address)
        assert done.returncode == 0, done.stderr
        assert bytes_of("out") == bytes_of("local")
        assert 0 < pipeprep.open(f"out/{store}")[:].max() <= 255 // divisor


def test_code_that_cannot_reach_the_workers_stops_the_run(cluster, dataset):
    address, add_workers = cluster
    add_workers(1, cwd=Path.home())
    put("nearby.py", "def same(image):\n    return image")
    put("imports.py", "import nearby\ndef run(image):\n    return nearby.same(image)")
    put(
        "locks.py",
        "import numpy, threading\nLOCK = threading.Lock()\n"
        "def run(given):\n    with LOCK:\n        return numpy.ones((8, 8, 3), 'uint8')",
    )
    for store, flag, module, words in [
        ("a.tfrec", "--transform", "imports", "a worker cannot load imports:run"),
        ("b.h5", "--transform", "imports", "No module named 'nearby'"),
        ("c.tfrec", "--transform", "locks", "locks:run cannot be sent"),
        ("d.h5", "--decode", "locks", "locks:run cannot be sent"),
    ]:
        options = ["--size", 8, "--skip-bad", flag, f"{module}:run", "--scheduler", address]
        done = cli("pack", "images", store, *options)
        assert done.returncode == 2 and words in done.stderr, done.stderr
        assert not list(Path().glob(f"*{store}*"))


def test_a_result_that_comes_after_its_task_was_cancelled_prints_no_traceback(cluster, dataset):
    """The first failure cancels the other tasks. Answering twice is as late as that, every time."""
    address, add_workers = cluster
    add_workers(1, cwd=Path.home())
    put("nearby.py", "")
    put("imports.py", "import nearby\ndef run(image):\n    return nearby and image")
    put(
        "site/sitecustomize.py",
        "from concurrent.futures import Future\nonce = Future.set_exception\n"
        "Future.set_exception = lambda *given: (once(*given), once(*given))",
    )
    options = ["--size", 8, "--transform", "imports:run", "--scheduler", address]
    done = cli("pack", "images", "s.h5", *options, env=os.environ | {"PYTHONPATH": on_path("site")})
    assert done.returncode == 2 and "a worker cannot load" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_scheduler_without_pipeprep(dataset):
    put("site/sitecustomize.py", "import sys; sys.modules['pipeprep'] = None")
    with dask_cluster(env=os.environ | {"PYTHONPATH": on_path("site")}) as (address, add_workers):
        add_workers(1)
        done = cli("pack", "images", "s.tfrec", "--size", 8, "--scheduler", address)
    assert done.returncode == 2 and "needs the same pipeprep" in done.stderr
    assert "Traceback" not in done.stderr
