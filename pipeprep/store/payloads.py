"""Reading payloads back from their files to check or copy them, in bounded memory."""

import os
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from pipeprep.imaging.codecs import decode_into, decode_unfiltered_into
from pipeprep.model.arrays import Array, split_by
from pipeprep.model.errors import StoreError
from pipeprep.model.geometry import Size
from pipeprep.model.schema import IMAGE, Field
from pipeprep.system.memory import reuse_large_blocks
from pipeprep.system.open_files import OpenFiles, PathOf
from pipeprep.system.progress import Advance
from pipeprep.system.read_ahead import read_ahead

# Small enough to be hashed while still in the processor's cache.
_SPAN_BYTES = 1 << 19
_RUN_BYTES = 1 << 22
_MOST_KEPT_OPEN = 8


class _Span(NamedTuple):
    """Payloads that follow each other in one file, and are read in one request."""

    places: slice  # among the index entries
    part: int
    start: int
    length: int


def frame_checksum(before: bytes, after: bytes) -> int:
    return xxh3_64_intdigest(before + after)


def _read_spans(part_path: PathOf, entries: Array) -> Generator[tuple[_Span, bytes], None, None]:
    """The bytes of these index entries with their frames, in their order."""
    if not len(entries):
        return
    parts, offsets = entries["part"], entries["offset"].astype(np.int64)
    starts = offsets - entries["lead"].astype(np.int64)
    ends = offsets + (entries["length"] + entries["trail"]).astype(np.int64)
    is_apart = (np.diff(parts) != 0) | (np.diff(starts // _SPAN_BYTES) != 0) | (np.diff(starts) < 0)
    firsts = np.append(0, np.flatnonzero(is_apart) + 1)
    places = (slice(*pair) for pair in pairwise([*firsts.tolist(), len(entries)]))
    lengths = np.maximum.reduceat(ends, firsts) - starts[firsts]
    spans = map(_Span, places, parts[firsts].tolist(), starts[firsts].tolist(), lengths.tolist())
    numbers, requests = np.unique(parts[firsts], return_counts=True)
    files = OpenFiles(part_path)
    reuse_large_blocks()  # for the bytes of each span

    def read(span: _Span) -> tuple[_Span, bytes]:
        return span, files.read(span.part, span.start, span.length)

    try:
        for busiest in numbers[np.argsort(requests)[-_MOST_KEPT_OPEN:]].tolist():
            files.keep_open(busiest)
        yield from read_ahead(read, spans, lambda span: span.length)
    except OSError as error:
        raise StoreError(f"cannot read {error.filename}: {error.strerror}") from None
    finally:
        files.close()


def damaged_payloads(part_path: PathOf, index: Array, advance: Advance | None = None) -> Array:
    """Whether each payload is missing or altered, in the shape of `index`."""
    # In the order of the files, so that each is read once for all the fields.
    order = np.lexsort((index["offset"].ravel(), index["part"].ravel()))
    entries = index.ravel()[order]
    numbers, of_entry = np.unique(entries["part"], return_inverse=True)
    sizes = np.fromiter(read_ahead(_size_of, map(part_path, numbers.tolist())), np.uint64)
    is_present = entries["offset"] + entries["length"] + entries["trail"] <= sizes[of_entry]
    order, entries = order[is_present], entries[is_present]
    offsets, lengths, leads, trails = (
        entries[name].astype(np.int64) for name in ("offset", "length", "lead", "trail")
    )
    payload_sums, frame_sums = np.zeros((2, len(entries)), np.uint64)
    is_framed, is_image = bool(leads.any()), order % index.shape[1] == 0
    with closing(_read_spans(part_path, entries)) as spans:
        for (own, _, start, _), data in spans:
            view, begins = memoryview(data), offsets[own] - start
            places = list(zip(begins.tolist(), (begins + lengths[own]).tolist(), strict=True))
            payload_sums[own] = [xxh3_64_intdigest(view[a:b]) for a, b in places]
            if is_framed:
                around = zip(places, leads[own].tolist(), trails[own].tolist(), strict=True)
                frame_sums[own] = [
                    frame_checksum(data[a - lead : a], data[b : b + trail])
                    for (a, b), lead, trail in around
                ]
            if advance:
                advance(int(np.count_nonzero(is_image[own])))
    damaged = np.ones(index.size, bool)
    damaged[order] = (payload_sums != entries["checksum"]) | (frame_sums != entries["frame"])
    return damaged.reshape(index.shape)


def _size_of(path: str | os.PathLike[str]) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else 0


def members_by_part(parts: Array) -> list[tuple[int, Array]]:
    """Each number among `parts`, from the lowest, with its positions there in order."""
    order = np.argsort(parts, kind="stable")
    numbers, starts = np.unique(parts[order], return_index=True)
    return list(zip(numbers.tolist(), np.split(order, starts)[1:], strict=True))


def runs_of(lengths: Array, run_bytes: int | None = None) -> list[Array]:
    """The positions of these payloads, in runs that are small enough to hold in memory."""
    return split_by(np.arange(len(lengths)), np.cumsum(lengths) // (run_bytes or _RUN_BYTES))


def read_payloads(part_path: PathOf, entries: Array) -> Generator[bytes | None, None, None]:
    """The payload of each index entry in turn, or None for one that differs from its checksum."""
    places = entries[["offset", "length", "checksum"]]
    with closing(_read_spans(part_path, entries)) as spans:
        for span, data in spans:
            for offset, length, checksum in places[span.places].tolist():
                payload = data[offset - span.start : offset - span.start + length]
                yield payload if xxh3_64_intdigest(payload) == checksum else None


def read_rows(part_path: PathOf, index: Array) -> Generator[list[bytes] | None, None, None]:
    """The payloads of each row in turn, or None for a row with a damaged one."""
    with ExitStack() as stack:
        fields = [stack.enter_context(closing(read_payloads(part_path, own))) for own in index.T]
        for payloads in zip(*fields, strict=True):
            yield None if None in payloads else list(payloads)


def values_of(field: Field, payload: bytes, size: Size) -> Array:
    values = np.empty((*size, field.depth), field.dtype)
    decode = decode_into if field.kind == IMAGE else decode_unfiltered_into
    decode(values, payload, field.encoding)
    return values


def read_values(part_path: PathOf, field: Field, entries: Array) -> Iterator[tuple[int, Array]]:
    """The place in `entries` and the values of each payload, passing over any that is damaged."""
    sizes = entries[["height", "width"]].tolist()
    for place, payload in enumerate(read_payloads(part_path, entries)):
        if payload is not None:
            yield place, values_of(field, payload, sizes[place])
