"""From a row for each file to a row for each of its tiles or boxes.

That takes a *survey* of each file: its size, and its boxes. What a survey found is kept in the
cache under the hashes of the file's sources, so an update looks only at files that have changed.

Only a --decode function knows the sizes that it gives, so those are guessed where they can be. A
worker makes no row of a file whose guess is wrong. Such files are measured, and planned again.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pipeprep.imaging.sample import Sample
from pipeprep.model.arrays import Array, checksum, digests, raw_bytes, split_by
from pipeprep.model.errors import BadImage, DataError, Fault, MissingExtra, UsageError
from pipeprep.model.geometry import Geometry, geometry_for
from pipeprep.model.labels import Target
from pipeprep.model.recipe import BOXES
from pipeprep.model.regions import BLANK, NO_BOXES, around, tiles_of
from pipeprep.packing.inputs.large_files import SampleFiles
from pipeprep.packing.inputs.scan import PART, Scan
from pipeprep.packing.job import Job
from pipeprep.packing.output.draft import DraftKey
from pipeprep.packing.plan.probe import Probe, SizeGuess
from pipeprep.packing.render.dispatch import Dispatcher
from pipeprep.packing.render.row_maker import Request
from pipeprep.packing.render.worker import Task, Work, decode_field, files_of
from pipeprep.store.contents import Contents
from pipeprep.system.cache import recall, remember
from pipeprep.version import VERSION


@dataclass(frozen=True)
class Survey:
    job: Job
    files: Scan  # with a row for each file. The next two members go with it.
    hashes: Array
    planned: Contents
    parts: Array  # blank ones too

    @cached_property
    def rows(self) -> Scan:
        """A file that gives none is recorded as a skipped one is."""
        parts, recipe = self.parts[~self.parts["is_blank"]], self.planned.steps[0]
        cause = BLANK if recipe.tile else NO_BOXES
        if not len(parts):
            raise DataError(f"--crop {recipe.crop} leaves nothing: every image {cause}")
        images, *others = (catalog.take(parts["file"]) for catalog in self.files.catalogs)
        labels = images.labels.as_parts(parts["number"])
        is_target_open = not (self.job.table.target or self.job.table.no_target)
        for field in self.planned.schema:
            if is_target_open and field.kind == recipe.crop:  # The class of each box
                target = Target("class", [field.name], field.options["classes"])
                labels = replace(labels, target=target, targets=parts["class"].copy())
        gone = np.setdiff1d(np.arange(len(self.files)), parts["file"])
        left_out = np.union1d(images.left_out, self.hashes[gone])
        return Scan(
            (replace(images, labels=labels, left_out=left_out), *others),
            self.files.kinds,
            parts,
            self.row_hashes,
            tuple(Fault(self.files.images.id_of(file), cause) for file in gone),
        )

    @property
    def row_hashes(self) -> Array:
        hashes: Array = self.hashes[self.parts["file"][~self.parts["is_blank"]]]
        return hashes

    @property
    def has_guesses(self) -> bool:
        return bool(self.parts["is_guess"].any())

    def with_findings(self, is_blank: Array, has_its_size: Array) -> "Survey":
        """Both have a value for each row."""
        parts, rows = self.parts.copy(), np.flatnonzero(~self.parts["is_blank"])
        parts["is_blank"][rows[is_blank]] = True
        parts["is_guess"][np.isin(parts["file"], parts["file"][rows[has_its_size]])] = False
        return replace(self, parts=parts).remembered()

    def remembered(self) -> "Survey":
        """Of equal files only the first is noted, and none that is a guess or could not be read."""
        parts, (_, firsts) = self.parts, np.unique(_keys(self.hashes), return_index=True)
        is_known = ~(parts["is_bad"] | parts["is_guess"])
        body = raw_bytes(parts[np.isin(parts["file"], firsts) & is_known])
        remember(_cache_name(self.job), _heading(self.planned, body) + body)
        return self


def survey_files(
    job: Job, files: Scan, hashes: Array, planned: Contents, earlier: Survey | None
) -> Survey:
    """`planned` is an output as it would be with a row for each file.

    After an `earlier` survey, only the files that it still has guesses for are measured.
    """
    if planned.steps[0].crop == BOXES and BOXES not in [kind.name for kind in files.kinds]:
        raise UsageError("--crop boxes needs --boxes")
    dispatcher = Dispatcher(files, job.progress, job.settings.jobs, job.settings.scheduler)
    if earlier:
        known, hashes = _by_key(earlier.parts[~earlier.parts["is_guess"]]), earlier.hashes
    else:
        known = {} if job.settings.overwrite else _by_key(_recalled(job, planned))
    hashes = dispatcher.hashed(hashes, np.full(len(files), bool(known)))
    found = [known.get(key, b"") for key in _keys(hashes).tolist()]
    is_new, no_outputs = np.array([not one for one in found]), np.zeros((len(files), 0), bool)
    probe = Probe(files.images, hashes[:, 0], (), job.decoder)
    work = replace(
        dispatcher.plain_work,
        requests=[Request(planned.steps, planned.schema, False)],
        decoder=job.decoder,
        survey=partial(_survey, None if earlier else probe.size_guess(planned.steps[0], is_new)),
    )
    for batch in dispatcher.batches(work, is_new, no_outputs, 0, "measuring"):
        hashes[batch.rows] = batch.hashes
        for file, surveyed in zip(batch.rows.tolist(), batch.surveyed, strict=True):
            found[file] = surveyed
    parts = np.frombuffer(b"".join(found), PART).copy()
    parts["file"] = np.cumsum(parts["number"] == 0) - 1
    parts["key"] = _keys(hashes)[parts["file"]]
    survey = Survey(job, files, hashes, planned, parts)
    return survey.remembered() if is_new.any() else survey


def _keys(hashes: Array) -> Array:
    return digests(map(np.ndarray.tobytes, hashes))


def _cache_name(job: Job) -> str:
    return f"parts/{checksum(os.fsencode(job.outputs[0].path))}"


def _heading(planned: Contents, body: bytes | memoryview) -> bytes:
    return checksum(ascii((VERSION, PART, DraftKey.of(planned))).encode() + body).encode()


def _recalled(job: Job, planned: Contents) -> Array:
    data = recall(_cache_name(job))
    heading, body = data[:16], data[16:]
    return np.frombuffer(body if heading == _heading(planned, body) else b"", PART)


def _by_key(parts: Array) -> dict[int, bytes]:
    """The parts of each file."""
    return {int(one["key"][0]): one.tobytes() for one in split_by(parts, parts["file"])}


def _survey(guess: SizeGuess | None, work: Work, task: Task, hashes: Array) -> bytes:
    """A file that cannot be read gets one row, and why is found out when that is made."""
    try:
        parts = _parts_of_file(guess, work, task, hashes)
    except (BadImage, MissingExtra):
        parts = np.zeros(1, PART)
        parts["is_bad"] = True
    parts["number"] = np.arange(len(parts))
    return parts.tobytes()


def _parts_of_file(guess: SizeGuess | None, work: Work, task: Task, hashes: Array) -> Array:
    """It also fills in the `hashes`."""
    files, recipe = files_of(work, task, SampleFiles), work.first_step
    hashes[:] = [one.hash() for one in files]
    if slides := files[0].slides(recipe):
        parts = _parts_in(geometry_for(slides[0].size, 1, None, ""), work, task, files)
        parts["in_slide"] = True
        return parts
    images = files[0].whole()
    if guess and (size := guess(images, recipe)):
        with suppress(BadImage):  # The boxes may not fit a wrong size.
            parts = _parts_in(geometry_for(size, 1, None, ""), work, task, files)
            parts["is_guess"] = True
            if not parts["is_blank"].any():  # No worker would get to check it.
                return parts
    whole = Sample(images, recipe, decoder=work.decoder).source.geometry(recipe)
    return _parts_in(whole, work, task, files)


def _parts_in(whole: Geometry, work: Work, task: Task, files: list[SampleFiles]) -> Array:
    recipe = work.first_step
    if recipe.tile:
        regions, classes = tiles_of(whole.source_size, recipe), np.zeros(1)
    else:
        number = 1 + [kind.name for kind in work.kinds].index(BOXES)
        boxes = decode_field(work, task, number, files[number].whole(), whole).values[:, 0]
        regions, classes = around(boxes, whole.source_size, recipe.margin), boxes[:, 4]
    parts = np.zeros(max(1, len(regions)), PART)
    parts["size"] = whole.source_size
    if len(regions):
        parts["region"], parts["class"] = regions, classes
    else:
        parts["is_blank"] = True
    return parts
