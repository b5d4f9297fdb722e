"""One folder that `resize` is to bring up to date, a file at a time."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from pipeprep.build.conversion import Conversion
from pipeprep.build.folder_survey import CLAIM, WORKSPACE, Survey, survey
from pipeprep.build.journal import Journal
from pipeprep.build.recipes import Chain
from pipeprep.build.store_output import OVERWRITE
from pipeprep.build.worker import Made
from pipeprep.config.settings import BuildSettings
from pipeprep.files.resize_record import RECORD_NAME, UNFINISHED_NAME, ResizedFile, ResizeRecord
from pipeprep.imaging import codecs
from pipeprep.imaging.libraries import library_versions
from pipeprep.model import conversions
from pipeprep.model.arrays import Array, digests, texts, utf8
from pipeprep.model.errors import Fault, StoreError
from pipeprep.model.recipe import differences
from pipeprep.model.sealed import NewerFormat
from pipeprep.model.wording import counted
from pipeprep.system import disk, workspace
from pipeprep.system.hash_cache import HashCache, stamp
from pipeprep.system.progress import Progress


class FolderOutput:
    chain: Chain

    def __init__(self, label: str, settings: BuildSettings, stack: ExitStack) -> None:
        """Lock the output until `stack` closes, and see what is there."""
        self.label, self.path = label, Path(os.path.realpath(label))
        self._overwrite, self._lenient = settings.overwrite, settings.lenient
        if self.path.exists() and not self.path.is_dir():
            raise StoreError(f"{label} exists, and is not a folder")
        if not self.path.exists():
            stack.callback(self._remove_if_empty)
        self.workspace = stack.enter_context(
            workspace.locked(self.path / WORKSPACE, label, Progress(settings.quiet).notice)
        )
        self._journal = Journal(self.workspace / "journal", CLAIM)
        self._cache = HashCache(self.path)
        self._old = self._read_record()
        self._root = os.path.join(self.path, "")
        self._staged: list[tuple[str, str]] = []
        self._changing = False
        self._publishing = disk.Background()
        stack.callback(self._keep_finished_work)
        self.faults: dict[int, str] = {}
        self.decoded = 0

    def _remove_if_empty(self) -> None:
        with suppress(OSError):
            self.path.rmdir()

    def holds(self, real_path: str) -> bool:
        """Whether a path is in this folder, or is a folder around it."""
        path = os.path.join(real_path, "")
        return path.startswith(self._root) or self._root.startswith(path)

    def _read_record(self) -> ResizeRecord | None:
        path = self.path / RECORD_NAME
        if not path.exists():
            return None
        try:
            return ResizeRecord.parse(path.read_bytes(), str(path))
        except NewerFormat:
            raise
        except StoreError as error:
            advice = (
                "It lists the files that pipeprep may replace. Remove the folder, and run again."
            )
            raise StoreError(error.headline, advice=advice) from None

    def adopt(self, chain: Chain, conversion: Conversion, inside_source: bool) -> None:
        """Settle what is to be written, and find which of it is there already."""
        self.chain, self._conversion, recipe = chain, conversion, chain.recipe
        self._record = ResizeRecord(chain.steps, inside_source, library_versions())
        height, width = recipe.size or (1, 1)
        self.row_bytes = codecs.typical_bytes(recipe, (height, width, recipe.depth))
        endings = [f"_{channel}" for channel in recipe.channels] or [""]
        suffix, self._per_row = codecs.SUFFIXES[recipe.encoding], len(endings)
        ids = texts(conversion.catalog.labels.ids)
        self._names = [name + ending + suffix for name in ids for ending in endings]
        self.files = np.zeros(len(self._names), CLAIM)
        self.files["name"] = digests(map(utf8, self._names))
        self.files["recipe"] = key = _recipe_key(self._record)
        self.files["token"] = np.repeat(conversion.tokens, self._per_row)

        if self._old and self._old.steps != chain.steps and not self._overwrite:
            how = differences(self._old.steps, chain.steps)
            raise StoreError(f"{self.label} was made with another recipe: {how}", advice=OVERWRITE)
        journalled = self._journal.read()
        claims = np.concatenate([self._recorded_claims(key), journalled])
        self._journal_length = len(journalled)
        unchanged = not len(journalled) and self._cache.stamp == self._stamp()
        found = survey(self.path, claims, unchanged)
        self._check_room(found)
        conversion.recall(self._cache.tokens, self._cache.hashes)
        conversion.recall(journalled["token"], journalled["source"])
        self._present = self._reusable(claims, found)
        self._refuse_losses([])

    def _recorded_claims(self, key: int) -> Array:
        old = self._old
        if old is None:
            return np.zeros(0, CLAIM)
        # --overwrite promises what a fresh build gives; an update keeps whatever fits the recipe.
        transformed = any(step.transform for step in self.chain.todo)
        key = (0 if transformed else _recipe_key(old)) if self._overwrite else key
        rows = zip(digests(map(utf8, old.files)).tolist(), old.files.values(), strict=True)
        return np.array([(name, key, 0, *file) for name, file in rows], CLAIM)

    def _check_room(self, found: Survey) -> None:
        planned = set(self._names)
        self._stale = [name for name in [*found.whole, *found.damaged] if name not in planned]
        self._folders = {name.rpartition("/")[0] for name in self._names} - {""}
        parents = {
            p.as_posix() for name in self._folders for p in (Path(name), *Path(name).parents)
        }
        theirs = {name.casefold() for name in found.theirs}  # The disk may not tell case apart.
        if in_the_way := [name for name in [*self._names, *parents] if name.casefold() in theirs]:
            raise StoreError(
                f"{self.label} holds {counted(len(in_the_way), 'file')} that pipeprep did not "
                "write, where its own would go",
                [Fault(name, "is in the way") for name in in_the_way],
                "Choose another folder, or move them; --overwrite will not replace them.",
            )

    def _reusable(self, claims: Array, found: Survey) -> Array:
        """A mask of the rows whose files are whole, and made from today's sources and recipe."""
        claim_of = np.array([found.whole.get(name, -1) for name in self._names])
        good = claim_of >= 0
        claims = claims[claim_of[good]]
        for field in ResizedFile._fields:
            self.files[field][good] = claims[field]
        acceptable = conversions.acceptable(claims["conversions"], self._lenient)
        good[good.copy()] = (claims["recipe"] == self.files["recipe"][good]) & acceptable
        self._conversion.hash(self._in_every_file(good))
        good &= self.files["source"] == np.repeat(self._conversion.sources, self._per_row)
        return self._in_every_file(good)

    def _in_every_file(self, mask: Array) -> Array:
        return np.asarray(mask.reshape(-1, self._per_row).all(axis=1))

    def _refuse_losses(self, skipped: list[str]) -> None:
        recorded = self._old.files if self._old and not self._overwrite else {}
        if lost := [name for name in self._stale + skipped if name in recorded]:
            raise StoreError(
                f"{self.label} would lose {counted(len(lost), 'image')}",
                [Fault(name, "no longer has a usable source") for name in lost],
                OVERWRITE,
            )

    @property
    def missing(self) -> Array:
        return ~self._present

    def least_bytes(self) -> int:
        return 0 if self._old else int(self.missing.sum()) * 60

    def add(self, made: Sequence[Made]) -> None:
        self._begin_changes()
        indices = [item.row * self._per_row + k for item in made for k in range(self._per_row)]
        payloads = [payload for item in made for payload in item.rendered.payloads]
        staging = os.path.join(self.workspace, "")
        staged = [(f"{staging}{index}", self._root + self._names[index]) for index in indices]
        for (path, _), payload in zip(staged, payloads, strict=True):
            with open(path, "wb") as file:
                file.write(payload)
        self.files["checksum"][indices] = [value for item in made for value in item.checksums]
        self.files["size"][indices] = list(map(len, payloads))
        self.files["source"][indices] = [item.source for item in made for _ in item.checksums]
        self.files["conversions"][indices] = [
            i.rendered.conversions for i in made for _ in i.checksums
        ]
        self._journal.append(self.files[indices])
        self._staged += staged
        self._present[[item.row for item in made]] = True
        self.decoded += len(made)
        if self._publishing.due:
            self._hand_over()

    def _begin_changes(self) -> None:
        if not self._changing:
            self._write_record(UNFINISHED_NAME, self._record)
            self._journal.keep_first(self._journal_length)
            for folder in self._folders:
                (self.path / folder).mkdir(parents=True, exist_ok=True)
            self._changing = True

    def _hand_over(self) -> None:
        self._publishing.wait()
        staged, self._staged = self._staged, []
        if staged:
            self._publishing.start(partial(self._publish_files, staged))

    def _publish_files(self, staged: list[tuple[str, str]]) -> None:
        """Sync, then rename: a file under its final name is always whole, and journalled."""
        disk.sync_many(self.workspace, [str(self._journal.path), *(path for path, _ in staged)])
        for path, final in staged:
            disk.rename(path, final)

    def _keep_finished_work(self) -> None:
        with suppress(OSError):  # An error is on its way to the user already.
            self._hand_over()
        self._publishing.close()

    def publish(self) -> str:
        """Returns what was done, in a word or three."""
        self._hand_over()
        self._publishing.wait()
        kept = np.repeat(self._present, self._per_row)
        skipped = [self._names[index] for index in np.flatnonzero(~kept)]
        self._refuse_losses(skipped)
        details = map(ResizedFile._make, self.files[list(ResizedFile._fields)][kept].tolist())
        files = dict(zip(compress(self._names, kept.tolist()), details, strict=True))
        record = replace(self._record, files=files, skipped=self._conversion.skipped(self))
        unfinished = self.path / UNFINISHED_NAME
        same = self._old is not None and replace(self._old, libraries=record.libraries) == record
        if same and not (self._stale or unfinished.exists()):
            status = "up to date"
        else:
            self._begin_changes()
            for name in self._stale + skipped:
                (self.path / name).unlink(missing_ok=True)
            for folder in {name.rpartition("/")[0] for name in self._stale + skipped} - {""}:
                with suppress(OSError):
                    os.removedirs(self.path / folder)
            disk.sync_many(
                self.path,
                [self._root + name for name in self._folders if os.path.isdir(self._root + name)],
            )
            self._write_record(RECORD_NAME, record)
            unfinished.unlink()
            status = "repaired" if same else "updated" if self._old else "written"
        workspace.clear(self.workspace)
        statuses = (os.stat(self._root + name) for name in files)
        self._cache.save(stamp(statuses), self._conversion.tokens, self._conversion.sources)
        return status

    def _write_record(self, name: str, record: ResizeRecord) -> None:
        (self.workspace / "record").write_bytes(record.to_bytes())
        disk.publish(self.workspace / "record", self.path / name)

    def _stamp(self) -> int | None:
        with suppress(OSError):
            return stamp(
                os.stat(self._root + name) for name in (self._old.files if self._old else ())
            )
        return None


def _recipe_key(record: ResizeRecord) -> int:
    return xxh3_64_intdigest(repr((record.steps, record.libraries)).encode())
