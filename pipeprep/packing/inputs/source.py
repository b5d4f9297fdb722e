"""What a build and `verify` ask of a source, with the answers for original images in any `Tree`.

A new place to take images from is a `Tree`. Only a source whose rows are made already, as a store's
are, needs a subclass here.
"""

from collections.abc import Generator, Sequence
from dataclasses import replace

import numpy as np

from pipeprep import fields
from pipeprep.config.settings import VerifySettings
from pipeprep.files.listing import Listing, default_ids, group_samples
from pipeprep.files.locations import open_tree
from pipeprep.files.paths import Paths
from pipeprep.files.scan import list_images
from pipeprep.files.tree import Tree
from pipeprep.model.arrays import Array, locate, text_array, texts
from pipeprep.model.errors import Fault
from pipeprep.model.labels import Labels
from pipeprep.model.recipe import Steps
from pipeprep.packing.inputs.scan import Scan, images_among, scan
from pipeprep.packing.job import Job
from pipeprep.packing.plan.existing import Existing
from pipeprep.packing.plan.probe import Probe
from pipeprep.packing.plan.reuse import Donor, Outline, RowPlaces, find_rows
from pipeprep.packing.render.dispatch import Dispatcher
from pipeprep.packing.render.worker import Results, Work
from pipeprep.store.contents import Contents
from pipeprep.system.progress import Progress
from pipeprep.tables.catalog import LEFT_OUT_FILE, Catalog, not_left_out
from pipeprep.tables.rows.matching import NO_FILE, Matcher


class Source:
    """The methods are in the order in which a build calls them."""

    holds_originals = True

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    def adjusted(self, job: Job) -> Job:
        """The job as it applies to this source. Raises UsageError if it cannot."""
        return job

    def scan(self, job: Job) -> Scan:
        return scan(job, self.listing_for(job))

    def listing_for(self, job: Job) -> Listing:
        any_kind = bool(job.decoder) or any(step.decode for step in job.like_steps)
        return self.listing(job.progress, any_kind, job.outputs_within(self.tree))

    def listing(self, progress: Progress, any_kind: bool, exclude: tuple[str, ...] = ()) -> Listing:
        with progress.bar("scanning") as advance:
            return list_images(self.tree, advance, exclude, any_kind)

    def known_hashes(self, job: Job, sources: Scan, existing: Sequence[Existing]) -> Array:
        """Those that take no reading."""
        hashes = np.zeros(sources.tokens.shape, np.uint64)
        if not job.settings.overwrite:  # That is the way out where file times have misled us.
            for old in existing:
                hashes = sources.with_noted_hashes(hashes, old.cache.tokens, old.cache.hashes)
        return hashes

    def common_size(self, probe: Probe, steps: Steps) -> tuple[int, int]:
        return probe.common_size(steps)

    def passed_on(
        self, job: Job, sources: Scan, new: Contents, old: Contents | None, todo: Steps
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
                hashes = sources.with_noted_hashes(
                    hashes, donor.entries["tokens"], donor.index["source"]
                )
        return dispatcher.hashed(hashes, offered)

    def reusable(self, job: Job, sources: Scan, hashes: Array, outline: Outline) -> RowPlaces:
        """The rows that need not be made."""
        wanted = hashes[:, sources.columns_for(outline.contents.schema)]
        return find_rows(sources.ids, wanted, outline.donors, job.settings.lenient)

    def batches(
        self, job: Job, dispatcher: Dispatcher, work: Work, needs: Array, row_bytes: int
    ) -> Generator[Results, None, None]:
        """Make the other rows. `needs` says which outputs want each."""
        return dispatcher.batches(work, np.asarray(needs.any(axis=1)), needs, row_bytes, "resizing")

    def changes(
        self, contents: Contents, settings: VerifySettings, encoding: str | None, progress: Progress
    ) -> list[Fault]:
        """For `verify`. Every file is read and hashed, as this does not trust file times."""

        def hashed(catalog: Catalog, rows: Array) -> Array:
            dispatcher = Dispatcher(Scan((catalog,)), progress, settings.jobs)
            return dispatcher.hashed(np.zeros((len(rows), 1), np.uint64), rows)[:, 0]

        def list_folder(location: str) -> Listing:
            return list_images(open_tree(location, encoding))

        everything = self.listing(progress, any_kind=bool(contents.steps[0].decode))
        location = settings.source if isinstance(settings.source, str) else self.tree.label
        kinds = fields.recorded_sources(contents, location, settings)
        listing = images_among(everything, kinds)
        samples = group_samples(listing, contents.recipe.channels, subset=True)
        ids = texts(contents.labels.ids) + [fault.name for fault in contents.skipped]
        if contents.labels.id_column:
            found = Matcher(samples, self.tree).match(ids)
        else:
            names = samples.names if self.tree.is_list else default_ids(samples)
            sample_of = {name: sample for sample, name in enumerate(names)}
            found = np.array([sample_of.get(name, NO_FILE) for name in ids])
        present = np.flatnonzero(found >= 0)
        catalog = Catalog(listing, samples.files[found[present]], Labels(text_array(ids)[present]))
        hashes = np.zeros(len(ids), np.uint64)
        hashes[present] = hashed(catalog, np.ones(len(present), bool))
        rows, left_out = len(contents), contents.left_out
        changed = np.zeros(len(ids), bool)
        changed[:rows] = hashes[:rows] != contents.rows["source"]
        # Later ids were skipped as bad. A store, unlike a resized folder, keeps their hashes.
        if len(left_out):
            changed[rows:] = (found[rows:] >= 0) & ~np.isin(hashes[rows:], left_out)
        changes = changed_or_removed(ids, changed, found)
        for kind in kinds:
            changes += kind.changes(
                contents, everything, samples, found[:rows], list_folder, hashed
            )
        # What was left out of a source store is known by its id, which may lack the extension.
        extra = np.setdiff1d(np.arange(len(samples.names)), found)
        stems = set(not_left_out([samples.stems[k] for k in extra], left_out, LEFT_OUT_FILE))
        others = sorted(samples.names[k] for k in extra if samples.stems[k] in stems)
        return changes + added(others, contents)


class PathSource(Source):
    tree: Paths

    def listing(self, progress: Progress, any_kind: bool, exclude: tuple[str, ...] = ()) -> Listing:
        with progress.bar("scanning"):
            return replace(self.tree.listing(), any_kind=any_kind)


def changed_or_removed(ids: list[str], differs: Array, found: Array) -> list[Fault]:
    causes = "was removed from the source", "was changed in the source"
    return [Fault(ids[row], causes[int(found[row] >= 0)]) for row in np.flatnonzero(differs)]


def added(names: list[str], contents: Contents) -> list[Fault]:
    new = not_left_out(names, contents.left_out, LEFT_OUT_FILE)
    return [Fault(name, "was added to the source") for name in new]
