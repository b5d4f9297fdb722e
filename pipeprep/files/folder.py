"""A folder on a local disk. A file's `place` is None, or says why it cannot be read."""

import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pipeprep.files.litter import is_litter_folder
from pipeprep.files.names import from_system, to_system
from pipeprep.files.tree import UNKNOWN, File, Tree, Unreachable, file_token
from pipeprep.model.errors import DataError
from pipeprep.model.wording import printable
from pipeprep.system.disk import BINARY

_NOT_A_FILE = "not a regular file"


class Folder(Tree):
    def __init__(self, path: str) -> None:
        self.label = path
        self.root = os.path.join(os.path.abspath(path), "")
        self.root_names = tuple(map(from_system, Path(os.path.realpath(path)).parts[1:]))
        self.link_targets: set[str] = set()  # known after `walk`

    def __reduce__(self) -> tuple[Any, ...]:
        return Folder, (self.root,), {"label": self.label}

    def above(self, name: str) -> list[File]:
        names = ("../" * depth + name for depth in range(1, len(self.root_names) + 1))
        found = filter(lambda relative: os.path.isfile(self.root + relative), names)
        return [File(relative, os.path.getsize(self.root + relative)) for relative in found]

    def walk(self) -> Iterator[tuple[File, int]]:
        pending = [("", {os.path.realpath(self.root)})]
        while pending:
            prefix, ancestors = pending.pop()
            for entry in self._entries(prefix):
                own = entry.name
                name = prefix + (own if own.isascii() else from_system(own))
                try:
                    status = entry.stat()
                except OSError as error:
                    dangling = error.errno == errno.ENOENT and os.path.islink(entry.path)
                    cause = "a link to nothing" if dangling else str(error.strerror)
                    yield File(name, 0, cause), UNKNOWN
                    continue
                if stat.S_ISREG(status.st_mode):
                    if not own.startswith("._"):
                        yield File(name, status.st_size), file_token(entry.path, status)
                elif stat.S_ISDIR(status.st_mode):
                    real = os.path.realpath(entry.path)
                    if is_litter_folder(own) or real in ancestors:
                        continue
                    pending.append((name + "/", ancestors | {real}))
                else:
                    yield File(name, 0, _NOT_A_FILE), UNKNOWN
                if entry.is_symlink():
                    self.link_targets.add(os.path.realpath(entry.path))

    def _entries(self, prefix: str) -> Iterator[os.DirEntry[str]]:
        try:
            with os.scandir(self.root + to_system(prefix)) as entries:
                yield from entries
        except OSError as error:
            folder = printable(self.path_of(prefix))
            raise DataError(f"cannot list {folder}: {error.strerror}") from None

    def read(self, file: File, most: int | None = None) -> bytes:
        if file.place == _NOT_A_FILE:
            raise OSError(errno.EINVAL, file.place)
        if file.place:
            raise Unreachable(errno.EINVAL, file.place)
        return self.read_path(self.root + to_system(file.name), file.size, most)

    @staticmethod
    def read_path(path: str, size: int, most: int | None) -> bytes:
        # This makes three system calls and open().read() seven. Each must win the GIL back.
        descriptor = os.open(path, os.O_RDONLY | BINARY)
        try:
            data = os.read(descriptor, size + 1 if most is None else most)
            while most is None and len(data) < size and (more := os.read(descriptor, size)):
                data += more
        finally:
            os.close(descriptor)
        if most is None and len(data) != size:
            raise OSError(errno.EAGAIN, "the file changed during the run")
        return data
