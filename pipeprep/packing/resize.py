"""`resize`: a folder of smaller images, with the same tree and stems."""

from pathlib import Path

from pipeprep.config.option import PythonImages
from pipeprep.config.settings import ResizeSettings
from pipeprep.containers.opening import open_container
from pipeprep.model.errors import UsageError
from pipeprep.packing.inputs.origin import open_origin
from pipeprep.packing.inputs.scan import Scan
from pipeprep.packing.inputs.source import Source
from pipeprep.packing.job import Job, make_job
from pipeprep.packing.run import run
from pipeprep.packing.summary import BuildReport
from pipeprep.store.as_source import names_store
from pipeprep.store.formats.resized_folder import ResizedFolder
from pipeprep.store.opening import is_store_name


def resize(settings: ResizeSettings) -> BuildReport:
    if is_store_name(Path(settings.output)):
        raise UsageError(
            f"resize writes a folder of images; for {settings.output}, use `pipeprep pack`"
        )
    if not isinstance(settings.source, str | PythonImages):
        raise UsageError("resize takes a location or images; for paths or a store, use `pack`")
    if (
        isinstance(settings.source, str)
        and names_store(settings.source)
        and not open_container(settings.source)
    ):
        raise UsageError(
            f"resize reads image files; for a smaller store, `pipeprep pack` {settings.source}"
        )
    tree = open_origin(settings.source, None, settings.text_encoding).tree
    job = make_job(settings, settings.table_settings(), tree, settings.output, ResizedFolder())
    if not (settings.size or (job.like_steps and job.like_steps[0].size)):
        raise UsageError("resize needs --size")
    if any(tree.lies_in(output.path) for output in job.outputs):
        raise UsageError(f"the output would hold the source, {tree.label}; choose another folder")
    return run(job, _UntouchedSource(tree))


class _UntouchedSource(Source):
    """The output is written file by file, so a link into it would change the source."""

    def scan(self, job: Job) -> Scan:
        scan, label = super().scan(job), self.tree.label
        for output in job.outputs:
            if self.tree.links_into(output.path):
                raise UsageError(f"{label} has links into {output.label}; choose another output")
        return scan
