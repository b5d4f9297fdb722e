"""URLs of object storage and web servers: listing, reading, retrying, and hiding their secrets."""

import errno
import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote

from pipeprep.files.litter import is_litter_folder
from pipeprep.model.errors import DataError, MissingExtra, UsageError, require
from pipeprep.model.wording import printable, without_surrogates
from pipeprep.system.executor import Threads, map_in_order

T = TypeVar("T")
Info = dict[str, Any]  # what fsspec knows of a file; "name" is its whole path
_PAUSES_S = (0.2, 0.5, 1, 2, 4, 8, 8, 8, 8, 8)
_SECRETS = re.compile(r"(?<=://)[^\s'\"]*@|\?[^\s'\"]*")
# These keep a file by its name alone, and so would go on serving it after it has changed.
_FSSPEC_CACHES = re.compile(r"\b(?:simplecache|filecache|blockcache|cached)::")
_OBJECT_STORES = {"s3", "gs", "gcs", "abfs"}
# The library that each kind of URL needs, and the extra that has it.
_LIBRARIES = {
    **dict.fromkeys(("s3", "s3a"), ("s3fs", "s3")),
    **dict.fromkeys(("gs", "gcs"), ("gcsfs", "gcs")),
    **dict.fromkeys(("http", "https"), ("aiohttp", "fsspec")),
}
_VERSION_FIELDS = (
    "ETag etag generation LastModified Last-Modified last_modified mtime created".split()
)
_REQUESTS_AT_ONCE = 32
_TRY_LATER = (408, 429)  # and every HTTP status from 500


def is_url(location: str) -> bool:
    return re.match(r"[A-Za-z][\w+.:-]+://", location) is not None


def redacted(location: str) -> str:
    """A location without the user, password or signed query that a URL may carry."""
    return _SECRETS.sub("", location) if is_url(location) else location


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec filesystem of a URL, and the path in it."""
    fsspec = require("fsspec", "fsspec", "reading from a URL")
    url = _FSSPEC_CACHES.sub("", without_surrogates(url))
    if "@" in url.split("/")[2] and url.startswith(("s3", "gs", "gcs")):
        raise UsageError(
            f"{redacted(url)}: a bucket's credentials go in the environment or the provider's "
            "config file, not in the URL"
        )
    try:
        found: tuple[Any, str] = fsspec.core.url_to_fs(url, use_listings_cache=False)
    except ImportError as error:
        if needed := _LIBRARIES.get(url.partition("://")[0].rpartition("::")[2]):
            require(*needed, f"opening {redacted(url)}")
        raise MissingExtra(f"{redacted(url)}: {error}") from None
    except Exception as error:
        raise UsageError(f"cannot open {redacted(url)}: {_scrubbed(error, url)}") from None
    return found


def files_under(filesystem: Any, folder: str, url: str) -> dict[str, Info]:
    """Every file under `folder`, which ends in a slash, by its name relative to that."""
    if _protocols(filesystem) & _OBJECT_STORES:
        found = retried(lambda: filesystem.find(folder, detail=True), url).values()
    else:
        found = _walked(filesystem, folder, url)
    if is_web(filesystem):  # Its listings are pages of links, with no sizes.
        describe, pool = partial(_described, filesystem, url), Threads(_REQUESTS_AT_ONCE)
        found = list(map_in_order(describe, found, pool, _REQUESTS_AT_ONCE))
    files = {}
    for info in found:
        name = info["name"].removeprefix(folder)
        if is_web(filesystem):
            name = unquote(name)
        if info["name"].startswith(folder) and _stays_inside(name):
            files[name] = info
    return files


def _walked(filesystem: Any, folder: str, url: str) -> list[Info]:
    """Not fsspec's own walk, which takes a folder that fails to answer for an empty one."""
    files = []
    for info in retried(partial(filesystem.ls, folder, detail=True), url):
        name = info["name"].removeprefix(folder).removesuffix("/")
        if not info["name"].startswith(folder) or not _stays_inside(name):
            continue
        if is_web(filesystem) and re.search("[?#]", name):  # A link that sorts the page.
            continue
        if info["type"] != "directory":
            files.append(info)
        elif not is_litter_folder(unquote(name)):
            files += _walked(filesystem, f"{folder}{name}/", url)
    return files


def _described(filesystem: Any, url: str, link: Info) -> Info:
    try:
        return dict(retried(partial(filesystem.info, link["name"]), url))
    except FileNotFoundError:  # Reading it will say so, beside any other faults.
        return link


def _stays_inside(name: str) -> bool:
    return not {"", ".", ".."} & set(re.split(r"[/\\]", name))


def _protocols(filesystem: Any) -> set[str]:
    names = filesystem.protocol
    return {names} if isinstance(names, str) else set(names)


def is_web(filesystem: Any) -> bool:
    return "http" in _protocols(filesystem)


def first_bytes(filesystem: Any, path: str, count: int) -> bytes:
    if not is_web(filesystem):
        return bytes(filesystem.cat_file(path, start=0, end=count))
    # As a stream, because a web server may answer a request for a range with the whole file.
    data = b""
    with filesystem.open(path, block_size=0) as stream:
        while len(data) < count and (piece := stream.read(count - len(data))):
            data += piece
    return data


def version(info: Info) -> str:
    """What a provider offers to tell one content of an object from the next; empty if nothing."""
    return next((str(info[field]) for field in _VERSION_FIELDS if info.get(field)), "")


def retried(request: Callable[[], T], url: str) -> T:
    """Ride out an outage. A missing file is not tried again, and raises FileNotFoundError."""
    pauses = iter(_PAUSES_S)
    while True:
        try:
            return request()
        except Exception as raised:  # Each provider's client has its own exception classes.
            error = _real_cause(raised)
        if isinstance(error, FileNotFoundError) or _status(error) in (404, 410):
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", redacted(url))
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise error
        pause = None if _is_refusal(error) else next(pauses, None)
        if pause is None:
            raise DataError(
                f"cannot read {redacted(url)}: {_scrubbed(error, url)}",
                advice="Check the credentials and the connection, then run it again.",
            )
        time.sleep(pause)


def _real_cause(error: Exception) -> BaseException:
    """fsspec turns every failure of a web server into FileNotFoundError."""
    cause = error.__cause__
    if isinstance(error, FileNotFoundError) and cause is not None:
        from_web_client = type(cause).__module__.startswith("aiohttp")
        if from_web_client or isinstance(cause, OSError):
            return cause
    return error


def _status(error: BaseException) -> int:
    """The HTTP status that a server answered with, or 0. gcsfs calls it the code."""
    status = str(getattr(error, "status", 0) or getattr(error, "code", 0))
    return int(status) if re.fullmatch("[1-5][0-9][0-9]", status) else 0


def _is_refusal(error: BaseException) -> bool:
    """Whether asking again would get the same answer."""
    if status := _status(error):
        return status < 500 and status not in _TRY_LATER
    # gcsfs drops the status of a bad request, and of a forbidden one.
    if type(error) is ValueError or str(error).startswith("Forbidden"):
        return True
    final_kinds = "Credentials|ParamValidation|Certificate|InvalidURL|NotADirectory"
    return isinstance(error, PermissionError) or bool(re.search(final_kinds, type(error).__name__))


def _scrubbed(error: BaseException, url: str) -> str:
    message = str(error) or type(error).__name__
    if status := _status(error):
        message = printable(f"the server answered {status} {getattr(error, 'message', '')}")
    message = _SECRETS.sub("", message.rstrip())
    for secret in _SECRETS.findall(url):
        for piece in re.split("[:@?&]", secret):
            if len(piece) > 3:
                message = message.replace(piece, "***").replace(unquote(piece), "***")
    return message
