"""Identical images: rows with the same stored bytes, within a store and between stores."""

from dataclasses import dataclass

import numpy as np

from pipeprep.model.arrays import Array, locate, texts
from pipeprep.model.labels import Labels
from pipeprep.store.contents import Contents


@dataclass(frozen=True)
class Duplicates:
    ids: list[str]
    labels: list[str]
    conflicting: bool


def duplicate_count(rows: Array) -> int:
    """How many rows repeat an earlier one."""
    return int(np.count_nonzero(np.diff(np.sort(rows["checksum"])) == 0))


def duplicate_sets(stored_rows: Array, labels: Labels) -> list[Duplicates]:
    """Those with conflicting labels come first."""
    _, sets, sizes = np.unique(stored_rows["checksum"], return_inverse=True, return_counts=True)
    repeated = np.flatnonzero(sizes[sets] > 1)
    repeated = repeated[np.argsort(sets[repeated], kind="stable")]
    found = []
    for rows in np.split(repeated, np.flatnonzero(np.diff(sets[repeated])) + 1):
        if len(rows):
            names = [labels.name_of_target(row) for row in rows]
            differ = (
                labels.targets is not None
                and (labels.targets[rows] != labels.targets[rows[0]]).any()
            )
            found.append(Duplicates(texts(labels.ids[rows]), names, bool(differ)))
    return sorted(found, key=lambda one: (not one.conflicting, one.ids))


def shared_images(first: Contents, second: Contents) -> list[tuple[str, str]]:
    """Pairs of ids with the same source file or the same stored bytes."""
    by_source, by_bytes = (
        locate(first.rows[name], second.rows[name]) for name in ("source", "checksum")
    )
    twins = np.where(by_source >= 0, by_source, by_bytes)
    rows = np.flatnonzero(twins >= 0)
    return list(
        zip(texts(first.labels.ids[rows]), texts(second.labels.ids[twins[rows]]), strict=True)
    )
