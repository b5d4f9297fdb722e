"""What `python -m build` makes: a source archive, and a wheel built from that."""

import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

import pipeprep
from tests.conftest import ROOT

FOLDERS = [".ci", "benchmarks", "configs", "docs", "pipeprep", "tests"]
FILES = ["CHANGELOG.md", "MANIFEST.in", "Makefile", "README.md", "pyproject.toml"]


@pytest.mark.long
def test_the_archive_holds_the_project_and_the_wheel_only_the_package():
    copy = Path("project")
    for name in FOLDERS:
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in FILES:
        shutil.copy(ROOT / name, copy)
    files = {path.relative_to(copy).as_posix() for path in copy.rglob("*") if path.is_file()}
    subprocess.run([sys.executable, "-m", "build", "--outdir", "dist", copy], check=True)

    stem = f"pipeprep-{pipeprep.__version__}"
    with tarfile.open(f"dist/{stem}.tar.gz") as archive:
        assert files - {name.removeprefix(f"{stem}/") for name in archive.getnames()} == set()
    with zipfile.ZipFile(f"dist/{stem}-py3-none-any.whl") as wheel:
        installed = {name for name in wheel.namelist() if ".dist-info/" not in name}
        assert installed == {name for name in files if name.startswith("pipeprep/")}
        assert b"pipeprep = pipeprep.cli:main" in wheel.read(f"{stem}.dist-info/entry_points.txt")
