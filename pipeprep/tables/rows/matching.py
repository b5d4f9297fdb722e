"""Which file each id names."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import PurePath

import numpy as np

from pipeprep.files.listing import Samples
from pipeprep.files.tree import Tree
from pipeprep.imaging.registry import IMAGE_SUFFIXES, split_suffix
from pipeprep.model.arrays import Array
from pipeprep.tables.spelling import composed
from pipeprep.tables.targets.folder_roles import names_annotations, split_in

NO_FILE, SEVERAL_FILES = -1, -2
_SYNONYMS = {".jpeg": ".jpg", ".jpe": ".jpg", ".jfif": ".jpg", ".tiff": ".tif"}


class Matcher:
    """An id names a file with or without its extension and its folder; the fuller name wins."""

    def __init__(self, samples: Samples, tree: Tree) -> None:
        self._stems, self._names = samples.stems, samples.names
        self._root_names = {*tree.root_names[-1:], PurePath(tree.label).name}
        self._index: dict[str, int] = {}
        # Each way of naming a file, the fullest last, so that it replaces the others.
        levels = [samples.stems, samples.names]
        if any("/" in name for name in samples.names):
            levels[:0] = [[name.rpartition("/")[2] for name in names] for names in levels]
        for names in levels:
            level: dict[str, int] = {}
            for sample, name in enumerate(names):
                key = name if name.isascii() else composed(name)
                level[key] = SEVERAL_FILES if key in level else sample
            self._index.update(level)

    def match(self, ids: Sequence[str]) -> Array:
        """For each id a sample, NO_FILE or SEVERAL_FILES."""
        get = self._index.get
        found = np.fromiter((get(name, NO_FILE) for name in ids), np.int64, len(ids))
        misses = np.flatnonzero(found == NO_FILE).tolist()
        loose = {name: self._match_loosely(name) for name in {ids[row] for row in misses}}
        trusted = self._trusted_folders(list(loose.values()), len(misses) == len(ids))
        matches = (loose[ids[row]] for row in misses)
        found[misses] = [sample if folder in trusted else NO_FILE for sample, folder in matches]
        return found

    def _trusted_folders(self, loose: list[tuple[int, str]], none_is_exact: bool) -> set[str]:
        """Which of the leading folders that `_match_loosely` dropped may stand for the source."""
        folders = {folder for sample, folder in loose if sample != NO_FILE}
        trusted = {"", *(name for name in folders if PurePath(name).name in self._root_names)}
        # The bare name of an image that is not here may fit several that are, so those come second.
        folders = {folder for sample, folder in loose if sample >= 0} or folders
        # If all ids start with one other folder, the table is from another machine or from before
        # `resize`. That is allowed, unless the folder is named for another split than the source.
        if len(folders) == 1 and none_is_exact:
            splits = {split_in(name) for name in (*self._root_names, PurePath(*folders).name)}
            if len(splits - {None}) <= 1:
                trusted |= folders
        return trusted

    def _match_loosely(self, name: str) -> tuple[int, str]:
        """The sample, allowing another extension, and the leading folders dropped to find it."""
        path, dropped = composed(name).replace("\\", "/").removeprefix("./"), ""
        while True:
            stem, suffix = split_suffix(path)
            for key in (path, stem) if suffix in IMAGE_SUFFIXES else (path,):
                sample = self._index.get(key, NO_FILE)
                # An id with folders must spell out all of those below the source.
                nested = sample >= 0 and self._stems[sample].count("/") != key.count("/")
                if sample == NO_FILE or (dropped and nested):
                    continue
                if key == path or sample < 0 or self._may_stand_for(sample, suffix, nested):
                    return sample, dropped
            folder, slash, path = path.partition("/")
            if not slash:
                return NO_FILE, ""
            dropped += folder + slash

    def _may_stand_for(self, sample: int, suffix: str, nested: bool) -> bool:
        """Whether a file with another extension than the id's is that image, converted.

        If other files have the id's extension, none was converted, and this may be an annotation.
        """
        name = self._names[sample]
        if _usual(split_suffix(name)[1]) == _usual(suffix):
            return True
        among_annotations = nested and any(map(names_annotations, name.split("/")[:-1]))
        return _usual(suffix) not in self._suffixes and not among_annotations

    @cached_property
    def _suffixes(self) -> set[str]:
        return {
            _usual(name[len(stem) :].lower())
            for name, stem in zip(self._names, self._stems, strict=True)
        }


def _usual(suffix: str) -> str:
    return _SYNONYMS.get(suffix, suffix)
