"""The boxes that HEIC and AVIF files are made of: as much as their libraries do not tell."""

import io
import struct
from collections.abc import Iterator

from pipeprep.imaging.decoders.picture import ENDS_EARLY
from pipeprep.model.errors import BadImage

# HEVC never has three zeros in a row. AV1 could have a few, by chance or in a flat area.
_ZEROED_BLOCKS = {b"hvc1": bytes(64), b"av01": bytes(1024)}


def check_whole(data: bytes) -> None:
    """The libraries make a picture of cut and zeroed data. What follows it does not matter."""
    seen = set()
    for name, _ in _boxes(memoryview(data)):
        seen.add(name)
        if b"mdat" in seen and seen & {b"meta", b"moov"}:
            break
    for kind, start, length in _extents(_meta_parts(data)):
        if start + length > len(data):
            raise BadImage(ENDS_EARLY)
        if kind in _ZEROED_BLOCKS and data.find(_ZEROED_BLOCKS[kind], start, start + length) >= 0:
            raise ValueError("part of it is zeros")


def primary_nclx(data: bytes) -> tuple[int, int] | None:
    """The primaries and transfer curve of the main image, and not of a thumbnail or gain map."""
    parts = _meta_parts(data)
    if b"pitm" not in parts or b"iprp" not in parts:
        return None
    primary, properties = int.from_bytes(parts[b"pitm"][4:]), dict(_boxes(parts[b"iprp"]))
    listed = list(_boxes(properties[b"ipco"]))
    for number in _associations(properties[b"ipma"]).get(primary, ()):
        name, body = listed[number - 1]
        if number and name == b"colr" and bytes(body[:4]) == b"nclx":
            primaries, transfer = struct.unpack_from(">HH", body, 4)
            return primaries, transfer
    return None


def _meta_parts(data: bytes) -> dict[bytes, memoryview]:
    meta = next((body for name, body in _boxes(memoryview(data)) if name == b"meta"), None)
    return dict(_boxes(meta[4:])) if meta else {}


def _extents(parts: dict[bytes, memoryview]) -> Iterator[tuple[bytes, int, int]]:
    """The item's type, the offset and the length of each piece of the file that an item has."""
    if b"iloc" not in parts or b"iinf" not in parts:
        return
    entries = _boxes(parts[b"iinf"][8 if parts[b"iinf"][0] else 6 :])
    kinds = dict(
        struct.unpack_from(">4xI2x4s" if entry[0] == 3 else ">4xH2x4s", entry)
        for _, entry in entries
    )
    table = io.BytesIO(parts[b"iloc"])

    def number(size: int) -> int:
        if len(field := table.read(size)) < size:
            raise EOFError
        return int.from_bytes(field)

    version = number(4) >> 24
    (offset_size, length_size), (base_size, index_size) = (divmod(number(1), 16) for _ in range(2))
    item_size = 4 if version == 2 else 2
    for _ in range(number(item_size) if length_size else 0):
        item, method = number(item_size), number(2 if version else 0)
        number(2)  # Which file it is in: always this one.
        base = number(base_size)
        for _ in range(number(2)):
            number(index_size if version else 0)
            start, length = base + number(offset_size), number(length_size)
            if method == 0:  # Other methods count from a box or from another item.
                yield kinds.get(item, b""), start, length


def _associations(ipma: memoryview) -> dict[int, list[int]]:
    """For each item, the numbers of its properties, counted from 1."""
    item_format = ">IB" if ipma[0] else ">HB"
    number_format, bits = ("H", 0x7FFF) if ipma[3] & 1 else ("B", 0x7F)
    found, position = {}, 8
    for _ in range(int.from_bytes(ipma[4:8])):
        item, count = struct.unpack_from(item_format, ipma, position)
        position += struct.calcsize(item_format)
        layout = f">{count}{number_format}"
        found[item] = [number & bits for number in struct.unpack_from(layout, ipma, position)]
        position += struct.calcsize(layout)
    return found


def _boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    while len(data) >= 8:
        (size, name), start = struct.unpack_from(">I4s", data), 8
        if size == 1:
            (size,), start = struct.unpack_from(">Q", data, 8), 16
        size = size or len(data)
        if size > len(data):
            raise BadImage(ENDS_EARLY)
        if size < start:
            raise ValueError("a box of no size")
        yield name, data[start:size]
        data = data[size:]
