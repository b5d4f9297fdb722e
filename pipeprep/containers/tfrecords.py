"""Other tools' TFRecords, without TensorFlow or protobuf. Every checksum is checked."""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from pipeprep.containers.items import (
    AtOffsets,
    Item,
    Items,
    Rows,
    as_text,
    check_table_bytes,
    columns_of,
)
from pipeprep.containers.part import Part
from pipeprep.model import limits
from pipeprep.store.formats.tf_example import record_crc

# a.tfrec, a.tfrecords.gz, a.record-00000-of-00002 and train-00000-of-00002, but no a.tfrec.idx
RECORDS_NAME = re.compile(
    r"(?i)(.*\.(tfrec|record)[^.]*|[^.]*-\d+-of-\d+)(\.(gz|gzip|z|zz|zlib|\d+))?"
)
UNREADABLE = (ValueError, EOFError, OSError, zlib.error)
_HEAD_BYTES, _CRC_BYTES = 12, 4  # The head is a record's length, and the checksum of that.
_BYTES, _FLOATS, _INTEGERS = 1, 2, 3  # the fields of a Feature


class Span(NamedTuple):
    start: int
    end: int


def read(part: Part) -> dict[str, Items]:
    file, offset, text_bytes = part.stream(), 0, 0
    is_plain = _is_head(file.peek(_HEAD_BYTES)[:_HEAD_BYTES])
    cells: list[dict[str, Any]] = []
    spans: list[dict[str, Span]] = []  # of each record's byte strings, in the unpacked file
    not_text: set[str] = set()
    frames: set[str] = set()  # features with several such strings, which fit no column
    for number, record in enumerate(records(file), 1):
        if record is None:
            raise ValueError(f"record {number} fails its checksum")
        start, offset = offset + _HEAD_BYTES, offset + _HEAD_BYTES + len(record) + _CRC_BYTES
        cells.append({})
        spans.append({})
        for name, values in features(record).items():
            if values and isinstance(values[0], Span):
                if len(values) == 1:
                    spans[-1][name] = Span(start + values[0].start, start + values[0].end)
                values = [as_text(record[first:end]) for first, end in values]
                if None in values:
                    (frames if values[1:] else not_text).add(name)
                text_bytes += sum(len(value or "") for value in values)
            text_bytes += 8 * len(values[1:])
            cells[-1][name] = values[0] if len(values) == 1 else values
        check_table_bytes(part, text_bytes)
    columns = columns_of(cells, part.label)
    rows = Rows({name: own for name, own in columns.items() if name not in not_text | frames})
    return {
        name: Items(partial(_items, part, is_plain, name, spans), rows, (), name not in not_text)
        for name in dict.fromkeys(name for own in spans for name in own)
    }


def _items(
    part: Part, is_plain: bool, name: str, spans: list[dict[str, Span]]
) -> list[Item | None]:
    def value(record: bytes | None) -> bytes:
        if record is None:
            raise ValueError("its record fails its checksum")
        return record[slice(*features(record)[name][0])]

    def in_turn(start: int) -> Iterator[Callable[[], bytes]]:
        return (partial(value, record) for record in islice(records(part.stream()), start, None))

    access = AtOffsets(part) if is_plain else in_turn
    found = (own.get(name) for own in spans)
    return [
        span and Item(access, span.start if is_plain else row, span.end - span.start)
        for row, span in enumerate(found)
    ]


def begins_with_record(file: io.BufferedReader) -> bool:
    try:
        return _is_head(_uncompressed(file).read(_HEAD_BYTES))
    except UNREADABLE:
        return False


def records(plain: io.BufferedReader) -> Iterator[bytes | None]:
    """Each record's content, or None for one that fails its checksum."""
    file = _uncompressed(plain)
    while head := file.read(_HEAD_BYTES):
        if len(head) == _HEAD_BYTES and not _is_head(head):
            raise ValueError("a length fails its checksum; the rest cannot be read")
        if (size := int.from_bytes(head[:8], "little")) > limits.IMAGE_FILE_BYTES:
            raise ValueError(f"a record is past the limit of {limits.IMAGE_FILE_BYTES:,} bytes")
        example, crc = file.read(size), file.read(_CRC_BYTES)
        if len(crc) < _CRC_BYTES:
            raise ValueError("the file is cut short")
        yield example if record_crc(example) == crc else None


def _is_head(head: bytes) -> bool:
    return record_crc(head[:8]) == head[8:]


def _uncompressed(plain: io.BufferedReader) -> io.BufferedIOBase:
    head = plain.peek(_HEAD_BYTES)[:_HEAD_BYTES]
    if _is_head(head):  # A length can begin like either kind of compression.
        return plain
    if head.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=plain)
    if head.startswith(b"\x78") and int.from_bytes(head[:2]) % 31 == 0:
        return io.BufferedReader(_ZlibStream(plain))
    return plain


class _ZlibStream(io.RawIOBase):
    """TensorFlow's ZLIB compression, for which the standard library has no file."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file, self._inflater = file, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        inflater = self._inflater
        while not inflater.eof:
            packed = inflater.unconsumed_tail or self._file.read(1 << 16)
            if piece := inflater.decompress(packed, len(buffer)):
                buffer[: len(piece)] = piece
                return len(piece)
            if not packed:
                raise EOFError("the file is cut short")
        if inflater.unused_data or self._file.peek(1):
            raise ValueError("other data follows the compressed records")
        return 0


def features(example: bytes) -> dict[str, list[Any]]:
    """Numbers, or where in the Example each byte string lies. Raises ValueError if it is none."""
    found: dict[str, list[Any]] = {}
    try:
        for number, mapping in _fields(example, 0, len(example)):
            for _, entry in _fields(example, *mapping) if number == 1 else ():
                pair = dict(_fields(example, *entry))
                values = found[example[slice(*pair[1])].decode()] = []
                for kind, items in _fields(example, *pair.get(2, (0, 0))):
                    for _, span in _fields(example, *items):
                        values += _values(example, kind, *span)
    except (IndexError, KeyError, ValueError):
        raise ValueError("a record is not a tf.train.Example") from None
    return found


def _values(message: bytes, kind: int, position: int, end: int) -> Iterator[Any]:
    if kind == _BYTES:
        yield Span(position, end)
    elif kind == _FLOATS:
        yield from np.frombuffer(message[position:end], "<f4")
    while kind == _INTEGERS and position < end:
        number, position = _varint(message, position)
        yield number - 2**64 if number >= 2**63 else number


def _fields(message: bytes, position: int, end: int) -> list[tuple[int, tuple[int, int]]]:
    """The number of each field of a protobuf message, and where its value lies."""
    found = []
    while position < end:
        tag, start = message[position], position + 1
        if tag & 7 == 2:  # bytes, after their length
            size, start = _varint(message, start)
            position = start + size
        elif tag & 7 == 0:  # an integer
            position = _varint(message, start)[1]
        elif tag & 7 == 5:  # a float
            position = start + 4
        if not start <= position <= end:
            raise ValueError
        found.append((tag >> 3, (start, position)))
    return found


def _varint(message: bytes, position: int) -> tuple[int, int]:
    """The number, and the position after it."""
    number = shift = 0
    while (digit := message[position]) > 0x7F and shift < 63:
        number, shift, position = number | (digit & 0x7F) << shift, shift + 7, position + 1
    return number | digit << shift, position + 1
