"""A folder inside a zip or tar file, read in place.

`zipfile` and `tarfile` list the members. Neither is safe to read from several threads, so each
read goes straight to the member's offset.
"""

import bz2
import errno
import lzma
import os
import posixpath
import struct
import tarfile
import threading
import zipfile
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import IO, Any, cast

from pipeprep.files.litter import is_document, is_litter
from pipeprep.files.tree import UNKNOWN, File, Tree, Unreachable, file_token, span_under, token
from pipeprep.imaging.registry import HEAD_BYTES, IMAGE_SUFFIXES, split_suffix
from pipeprep.model.errors import DataError, Fault, UsageError
from pipeprep.model.wording import listed, printable
from pipeprep.system.accelerated import gzip, zlib
from pipeprep.system.open_files import OpenFiles

BAD_DEFLATE = cast(type[Exception], zlib.error)
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, BAD_DEFLATE, lzma.LZMAError, EOFError, OSError)
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800  # flags of a zip member
_MOST_LINK_HOPS, _MOST_LINKED_FILES = 8, 5_000_000
_DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


def decompressor_for(head: bytes) -> Callable[[Any], Any] | None:
    return next((opener for mark, opener in _DECOMPRESSORS.items() if head.startswith(mark)), None)


class Archive(Tree):
    def __init__(self, path: str, inner: str, label: str) -> None:
        self.path, self.label = os.path.abspath(path), label
        self.prefix = inner + "/" if inner else ""
        self.root_names = tuple(filter(None, inner.split("/")))
        self._outside: dict[str, File] = {}  # those in the folders that hold the prefix

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("_open", "_outside")
        }

    @cached_property
    def _open(self) -> OpenFiles:
        archive = OpenFiles([self.path].__getitem__)
        archive.keep_open(0)
        return archive

    def read_at(self, offset: int, count: int) -> bytes:
        return self._open.read(0, offset, count)

    def above(self, name: str, depth: int) -> File | None:
        file = self._outside.get("/".join([*self.root_names[:-depth], name]))
        return file and file._replace(name="../" * depth + name)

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
                    if self.prefix.startswith(name[: name.rfind("/") + 1]):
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


class Zip(Archive):
    def __init__(self, path: str, inner: str, label: str, text_encoding: str | None) -> None:
        super().__init__(path, inner, label)
        self._text_encoding = text_encoding

    def members(self) -> Iterator[File]:
        with zipfile.ZipFile(self.path) as archive:
            infos = archive.infolist()
        # zipfile reads a name without the UTF-8 flag as cp437, which keeps every byte.
        unflagged = [
            info.orig_filename
            for info in infos
            if not info.flag_bits & _UTF8_NAME and not info.orig_filename.isascii()
        ]
        decoded = self._decoded_names(unflagged)
        infos.reverse()
        while infos:  # Popping frees each ZipInfo, which counts at a million members.
            info = infos.pop()
            name = info.filename
            if decoded and not info.flag_bits & _UTF8_NAME:
                name = decoded.get(info.orig_filename, name)
            if name.endswith(("/", "\\")):
                continue
            method = None if info.flag_bits & _ENCRYPTED else info.compress_type
            yield File(
                name, info.file_size, (info.header_offset, info.compress_size, method, info.CRC)
            )

    def _decoded_names(self, names: list[str]) -> dict[str, str]:
        """macOS and Linux write UTF-8 without the flag, and Windows writes its code page.

        One encoding must fit them all, since a short name in a code page can pass for UTF-8.
        """
        for encoding in ("utf-8", self._text_encoding or "utf-8"):
            with suppress(UnicodeError):
                return {name: name.encode("cp437").decode(encoding) for name in names}
        if needed := [name for name in names if self._may_be_read(normal_name(name))]:
            raise DataError(
                f"the file names in {self.label} are not {self._text_encoding or 'Unicode'}",
                [Fault(repr(name.encode("cp437"))[2:-1], "cannot be read") for name in needed],
                "Name the code page of the computer that made the zip, as in --text-encoding "
                "cp850 (Western Europe), cp866 (Russia), cp932 (Japan) or gbk (China).",
            )
        return {}

    def _may_be_read(self, name: str) -> bool:
        if not self.prefix.isascii():
            return True
        return name.startswith(self.prefix) and not is_litter(name) and not is_document(name)

    def read(self, file: File, most: int | None = None) -> bytes:
        offset, packed_size, method, crc = file.place
        if method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise OSError(errno.EIO, "encrypted, or compressed by a method other than deflate")
        wanted = file.size if most is None else min(most, file.size)
        # The member's header ends in the lengths of its name and extra field, which follow it.
        start = offset + 30 + sum(struct.unpack("<HH", self.read_at(offset + 26, 4).ljust(4)))
        data = self.read_at(start, min(packed_size, 2 * wanted + 4096))
        try:
            if method == zipfile.ZIP_DEFLATED and wanted:
                data = zlib.decompressobj(-15).decompress(data, wanted)
        except BAD_DEFLATE:
            raise OSError(errno.EIO, "damaged inside the zip") from None
        data = data[:wanted]
        if most is None and zlib.crc32(data) != crc:
            raise OSError(errno.EIO, "damaged inside the zip (wrong checksum)")
        return data


class Tar(Archive):
    """A `place` is an offset, or -1 for a broken link, and the first bytes if those were kept."""

    def open_stream(self) -> IO[bytes]:
        return open(self.path, "rb")

    def members(self) -> Iterator[File]:
        files: dict[str, File] = {}
        links = {}
        with (
            self.open_stream() as stream,
            tarfile.open(fileobj=stream, mode="r:", encoding="utf-8") as archive,
        ):
            while info := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # It would keep them all.
                if info.isreg() and not info.issparse():
                    file = File(info.name, info.size, self.place_of(info, stream))
                    files[normal_name(info.name)] = file
                    yield file
                elif not info.isdir():
                    base = posixpath.dirname(info.name) if info.issym() else ""
                    links[normal_name(info.name)] = normal_name(posixpath.join(base, info.linkname))
            # tarfile takes a cut or damaged header for the end of the archive.
            padding = 0
            while block := stream.read(1 << 20):
                padding += len(block)
                if block.strip(b"\0"):
                    raise tarfile.ReadError("a member's header is unreadable")
            if not padding:
                raise tarfile.ReadError("it has no end marker")
        yield from _through_links(files, links)

    def place_of(self, info: tarfile.TarInfo, stream: IO[bytes]) -> tuple[int, bytes | None]:
        return info.offset_data, None

    def read(self, file: File, most: int | None = None) -> bytes:
        offset, head = file.place
        if offset < 0:
            raise Unreachable(errno.EIO, "not a regular file, nor a link to one in the archive")
        if most is not None and head is not None:
            return bytes(head[:most])
        return self.read_at(offset, file.size if most is None else min(most, file.size))


def _through_links(files: dict[str, File], links: dict[str, str]) -> Iterator[File]:
    """The files that a tar's links stand for, as a folder's would be followed."""
    followed = 0
    for _ in range(_MOST_LINK_HOPS):
        if not links:
            return
        names, pending, links = sorted(files), links, {}
        for name, target in pending.items():
            inside = names[span_under(target, names)]
            # A link that leads to or through another link is left for the next round.
            waits = target in pending or (
                inside and any(other.startswith(target + "/") for other in pending)
            )
            if name.startswith(target + "/") or target == ".":  # It leads to its own parent.
                continue
            if waits or not (inside or target in files):
                links[name] = target
                continue
            for source in inside or [target]:
                if (followed := followed + 1) > _MOST_LINKED_FILES:
                    raise tarfile.ReadError("its links stand for too many files")
                linked = name + source.removeprefix(target)
                files[linked] = files[source]._replace(name=linked)
                yield files[linked]
    for name in links:
        yield File(name, 0, (-1, None))


class CompressedTar(Tar):
    """Seeking back means decompressing again from the start, so one stream moves forward."""

    sequential = is_one_stream = True

    def __init__(self, path: str, inner: str, label: str, opener: Callable[[str], Any]) -> None:
        super().__init__(path, inner, label)
        self._opener = opener
        self._stream: IO[bytes] | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return CompressedTar, (self.path, self.prefix.rstrip("/"), self.label, self._opener)

    def __del__(self) -> None:
        if self._stream:
            self._stream.close()

    def open_stream(self) -> IO[bytes]:
        stream: IO[bytes] = self._opener(self.path)
        return stream

    def place_of(self, info: tarfile.TarInfo, stream: IO[bytes]) -> tuple[int, bytes | None]:
        # A file that must be told by its content is looked at now, while the stream is here.
        known = split_suffix(info.name)[1] in IMAGE_SUFFIXES
        return info.offset_data, None if known else stream.read(min(info.size, HEAD_BYTES))

    def read_at(self, offset: int, count: int) -> bytes:
        with self._lock:
            self._stream = self._stream or self.open_stream()
            self._stream.seek(offset)
            return self._stream.read(count)
