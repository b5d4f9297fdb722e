"""The marker segments before a JPEG's first scan.

Pillow reads the same in about 40 microseconds, all of them holding the GIL; this takes a fifth.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from pipeprep.imaging.decoders.picture import ENDS_EARLY
from pipeprep.model.errors import BadImage

APP0, APP1, APP2, ADOBE, QUANTISATION, SCAN = 0xE0, 0xE1, 0xE2, 0xEE, 0xDB, 0xDA
END = b"\xff\xd9"
SEQUENTIAL, PROGRESSIVE = (0xC0, 0xC1), (0xC2, 0xCA)
HUFFMAN = (0xC0, 0xC1, 0xC2)
LINE_COUNT = b"\xff\xdc\0\4"
UNREADABLE = {
    **dict.fromkeys((0xC5, 0xC6, 0xC7, 0xCD, 0xCE, 0xCF), "hierarchical"),
    0xCB: "lossless and arithmetic",
    0xF7: "JPEG-LS",
}
_FRAMES = frozenset([*range(0xC0, 0xD0), *UNREADABLE]) - {0xC4, 0xC8, 0xCC}
_MARKERS = frozenset([*range(0xFFC0, 0xFFD0), *range(0xFFDA, 0xFFFF)])
_ANY_MARKER = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
_unpack_marker = struct.Struct(">HH").unpack_from
_PLAIN_JFIF = b"\xff\xe0\0\x10JFIF\0\1\1\0\0\1\0\1\0\0"
_MOST_SEGMENTS = 10_000


class JpegHeader(NamedTuple):
    segments: list[tuple[int, int, int]]  # marker, and where its content starts and ends
    frame: int
    bits: int
    height: int
    width: int
    components: int
    sampling: bytes  # a byte for each component
    exif: bytes
    profile: bytes


def read_header(data: bytes) -> JpegHeader:
    segments: list[tuple[int, int, int]] = []
    frame, exif, profile, end, size = None, b"", [], 2, len(data)
    for _ in range(_MOST_SEGMENTS):
        if end + 4 > size:
            break
        marker, length = _unpack_marker(data, end)
        if marker not in _MARKERS:  # Some cameras leave padding between segments.
            found = _ANY_MARKER.search(data, end)
            end = found.start() if found else size
            continue
        marker, start, end = marker & 0xFF, end + 4, end + 2 + length
        segments.append((marker, start, end))
        if end > size:
            break
        if marker == SCAN and frame:
            joined = b"".join(piece[2:] for piece in sorted(profile)) if profile else b""
            return JpegHeader._make((segments, *frame, exif, joined))
        if marker in _FRAMES and length >= 8:
            frame = (marker, *struct.unpack_from(">BHHB", data, start), data[start + 7 : end : 3])
        elif marker == APP1 and not exif and data.startswith(b"Exif\0", start):
            exif = data[start + 6 : end]
        elif marker == APP2 and data.startswith(b"ICC_PROFILE\0", start):
            profile.append(data[start + 12 : end])
    raise BadImage("the JPEG header is damaged" if data.endswith(END) else ENDS_EARLY)


def _coding_segments(data: bytes, header: JpegHeader) -> Iterator[tuple[int, bytes]]:
    """(marker, whole segment) of each that decides the pixels. Of APP0, that is JFIF alone."""
    for marker, start, end in header.segments:
        if marker < APP0 or marker == ADOBE or (marker == APP0 and data.startswith(b"JFIF", start)):
            yield marker, data[start - 4 : end]


def tidied(data: bytes, header: JpegHeader) -> tuple[bytes, bytes]:
    """(a header without the quirks that libjpeg warns of and then ignores, the scans after it)."""
    pieces = [data[:2]]
    for marker, segment in _coding_segments(data, header):
        if marker == SCAN and header.frame in SEQUENTIAL:
            # Some phones zero these three fields, which only a progressive scan uses.
            segment = segment[:-3] + b"\0\x3f\0"
        pieces.append(_PLAIN_JFIF if marker == APP0 else segment)
    return b"".join(pieces), data[header.segments[-1][2] :]


def without_metadata(data: bytes, header: JpegHeader) -> bytes:
    """The same coded pixels, less EXIF, comments, thumbnails and whatever follows the image."""
    pieces, scans = [data[:2]], header.segments[-1][2]
    for marker, segment in _coding_segments(data, header):
        has_thumbnail = marker == APP0 and len(segment) > len(_PLAIN_JFIF)
        pieces.append(_PLAIN_JFIF if has_thumbnail else segment)
    return b"".join([*pieces, data[scans : data.index(END, scans) + len(END)]])


def coarseness(data: bytes, header: JpegHeader) -> int:
    """The sum of the first quantisation table: the lower the quality, the larger."""
    for marker, start, _ in header.segments:
        if marker == QUANTISATION:
            return sum(data[start + 1 : start + 65])
    return 0
