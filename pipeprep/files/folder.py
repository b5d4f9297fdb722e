"""A folder on a disk. A file's `place` is None, or says why it cannot be read."""

import errno
import os
import stat
from collections.abc import Iterator
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from pipeprep.files.litter import is_litter_folder
from pipeprep.files.names import from_system, to_system
from pipeprep.files.tree import UNKNOWN, File, Tree, Unreachable, file_token
from pipeprep.model.errors import DataError
from pipeprep.model.wording import printable
from pipeprep.system.disk import BINARY
from pipeprep.system.read_ahead import read_ahead

_NOT_A_FILE = "not a regular file"
_Entry = tuple[str, os.DirEntry[str]]  # with the prefix of its folder


class Folder(Tree):
    def __init__(self, path: str) -> None:
        self.label = path
        self.root = os.path.join(os.path.abspath(path), "")
        self.root_names = tuple(map(from_system, Path(os.path.realpath(path)).parts[1:]))
        self._link_targets: set[str] = set()  # known after `walk`

    def __reduce__(self) -> tuple[Any, ...]:
        return Folder, (self.root,), {"label": self.label}

    def above(self, name: str, depth: int) -> File | None:
        path = self.root + (relative := "../" * depth + name)
        return File(relative, os.path.getsize(path)) if os.path.isfile(path) else None

    def name_of(self, path: Path) -> str | None:
        root = os.path.realpath(self.root)
        return from_system(path.relative_to(root).as_posix()) if path.is_relative_to(root) else None

    def lies_in(self, folder: Path) -> bool:
        return Path(os.path.realpath(self.root)).is_relative_to(folder)

    def links_into(self, folder: Path) -> bool:
        own = os.path.join(folder, "")
        targets = (os.path.join(path, "") for path in self._link_targets)
        return any(target.startswith(own) or own.startswith(target) for target in targets)

    def path_on_disk(self, file: File) -> str | None:
        return None if file.place else self.root + to_system(file.name)

    def walk(self) -> Iterator[tuple[File, int]]:
        """A level of folders at a time, so that a slow disk can list them all at once."""
        # Each folder's prefix, and the real paths of the folders that lead to it.
        level = {"": {os.path.realpath(self.root)}}
        while level:
            if len(level) == 1:  # It may hold a million files, which are not kept in memory.
                entries = self._entries(*level)
            else:
                entries = chain.from_iterable(read_ahead(self._listed, level))
            below = {}
            for prefix, entry, status, token in read_ahead(_examined, entries):
                own = entry.name
                name = prefix + (own if own.isascii() else from_system(own))
                if isinstance(status, str):
                    yield File(name, 0, status), UNKNOWN
                    continue
                if stat.S_ISREG(status.st_mode):
                    if not own.startswith("._"):
                        yield File(name, status.st_size), token
                elif stat.S_ISDIR(status.st_mode):
                    real = os.path.realpath(entry.path)
                    if is_litter_folder(own) or real in level[prefix]:
                        continue
                    below[name + "/"] = level[prefix] | {real}
                else:
                    yield File(name, 0, _NOT_A_FILE), UNKNOWN
                if entry.is_symlink():
                    self._link_targets.add(os.path.realpath(entry.path))
            level = below

    def _entries(self, prefix: str) -> Iterator[_Entry]:
        try:
            with os.scandir(self.root + to_system(prefix)) as entries:
                yield from zip(repeat(prefix), entries)
        except OSError as error:
            folder = printable(self.path_of(prefix))
            raise DataError(f"cannot list {folder}: {error.strerror}") from None

    def _listed(self, prefix: str) -> list[_Entry]:
        return list(self._entries(prefix))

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


def _examined(found: _Entry) -> tuple[str, os.DirEntry[str], os.stat_result | str, int]:
    """With the entry's status, or why it has none, and its token."""
    prefix, entry = found
    try:
        status = os.stat(entry.path)
        return prefix, entry, status, file_token(entry.path, status)
    except OSError as error:
        dangling = error.errno == errno.ENOENT and os.path.islink(entry.path)
        return prefix, entry, "a link to nothing" if dangling else str(error.strerror), UNKNOWN
