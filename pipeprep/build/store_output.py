"""One store that `pack` is to bring up to date: what is there, and what of it is kept."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipeprep.build.conversion import Conversion
from pipeprep.build.partial import ENTRY, Partial
from pipeprep.build.recipes import Chain
from pipeprep.build.worker import Made
from pipeprep.build.writer import Donor, DonorChanged, StoreWriter
from pipeprep.config.settings import BuildSettings
from pipeprep.imaging import codecs
from pipeprep.model import conversions
from pipeprep.model.arrays import Array, checksum, digests, locate, texts
from pipeprep.model.errors import DataError, Fault, StoreError
from pipeprep.model.labels import FOLD, Labels
from pipeprep.model.recipe import differences
from pipeprep.model.sealed import NewerFormat
from pipeprep.model.wording import counted, dimensions, listed
from pipeprep.store.contents import COLUMN_PREFIX, Contents
from pipeprep.store.formats.contract import Placement
from pipeprep.store.payloads import damaged_rows
from pipeprep.store.stored import Stored, format_for, open_stored
from pipeprep.system import workspace
from pipeprep.system.hash_cache import HashCache, stamp
from pipeprep.system.progress import Progress

OVERWRITE = "Add --overwrite to replace it, or choose another name."


class StoreOutput:
    chain: Chain
    plan: Contents
    writer: StoreWriter

    def __init__(self, label: str, settings: BuildSettings, stack: ExitStack) -> None:
        """Lock the output until `stack` closes, and see what is there."""
        self.label, self._stack = label, stack
        self._overwrite, self._lenient = settings.overwrite, settings.lenient
        self.format = format_for(Path(label))
        self.path = Path(os.path.realpath(label))
        folder = self.path.with_name(f".{self.path.name}.pipeprep")
        self.workspace = stack.enter_context(
            workspace.locked(folder, label, Progress(settings.quiet).notice)
        )
        self.format.recover(self.path, self.workspace)
        self.cache = HashCache(self.path)
        self.faults: dict[int, str] = {}
        self.decoded = 0
        self.fold_groups: Array | None = None  # the links under which the plan's folds were drawn
        self._existed = self._exists()
        self._whole = False
        self.old = self._open_old() if self._existed else None
        self._old_donors: list[Donor] = []

    def _exists(self) -> bool:
        if not self.path.exists():
            return False
        if self.format.sharded and self.path.is_dir() and not any(self.path.iterdir()):
            return False
        if not self.format.owns(self.path):
            raise StoreError(
                f"{self.label} exists, and pipeprep did not write it (or it is past recognising)",
                advice="Choose another name, or remove it yourself; --overwrite will not.",
            )
        self.format.check_replaceable(self.path)
        return True

    def _open_old(self) -> Stored | None:
        try:
            return open_stored(self.path, self.format)
        except NewerFormat:
            if not self._overwrite:
                raise
        except StoreError:
            pass  # Ours and unreadable: it is built again.
        return None

    def adopt(self, chain: Chain, plan: Contents) -> None:
        """Settle what is to be written; refuse if the old store would lose by it."""
        self.chain, self.plan = chain, plan
        self.row_bytes = codecs.typical_bytes(plan.recipe, plan.shape)
        self._recipe_key = checksum(repr((plan.steps, plan.shape, plan.libraries)).encode())
        if self.old is None:
            return
        old = self.old.contents
        same_rows = old.steps == plan.steps and old.shape == plan.shape
        if not (same_rows or self._overwrite):
            how = differences(old.steps, plan.steps) or f"images of {dimensions(old.shape)}"
            raise StoreError(f"{self.label} was made with another recipe: {how}", advice=OVERWRITE)
        self._refuse_losses(plan.labels)
        # --overwrite promises what a fresh build gives, and a transform's hash cannot see all
        # that it depends on.
        as_fresh = old.libraries == plan.libraries and not any(s.transform for s in chain.todo)
        if same_rows and self.old.has_rows and (as_fresh or not self._overwrite):
            self._old_donors = [self._old_donor(self.old)]

    def _old_donor(self, old: Stored) -> Donor:
        rows = old.contents.rows
        trusted = self.cache.stamp == self._stamp()
        damaged = np.zeros(len(rows), bool) if trusted else damaged_rows(old.parts, rows)
        self._whole = trusted or not (damaged.any() or old.structure_faults())
        ids = digests(old.contents.labels.ids.tolist())
        return Donor(
            old.parts,
            rows,
            ids,
            ~damaged & conversions.acceptable(rows["conversions"], self._lenient),
        )

    def _refuse_losses(self, labels: Labels) -> None:
        if self.old is None or self._overwrite:
            return
        old = self.old.contents.labels
        if old.id_column and not labels.id_column:
            raise StoreError(f"{self.label} would lose its table, from --labels", advice=OVERWRITE)
        if self.old.has_rows and (lost := old.ids[locate(old.ids, labels.ids) < 0]).size:
            raise StoreError(
                f"{self.label} would lose {counted(len(lost), 'row')}",
                [Fault(name, "is not the id of any usable input now") for name in texts(lost)],
                OVERWRITE,
            )
        if (folds := self.old.contents.folds) and folds != self.plan.folds:
            settings = f"--folds {folds.get('count')} --seed {folds.get('seed')}"
            settings += f" --group {folds['group']}" if folds.get("group") else ""
            raise StoreError(
                f"{self.label} would lose its folds, from {settings}", advice=OVERWRITE
            )
        if old.folds is not None and labels.folds is None and not self.plan.folds:
            raise StoreError(f"{self.label} would lose its fold column", advice=OVERWRITE)
        if self.old.was_extended():
            raise StoreError(f"another program has added to {self.label}", advice=OVERWRITE)
        if old.target is None:
            if folds and labels.target:
                raise StoreError(
                    f"the folds of {self.label} were drawn without a target, so are not stratified",
                    advice="Add --overwrite to draw them afresh; no image is decoded again.",
                )
            return
        before, after = old.target.classes or [], (labels.target and labels.target.classes) or []
        if labels.target is None or labels.target.meaning != old.target.meaning:
            change = f"its target from {old.target} to {labels.target or 'none'}"
        elif after[: len(before)] != before:
            change = f"its class numbers, from {listed(before, 6)} to {listed(after, 6)}"
        else:
            return
        raise StoreError(f"{self.label} would change {change}", advice=OVERWRITE)

    def _has_folds(self, old: Stored) -> bool:
        intact = not {"ids", COLUMN_PREFIX + FOLD} & set(old.damaged_arrays)
        return intact and old.contents.folds is not None

    def notes(self) -> list[str]:
        """What a repair could not carry over."""
        if self._overwrite or not self._existed:
            return []
        if self.old is None or not self.old.has_rows:
            return [
                f"The old {self.label} could not be read, so its rows and folds may have differed."
            ]
        lost_folds = self.old.contents.folds and not self._has_folds(self.old)
        return [f"The folds of {self.label} were damaged, and are drawn afresh."] * bool(lost_folds)

    def old_folds(self) -> Array:
        """The folds that an update must keep, by planned row; -1 where there is none."""
        kept = np.full(len(self.plan.rows), -1)
        old = self.old
        if old and self._has_folds(old) and not self._overwrite:
            found = locate(self.plan.labels.ids, old.contents.labels.ids)
            kept[found >= 0] = np.asarray(old.contents.labels.folds)[found[found >= 0]]
        return kept

    def find_donors(self, conversion: Conversion) -> None:
        """Gather the rows made before, and hash the sources they may or may not still match."""
        self._ids = digests(self.plan.labels.ids.tolist())
        self._donors = list(self._old_donors)
        conversion.recall(self.cache.tokens, self.cache.hashes)
        for partial in Partial.all_in(self.workspace):
            entries = partial.journal.read()
            if partial.recipe_key != self._recipe_key or not len(entries):
                partial.remove()
                continue
            self.format.reopen(partial.data, self.path)
            parts = [partial.part(number) for number in range(int(entries["part"].max()) + 1)]
            usable = ~damaged_rows(parts, entries) & conversions.acceptable(
                entries["conversions"], self._lenient
            )
            self._donors.append(Donor(parts, entries, entries["id"], usable, partial))
            conversion.recall(entries["token"], entries["source"])
        for donor in self._donors:
            conversion.hash(locate(self._ids, donor.ids) >= 0)

    def known_checksums(self, conversion: Conversion) -> Array:
        """The payload checksum of each row that a donor has; 0 for the others."""
        known = np.zeros(len(self._ids), np.uint64)
        for donor in self._donors:
            found = locate(self._ids, donor.ids)
            same = (found >= 0) & (donor.rows["source"][found] == conversion.sources)
            known[same] = donor.rows["checksum"][found[same]]
        return known

    def begin(self, conversion: Conversion, order: Array | None = None) -> None:
        """Open the writer. With `order`, it only gathers rows in that order, for a later one."""
        wanted = np.zeros(len(self._ids), ENTRY)
        wanted["id"], wanted["token"] = self._ids, conversion.tokens
        wanted["source"] = conversion.sources
        self._catalog, self._order = conversion.catalog, order
        if order is None:
            placement = self.format.placement(self.plan, self.row_bytes)
        else:
            wanted, placement = wanted[order], Placement(np.zeros(len(order), np.int64))
            self._position = np.argsort(order)
        self.writer = StoreWriter(self.workspace, self._recipe_key, placement, wanted, self._donors)
        self._stack.callback(self.writer.close)

    @property
    def missing(self) -> Array:
        missing = (
            ~self.writer.present if self._order is None else ~self.writer.present[self._position]
        )
        missing[list(self.faults)] = False
        return missing

    def least_bytes(self) -> int:
        """The disk space that is certain to be needed."""
        retried = len(self.old.contents.skipped) if self.old else 0
        if self.missing.sum() <= retried:
            return 0
        least = self.row_bytes if self.plan.recipe.encoding == "raw" else 60
        copies = 0 if self._order is None else len(self._order) - retried
        return (self.writer.rows_to_write - retried + copies) * least

    def add(self, made: Sequence[Made]) -> None:
        for item in made:
            if item.rendered.shape != self.plan.shape:
                raise DataError(
                    f"the images are not all of one size: {self._catalog.name_of(item.row)} is "
                    f"{dimensions(item.rendered.shape[:2])}, not {dimensions(self.plan.shape[:2])}",
                    advice="Give --size.",
                )
        rows = [item.row for item in made]
        self.writer.add(
            rows if self._order is None else self._position[rows].tolist(),
            [item.rendered.payloads[0] for item in made],
            checksum=[item.checksums[0] for item in made],
            source=[item.source for item in made],
            conversions=[item.rendered.conversions for item in made],
        )
        self.decoded += len(made)

    def complete(self, conversion: Conversion) -> Contents:
        """What the store will hold, now that the bad images are known."""
        source_bytes = int(conversion.sizes[self.writer.present].sum())
        left_out = np.union1d(conversion.catalog.left_out, conversion.sources[list(self.faults)])
        self.plan = replace(
            self.plan,
            skipped=conversion.skipped(self),
            source_bytes=source_bytes,
            left_out=left_out,
        )
        contents = self.writer.contents(self.plan)
        self._refuse_losses(contents.labels)
        return contents

    def publish(self, contents: Contents, conversion: Conversion) -> str:
        """Returns what was done, in a word or three."""
        unchanged = self.old is not None and contents.same_as(self.old.contents)
        if unchanged and self._whole:
            status = "up to date"
        else:
            self._exists()  # Something else may have taken the name during a long run.
            try:
                self.writer.publish(self.plan, self.format, self.path)
            except DonorChanged:
                self.cache.distrust_output()
                raise
            status = "updated" if self._whole else "repaired"
            if not self._existed or (self._overwrite and not self._whole):
                status = "written"
        self.cache.save(self._stamp(), conversion.tokens, conversion.sources)
        workspace.clear(self.workspace)
        return status

    def _stamp(self) -> int:
        return stamp(map(os.stat, self.format.files(self.path)))
