"""Against a real `dask scheduler` and `dask worker` processes."""

import os
import subprocess
from pathlib import Path

import pytest

import pipeprep
from tests.conftest import ROOT
from tests.drawing import encoded, photo, put
from tests.helpers import PIPEPREP, bytes_of, cli
from tests.jobs.dask_cluster import dask_cluster
from tests.servers import has_journalled, start, stop, wait_until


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
    add_workers(1, env=os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}site"})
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
