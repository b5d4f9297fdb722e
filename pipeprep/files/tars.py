"""A folder inside a tar file, plain or compressed.

A file's `place` is its offset, or -1 for a broken link, and its first bytes if those were kept.
"""

import bz2
import errno
import lzma
import posixpath
import tarfile
import threading
from collections.abc import Callable, Iterator
from typing import IO, Any

from pipeprep.files.archives import Archive, normal_name
from pipeprep.files.tree import File, Unreachable, span_under
from pipeprep.imaging.registry import HEAD_BYTES, IMAGE_SUFFIXES, split_suffix
from pipeprep.system.accelerated import gzip

_MOST_LINK_HOPS, _MOST_LINKED_FILES = 8, 5_000_000
DECOMPRESSORS: dict[bytes, Callable[[str], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


class Tar(Archive):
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

    sequential = True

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
