"""Whether `pipeprep resize` made a source, in whole or as part of a larger folder."""

import posixpath
from dataclasses import replace

from pipeprep.files.resize_record import UNFINISHED_NAME, ResizeRecord, unfinished
from pipeprep.files.tree import File, Tree
from pipeprep.model.errors import DataError


def read_records(tree: Tree, files: list[File]) -> tuple[ResizeRecord | None, tuple[str, ...]]:
    """(the records as one, with names relative to the tree; the folders to pass over).

    `files` are the records and unfinished marks found in the tree and above it.
    """
    merged, passed_over = None, []
    for file in files:
        folder, _, name = file.name.rpartition("/")
        record = ResizeRecord.parse(tree.read(file), tree.path_of(file.name))
        depth = folder.split("/").count("..")
        if folder and not depth and record.inside_source:
            passed_over.append(folder + "/")
            continue
        if name == UNFINISHED_NAME:
            raise unfinished(posixpath.normpath(tree.path_of(folder)))
        strip = "".join(part + "/" for part in tree.root_names[len(tree.root_names) - depth :])
        add = "" if depth or not folder else folder + "/"
        ours = {
            add + n[len(strip) :]: made for n, made in record.files.items() if n.startswith(strip)
        }
        if not ours:
            continue
        if merged and merged.steps != record.steps:
            raise DataError(f"{tree.label} holds folders that were resized with different recipes")
        merged = replace(record, files=ours | (merged.files if merged else {}))
    return merged, tuple(passed_over)
