"""Which of a source store's rows an output was made from, so that it follows a rebuilt source.

A row keeps the hash of its original file through any number of stores. That hash stays the same
when a store on the way is rebuilt with other pixels, so it cannot tell that a row is stale.
"""

from dataclasses import replace

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.packing.inputs.sources import Sources
from pipeprep.packing.plan.reuse import Donor
from pipeprep.store.contents import Contents


def record_of(source: Contents, sources: Sources, old: Contents | None) -> dict[int, Array]:
    """The entry of `made_from` for rows that are made anew from `source`, in an update of `old`.

    An output without that entry stays so while nothing suggests other pixels in the source.
    Otherwise all of it would be made again, only to get the entry.
    """
    steps = len(source.steps)
    runs_user_code = any(step.transform or step.decode for step in source.steps)
    is_trusted = old and old.libraries == source.libraries and not runs_user_code
    if old and is_trusted and steps not in old.made_from:
        return {}
    return {steps: np.sort(sources.tokens[:, 0])}


def without_stale_rows(
    donor: Donor, source: Contents, sources: Sources, old: Contents | None, new: Contents
) -> Donor:
    """The donor, less the rows that it made from other payloads than `source` has now."""
    tokens, steps = sources.tokens[:, 0], len(source.steps)
    if donor.entries is not None:
        fresh = np.isin(donor.entries["tokens"][:, 0], tokens)
    elif old and steps in new.made_from:
        fresh = np.isin(donor.ids, sources.ids[np.isin(tokens, old.made_from.get(steps, ()))])
    else:
        return donor
    return replace(donor, intact=donor.intact & fresh)
