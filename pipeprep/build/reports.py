"""What `resize`, `pack` and `verify` return."""

from dataclasses import dataclass, field
from typing import Any

from pipeprep.model.errors import Fault, fault_lines
from pipeprep.model.recipe import FREE_ASPECT_FITS
from pipeprep.model.report import Report, entry, paragraph, tally_text
from pipeprep.model.wording import byte_size, counted, dimensions, duration, listed, printable


@dataclass(frozen=True)
class Written:
    path: str
    status: str  # written, updated, repaired or up to date
    format: str
    images: int
    decoded: int  # in this run; the others were kept from an earlier one
    shape: list[int]
    dtype: str
    encoding: str
    bytes: int
    source_bytes: int
    conversions: dict[str, int]
    skipped: list[Fault]
    fit: str | None = None
    target: str | None = None
    id_column: str | None = None
    folds: list[int] = field(default_factory=list)  # their sizes
    duplicates: int = 0

    def __str__(self) -> str:
        free = self.fit in FREE_ASPECT_FITS
        shape = f"{self.fit} side {self.shape[0]}," if free else dimensions(self.shape)
        lines = [
            f"{self.path}: {self.status}",
            entry("images", f"{self.images:,} of {shape} {self.dtype}, {self.encoding}"),
            entry("size", f"{byte_size(self.bytes)} (source: {byte_size(self.source_bytes)})"),
        ]
        if self.id_column:
            lines.append(entry("ids", printable(self.id_column)))
        if self.format != "folder":
            lines.append(entry("target", self.target or "none"))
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
class WriteReport(Report):
    command: str
    outputs: list[Written]
    notes: list[str]
    seconds: float

    def __str__(self) -> str:
        decoded = max(output.decoded for output in self.outputs)
        rate = f", {decoded / self.seconds:,.0f} images/s" if decoded else ""
        notes = map(paragraph, self.notes)
        return "\n".join(
            [*map(str, self.outputs), *notes, f"Done in {duration(self.seconds)}{rate}."]
        )


@dataclass(frozen=True)
class Checked:
    path: str
    images: int = 0
    faults: list[Fault] = field(default_factory=list)  # damage
    changes: list[Fault] = field(default_factory=list)  # inputs added, removed or changed
    notes: list[str] = field(default_factory=list)
    recognised: bool = True  # False for what is missing, or was never a store

    def __str__(self) -> str:
        states = ["damaged" if self.recognised else "failed"] * bool(self.faults)
        states += ["differs from its inputs"] * bool(self.changes)
        lines = [f"{self.path}: {', and '.join(states) or 'ok, ' + counted(self.images, 'image')}"]
        lines += fault_lines(self.faults + self.changes)
        return "\n".join(lines + [paragraph(note, "  ") for note in self.notes])


@dataclass(frozen=True)
class VerifyReport(Report):
    stores: list[Checked]
    notes: list[str]  # how the stores relate; never a failure
    shared: list[dict[str, Any]]
    seconds: float

    @property
    def ok(self) -> bool:
        return not any(store.faults or store.changes for store in self.stores)

    def __str__(self) -> str:
        notes = [paragraph(note, "note: ") for note in self.notes]
        return "\n".join([*map(str, self.stores), *notes])
