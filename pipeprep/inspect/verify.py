"""`verify`: check every byte of an output and, if asked, compare it with its inputs."""

import os
import time
from pathlib import Path

from pipeprep.config.option import Frame
from pipeprep.config.resolve import checks_for_test
from pipeprep.config.settings import VerifySettings
from pipeprep.files import urls
from pipeprep.files.resize_record import RECORD_NAME, UNFINISHED_NAME, unfinished
from pipeprep.inspect.findings import Checked, VerifyReport
from pipeprep.model.errors import Fault, NoStore, StoreError, UsageError
from pipeprep.model.wording import counted
from pipeprep.store.fetch import local_store
from pipeprep.store.formats.contract import Stored
from pipeprep.store.formats.tfrecord import TFRecord
from pipeprep.store.manifest import REPAIR
from pipeprep.store.opening import format_for, is_store_name, open_stored
from pipeprep.system.cache import HashCache
from pipeprep.system.progress import Progress


def verify(settings: VerifySettings) -> VerifyReport:
    started = time.perf_counter()
    if settings.masks and not (settings.source or settings.config):
        raise UsageError("--masks needs --source, to tell which image each mask belongs to")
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
                if not (result.faults or stored.format.in_place):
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
    if len(whole) < 2:
        return VerifyReport(checked, [], [], time.perf_counter() - started)
    from pipeprep.inspect.comparison import compare

    notes, shared, serious = compare(whole)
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
    if path.exists() and (not is_store_name(path) or format_for(path).sharded):
        return None
    return open_stored(path)


def _check(stored: Stored, label: str, settings: VerifySettings, progress: Progress) -> Checked:
    contents, is_folder = stored.contents, stored.format.in_place
    if is_folder and settings.labels:
        raise UsageError(f"{label} is a resized folder, which holds no labels to compare")
    with progress.bar("verifying", len(contents)) as advance:
        faults = stored.faults(advance)
    changes = []
    if not stored.damaged_arrays and (settings.source or settings.labels):
        from pipeprep.inspect.image_changes import source_changes
        from pipeprep.inspect.table_changes import label_changes

        encoding = settings.text_encoding or contents.options.get("text_encoding")
        if settings.source:
            changes += source_changes(
                contents, settings.source, encoding, settings.jobs, progress, settings.masks
            )
        tables = (settings.source,) if isinstance(settings.source, Frame) else ()
        if tables or settings.labels:
            changes += label_changes(contents, tables + settings.labels, encoding)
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
