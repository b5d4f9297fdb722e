"""From what the user typed to a tree of files, or to one file's bytes."""

import os
import posixpath
from pathlib import Path

from pipeprep.files import urls
from pipeprep.files.folder import Folder
from pipeprep.files.names import from_system
from pipeprep.files.tree import Tree
from pipeprep.model.errors import DataError, UsageError
from pipeprep.model.wording import byte_size

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")


def open_tree(location: str, text_encoding: str | None = None) -> Tree:
    """`text_encoding` is for the names in a zip that are not Unicode."""
    if urls.is_url(location):
        if any(part.endswith(ARCHIVE_SUFFIXES) for part in urls.redacted(location).split("/")):
            raise UsageError(f"{urls.redacted(location)}: download an archive first, then name it")
        from pipeprep.files.bucket import Bucket

        return Bucket(location)
    if os.path.isdir(location):
        return Folder(location)
    path = Path(location)
    for archive in (path, *path.parents):
        if archive.is_file():
            inner = from_system("/".join(path.parts[len(archive.parts) :]))
            return _open_archive(str(archive), inner, location, text_encoding)
    advice = (
        "Name the folder itself; a * only picks parts, such as Parquet files."
        if "*" in location
        else ""
    )
    raise UsageError(f"{location} does not exist", advice=advice)


def _open_archive(path: str, inner: str, label: str, text_encoding: str | None) -> Tree:
    from pipeprep.files.archives import CompressedTar, Tar, Zip, decompressor_for

    with open(path, "rb") as file:
        head = file.read(512)
    if head.startswith(b"PK"):
        return Zip(path, inner, label, text_encoding)
    if head[257:262] == b"ustar":
        return Tar(path, inner, label)
    if decompressor := decompressor_for(head):
        return CompressedTar(path, inner, label, decompressor)
    raise UsageError(
        f"{path} is neither a folder nor a zip or tar file",
        advice="pack and resize also read Parquet, HDF5, .npy and TFRecord files.",
    )


def read_file(location: str, limit: int, text_encoding: str | None = None) -> bytes:
    """A file on disk, in an archive or at a URL; refused unread if it is past the limit."""
    label = urls.redacted(location)

    def check(size: int) -> None:
        if size > limit:
            raise DataError(f"{label} is past the limit of {byte_size(limit)} for such a file")

    try:
        if urls.is_url(location):
            filesystem, path = urls.filesystem(location)
            check(urls.retried(lambda: filesystem.size(path), location) or 0)
            data: bytes = urls.retried(lambda: filesystem.cat_file(path), location)
            return data
        folder, name = os.path.split(location)
        if os.path.exists(location) or not any(map(Path.is_file, Path(location).parents)):
            check(os.stat(location).st_size)
            with open(location, "rb") as stream:
                data = stream.read(limit + 1)  # A pipe has no size until it is read.
            check(len(data))
            return data
        tree = open_tree(folder, text_encoding)
        file = tree.find(from_system(name))
        if file is None:
            raise UsageError(f"{label} does not exist")
        check(file.size)
        return tree.read(file)
    except FileNotFoundError:
        raise UsageError(f"{label} does not exist") from None
    except OSError as error:
        raise DataError(f"cannot read {label}: {error.strerror}") from None


def relative_location(location: str, start: str) -> str | None:
    """The way from one folder, path in an archive or URL to another, if there is one."""
    if urls.is_url(location) != urls.is_url(start):
        return None
    if urls.is_url(location):
        location, start = urls.redacted(location), urls.redacted(start)
        same_host = location.split("/")[:3] == start.split("/")[:3]
        return posixpath.relpath("/" + location, "/" + start) if same_host else None
    try:
        way = os.path.relpath(os.path.realpath(location), os.path.realpath(start))
    except ValueError:  # They are on two drives.
        return None
    return Path(way).as_posix()


def way_to(location: str, start: str) -> str:
    """For a store to record: relative if it can be, so that both may move together."""
    return relative_location(location, start) or urls.redacted(location)


def location_from(start: str, way: str) -> str:
    """Where a way that `way_to` gave leads."""
    if urls.is_url(way):
        return way
    if way == ".":
        return start
    if urls.is_url(start):
        scheme, _, path = start.partition("://")
        return f"{scheme}://{posixpath.normpath(posixpath.join(path, way))}"
    return os.path.normpath(os.path.join(os.path.realpath(start), way))
