"""A decoder that never returns has a time limit, and ends with its job."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import pipeprep
from tests.drawing import put
from tests.helpers import PIPEPREP, cli

MODULE = """
import re, subprocess, sys, time
import numpy as np

def load(data):
    with open("tried", "ab") as log:
        log.write(data + b" ")
    if data == b"spin":
        print(flush=True)
        re.match("(x+)+y", "x" * 99)  # It holds the GIL.
    if data == b"program":
        subprocess.run([sys.executable, "-c", "import time; print(flush=True); time.sleep(99)"])
    time.sleep(0.4 * (data == b"slow"))
    return np.uint8([[len(data)]])
"""
DECODE = ["--decode", "stuck:load", "--quiet"]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere only the limit ends it")


@pytest.fixture(autouse=True)
def module(own_folder):
    put("stuck.py", MODULE)


def test_the_limit_is_for_each_file_and_names_those_past_it(monkeypatch):
    monkeypatch.setenv("PIPEPREP_DECODE_SECONDS", "1")
    for number, content in enumerate(["slow"] * 7 + ["spin", "program"]):
        put(f"in/{number}.bin", content)
    job = ["pack", "in", "{size}.h5", "--size", 1, "--size", 2, "--jobs", 1, "--skip-bad"]
    assert cli(*job, *DECODE).returncode == 0
    assert Path("tried").read_text().split()[-3:] == ["slow", "spin", "program"]
    report = pipeprep.info("2.h5")
    assert report.images == 7 and [fault.name for fault in report.skipped] == ["7", "8"]
    assert all("did not finish in 1 s" in fault.cause for fault in report.skipped)


def test_a_stuck_first_file_is_waited_for_once(monkeypatch):
    monkeypatch.setenv("PIPEPREP_DECODE_SECONDS", "1")
    put("in/a.bin", "spin")
    put("in/b.bin", "fine")
    assert cli("pack", "in", "s.h5", "--skip-bad", *DECODE).returncode == 0
    assert Path("tried").read_text().split().count("spin") == 1
    assert [fault.name for fault in pipeprep.info("s.h5").skipped] == ["a"]


def test_a_limit_that_is_no_number_is_refused(monkeypatch):
    monkeypatch.setenv("PIPEPREP_DECODE_SECONDS", "1h")
    put("in/a.bin", "fine")
    failed = cli("pack", "in", "s.h5", *DECODE)
    assert failed.returncode == 2 and "PIPEPREP_DECODE_SECONDS takes a whole" in failed.stderr


@on_linux
@pytest.mark.parametrize("content", ["spin", "program"])
def test_nothing_outlives_a_killed_job(content):
    put("in/a.bin", content)
    job = subprocess.Popen([*PIPEPREP, "pack", "in", "s.h5", *DECODE], stderr=subprocess.PIPE)
    assert job.stderr.readline() == b"\n"
    job.kill()
    # They all share this pipe, so it closes only when the last has ended.
    assert job.communicate(timeout=15)[1] == b""


@on_linux
def test_an_interrupted_job_ends_its_decoder_while_the_program_goes_on():
    put("in/a.bin", "spin")
    program = """
import os, time, pipeprep
try:
    pipeprep.pack("in", "s.h5", size=1, dtype="uint8", decode="stuck:load", jobs=2, quiet=True)
except KeyboardInterrupt:
    time.sleep(0.5)
    os.close(2)
    os.read(0, 1)
"""
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as job:
        assert job.stderr.readline() == b"\n"
        os.kill(job.pid, signal.SIGINT)
        assert job.stderr.read() == b"" and job.poll() is None
    assert Path("tried").read_text() == "spin "
