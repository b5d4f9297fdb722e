"""A resized folder: a file for each payload, named after its id, and a record that lists them.

The folder may hold the user's own files too, so it is updated in place, a file at a time. The
commit first writes down what it is about to do; `recover` then finishes an interrupted one.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Collection, Generator, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from pipeprep.files.folder import Folder
from pipeprep.files.names import from_system, to_system
from pipeprep.files.resize_record import RECORD_NAME, UNFINISHED_NAME, ResizedFile, ResizeRecord
from pipeprep.files.scan import list_images
from pipeprep.imaging.codecs import SUFFIXES
from pipeprep.imaging.registry import open_picture
from pipeprep.model import limits
from pipeprep.model.arrays import Array, text_array, texts
from pipeprep.model.errors import BadImage, Fault, StoreError
from pipeprep.model.labels import Labels
from pipeprep.model.recipe import Recipe
from pipeprep.model.schema import INDEX_ENTRY, Field, Schema, split_into_planes
from pipeprep.model.sealed import NewerFormat, well_formed
from pipeprep.model.wording import counted, listed
from pipeprep.store.contents import Contents
from pipeprep.store.formats.contract import (
    FOLDER_BIT,
    IN_PLACE,
    Describe,
    Format,
    Layout,
    Stored,
    part_name,
)
from pipeprep.system import disk
from pipeprep.system.progress import Advance
from pipeprep.system.read_ahead import read_ahead

# Two files in the workspace. The first says which part becomes which file. Once the second is there
# too, the commit counts as made, and `recover` will finish it.
_MOVES, _NEW_RECORD = "moves.json", "record.json"
# A disk creates one file at a time in each folder, however many threads ask.
_PART_FOLDERS = 16
_WORKSPACE = ".pipeprep-work"
# A container's keys are any text. These lead out of the folder or into hidden ones, on some system.
_UNSAFE_NAME = re.compile(r"(^|/)[./]|(^|\\)\.*\\" + r"|:|\\" * (os.name == "nt"))


class _PartPerPayload(Layout):
    has_many_parts = True

    def __init__(self, fields: int) -> None:
        self._fields = fields

    def parts(self, rows: Array, written: int) -> Array:
        numbers = written * self._fields + np.arange(len(rows) * self._fields)
        folders = 1 + numbers % _PART_FOLDERS
        return (numbers + (folders << FOLDER_BIT)).reshape(-1, self._fields)


class ResizedFolder(Format):
    name = "folder"
    encodings = tuple(SUFFIXES)
    in_place = True
    holds_table = False
    row_noun = "image"
    unfinished = "is not complete"

    def workspace(self, path: Path) -> Path:
        return path / _WORKSPACE

    def image_fields(self, image: Field, recipe: Recipe) -> Schema:
        return split_into_planes(image, recipe.channels)

    def holds_output(self, path: Path, label: str) -> bool:
        if path.exists() and not path.is_dir():
            raise StoreError(f"{label} exists, and is not a folder")
        return (path / RECORD_NAME).exists()

    def check_room(self, path: Path, label: str, new: Contents) -> None:
        if unsafe := list(filter(_UNSAFE_NAME.search, _names(new))):
            faults = [Fault(name, "would not stay inside it") for name in unsafe]
            raise StoreError(f"some ids cannot name files in {label}", faults, "Pack them instead.")
        # The field x of a.png would take the name of the image a_x.png.
        uses = Counter(map(str.casefold, _names(new)))
        if clashes := [name for name, count in uses.items() if count > 1]:
            raise StoreError(f"{label} would hold two files named {listed(clashes, 3)}; rename one")
        _refuse_users_files(label, _names(new), _survey(path)[1])

    def layout(self, plan: Contents, describe: Describe) -> Layout:
        return _PartPerPayload(len(plan.schema))

    def begin(self, path: Path, plan: Contents) -> None:
        if not (path / UNFINISHED_NAME).exists():
            self._publish(path, _record(plan, {}).to_bytes(), path / UNFINISHED_NAME)

    def commit(self, parts: Path, path: Path, contents: Contents) -> None:
        self.begin(path, contents)
        names, entries = _names(contents), contents.index.ravel()
        files = map(ResizedFile._make, entries[list(ResizedFile._fields)].tolist())
        record = _record(contents, dict(zip(names, files, strict=True)))
        workspace = self.workspace(path)
        folder = parts.relative_to(workspace).as_posix()
        moves = {
            name: f"{folder}/{part_name(part)}"
            for name, part in zip(names, entries["part"].tolist(), strict=True)
            if part != IN_PLACE
        }
        self._publish(path, json.dumps(moves).encode(), workspace / _MOVES)
        self._publish(path, record.to_bytes(), workspace / _NEW_RECORD)
        self._carry_out(path, moves, record.files)

    def recover(self, path: Path, drafts: Iterable[Path] = ()) -> None:
        workspace = self.workspace(path)
        if (workspace / _NEW_RECORD).exists():
            moves = json.loads((workspace / _MOVES).read_bytes())
            remaining = {name: part for name, part in moves.items() if (workspace / part).exists()}
            self._carry_out(path, remaining, _read_record(workspace / _NEW_RECORD).files)

    def _publish(self, path: Path, data: bytes, target: Path) -> None:
        staged = self.workspace(path) / "staged"
        staged.write_bytes(data)
        disk.publish(staged, target)

    def _carry_out(self, path: Path, moves: dict[str, str], recorded: Collection[str]) -> None:
        root, workspace = os.path.join(path, ""), os.path.join(self.workspace(path), "")
        ours, theirs = _survey(path)
        _refuse_users_files(str(path), moves, theirs)
        # Removals come first, since the disk may not tell a.jpg from A.jpg.
        for name in ours.difference(recorded):
            disk.remove(Path(root + to_system(name)))
            with suppress(OSError):
                os.removedirs(os.path.dirname(root + to_system(name)))
        folders = [root + to_system(folder) for folder in set(map(os.path.dirname, moves))]
        for folder in folders:
            os.makedirs(folder, exist_ok=True)
        for name, part in moves.items():
            if name in ours:
                disk.copy_permissions(root + to_system(name), workspace + part)
            disk.rename(workspace + part, root + to_system(name))
        disk.sync_many(path, folders)
        disk.publish(Path(workspace, _NEW_RECORD), path / RECORD_NAME)
        disk.remove(path / UNFINISHED_NAME)

    def read(self, path: Path, leave_out: tuple[str, ...] = ()) -> Stored:
        record = _read_record(path / RECORD_NAME)
        with well_formed(str(path)):
            index = np.zeros(len(record.files), INDEX_ENTRY)
            index[list(ResizedFile._fields)] = list(record.files.values())
            index["part"] = IN_PLACE
            endings = _endings(record.schema, record.steps[-1])
            ids = [name.removesuffix(endings[0]) for name in list(record.files)[:: len(endings)]]
            contents = Contents(
                record.steps,
                record.schema,
                Labels(text_array(ids)),
                index.reshape(len(ids), len(endings)),
                skipped=record.skipped,
                left_out=np.array(record.left_out, np.uint64),
                options=record.options,
                inside_source=record.inside_source,
                libraries=record.libraries,
            )
            if _names(contents) != list(record.files):
                raise ValueError("its files are not named as resize names them")
        return _StoredFiles(path, self, contents)

    def as_recorded(self, contents: Contents) -> Contents:
        contents = replace(contents, labels=Labels(contents.labels.ids))
        if _says_how_found(contents):
            return replace(contents, source_bytes=0)
        return replace(contents, source_bytes=0, left_out=contents.left_out[:0], options={})

    def files(self, path: Path, contents: Contents | None) -> Sequence[str]:
        root = os.path.join(path, "")
        return [] if contents is None else [root + to_system(name) for name in _names(contents)]

    def size(self, path: Path, contents: Contents) -> int:
        return int(contents.index["length"].sum())

    def structure_faults(self, stored: Stored) -> list[Fault]:
        unfinished = (stored.path / UNFINISHED_NAME).exists()
        return [Fault(UNFINISHED_NAME, "marks it as unfinished")] if unfinished else []

    def strays(self, stored: Stored) -> list[Fault]:
        others = set(list_images(Folder(str(stored.path))).names) - set(_names(stored.contents))
        return [Fault(name, "was not written by resize") for name in sorted(others)]


class _StoredFiles(Stored):
    def read_rows(self, rows: Array) -> Generator[list[bytes] | None, None, None]:
        for row in rows:
            yield [
                (self.path / to_system(name)).read_bytes() for name in _names(self.contents, [row])
            ]

    def damaged(self, advance: Advance | None = None) -> Array:
        index = self.contents.index
        found = np.zeros(index.size, np.uint64)
        files = zip(
            map(str, self.format.files(self.path, self.contents)), index["length"].flat, strict=True
        )
        for number, checksum in enumerate(read_ahead(_checksum_of, files, lambda one: int(one[1]))):
            found[number] = checksum
            if advance and not number % index.shape[1]:
                advance(1)
        return np.asarray(found.reshape(index.shape) != index["checksum"])

    def _fault_of(self, row: int, number: int) -> Fault:
        name = _names(self.contents, [row])[number]
        return Fault(name, "is damaged" if (self.path / to_system(name)).exists() else "is missing")


def _checksum_of(path_and_length: tuple[str, int]) -> int:
    """0 for a file that cannot be read, or has another length."""
    path, length = path_and_length
    try:
        return xxh3_64_intdigest(Folder.read_path(path, min(int(length), limits.ROW_BYTES), None))
    except OSError:
        return 0


def _endings(schema: Schema, recipe: Recipe) -> list[str]:
    """What follows the id in the name of each field's file."""
    endings = [f"_{field.name}{SUFFIXES[field.encoding]}" for field in schema]
    if not recipe.channels:
        endings[0] = SUFFIXES[schema[0].encoding]
    return endings


def _names(contents: Contents, rows: list[int] | slice = slice(None)) -> list[str]:
    endings = _endings(contents.schema, contents.recipe)
    return [name + ending for name in texts(contents.labels.ids[rows]) for ending in endings]


def _says_how_found(contents: Contents) -> bool:
    """Only a folder with a pattern or further fields needs to say how its inputs were found."""
    return not contents.options.keys().isdisjoint(["fields", "pattern", "image"])


def _record(contents: Contents, files: dict[str, ResizedFile]) -> ResizeRecord:
    return ResizeRecord(
        contents.steps,
        contents.schema,
        contents.inside_source,
        contents.libraries,
        files,
        contents.skipped,
        contents.options if _says_how_found(contents) else {},
        contents.left_out.tolist(),
    )


def _read_record(path: Path) -> ResizeRecord:
    try:
        return ResizeRecord.parse(path.read_bytes(), str(path))
    except NewerFormat:
        raise
    except StoreError as error:
        advice = (
            "It lists the files that pipeprep may replace. Remove the folder, and resize again."
        )
        raise StoreError(error.headline, advice=advice) from None


def _survey(folder: Path) -> tuple[set[str], set[str]]:
    """The names of pipeprep's files and of the user's. Only the record tells them apart."""
    recorded = _read_record(folder / RECORD_NAME).files if (folder / RECORD_NAME).exists() else {}
    ours: set[str] = set()
    theirs: set[str] = set()
    for parent, subfolders, files in os.walk(folder):
        subfolders[:] = [name for name in subfolders if name != _WORKSPACE]
        prefix = (Path(parent).relative_to(folder).as_posix() + "/").removeprefix("./")
        # A link to a folder could lead a write out of this one.
        links = [name for name in subfolders if os.path.islink(os.path.join(parent, name))]
        theirs.update(from_system(prefix + name) for name in links)
        for file in files:
            name = from_system(prefix + file)
            if name in recorded and _is_ours(f"{parent}/{file}", recorded[name].length):
                ours.add(name)
            else:
                theirs.add(name)
    return ours, theirs


def _is_ours(path: str, length: int) -> bool:
    """For a file whose name is in the record, and which was written with this length.

    One of another length is ours, damaged, unless it decodes: then the user has replaced it.
    """
    try:
        if (size := os.path.getsize(path)) != length and size <= limits.ROW_BYTES:
            open_picture(Path(path).read_bytes()).prove_decodable()
        return size == length
    except (OSError, BadImage) as error:
        return isinstance(error, BadImage)


def _refuse_users_files(label: str, names: Collection[str], theirs: set[str]) -> None:
    folders = set(map(os.path.dirname, names))
    parents = {path.as_posix() for name in folders for path in (Path(name), *Path(name).parents)}
    taken = {name.casefold() for name in theirs}  # The disk may not tell letter case apart.
    if in_the_way := [name for name in [*names, *parents] if name.casefold() in taken]:
        raise StoreError(
            f"{label} holds {counted(len(in_the_way), 'file')} that pipeprep did not write, where "
            "its own would go",
            [Fault(name, "is in the way") for name in in_the_way],
            "Choose another folder, or move them; --overwrite will not replace them. If they are "
            "from a resize that was never finished, delete them.",
        )
