"""Which file each id names, and which column holds the ids."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np

from pipeprep.files.listing import Samples
from pipeprep.files.tree import Tree
from pipeprep.imaging.registry import IMAGE_SUFFIXES, split_suffix
from pipeprep.model.arrays import Array
from pipeprep.model.errors import DataError
from pipeprep.model.labels import find_column
from pipeprep.model.wording import listed
from pipeprep.tables.sheet import Sheet
from pipeprep.tables.splits import split_in

NO_FILE, SEVERAL_FILES = -1, -2
TARGET_NAMES = ("target", "label", "class")
_ID_NAME = re.compile(r"(?i)(image|img|file)?[ _]?(id|name|path)?")


class Matcher:
    """An id names a file with or without its extension and its folder; the fuller name wins."""

    def __init__(self, samples: Samples, tree: Tree) -> None:
        self._stems = samples.stems
        self._root_names = {*tree.root_names[-1:], PurePath(tree.label).name}
        self._index: dict[str, int] = {}
        levels = [samples.stems, samples.names]
        if any("/" in name for name in samples.names):
            levels[:0] = [[name.rpartition("/")[2] for name in names] for names in levels]
        for names in levels:
            level: dict[str, int] = {}
            for sample, name in enumerate(names):
                key = name if name.isascii() else _composed(name)
                level[key] = SEVERAL_FILES if key in level else sample
            self._index.update(level)

    def match(self, ids: Sequence[str]) -> Array:
        """For each id a sample, NO_FILE or SEVERAL_FILES."""
        get = self._index.get
        found = np.fromiter((get(name, NO_FILE) for name in ids), np.int64, len(ids))
        misses = np.flatnonzero(found == NO_FILE).tolist()
        loose = {name: self._match_loosely(name) for name in {ids[row] for row in misses}}
        folders = {folder for sample, folder in loose.values() if sample != NO_FILE}
        trusted = {"", *(name for name in folders if PurePath(name).name in self._root_names)}
        # A table may be from another machine or from before `resize`, but not of another split.
        if len(folders) == 1 and len(misses) == len(ids):
            splits = {split_in(name) for name in (*self._root_names, PurePath(*folders).name)}
            trusted |= folders if len(splits - {None}) <= 1 else set()
        matches = (loose[ids[row]] for row in misses)
        found[misses] = [sample if folder in trusted else NO_FILE for sample, folder in matches]
        return found

    def _match_loosely(self, name: str) -> tuple[int, str]:
        """Allow an extension that `resize` changed; returns too the leading folders left over."""
        path, dropped = _composed(name).replace("\\", "/").removeprefix("./"), ""
        while True:
            stem, suffix = split_suffix(path)
            for key in (path, stem) if suffix in IMAGE_SUFFIXES else (path,):
                sample = self._index.get(key, NO_FILE)
                # An id with folders must spell out all of those below the source.
                nested = sample >= 0 and self._stems[sample].count("/") != key.count("/")
                if sample != NO_FILE and not (dropped and nested):
                    return sample, dropped
            folder, slash, path = path.partition("/")
            if not slash:
                return NO_FILE, ""
            dropped += folder + slash


def _composed(name: str) -> str:
    # macOS stores é as two code points, and tables hold it as one.
    return unicodedata.normalize("NFC", name)


def find_id_column(sheet: Sheet, matcher: Matcher, targets: Sequence[str]) -> str | None:
    """The column whose values name the files; None if none does."""
    matches = {name: matcher.match(cells) for name, cells in sheet.columns.items()}
    named = {name: len(np.unique(found[found >= 0])) for name, found in matches.items()}
    for name, found in matches.items():
        named[name] += int(np.count_nonzero(found == SEVERAL_FILES))
    # Where files are called 0.jpg, 1.jpg and so on, any column of small numbers names some.
    unlikely = {name for name in named if find_column(name, [*TARGET_NAMES, *targets])}
    unlikely |= {sheet.row_numbers or ""}
    filenames = [
        n for n, cells in sheet.columns.items() if split_suffix(cells[0])[1] in IMAGE_SUFFIXES
    ]
    likely = [n for n in named if n not in unlikely and (n in filenames or _ID_NAME.fullmatch(n))]
    best = max(
        [n for n in named if not (likely and n in unlikely)],
        key=lambda n: (named[n], n not in unlikely),
    )
    if not named[best]:
        return None
    numbers = all(map(str.isdigit, sheet.columns[best]))
    rivals = [
        name
        for name, found in matches.items()
        if name not in unlikely
        and not np.array_equal(found, matches[best])
        and (
            2 * named[name] >= max(named[best], int(np.count_nonzero(found != NO_FILE)))
            or (numbers and name in (filenames if best in likely else likely))
        )
    ]
    if rivals:
        raise DataError(
            f"{sheet.label}: any of the columns {listed([best, *rivals])} could hold the ids",
            advice="Say which with --id.",
        )
    return best
