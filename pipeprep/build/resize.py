"""`resize`: a folder of smaller images, with the same tree and stems."""

import os
from pathlib import Path

from pipeprep.build.job import make_job
from pipeprep.build.run import run
from pipeprep.build.summary import BuildReport
from pipeprep.config.settings import ResizeSettings, TableSettings
from pipeprep.files.folder import Folder
from pipeprep.model.errors import UsageError
from pipeprep.store.formats.resized_folder import ResizedFolder
from pipeprep.store.opening import is_store_name


def resize(settings: ResizeSettings) -> BuildReport:
    if is_store_name(Path(settings.output)):
        raise UsageError(
            f"resize writes a folder of images; for {settings.output}, use `pipeprep pack`"
        )
    ids_alone = TableSettings(no_target=True, text_encoding=settings.text_encoding)
    job = make_job(settings, ids_alone, settings.source, settings.output, ResizedFolder())
    if not (settings.size or (job.like_steps and job.like_steps[0].size)):
        raise UsageError("resize needs --size")
    if isinstance(job.tree, Folder):
        source = Path(os.path.realpath(job.tree.root))
        if any(source.is_relative_to(output.path) for output in job.outputs):
            raise UsageError(
                f"the output would hold the source, {job.tree.label}; choose another folder"
            )
    return run(job)
