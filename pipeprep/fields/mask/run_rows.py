"""A table's run lengths as one small file for each image, so that they are a source like any other.

The file is JSON: pairs of a class that has runs and its cells. Without --rle-class the class is "".
"""

import json
from collections import defaultdict
from collections.abc import Sequence

from xxhash import xxh3_64_intdigest

from pipeprep.files.in_memory import InMemory
from pipeprep.files.listing import Listing, natural_order
from pipeprep.files.tree import File
from pipeprep.model import limits
from pipeprep.model.errors import DataError
from pipeprep.model.labels import named_column
from pipeprep.model.wording import counted, printable
from pipeprep.tables.merge import Table
from pipeprep.tables.rows.field_columns import FieldRows


def run_files(rows: FieldRows, ids: Sequence[str], runs: str, classes: str | None) -> Listing:
    """A file for each of `ids`, in their order. The order of the table's rows does not show."""
    table = rows.table
    cells = table.columns[named_column(runs, table.columns, "--rle")]
    names = _class_cells(table, classes) if classes else [""] * len(cells)
    by_id: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in rows.chosen.nonzero()[0].tolist():
        row_id, name, cell = table.ids[row], names[row], cells[row]
        if classes and not name and cell not in ("", "-1"):
            raise DataError(f"{table.where(row)} has runs and no {printable(classes)}; fill it in")
        if cell and (name or not classes):
            by_id[row_id][name].append(cell)
    listing = Listing(InMemory("in the table"))
    for row_id in ids:
        content = json.dumps(sorted((name, sorted(own)) for name, own in by_id[row_id].items()))
        data = content.encode()
        listing.add(File("", len(data), data), xxh3_64_intdigest(data))
    return listing


def plane_names(table: Table, classes: str) -> list[str]:
    """The classes of the whole table, so that every part of it gets the same planes."""
    names = sorted(set(_class_cells(table, classes)) - {""})
    if not 0 < len(names) <= limits.CHANNELS:
        raise DataError(
            f"--rle-class {printable(classes)} has {counted(len(names), 'class', 'classes')}, "
            f"and a mask can have 1 to {limits.CHANNELS} planes",
            advice="Without --rle-class, all the runs of an image make one mask.",
        )
    return [names[k] for k in natural_order(names)]


def _class_cells(table: Table, classes: str) -> list[str]:
    return table.columns[named_column(classes, table.columns, "--rle-class")]
