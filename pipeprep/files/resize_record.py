"""The dot-file that `resize` leaves in its output: the recipe, and a checksum for each file."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

from pipeprep.model import format_1
from pipeprep.model.errors import Fault, StoreError
from pipeprep.model.recipe import Recipe, Steps
from pipeprep.model.schema import Field, Schema
from pipeprep.model.sealed import seal, unseal, well_formed

RECORD_NAME = ".pipeprep.json"
# A record with no files, present from the first change to a folder until the last.
UNFINISHED_NAME = ".pipeprep-unfinished"


class ResizedFile(NamedTuple):
    """What the record keeps of each file. The names are those of `INDEX_ENTRY`."""

    checksum: int
    source: int  # the hash of what it was made from
    conversions: int
    length: int
    height: int
    width: int
    source_height: int
    source_width: int


@dataclass(frozen=True)
class ResizeRecord:
    steps: Steps
    schema: Schema
    inside_source: bool  # so a later scan of that source must pass over this folder
    libraries: dict[str, str] = field(default_factory=dict)
    files: dict[str, ResizedFile] = field(default_factory=dict)
    skipped: list[Fault] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)  # about how its inputs were found
    left_out: list[int] = field(default_factory=list)  # digests of what --subset passed over

    @cached_property
    def by_checksum(self) -> dict[int, ResizedFile]:
        return {file.checksum: file for file in self.files.values()}

    def to_bytes(self) -> bytes:
        return seal(
            {
                "steps": [step.to_json() for step in self.steps],
                "fields": [asdict(field) for field in self.schema],
                "inside_source": self.inside_source,
                "libraries": self.libraries,
                "skipped": [[fault.name, fault.cause] for fault in self.skipped],
                **({"options": self.options, "left_out": self.left_out} if self.options else {}),
                "files": {
                    name: "{:016x} {:016x} {:x} {:x} {:x} {:x} {:x} {:x}".format(*file)
                    for name, file in self.files.items()
                },
            }
        )

    @classmethod
    def parse(cls, data: bytes, label: str) -> Self:
        document = unseal(data, label)
        with well_formed(label):
            if document["pipeprep"] == 1:
                document = format_1.upgraded_record(document)
            files = {}
            for name, fields in document["files"].items():
                if {"", ".."} & set(name.split("/")):
                    raise ValueError(f"{name} is outside the folder")
                files[name] = ResizedFile._make([int(number, 16) for number in fields.split()])
            return cls(
                Recipe.chain_from_json(document["steps"]),
                tuple(map(Field.from_json, document["fields"])),
                bool(document["inside_source"]),
                document["libraries"],
                files,
                [Fault(str(name), str(cause)) for name, cause in document["skipped"]],
                dict(document.get("options", {})),
                list(map(int, document.get("left_out", ()))),
            )


def unfinished(folder: str) -> StoreError:
    return StoreError(
        f"{folder} is an unfinished `pipeprep resize`",
        advice="Run that command again to finish it.",
    )
