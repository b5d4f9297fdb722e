"""`pack`: images and a label table into one store for each size."""

from pathlib import Path

from pipeprep.build.job import make_job
from pipeprep.build.run import run
from pipeprep.build.summary import BuildReport
from pipeprep.config.settings import PackSettings
from pipeprep.model.errors import UsageError
from pipeprep.store.opening import format_for, is_store_name


def pack(settings: PackSettings) -> BuildReport:
    if is_store_name(Path(settings.source)) and not is_store_name(Path(settings.store)):
        raise UsageError("the images come first, and then the store: pack SOURCE STORE")
    store_format = format_for(Path(settings.store))
    if settings.shards and not store_format.sharded:
        raise UsageError("--shards is for TFRecord stores, whose names end in .tfrec")
    if (settings.group or settings.duplicates) and not settings.folds:
        raise UsageError(f"{'--group' if settings.group else '--duplicates'} needs --folds")
    return run(
        make_job(settings, settings, settings.source, settings.store, store_format, settings.shards)
    )
