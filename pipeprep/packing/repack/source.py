"""A store as the source of a build.

A row keeps the hash of its original file through any number of stores. That hash stays the same
when a store on the way is rebuilt with other pixels, so it cannot tell that a row is stale. For
that, an output records in `made_from` which of the source's rows it was made from.
"""

import os
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import compress, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeprep import fields
from pipeprep.config.option import flag
from pipeprep.config.settings import VerifySettings
from pipeprep.fields import kind_of
from pipeprep.fields.kind import FieldKind
from pipeprep.imaging.sample import continued
from pipeprep.model import conversions
from pipeprep.model.arrays import Array, locate, texts
from pipeprep.model.errors import BadImage, Fault, UsageError
from pipeprep.model.geometry import Size, geometry_for
from pipeprep.model.recipe import Steps
from pipeprep.model.schema import REGION, Field, Schema
from pipeprep.model.wording import listed
from pipeprep.packing.inputs.scan import Scan, in_order
from pipeprep.packing.inputs.source import Source, added, changed_or_removed
from pipeprep.packing.job import Job
from pipeprep.packing.plan.existing import Existing
from pipeprep.packing.plan.probe import Probe
from pipeprep.packing.plan.reuse import Donor, Outline, RowPlaces, find_rows
from pipeprep.packing.render.dispatch import Dispatcher
from pipeprep.packing.render.row_maker import Origins, RowMaker
from pipeprep.packing.render.worker import PIXEL_MEMORY, Results, Work
from pipeprep.packing.repack.labels import carried_facts, fold_options, stored_catalog
from pipeprep.store.as_source import StoreRows
from pipeprep.store.contents import Contents, empty_index
from pipeprep.store.payloads import damaged_payloads, runs_of, values_of
from pipeprep.system.executor import Threads, core_count, map_in_order
from pipeprep.system.progress import Progress
from pipeprep.tables.rows.matching import Matcher

# Every other option says how a file becomes pixels, and the files are gone.
_CAN_CHANGE = "size fit filter exact mode dtype encoding quality transform transform_hash from_rows"
_DAMAGED = "is damaged in the source store"
_MOST_BYTES_WAITING = 500_000_000


class StoreSource(Source):
    tree: StoreRows
    holds_originals = False

    def adjusted(self, job: Job) -> Job:
        path = Path(os.path.realpath(self.tree.stored.path))
        for output in job.outputs:
            is_same = output.path.exists() and output.path.samefile(path)
            if is_same or output.path.is_relative_to(path) or path.is_relative_to(output.path):
                raise UsageError(
                    f"{output.label} would be written over its own source, {self.tree.label}",
                    advice="Choose another name, and rename it afterwards.",
                )
        fields.refuse_options(job.settings)
        if job.settings.pattern:
            raise UsageError("--pattern is for image files; a store has its columns already")
        if job.settings.scheduler:
            raise UsageError("--scheduler is for image files; a store is read on this machine")
        return replace(job, table=fold_options(job.table, self.tree))

    def scan(self, job: Job) -> Scan:
        rows = stored_catalog(self.tree, job.table, job.like.labels if job.like else None)
        return Scan((in_order(job, rows),))

    def known_hashes(self, job: Job, scan: Scan, existing: Sequence[Existing]) -> Array:
        return self.tree.contents.index["source"][scan.store_rows, :1]

    def history(self, scan: Scan) -> tuple[Steps, set[Size]]:
        return self.tree.contents.steps, set(self.tree.contents.rows[["height", "width"]].tolist())

    def default_fit(self, job: Job, scan: Scan) -> str | None:
        """Only where the fit that the store passes on would cut pixels away."""
        own, sizes = self.tree.contents, job.settings.size
        if job.like_steps or own.recipe.fit != "crop":
            return None
        heights, widths = (own.rows[side].astype(np.int64) for side in ("height", "width"))
        would_crop = any((heights * width != widths * height).any() for height, width in sizes)
        return fields.default_fit(field.kind for field in own.schema) if would_crop else None

    def steps_to_run(self, job: Job, wanted: Steps) -> Steps:
        """`wanted` as it applies to the rows; no steps at all if they can be copied."""
        source, encodings = self.tree.contents, job.format.encodings
        before, first = source.recipe, replace(wanted[0], from_rows=True)
        for name, value in vars(first).items():
            if name not in _CAN_CHANGE.split() and value != getattr(before, name):
                raise UsageError(
                    f"{flag(name)} is not as the source store was made, "
                    "and cannot be changed in it",
                    advice="Pack from the originals.",
                )
        if before.dtype.startswith("float") and (
            first.mode != before.mode or not first.dtype.startswith("float")
        ):
            raise UsageError(
                f"the source store holds {before.dtype}, whose range of values is not known",
                advice="Pack from the originals to change --mode, or to store whole numbers.",
            )
        unchanged = before.repeated_on_rows()
        # At the same size no filter has anything to do.
        same = replace(unchanged, filter=first.filter, exact=first.exact)
        sizeless = replace(first, size=None).canonical()
        keeps_own_size = first.size == source.schema[0].size and sizeless == unchanged
        changes_nothing = len(wanted) == 1 and (first == same or keeps_own_size)
        others = other_fields(source, source.schema[0], encodings)
        fits_output = all(field.encoding in encodings for field in others)
        if changes_nothing and fits_output and others == source.schema[1:]:
            return ()
        if unknown := [field.name for field in others if kind_of(field) is FieldKind]:
            raise UsageError(
                f"the source store's field {listed(unknown)} can be copied, but not made again",
                advice="Keep its size and encoding, or pack from the originals.",
            )
        return tuple(replace(step, from_rows=True) for step in wanted)

    def common_size(self, probe: Probe, steps: Steps) -> tuple[int, int]:
        first = self.tree.contents.rows[0]
        return int(first["height"]), int(first["width"])

    def passed_on(
        self, job: Job, scan: Scan, new: Contents, old: Contents | None, todo: Steps
    ) -> Contents:
        own = self.tree.contents
        schema = (new.schema[0], *other_fields(own, new.schema[0], job.format.encodings))
        new = replace(
            new,
            schema=schema,
            index=empty_index(len(new), schema),
            libraries=new.libraries if todo else own.libraries,
            made_from=own.made_from | (record_of(own, scan, old) if todo else {}),
        )
        return carried_facts(new, own, scan.store_rows, job.table)

    def reusable(self, job: Job, scan: Scan, hashes: Array, outline: Outline) -> RowPlaces:
        own, old, new = self.tree.contents, outline.existing.contents, outline.contents
        donors = [_without_stale_rows(one, own, scan, old, new) for one in outline.donors]
        if not outline.steps:  # Its rows can be copied as they are.
            donors = _with_source(donors, self.tree, scan.store_rows, scan.ids)
        # What a store holds has been accepted already.
        return find_rows(scan.ids, own.index["source"][scan.store_rows], donors, lenient=True)

    def batches(
        self, job: Job, dispatcher: Dispatcher, work: Work, needs: Array, row_bytes: int
    ) -> Generator[Results, None, None]:
        rows = np.flatnonzero(needs.any(axis=1))
        if not len(rows):
            return
        source, places = self.tree, dispatcher.scan.store_rows
        entries = source.contents.rows[places[rows]]
        pixels = entries["height"].astype(np.int64) * entries["width"]
        for request in work.requests:
            height, width = request.schema[0].size or (0, 0)
            pixels = pixels + height * width
        sizes = pixels * sum(field.pixel_bytes for field in source.contents.schema)
        count = core_count(job.settings.jobs)
        stored = source.stored.read_rows(source.places[places[rows]])
        tasks = (
            _Task(rows[run], list(islice(stored, len(run))), int(sizes[run].sum()))
            for run in runs_of(sizes)
        )
        ahead = 2 * count + 2

        def refit(task: _Task) -> Results:
            # The payloads, their values, and what is made of them.
            with PIXEL_MEMORY.reserve(3 * task.size):
                makers = [RowMaker(one, job.transform) for one in work.requests]
                return _batch(source, places, makers, needs, task)

        def weight_of(task: _Task) -> int:
            return 1 + task.size * ahead // _MOST_BYTES_WAITING

        with (
            job.progress.bar("resizing", len(rows)) as advance,
            closing(stored),
            closing(map_in_order(refit, tasks, Threads(count), ahead, weight_of)) as done,
        ):
            for batch in done:
                yield batch
                advance(len(batch.rows))

    def changes(
        self, contents: Contents, settings: VerifySettings, encoding: str | None, progress: Progress
    ) -> list[Fault]:
        """Compare the hashes of the rows' originals and the checksums of the source's payloads."""
        source, theirs, (_, samples) = self.tree, self.tree.contents, self.tree.samples()
        kinds = [[field.name for field in one.schema] for one in (contents, theirs)]
        if contents.steps[: len(theirs.steps)] != theirs.steps or kinds[0] != kinds[1]:
            return [Fault(source.label, "has another recipe than this store was made from")]
        ids = texts(contents.labels.ids)
        found = Matcher(samples, source).match(ids)
        rows = np.maximum(found, 0)
        index = theirs.index[rows]
        differs = index["source"] != contents.index["source"]
        if contents.steps == theirs.steps:
            differs |= index["checksum"] != contents.index["checksum"]
        elif (made_from := contents.made_from.get(len(theirs.steps))) is not None:
            differs[:, 0] |= ~np.isin(theirs.row_digests()[rows], made_from)
        differs |= source.stored.damaged()[source.places[rows]]
        changes = changed_or_removed(ids, differs.any(axis=1) | (found < 0), found)
        skipped = {fault.name for fault in contents.skipped}
        others = [samples.names[k] for k in np.setdiff1d(np.arange(len(theirs)), found)]
        return changes + added([name for name in others if name not in skipped], contents)


def record_of(source: Contents, scan: Scan, old: Contents | None) -> dict[int, Array]:
    """The entry of `made_from` for rows that are made anew from `source`, in an update of `old`.

    An output without that entry stays so while nothing suggests other pixels in the source.
    Otherwise all of it would be made again, only to get the entry.
    """
    steps = len(source.steps)
    runs_user_code = any(step.transform or step.decode for step in source.steps)
    is_trusted = old and old.libraries == source.libraries and not runs_user_code
    if old and is_trusted and steps not in old.made_from:
        return {}
    return {steps: np.sort(scan.tokens[:, 0])}


def _without_stale_rows(
    donor: Donor, source: Contents, scan: Scan, old: Contents | None, new: Contents
) -> Donor:
    """The donor, less the rows that it made from other payloads than `source` has now."""
    tokens, steps = scan.tokens[:, 0], len(source.steps)
    if donor.entries is not None:
        fresh = np.isin(donor.entries["tokens"][:, 0], tokens)
    elif old and steps in new.made_from:
        fresh = np.isin(donor.ids, scan.ids[np.isin(tokens, old.made_from.get(steps, ()))])
    else:
        return donor
    return replace(donor, intact=donor.intact & fresh)


def other_fields(source: Contents, image: Field, encodings: Sequence[str]) -> Schema:
    """The source's fields after its image, as they are to be stored beside this one."""
    return tuple(kind_of(field).repacked(field, image, encodings) for field in source.schema[1:])


class _Task(NamedTuple):
    rows: Array
    payloads: list[list[bytes] | None]  # of each row in the source; None if it is damaged
    size: int  # of their values, in bytes


def _with_source(donors: list[Donor], source: StoreRows, places: Array, ids: Array) -> list[Donor]:
    """The donors, and the source among them. `places` are the planned rows' in the source.

    A row that another donor has already is not read. Drafts stay last, so a copy can resume.
    """
    index, parts = source.contents.index[places], source.stored.part_path
    offered = np.ones(len(index), bool)
    for donor in donors:
        found = locate(ids, donor.ids)
        same = (donor.index["checksum"][found] == index["checksum"]).all(axis=1)
        same &= (donor.index["source"][found] == index["source"]).all(axis=1)
        offered &= ~((found >= 0) & same & donor.intact[found])
    offered[offered] = ~damaged_payloads(parts, index[offered]).any(axis=1)
    first_draft = sum(not donor.draft for donor in donors)
    return [*donors[:first_draft], Donor(ids, index, offered, parts), *donors[first_draft:]]


def _batch(
    source: StoreRows, places: Array, makers: list[RowMaker], needs: Array, task: _Task
) -> Results:
    index = source.contents.index[places[task.rows]]
    for row, payloads, entries in zip(task.rows.tolist(), task.payloads, index, strict=True):
        for maker in compress(makers, needs[row]):
            try:
                _add(maker, row, source.contents, payloads, entries)
            except BadImage as error:
                maker.faults[row] = str(error)
    return Results(task.rows, index["source"][:, :1], [maker.made() for maker in makers])


def _add(
    maker: RowMaker, row: int, source: Contents, payloads: list[bytes] | None, entries: Array
) -> None:
    steps = maker.request.steps
    if not steps or payloads is None:
        raise BadImage(_DAMAGED)
    size, *_ = sizes = entries[["height", "width"]].tolist()
    bits = entries["conversions"].tolist()
    bits[0] &= ~conversions.COPIED
    original = entries[["source_height", "source_width"]][0].tolist()
    try:
        others = list(map(values_of, source.schema[1:], payloads[1:], sizes[1:]))
        maker.add(
            row,
            partial(continued, payloads[0], size, (source.recipe, *steps)),
            (others, geometry_for(size, 1, steps[0].size, steps[0].fit)) if others else None,
            Origins(entries["source"].tolist(), bits, original, entries[REGION][0].tolist()),
        )
    except (ValueError, OSError):
        raise BadImage(_DAMAGED) from None
