"""What a build and `verify` ask of a source, with the answers for original images in any `Tree`.

A new place to take images from is a `Tree`. Only a source whose rows are made already, as a store's
are, needs a subclass here.
"""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import compress

import numpy as np

from pipeprep import fields
from pipeprep.config.settings import VerifySettings
from pipeprep.containers.opening import Choice, list_source, open_beside
from pipeprep.containers.tree import Column
from pipeprep.files.listing import Listing, file_ids, group_samples
from pipeprep.files.paths import Paths
from pipeprep.files.patterns import Pattern
from pipeprep.files.resize_record import ResizeRecord
from pipeprep.files.tree import Tree
from pipeprep.model.arrays import Array, locate, text_array, texts
from pipeprep.model.errors import Fault, UsageError
from pipeprep.model.geometry import Size
from pipeprep.model.labels import Labels
from pipeprep.model.recipe import Steps
from pipeprep.model.schema import regions_in
from pipeprep.packing.inputs.scan import Scan, combined_hash, images_among, scan_files
from pipeprep.packing.job import Job
from pipeprep.packing.plan.existing import Existing
from pipeprep.packing.plan.probe import Probe
from pipeprep.packing.plan.reuse import Outline, RowPlaces, find_rows
from pipeprep.packing.render.dispatch import Dispatcher
from pipeprep.packing.render.row_maker import RenderedRows
from pipeprep.packing.render.worker import Results, Work
from pipeprep.store.contents import Contents
from pipeprep.system.progress import Progress
from pipeprep.tables.catalog import LEFT_OUT_FILE, Catalog, not_left_out
from pipeprep.tables.readers.contract import Sheet
from pipeprep.tables.rows.matching import Matcher


class Source:
    """The methods are in the order in which a build calls them."""

    holds_originals = True
    table_inside: Sheet | None = None  # that of a container, once `changes` has read it

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    def adjusted(self, job: Job) -> Job:
        """The job as it applies to this source. Raises UsageError if it cannot."""
        return job

    def scan(self, job: Job) -> Scan:
        any_kind = bool(job.decoder) or any(step.decode for step in job.like_steps)
        # A table or a pattern that is not for the loose images stops the job itself.
        names_no_files = not (job.table.labels or job.settings.pattern)
        choice = Choice(
            job.settings.image, job.settings.field_columns, job.table.id, names_no_files
        )
        listing = self.listing(job.progress, any_kind, choice, job.outputs_within(self.tree))
        tree = listing.tree
        if job.decoder and not job.like and isinstance(tree, Column) and tree.holds_arrays():
            raise UsageError(f"{tree.label} holds pixels, which --decode skips; use --transform")
        return scan_files(job, listing)

    def listing(
        self, progress: Progress, any_kind: bool, choice: Choice, exclude: tuple[str, ...] = ()
    ) -> Listing:
        with progress.bar("scanning") as advance:
            return list_source(self.tree, choice, advance, exclude, any_kind)

    def known_hashes(self, job: Job, scan: Scan, existing: Sequence[Existing]) -> Array:
        """Those that take no reading."""
        hashes = np.zeros(scan.tokens.shape, np.uint64)
        if not job.settings.overwrite:  # That is the way out where file times have misled us.
            for old in existing:
                hashes = scan.with_noted_hashes(hashes, old.cache.tokens, old.cache.hashes)
        return hashes

    def history(self, scan: Scan) -> tuple[Steps, set[Size]]:
        """The steps that its images have been through, and the sizes that those gave them."""
        record = scan.images.listing.resized
        return record.steps, {(file.height, file.width) for file in record.files.values()}

    def default_fit(self, job: Job, scan: Scan) -> str | None:
        return fields.default_fit(kind.name for kind in scan.kinds)

    def steps_to_run(self, job: Job, wanted: Steps) -> Steps:
        return wanted

    def common_size(self, probe: Probe, steps: Steps) -> tuple[int, int]:
        return probe.common_size(steps)

    def passed_on(
        self, job: Job, scan: Scan, new: Contents, old: Contents | None, todo: Steps
    ) -> Contents:
        """`new`, which is to replace `old`, with all that the source knows besides its images."""
        return replace(new, options=new.options | scan.images.options)

    def reusable(self, job: Job, scan: Scan, hashes: Array, outline: Outline) -> RowPlaces:
        """The rows that need not be made."""
        wanted = hashes[:, scan.columns_for(outline.contents.schema)]
        places = find_rows(scan.ids, wanted, outline.donors, job.settings.lenient)
        if scan.parts is None or not places.donors:
            return places
        # A file may have changed between its survey and the making of its rows.
        rows = np.flatnonzero(places.present)
        regions = regions_in(places.index(rows, wanted.shape[1])[:, 0])
        return places.without(rows[(regions != scan.parts["region"][rows]).any(axis=1)])

    def batches(
        self, job: Job, dispatcher: Dispatcher, work: Work, needs: Array, row_bytes: int
    ) -> Generator[Results, None, None]:
        """Make the other rows. `needs` says which outputs want each."""
        rows = np.asarray(needs.any(axis=1))
        with closing(dispatcher.batches(work, rows, needs, row_bytes, "resizing")) as batches:
            for batch in batches:
                yield checked_against_resize(batch, dispatcher.scan.images)

    def changes(
        self, contents: Contents, settings: VerifySettings, encoding: str | None, progress: Progress
    ) -> list[Fault]:
        """For `verify`. Every file is read and hashed, as this does not trust file times."""

        def hashed(catalog: Catalog, rows: Array) -> Array:
            dispatcher = Dispatcher(Scan((catalog,)), progress, settings.jobs)
            return dispatcher.hashed(np.zeros((len(rows), 1), np.uint64), rows)[:, 0]

        def list_folder(location: str) -> Listing:
            return list_source(open_beside(everything.tree, location, encoding), Choice())

        contents = contents.by_file()
        options = contents.options
        choice = Choice(options.get("image"), (), options.get("id", contents.labels.id_column))
        everything = self.listing(progress, bool(contents.steps[0].decode), choice)
        location = settings.source if isinstance(settings.source, str) else self.tree.label
        kinds = fields.recorded_sources(contents, location, settings)
        listing = images_among(everything, kinds)
        pattern = Pattern(contents.options["pattern"]) if "pattern" in contents.options else None
        samples = group_samples(listing, contents.recipe.channels, subset=True, pattern=pattern)
        if isinstance(listing.tree, Column):
            chosen = np.unique(samples.files[samples.files >= 0])
            self.table_inside = listing.tree.table_of([listing.places[k] for k in chosen])
        ids = texts(contents.labels.ids) + [fault.name for fault in contents.skipped]
        if contents.labels.id_column:
            found = Matcher(samples, self.tree).match(ids)
        else:
            found = locate(text_array(ids), text_array(file_ids(self.tree, samples)))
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
            changes += kind.changes(contents, everything, samples, found, list_folder, hashed)
        # What was left out of a source store is known by its id, which may lack the extension.
        extra = np.setdiff1d(np.arange(len(samples.names)), found)
        stems = set(not_left_out([samples.stems[k] for k in extra], left_out, LEFT_OUT_FILE))
        others = sorted(samples.names[k] for k in extra if samples.stems[k] in stems)
        return changes + added(others, contents)


class PathSource(Source):
    tree: Paths

    def listing(
        self, progress: Progress, any_kind: bool, choice: Choice, exclude: tuple[str, ...] = ()
    ) -> Listing:
        with progress.bar("scanning"):
            return replace(self.tree.listing(), any_kind=any_kind)


def changed_or_removed(ids: list[str], differs: Array, found: Array) -> list[Fault]:
    causes = "was removed from the source", "was changed in the source"
    return [Fault(ids[row], causes[int(found[row] >= 0)]) for row in np.flatnonzero(differs)]


def added(names: list[str], contents: Contents) -> list[Fault]:
    new = not_left_out(names, contents.left_out, LEFT_OUT_FILE)
    return [Fault(name, "was added to the source") for name in new]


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
    hashes, files_of_rows = made.index["source"][:, 0].tolist(), images.files_of_rows(made.rows)
    for row, source, files in zip(made.rows.tolist(), hashes, files_of_rows, strict=True):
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
