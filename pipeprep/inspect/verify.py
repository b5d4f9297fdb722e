"""`verify`: prove outputs whole and, if asked, still true to their inputs."""

import os
import time
from itertools import combinations
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_intdigest

from pipeprep.build.reports import Checked, VerifyReport
from pipeprep.config.settings import VerifySettings
from pipeprep.files import urls
from pipeprep.files.names import to_system
from pipeprep.files.resize_record import RECORD_NAME, UNFINISHED_NAME, ResizeRecord, unfinished
from pipeprep.model.errors import Fault, NoStore, StoreError, UsageError
from pipeprep.model.recipe import differences
from pipeprep.model.wording import counted, listed
from pipeprep.store.contents import Contents
from pipeprep.store.duplicates import shared_images
from pipeprep.store.fetch import local_store
from pipeprep.store.formats.tfrecord import TFRecord
from pipeprep.store.stored import REPAIR, format_for, is_store_name, open_stored
from pipeprep.system.hash_cache import HashCache
from pipeprep.system.progress import Progress


def verify(settings: VerifySettings) -> VerifyReport:
    """Check each store or resized folder. Damage is reported, not raised: see `report.ok`."""
    started = time.perf_counter()
    progress = Progress(settings.quiet)
    checked, whole = [], {}
    for location in settings.store:
        label = urls.redacted(location)
        try:
            result, contents = _check(
                local_store(location, recheck=True), label, settings, progress
            )
        except StoreError as error:
            cause = error.headline.removeprefix(label).lstrip(": ")
            result = Checked(
                label,
                faults=[Fault(label, cause), *error.faults],
                notes=[error.advice] * bool(error.advice),
                recognised=not isinstance(error, NoStore),
            )
            contents = None
        except OSError as error:
            result, contents = (
                Checked(label, faults=[Fault(label, f"cannot be read: {error.strerror}")]),
                None,
            )
        if result.faults:
            HashCache(Path(os.path.realpath(location))).distrust_output()
        checked.append(result)
        if contents:
            whole[label] = contents
    return VerifyReport(checked, *_compare(whole), time.perf_counter() - started)


def _check(
    path: Path, label: str, settings: VerifySettings, progress: Progress
) -> tuple[Checked, Contents | None]:
    if (path / UNFINISHED_NAME).exists():
        raise unfinished(label)
    if (path / RECORD_NAME).exists():
        return _check_folder(path, label, settings, progress), None
    is_single_file = is_store_name(path) and not (format_for(path).sharded or path.is_dir())
    if path.exists() and not is_single_file and not TFRecord().owns(path):
        return _check_foreign(path, label, settings, progress), None
    stored = open_stored(path, TFRecord() if path.is_dir() else None)
    contents = stored.contents
    with progress.bar("verifying", len(contents.rows)) as advance:
        faults = stored.structure_faults() + stored.row_faults(advance)
    changes = []
    if not stored.damaged_arrays and (settings.source or settings.labels):
        from pipeprep.inspect.inputs import label_changes, store_source_changes

        changes += store_source_changes(contents, settings, progress) if settings.source else []
        changes += (
            label_changes(contents, settings.labels, settings.text_encoding)
            if settings.labels
            else []
        )
    notes = [REPAIR] if faults else ["Run `pipeprep pack` again to update it."] if changes else []
    if changes and settings.source and len(contents.steps) > 1:
        notes.append("If it was packed from a resized folder, that folder is its --source.")
    return Checked(label, len(contents.rows), faults, changes, notes), None if faults else contents


def _check_folder(path: Path, label: str, settings: VerifySettings, progress: Progress) -> Checked:
    from pipeprep.build.folder_survey import read_resized
    from pipeprep.files.folder import Folder
    from pipeprep.files.listing import list_images
    from pipeprep.inspect.inputs import folder_source_changes

    if settings.labels:
        raise UsageError(f"{label} is a resized folder, which holds no labels to compare")
    record = ResizeRecord.parse((path / RECORD_NAME).read_bytes(), label)
    present = set(list_images(Folder(str(path)), lambda count: None).names)
    faults = [
        Fault(name, "was not written by resize") for name in sorted(present - record.files.keys())
    ]
    with progress.bar("verifying", len(record.files)) as advance:
        for name, file in record.files.items():
            if name not in present:
                faults.append(Fault(name, "is missing"))
            elif (
                xxh3_64_intdigest(read_resized(os.path.join(path, to_system(name))) or b"")
                != file.checksum
            ):
                faults.append(Fault(name, "is damaged"))
            advance(1)
    changes = folder_source_changes(record, settings, progress) if settings.source else []
    notes = ["Run `pipeprep resize` again to put its own files right."] if faults or changes else []
    return Checked(
        label, len(record.files) // max(1, len(record.steps[-1].channels)), faults, changes, notes
    )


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


def _compare(stores: dict[str, Contents]) -> tuple[list[str], list[dict[str, Any]]]:
    notes, shared = [], []
    for (name, first), (other, second) in combinations(stores.items(), 2):
        pair = f"{name} and {other}"
        if twins := shared_images(first, second):
            shared.append({"stores": [name, other], "ids": twins})
            examples = listed((a if a == b else f"{a} = {b}" for a, b in twins), 3)
            notes.append(f"{pair} share {counted(len(twins), 'image')}: {examples}")
        ours, theirs = first.labels.target, second.labels.target
        if ours and theirs and ours.classes != theirs.classes:
            lists = (listed(target.classes or ["none"], 6) for target in (ours, theirs))
            notes.append(f"{pair} have different class lists: {' against '.join(lists)}")
        if first.steps != second.steps:
            notes.append(f"{pair} have different recipes: {differences(first.steps, second.steps)}")
    return notes, shared
