"""A prefix in object storage, through fsspec."""

from collections.abc import Iterator
from typing import Any

from pipeprep.files import urls
from pipeprep.files.litter import is_litter
from pipeprep.files.tree import UNKNOWN, File, Tree, token


class Bucket(Tree):
    remote = True

    def __init__(self, url: str) -> None:
        self.url, self.label = url, urls.redacted(url)
        self.filesystem, root = urls.filesystem(url)
        self.root = root.rstrip("/") + "/"
        self.root_names = tuple(filter(None, self.root.split("/")))

    def __reduce__(self) -> tuple[Any, ...]:
        # A cluster's workers connect with their own credentials.
        return Bucket, (self.url,)

    def walk(self) -> Iterator[tuple[File, int]]:
        found = urls.retried(lambda: self.filesystem.find(self.root, detail=True), self.url)
        for path, info in found.items():
            name = path.removeprefix(self.root)
            if not path.startswith(self.root) or path.endswith("/") or is_litter(name):
                continue
            if ".." in name.split("/") or name.startswith("/"):
                continue
            version = urls.version(info)
            stamp = token(f"{self.label} {name} {info['size']} {version}") if version else UNKNOWN
            yield File(name, info["size"] or 0), stamp

    def read(self, file: File, most: int | None = None) -> bytes:
        span = {} if most is None else {"start": 0, "end": most}
        if most is not None and not file.size:
            return b""
        path = self.root + file.name
        data: bytes = urls.retried(lambda: self.filesystem.cat_file(path, **span), self.url)
        return data
