"""The boxes that HEIC and AVIF files are made of: as much as their libraries do not tell."""

import struct
from collections.abc import Iterator

from pipeprep.imaging.decoders.picture import ENDS_EARLY
from pipeprep.model.errors import BadImage


def check_whole(data: bytes) -> None:
    """The libraries decode some cut files in part. What follows the pixels does not matter."""
    seen = set()
    for name, _ in _boxes(memoryview(data)):
        seen.add(name)
        if b"mdat" in seen and seen & {b"meta", b"moov"}:
            return


def primary_nclx(data: bytes) -> tuple[int, int] | None:
    """The primaries and transfer curve of the main image, and not of a thumbnail or gain map."""
    meta = next((body for name, body in _boxes(memoryview(data)) if name == b"meta"), None)
    parts = dict(_boxes(meta[4:])) if meta else {}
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


def _associations(ipma: memoryview) -> dict[int, list[int]]:
    """For each item, the numbers of its properties, counted from 1."""
    item_format = ">IB" if ipma[0] else ">HB"
    number_format, mask = ("H", 0x7FFF) if ipma[3] & 1 else ("B", 0x7F)
    found, position = {}, 8
    for _ in range(int.from_bytes(ipma[4:8])):
        item, count = struct.unpack_from(item_format, ipma, position)
        position += struct.calcsize(item_format)
        layout = f">{count}{number_format}"
        found[item] = [number & mask for number in struct.unpack_from(layout, ipma, position)]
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
