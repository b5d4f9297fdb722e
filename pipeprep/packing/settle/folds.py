"""What the folds learn from the finished rows: their signatures, and the classes that they show."""

from collections.abc import Sequence

import numpy as np

from pipeprep.fields import kind_of
from pipeprep.imaging.signature import SIGNATURE_BYTES
from pipeprep.model.arrays import Array, locate
from pipeprep.model.labels import Labels
from pipeprep.model.multi_hot import MultiHot
from pipeprep.packing.output.draft import Draft, signature_journal
from pipeprep.packing.plan.existing import Existing
from pipeprep.packing.plan.reuse import RowPlaces
from pipeprep.store.contents import Contents
from pipeprep.store.duplicates import signatures_from_payloads
from pipeprep.store.payloads import read_values


def gather_signatures(
    existing: Existing, contents: Contents, row_places: RowPlaces, needed: bool
) -> Array | None:
    """From the journals and the old store. Any others come from the stored pixels, if `needed`."""
    workspace, old = existing.output.workspace, existing.contents
    pieces = [piece.folder for draft in Draft.all_in(workspace) for piece in draft.pieces()]
    noted = np.concatenate([signature_journal(folder).read() for folder in (workspace, *pieces)])
    known = [(noted["checksum"], noted["signature"])]
    if old and old.signatures is not None and existing.has_intact("rows", "signatures"):
        known.insert(0, (old.rows["checksum"], old.signatures))
    signatures = np.zeros((len(contents), SIGNATURE_BYTES), np.uint8)
    lacking = np.ones(len(contents), bool)
    for checksums, values in known:
        places = locate(contents.rows["checksum"], checksums)
        found = places >= 0
        signatures[found] = values[places[found]]
        lacking[found] = False
    if lacking.any() and not needed:
        return None
    for number, donor in enumerate(row_places.donors):
        theirs = lacking & (row_places.donor_of[row_places.present] == number)
        entries = contents.rows[theirs]
        signatures[theirs] = signatures_from_payloads(donor.part_path, contents.schema[0], entries)
    return signatures


def rarest_classes(contents: Contents, row_places: RowPlaces) -> list[Array]:
    """For each field that holds classes, the rarest one in each row, or -1."""
    numbers = [k for k, field in enumerate(contents.schema) if kind_of(field).has_classes]
    return [_rarest(number, contents, row_places) for number in numbers]


def _rarest(number: int, contents: Contents, row_places: RowPlaces) -> Array:
    field, entries = contents.schema[number], contents.index[:, number]
    donor_of = row_places.donor_of[row_places.present]
    present = [np.zeros(0, np.int64)] * len(contents)
    for place, donor in enumerate(row_places.donors):
        theirs = np.flatnonzero(donor_of == place)
        # The commit reports a damaged one.
        for position, values in read_values(donor.part_path, field, entries[theirs]):
            present[theirs[position]] = kind_of(field).classes_in(field, values)
    indices = np.concatenate(present)
    sets = MultiHot(indices, np.cumsum([0, *map(len, present)]), int(indices.max(initial=0)) + 1)
    return np.asarray(Labels(contents.labels.ids, targets=sets).class_of_rows())


def divided_by(strata: Array, classes: Sequence[Array]) -> Array:
    """The strata, with those of the first column divided further by these classes."""
    lines = np.column_stack([strata[:, 0], *classes])
    finer = np.unique(lines, axis=0, return_inverse=True)[1].ravel()
    return np.column_stack([finer, strata[:, 1:]])
