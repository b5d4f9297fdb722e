"""URLs of object storage: opening them, retrying, and keeping their secrets out of messages."""

import errno
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import unquote

from pipeprep.model.errors import DataError, MissingExtra, UsageError, require

T = TypeVar("T")
_PAUSES_S = (0.2, 0.5, 1, 2, 4, 8, 8, 8, 8, 8)
_SECRETS = re.compile(r"(?<=://)[^\s'\"]*@|\?[^\s'\"]*")


def is_url(location: str) -> bool:
    return re.match(r"[A-Za-z][\w+.:-]+://", location) is not None


def redacted(location: str) -> str:
    """A location without the user, password or signed query that a URL may carry."""
    return _SECRETS.sub("", location) if is_url(location) else location


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec filesystem of a URL, and the path in it."""
    fsspec = require("fsspec", "fsspec", "reading from a URL")
    if "@" in url.split("/")[2] and url.startswith(("s3", "gs", "gcs")):
        raise UsageError(
            f"{redacted(url)}: a bucket's credentials go in the environment or the provider's "
            "config file, not in the URL"
        )
    try:
        found: tuple[Any, str] = fsspec.core.url_to_fs(url, use_listings_cache=False)
    except ImportError as error:
        raise MissingExtra(f"{redacted(url)}: {error}") from None
    except Exception as error:
        raise UsageError(f"cannot open {redacted(url)}: {_scrubbed(error, url)}") from None
    return found


def version(info: dict[str, Any]) -> str:
    """What a provider offers to tell one content of an object from the next; empty if nothing."""
    fields = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "created")
    return next((str(info[field]) for field in fields if info.get(field)), "")


def retried(request: Callable[[], T], url: str) -> T:
    """Ride out an outage. FileNotFoundError passes through, since it is an answer."""
    pauses = iter(_PAUSES_S)
    while True:
        try:
            return request()
        except FileNotFoundError:
            raise FileNotFoundError(2, "No such file or directory", redacted(url)) from None
        except Exception as error:  # Each provider's client has its own exception classes.
            if isinstance(error, OSError) and error.errno == errno.ENOSPC:
                raise
            refused = isinstance(error, PermissionError) or re.search(
                "Credentials|ParamValidation", type(error).__name__
            )
            pause = None if refused else next(pauses, None)
            if pause is None:
                raise DataError(
                    f"cannot read {redacted(url)}: {_scrubbed(error, url)}",
                    advice="Check the credentials and the connection, then run it again.",
                ) from None
        time.sleep(pause)


def _scrubbed(error: Exception, url: str) -> str:
    message = _SECRETS.sub("", str(error) or type(error).__name__)
    for secret in _SECRETS.findall(url):
        for piece in re.split("[:@?&]", secret):
            if len(piece) > 3:
                message = message.replace(piece, "***").replace(unquote(piece), "***")
    return message
