"""Kills, Ctrl-C, full disks and second writers."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import pipeprep
from tests.conftest import ROOT
from tests.drawing import draw_dataset, encoded, photo, put
from tests.helpers import PIPEPREP, bytes_of, cli, flip, packed
from tests.servers import has_journalled, start, wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and limits")
OUTPUTS = ["s.h5", "s.npy", "s.tfrec", "small"]
COUNT = 400

# Runs the job once for each n, in a child that dies just before its nth change to a folder.
DIE_AT_EACH_STEP = """
import itertools, os, shutil, sys
import h5py, pipeprep
from tests.packing.test_interruptions import check_survivor, job
name, updating = sys.argv[1], sys.argv[2] == "update"
job(name, "clean")
for step in itertools.count():
    shutil.rmtree("out", ignore_errors=True)
    if updating:
        shutil.copytree("old", "out")
    if not (child := os.fork()):
        steps = itertools.count()
        changes = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.truncate")
        def hook(event, arguments):
            writes = event in changes or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
            if writes and next(steps) == step:
                os.kill(os.getpid(), 9)
        sys.addaudithook(hook)
        job(name, "out")
        os._exit(0)
    if not os.waitpid(child, 0)[1]:
        break
    check_survivor(name, updating, jobs=1)
print(step)
"""


def job(name, folder, size=24, jobs=1):
    options = {"size": size, "overwrite": True, "jobs": jobs, "quiet": True}
    if name == "small":
        return pipeprep.resize("images", Path(folder, name), **options)
    shards = {"shards": 3} if name.endswith("tfrec") else {}
    return pipeprep.pack("images", Path(folder, name), labels="labels.csv", **options, **shards)


def command(name, size=24):
    extra = (
        []
        if name == "small"
        else ["--labels", "labels.csv"] + ["--shards", 3] * name.endswith("tfrec")
    )
    verb = "resize" if name == "small" else "pack"
    return [verb, "images", f"out/{name}", "--size", size, "--overwrite", *extra]


def check_survivor(name, had_old, jobs):
    """What a killed run left is the old store or the new, and the next run ends as a clean one."""
    path, wholes = (
        Path("out", name),
        [bytes_of(Path(folder, name)) for folder in ["clean"] + ["old"] * had_old],
    )
    if name == "small":
        for file, data in bytes_of(path).items():
            assert file.startswith(".") or data in [whole.get(file) for whole in wholes]
        if pipeprep.verify(path).ok:
            assert {f: d for f, d in bytes_of(path).items() if "-work" not in f} in wholes
    elif path.exists():
        assert bytes_of(path) in wholes
    elif had_old:  # Between a folder's two renames.
        assert bytes_of(f"out/.{name}.pipeprep/replaced") == wholes[1]
    report = job(name, "out", jobs=jobs)
    assert bytes_of("out") == bytes_of("clean")
    return report


@pytest.fixture
def photos():
    files = [encoded(photo(640, 480, seed), quality=95) for seed in range(9)]
    for number in range(COUNT):
        put(f"images/{number}.jpg", files[number % 9])
    put("labels.csv", "id,label\n" + "".join(f"{n},{n % 4}\n" for n in range(COUNT)))


@pytest.mark.parametrize("name", OUTPUTS)
@pytest.mark.parametrize("kind", ["fresh", "update"])
def test_a_kill_before_each_step_on_disk(name, kind):
    draw_dataset(Path(), 4)
    job(name, "old")
    draw_dataset(Path(), 5)
    put("images/im0.jpg", 77)
    environment = os.environ | {
        "PYTHONPATH": str(ROOT),
        "OPENBLAS_NUM_THREADS": "1",
    }
    done = subprocess.run(
        [sys.executable, "-c", DIE_AT_EACH_STEP, name, kind], env=environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    assert int(done.stdout) >= 10


@pytest.mark.parametrize("name", OUTPUTS)
@pytest.mark.parametrize("kills", [3, pytest.param(50, marks=pytest.mark.long)])
def test_kills_at_random_moments(photos, name, kills):
    job(name, "old", size=20)
    job(name, "clean")
    random, killed = np.random.default_rng(OUTPUTS.index(name)), 0
    working = Path("out/small/.pipeprep-work" if name == "small" else f"out/.{name}.pipeprep")
    span = 0.8
    while killed < kills:
        had_old = bool(killed % 2)
        shutil.rmtree("out", ignore_errors=True)
        if had_old:
            shutil.copytree("old", "out")
        process = start([*PIPEPREP, *command(name), "--jobs", random.integers(1, 4)])
        wait_until(lambda: working.exists() or process.poll() is not None)  # noqa: B023
        time.sleep(pause := random.uniform(0, span))
        process.kill()
        if process.wait() == 0:
            span = pause
        else:
            killed += 1
        check_survivor(name, had_old, jobs=random.integers(1, 4))


def interrupted_midway(name, how):
    process = start([*PIPEPREP, *command(name), "--exact"], stderr=subprocess.PIPE, text=True)
    wait_until(lambda: has_journalled(Path("out")))
    process.send_signal(how)
    return process


def test_ctrl_c_exits_130_and_keeps_the_work(photos):
    process = interrupted_midway("s.h5", signal.SIGINT)
    assert process.wait() == 130 and "Traceback" not in process.stderr.read()
    report = pipeprep.pack("images", "out/s.h5", size=24, exact=True, labels="labels.csv")
    assert 0 < report.outputs[0].decoded < COUNT


def test_a_second_writer_waits_its_turn_and_says_so(photos):
    first = interrupted_midway("s.h5", signal.SIGSTOP)
    try:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        second, impatient = (start([*PIPEPREP, *command("s.h5", size=8)], **pipes) for _ in "12")
        for waiter in (second, impatient):
            assert "another pipeprep is writing out/s.h5; waiting" in waiter.stderr.readline()
        impatient.send_signal(signal.SIGINT)
        assert impatient.wait(60) == 130 and second.poll() is None
    finally:
        first.send_signal(signal.SIGCONT)
    assert first.wait() == 0
    assert "waiting" not in second.communicate(timeout=120)[1] and second.returncode == 0
    assert pipeprep.verify("out/s.h5").ok and pipeprep.open("out/s.h5").shape == (COUNT, 8, 8, 3)
    assert os.listdir("out") == ["s.h5"]


@pytest.mark.parametrize(
    "harm", ["torn journal", "lost rows", "short file", "new image", "new size", "new table"]
)
@pytest.mark.parametrize("name", OUTPUTS[:3])
def test_unfinished_work_is_not_trusted(dataset, name, harm):
    last = Path(f"images/{dataset.ids[-1]}.jpg")
    good = last.read_bytes()
    last.write_bytes(b"")
    with pytest.raises(pipeprep.DataError):
        job(name, "out", size=20 if harm == "new size" else 24)
    last.write_bytes(good)
    (journal,), (data,) = Path("out").glob(".*/*/journal"), Path("out").glob(".*/*/data/0")
    if harm == "torn journal":
        flip(journal, journal.stat().st_size // 2)
    elif harm == "lost rows":
        data.write_bytes(data.read_bytes()[:-2000] + bytes(1000) + data.read_bytes()[-1000:])
    elif harm == "short file":
        os.truncate(data, data.stat().st_size - 10)
    elif harm == "new image":
        put(f"images/{dataset.ids[2]}.jpg", 99)
    elif harm == "new table":
        put("labels.csv", dataset.labels.read_text().replace(",1,", ",2,"))
    job(name, "clean")
    decoded = check_survivor(name, False, jobs=1).outputs[0].decoded
    assert decoded == 12 if harm == "new size" else decoded < 8


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_file_size_limit_gives_one_message_and_keeps_the_work(photos, name):
    import resource

    most = 15_000 if name == "small" else 100_000 if name == "s.tfrec" else 500_000
    done = cli(
        *command(name),
        "--quiet",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most, most)),
    )
    assert (
        done.returncode == 1
        and done.stderr.startswith("error: cannot write")
        and "too large" in done.stderr
    )
    job(name, "clean")
    assert check_survivor(name, False, jobs=2).outputs[0].decoded < COUNT


@pytest.fixture
def small_disk():
    Path("out").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=200k", "tmpfs", "out"], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk needs root on Linux")
    yield lambda options: subprocess.run(["mount", "-o", f"remount,{options}", "out"], check=True)
    subprocess.run(["umount", "--lazy", "out"], check=True)


@pytest.mark.parametrize("name", ["s.tfrec", "small"])
def test_a_full_disk(photos, small_disk, name):
    small_disk("size=300k" if name == "s.tfrec" else "size=1200k")
    done = cli(*command(name), "--quiet")
    assert (
        done.returncode == 1 and done.stderr.count("error") == 1 and "No space left" in done.stderr
    )
    small_disk("size=20m")
    job(name, "clean")
    assert check_survivor(name, False, jobs=2).outputs[0].decoded < COUNT


def test_a_job_that_cannot_fit_is_refused_and_one_that_just_fits_is_not(photos, small_disk):
    assert "not enough disk space" in cli(*command("s.h5", size=64)).stderr
    assert not list(Path("out").iterdir())
    job("s.h5", "clean", size=64)
    small_disk(f"size={int(Path('clean/s.h5').stat().st_size * 1.1)}")
    assert cli(*command("s.h5", size=64)).returncode == 0


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_read_only_folder(dataset, small_disk, name):
    small_disk("ro")
    done = cli(*command(name))
    assert done.returncode == 1 and "cannot write" in done.stderr and "Read-only" in done.stderr


def test_a_source_removed_mid_run(dataset):
    last = Path(f"images/{dataset.ids[-1]}.jpg")

    def remove_the_last(image):
        last.unlink(missing_ok=True)
        return image

    options = dataset.options | {"transform": remove_the_last, "jobs": 1}
    with pytest.raises(pipeprep.DataError, match=f"{last.name}  the file was removed"):
        packed(dataset.images, **options)
    assert pipeprep.pack(dataset.images, "s.h5", subset=True, **options).outputs[0].decoded == 0
