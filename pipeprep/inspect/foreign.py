"""Checking TFRecord files that another tool wrote."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pipeprep.containers.tfrecords import (
    RECORDS_NAME,
    UNREADABLE,
    Span,
    begins_with_record,
    features,
    records,
)
from pipeprep.imaging.registry import IMAGE_SUFFIXES, image_kind, open_picture
from pipeprep.model.errors import BadImage, Fault
from pipeprep.system.progress import Advance

_COUNT_IN_NAME = re.compile(r"-([0-9]+)\.tfrec")
_NAME_FEATURES = ("image_name", "id", "image/filename")
_IMAGE_FEATURES = ("image", "image/encoded")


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
        if file.is_file() and (RECORDS_NAME.fullmatch(file.name) or _begins_with_record(file))
    ]


def check_records(files: list[Path], advance: Advance) -> ForeignCheck:
    check = ForeignCheck()
    for file in files:
        count = 0
        try:
            with file.open("rb") as plain:
                for count, example in enumerate(records(plain), 1):
                    _check_example(example, f"{file.name}, record {count}", check)
                    advance(1)
        except UNREADABLE as error:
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
    with suppress(OSError), path.open("rb") as plain:
        return begins_with_record(plain)
    return False


def _check_example(example: bytes | None, where: str, check: ForeignCheck) -> None:
    if example is None:
        check.faults.append(Fault(where, "fails its checksum"))
        return
    try:
        found = features(example).items()
    except ValueError:
        return  # A record may hold anything; the report says how many images were found.
    spans = [(key, one) for key, values in found for one in values if isinstance(one, Span)]
    strings = [(key, example[span.start : span.end]) for key, span in spans]
    names = [value.decode(errors="replace") for key, value in strings if key in _NAME_FEATURES]
    for key, value in strings:
        # Raw pixels can begin like anything, so only a long signature makes an image.
        if image_kind(value) in ("JPEG", "PNG", "WebP", "GIF") or (
            key in _IMAGE_FEATURES and not value
        ):
            check.images += 1
            try:
                open_picture(value).prove_decodable()
            except BadImage as error:
                check.faults.append(Fault(f"{where} ({names[0]})" if names else where, str(error)))
