"""The signatures by which near-duplicates are found, from the workers to the folds.

They are journalled by their payload's checksum, so they hold wherever the payload is copied.
"""

from pathlib import Path

import numpy as np

from pipeprep.imaging.signature import SIGNATURE_BYTES
from pipeprep.model.arrays import Array, locate
from pipeprep.packing.output.draft import Draft, Journal
from pipeprep.packing.plan.existing import Existing
from pipeprep.packing.plan.reuse import RowPlaces
from pipeprep.store.contents import Contents
from pipeprep.store.duplicates import signatures_from_payloads

_ENTRY = np.dtype([("checksum", "<u8"), ("signature", "u1", (SIGNATURE_BYTES,))])


def signature_journal(folder: Path) -> Journal:
    """That of an output's workspace, or of a cluster's piece."""
    return Journal(folder / "signatures", _ENTRY)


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
