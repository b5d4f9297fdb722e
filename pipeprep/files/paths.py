"""Files that are named one by one, wherever they lie. Each keeps the name that it was given."""

import errno
import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from pipeprep.files.folder import Folder
from pipeprep.files.listing import Listing
from pipeprep.files.names import from_system, to_system
from pipeprep.files.resize_record import RECORD_NAME, UNFINISHED_NAME, ResizeRecord, unfinished
from pipeprep.files.tree import UNKNOWN, File, Tree, file_token
from pipeprep.model.errors import DataError, Fault
from pipeprep.model.wording import counted, printable
from pipeprep.system.read_ahead import read_ahead


class Paths(Tree):
    label = "the paths given"
    is_list = True

    def __init__(self, names: Sequence[str], working_folder: str) -> None:
        self._names, self._working_folder = names, working_folder

    def __reduce__(self) -> tuple[Any, ...]:
        return Paths, ((), self._working_folder)  # A worker is told each file that it reads.

    def path_of(self, name: str) -> str:
        return name

    def walk(self) -> Iterator[tuple[File, int]]:
        return read_ahead(self._examined, self._names)

    def _examined(self, name: str) -> tuple[File, int]:
        path = self._absolute(name)
        try:
            status = os.stat(path)
        except (OSError, ValueError) as error:
            return File(name, 0, getattr(error, "strerror", "not a path")), UNKNOWN
        if stat.S_ISREG(status.st_mode):
            return File(name, status.st_size), file_token(path, status)
        return File(name, 0, "not a regular file"), UNKNOWN

    def read(self, file: File, most: int | None = None) -> bytes:
        if file.place:
            raise OSError(errno.EINVAL, file.place)
        return Folder.read_path(self._absolute(file.name), file.size, most)

    def listing(self) -> Listing:
        """Every path is taken for an image, so one that is missing is a bad image."""
        listing = Listing.of_every_file(self)
        if listing.names and all(listing.places):
            raise DataError(
                f"none of the {counted(len(listing.names), 'path')} given is a file",
                map(Fault, listing.names, listing.places),
                "Paths start from the working folder. For a DataFrame, a template can complete "
                "them, as in id='train/{image}.jpg'.",
                shown=3,
            )
        listing.resized = self._resize_record()
        return listing

    def _absolute(self, name: str) -> str:
        return os.path.join(self._working_folder, os.path.expanduser(to_system(name)))

    def _resize_record(self) -> ResizeRecord:
        """One record for the files that lie in resized folders, under the names given here."""

        @cache
        def nearest(folder: str) -> tuple[str, ResizeRecord] | None:
            """The record at or above a folder, and the way down from there."""
            if os.path.isfile(os.path.join(folder, UNFINISHED_NAME)):
                raise unfinished(printable(folder))
            if os.path.isfile(path := os.path.join(folder, RECORD_NAME)):
                return "", ResizeRecord.parse(Path(path).read_bytes(), printable(path))
            parent, own = os.path.split(folder)
            found = nearest(parent) if own else None
            if found is None:
                return None
            prefix, record = found
            return f"{prefix}{from_system(own)}/", record

        first, files = ResizeRecord(), {}
        for name in self._names:
            folder, own = os.path.split(os.path.normpath(self._absolute(name)))
            if found := nearest(folder):
                prefix, record = found
                if made := record.files.get(prefix + from_system(own)):
                    files[name] = made
                first = first or record
                if record.steps != first.steps:
                    raise DataError("the paths lie in folders resized with different recipes")
        return replace(first, files=files) if files else ResizeRecord()
