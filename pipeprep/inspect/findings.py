"""What `verify` returns."""

from dataclasses import dataclass, field
from typing import Any

from pipeprep.model.errors import Fault, fault_lines
from pipeprep.model.report import Report, paragraph
from pipeprep.model.wording import counted


@dataclass(frozen=True)
class Checked:
    path: str
    images: int = 0
    faults: list[Fault] = field(default_factory=list)  # damage
    changes: list[Fault] = field(default_factory=list)  # inputs added, removed or changed
    notes: list[str] = field(default_factory=list)
    recognised: bool = True  # False for what is missing, or was never a store

    def __str__(self) -> str:
        states = []
        if self.faults:
            states.append("damaged" if self.recognised else "failed")
        if self.changes:
            states.append("differs from its inputs")
        if not states:
            states.append(f"ok, {counted(self.images, 'image')}")
        lines = [f"{self.path}: {', and '.join(states)}"]
        lines += fault_lines(self.faults + self.changes)
        return "\n".join(lines + [paragraph(note, "  ") for note in self.notes])


@dataclass(frozen=True)
class VerifyReport(Report):
    stores: list[Checked]
    notes: list[str]  # how the stores relate; never a failure
    shared: list[dict[str, Any]]
    seconds: float
    failures: list[str] = field(default_factory=list)  # the notes that --strict makes failures

    @property
    def ok(self) -> bool:
        whole = not any(store.faults or store.changes for store in self.stores)
        return whole and not self.failures

    def __str__(self) -> str:
        notes = [paragraph(failure, "failed: ") for failure in self.failures]
        notes += [paragraph(note, "note: ") for note in self.notes]
        return "\n".join([*map(str, self.stores), *notes])
