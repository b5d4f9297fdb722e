"""`verify`: check every byte of an output and, if asked, compare it with its inputs."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

from pipeprep.config.option import Frame
from pipeprep.config.resolve import checks_for_test
from pipeprep.config.settings import VerifySettings
from pipeprep.files import urls
from pipeprep.files.resize_record import RECORD_NAME, UNFINISHED_NAME, unfinished
from pipeprep.model.errors import Fault, NoStore, StoreError, UsageError, fault_lines
from pipeprep.model.labels import Labels
from pipeprep.model.recipe import differences
from pipeprep.model.report import Report, paragraph
from pipeprep.model.wording import counted, listed, printable
from pipeprep.store.duplicates import shared_images, signatures_of
from pipeprep.store.formats.contract import Stored
from pipeprep.store.formats.tfrecord import TFRecord
from pipeprep.store.manifest import REPAIR
from pipeprep.store.opening import is_store_name, local_store, open_stored
from pipeprep.system.cache import HashCache
from pipeprep.system.progress import Progress


@dataclass(frozen=True)
class Checked:
    path: str
    images: int = 0
    faults: list[Fault] = field(default_factory=list)  # damage
    changes: list[Fault] = field(default_factory=list)  # inputs added, removed or changed
    notes: list[str] = field(default_factory=list)
    recognised: bool = True  # False for what is missing, or was never a store

    def __str__(self) -> str:
        states = []
        if self.faults:
            states.append("damaged" if self.recognised else "failed")
        if self.changes:
            states.append("differs from its inputs")
        if not states:
            states.append(f"ok, {counted(self.images, 'image')}")
        lines = [f"{self.path}: {', and '.join(states)}"]
        lines += fault_lines(self.faults + self.changes)
        return "\n".join(lines + [paragraph(note, "  ") for note in self.notes])


@dataclass(frozen=True)
class VerifyReport(Report):
    stores: list[Checked]
    notes: list[str]  # how the stores relate; never a failure
    shared: list[dict[str, Any]]
    seconds: float
    failures: list[str] = field(default_factory=list)  # the notes that --strict makes failures

    @property
    def ok(self) -> bool:
        whole = not any(store.faults or store.changes for store in self.stores)
        return whole and not self.failures

    def __str__(self) -> str:
        notes = [paragraph(failure, "failed: ") for failure in self.failures]
        notes += [paragraph(note, "note: ") for note in self.notes]
        return "\n".join([*map(str, self.stores), *notes])


def verify(settings: VerifySettings) -> VerifyReport:
    started = time.perf_counter()
    settings.check_moved_fields()
    progress = Progress(settings.quiet)
    checked, whole = [], {}
    jobs = [(location, settings) for location in settings.store]
    jobs += [
        (test.store[0], test) for test in checks_for_test(settings) if os.path.exists(test.store[0])
    ]
    for location, own in jobs:
        label = urls.redacted(location)
        try:
            path = local_store(location, recheck=True)
            if stored := _open(path, label):
                result = _check(stored, label, own, progress)
                if stored.format.holds_table and not result.faults:
                    whole[label] = stored
            else:
                result = _check_foreign(path, label, own, progress)
        except StoreError as error:
            cause = error.headline.removeprefix(label).lstrip(": ")
            result = Checked(
                label,
                faults=[Fault(label, cause), *error.faults],
                notes=[error.advice] if error.advice else [],
                recognised=not isinstance(error, NoStore),
            )
        except OSError as error:
            result = Checked(label, faults=[Fault(label, f"cannot be read: {error.strerror}")])
        if result.faults:
            HashCache(Path(os.path.realpath(location))).distrust_output()
        checked.append(result)
    notes, shared, serious = compare(whole) if len(whole) > 1 else ([], [], [])
    failures = serious if settings.strict else []
    notes = [note for note in notes if note not in failures]
    return VerifyReport(checked, notes, shared, time.perf_counter() - started, failures)


def _open(path: Path, label: str) -> Stored | None:
    """None for what pipeprep did not write, which may be another tool's TFRecords."""
    if (path / UNFINISHED_NAME).exists():
        raise unfinished(label)
    if (path / RECORD_NAME).exists():
        from pipeprep.store.formats.resized_folder import ResizedFolder

        return ResizedFolder().read(path)
    if path.is_dir():
        return TFRecord().read(path) if TFRecord().owns(path) else None
    if path.exists() and (not is_store_name(path) or path.suffix.lower() in TFRecord.suffixes):
        return None
    return open_stored(path)


def _check(stored: Stored, label: str, settings: VerifySettings, progress: Progress) -> Checked:
    contents, is_folder = stored.contents, not stored.format.holds_table
    if is_folder and settings.labels:
        raise UsageError(f"{label} is a resized folder, which holds no labels to compare")
    with progress.bar("verifying", len(contents)) as advance:
        faults = stored.faults(advance)
    changes = []
    if not stored.damaged_arrays and (settings.source or settings.labels):
        from pipeprep.inspect.table_changes import changes_inside, label_changes
        from pipeprep.packing.inputs.origin import open_origin

        encoding = settings.text_encoding or contents.options.get("text_encoding")
        if settings.source:
            id_option = contents.options.get("id", contents.labels.id_column)
            source = open_origin(settings.source, id_option, encoding)
            changes += source.changes(contents, settings, encoding, progress)
            if source.table_inside and not is_folder:
                known, found = (
                    {one.name for one in changes},
                    changes_inside(contents.by_file(), source.table_inside),
                )
                changes += [fault for fault in found if fault.name not in known]
        tables = (settings.source,) if isinstance(settings.source, Frame) else ()
        if tables or settings.labels:
            changes += label_changes(contents.by_file(), tables + settings.labels, encoding)
    notes = []
    if is_folder and (faults or changes):
        notes.append("Run `pipeprep resize` again to put its own files right.")
    elif faults or changes:
        notes.append(REPAIR if faults else "Run `pipeprep pack` again to update it.")
        if changes and settings.source and len(contents.steps) > 1:
            notes.append("If it was packed from a resized folder or a store, that is its --source.")
    return Checked(label, len(contents), faults, changes, notes)


def _check_foreign(path: Path, label: str, settings: VerifySettings, progress: Progress) -> Checked:
    from pipeprep.inspect.foreign import check_records, record_files

    files = record_files(path)
    if not files:
        raise NoStore(
            f"{label} is neither a store, a resized folder nor TFRecords",
            advice="Images to compare a store with go after --source.",
        )
    with progress.bar("verifying") as advance:
        check = check_records(files, advance)
    unchecked = ["whether labels and pixels are the right ones", "whether a whole file is missing"]
    if check.uncounted_files:
        unchecked.append(
            f"the count of {counted(check.uncounted_files, 'file')} with none in the name"
        )
    if check.images < check.records:
        unchecked.append("records with no JPEG, PNG, WebP or GIF in them")
    if settings.source or settings.labels:
        unchecked.append("--source and --labels")
    note = (
        f"No pipeprep manifest. Checked the CRCs of {counted(check.records, 'record')}, the counts "
        f"in the names, and the decoding of {counted(check.images, 'image')}. "
        f"Could not check: {'; '.join(unchecked)}."
    )
    return Checked(label, check.images, check.faults, notes=[note])


def compare(stores: dict[str, Stored]) -> tuple[list[str], list[dict[str, Any]], list[str]]:
    """Returns the notes, the shared images, and those of the notes that fail under --strict."""
    signatures = {name: signatures_of(stored) for name, stored in stores.items()}
    notes, shared, failures = [], [], []
    for name, other in combinations(stores, 2):
        pair, first, second = f"{name} and {other}", stores[name].contents, stores[other].contents
        same, near = shared_images(
            (stores[name], stores[other]), (signatures[name], signatures[other])
        )
        for twins, noun in ((same, "image"), (near, "near-duplicate")):
            if twins:
                shared.append({"stores": [name, other], "ids": twins, "identical": twins is same})
                examples = listed((a if a == b else f"{a} = {b}" for a, b in twins), 3)
                notes.append(f"{pair} share {counted(len(twins), noun)}: {examples}")
                failures.append(notes[-1])
        ours, theirs = first.labels.target, second.labels.target
        if ours and theirs and ours.classes != theirs.classes:
            lists = " against ".join(listed(one.classes or ["none"], 6) for one in (ours, theirs))
            notes.append(f"{pair} have different class lists: {lists}")
            failures.append(notes[-1])
        notes += [f"{pair} {text}" for text in _feature_differences(first.labels, second.labels)]
        if first.steps != second.steps:
            notes.append(f"{pair} have different recipes: {differences(first.steps, second.steps)}")
    return notes, shared, failures


def _feature_differences(first: Labels, second: Labels) -> Iterator[str]:
    targets = [
        name for labels in (first, second) if labels.target for name in labels.target.columns
    ]
    for name, values in first.categories.items():
        if name not in targets and second.categories.get(name, values) != values:
            yield f"would give different one-hot features for the column {printable(name)}"
