"""Everything that a store holds besides its payloads, whatever its format."""

import math
import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from pipeprep.imaging import codecs
from pipeprep.model.arrays import Array, checksum, digests, utf8
from pipeprep.model.errors import Fault
from pipeprep.model.labels import FOLD, Labels
from pipeprep.model.recipe import Recipe, Steps
from pipeprep.model.schema import IMAGE, INDEX_ENTRY, Schema

# A photo's other side, against the one that --size sets.
_TYPICAL_ASPECTS = {"shorter": 4 / 3, "longer": 3 / 4}
_TYPICAL_CROP = (512, 512)


class Identity(NamedTuple):
    """Digests of a store's contents, which are kept outside its manifest.

    If the manifest is damaged, they still show whether a pack would repair this store or replace
    it with a different one.
    """

    job: str  # of the recipe, the ids, and the meaning of the labels
    folds: str  # of the folds that pipeprep drew

    def to_bytes(self) -> bytes:
        return " ".join(self).encode()

    @classmethod
    def parse(cls, data: bytes) -> "Identity | None":
        found = re.match(rb"([0-9a-f]{16}) ([0-9a-f]{16})", data)
        return cls(found[1].decode(), found[2].decode()) if found else None


@dataclass(frozen=True)
class Contents:
    steps: Steps
    schema: Schema
    labels: Labels
    index: Array  # (rows, fields) of INDEX_ENTRY
    source_bytes: int = 0
    skipped: list[Fault] = field(default_factory=list)
    # Digests of what --subset passed over and of skipped sources, which `verify` must not
    # report as additions.
    left_out: Array = field(default_factory=lambda: np.zeros(0, np.uint64))
    signatures: Array | None = None  # of each image, where near-duplicates were looked for
    # For each store that the rows were made from, by its number of steps: its `row_digests`.
    made_from: dict[int, Array] = field(default_factory=dict)
    folds: dict[str, Any] | None = None  # how pipeprep drew the fold column, if it did
    shards: int | None = None  # as asked for
    options: dict[str, Any] = field(default_factory=dict)  # about how the inputs were read
    inside_source: bool = False  # for a resized folder: whether it was written into its source
    libraries: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.index)

    @property
    def recipe(self) -> Recipe:
        return self.steps[-1]

    @property
    def rows(self) -> Array:
        """The image's index entry for each row."""
        return self.index[:, 0]

    @property
    def shape(self) -> tuple[int | None, int | None, int]:
        return self.schema[0].shape

    @property
    def typical_row_bytes(self) -> int:
        """Exact for raw images of one size; otherwise what an average photo comes to."""
        height, width = self.schema[0].size or self.recipe.size or _TYPICAL_CROP
        width = max(1, round(width * _TYPICAL_ASPECTS.get(self.recipe.fit, 1)))
        image = codecs.typical_bytes(self.recipe, (height, width, self.recipe.depth))
        others = [one for one in self.schema if one.kind != IMAGE and one.encoding == "raw"]
        return image + sum(
            math.prod(one.size or (height, width)) * one.pixel_bytes
            for one in others
            if not one.holds_items
        )

    def by_file(self) -> "Contents":
        """With one row for each file, to be compared with files or their table."""
        if not self.labels.are_parts:
            return self
        return replace(
            self, labels=self.labels.by_file(), index=self.index[self.labels.first_rows()]
        )

    def makes_rows_like(self, old: "Contents") -> bool:
        """Whether rows of `old` mean the same here. Items still do once classes are appended."""
        schema = list(self.schema)
        for number, (now, before) in enumerate(zip(schema, old.schema, strict=False)):
            if now.holds_items and "classes" in now.options:
                known = now.options["classes"][: len(before.options.get("classes", ()))]
                schema[number] = replace(now, options=now.options | {"classes": known})
        return (self.steps, tuple(schema)) == (old.steps, old.schema)

    def row_digests(self) -> Array:
        """For each row, a number that changes with its id and with any of its payloads."""
        found: Array = digests(self.labels.ids.tolist()) + self.index["checksum"].sum(axis=1)
        return found

    def identity(self) -> Identity:
        labels = self.labels
        ids = digests([*labels.ids.tolist(), *(utf8(fault.name) for fault in self.skipped)])
        job = (
            [step.to_json() for step in self.steps],
            [field.shape for field in self.schema],
            int(ids.sum()),
            list(labels.columns),
            labels.target and (labels.target.meaning, labels.target.classes),
            labels.categories,
            self.folds,
        )
        folds = labels.columns[FOLD].astype(np.uint64) if self.folds else np.uint64(0)
        return Identity(
            checksum(ascii(job).encode()), f"{int((ids[: len(self)] * folds).sum()):016x}"
        )


def empty_index(rows: int, schema: Schema) -> Array:
    """It takes no memory."""
    return np.broadcast_to(np.zeros((), INDEX_ENTRY), (rows, len(schema)))
