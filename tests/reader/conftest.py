import sys

import pytest

from pipeprep.reader.changes.opencv import has_opencv, opencv
from tests.conftest import LAYOUTS
from tests.drawing import draw_dataset, noise, put
from tests.helpers import packed


@pytest.fixture(scope="session")
def textured(tmp_path_factory):
    """23 noisy images, so that any wrong pixel shows."""
    data = draw_dataset(tmp_path_factory.mktemp("textured"), 23)
    for number in data.numbers:
        put(data.images / f"im{number}.jpg", noise(24, 24, number))
    return data


@pytest.fixture(params=LAYOUTS, ids="-".join)
def any_store(request, textured):
    suffix, encoding = request.param
    shards = {"shards": 4} if suffix == "tfrec" else {}
    return packed(
        textured.images, f"s.{suffix}", encoding=encoding, folds=2, **textured.options, **shards
    )


@pytest.fixture
def store(textured):
    return packed(textured.images, **textured.options)


@pytest.fixture(scope="session")
def stripes(tmp_path_factory):
    """A task to learn: class folders of horizontal and vertical stripes."""
    from tests.reader.stripes import draw_stripes

    return draw_stripes(tmp_path_factory.mktemp("stripes"), 96)


@pytest.fixture(scope="session")
def numbered(tmp_path_factory):
    """The path of a store of 40 rows, whose targets are their row numbers."""
    folder = tmp_path_factory.mktemp("numbered")
    for row in range(40):
        put(folder / "in" / f"{row:02}" / "0.png", noise(8, 8, row))
    return packed(folder / "in", folder / "numbered.h5").path


@pytest.fixture
def stand_in():
    """While the test runs, "cuda" is the stand-in. A race fails the test as it ends."""
    from tests.reader.pytorch.cuda_stand_in import stand_in_for_cuda

    with stand_in_for_cuda() as cuda:
        yield cuda


def pytest_generate_tests(metafunc):
    """`gpu` is the stand-in, and also the real one where there is one. `device` adds the CPU."""
    for name, kinds in (("gpu", ["stand-in"]), ("device", ["cpu", "stand-in"])):
        if name in metafunc.fixturenames:
            import torch

            metafunc.parametrize(name, kinds + ["cuda"] * torch.cuda.is_available(), indirect=True)


@pytest.fixture
def device(request):
    if request.param == "stand-in":
        request.getfixturevalue("stand_in")
        return "cuda"
    return request.param


@pytest.fixture
def gpu(request):
    if request.param == "stand-in":
        request.getfixturevalue("stand_in")
    return "cuda"


@pytest.fixture
def hide_opencv(monkeypatch):
    """Call it, and from then on the install is a plain one."""

    def hide():
        monkeypatch.setitem(sys.modules, "cv2", None)
        opencv.cache_clear()
        has_opencv.cache_clear()

    yield hide
    has_opencv.cache_clear()
