"""TFRecord: a folder of shards, with a manifest and an index beside them."""

import io
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pipeprep.model import limits
from pipeprep.model.arrays import Array, checksum
from pipeprep.model.errors import Fault, StoreError, UsageError
from pipeprep.model.sealed import MARK, seal, unseal, well_formed
from pipeprep.store.contents import Contents
from pipeprep.store.formats.contract import Format, Located, Placement, write_arrays
from pipeprep.store.formats.example import features_of, frame_records
from pipeprep.system import disk

MANIFEST = "manifest.json"
ARRAYS = "index/pipeprep.npy"
_SHARD_BYTES = 128_000_000
_REPLACED = "replaced"


@dataclass(frozen=True)
class _Records(Placement):
    features: dict[str, Array] = field(default_factory=dict)

    def frames(self, rows: Array, payloads: Sequence[bytes]) -> list[tuple[bytes, bytes]]:
        return frame_records(self.features, rows, payloads)

    def signature(self) -> str:
        # Records hold their labels, so a corrected table means writing them again.
        return checksum(repr([(name, checksum(v)) for name, v in self.features.items()]).encode())


class TFRecord(Format):
    name = "tfrecord"
    suffixes = (".tfrec", ".tfrecord")
    encodings = ("jpeg", "png", "raw")
    sharded = True

    def placement(self, plan: Contents, row_bytes: int) -> Placement:
        """Each fold's rows are dealt, in order and in equal runs, to shards of its own."""
        count = len(plan.rows)
        folds = plan.labels.folds
        values, fold_of = np.unique(
            np.zeros(count) if folds is None else folds, return_inverse=True
        )
        if len(values) > limits.SHARDS:
            raise UsageError(
                f"the fold column has {len(values):,} values, too many for a shard each"
            )
        if plan.shards and plan.shards % len(values):
            raise UsageError(
                f"--shards must be a multiple of the {len(values)} folds, so that none mixes them"
            )
        wanted = plan.shards or min(count * row_bytes / _SHARD_BYTES, limits.SHARDS)
        each = max(1, round(wanted / len(values)))
        part_of = np.empty(count, np.int64)
        for fold in range(len(values)):
            rows = np.flatnonzero(fold_of == fold)
            part_of[rows] = fold * each + np.arange(len(rows)) * min(each, len(rows)) // len(rows)
        return _Records(part_of, features=features_of(plan.labels))

    def finish(self, folder: Path, path: Path, contents: Contents) -> Path:
        rows = contents.rows
        numbers, counts = np.unique(rows["part"], return_counts=True)
        digits = max(2, len(str(numbers[-1])))
        parts: list[dict[str, object] | None] = [None] * (int(numbers[-1]) + 1)
        (folder / "index").mkdir(exist_ok=True)
        files, names = {}, {}
        for number, count in zip(numbers.tolist(), counts.tolist(), strict=True):
            shard = rows[rows["part"] == number]
            starts = shard["offset"] - shard["lead"]
            sizes = shard["lead"] + shard["length"] + shard["trail"]
            lines = b"".join(
                b"%d %d\n" % pair for pair in zip(starts.tolist(), sizes.tolist(), strict=True)
            )
            name = f"{path.stem}{number:0{digits}}-{count}"
            files[f"index/{name}.idx"] = lines
            names[number] = f"{name}.tfrec"
            parts[number] = {"name": names[number], "size": int(sizes.sum()), "count": count}
        arrays = io.BytesIO()
        manifest = contents.manifest(write_arrays(arrays, contents.arrays()))
        files[ARRAYS] = arrays.getvalue()
        sums = {name: [len(data), checksum(data)] for name, data in files.items()}
        files[MANIFEST] = seal(manifest | {"parts": parts, "files": sums})
        for name, data in files.items():
            (folder / name).write_bytes(data)
            disk.sync(folder / name)
        disk.sync(folder / "index")
        for number, name in names.items():
            disk.rename(folder / str(number), folder / name)
        return folder

    def reopen(self, folder: Path, path: Path) -> None:
        for shard in folder.glob("*.tfrec"):
            shard.rename(folder / str(int(shard.name.removeprefix(path.stem).partition("-")[0])))
        for file in [*folder.glob("index/*"), folder / MANIFEST]:
            file.unlink(missing_ok=True)

    def publish(self, staged: Path, path: Path, workspace: Path) -> None:
        if path.exists():
            disk.rename(path, workspace / _REPLACED)
        try:
            disk.publish(staged, path)
        finally:
            self.recover(path, workspace)

    def recover(self, path: Path, workspace: Path) -> None:
        """Put the old store back if the new one never arrived; otherwise retire it."""
        old = workspace / _REPLACED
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
                entry.rename(path / name)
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

    def check_replaceable(self, path: Path) -> None:
        if strays := self._strays(path, self._own_names(path, path.stem)):
            raise StoreError(
                f"{path} holds records that pipeprep did not write", strays, "Move them."
            )

    def locate(self, path: Path) -> Located:
        file = path / MANIFEST
        if not file.is_file():
            whose = "is missing" if self.owns(path) else "is absent: another program wrote this"
            raise StoreError(f"{path}: the manifest {whose}")
        with file.open("rb") as stream:
            manifest = unseal(
                stream.read(min(file.stat().st_size, limits.MANIFEST_BYTES)), str(path)
            )
        with well_formed(str(path)):
            # A shard all of whose images were skipped keeps its number, and has no file.
            names = [part["name"] for part in manifest["parts"] if part]
            if len(manifest["parts"]) > 2 * limits.SHARDS or not (
                all(re.fullmatch(r"[^/\\:\0]+\.tfrec", name) for name in names)
                and all(
                    re.fullmatch(r"index/[^/\\:\0]+\.(idx|npy)", name) for name in manifest["files"]
                )
            ):
                raise ValueError("it names a file outside the store")
            parts = [
                (path / part["name"], int(part["size"])) if part else (file, 0)
                for part in manifest["parts"]
            ]
        return Located(manifest, path / ARRAYS, 0, parts)

    def check(self, path: Path, located: Located) -> list[Fault]:
        faults = self._strays(path, {part.name for part, _ in located.parts})
        with well_formed(str(path)):
            for name, (size, expected) in located.manifest["files"].items():
                file = path / name
                if not file.is_file():
                    faults.append(Fault(name, "is missing"))
                elif file.stat().st_size != size or checksum(file.read_bytes()) != expected:
                    faults.append(Fault(name, "is damaged"))
        return faults

    def _strays(self, path: Path, ours: set[str]) -> list[Fault]:
        cause = "is no part of this store, but *.tfrec* would match it"
        names = [file.name for file in sorted(path.glob("*.tfrec*"))]
        return [Fault(name, cause) for name in names if name not in ours and name[0] != "."]

    def _own_names(self, folder: Path, stem: str) -> set[str]:
        """What the manifest lists; failing that, what is named as we name things."""
        try:
            located = self.locate(folder)
        except StoreError:
            named = re.compile(rf"(index/)?{re.escape(stem)}[0-9]+-[0-9]+\.(tfrec|idx)")
            present = (file.relative_to(folder).as_posix() for file in self.files(folder))
            indexed = [file.stem for file in folder.glob("index/*.idx")]  # if it was renamed
            pairs = (name for one in indexed for name in (f"{one}.tfrec", f"index/{one}.idx"))
            return {MANIFEST, ARRAYS, *filter(named.fullmatch, present), *pairs}
        return {MANIFEST, *located.manifest["files"], *(part.name for part, _ in located.parts)}
