"""Step 1: everything that can be decided before an image is decoded, as one frozen value."""

from collections.abc import Generator
from dataclasses import dataclass, replace

import numpy as np

from pipeprep import fields
from pipeprep.imaging.libraries import library_versions
from pipeprep.model.arrays import Array, locate
from pipeprep.model.recipe import Steps
from pipeprep.model.schema import Field
from pipeprep.packing.inputs.scan import Scan
from pipeprep.packing.inputs.source import Source
from pipeprep.packing.job import Job, Output
from pipeprep.packing.output.draft import Draft, DraftKey, DraftWriter
from pipeprep.packing.plan.chain import Chain, fit_notes, plan_chains
from pipeprep.packing.plan.existing import (
    Existing,
    check_update,
    notes_on_update,
    open_existing,
)
from pipeprep.packing.plan.probe import Probe
from pipeprep.packing.plan.provisional import ProvisionalFolds, fold_notes, provisional_folds
from pipeprep.packing.plan.reuse import Outline, RowPlaces, find_donors
from pipeprep.packing.plan.series import with_series
from pipeprep.packing.plan.survey import Survey, survey_files
from pipeprep.packing.render.dispatch import Dispatcher
from pipeprep.packing.render.row_maker import Request
from pipeprep.packing.render.worker import Results, Work
from pipeprep.store.contents import Contents, empty_index
from pipeprep.store.formats.contract import Layout

_LONG_JOB_BYTES = 100_000_000
_ANY_SIZE = (1, 1)  # Crops that are not resized have their own sizes.


@dataclass(frozen=True)
class OutputPlan:
    existing: Existing
    steps: Steps  # those that this job runs; `contents.steps` begins with those of `resize`
    contents: Contents  # of every row that might be written, with an empty index
    folds: ProvisionalFolds | None
    layout: Layout
    row_places: RowPlaces

    @property
    def output(self) -> Output:
        return self.existing.output

    @property
    def draft_key(self) -> DraftKey:
        return DraftKey.of(self.contents)

    def begin_draft(self, layout: Layout) -> Draft:
        return Draft.begin(self.output, self.draft_key, layout)

    def new_writer(self, layout: Layout) -> DraftWriter:
        return DraftWriter.of_new(self.begin_draft(layout), layout, len(self.contents.schema))

    @property
    def is_whole(self) -> bool:
        """Whether the existing output follows the recipe, and has no damage."""
        return any(donor.is_whole for donor in self.row_places.donors)

    @property
    def wants_signatures(self) -> bool:
        return self.folds is not None and self.folds.links_near_duplicates

    @property
    def retried_rows(self) -> int:
        """Those that were skipped last time, and may well be skipped again."""
        return len(self.existing.contents.skipped) if self.existing.contents else 0

    @property
    def new_rows(self) -> int:
        """How many rows, at least, are to be written."""
        return max(0, int(np.count_nonzero(~self.row_places.present)) - self.retried_rows)


@dataclass(frozen=True)
class Plan:
    job: Job
    source: Source
    dispatcher: Dispatcher
    hashes: Array  # of the sources, as far as they are known
    outputs: list[OutputPlan]
    notes: list[str]
    survey: Survey | None  # if files give several rows

    @property
    def scan(self) -> Scan:
        return self.dispatcher.scan

    @property
    def row_bytes(self) -> int:
        """What a typical row comes to in all the outputs together."""
        return sum(output.contents.typical_row_bytes for output in self.outputs)

    def work(self, needs: Array) -> Work:
        """`needs` says which outputs want each planned row."""
        job = self.job
        return replace(
            self.dispatcher.plain_work,
            requests=[
                Request(one.steps, one.contents.schema, one.wants_signatures)
                for one in self.outputs
            ],
            transform=job.transform,
            decoder=job.decoder,
            lenient=job.settings.lenient,
            skips_bad=job.settings.skip_bad,
            is_long=bool(self.scan.sizes[needs.any(axis=1)].sum() >= _LONG_JOB_BYTES),
        )

    def render(self, needs: Array) -> Generator[Results, None, None]:
        """Step 2: those rows, made by the workers and handed over in order."""
        work = self.work(needs)
        return self.source.batches(self.job, self.dispatcher, work, needs, self.row_bytes)


def make_plan(job: Job, source: Source, scan: Scan, locked: bool, earlier: Survey | None) -> Plan:
    """Drafts are looked at only if the outputs are `locked`. `earlier` is as in `survey_files`."""
    settings, images = job.settings, scan.images
    existing = [open_existing(output, settings.overwrite) for output in job.outputs]
    hashes = source.known_hashes(job, scan, existing)
    old_contents = [old.contents for old in existing if old.contents]
    probe = Probe(images, hashes[:, 0], old_contents, job.decoder)
    chains = plan_chains(job, source, scan, probe)
    if source.holds_originals:
        scan = with_series(job, scan, hashes[:, 0], old_contents)
        images = scan.images
    survey = None
    if chains[0].steps[0].divides_files and not chains[0].done:
        by_file = _contents(job, source, scan, existing[0], chains[0], probe)
        survey = survey_files(job, scan, hashes, by_file, earlier)
        scan, images, hashes = survey.rows, survey.rows.images, survey.row_hashes
    folds = provisional_folds(job, images.labels, existing)
    notes = [*images.notes, *fold_notes(job, images.labels, folds)]
    notes += fit_notes(settings.fit, chains[0].done)

    outlines = []
    for old, chain, provisional in zip(existing, chains, folds, strict=True):
        contents = _contents(job, source, scan, old, chain, probe)
        if provisional:
            contents = provisional.added_to(contents, provisional.folds)
        job.format.check_room(old.output.path, old.output.label, contents)
        if not settings.overwrite:
            check_update(old, contents)
            notes += notes_on_update(old, contents)
        donors = find_donors(old, chain.todo, contents, settings.overwrite, locked)
        outlines.append(Outline(old, chain.todo, contents, donors))

    dispatcher = Dispatcher(scan, job.progress, settings.jobs, settings.scheduler)
    offered = np.zeros(len(scan), bool)  # Only these rows have to be hashed now.
    for donor in (donor for outline in outlines for donor in outline.donors):
        offered |= locate(scan.ids, donor.ids) >= 0
        if donor.entries is not None and not settings.overwrite:
            hashes = scan.with_noted_hashes(hashes, donor.entries["tokens"], donor.index["source"])
    hashes = dispatcher.hashed(hashes, offered)
    outputs = []
    for one, provisional in zip(outlines, folds, strict=True):
        reused = source.reusable(job, scan, hashes, one)
        layout = job.format.layout(one.contents, fields.record_features)
        outputs.append(
            OutputPlan(one.existing, one.steps, one.contents, provisional, layout, reused)
        )
    return Plan(job, source, dispatcher, hashes, outputs, notes, survey)


def _contents(
    job: Job, source: Source, scan: Scan, old: Existing, chain: Chain, probe: Probe
) -> Contents:
    images, recipe = scan.images, chain.recipe
    first = chain.steps[0]
    size = (
        recipe.size
        or (first.takes_parts and not chain.done and (first.size or first.tile or _ANY_SIZE))
        or (job.like and job.like.schema[0].size)
        or source.common_size(probe, chain.steps)
    )
    image = Field.of_image(recipe, size)
    schema = job.format.image_fields(image, recipe)
    updated = None if job.settings.overwrite else old.contents
    kept = updated.schema if updated else ()
    for kind in scan.kinds:
        before = next((field for field in kept if field.kind == kind.name), None)
        schema += (fields.stored_as(kind, image, job.format.encodings, before),)
    found = {kind.name: kind.how_found() for kind in scan.kinds}
    labels = images.labels
    if old.contents and not (job.settings.overwrite or job.like):
        labels = replace(labels, categories=labels.categories_after(old.contents.labels))
    contents = Contents(
        chain.steps,
        schema,
        labels,
        empty_index(len(images), schema),
        skipped=list(scan.without_rows),
        left_out=images.left_out,
        shards=job.shards,
        options=job.table.recorded() | ({"fields": found} if found else {}),
        inside_source=job.tree.name_of(old.output.path) is not None,
        libraries=library_versions(),
    )
    contents = source.passed_on(job, scan, contents, updated, chain.todo)
    if job.transform and any(step.transform for step in chain.todo):
        fields.check_transform(job.transform, contents.schema)
    return contents
