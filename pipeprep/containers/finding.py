"""Which files are parts of another tool's container. pipeprep's own stores never are."""

import os
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from pipeprep.containers import arrays, parquet, tfrecords, webdataset
from pipeprep.containers.items import Items
from pipeprep.containers.part import Part
from pipeprep.files import urls
from pipeprep.files.bucket import Bucket, remote_token
from pipeprep.files.listing import natural_order
from pipeprep.files.litter import is_document
from pipeprep.files.tree import File, Tree, file_token
from pipeprep.model.errors import StoreError, UsageError
from pipeprep.store.formats.tfrecord import ARRAYS, MANIFEST, TFRecord
from pipeprep.store.opening import is_store_name
from pipeprep.system.read_ahead import read_ahead

Reader = Callable[[Part], dict[str, Items]]
# The kinds that come in several parts. A damaged part is known by its name.
_NAMES: dict[re.Pattern[str], Reader] = {
    re.compile(r"(?i).*\.(tgz|tar(\.(gz|bz2|xz))?)"): webdataset.read,
    re.compile(r"(?i).*\.parquet"): parquet.read,
    tfrecords.RECORDS_NAME: tfrecords.read,
}
_HDF5, _USER_BLOCK = b"\x89HDF\r\n\x1a\n", 512
_NPY, _NPY_STORE = b"\x93NUMPY", b"\x93NUMPY\1\0\xf6\x0f"  # NumPy writes no such long header.


def one_part(location: str) -> dict[Part, Reader]:
    """Empty unless the location is a file that is a container, or a tar, which may be one."""
    label = urls.redacted(location)
    is_named_as_store = is_store_name(Path(label))
    try:
        if urls.is_url(location):
            part = _remote_part(location) if is_named_as_store or reader_by_name(label) else None
        else:
            part = _local_part("", label, location) if os.path.isfile(location) else None
        head = part.read_at(0, _USER_BLOCK + len(_HDF5)) if part else b""
    except OSError:  # Whoever takes it for something else will say why it cannot be read.
        return {}
    is_web_page = head.lstrip().startswith(b"<") and urls.is_url(location)
    if not part or is_web_page or head.startswith(_NPY_STORE):
        return {}
    if head.startswith(_NPY):
        return {part: arrays.read_npy}
    # A store has a user block, with our stamps in it.
    has_other_block = is_named_as_store and head[_USER_BLOCK:] == _HDF5 and b"pipeprep" not in head
    if head.startswith(_HDF5) or has_other_block:
        from pipeprep.containers import hdf5  # h5py is slow to import.

        return {part: hdf5.read}
    reader = _reader_of(part)
    return _without_stores({part: reader}) if reader else {}


def parts_in(tree: Tree, files: Iterable[tuple[File, int]]) -> dict[Part, Reader]:
    """The parts among a folder's files, in the order of their names."""

    def examined(found: tuple[File, int]) -> tuple[Part, Reader] | None:
        file, stamp = found
        label = tree.path_of(file.name)
        if isinstance(tree, Bucket):
            part = Part(file.name, label, tree.url_of(file), file.size, stamp)
        elif path := tree.path_on_disk(file):
            part = _local_part(file.name, label, path)
        elif reader_by_name(file.name):
            raise UsageError(f"{label} cannot be read where it is; unpack it, or repair its link")
        else:
            return None
        return (part, reader) if (reader := _reader_of(part)) else None

    files = [one for one in files if not (is_document(one[0].name) or "/." in f"/{one[0].name}")]
    files = [files[k] for k in natural_order([file.name for file, _ in files])]
    found = read_ahead(examined, files, threads=tree.most_requests)
    return _without_stores(dict(filter(None, found)))


def _local_part(name: str, label: str, path: str) -> Part:
    path, status = os.path.abspath(path), os.stat(path)
    return Part(name, label, path, status.st_size, file_token(path, status), status.st_mtime_ns)


def _remote_part(url: str) -> Part | None:
    filesystem, path = urls.filesystem(url)
    info, label = urls.retried(partial(filesystem.info, path), url), urls.redacted(url)
    if info["type"] != "file" or not info["size"]:
        return None
    return Part("", label, url, info["size"], remote_token(filesystem, label, info))


def reader_by_name(path: str) -> Reader | None:
    name = os.path.basename(path)
    return next((reader for names, reader in _NAMES.items() if names.fullmatch(name)), None)


def _reader_of(part: Part) -> Reader | None:
    by_name = reader_by_name(part.label)
    if by_name and Path(part.label).suffix:
        return by_name
    with part.open() as file:
        if file.peek(4).startswith(b"PAR1"):
            return parquet.read
        return tfrecords.read if tfrecords.begins_with_record(file) else by_name


def _without_stores(parts: dict[Part, Reader]) -> dict[Part, Reader]:
    """A store's shards are TFRecords too, but they say nothing of its recipe or its classes."""
    shards = {part.folder: part for part, reader in parts.items() if reader is tfrecords.read}
    stores = [folder for folder, shard in shards.items() if _is_store(folder, shard)]
    others = {part: reader for part, reader in parts.items() if part.folder not in stores}
    if stores and not others:
        raise StoreError(
            f"{shards[stores[0]].label} is a shard of a pipeprep store",
            advice="Name the store's own folder, which must end in .tfrec and have its manifest. "
            "If it is damaged, pack it again from its source.",
        )
    return others


def _is_store(folder: str, shard: Part) -> bool:
    path = Path(urls.redacted(folder))
    own_name = rf"{re.escape(path.stem)}_?[0-9]+-[0-9]+\.tfrec"
    if is_store_name(path) and re.fullmatch(own_name, Path(shard.label).name):
        return True
    if urls.is_url(folder):
        filesystem, root = urls.filesystem(folder)
        return bool(urls.retried(partial(filesystem.exists, f"{root}/{ARRAYS}"), folder))
    has_remains = (path / MANIFEST).exists() or (path / "index").exists()
    return TFRecord().owns(path) or (is_store_name(path) and has_remains)
