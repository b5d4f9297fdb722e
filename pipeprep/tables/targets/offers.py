"""The levels of a source's folders, and the messages that offer patterns for its paths.

An offer is a guess, which the user judges by the classes shown beside it.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from statistics import mode

from pipeprep.config.option import flag
from pipeprep.config.settings import TableSettings
from pipeprep.files.listing import Samples
from pipeprep.files.patterns import Pattern, as_literal, quoted
from pipeprep.files.tree import Tree
from pipeprep.imaging.registry import is_named_like_dicom, split_suffix
from pipeprep.model.errors import DataError, Fault, UsageError
from pipeprep.model.labels import Labels, find_column
from pipeprep.model.series import SERIES
from pipeprep.model.wording import counted, listed, printable, shortened
from pipeprep.tables.folds.groups import ungrouped_patients
from pipeprep.tables.targets.folder_roles import Role, role_of, split_in

_NAME_PATTERNS = (
    *("{label}" + mark + "{number:d}" for mark in ("__", "_", ".", "-", " ", "")),
    "{label} ({number:d})",
    *("{label:d}" + mark + "*" for mark in "_-."),
)
_SAMPLED_NAMES, _MOST_OFFERS, _MOST_WORDS = 500, 7, 9
# Files may be spread over folders by a few characters of their ids, as in 17/10000217_1981.jpg.
_IN_SHARD = re.compile(r"(.*/)?([0-9a-f]{2,3})/(\2[0-9a-f]{7}|[a-z]*[0-9]+\2_)[^/]*")


class Levels:
    """Level 0 is the top folders, level 1 the folders in those, and so on."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths
        self.sizes = Counter(path.rpartition("/")[0] for path in paths)
        self.folders = [folder.split("/") if folder else [] for folder in self.sizes]
        self.depth = max(map(len, self.folders))

    def column(self, level: int) -> list[str]:
        return [parts[level] if level < len(parts) else "" for parts in self.folders]

    def names(self, level: int) -> list[str]:
        return sorted(set(self.column(level)) - {""})

    @cached_property
    def varying(self) -> list[int]:
        """The levels with several names, but for one that repeats its parents: cat/cat, dog/dog."""
        return [
            level
            for level in range(self.depth)
            if len(self.names(level)) > 1
            and not (level and all(p[level] == p[level - 1] for p in self.folders if p[level:]))
        ]

    def role(self, level: int) -> tuple[Role | None, list[str]]:
        names = self.names(level)
        if level == self.depth - 1 and len(names) > 2 and all(map(_IN_SHARD.fullmatch, self.paths)):
            return Role.PARTS, names
        return role_of(names, all(map(is_named_like_dicom, self.paths)))

    def within(self, level: int, name: str) -> "Levels":
        return Levels([path for path in self.paths if path.split("/")[level:-1][:1] == [name]])

    def shown(self) -> list[Fault]:
        levels = map(self.names, range(self.depth))
        return [
            Fault(f"level {number}:", f"{counted(len(names), 'name')} ({listed(names, 5)})")
            for number, names in enumerate(levels, 1)
        ]


def offered(levels: Levels, settings: TableSettings, by_group: bool = False) -> list[str]:
    """Lines to paste. `by_group` first offers each level as the patients, and then as classes."""
    label, group = _name(settings.target, "label"), _name(settings.group_columns, "patient")
    group_piece = "{" + group + "}"
    pieces: dict[int, str] = {}
    left_out = {}  # for each level that may be the classes, the folders that are none
    for level in range(levels.depth):
        role, names = levels.role(level)
        if role in (Role.SPLITS, Role.IMAGES):
            taken = next((name for name in names if split_in(name) == "train"), names[0])
            pieces[level], levels = as_literal(taken), levels.within(level, taken)
        elif role is Role.PATIENTS and group_piece not in pieces.values():
            pieces[level] = group_piece
        elif role in (None, Role.LEFTOVERS):
            left_out[level] = [f"--where {quoted(f'{label}!={name}')}" for name in names]
    candidates = [level for level in levels.varying if level in left_out]
    needs_group = settings.folds and group_piece not in pieces.values()

    def line(more: dict[int, str], *where: str, ending: str = "*", shown: str = "") -> str:
        pattern = Pattern(_joined(pieces | more, levels, ending))
        is_grouped = settings.folds and not settings.group and group in pattern.names
        options = " ".join([str(pattern), *where, *[f"--group {group}"] * bool(is_grouped)])
        return f"  {options}" + f"  # {shown or _outcome(pattern, label, levels)}" * (not where)

    lines = []
    if by_group and needs_group:
        enough = (one for one in candidates if len(levels.names(one)) >= (settings.folds or 0))
        lines += [line({level: group_piece}) for level in enough]
    for level in candidates:
        groups = _likely_group(levels, level, candidates, settings) if needs_group else []
        named = {level: f"{{{label}}}"} | dict.fromkeys(groups, group_piece)
        if needs_group and settings.group_columns and not groups:
            in_names = name_patterns(levels.paths, group, more_than=len(levels.names(level)))
            lines += [line(named, *left_out[level], ending=e, shown=s) for e, s in in_names]
        else:
            lines.append(line(named, *left_out[level]))
    # A class may be several folders deep, as church/indoor is.
    for level in candidates:
        has_more = level != candidates[-1] or "" in levels.column(levels.depth - 1)
        if has_more and max(pieces, default=-1) < level < levels.depth - 1:
            lines.append(line({level: f"{{{label}:path}}"}))
    lines = lines or [line({}, ending=e, shown=s) for e, s in name_patterns(levels.paths, label)]
    return lines[:_MOST_OFFERS] or [line({})]


def _name(given: Sequence[str], usual: str) -> str:
    return given[0] if given and given[0].isidentifier() else usual


def _likely_group(
    levels: Levels, label: int, candidates: list[int], settings: TableSettings
) -> list[int]:
    """The level with the most names, of those that divide a class and could fill the folds."""
    labels = levels.column(label)
    dividing = [
        level
        for level in candidates
        if len(set(zip(labels, levels.column(level), strict=True))) > len(set(labels))
        and len(levels.names(level)) >= (settings.folds or 0)
    ]
    return sorted(dividing, key=lambda level: len(levels.names(level)))[-1:]


def _joined(pieces: dict[int, str], levels: Levels, ending: str = "*") -> str:
    """The pattern with these pieces at their levels, and any folders at the others."""
    depth = max(pieces, default=-1) + 1
    parts = [pieces.get(level, "*") for level in range(depth)]
    if levels.depth > depth and not any(part.endswith(":path}") for part in parts):
        is_even = all(len(folder) == levels.depth for folder in levels.folders)
        parts += ["*"] * (levels.depth - depth) if is_even else ["**"]
    return "/".join([*parts, ending])


def _outcome(pattern: Pattern, label: str, levels: Levels) -> str:
    # One file stands for each folder, as there may be millions.
    fitting, columns = pattern.match([f"{folder}/_" for folder in levels.sizes])
    sizes, classes = list(levels.sizes.values()), sorted(set(columns.get(label, ())))
    target = f"{counted(len(classes), 'class', 'classes')}: {shortened(listed(classes, 3), 70)}"
    files = counted(sum(sizes[folder] for folder in fitting), "file")
    return f"{files}, {target if classes else 'no target'}"


def one_folder(levels: Levels, level: int, name: str) -> str:
    """A line to paste, for the files of one folder alone."""
    return f"  {Pattern(_joined({level: as_literal(name)}, levels.within(level, name)))}"


def name_patterns(
    paths: Sequence[str], column: str = "label", more_than: int = 1
) -> Iterator[tuple[str, str]]:
    """Patterns for a part of the files' own names whose values repeat, and some of those."""
    names = [path.rpartition("/")[2] for path in paths[:: 1 + len(paths) // _SAMPLED_NAMES]]
    texts, seen = list(_NAME_PATTERNS), []
    for mark in "_-.":
        if 0 < (marks := mode(split_suffix(name)[0].count(mark) for name in names)) < _MOST_WORDS:
            texts += [
                f"*{mark}" * k + "{label}" + f"{mark}*" * (marks - k) for k in range(marks + 1)
            ]
    for text in texts:
        try:
            values = [one.strip("_-. ") for one in Pattern(text).match(names).columns["label"]]
        except DataError:
            continue
        most_fit = len(values) >= 0.8 * len(names)
        if most_fit and more_than < len(set(values)) <= 0.8 * len(values) and values not in seen:
            seen.append(values)
            some = shortened(", ".join(sorted(set(values))[:3]), 70)
            yield text.replace("label", column), f"{column} such as {printable(some)}"


def refuse_patient_folders(
    paths: list[str], labels: Labels, settings: TableSettings, has_field_target: bool
) -> None:
    """For folds, where only the folders say whose each image is."""
    # With masks or boxes, folders that nothing else explains are as a rule patients or videos.
    is_unexplained = has_field_target and not labels.columns.keys() - {labels.id_column}
    columns = [*labels.columns, SERIES]
    lacking = [name for name in settings.group_columns if not find_column(name, columns)]
    if (settings.group and not lacking) or ungrouped_patients(labels, settings):
        return
    levels, group = Levels(paths), _name(lacking, "patient")
    for level in levels.varying:
        role, names = levels.role(level)
        owners = {tuple(folder[: level + 1]) for folder in levels.folders}
        are_the_classes = labels.target and labels.target.classes == names
        may_be_patients = role is Role.PATIENTS or (is_unexplained and not role)
        if may_be_patients and len(owners) < len(paths) and not are_the_classes:
            raise DataError(
                "the folders may be patients or videos, which --folds would put in both training "
                "and validation",
                levels.shown(),
                f"Add {Pattern(_joined({level: f'{{{group}}}'}, levels))} --group {group} to keep "
                "each in one fold, or --group none to divide them anyway.",
            )


def refuse_options_for_columns(tree: Tree, samples: Samples, settings: TableSettings) -> None:
    """For a job that has neither a table nor a pattern."""
    names = ("target", "multi_label", "where", "fill_target")
    given = [flag(name) for name in names if getattr(settings, name)]
    given += ["--group"] if set(settings.group_columns) - {SERIES} else []
    if settings.target_type not in (None, "class"):
        given.append(f"--target-type {settings.target_type}")
    if not given:
        return
    headline = f"{given[0]} needs a table or a pattern, to give the rows columns"
    advice = "Add --labels FILE, or name parts of the paths with --pattern."
    if tree.is_list:
        raise UsageError(headline, advice=advice)
    levels = Levels(samples.names)
    offers = offered(levels, settings, by_group=len(levels.varying) == 1)
    raise UsageError(headline, levels.shown(), "\n".join([advice, *offers]))


def way_to_a_target(paths: list[str], labels: Labels) -> str:
    if columns := [name for name in labels.columns if name != labels.id_column]:
        return f"No target. Name one with --target; columns: {listed(columns, 30)}"
    folders = "**/" if any("/" in path for path in paths) else ""
    offers = (f"{Pattern(folders + text)} ({shown})" for text, shown in name_patterns(paths))
    example = " or ".join(islice(offers, 3)) or f"one like {Pattern(folders + '{label}_*')}"
    return f"No target. If the paths hold it, add {example}; else --labels FILE."
