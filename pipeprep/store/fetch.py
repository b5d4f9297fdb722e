"""A store at a URL, fetched once into the local cache and checked."""

import os
import posixpath
from functools import partial
from pathlib import Path
from typing import Any

from pipeprep.config.option import Location
from pipeprep.files import urls
from pipeprep.model.arrays import checksum, utf8
from pipeprep.model.errors import StoreError
from pipeprep.store.stored import format_for, open_stored
from pipeprep.system import disk, workspace
from pipeprep.system.hash_cache import cache_folder
from pipeprep.system.progress import Progress


def local_store(location: Location) -> Path:
    text = os.fspath(location)
    return _fetched(text) if urls.is_url(text) else Path(text)


def _fetched(url: str) -> Path:
    label = urls.redacted(url)
    name = posixpath.basename(label.rstrip("/"))
    store_format = format_for(Path(name))
    filesystem, root = urls.filesystem(url)
    root = root.rstrip("/")
    try:
        if store_format.sharded:
            files = urls.retried(lambda: filesystem.find(root, detail=True), url)
        else:
            files = {root: urls.retried(lambda: filesystem.info(root), url)}
    except FileNotFoundError:
        files = {}
    if not files:
        raise StoreError(f"{label} does not exist")
    # A store that is replaced at its URL gets a new place here.
    versions = [
        (path.removeprefix(root), info["size"], urls.version(info)) for path, info in files.items()
    ]
    folder = cache_folder() / "stores" / checksum(utf8(repr((label, sorted(versions)))))
    if not (folder / name).exists():
        with (
            disk.writing(str(folder)),
            workspace.locked(folder / ".fetching", label, Progress(quiet=False).notice) as work,
        ):
            if not (folder / name).exists():  # Another rank may have fetched it meanwhile.
                try:
                    _download(filesystem, root, list(files), work / name, url)
                    disk.publish(work / name, folder / name)
                finally:
                    workspace.clear(work)
    return folder / name


def _download(filesystem: Any, root: str, paths: list[str], staged: Path, url: str) -> None:
    for path in paths:
        inner = path.removeprefix(root).lstrip("/")
        if path.endswith("/") or ".." in inner.replace("\\", "/").split("/"):
            continue
        target = staged / inner
        target.parent.mkdir(parents=True, exist_ok=True)
        urls.retried(partial(filesystem.get_file, path, str(target)), url)
        disk.sync(target)
    label = urls.redacted(url)
    try:
        stored = open_stored(staged)
    except StoreError as error:
        raise StoreError(error.headline.replace(str(staged), label)) from None
    if faults := stored.structure_faults() + stored.row_faults():
        raise StoreError(f"{label} is damaged", faults)
