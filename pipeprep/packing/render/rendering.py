"""Step 2: the rows that no donor supplies, made by the workers and handed over in order."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from itertools import compress

import numpy as np

from pipeprep.files.resize_record import ResizeRecord
from pipeprep.model.arrays import Array
from pipeprep.packing.inputs.scan import combined_hash
from pipeprep.packing.plan.planning import Plan
from pipeprep.packing.render.worker import RenderedRows, Request, Results, Work
from pipeprep.tables.catalog import Catalog

_LONG_JOB_BYTES = 100_000_000


def render(plan: Plan, needs: Array) -> Generator[Results, None, None]:
    """`needs` says which outputs want each planned row."""
    work = work_for(plan, needs)
    batches = plan.source.batches(plan.job, plan.dispatcher, work, needs, plan.row_bytes)
    with closing(batches):
        for batch in batches:
            yield checked_against_resize(batch, plan.sources.images)


def work_for(plan: Plan, needs: Array) -> Work:
    job, outputs = plan.job, plan.outputs
    return replace(
        plan.dispatcher.plain_work,
        requests=[Request(one.steps, one.contents.schema, one.wants_signatures) for one in outputs],
        transform=job.transform,
        decoder=job.decoder,
        lenient=job.settings.lenient,
        skips_bad=job.settings.skip_bad,
        is_long=bool(plan.sources.sizes[needs.any(axis=1)].sum() >= _LONG_JOB_BYTES),
    )


def checked_against_resize(batch: Results, images: Catalog) -> Results:
    """The batch as it is, unless its images come from a resized folder."""
    if record := images.listing.resized:
        return batch._replace(made=[_as_resized(one, images, record) for one in batch.made])
    return batch


def _as_resized(made: RenderedRows, images: Catalog, record: ResizeRecord) -> RenderedRows:
    """Hold rows to the record of the resized folder that they come from.

    Its checksums see damage that no decoder can, and it knows the size of the originals.
    """
    faults, sizes = dict(made.faults), []
    sources = made.index["source"][:, 0].tolist()
    for row, source, files in zip(
        made.rows.tolist(), sources, images.files_of_rows(made.rows), strict=True
    ):
        recorded = [record.files[file.name] for file in files if file and file.name in record.files]
        if len(recorded) == len(files):
            if source != combined_hash([file.checksum for file in recorded]):
                faults[row] = "changed since `pipeprep resize` wrote it"
        elif source in record.by_checksum:  # Moving a file into a class folder is fine.
            recorded = [record.by_checksum[source]]
        else:
            faults[row] = "did not go through `pipeprep resize` as the others did"
        if row not in faults:
            sizes.append((recorded[0].source_height, recorded[0].source_width))
    kept = ~np.isin(made.rows, list(faults))
    index = made.index[kept]
    index["source_height"], index["source_width"] = np.reshape(sizes, (-1, 2)).T[:, :, None]
    payloads = list(compress(made.payloads, np.repeat(kept, index.shape[1])))
    signatures = None if made.signatures is None else made.signatures[kept]
    return RenderedRows(made.rows[kept], index, payloads, signatures, faults)
