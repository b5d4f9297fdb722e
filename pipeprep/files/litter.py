"""Names that lie among the images of a dataset without being part of it."""

import re

# Not `trash`, `recycled` or `backup`: those may be classes.
_LITTER_FOLDERS = frozenset(
    [
        *"__macosx __pycache__ lost+found $recycle.bin found.000 ~snapshot".split(),
        *"#recycle #snapshot @eadir @recycle @recently-snapshot @__thumb @sharebin".split(),
        "system volume information",
        "network trash folder",
        "temporary items",
    ]
)
_BACKUP = re.compile(r"(?i)(~|[._](bak|backup|old|orig|original))$")
# A plain `a.msk` may be the user's own data.
_GIS_SIDECAR = re.compile(r"(?i)\.(ovr|rrd|aux|prj|wld|tfw|jgw|pgw|[a-z]\w{1,3}\.msk)$")
_DOCUMENT_SUFFIXES = tuple(
    ".csv .tsv .json .txt .xml .md .yaml .yml .toml .py .ipynb .pdf .doc .docx .xls .xlsx".split()
)
_OTHER_TEXT_SUFFIXES = tuple(".parquet .jsonl .ndjson .log .rst .html .ini .cfg .sh .pyc".split())
_DOCUMENT_NAME = re.compile(
    r"(?i)readme|licen[cs]e|copying|copyright|notice|authors|citation|changelog|changes|version"
    r"|todo|notes|manifest|(make|docker)file|(md5|sha\d+|check)sums?|_?success|done|dicomdir|icon\r"
)


def is_litter_folder(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER_FOLDERS


def is_litter(relative_name: str) -> bool:
    *folders, name = relative_name.split("/")
    return name.startswith("._") or any(map(is_litter_folder, folders))


def is_document(relative_name: str) -> bool:
    """Annotations can be as many as the images, and are not worth opening."""
    name = relative_name.rpartition("/")[2]
    return name.lower().endswith(_DOCUMENT_SUFFIXES) or bool(_DOCUMENT_NAME.fullmatch(name))


def is_table_or_text(name: str) -> bool:
    """For --decode, to which anything else may be an image, even a PDF."""
    lower = name.lower().removesuffix(".gz")
    is_other_text = lower.endswith(_OTHER_TEXT_SUFFIXES) or lower in ("thumbs.db", "desktop.ini")
    return is_other_text or (is_document(lower) and not lower.endswith(".pdf"))


def is_gis_sidecar(name: str) -> bool:
    """An image's overviews, valid area or place on the map. The first two are TIFFs inside."""
    return bool(_GIS_SIDECAR.search(name))


def is_backup(relative_name: str) -> bool:
    """An editor's copy of a file: `a.jpg~`, `a.jpg.bak`, `a.jpg_original` or `a.bak`."""
    name = relative_name.rpartition("/")[2]
    return bool(_BACKUP.search(name)) and ("." in name or name.endswith("~"))
