"""Rows that need not be made again. This one mechanism resumes, updates and repairs.

A *donor* holds rows that follow the recipe: the old output, or a draft. A row is taken from it if
the ids match, its sources' hashes are today's, and its bytes match their checksums.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeprep.imaging.libraries import versions_for
from pipeprep.model import conversions
from pipeprep.model.arrays import Array, digests, locate
from pipeprep.model.recipe import Steps
from pipeprep.model.schema import INDEX_ENTRY
from pipeprep.packing.output.draft import Draft, DraftKey, DraftWriter
from pipeprep.packing.plan.existing import Existing
from pipeprep.store.contents import Contents
from pipeprep.store.formats.contract import Layout
from pipeprep.store.payloads import damaged_payloads

_NOWHERE = -1


@dataclass(frozen=True)
class Donor:
    ids: Array  # the digest of each row's id
    index: Array
    intact: Array  # whether each row is
    part_path: Callable[[int], str | Path]
    is_whole: bool = False  # for the old output: whether nothing in it is damaged
    draft: Draft | None = None  # None for the old output
    entries: Array | None = None  # those of the draft's journal, or of its pieces'
    in_pieces: bool = False
    unfinished_parts: frozenset[int] = frozenset()  # A late worker may still append to these.

    @classmethod
    def of_draft(cls, draft: Draft, entries: Array) -> "Donor":
        """With all its rows taken as intact."""
        intact = np.ones(len(entries), bool)
        return cls(entries["id"], entries["index"], intact, draft.part_path, False, draft, entries)

    @classmethod
    def of_pieces(cls, draft: Draft, pieces: Sequence[Draft], fields: int) -> "Donor":
        """Their rows end to end, with their parts numbered through, and all taken as intact."""
        paths: list[str] = []
        unfinished: set[int] = set()
        journals = [piece.journal(fields).read() for piece in pieces]
        for piece, entries in zip(pieces, journals, strict=True):
            parts = entries["index"]["part"]
            numbers = np.unique(parts)
            parts[:] = np.searchsorted(numbers, parts) + len(paths)
            if not piece.is_finished():
                unfinished.update(range(len(paths), len(paths) + len(numbers)))
            paths += map(piece.part_path, numbers.tolist())
        entries = np.concatenate(journals)
        return replace(
            cls.of_draft(draft, entries),
            part_path=paths.__getitem__,
            in_pieces=True,
            unfinished_parts=frozenset(unfinished),
        )

    def can_go_on_under(self, layout: Layout) -> bool:
        """Whether it is a draft that rows can be appended to in this layout."""
        return self._is_draft_under(layout) and not self.in_pieces

    def can_give_away(self, part: int, layout: Layout) -> bool:
        """Whether that file may become one of an output in this layout."""
        return self._is_draft_under(layout) and part not in self.unfinished_parts

    def _is_draft_under(self, layout: Layout) -> bool:
        return self.draft is not None and self.draft.layout_key == layout.key

    def writer_after(self, count: int, layout: Layout) -> DraftWriter:
        """For going on in its draft after that many rows. Any later ones are dropped."""
        assert self.draft is not None and self.entries is not None
        return DraftWriter(self.draft, layout, self.entries[:count])


@dataclass(frozen=True)
class RowPlaces:
    """For each planned row, the number of the donor that has it and its position there."""

    donors: Sequence[Donor]
    donor_of: Array
    position: Array

    @property
    def present(self) -> Array:
        return np.asarray(self.donor_of != _NOWHERE)

    def with_new_rows(self, draft: Donor, rows: Array) -> "RowPlaces":
        """Once these rows have been appended to a draft, which is either new or the last donor."""
        donors = [*(donor for donor in self.donors if donor.draft is not draft.draft), draft]
        donor_of, position = self.donor_of.copy(), self.position.copy()
        donor_of[rows] = len(donors) - 1
        position[rows] = np.arange(len(draft.ids) - len(rows), len(draft.ids))
        return RowPlaces(donors, donor_of, position)

    def take(self, rows: Array) -> "RowPlaces":
        return RowPlaces(self.donors, self.donor_of[rows], self.position[rows])

    def without(self, rows: Array) -> "RowPlaces":
        """As if no donor had these."""
        donor_of = self.donor_of.copy()
        donor_of[rows] = _NOWHERE
        return replace(self, donor_of=donor_of)

    def index(self, rows: Array, fields: int) -> Array:
        """The index entries of these rows, as their donors have them."""
        index = np.empty((len(rows), fields), INDEX_ENTRY)
        for number, donor in enumerate(self.donors):
            theirs = self.donor_of[rows] == number
            if theirs.all():
                return donor.index[self.position[rows]]
            index[theirs] = donor.index[self.position[rows[theirs]]]
        return index


class Outline(NamedTuple):
    """An output before the sources are hashed, which tells what its donors can give."""

    existing: Existing
    steps: Steps  # those that this job runs
    contents: Contents
    donors: list[Donor]


def find_donors(
    existing: Existing, steps: Steps, planned: Contents, overwrite: bool, locked: bool
) -> list[Donor]:
    """The old output, if it serves, and then the drafts from the oldest to the newest."""
    donors, output, old = [], existing.output, existing.stored
    if old and _can_give(existing, old.contents, steps, planned, overwrite):
        intact = np.ones(len(old.contents), bool)
        if not existing.is_trusted:
            intact = np.asarray(~old.damaged().any(axis=1))
        is_whole = bool(intact.all()) and not output.format.structure_faults(old)
        ids = digests(old.contents.labels.ids.tolist())
        donors.append(Donor(ids, old.contents.index, intact, old.part_path, is_whole))
    for draft in Draft.all_in(output.workspace) if locked else ():
        if draft.key == DraftKey.of(planned):
            donor = _checked_draft(draft, len(planned.schema))
            if donor.intact.any():
                donors.append(donor)
            elif not donor.in_pieces:  # Pieces keep the signatures of the rows that they gave away.
                draft.remove()
    return donors


def _checked_draft(draft: Draft, fields: int) -> Donor:
    if pieces := draft.pieces():
        donor = Donor.of_pieces(draft, pieces, fields)
    else:
        donor = Donor.of_draft(draft, draft.journal(fields).read())
    return replace(
        donor, intact=np.asarray(~damaged_payloads(donor.part_path, donor.index).any(axis=1))
    )


def _can_give(
    existing: Existing, old: Contents, steps: Steps, new: Contents, overwrite: bool
) -> bool:
    if not new.makes_rows_like(old):
        return False
    # --overwrite gives what a fresh build would, and a transform's hash cannot see all that the
    # transform depends on.
    if overwrite and (
        old.libraries != versions_for(conversions.union(old.index["conversions"]))
        or any(step.transform or step.decode for step in steps)
    ):
        return False
    return existing.has_intact("ids", "rows", "regions", "signatures")


def find_rows(ids: Array, hashes: Array, donors: Sequence[Donor], lenient: bool) -> RowPlaces:
    """`hashes` has a column for each field. Of several donors with a row, the last gives it."""
    donor_of, position = np.full((2, len(ids)), _NOWHERE)
    for number, donor in enumerate(donors):
        is_sound = donor.index["conversions"][:, 0] & conversions.DAMAGED == 0
        usable = donor.intact & (is_sound | lenient)
        found = locate(ids, donor.ids)
        rows = np.flatnonzero(found >= 0)
        same_sources = (donor.index["source"][found[rows]] == hashes[rows]).all(axis=1)
        rows = rows[same_sources & usable[found[rows]]]
        donor_of[rows], position[rows] = number, found[rows]
    return RowPlaces(donors, donor_of, position)
