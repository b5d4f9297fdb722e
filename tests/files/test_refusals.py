"""Which failures of a bucket are tried again. The errors have the forms that gcsfs gives them."""

import pytest

import pipeprep
from pipeprep.files import urls


class HttpError(Exception):
    def __init__(self, code):
        self.code, self.message = code, "no"


@pytest.mark.parametrize(
    ("error", "tries"),
    [
        (OSError("Forbidden: b/photos/o"), 1),
        (ValueError("Bucket is requester pays."), 1),
        (HttpError(401), 1),
        (HttpError(429), 3),
        (HttpError("503"), 3),
        (HttpError(None), 3),
        (ConnectionResetError(), 3),
    ],
)
def test_only_what_may_pass_is_tried_again(error, tries, monkeypatch):
    memory, asked = pytest.importorskip("fsspec.implementations.memory"), []

    def failing(*arguments, **options):
        asked.append(arguments)
        raise error

    monkeypatch.setattr(memory.MemoryFileSystem, "ls", failing)
    monkeypatch.setattr(urls, "_PAUSES_S", (0, 0))
    with pytest.raises(pipeprep.DataError, match="cannot read memory://photos"):
        pipeprep.pack("memory://photos", "s.h5", size=8)
    assert len(asked) == tries
