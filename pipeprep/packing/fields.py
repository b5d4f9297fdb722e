"""A job as the kinds of field see it."""

from pipeprep.fields.source import Inputs
from pipeprep.files.listing import Listing
from pipeprep.files.locations import open_tree
from pipeprep.files.scan import list_images
from pipeprep.packing.job import Job


def field_inputs(job: Job, listing: Listing) -> Inputs:
    def list_folder(location: str) -> Listing:
        tree = open_tree(location, job.settings.text_encoding)
        with job.progress.bar("scanning") as advance:
            return list_images(tree, advance, job.outputs_within(tree))

    return Inputs(
        job.settings,
        job.tree.label,
        listing,
        list_folder,
        like=job.like.schema if job.like else (),
        no_exif=job.settings.no_exif or any(step.no_exif for step in job.like_steps),
        subset=job.table.subset,
        keeps_file_names=not job.format.holds_table,
    )
