"""Table formats. A new one is a module with `claims` and `read`, and a line in `READERS`."""

from pipeprep.files import urls
from pipeprep.files.locations import read_file
from pipeprep.model import limits
from pipeprep.model.errors import DataError
from pipeprep.tables.readers import delimited
from pipeprep.tables.readers.contract import Reader, Sheet, TableFile

# The first to claim a file reads it. Delimited text has no mark of its own, so it comes last.
READERS: tuple[Reader, ...] = (delimited,)


def read_sheet(location: str, text_encoding: str | None = None) -> Sheet:
    data = read_file(location, limits.TABLE_FILE_BYTES, text_encoding)
    file = TableFile(urls.redacted(location), data, text_encoding)
    for reader in READERS:
        if reader.claims(file):
            return reader.read(file)
    raise DataError(
        f"{file.label} is a workbook, Parquet or compressed file, not text",
        advice="Save it as CSV. A table inside a zip is named as in data.zip/train.csv.",
    )
