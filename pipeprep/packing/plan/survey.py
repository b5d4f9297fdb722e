"""From a row for each file to a row for each of its tiles or boxes.

That takes a *survey* of each file: its size, and its boxes. What a survey found is kept in the
cache under the hashes of the file's sources, so an update looks only at files that have changed.
"""

import os
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pipeprep.imaging.sample import Sample
from pipeprep.model.arrays import Array, checksum, digests, raw_bytes, split_by
from pipeprep.model.errors import BadImage, DataError, Fault, MissingExtra, UsageError
from pipeprep.model.geometry import geometry_for
from pipeprep.model.labels import Target
from pipeprep.model.recipe import BOXES
from pipeprep.model.regions import BLANK, NO_BOXES, around, tiles_of
from pipeprep.packing.inputs.large_files import SampleFiles
from pipeprep.packing.inputs.scan import PART, Scan
from pipeprep.packing.job import Job
from pipeprep.packing.output.draft import DraftKey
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

    def with_blank(self, rows: Array) -> "Survey":
        parts = self.parts.copy()
        parts["is_blank"][np.flatnonzero(~parts["is_blank"])[rows]] = True
        return replace(self, parts=parts).remembered()

    def remembered(self) -> "Survey":
        """Of equal files only the first is noted, and none that could not be read."""
        parts, (_, firsts) = self.parts, np.unique(_keys(self.hashes), return_index=True)
        body = raw_bytes(parts[np.isin(parts["file"], firsts) & ~parts["is_bad"]])
        remember(_cache_name(self.job), _heading(self.planned, body) + body)
        return self


def survey_files(job: Job, files: Scan, hashes: Array, planned: Contents) -> Survey:
    """`planned` is an output as it would be with a row for each file."""
    if planned.steps[0].crop == BOXES and BOXES not in [kind.name for kind in files.kinds]:
        raise UsageError("--crop boxes needs --boxes")
    dispatcher = Dispatcher(files, job.progress, job.settings.jobs, job.settings.scheduler)
    known = {} if job.settings.overwrite else _recalled(job, planned)
    hashes = dispatcher.hashed(hashes, np.full(len(files), bool(known)))
    found = [known.get(key, b"") for key in _keys(hashes).tolist()]
    work = replace(
        dispatcher.plain_work,
        requests=[Request(planned.steps, planned.schema, False)],
        decoder=job.decoder,
        survey=_survey,
    )
    is_new, no_outputs = np.array([not one for one in found]), np.zeros((len(files), 0), bool)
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
    return checksum(ascii((VERSION, DraftKey.of(planned))).encode() + body).encode()


def _recalled(job: Job, planned: Contents) -> dict[int, bytes]:
    """The parts of each file, by its key."""
    data = recall(_cache_name(job))
    heading, body = data[:16], data[16:]
    parts = np.frombuffer(body if heading == _heading(planned, body) else b"", PART)
    return {int(one["key"][0]): one.tobytes() for one in split_by(parts, parts["file"])}


def _survey(work: Work, task: Task, hashes: Array) -> bytes:
    """A file that cannot be read gets one row, and why is found out when that is made."""
    try:
        parts = _parts_of_file(work, task, hashes)
    except (BadImage, MissingExtra):
        parts = np.zeros(1, PART)
        parts["is_bad"] = True
    parts["number"] = np.arange(len(parts))
    return parts.tobytes()


def _parts_of_file(work: Work, task: Task, hashes: Array) -> Array:
    """It also fills in the `hashes`."""
    files, recipe = files_of(work, task, SampleFiles), work.first_step
    hashes[:] = [one.hash() for one in files]
    if slides := files[0].slides(recipe):
        whole = geometry_for(slides[0].size, 1, None, "")
    else:
        whole = Sample(files[0].whole(), recipe, decoder=work.decoder).source.geometry(recipe)
    if recipe.tile:
        regions, classes = tiles_of(whole.source_size, recipe), np.zeros(1)
    else:
        number = 1 + [kind.name for kind in work.kinds].index(BOXES)
        boxes = decode_field(work, task, number, files[number].whole(), whole).values[:, 0]
        regions, classes = around(boxes, whole.source_size, recipe.margin), boxes[:, 4]
    parts = np.zeros(max(1, len(regions)), PART)
    if len(regions):
        parts["region"], parts["class"], parts["in_slide"] = regions, classes, bool(slides)
    else:
        parts["is_blank"] = True
    return parts
