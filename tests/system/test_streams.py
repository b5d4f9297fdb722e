"""Standard streams that are closed, broken, full or in ASCII."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import pipeprep
from tests.drawing import number_in, put
from tests.helpers import PIPEPREP, cli, python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses a shell and /dev/full")
ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


@pytest.fixture(autouse=True)
def image(own_folder, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    put("in/a.png", 7)


def shell(arguments):
    """Descriptor 0 is a pipe that nobody reads, so `>&0` is a broken stream."""
    reader, writer = os.pipe()
    os.close(reader)
    command = f"{shlex.join(PIPEPREP)} {arguments}"
    done = subprocess.run(command, shell=True, stdin=writer, capture_output=True, text=True)
    os.close(writer)
    assert "Traceback" not in done.stderr and "Exception ignored" not in done.stderr
    return done


@pytest.mark.parametrize(
    "streams", ["2>&-", ">&-", "<&- >&- 2>&-", ">&0", ">&0 2>&0", "2>/dev/full"]
)
def test_a_job_ends_as_it_would_have(streams):
    assert shell(f"pack in s.h5 {streams}").returncode == 0
    assert number_in(pipeprep.open("s.h5")[0]) == 7
    assert shell(f"pack nowhere s.h5 {streams}").returncode == 2
    assert shell(f"pack --no-such-option {streams}").returncode == 2


def test_stdout_holds_only_the_report_when_stderr_is_closed():
    assert json.loads(shell("pack in s.h5 --json 2>&-").stdout)["ok"]
    assert not json.loads(shell("pack nowhere s.h5 --json 2>&-").stdout)["ok"]


@pytest.mark.parametrize("arguments", ["pack in s.h5", "--help", "--version"])
def test_a_report_lost_to_a_full_disk_is_an_error(arguments):
    done = shell(f"{arguments} >/dev/full")
    assert done.returncode == 1 and "cannot write the report" in done.stderr
    assert "pack" not in arguments or pipeprep.verify("s.h5").ok


@pytest.mark.parametrize(
    "harm",
    [
        "sys.stdout = sys.stderr = None",
        "sys.stderr.close()",
        "sys.stderr = open('/dev/full', 'w')",
        "os.closerange(0, 3)",
    ],
)
def test_from_python(harm):
    put(
        "noisy.py",
        "import os\ndef warn(image):\n    os.write(2, b'warning' * 99)\n    return image\n",
    )
    python(
        f"import os, sys, pipeprep\n{harm}\n"
        "pipeprep.pack('in', 's.h5', transform='noisy:warn')\n"
        "from pipeprep.system.streams import forgiving_streams\n"
        "from joblib.externals.loky import ProcessPoolExecutor\n"
        "with forgiving_streams(), ProcessPoolExecutor(1) as pool: pool.submit(int).result()\n"
        "os._exit(0)"
    )
    assert pipeprep.verify("s.h5").ok and number_in(pipeprep.open("s.h5")[0]) == 7


def test_reports_config_files_and_exports_in_an_ascii_locale():
    put("labels.csv", "id,diagnóstico,nota\na,猫,é\n")
    put("job.toml", '# é\nsource = "in"\nlabels = "labels.csv"\ntarget = "diagnóstico"\n')
    environment = os.environ | ASCII
    assert cli("pack", "--config", "job.toml", "in", "s.h5", env=environment).returncode == 0
    shown = cli("info", "s.h5", "--csv", "t.csv", "--preview", "p.png", env=environment)
    assert shown.returncode == 0 and r"\u732b" in shown.stdout
    assert "猫" in Path("t.csv").read_text("utf-8")
    assert "猫" in str(json.loads(cli("info", "s.h5", "--json", env=environment).stdout))


def test_text_in_flags_and_paths_in_config_files_in_an_ascii_locale():
    put("étiquettes.csv", "id,diagnóstico,nota\na,猫,é\n")
    put("job.toml", 'source = "in"\nlabels = "étiquettes.csv"\nstore = "données.h5"\n')
    done = cli("pack", "--config", "job.toml", "--target", "diagnóstico", env=os.environ | ASCII)
    assert done.returncode == 0, done.stderr
    assert list(pipeprep.open("données.h5").classes) == ["猫"]
