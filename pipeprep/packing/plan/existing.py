"""What is at an output's path, and what an update may not do to it without --overwrite."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace

from pipeprep.files.patterns import Pattern
from pipeprep.model.arrays import checksum, locate, texts
from pipeprep.model.errors import Fault, StoreError
from pipeprep.model.labels import FOLD, Labels
from pipeprep.model.recipe import differences
from pipeprep.model.schema import Field
from pipeprep.model.sealed import NewerFormat
from pipeprep.model.wording import counted, dimensions, listed, plural, printable
from pipeprep.packing.job import Output
from pipeprep.store.contents import Contents
from pipeprep.store.formats.contract import Stored
from pipeprep.store.manifest import COLUMN_PREFIX, label_arrays
from pipeprep.system.cache import HashCache, stamp
from pipeprep.tables.folds.drawing import FoldSpec

_OVERWRITE = "Add --overwrite to replace it, or choose another name."
_OTHER_IMAGES = (
    "It has no image in common with this job, so choose another name. --overwrite would delete it."
)


@dataclass(frozen=True)
class Existing:
    output: Output
    present: bool  # whether pipeprep has written anything there
    stored: Stored | None  # None too if its manifest cannot be read
    stamp: int | None  # of its files' sizes and times
    cache: HashCache

    @property
    def contents(self) -> Contents | None:
        return self.stored.contents if self.stored else None

    @property
    def is_trusted(self) -> bool:
        """Whether its files are untouched since a build last found or left them whole."""
        return self.stamp is not None and self.stamp == self.cache.stamp

    def has_intact(self, *arrays: str) -> bool:
        return self.stored is not None and not set(arrays) & set(self.stored.damaged_arrays)

    def has_changed(self) -> bool:
        output = self.output
        present = output.format.holds_output(output.path, output.label)
        return present != self.present or (
            present and stamp_of(output, self.contents) != self.stamp
        )

    def touch(self) -> int | None:
        """Give an output that is whole the present time, so that make sees it as up to date.

        Returns the stamp to trust from now on. A read-only output stays as it is.
        """
        output = self.output
        if not output.path.is_file():  # A folder's own time is no part of the stamp.
            with suppress(OSError):
                os.utime(output.path)
            return self.stamp
        now = stamp_of(output, self.contents)
        if now != self.stamp:  # Another rank has touched it, or something has written to it.
            return HashCache(output.path).stamp
        with suppress(OSError):
            os.utime(output.path)
        return stamp_of(output, self.contents)


def open_existing(output: Output, overwrite: bool) -> Existing:
    cache = HashCache(output.path)
    if not output.format.holds_output(output.path, output.label):
        return Existing(output, False, None, None, cache)
    try:
        stored = output.format.read(output.path)
    except StoreError as error:
        if isinstance(error, NewerFormat) and not overwrite:
            raise
        return Existing(output, True, None, stamp_of(output, None), cache)
    return Existing(output, True, stored, stamp_of(output, stored.contents), cache)


def stamp_of(output: Output, contents: Contents | None) -> int | None:
    try:
        return stamp(output.format.files(output.path, contents))
    except OSError:
        return None


def _with_sources_functions(old: Contents, new: Contents) -> Contents:
    """A source store that was rebuilt with a changed function is a changed source.

    That is no other recipe of this job's, so its rows are made again without --overwrite.
    """
    rebuilt = (
        replace(before, transform_hash=now.transform_hash, decode_hash=now.decode_hash)
        for before, now in zip(old.steps, new.steps[: max(new.made_from, default=0)], strict=False)
    )
    steps = tuple(rebuilt)
    return replace(old, steps=steps + old.steps[len(steps) :])


def check_update(existing: Existing, new: Contents) -> None:
    """Raises StoreError unless `new` keeps all that the existing output has."""
    output, stored = existing.output, existing.stored
    if not existing.present:
        return
    if output.format.was_extended(output.path):
        raise StoreError(f"another program has added to {output.label}", advice=_OVERWRITE)
    if not existing.has_intact("ids"):
        _refuse_another_job(existing, new)
    if stored is None:
        return
    old = stored.contents
    # If every row would go, any other difference is beside the point.
    refuse_lost_rows(existing, new.labels, at_least=len(old))
    if not new.makes_rows_like(_with_sources_functions(old, new)):
        how = differences(old.steps, new.steps) or _field_differences(old, new)
        raise StoreError(f"{output.label} was made with another recipe: {how}", advice=_OVERWRITE)
    if "pattern" in old.options and "pattern" not in new.options:
        raise StoreError(
            f"{output.label} was made with {Pattern(old.options['pattern'])}",
            advice=f"Give that too. Otherwise: {_OVERWRITE}",
        )
    if old.labels.id_column and not new.labels.id_column:
        raise StoreError(f"{output.label} would lose its table, from --labels", advice=_OVERWRITE)
    refuse_lost_rows(existing, new.labels)
    if problem := _lost_folds(old, new) or _changed_target(old, new) or _moved_one_hot(old, new):
        lost_folders = old.labels.target and not (new.labels.target or new.labels.columns)
        keep = "To keep its folders as classes, add --target-type class. " if lost_folders else ""
        raise StoreError(f"{output.label} would {problem}", advice=keep + _OVERWRITE)
    by_target = old.folds and not FoldSpec.from_json(old.folds).stratify
    if by_target and old.labels.target is None and new.labels.target:
        raise StoreError(
            f"the folds of {output.label} were drawn without a target, so are not stratified",
            advice="Add --overwrite to draw them afresh; no image is decoded again.",
        )


def refuse_lost_rows(existing: Existing, new: Labels, at_least: int = 1) -> None:
    """None are known where the existing ids are damaged."""
    if not (existing.contents and existing.has_intact("ids")):
        return
    # A file that has changed may have fewer parts.
    output, old_ids = existing.output, existing.contents.labels.originals
    if len(lost := old_ids[locate(old_ids, new.originals) < 0]) >= at_least:
        names = dict.fromkeys(texts(lost))
        raise StoreError(
            f"{output.label} would lose {counted(len(lost), output.format.row_noun)}",
            [Fault(name, "is not the id of any usable input now") for name in names],
            _OTHER_IMAGES if len(lost) == len(old_ids) else _OVERWRITE,
        )


def refuse_redrawn_folds(existing: Existing, new: Contents) -> None:
    """Damaged folds are repaired only by a draw that comes out as they were."""
    are_damaged = existing.present and not existing.has_intact("ids", COLUMN_PREFIX + FOLD)
    if (
        new.folds
        and are_damaged
        and existing.output.format.identity(existing.output.path) != new.identity()
    ):
        raise StoreError(
            f"the folds of {existing.output.label} are damaged, and a new draw would differ",
            advice="Add --overwrite to draw them afresh. Models trained on the old folds will then "
            "have seen part of each validation fold.",
        )


def _refuse_another_job(existing: Existing, new: Contents) -> None:
    """A store that has lost its ids is replaced only by the job that made it."""
    output, stored = existing.output, existing.stored
    identity = output.format.identity(output.path)
    if identity and identity.job == new.identity().job:
        return
    if stored and stored.manifest["arrays"]["ids"]["checksum"] == checksum(
        label_arrays(new.labels)["ids"]
    ):
        return
    advice = "Add --overwrite to build it again; any folds are then drawn afresh."
    if identity:
        advice = f"Its rows or options were not this job's, or it has been updated since. {advice}"
    raise StoreError(
        f"{output.label} is damaged, so pipeprep cannot tell what it would lose to this job",
        advice=advice,
    )


def notes_on_update(existing: Existing, new: Contents) -> list[str]:
    """What an update changes that the user may have built on."""
    label, old, target, notes = existing.output.label, existing.contents, new.labels.target, []
    groups = FoldSpec.from_json(new.folds).groups if new.folds else ()
    for name, before in old.labels.categories.items() if old else ():
        added = new.labels.categories.get(name, before)[len(before) :]
        is_feature = name not in groups and not (target and name in target.columns)
        if added and is_feature:
            notes.append(
                f"In {label}, the column {printable(name)} has new values ({listed(added, 4)}), so "
                "as a one-hot feature it is wider. Pack any store made --like it again."
            )
    return notes


def _field_differences(old: Contents, new: Contents) -> str:
    before, after = ({plural(field.name): field for field in one.schema} for one in (old, new))
    found = [f"it has {name}, and this job has none" for name in before if name not in after]
    found += [f"it has no {name}" for name in after if name not in before]
    for name in [name for name in before if name in after]:
        first, second = _facts(before[name]), _facts(after[name])
        found += [
            f"{name} with {fact} {first.get(fact, 'none')} against {second.get(fact, 'none')}"
            for fact in first | second
            if first.get(fact) != second.get(fact)
        ]
    return "; ".join(found)


def _facts(field: Field) -> dict[str, str]:
    size = dimensions(field.size) if field.size else "of their own"
    options = {
        name: listed(value, 70) if isinstance(value, list) else printable(str(value))
        for name, value in field.options.items()
    }
    return {"size": size, "dtype": field.dtype, "encoding": field.encoding} | options


def _lost_folds(old: Contents, new: Contents) -> str | None:
    if old.folds and not _keeps_folds(old, new, spec := FoldSpec.from_json(old.folds)):
        return f"lose its folds, from {spec}"
    if old.labels.folds is not None and (new.labels.folds is None or (new.folds and not old.folds)):
        return "lose its fold column"
    return None


def _keeps_folds(old: Contents, new: Contents, spec: FoldSpec) -> bool:
    if not new.folds or replace(FoldSpec.from_json(new.folds), part=spec.part) != spec:
        return False
    if not spec.part or new.folds.get("part"):
        return True
    # The part has either grown to its whole source, or been divided anew.
    folds = new.labels.columns[FOLD][locate(old.labels.originals, new.labels.originals)]
    return bool((folds == old.labels.columns[FOLD]).all())


def _changed_target(old: Contents, new: Contents) -> str | None:
    before, after = old.labels.target, new.labels.target
    if before is None:
        return None
    if after is None or after.meaning != before.meaning:
        return f"change its target from {before} to {after or 'none'}"
    old_classes, classes = before.classes or [], after.classes or []
    if classes[: len(old_classes)] != old_classes:
        return f"change its class numbers, from {listed(old_classes, 6)} to {listed(classes, 6)}"
    return None


def _moved_one_hot(old: Contents, new: Contents) -> str | None:
    for name, before in old.labels.categories.items():
        if new.labels.categories.get(name, before)[: len(before)] != before:
            return f"change the one-hot positions of its column {printable(name)}"
    return None
