"""A prefix in object storage, or a folder that a web server lists, through fsspec."""

from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from pipeprep.files import urls
from pipeprep.files.litter import is_litter
from pipeprep.files.tree import UNKNOWN, File, Tree, token
from pipeprep.model.errors import UsageError


def remote_token(filesystem: Any, label: str, info: dict[str, Any]) -> int:
    # A web server's dates count whole seconds, and its ETags are often made from them.
    version = "" if urls.is_web(filesystem) else urls.version(info)
    return token(f"{label} {info['size']} {version}") if version else UNKNOWN


class Bucket(Tree):
    remote = True
    most_requests = 32  # Servers refuse a client that opens many more connections.

    def __init__(self, url: str) -> None:
        self.url, self.label = url, urls.redacted(url)
        self.filesystem, root = urls.filesystem(url)
        self.root = root.rstrip("/") + "/"
        self.root_names = tuple(filter(None, self.root.split("/")))

    def __reduce__(self) -> tuple[Any, ...]:
        # A cluster's workers connect with their own credentials.
        return Bucket, (self.url,)

    def walk(self) -> Iterator[tuple[File, int]]:
        try:
            found = urls.files_under(self.filesystem, self.root, self.url)
        except FileNotFoundError:
            raise UsageError(f"{self.label} does not exist") from None
        web = urls.is_web(self.filesystem)
        for name, info in sorted(found.items()):
            if is_litter(name):
                continue
            stamp = remote_token(self.filesystem, f"{self.label} {name}", info)
            link = info["name"] if web else None  # It escapes the name in the server's own way.
            yield File(name, info["size"] or 0, link), stamp

    def above(self, name: str, depth: int) -> File | None:
        if depth > urlsplit(self.url).path.rstrip("/").count("/"):  # Never past the bucket or host.
            return None
        path = f"{self.root.rsplit('/', depth + 1)[0]}/{name}"
        try:
            size = urls.retried(partial(self.filesystem.size, path), self.url)
        except FileNotFoundError:
            return None
        return File("../" * depth + name, size or 0, path)

    def url_of(self, file: File) -> str:
        return str(file.place or f"{self.url.rstrip('/')}/{file.name}")

    def read(self, file: File, most: int | None = None) -> bytes:
        path = file.place or self.root + file.name
        if most is None:
            return bytes(urls.retried(partial(self.filesystem.cat_file, path), self.url))
        if not file.size and not file.place:  # S3 refuses a range of an empty file.
            return b""
        return urls.retried(partial(urls.first_bytes, self.filesystem, path, most), self.url)
