import compileall
import os
from pathlib import Path

import pytest

from tests.drawing import draw_dataset

FORMATS = ["h5", "npy", "tfrec"]
LAYOUTS = [
    ("h5", "raw"),
    ("h5", "jpeg"),
    ("h5", "png"),
    ("npy", "raw"),
    ("tfrec", "raw"),
    ("tfrec", "jpeg"),
    ("tfrec", "png"),
]
ROOT = Path(__file__).parent.parent
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# Or importing albumentations would ask the internet for its latest version.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"


def pytest_sessionstart():
    """Where Python is told to write no bytecode, each process of a test would compile it anew."""
    compileall.compile_dir(ROOT / "pipeprep", quiet=2)


def pytest_make_parametrize_id(val, argname):
    """A gzip or zip holds the time, and every process of a parallel run must name a test alike."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(autouse=True)
def own_folder(tmp_path, tmp_path_factory, monkeypatch):
    """Each test works in an empty folder, with a cache of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PIPEPREP_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(params=FORMATS)
def path(request):
    """A store's name, in each format."""
    return Path(f"train.{request.param}")


@pytest.fixture
def dataset():
    """Twelve images in `images/`, and `labels.csv`."""
    return draw_dataset(Path(), 12)


@pytest.fixture(scope="session")
def real():
    """Public photos and tables, which are not part of the project."""
    folder = Path(os.environ.get("PIPEPREP_TEST_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no real files: set PIPEPREP_TEST_DATA")
    return folder
