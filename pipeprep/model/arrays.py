"""Array types, and the two forms of text: UTF-8 bytes when stored, str when handed out.

Text is padded to the width of its longest cell. Where that would make a large array that is mostly
padding, the array holds Python objects instead, and a store keeps their bytes end to end.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from pipeprep.model import limits
from pipeprep.model.errors import DataError

Array = NDArray[Any]


def utf8(text: str) -> bytes:
    # File names need not be valid UTF-8; their bytes survive the round trip.
    return text.encode("utf-8", "surrogateescape")


def text_array(texts: Sequence[str]) -> Array:
    encoded = [utf8(text) for text in texts]
    width = max(map(len, encoded), default=1) or 1
    padded, plain = width * len(encoded), sum(map(len, encoded))
    if padded > max(limits.LARGE_ARRAY_BYTES, 2 * plain):
        return np.array(encoded, object)
    return np.array(encoded, dtype=f"S{width}")


def without_padding(column: Array) -> Array:
    """As Python objects, if it is text that is mostly padding."""
    if column.dtype.kind != "S":
        return column
    as_objects = 2 * np.char.str_len(column).sum() + 8 * len(column)  # a generous estimate
    return column.astype(object) if column.nbytes > as_objects else column


def texts(array: Array) -> list[str]:
    return [value.decode("utf-8", "surrogateescape") for value in array.tolist()]


def readable(array: Array) -> Array:
    """Stored text as a str array; numbers as they are."""
    if not is_text(array):
        return array
    return np.array(texts(array), dtype=object if array.dtype == object else str)


def is_text(array: Array) -> bool:
    return array.dtype.kind in "SO"


def blanks(column: Array) -> Array:
    missing: Array = column == b"" if is_text(column) else np.isnan(column)
    return missing


def digests(values: Iterable[bytes], seed: int = 0) -> Array:
    return np.fromiter((xxh3_64_intdigest(value, seed) for value in values), np.uint64)


def checksum(data: bytes | Array) -> str:
    return f"{xxh3_64_intdigest(data if isinstance(data, bytes) else raw_bytes(data)):016x}"


def raw_bytes(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def locate(wanted: Array, among: Array) -> Array:
    """For each wanted value its last index in `among`, or -1."""
    if not len(among):
        return np.full(wanted.shape, -1)
    order = np.argsort(among, kind="stable")
    found = order[np.searchsorted(among[order], wanted, side="right") - 1]
    return np.where(among[found] == wanted, found, -1)


def split_by(values: Array, keys: Array) -> list[Array]:
    """`values` in pieces, with a new piece wherever `keys` changes. No values give no pieces."""
    return np.split(values, np.flatnonzero(np.diff(keys)) + 1) if len(values) else []


def check_stored_size(size: int) -> None:
    if size > limits.TABLE_STORED_BYTES:
        raise DataError(
            f"the table would take over {limits.TABLE_STORED_BYTES:,} bytes, the limit",
            advice="NPY pads each text column to its longest cell, at four bytes a character. "
            "Drop or shorten the widest column, or name a .h5 store.",
        )
