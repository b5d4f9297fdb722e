"""Which shard of a TFRecord store each row goes to, and what its record holds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pipeprep.model import limits
from pipeprep.model.arrays import Array, checksum
from pipeprep.model.errors import UsageError
from pipeprep.model.multi_hot import MultiHot
from pipeprep.model.schema import Schema, row_shapes
from pipeprep.store.contents import Contents
from pipeprep.store.formats.contract import Layout
from pipeprep.store.formats.tf_example import feature_entries, features_of, frame_record
from pipeprep.store.manifest import label_arrays

_SHARD_BYTES = 128_000_000


@dataclass
class Records(Layout):
    """A record for each row, with its labels and then its payloads, in the shard of its fold."""

    shard_of: Array
    schema: Schema
    features: dict[str, Array | MultiHot]
    key: str

    @classmethod
    def of(cls, plan: Contents) -> Self:
        # Records hold their labels, so a corrected table means writing them again.
        sums = [(name, checksum(array)) for name, array in label_arrays(plan.labels).items()]
        features = features_of(plan.labels, plan.schema)
        return cls(_shard_of_rows(plan), plan.schema, features, checksum(ascii(sums).encode()))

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
        names, frames = [field.name for field in self.schema], []
        for row, features in enumerate(zip(*columns, strict=True)):
            own = payloads[row * len(names) : (row + 1) * len(names)]
            frames += frame_record(features, names, own)
        return frames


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
