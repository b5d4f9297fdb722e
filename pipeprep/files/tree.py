"""The contract between a place that holds files and everything that reads them.

Each file comes with a *token*: a number made from its name, size and times, which changes whenever
its content may have. A file with the token that it had in the last run need not be read again. The
token is UNKNOWN where no such promise can be made.
"""

import os
import time
from abc import ABC, abstractmethod
from bisect import bisect
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from pipeprep.model.arrays import utf8
from pipeprep.system.change_time import change_time

UNKNOWN = 0
# File times can be this coarse, so a younger file could change again and keep its time.
_SETTLED_NS = 2_000_000_000


class File(NamedTuple):
    name: str  # relative, with forward slashes, and spelled as files/names.py describes
    size: int
    place: Any = None  # what else its tree needs to read it; small and picklable
    content: bytes | Exception | None = None  # what came of reading it ahead, if that was done


class Unreachable(OSError):
    """A name that leads nowhere, such as a broken link. It may have been a whole folder."""


class Tree(ABC):
    """Files under one root. `read` is safe from any thread, and the tree can be pickled."""

    label: str  # the root, as messages show it
    root_names: tuple[str, ...] = ()  # the folders that lead to the root
    remote = False  # every read is a request to a server
    most_requests: int | None = None  # that may be made at once, if the tree has a limit
    sequential = False  # reads are only quick in the order of `File.place`
    is_one_stream = False  # and going back means starting again from the first file
    # The user has named each file: all are images, in the order given, and folders mean nothing.
    is_list = False
    is_numbered = False  # nothing names the files, so they go by their row numbers

    @abstractmethod
    def walk(self) -> Iterator[tuple[File, int]]:
        """Each file that is not litter, with its token."""

    @abstractmethod
    def read(self, file: File, most: int | None = None) -> bytes:
        """The content, or its first `most` bytes. OSError means that this one file is at fault."""

    def above(self, name: str, depth: int) -> File | None:
        """The file of this name so many folders above the root, as `../name` and so on.

        Call after `walk`. A tree that cannot see above itself finds none.
        """
        return None

    def column(self, name: str) -> "Tree | None":
        """Where the files are a container's column: its other column of images by this name."""
        return None

    def name_of(self, path: Path) -> str | None:
        """The name that a real path on this machine has in the tree, if it lies there."""
        return None

    def lies_in(self, folder: Path) -> bool:
        return False

    def links_into(self, folder: Path) -> bool:
        """Call after `walk`."""
        return False

    def path_on_disk(self, file: File) -> str | None:
        """For a file that the system knows as one."""
        return None

    def find(self, name: str) -> File | None:
        return next((file for file, _ in self.walk() if file.name == name), None)

    def path_of(self, name: str) -> str:
        return f"{self.label.rstrip('/')}/{name}"


def token(identity: str) -> int:
    return xxh3_64_intdigest(utf8(identity))


def file_token(path: str, status: os.stat_result) -> int:
    changed = change_time(path, status)
    if abs(time.time_ns() - max(status.st_mtime_ns, changed)) < _SETTLED_NS:
        return UNKNOWN
    # Without the inode, files that trade places would pass for each other: renaming their folders,
    # or pointing a link elsewhere, changes none of their times. A listing on Windows lacks it.
    inode = status.st_ino or os.stat(path).st_ino
    return token(f"{path} {inode} {status.st_size} {status.st_mtime_ns} {changed}")


def span_under(folder: str, sorted_names: list[str]) -> slice:
    """Where the names inside a folder lie. "0" is the character that follows "/"."""
    return slice(bisect(sorted_names, folder + "/"), bisect(sorted_names, folder + "0"))
