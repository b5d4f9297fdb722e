"""Containers, users with no home, and processors that lack a library."""

import os
import shutil
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

import pipeprep
from pipeprep.system.memory import container_limits
from tests.conftest import ROOT
from tests.drawing import number_in, photo, put
from tests.helpers import bytes_of, packed, python


@pytest.mark.parametrize(
    ("memberships", "files", "least"),
    [
        ("0::/", {"memory.max": 512}, 512),
        ("0::/", {"memory.max": "max"}, None),
        ("0::/job/step", {"job/memory.max": 256, "job/step/memory.max": "max"}, 256),
        ("0::/job/step", {"job/memory.max": 256, "job/step/memory.max": 128}, 128),
        ("0::/job", {"other/memory.max": 64}, None),
        ("5:cpu:/a\n4:memory:/docker/f00d\n0::/", {"memory/memory.limit_in_bytes": 1024}, 1024),
        ("4:memory:/slurm/job", {"memory/slurm/memory.limit_in_bytes": 2048}, 2048),
    ],
)
def test_the_memory_limit_of_a_container(memberships, files, least):
    put("proc/self/cgroup", f"{memberships}\n")
    for name, limit in files.items():
        put(f"sys/fs/cgroup/{name}", f"{limit}\n")
    assert min(container_limits(Path()), default=None) == least


@pytest.fixture(params=["unknown", "unwritable"])
def homeless(request, monkeypatch, tmp_path_factory):
    """Returns the temporary folder."""
    pwd = pytest.importorskip("pwd")
    for name in ("PIPEPREP_CACHE", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    if request.param == "unwritable":
        monkeypatch.setenv("HOME", os.devnull)
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_jobs_exports_and_urls_need_no_home(homeless):
    for count in (1, 2):
        put(f"in/{count}.png", count)
        packed("in")
        pipeprep.info("s.h5", csv="t.csv")
        assert len(Path("t.csv").read_bytes().splitlines()) == 1 + count
        assert number_in(pipeprep.open(Path("s.h5").absolute().as_uri())[-1]) == count
    assert sorted(os.listdir()) == ["in", "s.h5", "t.csv"]


def test_a_cache_that_others_can_change_is_not_used(homeless):
    shared = homeless / f"pipeprep-cache-{os.getuid()}"
    shared.mkdir()
    shared.chmod(0o777)
    put("in/a.png", 1)
    assert number_in(packed("in")[0]) == 1 and pipeprep.info("s.h5", csv="t.csv").ok
    with pytest.raises(pipeprep.StoreError, match="PIPEPREP_CACHE"):
        pipeprep.open(Path("s.h5").absolute().as_uri())
    assert not os.listdir(shared)


@pytest.mark.parametrize(
    ("system", "processor", "left_out"),
    [
        ("linux", "x86_64", {"fastcrc"}),
        ("linux", "aarch64", {"fastcrc", "cykooz.resizer"}),
        ("darwin", "x86_64", {"fastcrc"}),
        ("darwin", "arm64", {"fastcrc"}),
        ("win32", "AMD64", {"fastcrc"}),
        ("win32", "ARM64", {"cykooz.resizer", "google-crc32c", "isal"}),
    ],
)
def test_what_each_machine_goes_without(system, processor, left_out):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    machine = {"sys_platform": system, "platform_machine": processor}
    marked = [one for one in map(Requirement, project["dependencies"]) if one.marker]
    assert {one.name for one in marked if not one.marker.evaluate(machine)} == left_out


def test_the_libraries_of_windows_on_arm_give_the_same_stores():
    put("in/a.png", photo(seed=1))
    put("in/b.jpg", photo(seed=2))
    shutil.make_archive("in", "zip", "in")
    shutil.make_archive("in", "gztar", "in")
    python(
        "import sys\n"
        "sys.modules.update(isal=None, google_crc32c=None, cykooz_resizer=None)\n"
        "import pipeprep\n"
        "pipeprep.pack('in.zip', 'arm/s.tfrec', size=32, exact=True, encoding='raw')\n"
        "pipeprep.pack('in.tar.gz', 'arm/png.h5', size=32, exact=True, encoding='png')"
    )
    usual = packed("in", "s.tfrec", size=32, exact=True, encoding="raw")
    (shard,) = Path("s.tfrec").glob("*.tfrec")
    assert bytes_of("arm" / shard) == bytes_of(shard)
    assert np.array_equal(pipeprep.open("arm/png.h5")[:], usual[:])
