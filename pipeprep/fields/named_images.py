"""Which image each name in an annotation file stands for."""

from itertools import compress

import numpy as np

from pipeprep.fields.source import Paired
from pipeprep.files.listing import MISSING, Listing, Samples
from pipeprep.model.arrays import Array
from pipeprep.model.errors import DataError, Fault
from pipeprep.tables.rows.matching import NO_FILE, SEVERAL_FILES, Matcher


def samples_named(names: list[str], samples: Samples, listing: Listing) -> Array:
    """As `Matcher` gives them. A name may also leave out a top folder that has all the images."""
    matcher, tops = Matcher(samples, listing.tree), {one.split("/")[0] for one in samples.names}
    found = matcher.match(names)
    if len(tops) == 1 and (found == NO_FILE).all():
        return matcher.match([f"{min(tops)}/{name}" for name in names])
    return found


def places_of_samples(
    label: str, names: list[str], samples: Samples, listing: Listing
) -> tuple[Array, list[str]]:
    """Each sample's place among the names or MISSING, and the names that have no image.

    A list of paths may name only some of the images, so it leaves no name over.
    """
    found = samples_named(names, samples, listing)
    named = np.flatnonzero(found >= 0)
    shared = named[np.bincount(found[named])[found[named]] > 1]
    several = np.flatnonzero(found == SEVERAL_FILES)
    if len(shared) or len(several):
        raise DataError(
            f"{label} does not name each image once",
            [Fault(names[k], "fits several images") for k in several]
            + [Fault(names[k], f"is one of several for {samples.names[found[k]]}") for k in shared],
            "Give each name once, with its folder and extension, or take a narrower source.",
        )
    places = np.full(len(samples.names), MISSING)
    places[found[named]] = named
    spare = [] if listing.tree.is_list else [names[k] for k in np.flatnonzero(found == NO_FILE)]
    if spare and samples.unfit:  # The annotations of those are left out with them.
        spare = list(
            compress(spare, samples_named(spare, samples.passed_over(), listing) == NO_FILE)
        )
    return places, spare


def paired_by_name(own: Listing, places: Array, spare: list[str], assume_empty: bool) -> Paired:
    """`own` has a file for each name, and then an empty one for --assume-empty."""
    if assume_empty and (places != MISSING).any():
        places = np.where(places == MISSING, len(own.names) - 1, places)
    return Paired(own, places, spare)
