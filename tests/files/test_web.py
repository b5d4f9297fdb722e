"""Stores, tables and sources on a plain web server, which the tests run on loopback."""

import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

import pipeprep
from pipeprep.files import urls
from tests.drawing import encoded, number_in, photo, put
from tests.helpers import bytes_of, damage_row, packed
from tests.servers import free_ports


class Handler(SimpleHTTPRequestHandler):
    """It ignores ranges, and its dates count whole seconds."""

    def send_head(self):
        self.server.before(self)
        for ending, statuses in self.server.failures.items():
            if self.path.endswith(ending) and (status := next(statuses, None)):
                return self.send_error(status)
        return super().send_head()

    def send_header(self, name, value):
        if name != "Last-Modified" or self.server.validator == name:
            super().send_header(name, value)
        elif self.server.validator == "ETag":
            super().send_header("ETag", f'"{os.stat(self.translate_path(self.path)).st_ctime_ns}"')

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(urls, "_PAUSES_S", (0, 0, 0))
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path))
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.validator, server.failures, server.before = "Last-Modified", {}, lambda request: None
    server.handle_error = lambda *arguments: None  # A client may hang up once it has the head.
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def publish(path, number):
    """Every version has the same size and date."""
    put("in/a.png", number)
    pipeprep.pack("in", path, encoding="raw", overwrite=True, quiet=True)
    for file in [path, *path.rglob("*")]:
        os.utime(file, (1e9, 1e9))


@pytest.mark.parametrize("validator", ["ETag", "Last-Modified", None])
def test_a_replaced_store_is_fetched_again_and_an_unchanged_one_is_not(server, path, validator):
    server.validator = validator
    for number in (1, 2):
        publish(path, number)
        store = pipeprep.open(f"{server.url}/{path}")
        assert number_in(store[0]) == number
        assert pipeprep.open(f"{server.url}/{path}").path.stat().st_ino == store.path.stat().st_ino


@pytest.mark.parametrize("cache", ["simplecache", "filecache", "blockcache"])
def test_the_caches_of_fsspec_serve_nothing_stale(server, path, cache):
    for number in (1, 2):
        publish(path, number)
        put("labels.csv", f"id,label\na,{number}.5\n")
        root = f"{cache}::{server.url}"
        assert number_in(pipeprep.open(f"{root}/{path}")[0]) == number
        store = packed(f"{root}/in", labels=f"{root}/labels.csv", overwrite=True)
        assert (number_in(store[0]), store.targets[0]) == (number, number + 0.5)


def test_verify_sees_damage_on_a_server_that_gives_no_version(server, path):
    server.validator = None
    publish(path, 1)
    assert pipeprep.verify(f"{server.url}/{path}").ok
    damage_row(path, 0)
    assert not pipeprep.verify(f"{server.url}/{path}").ok


def test_a_store_that_is_replaced_while_it_is_fetched_is_not_kept_for_the_old_one(server):
    publish(Path("old.h5"), 1)
    publish(Path("new.h5"), 2)
    shutil.copy2("old.h5", "s.h5")

    def replace_once_fetching(request):
        if list(Path(os.environ["PIPEPREP_CACHE"]).glob("stores/*/.fetching")):
            shutil.copy2("new.h5", "s.h5")

    server.before = replace_once_fetching
    with pytest.raises(pipeprep.StoreError, match="changed while"):
        pipeprep.open(f"{server.url}/s.h5")
    server.before = lambda request: None
    shutil.copy2("old.h5", "s.h5")
    assert number_in(pipeprep.open(f"{server.url}/s.h5")[0]) == 1


JOBS = {
    "s.h5": lambda url: pipeprep.open(f"{url}/s.h5"),
    "s.tfrec/": lambda url: pipeprep.open(f"{url}/s.tfrec"),
    "s.tfrec/index/": lambda url: pipeprep.open(f"{url}/s.tfrec"),
    "labels.csv": lambda url: packed("in", "t.h5", labels=f"{url}/labels.csv"),
    "in/": lambda url: packed(f"{url}/in", "t.h5"),
    "in/a.png": lambda url: packed(f"{url}/in", "t.h5"),
}


@pytest.mark.parametrize("failing", JOBS)
def test_a_failure_is_called_what_it_is(server, failing):
    publish(Path("s.h5"), 1)
    publish(Path("s.tfrec"), 1)
    put("labels.csv", "id,label\na,1\n")
    for status in (401, 403, 500, 503):
        server.failures = {failing: iter([status] * 99)}
        with pytest.raises(pipeprep.DataError, match=f"the server answered {status}"):
            JOBS[failing](server.url)
    server.failures = {failing: iter([404] * 99)}
    with pytest.raises(pipeprep.PipeprepError, match=r"does not exist|was removed"):
        JOBS[failing](server.url)
    server.failures = {failing: iter([503, 429, 503])}
    assert number_in(JOBS[failing](server.url)[0]) == 1


def test_a_refusal_is_not_asked_again(server):
    server.failures = {"s.h5": (statuses := iter([403] * 3))}
    with pytest.raises(pipeprep.DataError, match="403"):
        pipeprep.open(f"{server.url}/s.h5")
    assert list(statuses) == [403]  # One HEAD, and one GET for servers that allow only that.


@pytest.mark.parametrize("job", JOBS)
def test_a_server_that_is_down_is_not_called_a_missing_file(server, job):
    put("in/a.png", 1)
    with pytest.raises(pipeprep.DataError, match=r"cannot read http://127\.0\.0\.1"):
        JOBS[job](f"http://127.0.0.1:{free_ports(1)[0]}")


def test_a_listed_folder_gives_the_same_store_as_the_local_one(server):
    put("in/tiger shark/a é.png", photo(seed=1))
    put("in/tiger shark/no extension", encoded(photo(seed=2)))
    put("in/ray/100%.jpg", photo(seed=3))
    local = packed("in", "local.h5", size=16)
    assert np.array_equal(packed(f"{server.url}/in", size=16)[:], local[:]) and len(local) == 3
    assert bytes_of("s.h5") == bytes_of("local.h5")


def test_a_class_whose_folder_fails_to_answer_is_not_dropped(server):
    put("in/cat/a.png", 1)
    put("in/dog/b.png", 2)

    def hang_up(request):
        if request.path.endswith("dog/"):
            raise ConnectionResetError

    server.before = hang_up
    with pytest.raises(pipeprep.DataError, match="cannot read"):
        packed(f"{server.url}/in")
