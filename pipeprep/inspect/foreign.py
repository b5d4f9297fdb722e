"""Checking TFRecord files that another tool wrote."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeprep.imaging.registry import IMAGE_SUFFIXES, image_kind, open_picture
from pipeprep.model import limits
from pipeprep.model.errors import BadImage, Fault
from pipeprep.store.formats.tf_example import byte_features, record_crc
from pipeprep.system.progress import Advance

_COUNT_IN_NAME = re.compile(r"-([0-9]+)\.tfrec")
# a.tfrec, a.tfrecords.gz, a.record-00000-of-00002 and train-00000-of-00002, but no a.tfrec.idx
_RECORDS_NAME = re.compile(
    r"(?i)(.*\.(tfrec|record)[^.]*|[^.]*-\d+-of-\d+)(\.(gz|gzip|z|zz|zlib|\d+))?"
)
_HEAD_BYTES = 12  # a record's length, and the checksum of that
_UNREADABLE = (ValueError, EOFError, OSError, zlib.error)
_NAME_FEATURES = (b"image_name", b"id", b"image/filename")
_IMAGE_FEATURES = (b"image", b"image/encoded")


@dataclass
class ForeignCheck:
    records: int = 0
    images: int = 0
    uncounted_files: int = 0
    faults: list[Fault] = field(default_factory=list)


def record_files(path: Path) -> list[Path]:
    """The file, or those in the folder, that begin as TFRecords do or are named as if they did."""
    files = [path]
    if path.is_dir():
        files = sorted(one for one in path.glob("[!.]*") if one.suffix not in IMAGE_SUFFIXES)
    return [
        file
        for file in files
        if file.is_file() and (_RECORDS_NAME.fullmatch(file.name) or _begins_with_record(file))
    ]


def check_records(files: list[Path], advance: Advance) -> ForeignCheck:
    check = ForeignCheck()
    for file in files:
        count = 0
        try:
            for example in _records(file):
                count += 1
                _check_example(example, f"{file.name}, record {count}", check)
                advance(1)
        except _UNREADABLE as error:
            check.faults.append(Fault(f"{file.name}, record {count + 1}", str(error)))
        else:
            # In train-00003-of-00008.tfrecord and data-007.tfrec the number is a shard's.
            named = _COUNT_IN_NAME.search(file.name)
            if not named or "-of-" in file.name or not re.search(r"[0-9]-[1-9]", file.name):
                check.uncounted_files += 1
            elif int(named[1]) != count:
                check.faults.append(Fault(file.name, f"holds {count:,} records, not {named[1]}"))
            if not count and not named:
                check.faults.append(Fault(file.name, "is empty"))
        check.records += count
    return check


def _begins_with_record(path: Path) -> bool:
    try:
        with path.open("rb") as plain:
            return _is_head(_uncompressed(plain).read(_HEAD_BYTES))
    except _UNREADABLE:
        return False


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


def _records(path: Path) -> Iterator[bytes | None]:
    """Each record's content, or None for one that fails its checksum."""
    with path.open("rb") as plain:
        file = _uncompressed(plain)
        while head := file.read(_HEAD_BYTES):
            if len(head) == _HEAD_BYTES and not _is_head(head):
                raise ValueError("its length fails its checksum; the rest cannot be read")
            size = int.from_bytes(head[:8], "little")
            if len(head) < _HEAD_BYTES or (file is plain and size > path.stat().st_size):
                raise ValueError("the file is cut short")
            if size > limits.IMAGE_FILE_BYTES:
                raise ValueError(f"is past the limit of {limits.IMAGE_FILE_BYTES:,} bytes")
            example, crc = file.read(size), file.read(4)
            if len(crc) < 4:
                raise ValueError("the file is cut short")
            yield example if record_crc(example) == crc else None


def _check_example(example: bytes | None, where: str, check: ForeignCheck) -> None:
    if example is None:
        check.faults.append(Fault(where, "fails its checksum"))
        return
    try:
        features = list(byte_features(example))
    except ValueError:
        return  # A record may hold anything; the report says how many images were found.
    names = [value.decode(errors="replace") for key, value in features if key in _NAME_FEATURES]
    for key, value in features:
        # Raw pixels can begin like anything, so only a long signature makes an image.
        if image_kind(value) in ("JPEG", "PNG", "WebP", "GIF") or (
            key in _IMAGE_FEATURES and not value
        ):
            check.images += 1
            try:
                open_picture(value).prove_decodable()
            except BadImage as error:
                check.faults.append(Fault(f"{where} ({names[0]})" if names else where, str(error)))
