"""Top folders as classes, unless the tree shows that they may be something else."""

import re
from collections import Counter

import numpy as np

from pipeprep.files.listing import Listing
from pipeprep.files.tree import Tree
from pipeprep.imaging.registry import is_named_like_dicom
from pipeprep.model.arrays import text_array
from pipeprep.model.errors import DataError, Fault
from pipeprep.model.labels import Labels, Target
from pipeprep.model.wording import counted, escaped, listed, printable
from pipeprep.tables.merge import Table
from pipeprep.tables.targets.folder_roles import (
    is_split,
    leftovers_among,
    parts_among,
    patients_among,
    split_in,
    splits_among,
)
from pipeprep.tables.targets.inference import doubt_about_names
from pipeprep.tables.targets.numbers import TargetColumn, encode_targets
from pipeprep.tables.targets.paired_folders import (
    MOST_PAIRED_FOLDERS,
    Files,
    images_and_masks,
    versions_among,
)

_AS_WRITTEN = "If each folder really is a class, add --target-type class."
# Sub-folders that every class may have: person/session1, person/2024-05-01, benign/40X.
_OCCASION = re.compile(
    r"(?i)(session|sess?|day|week|visit|take|cam|camera|seq|sequence|clip|vid|video|study|series"
    r"|scan|batch|run|trial|view|shot|rec|recording|plate)[-_ ]?([0-9]+|[-_ ][a-z])"
    r"|(19|20)[0-9]{2}([-_.]?[0-9]{2}){0,2}|[0-9]+x"
)
_MOST_COMMANDS = 6


def folder_labels(
    listing: Listing, ids: list[str], as_written: bool, like: Target | None
) -> Labels:
    """`as_written` means that --target-type class was given, so every top folder is a class."""
    tree = listing.tree
    folders = [name.partition("/")[0] if "/" in name else "" for name in ids]
    names = sorted(set(folders) - {""})
    known = set(like.classes or ()) if like else set()
    settled = as_written or known.issuperset(names)
    if not settled:
        _refuse_splits(tree, names)
    if loose := [name for name, folder in zip(ids, folders, strict=True) if not folder]:
        raise DataError(
            f"{tree.label} has class folders ({listed(names, 5)}), and "
            f"{counted(len(loose), 'image')} outside them",
            [Fault(name, "is in no class folder") for name in loose],
            "Move them, give --labels, or add --no-target if the folders are not classes.",
        )
    # With --like, a folder that is not among its classes is a fault in any case.
    if not settled and not like:
        _refuse_patients(listing, names)
        _refuse_pairs(tree, names, ids)
        _refuse_inner_classes(tree, names, ids)
        _refuse_wrappers(tree, names, ids)
        _refuse_odd_names(tree, names, Counter(folders))
    table = Table("", ids, {"label": folders})
    rows = np.arange(len(ids))
    if like and like.kind != "class" and not as_written:
        target, targets = encode_targets(table, ["label"], rows, None, like)
    else:
        target, targets = TargetColumn(table, "label", rows).classes(as_written, like)
    return Labels(text_array(ids), {"label": text_array(folders)}, None, target, targets)


def _refuse_splits(tree: Tree, names: list[str]) -> None:
    if splits := splits_among(names):
        raise DataError(
            f"{tree.label} holds splits ({listed(splits)}), not classes",
            advice="\n".join(["Pack each on its own:", *_commands(tree, splits), _AS_WRITTEN]),
        )


def _commands(tree: Tree, splits: list[str]) -> list[str]:
    first = next((name for name in splits if split_in(name) == "train"), splits[0])
    commands = [[tree.path_of(first), f"{first}.h5", "--size", "256"]]
    for name in splits[:_MOST_COMMANDS]:
        if name != first:
            commands.append([tree.path_of(name), f"{name}.h5", "--like", f"{first}.h5"])
    # Double quotes are the kind that every shell takes.
    quoted = ([f'"{word}"' if " " in word else word for word in words] for words in commands)
    return [escaped("  pipeprep pack " + " ".join(words)) for words in quoted]


def _refuse_patients(listing: Listing, names: list[str]) -> None:
    if patients := patients_among(names, all(map(is_named_like_dicom, listing.names))):
        raise DataError(
            f"{listing.tree.label} holds what may be patients or studies "
            f"({listed(patients, 5)}), not classes",
            advice=f"Give --labels, or add --no-target. {_AS_WRITTEN}",
        )


def _refuse_pairs(tree: Tree, names: list[str], ids: list[str]) -> None:
    if not 1 < len(names) <= MOST_PAIRED_FOLDERS:
        return
    files: Files = {name: set() for name in names}
    for path in ids:
        folder, _, rest = path.partition("/")
        files[folder].add(rest)
    if found := images_and_masks(files):
        images, masks = found
        raise DataError(
            f"{tree.label} holds {printable(images)} beside {listed(masks)}, which look like "
            "images and their masks, not classes",
            advice=f"Pack {printable(tree.path_of(images))} on its own, with any masks as "
            f"--masks. {_AS_WRITTEN}",
        )
    if versions := versions_among(files):
        one, other, pairs = versions
        raise DataError(
            f"{tree.label} holds {printable(one)} beside {printable(other)}, whose files pair up "
            "by name, so they may be two versions of each image and not classes",
            [Fault(f"{one}/{first}", f"goes with {other}/{second}") for first, second in pairs],
            "Pack each folder on its own or, if one holds masks, name it with --masks. "
            f"{_AS_WRITTEN}",
            shown=3,
        )


def _refuse_inner_classes(tree: Tree, names: list[str], ids: list[str]) -> None:
    paths = {name.rpartition("/")[0] for name in ids}
    pairs = sorted({tuple(path.split("/")[:2]) for path in paths if "/" in path})
    if pairs and len(names) == 1:
        raise DataError(
            f"{tree.label} holds only {printable(names[0])}, which has folders of its own",
            advice=f"If those are the classes, pack {printable(tree.path_of(names[0]))}. "
            f"If there are none, add --no-target. {_AS_WRITTEN}",
        )
    uses = Counter(inner for _, inner in pairs if not _OCCASION.fullmatch(inner))
    repeated = [inner for inner, count in uses.items() if count > 1]
    if len(repeated) > 1 and 2 * sum(uses[inner] for inner in repeated) > len(pairs):
        holders = list(dict.fromkeys(top for top, inner in pairs if uses[inner] > 1))
        raise DataError(
            f"the folders of {tree.label} ({listed(holders, 5)}) repeat the same sub-folders "
            f"({listed(repeated, 5)}), so they may be splits and not classes",
            advice="\n".join(
                [
                    "If the sub-folders are the classes, give --labels or pack each on its own:",
                    *_commands(tree, holders),
                    _AS_WRITTEN,
                ]
            ),
        )


def _refuse_wrappers(tree: Tree, names: list[str], ids: list[str]) -> None:
    """Stop if the classes lie a level down: in a split, a second copy, or folders by letter."""
    below: dict[str, set[str]] = {name: set() for name in names}
    for path in {name.rpartition("/")[0] for name in ids}:
        top, *inner = path.split("/")
        below[top].update(name for name in inner if not _OCCASION.fullmatch(name))
    branching = [name for name in names if len(below[name]) > 1]
    if len(branching) == 1 and is_split(branching[0]):
        raise DataError(
            f"{tree.label} holds a split, {printable(branching[0])}, with folders of its own",
            advice=f"If those are the classes, pack {printable(tree.path_of(branching[0]))}. "
            f"{_AS_WRITTEN}",
        )
    present = set(names)
    for name in names:
        again = sorted((below[name] & present) - {name})
        if again and len(again) >= min(2, len(names) - 2) and not name.isdigit():
            raise DataError(
                f"{tree.label} holds {listed(again, 5)} both at the top and in {printable(name)}",
                advice=f"If it was unpacked twice, move one copy out. {_AS_WRITTEN}",
            )
    if branching and all(
        name.isalpha() and {inner[0] for inner in below[name] if inner[:2].isalpha()} == {name}
        for name in names
    ):
        raise DataError(
            f"{tree.label} sorts its folders by their first letter ({listed(names, 5)})",
            advice=f"If the folders inside are the classes, give --labels. {_AS_WRITTEN}",
        )


def _refuse_odd_names(tree: Tree, names: list[str], images: Counter[str]) -> None:
    if parts := parts_among(names):
        raise DataError(
            f"{tree.label} holds what may be parts of one set ({listed(parts, 5)}), not classes",
            advice=f"Give --labels, or add --no-target. {_AS_WRITTEN}",
        )
    if leftovers := leftovers_among(names):
        raise DataError(
            f"{tree.label} holds what may be a backup, a split or a leftover, and not a class",
            [Fault(name, "is named like one") for name in leftovers],
            f"Move it out. {_AS_WRITTEN}",
        )
    if doubt := doubt_about_names(images):
        raise DataError(
            f"the class folders of {tree.label} are unclear: {doubt.problem}",
            [Fault(name, "is a folder") for name in doubt.cells],
            f"Rename, merge or remove them. {_AS_WRITTEN}",
        )
