"""Reading payloads back from their files to check or copy them, in bounded memory."""

import os
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from pipeprep.imaging.codecs import decode_mask_into
from pipeprep.model.arrays import Array, split_by
from pipeprep.model.schema import Field, row_shapes
from pipeprep.system.progress import Advance

# Small enough to be hashed while still in the processor's cache.
_SPAN_BYTES = 1 << 19
_RUN_BYTES = 1 << 22


def frame_checksum(before: bytes, after: bytes) -> int:
    return xxh3_64_intdigest(before + after)


def damaged_payloads(
    part_path: Callable[[int], str | Path],
    index: Array,
    advance: Advance | None = None,
) -> Array:
    """A mask, of the shape of `index`, of the payloads that are missing or altered."""
    damaged = np.ones(index.shape, bool)
    for field, entries in enumerate(index.T):
        order = np.lexsort((entries["offset"], entries["part"]))
        for members in split_by(order, entries["part"][order]):
            path = part_path(int(entries["part"][members[0]]))
            if os.path.isfile(path):
                ends = sum(entries[name][members] for name in ("offset", "length", "trail"))
                present = members[ends <= os.path.getsize(path)]
                counter = advance if field == 0 else None
                damaged[present, field] = _damaged_in_file(path, entries, present, counter)
    return damaged


def _damaged_in_file(
    path: str | Path, rows: Array, members: Array, advance: Advance | None
) -> Array:
    """`members` are in the order of the file, and are read a span of neighbours at a time."""
    offsets, lengths, leads, trails = (
        rows[name][members].astype(np.int64) for name in ("offset", "length", "lead", "trail")
    )
    starts, ends = offsets - leads, offsets + lengths + trails
    payload_sums, frame_sums = np.zeros((2, len(members)), np.uint64)
    edges = [0, *(np.flatnonzero(np.diff(starts // _SPAN_BYTES)) + 1).tolist(), len(members)]
    framed = bool(leads.any())
    buffer = memoryview(bytearray(_SPAN_BYTES + int((ends - starts).max(initial=0))))
    with open(path, "rb", buffering=0) as file:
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


def members_by_part(parts: Array) -> list[tuple[int, Array]]:
    """Each number among `parts`, from the lowest, with its positions there in order."""
    order = np.argsort(parts, kind="stable")
    numbers, starts = np.unique(parts[order], return_index=True)
    return list(zip(numbers.tolist(), np.split(order, starts)[1:], strict=True))


def runs_of(lengths: Array) -> list[Array]:
    """The positions of these payloads, in runs that are small enough to hold in memory."""
    return split_by(np.arange(len(lengths)), np.cumsum(lengths) // _RUN_BYTES)


def read_payloads(part_path: Callable[[int], str | Path], entries: Array) -> list[bytes | None]:
    """The payload of each index entry, or None for one that differs from its checksum."""
    payloads: list[bytes | None] = [None] * len(entries)
    for part, members in members_by_part(entries["part"]):
        places = entries[["offset", "length", "checksum"]][members].tolist()
        with open(part_path(part), "rb", buffering=0) as file:
            for member, (offset, length, checksum) in zip(members.tolist(), places, strict=True):
                file.seek(offset)
                payload = file.read(length)
                if xxh3_64_intdigest(payload) == checksum:
                    payloads[member] = payload
    return payloads


def read_masks(
    part_path: Callable[[int], str | Path], field: Field, entries: Array
) -> Iterator[tuple[int, Array]]:
    """The place in `entries` and the values of each mask, passing over any that is damaged."""
    shapes = row_shapes(field, entries)
    for run in runs_of(entries["length"]):
        payloads = read_payloads(part_path, entries[run])
        for place, payload in zip(run.tolist(), payloads, strict=True):
            if payload is not None:
                values = np.empty(shapes[place], field.dtype)
                decode_mask_into(values, payload, field.encoding)
                yield place, values
