"""Joining a table to the images: which column holds the ids, and which file each id names."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from pathlib import PurePath

import numpy as np

from pipeprep.config.settings import TableSettings
from pipeprep.files.listing import Samples
from pipeprep.files.patterns import Pattern, as_literal
from pipeprep.files.tree import Tree
from pipeprep.imaging.registry import IMAGE_SUFFIXES, split_suffix
from pipeprep.model.arrays import Array
from pipeprep.model.errors import DataError, Fault, of_both_kinds
from pipeprep.model.labels import TARGET_NAMES, find_column
from pipeprep.model.wording import counted, listed, printable
from pipeprep.tables.merge import Table, without_extension
from pipeprep.tables.readers.contract import CellKind, Sheet
from pipeprep.tables.rows.options import with_ids
from pipeprep.tables.spelling import composed
from pipeprep.tables.targets.folder_roles import names_annotations, split_in
from pipeprep.tables.words import ID_COLUMN

NO_FILE, SEVERAL_FILES = -1, -2
_SYNONYMS = {".jpeg": ".jpg", ".jpe": ".jpg", ".jfif": ".jpg", ".tiff": ".tif"}
_NOT_CHOSEN = -3
_JOINING_TABLES = (
    " Tables are put side by side only if they have the same ids and no other column in common. "
    "Otherwise their rows are added together."
)


class Matcher:
    """An id names a file with or without its extension and its folder; the fuller name wins."""

    def __init__(self, samples: Samples, tree: Tree) -> None:
        self._stems, self._names = samples.stems, samples.names
        self._root_names = {*tree.root_names[-1:], PurePath(tree.label).name}
        self.by_row_number = tree.is_numbered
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

    def count(self, ids: Sequence[str]) -> int:
        """How many images the ids name."""
        return len(set(self.match(ids).tolist()) - {NO_FILE})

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
        # Lists often start inside a folder that holds every image, such as images/.
        if "/" in (inner := path.removeprefix("/")):
            path = next((one + inner for one in self._wrappers if one + inner in self._index), path)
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
    def _wrappers(self) -> list[str]:
        shared = os.path.commonprefix(self._names)  # noqa: RUF071 (it is cut at slashes below)
        return [shared[: slash.end()] for slash in re.finditer("/", shared)]

    @cached_property
    def _suffixes(self) -> set[str]:
        return {
            _usual(name[len(stem) :].lower())
            for name, stem in zip(self._names, self._stems, strict=True)
        }


def _usual(suffix: str) -> str:
    return _SYNONYMS.get(suffix, suffix)


def choose_id_columns(
    sheets: Sequence[Sheet], settings: TableSettings, samples: Samples, matcher: Matcher
) -> list[Sheet]:
    for sheet in sheets:
        if len(sheet.invented) > 1 and not (settings.target or settings.no_target):
            (ids,) = (sheet.columns[name] for name in ("id", "path") if name in sheet.columns)
            raise DataError(
                f"{sheet.label} has {len(sheet.columns)} columns and no header",
                [Fault("first row:", listed(cells[0] for cells in sheet.columns.values()))],
                _naming_advice(list(sheet.columns), ids, samples, matcher),
            )
    if settings.id:
        return [with_ids(sheet, settings.id) for sheet in sheets]
    found = [_find_id_column(sheet, matcher, settings.target) for sheet in sheets]
    known = next(filter(None, found), "")
    chosen = []
    for sheet, name in zip(sheets, found, strict=True):
        if name and matcher.match([name])[0] >= 0 and name not in sheet.columns[name]:
            names = [
                "id" if one == name else f"column_{k}" for k, one in enumerate(sheet.columns, 1)
            ]
            raise DataError(
                f"{sheet.label} has no header: its first row names the image {printable(name)}",
                advice=_naming_advice(names, [name, *sheet.columns[name]], samples, matcher),
            )
        # One file of several may cover none of the images that are here.
        name = name or find_column(known, sheet.columns)
        if name is None:
            first_row = listed((f"{name}={cells[0]}" for name, cells in sheet.columns.items()), 4)
            raise DataError(
                f"no column of {sheet.label} names any of the images",
                [Fault("first row:", first_row), Fault("images:", listed(samples.names, 3))],
                _padding_advice(sheet.columns, samples)
                or _folder_advice(sheet.columns, samples)
                or "Check that the table belongs to this folder, and has ids: rows are never "
                "matched by position. If the files are named after several columns, say how, as "
                "in --id '{patient}/{image}'. If the ids are made of parts of the paths, name "
                "those with --pattern, and use the names in --id. If it has no header, name its "
                "columns with --names.",
            )
        chosen.append(replace(sheet, id_column=name))
    return chosen


def join(
    table: Table, samples: Samples, matcher: Matcher, subset: bool, spared: Array
) -> tuple[Array, Array]:
    """Returns the table's rows that are kept, and the sample of each.

    A row that is not chosen needs no image, and its image needs no other row. Nor does an image
    that is `spared`, or that a list of ids leaves out.
    """
    chosen = table.chosen
    found = np.full(len(chosen), _NOT_CHOSEN)
    found[chosen] = matcher.match(list(compress(table.ids, chosen.tolist())))
    excused = matcher.match(list(compress(table.ids, (~chosen).tolist())))

    def refuse(rows: Array, headline: str, advice: str) -> None:
        if len(rows):
            faults = [Fault(table.ids[row] or "(blank)", table.where(row)) for row in rows.tolist()]
            raise DataError(f"{counted(len(rows), 'row')} of the table: {headline}", faults, advice)

    if len(unclear := np.flatnonzero(found == SEVERAL_FILES)):
        advice = _namesake_advice(table.ids[unclear[0]], samples)
        refuse(unclear, "the id names more than one file", advice)
    rows = np.flatnonzero(found >= 0)
    uses = np.bincount(found[rows], minlength=len(samples.names))
    repeats = rows[uses[found[rows]] > 1]
    refuse(
        repeats[np.argsort(found[repeats], kind="stable")],
        "duplicate ids",
        "Keep one row for each image." + (_JOINING_TABLES if len(table.sheets) > 1 else ""),
    )
    uses[excused[excused >= 0]] += 1
    lacking, unlisted = np.flatnonzero(found == NO_FILE), np.flatnonzero((uses == 0) & ~spared)
    if table.listed is not None and len(rows):
        unlisted = unlisted[:0]
    if not len(rows) or (not subset and len(lacking) + len(unlisted)):
        no_image = [
            Fault(table.ids[row] or "(blank)", f"has no image ({table.where(row)})")
            for row in lacking.tolist()
        ]
        no_row = [Fault(name, "has no row") for name in sorted(samples.names[k] for k in unlisted)]
        raise DataError(
            f"the table and the images do not match: {counted(len(no_image), 'row')} without an "
            f"image, {counted(len(no_row), 'image')} without a row",
            of_both_kinds(no_image, no_row),
            _padding_advice({table.id_column: [table.ids[row] for row in lacking]}, samples)
            or (f"Add --subset to keep the {len(rows):,} that match." if len(rows) else ""),
        )
    return rows, found[rows]


def _naming_advice(names: list[str], ids: list[str], samples: Samples, matcher: Matcher) -> str:
    """With all that the next command needs, since such lists often hold one split."""
    if len(names) == 1:
        return "If that row is an id, add --names id."
    after_id = names.index("path" if "path" in names else "id") + 1
    names[after_id if after_id < len(names) else after_id - 2] = "label"
    advice = f"Name its columns, with label for the one to learn, as in --names {','.join(names)}"
    if (named := matcher.count(ids)) < max(len(ids), len(samples.names)):
        advice += f"\nAlso add --subset, to keep the {counted(named, 'image')} that it names."
    return advice


def _namesake_advice(name: str, samples: Samples) -> str:
    """A pattern for each file of this name. Numbered parts, as images_1 is, are taken together."""
    stem = PurePath(without_extension(name)).name
    paths = sorted(path for path in samples.names if PurePath(path).stem == stem)[:4]
    lines = ["Write these ids with their folder and extension, or take only some files, as in"]
    for path in paths:
        folder = as_literal(path.removesuffix(PurePath(path).name))
        parts = [re.sub(r"(?<=[^0-9/])[0-9]+/", "*/", one) for one in (folder, *paths)]
        text = parts[0] if len(set(parts[1:])) == len(paths) else folder
        lines.append(f"  {Pattern(f'{text}*{PurePath(path).suffix}')}")
    return "\n".join(lines)


def _folder_advice(columns: dict[str, list[str]], samples: Samples) -> str:
    """For a table with a row for each folder, such as a study. Its folder may be s123 for 123."""
    paths = {name.rpartition("/")[0] for name in samples.names}
    readings = {}
    for up in range(1, 2 + min(path.count("/") for path in paths)):
        level = {path.split("/")[-up] for path in paths}
        for start in ("", re.split("[0-9]", min(level))[0]):
            values = {folder.removeprefix(start) for folder in level}
            readings[f"**/{as_literal(start)}{{", "}" + "/*" * up] = values
    readings["{", ":path}/*"] = paths
    for name, cells in columns.items():
        keys = {cell.rstrip("/") for cell in cells}
        for (before, after), values in readings.items():
            is_key = len(keys) == len(cells) and name.isidentifier()
            if is_key and 2 * len(keys & values - {""}) > min(len(keys), len(values)):
                options = f"{Pattern(before + name + after)} --id {name}"
                return f"Its column {name} names folders. To label their files, add {options}."
    return ""


def _padding_advice(columns: dict[str, list[str]], samples: Samples) -> str:
    """For ids that have lost their zeros, as they do in a spreadsheet."""
    stems = (stem.rpartition("/")[2] for stem in samples.stems)
    widths = {stem.lstrip("0") or "0": len(stem) for stem in stems if re.fullmatch("0[0-9]+", stem)}
    name = max(columns, key=lambda name: len(widths.keys() & columns[name]))
    if not (found := widths.keys() & columns[name]):
        return ""
    template = printable(f"{{{name}:0{widths[min(found)]}d}}")
    return f"The files' names start with zeros that the ids lack. Add --id '{template}'."


def _find_id_column(sheet: Sheet, matcher: Matcher, targets: Sequence[str]) -> str | None:
    """The column whose values name the files; None if none does."""
    never_ids = (CellKind.REAL, CellKind.LIST, CellKind.VECTOR, CellKind.NESTED)
    matches = {
        name: matcher.match(cells)
        for name, cells in sheet.columns.items()
        if sheet.kinds.get(name) not in never_ids
    }
    files_named = {
        name: len(np.unique(found[found >= 0])) + int(np.count_nonzero(found == SEVERAL_FILES))
        for name, found in matches.items()
    }
    # Where files are called 0.jpg, 1.jpg and so on, any column of small numbers names some. So the
    # columns' names count too: targets and row numbers are unlikely, and `id` or `file` is likely.
    unlikely = {name for name in matches if find_column(name, [*TARGET_NAMES, *targets])}
    unlikely |= {sheet.row_numbers or ""}
    with_extension = [
        name for name, cells in sheet.columns.items() if split_suffix(cells[0])[1] in IMAGE_SUFFIXES
    ]
    likely = [
        name
        for name in matches
        if name not in unlikely and (name in with_extension or ID_COLUMN.fullmatch(name))
    ]
    # A target holds the ids only if it has file names, or the table has nothing else.
    never = unlikely if likely else unlikely - {sheet.row_numbers, *with_extension}
    candidates = [name for name in matches if name not in never or len(sheet.columns) == 1]
    best = max(candidates, key=lambda name: (files_named[name], name not in unlikely), default="")
    if not files_named.get(best):
        return None
    # If the best column holds bare numbers, it may be a counter. Then one that looks more like ids
    # is a rival, however few files it names.
    more_like_ids = []
    if all(map(str.isdigit, sheet.columns[best])):
        more_like_ids = with_extension if best in likely else likely

    def is_rival(name: str) -> bool:
        if name in unlikely or np.array_equal(matches[name], matches[best]):
            return False
        rows_matched = int(np.count_nonzero(matches[name] != NO_FILE))
        return name in more_like_ids or 2 * files_named[name] >= max(
            files_named[best], rows_matched
        )

    rivals = list(filter(is_rival, matches))
    if rivals:
        raise DataError(
            f"{sheet.label}: any of the columns {listed([best, *rivals])} could hold the ids",
            advice="Say which with --id.",
        )
    # Row numbers are our own invention, so any ranking of the rows would seem to name them.
    is_in_order = (np.diff(matches[best]) > 0).all()
    if matcher.by_row_number and best not in likely and not is_in_order:
        raise DataError(
            f"{sheet.label}: the column {printable(best)} may or may not hold the row numbers",
            [Fault("it begins", listed(sheet.columns[best], 5))],
            "If it does, name it with --id. If not, add a column that does, and name that.",
        )
    return best
