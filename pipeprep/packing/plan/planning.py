"""Step 1: everything that can be decided before an image is decoded, as one frozen value."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pipeprep.imaging.libraries import library_versions
from pipeprep.model.arrays import Array, locate
from pipeprep.model.masks import mask_field
from pipeprep.model.recipe import Steps
from pipeprep.model.schema import INDEX_ENTRY, Field, Schema
from pipeprep.packing.inputs.sources import Sources
from pipeprep.packing.job import Job, Output
from pipeprep.packing.output.draft import Draft, DraftKey
from pipeprep.packing.plan import guards
from pipeprep.packing.plan.chain import Chain, fit_notes, plan_chains
from pipeprep.packing.plan.existing import Existing, open_existing
from pipeprep.packing.plan.probe import Probe
from pipeprep.packing.plan.provisional import ProvisionalFolds, fold_notes, provisional_folds
from pipeprep.packing.plan.reuse import Donor, Supply, find_donors, find_supply
from pipeprep.packing.render.dispatch import Dispatcher
from pipeprep.packing.repack.labels import carried_facts
from pipeprep.packing.repack.made_from import record_of, without_stale_rows
from pipeprep.packing.repack.rows import with_source
from pipeprep.packing.repack.steps import other_fields
from pipeprep.store.contents import Contents
from pipeprep.store.formats.contract import Layout


@dataclass(frozen=True)
class OutputPlan:
    existing: Existing
    steps: Steps  # those that this job runs; `contents.steps` begins with those of `resize`
    contents: Contents  # of every row that might be written, with an empty index
    folds: ProvisionalFolds | None
    layout: Layout
    supply: Supply

    @property
    def output(self) -> Output:
        return self.existing.output

    @property
    def draft_key(self) -> DraftKey:
        return DraftKey.of(self.contents)

    def begin_draft(self, layout: Layout) -> Draft:
        return Draft.begin(self.output, self.draft_key, layout)

    @property
    def is_whole(self) -> bool:
        """Whether the existing output follows the recipe, and has no damage."""
        return any(donor.is_whole for donor in self.supply.donors)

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
        return max(0, int(np.count_nonzero(~self.supply.present)) - self.retried_rows)


class _Outline(NamedTuple):
    """An output's plan before the sources are hashed, which tells what its donors can supply."""

    existing: Existing
    steps: Steps
    contents: Contents
    folds: ProvisionalFolds | None
    donors: list[Donor]


@dataclass(frozen=True)
class Plan:
    job: Job
    dispatcher: Dispatcher
    hashes: Array  # of the sources, as far as they are known
    outputs: list[OutputPlan]
    notes: list[str]

    @property
    def sources(self) -> Sources:
        return self.dispatcher.sources

    @property
    def row_bytes(self) -> int:
        """What a typical row comes to in all the outputs together."""
        return sum(output.contents.typical_row_bytes for output in self.outputs)


def make_plan(job: Job, sources: Sources, locked: bool) -> Plan:
    """Drafts are looked at only if the outputs are `locked`."""
    settings, images = job.settings, sources.images
    existing = [open_existing(output, settings.overwrite) for output in job.outputs]
    hashes = _known_hashes(job, sources, existing)
    old_contents = [old.contents for old in existing if old.contents]
    probe = Probe(images, hashes[:, 0], old_contents, job.decoder)
    default_fit = next((kind.default_fit for kind in sources.kinds if kind.default_fit), None)
    chains = plan_chains(job, images, probe, default_fit)
    folds = provisional_folds(job, images.labels, existing)
    notes = [*images.notes, *fold_notes(job, images.labels, folds)]
    notes += fit_notes(settings.fit, chains[0].done)

    outlines = []
    for old, chain, provisional in zip(existing, chains, folds, strict=True):
        contents = _contents(job, sources, old, chain, probe)
        if provisional:
            contents = provisional.added_to(contents, provisional.folds)
        if not settings.overwrite:
            guards.check_update(old, contents)
            notes += guards.notes_on_update(old, contents)
        job.format.check_room(old.output.path, old.output.label, old.contents, contents)
        donors = find_donors(old, chain.todo, contents, settings.overwrite, locked)
        outlines.append(_Outline(old, chain.todo, contents, provisional, donors))

    dispatcher = Dispatcher(sources, job.progress, settings.jobs, settings.scheduler)
    if not job.source_store:
        donors = [donor for outline in outlines for donor in outline.donors]
        hashes = _hashes_to_compare(dispatcher, hashes, donors, settings.overwrite)
    outputs = [_completed(outline, job, sources, hashes) for outline in outlines]
    return Plan(job, dispatcher, hashes, outputs, notes)


def _known_hashes(job: Job, sources: Sources, existing: list[Existing]) -> Array:
    """Those that take no reading."""
    if store := job.source_store:
        return store.contents.index["source"][sources.places, :1]
    hashes = np.zeros(sources.tokens.shape, np.uint64)
    if not job.settings.overwrite:  # That is the way out where file times have misled us.
        for old in existing:
            hashes = sources.recalled(hashes, old.cache.tokens, old.cache.hashes)
    return hashes


def _completed(outline: _Outline, job: Job, sources: Sources, hashes: Array) -> OutputPlan:
    contents, donors, ids = outline.contents, outline.donors, sources.ids
    if store := job.source_store:
        places, old = sources.places, outline.existing.contents
        donors = [without_stale_rows(one, store.contents, sources, old, contents) for one in donors]
        if not outline.steps:  # Its rows can be copied as they are.
            donors = with_source(donors, store, places, ids)
        # What a source store holds has been accepted already.
        supply = find_supply(ids, store.contents.index["source"][places], donors, lenient=True)
    else:
        wanted = hashes[:, sources.columns_for(contents.schema)]
        supply = find_supply(ids, wanted, donors, job.settings.lenient)
    layout = job.format.layout(contents)
    return OutputPlan(outline.existing, outline.steps, contents, outline.folds, layout, supply)


def _contents(job: Job, sources: Sources, old: Existing, chain: Chain, probe: Probe) -> Contents:
    images, recipe = sources.images, chain.recipe
    size = recipe.size or (job.like and job.like.schema[0].size) or probe.common_size(chain.steps)
    image = Field.of_image(recipe, size)
    schema = job.format.image_fields(image, recipe)
    updated = None if job.settings.overwrite else old.contents
    kept = updated.schema if updated else ()
    for kind in sources.kinds:
        before = next((field for field in kept if field.kind == kind.name), None)
        schema += (kind.field(image, job.format.encodings, before),)
    found = {kind.name: kind.how_found(job) for kind in sources.kinds}
    labels = images.labels
    if old.contents and not (job.settings.overwrite or job.like):
        labels = replace(labels, categories=labels.categories_after(old.contents.labels))
    contents = Contents(
        chain.steps,
        schema,
        labels,
        _empty_index(len(images), schema),
        left_out=images.left_out,
        shards=job.shards,
        options=job.table.recorded() | ({"fields": found} if found else {}),
        inside_source=job.is_resize and old.output.name_within(job.tree) is not None,
        libraries=library_versions(),
    )
    if store := job.source_store:
        contents = _from_store(contents, job, store.contents, sources.places, chain)
        record = record_of(store.contents, sources, updated) if chain.todo else {}
        contents = replace(contents, made_from=store.contents.made_from | record)
    runs_transform = any(step.transform for step in chain.todo)
    if job.transform and runs_transform and mask_field(contents.schema):
        job.transform.check_takes_mask()
    return contents


def _empty_index(rows: int, schema: Schema) -> Array:
    """It takes no memory."""
    return np.broadcast_to(np.zeros((), INDEX_ENTRY), (rows, len(schema)))


def _from_store(new: Contents, job: Job, old: Contents, places: Array, chain: Chain) -> Contents:
    """With all that a source store passes on. `places` are the planned rows' in it."""
    schema = (new.schema[0], *other_fields(old, new.schema[0], job.format.encodings))
    libraries = new.libraries if chain.todo else old.libraries
    new = replace(new, schema=schema, index=_empty_index(len(new), schema), libraries=libraries)
    return carried_facts(new, old, places, job.table)


def _hashes_to_compare(
    dispatcher: Dispatcher, hashes: Array, donors: list[Donor], overwrite: bool
) -> Array:
    """`hashes`, completed for every row that a donor offers."""
    offered = np.zeros(len(hashes), bool)
    for donor in donors:
        offered |= locate(dispatcher.sources.ids, donor.ids) >= 0
        if donor.entries is not None and not overwrite:
            hashes = dispatcher.sources.recalled(
                hashes, donor.entries["tokens"], donor.index["source"]
            )
    return dispatcher.hashed(hashes, offered)
