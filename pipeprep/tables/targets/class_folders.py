"""Folders as classes, where the tree has no other reading."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pipeprep.config.settings import TableSettings
from pipeprep.files.listing import Listing, Samples
from pipeprep.files.patterns import quoted
from pipeprep.model.arrays import text_array
from pipeprep.model.errors import DataError, Fault
from pipeprep.model.labels import Labels, Target
from pipeprep.model.wording import counted, listed
from pipeprep.tables.merge import Table
from pipeprep.tables.readers.contract import Sheet
from pipeprep.tables.rows.own_columns import own_sheet
from pipeprep.tables.targets.folder_roles import Role, names_a_set, split_in
from pipeprep.tables.targets.inference import doubt_about_names
from pipeprep.tables.targets.numbers import TargetColumn, encode_targets
from pipeprep.tables.targets.offers import Levels, name_patterns, offered, one_folder
from pipeprep.tables.targets.same_scenes import versions_among

_NEXT_STEPS: dict[Role | None, str] = {
    Role.IMAGES: "Name a folder of masks with --masks, or their files with --mask-pattern.",
    Role.LEFTOVERS: "Move it out, or leave it out as shown.",
}


class ClassFolders:
    """`has_field_target` says that the job learns masks or boxes."""

    def __init__(
        self, listing: Listing, samples: Samples, settings: TableSettings, has_field_target: bool
    ) -> None:
        self._listing, self._samples, self._label = listing, samples, listing.tree.label
        self._settings, self._has_field_target = settings, has_field_target

    @cached_property
    def _levels(self) -> Levels:
        return Levels(self._samples.names)

    def for_lists(self, like: Target | None) -> Sheet | None:
        """A list of ids only chooses rows, so folders that are clearly classes still label them."""
        try:
            classes = self.classes(as_written=False, like=like) or []
        except DataError:
            return None
        are_classes = set(classes) <= set(like.classes or ()) if like else len(set(classes)) > 1
        return own_sheet({"label": classes}, len(classes)) if classes and are_classes else None

    def classes(self, as_written: bool, like: Target | None) -> list[str] | None:
        """Each sample's, or None if the folders say nothing. `as_written` takes the top folders."""
        levels, varying = self._levels, self._levels.varying
        if not levels.depth:
            return None
        known = set(like.classes or ()) if like else set()
        for level in [0, *(varying or range(levels.depth))] if len(varying) < 2 else [0]:
            if as_written or known.issuperset(levels.names(level)):
                return self._folders_at(level)
        level = varying[0] if varying else 0
        if self._has_field_target and len(levels.names(level)) == len(levels.paths):
            return None  # Each image has a folder to itself, and to its masks.
        if self._has_field_target and self._settings.folds and varying:
            raise self._stop(
                f"the folders of {self._label} may be patients or videos, which --folds must keep "
                "together, or classes, which it must spread",
                offers=offered(levels, self._settings, by_group=True),
            )
        if self._has_field_target and len(set(levels.column(0))) == 1:
            return None
        role, names = levels.role(level)
        # With --like, a folder that is not among its classes is a fault in any case.
        if role and (role is Role.SPLITS or not like):
            headline = f"{self._label} holds {role.value} ({listed(names, 5)}), not classes"
            step = self._commands(level, names) if role is Role.SPLITS else _NEXT_STEPS.get(role)
            raise self._stop(headline, next_step=step)
        if len(varying) > 1:
            raise self._stop(
                f"{self._label} has {len(varying)} levels of folders that could be the classes",
                next_step=_NEXT_STEPS.get(levels.role(varying[-1])[0]),
            )
        folders = self._folders_at(level)
        if not varying and self._is_only_a_wrapper():
            return None
        if not like:
            self._refuse_versions(level, folders)
            self._refuse_unclear_names(folders)
        return folders

    def _folders_at(self, level: int) -> list[str]:
        paths = self._samples.names
        if loose := [path for path in paths if path.count("/") <= level]:
            raise DataError(
                f"{self._label} has class folders ({listed(self._levels.names(level), 5)}), and "
                f"{counted(len(loose), 'image')} outside them",
                [Fault(name, "is in no class folder") for name in sorted(loose)],
                f"Move them, or leave them out with --pattern {quoted(_classes_at(level))}. Or "
                "give --labels, or add --no-target if the folders are not classes.",
            )
        return [path.split("/", level + 1)[level] for path in paths]

    def _commands(self, level: int, splits: list[str]) -> str:
        around = "".join(f"{self._levels.names(outer)[0]}/" for outer in range(level))
        first, *others = sorted(splits, key=lambda name: split_in(name) != "train")
        lines = ["Or pack each split on its own:"]
        for name in [first, *others[:2]]:
            source, store = quoted(self._listing.tree.path_of(around + name)), quoted(f"{name}.h5")
            option = "--size 256" if name == first else f"--like {quoted(f'{first}.h5')}"
            lines.append(f"  pipeprep pack {source} {store} {option}")
        return "\n".join(lines)

    def _is_only_a_wrapper(self) -> bool:
        """For files that all lie in one folder, which is else the only class so far."""
        levels = self._levels
        return levels.depth > 1 or names_a_set(*levels.names(0)) or any(name_patterns(levels.paths))

    def _refuse_versions(self, level: int, folders: list[str]) -> None:
        if pairs := versions_among(self._listing, self._samples, folders):
            names = self._levels.names(level)
            raise self._stop(
                f"the folders of {self._label} ({listed(names)}) may hold versions of the same "
                "images, such as photos and their masks, and not classes",
                [*self._levels.shown(), *pairs[:3]],
                [one_folder(self._levels, level, name) for name in names],
                _NEXT_STEPS[Role.IMAGES],
            )

    def _refuse_unclear_names(self, folders: list[str]) -> None:
        if doubt := doubt_about_names(Counter(folders)):
            raise DataError(
                f"the class folders of {self._label} are unclear: {doubt.problem}",
                [Fault(name, "is a folder") for name in doubt.cells],
                f"Rename, merge or remove them. {self._other_ways()}",
            )

    def _other_ways(self) -> str:
        level = self._levels.varying[0] if len(self._levels.varying) == 1 else 0
        pattern = f"--pattern {quoted(_classes_at(level))} " if level else ""
        return (
            f"Or give --labels, or --no-target. If each folder of level {level + 1} is a class, "
            f"add {pattern}--target-type class."
        )

    def _stop(
        self,
        headline: str,
        faults: Sequence[Fault] = (),
        offers: Sequence[str] = (),
        next_step: str | None = None,
    ) -> DataError:
        offers = offers or offered(self._levels, self._settings)
        advice = ["Say which files to take and what their paths hold, as in", *offers]
        if any("--group" in line for line in offers):
            advice.append("{patient} stands for whatever must stay in one fold, such as a video.")
        advice += [*filter(None, [next_step]), self._other_ways()]
        return DataError(headline, faults or self._levels.shown(), "\n".join(advice))


def _classes_at(level: int) -> str:
    return "*/" * level + "{label}/**/*"


def folder_labels(
    ids: list[str], folders: list[str], as_written: bool, like: Target | None
) -> Labels:
    table, rows = Table("", ids, {"label": folders}), np.arange(len(ids))
    if like and like.kind != "class" and not as_written:
        target, targets = encode_targets(table, ["label"], rows, None, like)
    else:
        target, targets = TargetColumn(table, "label", rows).classes(as_written, like)
    return Labels(text_array(ids), {"label": text_array(folders)}, None, target, targets)
