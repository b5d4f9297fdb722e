"""The chunks that a PNG file is made of."""

import struct

from pipeprep.imaging.decoders.picture import ENDS_EARLY
from pipeprep.model.errors import BadImage
from pipeprep.system.accelerated import zlib

SIGNATURE = b"\x89PNG\r\n\x1a\n"
Piece = bytes | memoryview
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_STORED_BLOCK_BYTES = 65535


def read_chunks(data: bytes) -> dict[bytes, list[memoryview]]:
    """Contents by chunk name. Damaged metadata is left out; damaged pixels are a fault."""
    view, start = memoryview(data), len(SIGNATURE)
    chunks: dict[bytes, list[memoryview]] = {}
    while b"IEND" not in chunks:
        length, name = struct.unpack_from(">I4s", view, start)
        end = start + 12 + length
        if not name.isalpha():
            raise BadImage("the PNG data is damaged (a chunk has no name)")
        if end > len(view):
            raise BadImage(ENDS_EARLY)
        if zlib.crc32(view[start + 4 : end - 4]) == int.from_bytes(view[end - 4 : end]):
            chunks.setdefault(name, []).append(view[start + 8 : end - 4])
        elif name in _PIXEL_CHUNKS:
            raise BadImage(f"the PNG data is damaged (wrong checksum in {name.decode()})")
        start = end
    if b"IHDR" not in chunks or b"IDAT" not in chunks:
        raise BadImage("the PNG data is damaged (it has no header or no pixels)")
    return chunks


def chunk(name: bytes, *content: Piece) -> list[Piece]:
    crc = zlib.crc32(name)
    for piece in content:
        crc = zlib.crc32(piece, crc)
    return [sum(map(len, content)).to_bytes(4) + name, *content, crc.to_bytes(4)]


def stored_deflate(data: bytes) -> list[Piece]:
    """A zlib stream that holds `data` uncompressed, without copying it."""
    pieces: list[Piece] = [b"\x78\x01"]
    for start in range(0, len(data), _STORED_BLOCK_BYTES):
        block = memoryview(data)[start : start + _STORED_BLOCK_BYTES]
        last = start + len(block) == len(data)
        pieces += [struct.pack("<BHH", last, len(block), len(block) ^ 0xFFFF), block]
    return [*pieces, zlib.adler32(data).to_bytes(4)]
