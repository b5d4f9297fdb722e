"""TensorFlow's record framing and Example message, without TensorFlow or protobuf."""

import struct
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain

import numpy as np

from pipeprep.model.arrays import Array, is_text, text_array, utf8
from pipeprep.model.multi_hot import MultiHot
from pipeprep.model.schema import IMAGE
from pipeprep.store.contents import Contents
from pipeprep.system.accelerated import crc32c

_FIRST, _SECOND, _THIRD = 0x0A, 0x12, 0x1A  # the tags of length-prefixed fields 1, 2 and 3
_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = _FIRST, _SECOND, _THIRD
TARGET_INDICES = "target_indices"


def record_crc(*pieces: bytes) -> bytes:
    crc = 0
    for piece in pieces:
        crc = crc32c(crc, piece)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def image_feature(contents: Contents) -> str:
    """Where rows have objects to detect, it is the one that the Object Detection API decodes."""
    objects = {field.name for field in contents.schema if field.holds_items}
    return "image/encoded" if objects - {contents.steps[0].crop} else IMAGE


def features_of(contents: Contents) -> dict[str, Array | MultiHot]:
    """The features that come from the labels, by name."""
    labels, schema = contents.labels, contents.schema
    own = {"image_name": labels.ids}
    if isinstance(labels.targets, np.ndarray):
        own["target"] = labels.targets
    reserved = ["target", image_feature(contents), *(field.name for field in schema)]
    reserved += [f"{field.name}/shape" for field in schema if field.size is None]
    indices = {TARGET_INDICES: labels.targets} if isinstance(labels.targets, MultiHot) else {}
    columns = labels.beside(own, [*reserved, *indices])
    return {name: _unrounded(values) for name, values in columns.items()} | indices


def _unrounded(values: Array) -> Array:
    """Integers with blanks are floats here, and float32 would merge large ones, such as ids."""
    if values.dtype != np.float64:
        return values
    present = values[~np.isnan(values)]
    if not (2**24 < np.abs(present).max(initial=0) <= 2**53 and (present % 1 == 0).all()):
        return values
    return text_array([f"{value:.0f}".replace("nan", "") for value in values.tolist()])


def feature_entries(name: str, values: Array | MultiHot) -> list[bytes]:
    """For each row, its entry in an Example's map of features."""
    contents: Iterable[bytes]
    if isinstance(values, MultiHot):
        lists = np.split(values.indices, values.starts[1:-1])
        kind, contents = _INT64_LIST, (b"".join(map(_varint, one.tolist())) for one in lists)
    elif is_text(values):
        kind, contents = _BYTES_LIST, values.tolist()
    elif values.dtype.kind == "i" and values.ndim == 2:
        kind, contents = _INT64_LIST, (b"".join(map(_varint, one)) for one in values.tolist())
    elif values.dtype.kind == "i":
        kind, contents = _INT64_LIST, map(_varint, values.tolist())
    else:
        with np.errstate(over="ignore"):
            kind, contents = _FLOAT_LIST, map(bytes, values.astype("<f4").reshape(len(values), -1))
    return [_entry_opening(name, kind, len(content)) + content for content in contents]


def list_entry(name: str, values: Array) -> bytes:
    """One row's entry with any number of values."""
    if is_text(values):
        kind, items = _BYTES_LIST, values.tolist()
    elif values.dtype.kind == "i":
        kind, items = _INT64_LIST, [b"".join(map(_varint, values.tolist()))]
    else:
        kind, items = _FLOAT_LIST, [values.astype("<f4").tobytes()]
    listed = b"".join(_wrapped(_FIRST, item) for item in items)
    feature = _wrapped(_SECOND, _wrapped(kind, listed if len(values) else b""))
    return _wrapped(_FIRST, _wrapped(_FIRST, utf8(name)) + feature)


def _wrapped(tag: int, content: bytes) -> bytes:
    return _opening(tag, len(content)) + content


def frame_record(
    entries: Sequence[bytes], names: Sequence[str], payloads: Sequence[bytes]
) -> list[tuple[bytes, bytes]]:
    """The bytes before and after each payload that make them, and the entries, one record."""
    leads = [
        _entry_opening(name, _BYTES_LIST, len(payload))
        for name, payload in zip(names, payloads, strict=True)
    ]
    features = b"".join(entries)
    size = len(features) + sum(map(len, leads)) + sum(map(len, payloads))
    opening = _opening(_FIRST, size)
    leads[0] = opening + features + leads[0]
    crc = record_crc(*chain.from_iterable(zip(leads, payloads, strict=True)))
    length = struct.pack("<Q", len(opening) + size)
    leads[0] = length + record_crc(length) + leads[0]
    return [*((lead, b"") for lead in leads[:-1]), (leads[-1], crc)]


@lru_cache(maxsize=4096)
def _entry_opening(feature: str, kind: int, size: int) -> bytes:
    """A map entry of Features, up to the `size` bytes of its one value."""
    name, opening = utf8(feature), _opening(_FIRST, size)
    opening = _opening(kind, len(opening) + size) + opening
    opening = _opening(_FIRST, len(name)) + name + _opening(_SECOND, len(opening) + size) + opening
    return _opening(_FIRST, len(opening) + size) + opening


def _opening(tag: int, size: int) -> bytes:
    return bytes((tag,)) + _varint(size)


@lru_cache(maxsize=1 << 15)
def _varint(number: int) -> bytes:
    number &= 2**64 - 1
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes(digits) + bytes((number,))
