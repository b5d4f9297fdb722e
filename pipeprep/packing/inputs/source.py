"""What a build asks of its source. These are the answers for original images in any `Tree`.

A new place to take images from is a `Tree`. Only a source whose rows are made already, as a store's
are, needs a subclass here.
"""

from collections.abc import Generator, Sequence
from dataclasses import replace

import numpy as np

from pipeprep.files.listing import Listing
from pipeprep.files.paths import Paths
from pipeprep.files.scan import list_images
from pipeprep.files.tree import Tree
from pipeprep.model.arrays import Array, locate
from pipeprep.model.recipe import Steps
from pipeprep.packing.inputs.sources import Sources, scan
from pipeprep.packing.job import Job
from pipeprep.packing.plan.existing import Existing
from pipeprep.packing.plan.probe import Probe
from pipeprep.packing.plan.reuse import Donor, Outline, RowPlaces, find_rows
from pipeprep.packing.render.dispatch import Dispatcher
from pipeprep.packing.render.worker import Results, Work
from pipeprep.store.contents import Contents
from pipeprep.system.progress import Progress


class Source:
    """The methods are in the order in which a build calls them."""

    holds_originals = True

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    def fitted(self, job: Job) -> Job:
        """The job as it applies to this source. Raises UsageError if it cannot."""
        return job

    def scan(self, job: Job) -> Sources:
        any_kind = bool(job.decoder) or any(step.decode for step in job.like_steps)
        listing = self.listing(job.progress, any_kind, job.outputs_within(self.tree))
        for output in job.outputs:
            output.format.check_source(output.path, output.label, self.tree)
        return scan(job, listing)

    def listing(self, progress: Progress, any_kind: bool, exclude: tuple[str, ...] = ()) -> Listing:
        with progress.bar("scanning") as advance:
            return list_images(self.tree, advance, exclude, any_kind)

    def known_hashes(self, job: Job, sources: Sources, existing: Sequence[Existing]) -> Array:
        """Those that take no reading."""
        hashes = np.zeros(sources.tokens.shape, np.uint64)
        if not job.settings.overwrite:  # That is the way out where file times have misled us.
            for old in existing:
                hashes = sources.recalled(hashes, old.cache.tokens, old.cache.hashes)
        return hashes

    def common_size(self, probe: Probe, steps: Steps) -> tuple[int, int]:
        return probe.common_size(steps)

    def passed_on(
        self, job: Job, sources: Sources, new: Contents, old: Contents | None, todo: Steps
    ) -> Contents:
        """`new`, which is to replace `old`, with all that the source knows besides its images."""
        return new

    def hashes_to_compare(
        self, job: Job, dispatcher: Dispatcher, hashes: Array, donors: list[Donor]
    ) -> Array:
        """`hashes`, completed for every row that a donor offers."""
        sources, offered = dispatcher.sources, np.zeros(len(hashes), bool)
        for donor in donors:
            offered |= locate(sources.ids, donor.ids) >= 0
            if donor.entries is not None and not job.settings.overwrite:
                hashes = sources.recalled(hashes, donor.entries["tokens"], donor.index["source"])
        return dispatcher.hashed(hashes, offered)

    def reusable(self, job: Job, sources: Sources, hashes: Array, outline: Outline) -> RowPlaces:
        """The rows that need not be made."""
        wanted = hashes[:, sources.columns_for(outline.contents.schema)]
        return find_rows(sources.ids, wanted, outline.donors, job.settings.lenient)

    def batches(
        self, job: Job, dispatcher: Dispatcher, work: Work, needs: Array, row_bytes: int
    ) -> Generator[Results, None, None]:
        """Make the other rows. `needs` says which outputs want each."""
        return dispatcher.batches(work, np.asarray(needs.any(axis=1)), needs, row_bytes, "resizing")


class PathSource(Source):
    tree: Paths

    def listing(self, progress: Progress, any_kind: bool, exclude: tuple[str, ...] = ()) -> Listing:
        with progress.bar("scanning"):
            return replace(self.tree.listing(), any_kind=any_kind)
