"""TFRecord: a folder of shards, with a manifest and an index beside them."""

import io
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, starmap
from pathlib import Path
from typing import Any, Self

import numpy as np

from pipeprep.model import limits
from pipeprep.model.arrays import Array, checksum
from pipeprep.model.errors import Fault, StoreError, UsageError
from pipeprep.model.multi_hot import MultiHot
from pipeprep.model.schema import Schema, row_shapes
from pipeprep.model.sealed import MARK, seal, unseal, well_formed
from pipeprep.store.contents import Contents, Identity
from pipeprep.store.formats import tf_example
from pipeprep.store.formats.contract import Describe, Layout, Stored
from pipeprep.store.formats.packed import Located, PackedFormat, write_arrays
from pipeprep.store.formats.tf_example import feature_entries, frame_record, list_entry
from pipeprep.store.manifest import arrays_of, label_arrays, manifest_of
from pipeprep.store.payloads import members_by_part, values_of
from pipeprep.system import disk
from pipeprep.system.read_ahead import change_all, read_ahead

MANIFEST = "manifest.json"
ARRAYS = "index/pipeprep.npy"
_IDENTITY = "index/identity.txt"
_REPLACED = "replaced"
_SHARD_BYTES = 128_000_000


class TFRecord(PackedFormat):
    name = "tfrecord"
    suffixes = (".tfrec", ".tfrecord")
    encodings = ("jpeg", "png", "raw")
    sharded = True
    signature = MANIFEST, None

    def layout(self, plan: Contents, describe: Describe) -> Layout:
        return Records.of(plan, describe)

    def commit(self, parts: Path, path: Path, contents: Contents) -> None:
        _name_and_describe_shards(parts, path.stem, contents)
        if path.exists():
            _copy_permissions_within(path, parts)
        with disk.permissions_kept(path, parts):
            if path.exists():
                # One folder cannot replace another in a single step, so the old one moves aside.
                disk.rename(path, self.workspace(path) / _REPLACED)
            try:
                disk.publish(parts, path)
            finally:
                self.recover(path)

    def recover(self, path: Path, drafts: Iterable[Path] = ()) -> None:
        """Put the old store back if the new one never arrived; otherwise retire it."""
        for parts in drafts:
            _reopen(parts)
        old = self.workspace(path) / _REPLACED
        if not old.exists():
            return
        if not path.exists():
            disk.rename(old, path)
            return
        ours = self._own_names(old, path.stem)
        for entry in [*old.iterdir(), *old.glob("index/*")]:
            name = entry.relative_to(old).as_posix()
            if name not in ours and name != "index":  # The user's own files move to the new store.
                if os.path.lexists(path / name):
                    raise StoreError(f"move {entry} out of the way; {path} has a file of that name")
                (path / name).parent.mkdir(exist_ok=True)
                disk.rename(entry, path / name)
        # The manifest goes last, as it says what else is ours.
        for name in [*ours - {MANIFEST}, MANIFEST]:
            disk.remove(old / name)
        with suppress(FileNotFoundError):
            (old / "index").rmdir()
        old.rmdir()

    def owns(self, path: Path) -> bool:
        if (path / ARRAYS).is_file():
            return True
        if not (path / MANIFEST).is_file():
            return False
        with (path / MANIFEST).open("rb") as file:
            return file.read(len(MARK)) == MARK

    def holds_output(self, path: Path, label: str) -> bool:
        if not path.exists() or (path.is_dir() and not any(path.iterdir())):
            return False
        super().holds_output(path, label)
        if strays := _strays(path, self._own_names(path, path.stem)):
            raise StoreError(
                f"{path} holds records that pipeprep did not write", strays, "Move them."
            )
        return True

    def identity(self, path: Path) -> Identity | None:
        """It stands twice, since either the manifest or the whole of index/ may be lost."""
        with suppress(StoreError):
            return Identity.parse(str(self.locate(path).manifest.get("identity")).encode())
        file = path / _IDENTITY
        return Identity.parse(file.read_bytes()) if file.is_file() else None

    def locate(self, path: Path) -> Located:
        if path.is_file() and self.owns(path.parent):
            raise StoreError(f"{path} is one shard; the store is its folder, {path.parent}")
        if not path.is_dir():
            raise StoreError(f"{path} is not a pipeprep store")
        file = path / MANIFEST
        if not file.is_file():
            whose = "is missing" if self.owns(path) else "is absent: another program wrote this"
            raise StoreError(f"{path}: the manifest {whose}")
        with file.open("rb") as stream:
            manifest = unseal(
                stream.read(min(file.stat().st_size, limits.MANIFEST_BYTES)), str(path)
            )
        with well_formed(str(path)):
            names = [part["name"] for part in manifest["parts"] if part]
            if len(manifest["parts"]) > 2 * limits.SHARDS or not (
                all(re.fullmatch(r"[^/\\:\0]+\.tfrec", name) for name in names)
                and all(
                    re.fullmatch(r"index/[^/\\:\0]+\.(idx|npy|txt)", name)
                    for name in manifest["files"]
                )
            ):
                raise ValueError("it names a file outside the store")
            parts = [
                (path / part["name"], int(part["size"])) if part else (file, 0)
                for part in manifest["parts"]
            ]
        return Located(manifest, path / ARRAYS, 0, parts)

    def structure_faults(self, stored: Stored) -> list[Fault]:
        def fault_of(name: str) -> Fault | None:
            file, (size, expected) = stored.path / name, stored.manifest["files"][name]
            if not file.is_file():
                return Fault(name, "is missing")
            is_whole = file.stat().st_size == size and checksum(file.read_bytes()) == expected
            return None if is_whole else Fault(name, "is damaged")

        with well_formed(str(stored.path)):
            faults = read_ahead(fault_of, stored.manifest["files"])
            return [*stored.opening_faults, *filter(None, faults)]

    def strays(self, stored: Stored) -> list[Fault]:
        return _strays(stored.path, {part.name for part in stored.parts})

    def _own_names(self, folder: Path, stem: str) -> set[str]:
        """What the manifest lists; failing that, what is named as we name things."""
        try:
            located = self.locate(folder)
        except StoreError:
            named = re.compile(rf"(index/)?{re.escape(stem)}_?[0-9]+-[0-9]+\.(tfrec|idx)")
            present = (file.relative_to(folder).as_posix() for file in self.files(folder, None))
            indexed = [file.stem for file in folder.glob("index/*.idx")]  # if it was renamed
            pairs = (name for one in indexed for name in (f"{one}.tfrec", f"index/{one}.idx"))
            return {MANIFEST, ARRAYS, _IDENTITY, *filter(named.fullmatch, present), *pairs}
        return {MANIFEST, *located.manifest["files"], *(part.name for part, _ in located.parts)}


def _strays(path: Path, ours: set[str]) -> list[Fault]:
    cause = "is no part of this store, but *.tfrec* would match it"
    names = [file.name for file in sorted(path.glob("*.tfrec*"))]
    return [Fault(name, cause) for name in names if name not in ours and name[0] != "."]


def _name_and_describe_shards(folder: Path, stem: str, contents: Contents) -> None:
    if stem[-1].isdigit():
        stem += "_"  # Shard 03 of train_512 must not read as train_51203.
    rows = contents.rows
    starts = rows["offset"] - rows["lead"]
    index = contents.index
    sizes = (index["lead"] + index["length"] + index["trail"]).sum(axis=1)
    members = dict(members_by_part(rows["part"]))
    digits = max(2, len(str(max(members))))
    # A shard all of whose images were skipped keeps its number, and has no file.
    shards: list[dict[str, Any] | None] = [None] * (max(members) + 1)
    files = {_IDENTITY: contents.identity().to_bytes()}
    for number, inside in members.items():
        name = f"{stem}{number:0{digits}}-{len(inside)}"
        places = np.column_stack([starts[inside], sizes[inside]]).ravel().tolist()
        files[f"index/{name}.idx"] = b"%d %d\n" * len(inside) % tuple(places)
        shards[number] = {
            "name": f"{name}.tfrec",
            "size": int(sizes[inside].sum()),
            "count": len(inside),
        }
    arrays, written = arrays_of(contents), io.BytesIO()
    manifest = manifest_of(contents, arrays, write_arrays(written, arrays))
    files[ARRAYS] = written.getvalue()
    sums = {name: [len(data), checksum(data)] for name, data in files.items()}
    files[MANIFEST] = seal(
        manifest
        | {"identity": files[_IDENTITY].decode(), "streams": [], "parts": shards, "files": sums}
    )
    (folder / "index").mkdir(exist_ok=True)

    def write(name: str) -> None:
        (folder / name).write_bytes(files[name])
        disk.sync(folder / name)

    change_all(write, files)
    disk.sync(folder / "index")
    for number, shard in enumerate(shards):
        if shard:
            disk.rename(folder / str(number), folder / shard["name"])


def _copy_permissions_within(old: Path, new: Path) -> None:
    """Shards' names change with their counts, so a file without a namesake follows any old one."""
    for entry in new.rglob("*"):
        namesake = old / entry.relative_to(new)
        candidates = chain(
            [namesake], namesake.parent.glob(f"*{entry.suffix}") if entry.suffix else ()
        )
        if model := next(filter(Path.exists, candidates), None):
            disk.copy_permissions(model, entry)


@dataclass
class Records(Layout):
    """A record for each row, with its labels and then its payloads, in the shard of its fold."""

    shard_of: Array
    schema: Schema
    image_feature: str
    features: dict[str, Array | MultiHot]
    describe: Describe
    key: str

    @classmethod
    def of(cls, plan: Contents, describe: Describe) -> Self:
        # Records hold their labels, so a corrected table means writing them again.
        sums = [(name, checksum(array)) for name, array in label_arrays(plan.labels).items()]
        image, features = tf_example.image_feature(plan), tf_example.features_of(plan)
        key = checksum(ascii(sums).encode())
        return cls(_shard_of_rows(plan), plan.schema, image, features, describe, key)

    def parts(self, rows: Array, written: int) -> Array:
        return np.repeat(self.shard_of[rows, None], len(self.schema), axis=1)

    def excerpt(self, rows: Array) -> Self:
        return replace(self, shard_of=self.shard_of[rows], features=self._features_of(rows))

    def _features_of(self, rows: Array) -> dict[str, Array | MultiHot]:
        return {
            name: cells.take(rows) if isinstance(cells, MultiHot) else cells[rows]
            for name, cells in self.features.items()
        }

    def frames(
        self, rows: Array, index: Array, payloads: Sequence[bytes]
    ) -> list[tuple[bytes, bytes]]:
        columns = [feature_entries(name, cells) for name, cells in self._features_of(rows).items()]
        for field, entries in zip(self.schema, index.T, strict=True):
            if field.size is None:
                columns.append(feature_entries(f"{field.name}/shape", row_shapes(field, entries)))
        names, frames = [self.image_feature, *(field.name for field in self.schema[1:])], []
        for row, features in enumerate(zip(*columns, strict=True)):
            own = payloads[row * len(names) : (row + 1) * len(names)]
            frames += frame_record([*features, *self._of_items(index[row], own)], names, own)
        return frames

    def _of_items(self, entries: Array, payloads: Sequence[bytes]) -> Iterator[bytes]:
        for number, field in enumerate(self.schema):
            if field.holds_items:
                sizes = entries[["height", "width"]].tolist()
                items = values_of(field, payloads[number], sizes[number])
                yield from starmap(list_entry, self.describe(field, items, sizes[0]).items())


def _shard_of_rows(plan: Contents) -> Array:
    """Each fold's rows are dealt, in order and in equal runs, to shards of its own."""
    folds = plan.labels.folds
    values, fold_of = np.unique(
        np.zeros(len(plan)) if folds is None else folds, return_inverse=True
    )
    if len(values) > limits.SHARDS:
        raise UsageError(f"the fold column has {len(values):,} values, too many for a shard each")
    if plan.shards and plan.shards % len(values):
        raise UsageError(
            f"--shards must be a multiple of the {len(values)} folds, so that none mixes them"
        )
    wanted = plan.shards or min(len(plan) * plan.typical_row_bytes / _SHARD_BYTES, limits.SHARDS)
    each = max(1, round(wanted / len(values)))
    shard_of = np.empty(len(plan), np.int64)
    for fold in range(len(values)):
        rows = np.flatnonzero(fold_of == fold)
        shard_of[rows] = fold * each + np.arange(len(rows)) * min(each, len(rows)) // len(rows)
    return shard_of


def _reopen(parts: Path) -> None:
    """Give the shards their numbers back."""
    for entry in [parts, *parts.rglob("*")]:  # They may have taken a read-only store's mode.
        with suppress(OSError):
            entry.chmod(entry.stat().st_mode | stat.S_IWUSR)
    for shard in parts.glob("*.tfrec"):
        number, _count = re.findall("[0-9]+", shard.name)[-2:]
        disk.rename(shard, parts / str(int(number)))
    for file in [*parts.glob("index/*"), parts / MANIFEST]:
        file.unlink(missing_ok=True)
