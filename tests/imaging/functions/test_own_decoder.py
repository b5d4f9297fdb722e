import io
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import pipeprep
from tests.drawing import put
from tests.helpers import PIPEPREP, cli, packed

MODULE = """
import io, os
import numpy as np

def load(data):
    print("reading")
    if data == b"crash":
        os.abort()
    return np.load(io.BytesIO(data))
"""


def load(data):
    return np.load(io.BytesIO(data))


def put_array(path, values):
    np.save(buffer := io.BytesIO(), values)
    put(path, buffer.getvalue())


def flat(value, shape=(12, 12, 3), dtype="uint8"):
    return np.full(shape, value, dtype)


def test_every_file_but_text_is_a_sample_and_a_crash_costs_only_its_own():
    put("mine.py", MODULE)
    for number, name in enumerate(["a.npy", "b", "c.nef"]):
        put_array(f"in/{name}", flat(number))
    for name, content in {"boom.npy": "crash", "junk.bin": "junk", "notes.txt": "x"}.items():
        put(f"in/{name}", content)
    job = ["pack", "in", "in/s.h5", "--decode", "mine:load", "--size", 8]
    failed = cli(*job)
    assert failed.returncode == 1 and "2 of 5 images" in failed.stderr
    assert "boom.npy  it crashes" in failed.stderr and "mine:load raised" in failed.stderr
    assert "reading" not in cli(*job, "--skip-bad").stdout
    assert pipeprep.open("in/s.h5")[:][:, 0, 0, 0].tolist() == [0, 1, 2]
    assert "up to date" in cli(*job, "--skip-bad").stdout
    os.rename("in/s.h5", "s.h5")
    assert "source" not in cli("verify", "s.h5", "--source", "in").stderr
    put("mine.py", MODULE.replace("(data))", "(data))[::-1]"))
    assert "not the code" in cli("pack", "in", "t.h5", "--like", "s.h5", *job[3:]).stderr


def test_it_is_repeated_by_every_route_and_never_twice():
    put_array("in/a.npy", np.arange(-72, 72, dtype="float32").reshape(12, 12))
    options = {"decode": load, "window": ["0:100", "minmax"], "size": 8}
    direct = packed("in", **options)
    pipeprep.resize("in", "small", quiet=True, **options)
    chained = packed("small", "chained.h5")
    for image in (
        chained[0],
        packed("small", "again.h5", **options)[0],
        packed("small", "small.h5", like="s.h5")[0],
        packed("in", "like.h5", like="chained.h5", decode=load)[0],
        chained.prepare("in/a.npy", decode=load),
    ):
        assert np.array_equal(image, direct[0])
    for attempt in (lambda: direct.prepare("in/a.npy"), lambda: packed("in", "t.h5", like="s.h5")):
        with pytest.raises(pipeprep.UsageError, match="made with the decoder"):
            attempt()


def test_what_it_returns_is_held_to_the_rules_of_any_format():
    for number, (values, words, way_out) in enumerate(
        [
            (flat(7, (4, 4, 6)), "bands=", {"bands": "all"}),
            (flat(-3, (4, 4), "int16"), "window=", {"window": "117.5:255"}),
        ]
    ):
        put_array(f"in{number}/a.npy", values)
        with pytest.raises(pipeprep.DataError, match=words):
            packed(f"in{number}", decode=load)
        assert (packed(f"in{number}", f"{number}.h5", decode=load, **way_out)[0] == 7).all()
    put_array("deep/a.npy", flat(3000, dtype="uint16"))
    assert (packed("deep", decode=load)[0] == 3000).all()
    with pytest.raises(pipeprep.DataError, match="returned object"):
        packed("deep", "t.h5", decode=lambda data: None)


def test_it_runs_in_another_process_as_it_is_now(monkeypatch):
    put("settable.py", "import os, numpy\nLEVEL = 1\n\n"
        "def load(data):\n    return numpy.uint8([[LEVEL, os.getpid() == int(data)]])\n")  # fmt: skip
    put("in/a.bin", str(os.getpid()))
    assert packed("in", decode="settable:load", mode="gray")[0].ravel().tolist() == [1, 0]
    sys.modules["settable"].LEVEL = 9
    assert packed("in", "t.h5", decode="settable:load")[0][0, 0, 0] == 9
    del sys.modules["settable"]


def test_a_function_that_cannot_be_sent_runs_on_threads():
    lock = threading.Lock()

    def locked(data):
        with lock:
            return load(data)

    put_array("in/a.npy", flat(5))
    assert (packed("in", decode=locked)[0] == 5).all()


@pytest.mark.skipif(sys.platform == "win32", reason="a child there cannot see its parent end")
def test_a_busy_child_does_not_outlive_a_killed_job():
    put("in/a.bin", b"data")
    put("stuck.py", "import time\ndef load(data):\n    print(flush=True)\n    time.sleep(60)\n")
    command = [*PIPEPREP, "pack", "in", "s.h5", "--quiet", "--decode", "stuck:load"]
    job = subprocess.Popen(command, stderr=subprocess.PIPE)
    assert job.stderr.readline() == b"\n"
    job.kill()
    job.communicate(timeout=15)  # The child shares this pipe, so it closes only when both end.
