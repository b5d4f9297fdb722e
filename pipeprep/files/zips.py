"""A folder inside a zip file."""

import errno
import struct
import zipfile
from collections.abc import Iterator
from contextlib import suppress

from pipeprep.files.archives import BAD_DEFLATE, Archive, normal_name
from pipeprep.files.litter import is_document, is_litter
from pipeprep.files.tree import File
from pipeprep.model.errors import DataError, Fault
from pipeprep.system.accelerated import zlib

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800  # flags of a zip member


class Zip(Archive):
    def __init__(self, path: str, inner: str, label: str, text_encoding: str | None) -> None:
        super().__init__(path, inner, label)
        self._text_encoding = text_encoding

    def members(self) -> Iterator[File]:
        with zipfile.ZipFile(self.path) as archive:
            infos = archive.infolist()
        # zipfile reads a name without the UTF-8 flag as cp437, which keeps every byte.
        unflagged = [
            info.orig_filename
            for info in infos
            if not info.flag_bits & _UTF8_NAME and not info.orig_filename.isascii()
        ]
        decoded = self._decoded_names(unflagged)
        infos.reverse()
        while infos:  # Popping frees each ZipInfo, which counts at a million members.
            info = infos.pop()
            name = info.filename
            if decoded and not info.flag_bits & _UTF8_NAME:
                name = decoded.get(info.orig_filename, name)
            if name.endswith(("/", "\\")):
                continue
            method = None if info.flag_bits & _ENCRYPTED else info.compress_type
            yield File(
                name, info.file_size, (info.header_offset, info.compress_size, method, info.CRC)
            )

    def _decoded_names(self, names: list[str]) -> dict[str, str]:
        """macOS and Linux write UTF-8 without the flag, and Windows writes its code page.

        One encoding must fit them all, since a short name in a code page can pass for UTF-8.
        """
        for encoding in ("utf-8", self._text_encoding or "utf-8"):
            with suppress(UnicodeError):
                return {name: name.encode("cp437").decode(encoding) for name in names}
        if needed := [name for name in names if self._may_be_read(normal_name(name))]:
            raise DataError(
                f"the file names in {self.label} are not {self._text_encoding or 'Unicode'}",
                [Fault(repr(name.encode("cp437"))[2:-1], "cannot be read") for name in needed],
                "Name the code page of the computer that made the zip, as in --text-encoding "
                "cp850 (Western Europe), cp866 (Russia), cp932 (Japan) or gbk (China).",
            )
        return {}

    def _may_be_read(self, name: str) -> bool:
        if not self.prefix.isascii():
            return True
        return name.startswith(self.prefix) and not is_litter(name) and not is_document(name)

    def read(self, file: File, most: int | None = None) -> bytes:
        offset, packed_size, method, crc = file.place
        if method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise OSError(errno.EIO, "encrypted, or compressed by a method other than deflate")
        wanted = file.size if most is None else min(most, file.size)
        # The member's header ends in the lengths of its name and extra field, which follow it.
        start = offset + 30 + sum(struct.unpack("<HH", self.read_at(offset + 26, 4).ljust(4)))
        data = self.read_at(start, min(packed_size, 2 * wanted + 4096))
        try:
            if method == zipfile.ZIP_DEFLATED and wanted:
                data = zlib.decompressobj(-15).decompress(data, wanted)
        except BAD_DEFLATE:
            raise OSError(errno.EIO, "damaged inside the zip") from None
        data = data[:wanted]
        if most is None and zlib.crc32(data) != crc:
            raise OSError(errno.EIO, "damaged inside the zip (wrong checksum)")
        return data
