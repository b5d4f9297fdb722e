"""The dot-file that `resize` leaves in its output: the recipe, and a checksum for each file.

A scan reads these to learn whether `resize` made a source, in whole or as part of a larger folder.
"""

import posixpath
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from xxhash import xxh3_64_intdigest

from pipeprep.files.tree import File, Tree, span_under
from pipeprep.imaging.registry import split_suffix
from pipeprep.model import format_1, limits
from pipeprep.model.errors import DataError, Fault, StoreError
from pipeprep.model.recipe import Recipe, Steps
from pipeprep.model.schema import Field, Schema
from pipeprep.model.sealed import seal, unseal, well_formed
from pipeprep.model.wording import printable

RECORD_NAME = ".pipeprep.json"
# A record with no files, present from the first change to a folder until the last.
UNFINISHED_NAME = ".pipeprep-unfinished"
_SAMPLED = 16  # how many files are hashed, to tell a folder's sources from others of their names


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
    """It is empty, and false, for files that `resize` did not write."""

    steps: Steps = ()
    schema: Schema = ()
    inside_source: bool = False  # so a later scan of that source must pass over this folder
    libraries: dict[str, str] = field(default_factory=dict)
    files: dict[str, ResizedFile] = field(default_factory=dict)
    skipped: list[Fault] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)  # about how its inputs were found
    left_out: list[int] = field(default_factory=list)  # digests of what --subset passed over

    def __bool__(self) -> bool:
        return bool(self.steps)

    def excerpt(self, names: list[str]) -> Self:
        """For a cluster's worker, which needs no record of the other files."""
        own = {name: self.files[name] for name in names if name in self.files}
        return replace(self, files=own, skipped=[], left_out=[])

    def lacks_any(self, names: list[str]) -> bool:
        """Whether any is not where `pipeprep resize` wrote it."""
        return bool(self) and not all(map(self.files.__contains__, names))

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


def read_records(
    tree: Tree, files: list[File], images: Iterable[File]
) -> tuple[ResizeRecord, tuple[str, ...]]:
    """Returns the records as one, with names relative to the tree, and the folders to pass over.

    `files` are the records and unfinished marks found in the tree and above it.
    """
    merged, passed_over = ResizeRecord(), []
    sources = _ImagesAround(tree, images)
    for file in files:
        folder, _, name = file.name.rpartition("/")
        record = ResizeRecord.parse(tree.read(file), printable(tree.path_of(file.name)))
        depth = folder.split("/").count("..")
        if folder and not depth and record.inside_source and sources.are_sources_of(folder, record):
            passed_over.append(folder + "/")
            continue
        if name == UNFINISHED_NAME:
            raise unfinished(printable(posixpath.normpath(tree.path_of(folder))))
        # A record above the tree has longer names than the tree does, and one inside has shorter.
        strip = "".join(part + "/" for part in tree.root_names[len(tree.root_names) - depth :])
        add = folder + "/" if folder and not depth else ""
        ours = {
            add + path.removeprefix(strip): made
            for path, made in record.files.items()
            if path.startswith(strip)
        }
        if not ours:
            continue
        if merged and merged.steps != record.steps:
            raise DataError(f"{tree.label} holds folders that were resized with different recipes")
        merged = replace(record, files=ours | merged.files)
        if folder:  # Its pattern is for the paths below another folder.
            merged.options.pop("pattern", None)
    return merged, tuple(passed_over)


class _ImagesAround:
    """Looks among a tree's images for those that a resized folder in it was made from."""

    def __init__(self, tree: Tree, images: Iterable[File]) -> None:
        self._tree, self._unsorted = tree, images
        self._hashes: dict[str, int | None] = {}

    def are_sources_of(self, folder: str, record: ResizeRecord) -> bool:
        """Whether a folder that was written inside its source still has that source around it.

        Then it only holds copies, and is passed over. If it has been moved since, it is data like
        any other. Its record cannot say which, so the images around it are looked at.
        """
        inside = span_under(folder, self._names)
        copies = [name.removeprefix(folder + "/") for name in self._names[inside]]
        namesakes = self._namesakes(folder, copies)
        mostly_there = 2 * len(namesakes) >= len(copies)
        # An unfinished folder lists no hashes, and those of channels are not of single files.
        by_name_alone = not record.files or bool(record.steps[-1].channels)
        made_from = {file.source for file in record.files.values()}
        if mostly_there and (not copies or by_name_alone or self._any_is(namesakes, made_from)):
            return True
        others = self._names[: inside.start] + self._names[inside.stop :]
        if not namesakes and not self._any_is(others, made_from):
            return False
        raise DataError(
            f"{printable(self._tree.path_of(folder))} was resized from the folder around it, but "
            "the images there now are only partly its sources",
            advice="If it is a copy of them, delete it or move it out. If its images belong to "
            f"the data, delete the file {RECORD_NAME} in it.",
        )

    def _namesakes(self, folder: str, copies: list[str]) -> list[str]:
        """The images named like the copies, under whichever folder around them has the most."""
        stems = [split_suffix(name)[0] for name in copies]
        parents, roots = folder.split("/"), self._tree.root_names
        wanted = [
            [posixpath.join(*parents[:depth], stem) for stem in stems]
            for depth in range(len(parents))
        ]
        for depth in range(len(roots)):  # The source may be a folder above the tree.
            above = "/".join(roots[depth:]) + "/"
            wanted.append([stem[len(above) :] for stem in stems if stem.startswith(above)])
        found = ([self._by_stem[stem] for stem in some if stem in self._by_stem] for some in wanted)
        inside = folder + "/"
        return max(([n for n in names if not n.startswith(inside)] for names in found), key=len)

    def _any_is(self, names: list[str], hashes: set[int]) -> bool:
        spread = names[:: max(1, len(names) // _SAMPLED)]
        return any(self._hash(self._files[name]) in hashes for name in spread)

    def _hash(self, file: File) -> int | None:
        if file.name not in self._hashes and file.size <= limits.IMAGE_FILE_BYTES:
            with suppress(OSError):  # The job itself reports an image that cannot be read.
                self._hashes[file.name] = xxh3_64_intdigest(self._tree.read(file))
        return self._hashes.get(file.name)

    @cached_property
    def _files(self) -> dict[str, File]:
        return {file.name: file for file in self._unsorted}

    @cached_property
    def _names(self) -> list[str]:
        return sorted(self._files)

    @cached_property
    def _by_stem(self) -> dict[str, str]:
        """Where two files share a stem, `resize` keeps the extension in it."""
        return {stem: name for name in self._names for stem in (split_suffix(name)[0], name)}
