"""`info`: what is inside a store, with a contact sheet and the table if asked."""

import csv
import io
import math
import os
from pathlib import Path

from pipeprep.config.settings import InfoSettings
from pipeprep.files import urls
from pipeprep.inspect.overview import Overview, overview
from pipeprep.inspect.preview import contact_sheet
from pipeprep.model.arrays import checksum, is_text, readable, utf8
from pipeprep.model.errors import StoreError, UsageError
from pipeprep.model.labels import Labels
from pipeprep.reader.views.store import open
from pipeprep.system import disk
from pipeprep.system.cache import recall, remember

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def info(settings: InfoSettings) -> Overview:
    """Describe a store. Reads every image, for the mean and std."""
    opened = open(settings.store)
    if settings.preview:
        if not settings.preview.lower().endswith(".png"):
            raise UsageError(f"--preview writes a PNG; name it so, not {settings.preview}")
        picture = io.BytesIO()
        contact_sheet(opened).save(picture, "PNG")
        export(settings.preview, picture.getvalue())
    if settings.csv:
        export(settings.csv, _table_as_csv(opened.labels))
    return overview(opened, urls.redacted(settings.store))


def _table_as_csv(labels: Labels) -> bytes:
    columns = labels.columns if labels.id_column else labels.beside({"id": labels.ids})
    cells = [
        map(_as_text if is_text(values) else _as_number, readable(values).tolist())
        for values in columns.values()
    ]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_as_text, columns))
    writer.writerows(zip(*cells, strict=True))
    # Excel reads UTF-8 only after a byte-order mark.
    return utf8("\ufeff" + text.getvalue())


def _as_text(cell: str) -> str:
    """A spreadsheet would run such a cell as a formula; the apostrophe keeps it text."""
    return "'" + cell if cell.startswith(_FORMULA_STARTS) else cell


def _as_number(value: float) -> str:
    return "" if math.isnan(value) else repr(value)


def export(label: str, data: bytes) -> None:
    """A CSV cannot say that pipeprep wrote it, so the cache keeps the checksum of each export."""
    path = Path(os.path.realpath(label))
    memo = f"exports/{checksum(os.fsencode(path))}"
    ours = {checksum(data), recall(memo).decode("ascii", "replace")}
    with disk.writing(label):
        if path.exists() and not (path.is_file() and checksum(path.read_bytes()) in ours):
            raise StoreError(
                f"{label} exists, and is not an unchanged export of pipeprep's",
                advice="Choose another name, or remove it yourself.",
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        staged = path.with_name(f".{path.name}.{os.getpid()}.pipeprep")
        try:
            staged.write_bytes(data)
            disk.publish(staged, path)
        finally:
            staged.unlink(missing_ok=True)
    remember(memo, checksum(data).encode())
