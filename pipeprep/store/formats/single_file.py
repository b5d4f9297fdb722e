"""What HDF5 and NPY share: a head, the images end to end, a tail, and a stamp to find them by.

While a store is built, each field is a part of its own. The commit copies the parts of the later
fields, the *streams*, into the tail of the first.
"""

import os
import re
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from xxhash import xxh3_64

from pipeprep.model import limits
from pipeprep.model.arrays import Array, checksum
from pipeprep.model.errors import Fault, StoreError
from pipeprep.model.sealed import unseal
from pipeprep.store.contents import Contents, Identity
from pipeprep.store.formats.contract import Describe, Layout, Stored
from pipeprep.store.formats.packed import Located, PackedFormat
from pipeprep.system import disk

COPY_BYTES = 1 << 22  # A stream is copied in pieces of this size, as a network disk waits for each.
STAMPS_START = 128
_STAMP_BYTES = 144
STAMPS_END = STAMPS_START + 2 * _STAMP_BYTES
_IDENTITY_BYTES = 33  # They follow the stamps.
_STAMP = re.compile(rb"(pipeprep(?: [0-9a-f]{16}){7}) ([0-9a-f]{15}) ")


class Stamp(NamedTuple):
    """Written twice, so that a store with one damaged is still known for ours and repaired."""

    size: int
    payload_start: int
    payload_end: int
    manifest_start: int
    manifest_end: int
    array_base: int
    frame: int  # the checksum of every byte outside the payloads and the stamps

    def to_bytes(self) -> bytes:
        fields = b"pipeprep" + b"".join(b" %016x" % value for value in self)
        return b"%s %s " % (fields, checksum(fields)[:15].encode())


class Tail(NamedTuple):
    head: bytes
    manifest_start: int
    manifest_end: int
    array_base: int


class _PartPerField(Layout):
    def __init__(self, head_bytes: int, fields: int) -> None:
        self.head_bytes, self.key, self._fields = head_bytes, str(head_bytes), fields

    def parts(self, rows: Array, written: int) -> Array:
        return np.broadcast_to(np.arange(self._fields), (len(rows), self._fields))


class SingleFile(PackedFormat):
    signature = "", STAMPS_END

    @abstractmethod
    def head_size(self, plan: Contents) -> int:
        """The bytes before the first image. Those from 128 to 449 are left to this class."""

    @abstractmethod
    def write_tail(self, file: IO[bytes], contents: Contents, streams: Sequence[Path]) -> Tail:
        """Append what follows the images, and return what goes before them."""

    def layout(self, plan: Contents, describe: Describe) -> Layout:
        return _PartPerField(self.head_size(plan), len(plan.schema))

    def commit(self, parts: Path, path: Path, contents: Contents) -> None:
        staged, *streams = (parts / str(number) for number in range(len(contents.schema)))
        with staged.open("r+b") as file:
            payload_end = file.seek(0, os.SEEK_END)
            head, *places = self.write_tail(file, contents, streams)
            stamp = Stamp._make((file.seek(0, os.SEEK_END), len(head), payload_end, *places, 0))
            file.seek(0)
            file.write(head)
            file.seek(STAMPS_END)
            file.write(contents.identity().to_bytes())
            stamp = stamp._replace(frame=_frame_checksum(file, stamp, path))
            file.seek(STAMPS_START)
            file.write(2 * stamp.to_bytes())
        disk.publish(staged, path)

    def identity(self, path: Path) -> Identity | None:
        with path.open("rb") as file:
            file.seek(STAMPS_END)
            return Identity.parse(file.read(_IDENTITY_BYTES))

    def owns(self, path: Path) -> bool:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return _read_stamp(file) is not None

    def locate(self, path: Path) -> Located:
        if not path.is_file():
            raise StoreError(f"{path} is not a pipeprep store")
        with path.open("rb") as file:
            stamp = _read_stamp(file)
            size = file.seek(0, os.SEEK_END)
            if stamp is None:
                cut = "it is cut short, or " if size < STAMPS_END else ""
                raise StoreError(f"{path} has no pipeprep manifest: {cut}another program wrote it")
            if size < stamp.size:
                raise StoreError(f"{path} is cut short: {size:,} of {stamp.size:,} bytes")
            manifest = _read_manifest(file, stamp, path)
        return Located(manifest, path, stamp.array_base, [(path, stamp.size)])

    def structure_faults(self, stored: Stored) -> list[Fault]:
        # The frame includes the arrays, so checking it could only repeat what is known.
        return stored.opening_faults or self._frame_faults(stored.path)

    def was_extended(self, path: Path) -> bool:
        """Longer, and with a header that says so: the work of h5py rather than of a bad disk."""
        with path.open("rb") as file:
            stamp = _read_stamp(file)
            if stamp is None or file.seek(0, os.SEEK_END) <= stamp.size:
                return False
        try:
            return bool(self._frame_faults(path))
        except StoreError:  # The manifest is damaged too, so take the safer reading.
            return True

    def _frame_faults(self, path: Path) -> list[Fault]:
        with path.open("rb") as file:
            stamp = _read_stamp(file)
            file.seek(STAMPS_START)
            if stamp is None or file.read(2 * _STAMP_BYTES) != 2 * stamp.to_bytes():
                return [Fault("header", "is damaged")]
            if _frame_checksum(file, stamp, path) != stamp.frame:
                return [Fault(f"{self.name} header, structure or table", "is damaged")]
        return []


def _read_manifest(file: IO[bytes], stamp: Stamp, path: Path) -> dict[str, Any]:
    length = stamp.manifest_end - stamp.manifest_start
    if not 0 < length <= limits.MANIFEST_BYTES or max(stamp[:-1]) > stamp.size:
        raise StoreError(f"{path}: the manifest is not valid")
    file.seek(stamp.manifest_start)
    return unseal(file.read(length), str(path))


def _read_stamp(file: IO[bytes]) -> Stamp | None:
    for found in _STAMP.finditer(file.read(STAMPS_END)):
        stamp = Stamp._make(int(field, 16) for field in found[1].split()[1:])
        if stamp.to_bytes() == found[0]:
            return stamp
    return None


def _frame_checksum(file: IO[bytes], stamp: Stamp, path: Path) -> int:
    edges = [0, STAMPS_START, STAMPS_END, stamp.payload_start, stamp.payload_end]
    for start, length in sorted(_read_manifest(file, stamp, path).get("streams", [])):
        edges += [stamp.array_base + start, stamp.array_base + start + length]
    digest = xxh3_64()
    for start, end in zip(edges[::2], [*edges[1::2], stamp.size], strict=True):
        file.seek(start)
        for position in range(start, end, 1 << 20):
            digest.update(file.read(min(1 << 20, end - position)))
    return digest.intdigest()
