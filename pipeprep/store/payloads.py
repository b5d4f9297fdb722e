"""Reading rows back from their files to check or copy them, in bounded memory."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from pipeprep.model.arrays import Array

# Small enough to be hashed while still in the processor's cache.
_SPAN_BYTES = 1 << 19


def frame_checksum(before: bytes, after: bytes) -> int:
    return xxh3_64_intdigest(before + after)


def damaged_rows(
    parts: Sequence[Path], rows: Array, advance: Callable[[int], object] | None = None
) -> Array:
    """A mask of the rows whose bytes are missing or differ from their checksums."""
    damaged = np.ones(len(rows), bool)
    order = np.lexsort((rows["offset"], rows["part"]))
    for members in np.split(order, np.flatnonzero(np.diff(rows["part"][order])) + 1):
        path = parts[int(rows["part"][members[0]])] if len(members) else None
        if path and path.is_file():
            ends = rows["offset"][members] + rows["length"][members] + rows["trail"][members]
            present = members[ends <= path.stat().st_size]
            damaged[present] = _damaged_in_file(path, rows, present, advance)
    return damaged


def _damaged_in_file(
    path: Path, rows: Array, members: Array, advance: Callable[[int], object] | None
) -> Array:
    offsets, lengths, leads, trails = (
        rows[name][members].astype(np.int64) for name in ("offset", "length", "lead", "trail")
    )
    starts, ends = offsets - leads, offsets + lengths + trails
    payload_sums, frame_sums = np.zeros((2, len(members)), np.uint64)
    edges = [0, *(np.flatnonzero(np.diff(starts // _SPAN_BYTES)) + 1).tolist(), len(members)]
    framed = bool(leads.any())
    buffer = memoryview(bytearray(_SPAN_BYTES + int((ends - starts).max(initial=0))))
    with path.open("rb", buffering=0) as file:
        for first, last in pairwise(edges if len(members) else ()):
            span = slice(first, last)
            base = file.seek(int(starts[first]))
            view = buffer[: int(ends[span].max()) - base]
            view = view[: file.readinto(view)]
            begins = (offsets[span] - base).tolist()
            stops = (offsets[span] + lengths[span] - base).tolist()
            payload_sums[span] = [
                xxh3_64_intdigest(view[a:b]) for a, b in zip(begins, stops, strict=True)
            ]
            if framed:
                around = zip(
                    begins, stops, leads[span].tolist(), trails[span].tolist(), strict=True
                )
                frame_sums[span] = [
                    frame_checksum(view[a - lead : a].tobytes(), view[b : b + trail].tobytes())
                    for a, b, lead, trail in around
                ]
            if advance:
                advance(last - first)
    wrong: Array = (payload_sums != rows["checksum"][members]) | (
        frame_sums != rows["frame"][members]
    )
    return wrong


def read_payload(path: Path, row: np.void) -> bytes | None:
    """The row's payload, or None if it differs from its checksum."""
    with path.open("rb", buffering=0) as file:
        file.seek(int(row["offset"]))
        payload = file.read(int(row["length"]))
    return payload if xxh3_64_intdigest(payload) == row["checksum"] else None
