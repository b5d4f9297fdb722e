"""The dot-file that `resize` leaves in its output: the recipe, and a checksum for each file."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

from pipeprep.errors import Fault, StoreError
from pipeprep.recipe import Recipe, Steps
from pipeprep.sealed import seal, unseal, well_formed

RECORD_NAME = ".pipeprep.json"
# A record with no files, present from the first change to a folder until the last.
UNFINISHED_NAME = ".pipeprep-unfinished"


class ResizedFile(NamedTuple):
    checksum: int
    source: int  # the hash of what it was made from
    conversions: int


@dataclass(frozen=True)
class ResizeRecord:
    steps: Steps
    inside_source: bool  # so a later scan of that source must pass over this folder
    libraries: dict[str, str] = field(default_factory=dict)
    files: dict[str, ResizedFile] = field(default_factory=dict)
    skipped: list[Fault] = field(default_factory=list)

    def to_bytes(self) -> bytes:
        return seal(
            {
                "steps": [step.to_json() for step in self.steps],
                "inside_source": self.inside_source,
                "libraries": self.libraries,
                "skipped": [[fault.name, fault.cause] for fault in self.skipped],
                "files": {
                    name: f"{file.checksum:016x} {file.source:016x} {file.conversions:x}"
                    for name, file in self.files.items()
                },
            }
        )

    @classmethod
    def parse(cls, data: bytes, label: str) -> Self:
        document = unseal(data, label)
        with well_formed(label):
            files = {}
            for name, fields in document["files"].items():
                if {"", ".."} & set(name.split("/")):
                    raise ValueError(f"{name} is outside the folder")
                checksum, source, conversions = fields.split()
                files[name] = ResizedFile(int(checksum, 16), int(source, 16), int(conversions, 16))
            return cls(
                Recipe.chain_from_json(document["steps"]),
                bool(document["inside_source"]),
                document["libraries"],
                files,
                [Fault(str(name), str(cause)) for name, cause in document["skipped"]],
            )


def unfinished(folder: str) -> StoreError:
    return StoreError(
        f"{folder} is an unfinished `pipeprep resize`",
        advice="Run that command again to finish it.",
    )
