"""A folder inside a zip or tar file, read in place.

`zipfile` and `tarfile` list the members. Neither is safe to read from several threads, so each
read goes straight to the member's offset.
"""

import lzma
import os
import posixpath
import tarfile
import zipfile
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any, cast

from pipeprep.files.litter import is_litter
from pipeprep.files.tree import UNKNOWN, File, Tree, file_token, token
from pipeprep.model.errors import DataError, UsageError
from pipeprep.model.wording import listed, printable
from pipeprep.system.accelerated import zlib
from pipeprep.system.open_files import OpenFiles

BAD_DEFLATE = cast(type[Exception], zlib.error)
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, BAD_DEFLATE, lzma.LZMAError, EOFError, OSError)


class Archive(Tree):
    def __init__(self, path: str, inner: str, label: str) -> None:
        self.path, self.label = os.path.abspath(path), label
        self.prefix = inner + "/" if inner else ""
        self.root_names = tuple(filter(None, inner.split("/")))
        self._outside: dict[str, File] = {}  # the records of `resize` that lie outside the prefix

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_open"}

    @cached_property
    def _open(self) -> OpenFiles:
        archive = OpenFiles([self.path].__getitem__)
        archive.keep_open(0)
        return archive

    def read_at(self, offset: int, count: int) -> bytes:
        return self._open.read(0, offset, count)

    def above(self, name: str) -> list[File]:
        depths = range(1, len(self.root_names) + 1)
        paths = {"/".join([*self.root_names[:-k], name]): "../" * k + name for k in depths}
        return [self._outside[p]._replace(name=paths[p]) for p in paths if p in self._outside]

    @abstractmethod
    def members(self) -> Iterator[File]:
        """Every file of the archive, under the name that the archive gives it."""

    def walk(self) -> Iterator[tuple[File, int]]:
        stamp = file_token(self.path, os.stat(self.path))
        files: dict[str, File] = {}  # A later member replaces an earlier one, as in unpacking.
        top_names = set()
        try:
            for member in self.members():
                name = normal_name(member.name)
                top_names.add(name.partition("/")[0])
                if name.startswith("../") and not self.prefix:
                    raise DataError(
                        f"{self.label} has a member outside its own tree: {printable(member.name)}"
                    )
                if not name.startswith(self.prefix):
                    if posixpath.basename(name).startswith(".pipeprep"):
                        self._outside[name] = member
                elif not is_litter(name := name[len(self.prefix) :]):
                    files[name] = member._replace(name=name)
        except (*_DAMAGE, ValueError, NotImplementedError) as error:
            raise DataError(f"the archive of {self.label} is cut or damaged ({error})") from None
        if not files and self.prefix:
            raise UsageError(
                f"{self.label} does not exist; its archive has {listed(sorted(top_names))}"
            )
        for name, file in files.items():
            yield file, token(f"{stamp} {self.prefix}{name}") if stamp else UNKNOWN


def normal_name(name: str) -> str:
    return posixpath.normpath(name.replace("\\", "/").lstrip("/"))
