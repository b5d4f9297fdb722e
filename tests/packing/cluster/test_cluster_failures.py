"""Workers that write shards and then die, come back late, or cannot reach the output."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from distributed import Client

import pipeprep
from pipeprep.packing.cluster import connection
from pipeprep.system.progress import Progress
from tests.conftest import ROOT
from tests.drawing import encoded, photo, put
from tests.helpers import PIPEPREP, bytes_of, cli
from tests.packing.cluster.dask_cluster import dask_cluster
from tests.servers import start, stop, wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals")
COUNT = 2400
# The first shard is one task, and this image is in its second batch.
MID_SHARD = "/in/280.jpg"
OPTIONS = {"size": 16, "shards": 8}
PACK = ["pack", "in", "out/s.tfrec", "--size", 16, "--shards", 8]


@pytest.fixture(scope="module")
def shared_cluster():
    with dask_cluster() as (address, add_workers):
        yield address, [], add_workers


@pytest.fixture
def cluster(shared_cluster):
    """The address, two live workers, and the function that starts more."""
    _, workers, add_workers = shared_cluster
    workers[:] = [worker for worker in workers if worker.poll() is None]
    if len(workers) < 2:
        workers += add_workers(2 - len(workers))
    return shared_cluster


@pytest.fixture
def clean():
    """The bytes of a local build."""
    files = [encoded(photo(32, 32, seed)) for seed in range(7)]
    for number in range(COUNT):
        put(f"in/{number}.jpg", files[number % 7])
    pipeprep.pack("in", "local/s.tfrec", **OPTIONS)
    return bytes_of("local")


def signal_mid_shard(address, number):
    """The first worker to get there sends itself that signal. Returns a wait for its address."""
    trigger, victim = Path(put("trigger", "")).absolute(), Path("victim").absolute()
    ending = MID_SHARD

    def install(dask_worker):
        def hook(event, arguments):
            if event == "open" and str(arguments[0]).endswith(ending) and trigger.exists():
                trigger.write_text(dask_worker.address)
                trigger.rename(victim)
                os.kill(os.getpid(), number)

        sys.addaudithook(hook)

    with Client(address) as client:
        client.run(install)
    return lambda: wait_until(victim.exists) or victim.read_text()


def fail_on_workers(address, event, ending, number):
    inside = str(Path("out").resolve())

    def hook(name, arguments):
        if (
            name == event
            and (path := str(arguments[0])).startswith(inside)
            and path.endswith(ending)
        ):
            raise OSError(number, os.strerror(number))

    with Client(address) as client:
        client.run(lambda: sys.addaudithook(hook))


def drop_worker(address, worker):
    """As the scheduler does, after five minutes, with one that has gone silent."""

    async def drop(dask_scheduler):
        await dask_scheduler.remove_worker(worker, stimulus_id="silent", close=False)

    with Client(address) as client:
        client.run_on_scheduler(drop)


def packing(address):
    return start([*PIPEPREP, *PACK, "--scheduler", address], stderr=subprocess.PIPE, text=True)


def come_back(workers, file):
    """The file is the stalled worker's shard, held open as in the middle of a write."""
    with file:
        file.write(b"late")
    for worker in workers:
        worker.send_signal(signal.SIGCONT)


def test_a_worker_killed_mid_shard(cluster, clean):
    address, workers, _ = cluster
    signal_mid_shard(address, signal.SIGKILL)
    done = cli(*PACK, "--scheduler", address)
    assert done.returncode == 0 and "pass through" not in done.stderr
    assert sum(worker.poll() is not None for worker in workers) == 1
    assert bytes_of("out") == clean and os.listdir("out") == ["s.tfrec"]


def test_a_task_that_runs_twice_and_comes_back_late(cluster, clean):
    address, workers, _ = cluster
    stalled = signal_mid_shard(address, signal.SIGSTOP)
    job = packing(address)
    worker = stalled()
    with next(Path("out").glob(".*/*/inbox-*/*/data/0")).open("ab", buffering=0) as file:
        drop_worker(address, worker)
        assert job.wait(90) == 0, job.stderr.read()
        come_back(workers, file)
    wait_until(lambda: any(worker.poll() is not None for worker in workers))
    assert bytes_of("out") == clean and os.listdir("out") == ["s.tfrec"]


@pytest.mark.parametrize(
    ("how", "resumed_there"),
    [(signal.SIGKILL, True), (signal.SIGKILL, False), (signal.SIGINT, True)],
)
def test_the_coordinator_ends_and_a_worker_outlives_it(cluster, clean, how, resumed_there):
    address, workers, _ = cluster
    stalled = signal_mid_shard(address, signal.SIGSTOP)
    job = packing(address)
    worker = stalled()
    file = next(Path("out").glob(".*/*/inbox-*/*/data/0")).open("ab", buffering=0)
    job.send_signal(how)
    assert job.wait(60) in (130, -signal.SIGKILL) and "Traceback" not in job.stderr.read()
    drop_worker(address, worker)
    scheduler = address if resumed_there else None
    report = pipeprep.pack("in", "out/s.tfrec", scheduler=scheduler, **OPTIONS)
    assert report.outputs[0].decoded <= COUNT - 250
    come_back(workers, file)
    wait_until(lambda: any(worker.poll() is not None for worker in workers))
    assert bytes_of("out") == clean and os.listdir("out") == ["s.tfrec"]


def test_an_unfit_worker_that_joins_later_makes_no_row(cluster, clean):
    address, workers, add_workers = cluster
    stalled = signal_mid_shard(address, signal.SIGSTOP)
    job = packing(address)
    stalled()
    put("site/sitecustomize.py", "import pipeprep.version; pipeprep.version.VERSION = '9.9'")
    (newcomer,) = add_workers(1, env=os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}site"})
    stop(*workers)
    message = job.communicate(timeout=90)[1]
    stop(newcomer)
    assert job.returncode == 1 and "joined during the run has pipeprep 9.9" in message
    pipeprep.pack("in", "out/s.tfrec", **OPTIONS)
    assert bytes_of("out") == clean


def test_a_worker_that_dies_while_it_is_asked(cluster, clean):
    address, workers, _ = cluster
    trigger = Path(put("trigger", "")).absolute()

    def hook(event, arguments):
        if event == "os.mkdir" and "inbox-" in str(arguments[0]) and trigger.exists():
            trigger.unlink()
            os.kill(os.getpid(), signal.SIGKILL)

    with Client(address) as client:
        client.run(lambda: sys.addaudithook(hook), workers=[*client.nthreads()][:1])
    done = cli(*PACK, "--scheduler", address)
    assert done.returncode == 0 and "pass through" not in done.stderr
    assert sum(worker.poll() is not None for worker in workers) == 1
    assert bytes_of("out") == clean


def test_the_user_is_told_what_the_run_waits_for(cluster, clean, monkeypatch):
    address, workers, add_workers = cluster
    told = []

    def act_on(self, message):
        told.append(message)
        if "is silent" in message and not any("lost all" in one for one in told):
            stop(*workers)
        if "lost all its workers" in message:
            workers.extend(add_workers(1))

    monkeypatch.setattr(Progress, "notice", act_on)
    monkeypatch.setattr(connection, "_LOOK_EVERY_S", 0.1)
    monkeypatch.setattr(connection, "_SILENT_S", 2)
    stalled = signal_mid_shard(address, signal.SIGSTOP)
    pipeprep.pack("in", "out/s.tfrec", scheduler=address, **OPTIONS)
    assert stalled() and "is silent" in told[-2] and "lost all its workers" in told[-1]
    assert bytes_of("out") == clean


def test_a_scheduler_that_dies_gives_one_message_and_keeps_the_work(clean):
    with dask_cluster() as (address, add_workers):
        add_workers(1)
        with Client(address) as client:
            scheduler = client.run_on_scheduler(os.getpid)
        stalled = signal_mid_shard(address, signal.SIGSTOP)
        job = packing(address)
        stalled()
        os.kill(scheduler, signal.SIGKILL)
        message = job.communicate(timeout=90)[1]
    assert job.returncode == 1 and "work is kept" in message and "Traceback" not in message
    assert pipeprep.pack("in", "out/s.tfrec", **OPTIONS).outputs[0].decoded <= COUNT - 250
    assert bytes_of("out") == clean


def test_a_full_disk_on_a_worker_gives_one_message_and_keeps_the_work(cluster, clean):
    address, _, _ = cluster
    fail_on_workers(address, "open", "/data/5", errno.ENOSPC)
    done = cli(*PACK, "--scheduler", address, "--quiet")
    assert done.stderr.startswith("error: cannot write out/s.tfrec: No space left")
    assert pipeprep.pack("in", "out/s.tfrec", **OPTIONS).outputs[0].decoded <= 3 * COUNT // 8
    assert bytes_of("out") == clean


@pytest.mark.parametrize(("event", "ending"), [("os.mkdir", ""), ("open", "/data/5")])
def test_what_the_workers_cannot_write_goes_through_the_coordinator(cluster, clean, event, ending):
    address, _, _ = cluster
    fail_on_workers(address, event, ending, errno.EROFS)
    done = cli(*PACK, "--scheduler", address)
    assert "pass through this process" in done.stderr and "Read-only" in done.stderr
    assert bytes_of("out") == clean and os.listdir("out") == ["s.tfrec"]


def test_a_worker_with_another_disk_at_the_same_path(cluster, clean):
    address, _, add_workers = cluster
    Path("out").mkdir()
    elsewhere = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs out && exec "$@"', "sh"]
    if sys.platform != "linux" or subprocess.run([*elsewhere, "true"]).returncode:
        pytest.skip("a private mount needs root on Linux")
    (stranger,) = add_workers(1, wrapper=elsewhere)
    done = cli(*PACK, "--scheduler", address)
    stop(stranger)
    assert "pass through this process" in done.stderr
    assert bytes_of("out") == clean and os.listdir("out") == ["s.tfrec"]


def test_every_shard_is_synced_before_it_is_published(cluster, clean, monkeypatch):
    address, _, _ = cluster
    fsync, synced = os.fsync, set()

    def noting(descriptor):
        fsync(descriptor)
        if not Path("out/s.tfrec").exists():
            synced.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", noting)
    pipeprep.pack("in", "out/s.tfrec", scheduler=address, **OPTIONS)
    assert {path.stat().st_ino for path in Path("out").rglob("*")} <= synced
