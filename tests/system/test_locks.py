"""One writer at a time, with the system's locks and on disks that have none."""

import errno
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

import pipeprep
from pipeprep.system import workspace
from tests.drawing import put
from tests.helpers import packed
from tests.servers import start, stop, wait_until

fcntl = pytest.importorskip("fcntl")
WORK = Path("work")
HOLDER = """
import fcntl, pathlib, sys
from pipeprep.system import workspace
def flock(*arguments): raise OSError(37, "No locks available")
if sys.argv[1] == "lease": fcntl.flock = flock
with workspace.locked(pathlib.Path("work"), "work", print):
    print("held", flush=True)
    sys.stdin.read()
"""


class Waited(Exception):
    pass


def refuse_to_wait(message):
    raise Waited(message)


def break_flock(monkeypatch, number=errno.ENOLCK):
    def flock(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.fixture(params=["flock", "lease"])
def kind(request, monkeypatch):
    if request.param == "lease":
        break_flock(monkeypatch)
    return request.param


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524])
def test_jobs_work_without_flock_and_leave_nothing_behind(dataset, path, monkeypatch, number):
    break_flock(monkeypatch, number)
    pipeprep.resize("images", "out/small", size=16, quiet=True)
    assert packed("out/small", "out" / path, **dataset.options).targets.tolist() == dataset.targets
    assert sorted(os.listdir("out")) == ["small", path.name]
    assert not list(Path("out/small").glob(".*/")) and pipeprep.verify("out/small").ok


def test_writers_take_turns(kind):
    count = put("count", "0")

    def add_one(_):
        with workspace.locked(WORK, "work", lambda message: None):
            before = int(count.read_text())
            workspace.clear(WORK)
            time.sleep(0.002)
            count.write_text(str(before + 1))

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(add_one, range(60)))
    assert count.read_text() == "60" and not WORK.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a lease has to run out")
def test_a_suspended_writer_blocks_and_a_dead_one_does_not(kind, monkeypatch):
    monkeypatch.setattr(workspace, "_DEAD_AFTER_S", -1)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    holder = start([sys.executable, "-c", HOLDER, kind], **pipes)
    try:
        assert holder.stdout.readline() == b"held\n"
        holder.send_signal(signal.SIGSTOP)
        with pytest.raises(Waited), workspace.locked(WORK, "work", refuse_to_wait):
            pass
    finally:
        stop(holder)
    with workspace.locked(WORK, "work", refuse_to_wait):
        pass
    assert not WORK.exists()


def test_another_machine_holds_its_lease_until_it_falls_silent(monkeypatch):
    now = [0]
    monkeypatch.setattr(workspace, "time", SimpleNamespace(monotonic=lambda: now[0]))
    theirs = put(WORK / "lease.elsewhere.12.34.abcd", "")
    ours = workspace.Lease(WORK)
    for now[0] in (0, 1000, 2000):
        os.utime(theirs, (now[0], now[0]))  # Their clock is decades out.
        assert not ours.take()
    now[0] += 100
    assert not ours.take()
    now[0] += 100
    assert ours.take() and not theirs.exists()
    ours.release()


def test_a_holder_keeps_its_lease_fresh(monkeypatch):
    monkeypatch.setattr(workspace, "_TOUCH_EVERY_S", 0.01)
    break_flock(monkeypatch)
    with workspace.locked(WORK, "work", refuse_to_wait):
        (file,) = WORK.glob("lease.*")
        os.utime(file, (0, 0))
        wait_until(lambda: file.stat().st_mtime > 0)


def test_a_writer_never_waits_for_itself():
    with (
        workspace.locked(WORK, "work", refuse_to_wait),
        pytest.raises(pipeprep.UsageError, match="named twice"),
        workspace.locked(WORK.absolute(), "work", refuse_to_wait),
    ):
        pass
