"""From what was given as the source to a `Source`: files, paths from Python, or a store's rows."""

import os
from collections import Counter

from pipeprep.config.option import Frame, Origin, PythonImages, View
from pipeprep.containers.opening import Container, open_container
from pipeprep.files.locations import open_tree
from pipeprep.files.paths import Paths
from pipeprep.model.errors import DataError, Fault, UsageError
from pipeprep.model.wording import listed
from pipeprep.packing.inputs.source import PathSource, Source
from pipeprep.packing.repack.source import StoreSource
from pipeprep.store.as_source import StoreRows, names_store
from pipeprep.tables.readers import read_sheet
from pipeprep.tables.rows.options import with_ids


def open_origin(source: Origin, id_option: str | None, text_encoding: str | None) -> Source:
    """`id_option` is the column or template that gives a DataFrame's paths."""
    if isinstance(source, str):
        if container := open_container(source):
            return Source(container)
        if names_store(source):
            return StoreSource(StoreRows(source))
        return Source(open_tree(source, text_encoding))
    if isinstance(source, PythonImages):
        return Source(Container.of_python(source.value))
    if isinstance(source, View):
        return StoreSource(StoreRows(source.path, source.ids))
    if isinstance(source, Frame):
        sheet = with_ids(read_sheet(source), id_option or paths_column(source))
        # The join reports blank and repeated paths, with their rows.
        return PathSource(Paths(list(filter(None, dict.fromkeys(sheet.ids))), os.getcwd()))
    if repeats := [name for name, count in Counter(source).items() if count > 1]:
        faults = [Fault(name, "is listed more than once") for name in repeats]
        raise DataError("the list of paths has duplicates", faults, "List each image once.")
    return PathSource(Paths(source, os.getcwd()))


def paths_column(source: Frame) -> str:
    columns = read_sheet(Frame(source.value.iloc[:100])).columns
    found = [
        name
        for name, cells in columns.items()
        if any(os.path.isfile(os.path.expanduser(cell)) for cell in cells)
    ]
    if len(found) != 1:
        raise UsageError(
            f"{'several columns' if found else 'no column'} of the DataFrame could hold the paths",
            advice="Say which with id=, or make them, as in id='train/{image}.jpg'. "
            f"Columns: {listed(found or columns, 40)}",
        )
    return found[0]
