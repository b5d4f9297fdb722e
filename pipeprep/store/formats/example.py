"""TensorFlow's record framing and Example message, without TensorFlow or protobuf."""

import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from pipeprep.model.arrays import Array, is_text, text_array, utf8
from pipeprep.model.labels import Labels
from pipeprep.system.accelerated import crc32c

_FIRST, _SECOND, _THIRD = 0x0A, 0x12, 0x1A  # the tags of length-prefixed fields 1, 2 and 3
_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = _FIRST, _SECOND, _THIRD
IMAGE = "image"


def masked_crc(*pieces: bytes) -> bytes:
    crc = 0
    for piece in pieces:
        crc = crc32c(crc, piece)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def features_of(labels: Labels) -> dict[str, Array]:
    """Every feature but the image, by name."""
    targets = {} if labels.targets is None else {"target": labels.targets}
    fields = labels.beside({"image_name": labels.ids} | targets, reserved=[IMAGE, "target"])
    return {name: _unrounded(values) for name, values in fields.items()}


def _unrounded(values: Array) -> Array:
    """Integers with blanks are floats here, and float32 would merge large ones, such as ids."""
    if values.dtype != np.float64:
        return values
    present = values[~np.isnan(values)]
    if not (2**24 < np.abs(present).max(initial=0) <= 2**53 and (present % 1 == 0).all()):
        return values
    return text_array([f"{value:.0f}".replace("nan", "") for value in values.tolist()])


def frame_records(
    features: dict[str, Array], rows: Array, payloads: Sequence[bytes]
) -> list[tuple[bytes, bytes]]:
    """The bytes before and after each payload that make it a record. The image goes last."""
    columns = [_entries(utf8(name), values[rows]) for name, values in features.items()]
    frames = []
    for payload, *entries in zip(payloads, *columns, strict=True):
        size = len(payload)
        content = b"".join(entries) + _entry_opening(b"image", _BYTES_LIST, size)
        opening = _opening(_FIRST, len(content) + size) + content
        length = struct.pack("<Q", len(opening) + size)
        frames.append((length + masked_crc(length) + opening, masked_crc(opening, payload)))
    return frames


def _entries(name: bytes, values: Array) -> list[bytes]:
    if is_text(values):
        kind, contents = _BYTES_LIST, values.tolist()
    elif values.dtype.kind == "i":
        kind, contents = _INT64_LIST, map(_varint, values.tolist())
    else:
        with np.errstate(over="ignore"):
            kind, contents = _FLOAT_LIST, map(bytes, values.astype("<f4").reshape(len(values), -1))
    return [_entry_opening(name, kind, len(content)) + content for content in contents]


@lru_cache(maxsize=4096)
def _entry_opening(name: bytes, kind: int, size: int) -> bytes:
    """A map entry of Features, up to the `size` bytes of its one value."""
    opening = _opening(_FIRST, size)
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


def byte_features(example: bytes) -> Iterator[tuple[bytes, bytes]]:
    """(name, value) for each byte string in an Example. Raises ValueError if it is none."""
    for features in _fields(example, _FIRST):
        for entry in _fields(features, _FIRST):
            name = b"".join(_fields(entry, _FIRST))
            for feature in _fields(entry, _SECOND):
                for values in _fields(feature, _BYTES_LIST):
                    for value in _fields(values, _FIRST):
                        yield name, value


def _fields(message: bytes, wanted: int) -> Iterator[bytes]:
    position = 0
    while position < len(message):
        tag, size, shift = message[position], 0, 0
        for position in range(position + 1, min(position + 11, len(message))):  # noqa: B020
            size |= (message[position] & 0x7F) << shift
            shift += 7
            if message[position] < 0x80:
                break
        position += 1 + size
        if tag not in (_FIRST, _SECOND, _THIRD) or not shift or position > len(message):
            raise ValueError("not an Example")
        if tag == wanted:
            yield message[position - size : position]
