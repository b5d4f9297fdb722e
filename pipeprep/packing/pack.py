"""`pack`: images and a label table into one store for each size."""

import os
from dataclasses import replace
from glob import glob
from pathlib import Path

from pipeprep.config.option import Frame, flag
from pipeprep.config.resolve import settings_for_test
from pipeprep.config.settings import PackSettings
from pipeprep.files import urls
from pipeprep.model.errors import UsageError
from pipeprep.packing.inputs.origin import open_origin, paths_column
from pipeprep.packing.job import make_job
from pipeprep.packing.run import run
from pipeprep.packing.summary import BuildReport
from pipeprep.store.opening import format_for, is_store_name


def pack(settings: PackSettings) -> BuildReport:
    """With the stores of a config file's [test] table, if it has one."""
    tests = settings_for_test(settings)
    report = _pack_one(settings)
    for test in tests:
        if _is_absent(test.source):
            note = f"{test.store} was not built, since {test.source} does not exist."
            report = replace(report, notes=[*report.notes, note])
            continue
        more = _pack_one(test)
        report = replace(
            report,
            outputs=report.outputs + more.outputs,
            notes=report.notes + more.notes,
            seconds=report.seconds + more.seconds,
        )
    return report


def _is_absent(source: object) -> bool:
    """A path that leads into an archive is left for the archive to answer."""
    if not isinstance(source, str) or urls.is_url(source):
        return False
    return not (
        os.path.exists(source) or glob(source) or any(map(Path.is_file, Path(source).parents))
    )


def _pack_one(settings: PackSettings) -> BuildReport:
    source, store = settings.source, Path(settings.store)
    if isinstance(source, str) and is_store_name(Path(source)) and not is_store_name(store):
        raise UsageError("the images come first, and then the store: pack SOURCE STORE")
    store_format = format_for(store)
    if settings.shards and not store_format.sharded:
        raise UsageError("--shards is for TFRecord stores, whose names end in .tfrec")
    for name in ("group", "stratify", "duplicates"):
        if getattr(settings, name) and not settings.folds:
            raise UsageError(f"{flag(name)} needs --folds")
    if 0 < len(settings.group_columns) < len(settings.group):
        raise UsageError("--group none cannot go with another --group")
    if isinstance(source, Frame):
        if settings.channels:
            raise UsageError("for channels, give their folder as the source, and labels=DataFrame")
        id_option = settings.id or paths_column(source)
        settings = settings.changed(labels=(source, *settings.labels), id=id_option)
    opened = open_origin(source, settings.id, settings.text_encoding)
    job = make_job(settings, settings, opened.tree, settings.store, store_format, settings.shards)
    return run(opened.adjusted(job), opened)
