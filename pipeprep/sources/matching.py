"""Which file each id names, and which column holds the ids."""

import unicodedata
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np

from pipeprep.arrays import Array
from pipeprep.errors import DataError
from pipeprep.filetypes import IMAGE_SUFFIXES, split_suffix
from pipeprep.labels import find_column
from pipeprep.sources.listing import Samples
from pipeprep.sources.sheet import Sheet
from pipeprep.wording import listed

NO_FILE, SEVERAL_FILES = -1, -2
TARGET_NAMES = ("target", "label", "class")


class Matcher:
    """An id names a file with or without its extension and its folder; the fuller name wins."""

    def __init__(self, samples: Samples, root: str) -> None:
        self._root = PurePath(root).as_posix()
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
        loose = dict.fromkeys((ids[row] for row in misses), NO_FILE)
        paths = {name: name.replace("\\", "/").removeprefix("./") for name in loose}
        top_folders = {path.rpartition("/")[0].partition("/")[0] for path in paths.values()}
        # Ids from train/ and test/ alike must not both be stripped down to the same files.
        one_tree = len(top_folders) == 1 and len(misses) == len(ids)
        for name, path in paths.items():
            loose[name] = self._match_loosely(_composed(path), one_tree)
        found[misses] = [loose[ids[row]] for row in misses]
        return found

    def _match_loosely(self, path: str, one_tree: bool) -> int:
        """Allow an extension that `resize` has changed, and folders above the source."""
        dropped = ""
        while True:
            stem, suffix = split_suffix(path)
            for key in (path, stem) if suffix in IMAGE_SUFFIXES else (path,):
                if key in self._index:
                    known = one_tree or not dropped or f"/{self._root}/".endswith(f"/{dropped}")
                    return self._index[key] if known else NO_FILE
            folder, slash, path = path.partition("/")
            if not slash:
                return NO_FILE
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
    best = max(named, key=lambda name: (named[name], name != sheet.row_numbers))
    if not named[best]:
        return None
    # Where files are called 0.jpg, 1.jpg and so on, any column of small numbers names some.
    rivals = [
        name
        for name, found in matches.items()
        if 2 * named[name] >= named[best]
        and named[name] == np.count_nonzero(found != NO_FILE)
        and not np.array_equal(found, matches[best])
        and name != sheet.row_numbers
        and not find_column(name, [*TARGET_NAMES, *targets])
    ]
    if rivals:
        raise DataError(
            f"{sheet.label}: the columns {listed([best, *rivals])} all name images, and not the "
            "same ones",
            advice="Say which holds the ids with --id.",
        )
    return best
