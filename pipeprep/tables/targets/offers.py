"""The levels of a source's folders, and the patterns that a message offers for its paths.

An offer is a guess, which the user judges by the classes shown beside it.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from pipeprep.config.option import flag
from pipeprep.config.settings import TableSettings
from pipeprep.files.listing import Samples
from pipeprep.files.patterns import Pattern, as_literal, quoted
from pipeprep.files.tree import Tree
from pipeprep.imaging.registry import is_named_like_dicom
from pipeprep.model.errors import DataError, Fault, UsageError
from pipeprep.model.labels import Labels
from pipeprep.model.series import SERIES
from pipeprep.model.wording import counted, listed, shortened
from pipeprep.tables.targets.folder_roles import Role, role_of, split_in

_NAME_PATTERNS = (
    *("{label}" + mark + "{number:d}" for mark in ("__", "_", ".", "-", " ", "")),
    "{label} ({number:d})",
    *(start + mark + "*" for start in ("{label}", "{label:d}") for mark in "_-."),
    *("{label}" + "_*" * count for count in range(2, 7)),
)
_SAMPLED_NAMES, _MOST_OFFERS = 500, 7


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
        return role_of(self.names(level), all(map(is_named_like_dicom, self.paths)))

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
    offers: list[tuple[str, list[str]]] = []
    if by_group and needs_group:
        offers += [(_joined(pieces | {level: group_piece}, levels), []) for level in candidates]
    for level in candidates:
        groups = _likely_group(levels, level, candidates, settings) if needs_group else []
        named = pieces | {level: f"{{{label}}}"} | dict.fromkeys(groups, group_piece)
        offers.append((_joined(named, levels), left_out[level]))
    # A class may be several folders deep, as church/indoor is.
    for level in candidates[:-1]:
        if level > max(pieces, default=-1):
            offers.append((_joined(pieces | {level: f"{{{label}:path}}"}, levels), []))
    if not offers:
        offers.append((_joined(pieces, levels, name_pattern(levels.paths, label)), []))
    lines = []
    for text, more in offers[:_MOST_OFFERS]:
        pattern = Pattern(text)
        is_grouped = settings.folds and not settings.group and group in pattern.names
        line = " ".join([f"  {pattern}", *more, *[f"--group {group}"] * bool(is_grouped)])
        is_of_folders = text.endswith("/*") and not more
        lines.append(f"{line}  # {_outcome(pattern, label, levels)}" if is_of_folders else line)
    return lines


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


def _joined(pieces: dict[int, str], levels: Levels, ending: str | None = None) -> str:
    """The pattern with these pieces at their levels, and any folders at the others."""
    depth = max(pieces, default=-1) + 1
    parts = [pieces.get(level, "*") for level in range(depth)]
    if levels.depth > depth and not any(part.endswith(":path}") for part in parts):
        is_even = all(len(folder) == levels.depth for folder in levels.folders)
        parts += ["*"] * (levels.depth - depth) if is_even else ["**"]
    return "/".join([*parts, ending or "*"])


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


def name_pattern(paths: Sequence[str], label: str = "label") -> str | None:
    """A pattern for the files' own names, if most seem to begin with one of a few classes."""
    names = [path.rpartition("/")[2] for path in paths[:: 1 + len(paths) // _SAMPLED_NAMES]]
    for text in _NAME_PATTERNS:
        try:
            labels = Pattern(text).match(names).columns["label"]
        except DataError:
            continue
        if len(labels) >= 0.8 * len(names) and 1 < len(set(labels)) <= 0.8 * len(labels):
            return text.replace("label", label)
    return None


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


def way_to_a_target(labels: Labels, samples: Samples) -> str:
    if columns := [name for name in labels.columns if name != labels.id_column]:
        return f"No target. Name one with --target; columns: {listed(columns, 30)}"
    folders = "**/" if any("/" in name for name in samples.names) else ""
    example = Pattern(
        folders + (name_pattern(samples.names) or "{label}" + ("/*" if folders else "_*"))
    )
    return f"No target. If the paths hold it, add {example} or the like; else --labels FILE."
