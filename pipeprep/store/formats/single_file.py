"""What HDF5 and NPY share: a head, the payloads end to end, a tail, and a stamp to find them by."""

import os
import re
from abc import abstractmethod
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from xxhash import xxh3_64

from pipeprep.model import limits
from pipeprep.model.arrays import checksum
from pipeprep.model.errors import Fault, StoreError
from pipeprep.model.sealed import unseal
from pipeprep.store.contents import Contents
from pipeprep.store.formats.contract import Format, Located, Placement

STAMPS_START = 128
_STAMP_BYTES = 144
STAMPS_END = STAMPS_START + 2 * _STAMP_BYTES
_STAMP = re.compile(rb"(pipeprep(?: [0-9a-f]{16}){7}) ([0-9a-f]{15}) ")


class Stamp(NamedTuple):
    """Written twice, so that a store with one damaged is still known for ours and repaired."""

    size: int
    payload_start: int
    payload_end: int
    manifest_start: int
    manifest_end: int
    array_base: int
    frame: int  # the checksum of every byte outside the payload and the stamps

    def to_bytes(self) -> bytes:
        fields = b"pipeprep" + b"".join(b" %016x" % value for value in self)
        return b"%s %s " % (fields, checksum(fields)[:15].encode())


class Tail(NamedTuple):
    head: bytes
    manifest_start: int
    manifest_end: int
    array_base: int


class SingleFile(Format):
    @abstractmethod
    def head_size(self, plan: Contents) -> int: ...

    @abstractmethod
    def write_tail(self, file: IO[bytes], contents: Contents) -> Tail:
        """Append what follows the payload, and return what goes before it."""

    def placement(self, plan: Contents, row_bytes: int) -> Placement:
        return Placement(np.zeros(len(plan.rows), np.int64), self.head_size(plan))

    def finish(self, folder: Path, path: Path, contents: Contents) -> Path:
        staged = folder / "0"
        with staged.open("r+b") as file:
            payload_end = file.seek(0, os.SEEK_END)
            head, *places = self.write_tail(file, contents)
            stamp = Stamp._make((file.tell(), len(head), payload_end, *places, 0))
            file.seek(0)
            file.write(head)
            stamp = stamp._replace(frame=_frame_checksum(file, stamp))
            file.seek(STAMPS_START)
            file.write(2 * stamp.to_bytes())
        return staged

    def owns(self, path: Path) -> bool:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return _read_stamp(file) is not None

    def locate(self, path: Path) -> Located:
        with path.open("rb") as file:
            stamp = _read_stamp(file)
            size = file.seek(0, os.SEEK_END)
            if stamp is None:
                cut = "it is cut short, or " if size < STAMPS_END else ""
                raise StoreError(f"{path} has no pipeprep manifest: {cut}another program wrote it")
            if size < stamp.size:
                raise StoreError(f"{path} is cut short: {size:,} of {stamp.size:,} bytes")
            length = stamp.manifest_end - stamp.manifest_start
            if not 0 < length <= limits.MANIFEST_BYTES or max(stamp[:-1]) > stamp.size:
                raise StoreError(f"{path}: the manifest is not valid")
            file.seek(stamp.manifest_start)
            manifest = unseal(file.read(length), str(path))
        return Located(manifest, path, stamp.array_base, [(path, stamp.size)])

    def check(self, path: Path, located: Located) -> list[Fault]:
        with path.open("rb") as file:
            stamp = _read_stamp(file)
            file.seek(STAMPS_START)
            if stamp is None or file.read(2 * _STAMP_BYTES) != 2 * stamp.to_bytes():
                return [Fault("header", "is damaged")]
            if _frame_checksum(file, stamp) != stamp.frame:
                return [Fault(f"{self.name} header, structure or table", "is damaged")]
        return []


def _read_stamp(file: IO[bytes]) -> Stamp | None:
    for found in _STAMP.finditer(file.read(STAMPS_END)):
        stamp = Stamp._make(int(field, 16) for field in found[1].split()[1:])
        if stamp.to_bytes() == found[0]:
            return stamp
    return None


def _frame_checksum(file: IO[bytes], stamp: Stamp) -> int:
    digest = xxh3_64()
    spans = (0, STAMPS_START), (STAMPS_END, stamp.payload_start), (stamp.payload_end, stamp.size)
    for start, end in spans:
        file.seek(start)
        for position in range(start, end, 1 << 20):
            digest.update(file.read(min(1 << 20, end - position)))
    return digest.intdigest()
