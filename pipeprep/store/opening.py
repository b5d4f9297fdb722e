"""Opening a store by its name. One at a URL is fetched once into the local cache, and checked.

A copy is kept under a key made of what the server says of each file (size, ETag or date) and of
the store's own signature. So a store that is replaced gets a new copy, even from a server that
says nothing, or whose dates are too coarse to tell.
"""

import os
import posixpath
from functools import partial
from pathlib import Path

from pipeprep.config.kinds import possible_path
from pipeprep.config.option import Location
from pipeprep.files import urls
from pipeprep.model.arrays import checksum, utf8
from pipeprep.model.errors import NoStore, StoreError, UsageError
from pipeprep.model.wording import listed
from pipeprep.store.formats.contract import Stored
from pipeprep.store.formats.hdf5 import Hdf5
from pipeprep.store.formats.npy import Npy
from pipeprep.store.formats.packed import PackedFormat
from pipeprep.store.formats.tfrecord import TFRecord
from pipeprep.store.manifest import REPAIR
from pipeprep.system import disk, workspace
from pipeprep.system.cache import cache_folder
from pipeprep.system.progress import Progress

FORMATS: list[PackedFormat] = [Hdf5(), Npy(), TFRecord()]


def is_store_name(path: Path) -> bool:
    return any(path.suffix.lower() in candidate.suffixes for candidate in FORMATS)


def format_for(path: Path) -> PackedFormat:
    for candidate in FORMATS:
        if path.suffix.lower() in candidate.suffixes:
            return candidate
    suffixes = listed(suffix for candidate in FORMATS for suffix in candidate.suffixes)
    raise UsageError(f"{path} is not a store's name, which ends in one of {suffixes}")


def open_stored(path: Path, leave_out: tuple[str, ...] = ()) -> Stored:
    """Raises StoreError only if the manifest itself cannot be had."""
    if not path.exists():
        raise NoStore(f"{path} does not exist")
    if path.is_dir() and not is_store_name(path):
        raise UsageError(
            f"{path} is a folder, not a store",
            advice="If it holds images, `pipeprep pack` makes a store of them.",
        )
    return format_for(path).read(path, leave_out)


def open_whole(path: Path) -> Stored:
    """For reading. Raises StoreError on any damage that shows without reading the rows."""
    stored = open_stored(path, leave_out=("signatures",))
    if stored.opening_faults:
        raise StoreError(f"{path} is damaged", stored.opening_faults, REPAIR)
    return stored


def local_store(location: Location, recheck: bool = False) -> Path:
    """The store's path on this machine.

    With `recheck`, a copy in the cache stands for the store only if the server gives its files a
    version. Otherwise it is fetched again, as damage there would leave no other trace.
    """
    text = possible_path(os.fspath(location))
    if not urls.is_url(text):
        return Path(text)
    remote = _Remote(text)
    with disk.writing(f"a copy of {remote.label} to the cache (PIPEPREP_CACHE)"):
        copy = cache_folder() / "stores" / remote.key / remote.name
        again = recheck and not remote.has_versions
        if copy.exists() and not again:
            return copy
        notice = Progress(quiet=False).notice
        with workspace.locked(copy.with_name(".fetching"), remote.label, notice) as work:
            try:
                if again or not copy.exists():  # Another rank may have fetched it meanwhile.
                    workspace.clear(work)
                    remote.download(work / remote.name)
                if not copy.exists():
                    disk.publish(work / remote.name, copy)
            finally:
                workspace.clear(work)
    return copy


class _Remote:
    def __init__(self, url: str) -> None:
        self._url, self.label = url, urls.redacted(url)
        self.name = posixpath.basename(self.label.rstrip("/"))
        self._signed_file, self._signed_bytes = format_for(Path(self.name)).signature
        self._filesystem, root = urls.filesystem(url)
        try:
            self._files = self._list(root.rstrip("/"))
            self._signature = self._read_signature()
        except FileNotFoundError:
            raise StoreError(f"{self.label} does not exist") from None
        facts = [(name, info["size"], urls.version(info)) for name, info in self._files.items()]
        self.has_versions = all(version for _, _, version in facts)
        self.key = checksum(utf8(repr((self.label, sorted(facts)))) + self._signature)

    def _list(self, root: str) -> dict[str, urls.Info]:
        """By their names inside the store. A single file has the empty name."""
        if not self._signed_file:
            return {"": urls.retried(partial(self._filesystem.info, root), self._url)}
        files = urls.files_under(self._filesystem, f"{root}/", self._url)
        if not files:
            raise FileNotFoundError
        if self._signed_file not in files:
            raise StoreError(f"{self.label} has no pipeprep manifest")
        return files

    def _read_signature(self) -> bytes:
        path = self._files[self._signed_file]["name"]
        read = partial(self._filesystem.cat_file, path)
        if self._signed_bytes:
            read = partial(urls.first_bytes, self._filesystem, path, self._signed_bytes)
        return bytes(urls.retried(read, self._url))

    def download(self, staged: Path) -> None:
        try:
            for name, info in self._files.items():
                target = staged / name
                target.parent.mkdir(parents=True, exist_ok=True)
                urls.retried(
                    partial(self._filesystem.get_file, info["name"], str(target)), self._url
                )
                disk.sync(target)
            unchanged = self._read_signature() == self._signature
        except FileNotFoundError:
            unchanged = False
        if not unchanged:
            raise StoreError(
                f"{self.label} changed while it was being fetched", advice="Try again."
            )
        try:
            stored = open_stored(staged)
        except StoreError as error:
            raise StoreError(error.headline.replace(str(staged), self.label)) from None
        if faults := stored.faults():
            raise StoreError(f"{self.label} is damaged", faults)
