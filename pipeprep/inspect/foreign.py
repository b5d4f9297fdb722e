"""Checking TFRecord files that another tool wrote."""

import gzip
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pipeprep.imaging.registry import image_kind, open_picture
from pipeprep.model import limits
from pipeprep.model.errors import BadImage, Fault
from pipeprep.store.formats.example import byte_features, masked_crc

_COUNT_IN_NAME = re.compile(r"-([0-9]+)\.tfrec")
_NAME_FEATURES = (b"image_name", b"id", b"image/filename")
_IMAGE_FEATURES = (b"image", b"image/encoded")


@dataclass
class ForeignCheck:
    records: int = 0
    images: int = 0
    uncounted_files: int = 0
    faults: list[Fault] = field(default_factory=list)


def record_files(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(file for file in path.glob("[!.]*.tfrec*") if file.is_file())
    return [path] if ".tfrec" in path.name.lower() and path.is_file() else []


def check_records(files: list[Path], advance: Callable[[int], object]) -> ForeignCheck:
    check = ForeignCheck()
    for file in files:
        count = 0
        try:
            for example in _records(file):
                count += 1
                _check_example(example, f"{file.name}, record {count}", check)
                advance(1)
        except (ValueError, EOFError, OSError, zlib.error) as error:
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


def _records(path: Path) -> Iterator[bytes | None]:
    """Each record's content, or None for one that fails its checksum."""
    with path.open("rb") as plain:
        head = plain.peek(12)[:12]
        zipped = head.startswith(b"\x1f\x8b") and masked_crc(head[:8]) != head[8:]
        file = gzip.GzipFile(fileobj=plain) if zipped else plain
        while head := file.read(12):
            if len(head) == 12 and masked_crc(head[:8]) != head[8:]:
                raise ValueError("its length fails its checksum; the rest cannot be read")
            size = int.from_bytes(head[:8], "little")
            if len(head) < 12 or (not zipped and size > path.stat().st_size):
                raise ValueError("the file is cut short")
            if size > limits.IMAGE_FILE_BYTES:
                raise ValueError(f"is past the limit of {limits.IMAGE_FILE_BYTES:,} bytes")
            example, crc = file.read(size), file.read(4)
            if len(crc) < 4:
                raise ValueError("the file is cut short")
            yield example if masked_crc(example) == crc else None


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
