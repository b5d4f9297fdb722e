"""A folder as a network disk shows it, within this process: each request waits, many at once."""

import errno
import os
import threading
import time
from collections import Counter
from pathlib import Path

from pipeprep.reader.pixels import mapped

PAGE = 4096


class SlowDisk:
    """Opening and listing always wait. A read waits unless its pages have been read before."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.seconds = os.path.join(Path(folder).absolute(), ""), 0.005
        self.most_at_once = Counter()  # by the kind of request
        self.opened = Counter()
        self.bytes_read = 0
        self.failing = None  # the name of a file whose reads fail
        self.is_gone = False  # While it is, whatever is not cached fails at once.
        self.stuck = threading.Event()  # While it is set, requests on other threads never end.
        self._at_once, self._cached, self._lock = Counter(), set(), threading.Lock()
        real_open, real_pread, real_scandir = os.open, os.pread, os.scandir

        def slow_open(path, *arguments, **keywords):
            if self._is_here(path):
                self.opened[Path(path).name] += 1
                self._wait("open", path)
            return real_open(path, *arguments, **keywords)

        def slow_scandir(path="."):
            if self._is_here(path):
                self._wait("list", path)
            return real_scandir(path)

        def slow_pread(descriptor, length, offset):
            self._read(descriptor, length, offset)
            return real_pread(descriptor, length, offset)

        def slow_touch(descriptor, _, length, offset):
            if self._absent_pages(descriptor, length, offset):
                if self.is_gone:
                    return -1
                time.sleep(self.seconds)
            return length if descriptor >= 0 else -1

        monkeypatch.setattr(os, "open", slow_open)
        monkeypatch.setattr(os, "scandir", slow_scandir)
        monkeypatch.setattr(os, "pread", slow_pread)
        monkeypatch.setattr(mapped, "_pread_holding_gil", slow_touch)

    def forget(self):
        self._cached.clear()
        self.most_at_once.clear()
        self.bytes_read = 0

    def has_read(self, store, rows):
        """Whether every byte of these rows of a store has been asked for."""
        return all(
            (os.path.realpath(store.stored.parts[part]), page) in self._cached
            for part, offset, length in store.pixels.entries(rows)[
                ["part", "offset", "length"]
            ].tolist()
            for page in _pages(offset, length)
        )

    def _is_here(self, path):
        return not isinstance(path, int) and os.path.abspath(path).startswith(self.folder)

    def _absent_pages(self, descriptor, length, offset):
        path = os.path.realpath(f"/proc/self/fd/{descriptor}")
        pages = {(path, page) for page in _pages(offset, length)} if self._is_here(path) else set()
        return pages - self._cached

    def _read(self, descriptor, length, offset):
        if absent := self._absent_pages(descriptor, length, offset):
            self._wait("read", min(absent)[0])
            with self._lock:
                self.bytes_read += PAGE * len(absent - self._cached)
                self._cached |= absent

    def _wait(self, kind, path):
        if self.is_gone:
            raise OSError(errno.ENOTCONN, os.strerror(errno.ENOTCONN))
        with self._lock:
            self._at_once[kind] += 1
            self.most_at_once[kind] = max(self.most_at_once[kind], self._at_once[kind])
        time.sleep(self.seconds)
        while self.stuck.is_set() and threading.current_thread() is not threading.main_thread():
            time.sleep(0.01)
        with self._lock:
            self._at_once[kind] -= 1
        if Path(path).name == self.failing:
            raise OSError(errno.EIO, os.strerror(errno.EIO), os.fspath(path))


def _pages(offset, length):
    return range(offset // PAGE, (offset + length - 1) // PAGE + 1)
