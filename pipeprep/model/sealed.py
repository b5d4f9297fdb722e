"""JSON that carries its format version and its own checksum."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pipeprep.model.arrays import checksum
from pipeprep.model.errors import StoreError

FORMAT_VERSION = 2
MARK = b'{"pipeprep": '
_OPENING = re.compile(re.escape(MARK) + rb'([0-9]{1,6}), "checksum": "([0-9a-f]{16})",')


class NewerFormat(StoreError):
    """The store is not damaged, but was written by a later release."""


def seal(document: dict[str, Any]) -> bytes:
    body = json.dumps(document, separators=(",", ":")).encode()[1:] + b"\n"
    version = str(FORMAT_VERSION).encode()
    return b'%s%s, "checksum": "%s",%s' % (MARK, version, checksum(version + body).encode(), body)


def unseal(data: bytes, label: str) -> dict[str, Any]:
    opening = _OPENING.match(data)
    if not opening or checksum(opening[1] + data[opening.end() :]).encode() != opening[2]:
        raise StoreError(f"{label}: the manifest is damaged")
    if int(opening[1]) > FORMAT_VERSION:
        raise NewerFormat(f"{label} is of format version {int(opening[1])}; upgrade pipeprep")
    with well_formed(label):
        document: dict[str, Any] = json.loads(data)
    return document


@contextmanager
def well_formed(label: str) -> Iterator[None]:
    """Turn the errors of code that reads a manifest's content into a StoreError.

    Anyone can compute a checksum, so that code validates the content as well.
    """
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError, OverflowError) as e:
        raise StoreError(f"{label}: the manifest is not valid ({ascii(e)[:200]})") from None
