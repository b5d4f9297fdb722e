"""Table formats. A new one is a module with `claims` and `read`, and a line in `READERS`."""

import gzip
import io
import os
import re
import zlib
from pathlib import Path

from pipeprep.config.option import Frame
from pipeprep.files import urls
from pipeprep.files.locations import read_file
from pipeprep.model import limits
from pipeprep.model.errors import DataError, UsageError
from pipeprep.model.wording import byte_size, printable
from pipeprep.tables.readers import delimited, json_lines, parquet, spaced, workbook
from pipeprep.tables.readers.contract import (
    AS_DATAFRAME,
    ImagesNamed,
    Reader,
    Sheet,
    TableFile,
)
from pipeprep.tables.readers.values import frame_sheet

# The first to claim a file reads it. Delimited text has no mark of its own, so it comes last.
READERS: tuple[Reader, ...] = (parquet, workbook, json_lines, spaced, delimited)
_OTHER_FORMATS = {
    b"MATLAB": "a MATLAB file",
    b"\x93NUMPY": "a NumPy array",
    b"\x89HDF": "an HDF5 file",
    b"<?xml": "an XML file",
}
_IN_WORKBOOK = re.compile(r"(?i)(.*\.xls[xm])[/\\]([^/\\]+)")


def read_sheet(
    location: str | Frame,
    text_encoding: str | None = None,
    names: tuple[str, ...] = (),
    images_named: ImagesNamed = lambda cells: 0,
) -> Sheet:
    """`names` are the columns of a table that has no header."""
    if isinstance(location, Frame):
        if names:
            raise UsageError("--names is for a table with no header; rename a DataFrame's columns")
        return frame_sheet(location.value)
    label, worksheet = urls.redacted(location), None
    if os.path.isdir(location):
        if parts := parquet.parts_in(Path(location)):
            _refuse_names(names, label)
            return parquet.read_parts(label, parts)
        raise UsageError(
            f"--labels takes a table, and {printable(label)} is a folder",
            advice="A folder of masks goes in --masks. Images in class folders need no --labels.",
        )
    if inside := _IN_WORKBOOK.fullmatch(location):
        location, worksheet = inside.groups()
    data = read_file(location, limits.TABLE_FILE_BYTES, text_encoding)
    if data.startswith(b"\x1f\x8b"):
        data = _decompressed(data, label)
    for start, what in _OTHER_FORMATS.items():
        if data.startswith(start):
            raise DataError(f"{label} is {what}, and not a table", advice=AS_DATAFRAME)
    file = TableFile(label, data, text_encoding, names, worksheet, images_named)
    reader = next(reader for reader in READERS if reader.claims(file))
    if reader in (parquet, json_lines):
        _refuse_names(names, label)
    return reader.read(file)


def _refuse_names(names: tuple[str, ...], label: str) -> None:
    if names:
        raise UsageError(f"--names is for a table with no header, and {label} has one")


def _decompressed(data: bytes, label: str) -> bytes:
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limits.TABLE_FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{label} is damaged or cut short: {error}") from None
    if len(data) > limits.TABLE_FILE_BYTES:
        raise DataError(f"{label} unpacks past the limit of {byte_size(limits.TABLE_FILE_BYTES)}")
    return data
