"""What `resize` and `pack` tell the user, before the work and after it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pipeprep.fields import kind_of
from pipeprep.imaging import codecs
from pipeprep.model import conversions
from pipeprep.model.errors import Fault, fault_lines
from pipeprep.model.recipe import FREE_ASPECT_FITS
from pipeprep.model.report import Report, entry, paragraph, tally_text
from pipeprep.model.schema import IMAGE, regions_in
from pipeprep.model.wording import (
    byte_size,
    counted,
    dimensions,
    duration,
    listed,
    plural,
    printable,
)
from pipeprep.packing.output.commit import Outcome
from pipeprep.packing.plan.planning import OutputPlan, Plan
from pipeprep.packing.settle.settling import Settled
from pipeprep.store.contents import Contents
from pipeprep.store.duplicates import swamped_fold_notes


@dataclass(frozen=True)
class OutputSummary:
    path: str
    status: str  # written, updated, repaired or up to date
    format: str
    images: int
    decoded: int  # in this run; the others were kept from an earlier one
    shape: list[int | None]  # the height and width are None where rows have their own
    dtype: str
    encoding: str
    bytes: int
    source_bytes: int
    conversions: dict[str, int]
    skipped: list[Fault]
    fit: str
    target: str | None
    first_classes: str  # their names, which show whether the right thing was taken for the target
    id_column: str | None
    folds: list[int]  # their sizes
    duplicates: int
    fields: dict[str, str]  # each of the other fields, in words
    side: int | None  # the length that --fit shorter or longer gave to that side
    parts: str | None  # how rows were cut from how many files, in words

    def __str__(self) -> str:
        shape = f"{self.fit} side {self.side}," if self.side else dimensions(self.shape)
        lines = [
            f"{self.path}: {self.status}",
            entry("images", f"{self.images:,} of {shape} {self.dtype}, {self.encoding}"),
            entry("size", f"{byte_size(self.bytes)} (source: {byte_size(self.source_bytes)})"),
        ]
        lines += [entry(plural(name), text) for name, text in self.fields.items()]
        if self.parts:
            lines.append(entry("parts", self.parts))
        if self.id_column:
            lines.append(entry("ids", printable(self.id_column)))
        if self.format != "folder" and (self.target or not self.fields):
            lines.append(entry("target", self.target or "none"))
        if self.first_classes:
            lines.append(entry("classes", self.first_classes))
        if self.folds:
            lines.append(
                entry("folds", f"{len(self.folds)} ({listed(f'{n:,}' for n in self.folds)})")
            )
        if self.status != "up to date" and self.decoded < self.images:
            lines.append(
                entry("reused", f"{self.images - self.decoded:,}; decoded {self.decoded:,}")
            )
        if self.conversions:
            lines.append(entry("converted", tally_text(self.conversions)))
        if self.duplicates:
            lines.append(entry("duplicates", f"{self.duplicates:,} (`pipeprep info` lists them)"))
        if self.skipped:
            lines.append(entry("skipped", f"{len(self.skipped):,}"))
            lines += ["  " + line for line in fault_lines(self.skipped)]
        return "\n".join(lines)


@dataclass(frozen=True)
class BuildReport(Report):
    command: str
    outputs: list[OutputSummary]
    notes: list[str]
    seconds: float
    advice: str = ""  # on how to get a target

    def __str__(self) -> str:
        decoded = max(output.decoded for output in self.outputs)
        rate = f", {decoded / self.seconds:,.0f} images/s" if decoded else ""
        notes = map(paragraph, filter(None, [*self.notes, self.advice]))
        return "\n".join(
            [*map(str, self.outputs), *notes, f"Done in {duration(self.seconds)}{rate}."]
        )


def expected_size(plan: Plan, planned: OutputPlan) -> str:
    contents, output, source_bytes = planned.contents, planned.output, int(plan.scan.sizes.sum())
    recipe, expected = contents.recipe, len(contents) * contents.typical_row_bytes
    if recipe.encoding == "jpeg" and not (recipe.size or recipe.takes_parts):  # JPEGs are copied.
        expected = min(expected, source_bytes)
    text = (
        f"{printable(output.label)}: {counted(len(contents), 'image')}, {byte_size(source_bytes)}; "
        f"expect {'up to' if recipe.skips_blanks else 'about'} {byte_size(expected)} "
        f"as {recipe.encoding}"
    )
    compressed = replace(contents, steps=(replace(recipe, encoding="jpeg"),))
    as_jpeg = len(contents) * compressed.typical_row_bytes
    could_be_jpeg = codecs.holds("jpeg", recipe.dtype, recipe.depth, bool(recipe.channels))
    if could_be_jpeg and 2 * as_jpeg < expected and output.format.holds_table:
        where = "" if "jpeg" in output.format.encodings else ".h5 with "
        text += f"\n  ({where}--encoding jpeg: about {byte_size(as_jpeg)}, slower to read)"
    return text


def summarize(
    plan: Plan, outputs: Sequence[Settled], outcomes: Sequence[Outcome], seconds: float
) -> BuildReport:
    summaries, notes = [], [*plan.notes, *swamped_fold_notes(outputs[0].contents)]
    for settled, outcome in zip(outputs, outcomes, strict=True):
        summaries.append(_summary(settled, outcome.status))
        if outcome.keeps_other_drafts:
            output = settled.plan.output
            folder = output.format.workspace(Path(output.label))
            notes.append(
                f"Unfinished work on {output.label} with other options is kept. To finish it, run "
                f"that command with --overwrite; to drop it, delete {folder}."
            )
    return BuildReport(
        plan.job.settings.command, summaries, notes, seconds, plan.scan.images.advice
    )


def _summary(settled: Settled, status: str) -> OutputSummary:
    contents, output = settled.contents, settled.plan.output
    recipe, labels = contents.recipe, contents.labels
    fold_sizes = (
        [] if labels.folds is None else np.unique(labels.folds, return_counts=True)[1].tolist()
    )
    is_repeat = np.diff(np.sort(contents.rows["checksum"])) == 0
    return OutputSummary(
        path=output.label,
        status=status,
        format=output.format.name,
        images=len(contents),
        decoded=settled.decoded,
        shape=[*contents.shape[:2], recipe.depth],
        dtype=recipe.dtype,
        encoding=recipe.encoding,
        bytes=output.format.size(output.path, contents),
        source_bytes=contents.source_bytes,
        conversions=conversions.tally(contents.rows["conversions"]),
        skipped=contents.skipped,
        fit=recipe.fit,
        target=str(labels.target) if labels.target else None,
        first_classes=listed((labels.target and labels.target.classes) or (), 5),
        id_column=labels.id_column,
        folds=fold_sizes,
        duplicates=int(is_repeat.sum()) if output.format.holds_table else 0,
        fields={
            field.name: kind_of(field).in_words(field, entries)
            for field, entries in zip(contents.schema, contents.index.T, strict=True)
            if field.kind != IMAGE
        },
        side=recipe.size[0] if recipe.size and recipe.fit in FREE_ASPECT_FITS else None,
        parts=_parts_in_words(contents) if contents.steps[0].takes_parts else None,
    )


def _parts_in_words(contents: Contents) -> str:
    files, regions = contents.by_file().rows, regions_in(contents.rows)
    whole = files["source_height"].astype(float) @ files["source_width"]
    share = (regions[:, 2:] - regions[:, :2]).prod(axis=1).sum() / whole
    rule = contents.steps[0].parts_in_words()
    return f"{rule}; {share:.0%} of the pixels of {counted(len(files), 'file')}"
