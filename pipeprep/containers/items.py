"""What a reader gives: the items of one column of one part, and the table beside them."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pipeprep.containers.part import Part
from pipeprep.model import limits
from pipeprep.model.errors import DataError
from pipeprep.model.wording import byte_size
from pipeprep.tables.readers.contract import check_size

# Items that only a library can reach, one after another. Called with a position, it yields a
# function for each item from there on, which gives what `as_file` takes, or None.
InTurn = Callable[[int], Iterator[Callable[[], Any]]]


class AtOffsets(NamedTuple):
    """Items that lie in a file as they are, so that any worker can read any of them."""

    part: Part
    header: bytes = b""  # what goes before the bytes of an array


class Item(NamedTuple):
    access: AtOffsets | InTurn
    position: int
    size: int  # an estimate will do for those read in turn


@dataclass(eq=False)
class Rows:
    """What is known of the rows, besides their images. Several columns of images may share it."""

    columns: dict[str, list[Any]] = field(default_factory=dict)
    keys: Sequence[str] = ()
    classes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of columns of numbers
    target: Collection[str] | None = None  # the only columns that may be the target unasked


class Items(NamedTuple):
    list_all: Callable[[], Sequence[Item | None]]  # called only for the columns that are needed
    rows: Rows
    paths: Sequence[str | None] = ()  # of the files that they once were
    needs_naming: bool = False  # whether they are the images only if --image says so


def as_text(value: bytes) -> str | None:
    """None for bytes that may be an image."""
    try:
        return None if b"\0" in value else value.decode("utf-8-sig")
    except UnicodeDecodeError:
        return None


def check_table_bytes(part: Part, count: int) -> None:
    if count > limits.TABLE_FILE_BYTES:
        raise DataError(
            f"the table in {part.label} is past the limit of {byte_size(limits.TABLE_FILE_BYTES)}"
        )


def columns_of(records: Sequence[Mapping[str, Any]], label: str) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for record in records for name in record)
    check_size(label, len(records), len(names))
    return {name: [record.get(name) for record in records] for name in names}


def class_names(features: Mapping[str, Any]) -> dict[str, list[str]]:
    """From Hugging Face's description of columns: those of a ClassLabel, or of a list of them."""
    classes = {}
    for name, feature in features.items():
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
            classes[name] = list(map(str, feature["names"]))
    return classes
