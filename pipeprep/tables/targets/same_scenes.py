"""Folders that hold versions of the same images: inputs and targets, or photos and outlines.

Such folders repeat their file names. But so do classes that each number their files from 0, so
the pictures are compared. Versions of one scene have their edges in the same places.
"""

import os
import string
from itertools import combinations

import numpy as np

from pipeprep.files.listing import Listing, Samples, read_image
from pipeprep.imaging.sample import Sample
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, Fault
from pipeprep.model.recipe import Recipe
from pipeprep.system.read_ahead import read_ahead
from pipeprep.tables.targets.folder_roles import names_annotations_of

_MOST_FOLDERS = 4
_FEWEST_PAIRS, _MOST_PAIRS = 3, 32
_THUMBNAIL = Recipe(size=(32, 32), fit="stretch", filter="bilinear", dtype="uint16")
_USUAL_SPREAD = 0.06  # of the correlations between unrelated pictures


def versions_among(listing: Listing, samples: Samples, folders: list[str]) -> list[Fault]:
    """The namesakes in two folders that show the same scenes. `folders` has each sample's."""
    members: dict[str, list[int]] = {}
    for sample, folder in enumerate(folders):
        members.setdefault(folder, []).append(sample)
    if not 1 < len(members) <= _MOST_FOLDERS:
        return []
    by_name = {folder: _by_bare_name(samples, own) for folder, own in members.items()}
    compared = []
    for (first, one), (second, other) in combinations(sorted(by_name.items()), 2):
        pairs = [(one[name], other[name]) for name in sorted(one.keys() & other.keys())]
        are_named_so = names_annotations_of(first, second) or names_annotations_of(second, first)
        if are_named_so and 2 * len(pairs) > min(len(one), len(other)):
            return _as_faults(pairs, samples)
        if len(pairs) >= _FEWEST_PAIRS:
            compared.append(pairs[:: -(-len(pairs) // _MOST_PAIRS)])
    edges = _edges_of(
        listing, samples, {one for pairs in compared for pair in pairs for one in pair}
    )
    for pairs in compared:
        pairs = [(one, other) for one, other in pairs if one in edges and other in edges]
        stacks = (np.array([edges[one] for one in side]) for side in zip(*pairs, strict=True))
        if len(pairs) >= _FEWEST_PAIRS and _are_alike(*stacks):
            return _as_faults(pairs, samples)
    return []


def _as_faults(pairs: list[tuple[int, int]], samples: Samples) -> list[Fault]:
    return [Fault(samples.names[one], f"goes with {samples.names[other]}") for one, other in pairs]


def _by_bare_name(samples: Samples, members: list[int]) -> dict[str, int]:
    """By their names less what all of them have at either end, as in rain-7 and 7_clean."""
    names = [samples.stems[sample].rpartition("/")[2] for sample in members]
    start, end = _shared_start(names), _shared_start([name[::-1] for name in names])[::-1]
    bare = (name.removesuffix(end).removeprefix(start) for name in names)
    return dict(zip(bare, members, strict=True))


def _shared_start(names: list[str]) -> str:
    """It cuts no number in two. A lone name has nothing to compare with."""
    shared = os.path.commonprefix(names) if len(names) > 1 else ""  # noqa: RUF071 (not paths)
    return shared.rstrip(string.digits)


def _edges_of(listing: Listing, samples: Samples, wanted: set[int]) -> dict[int, Array]:
    """The strength of the edges in a thumbnail, for each sample that has any."""

    def read(sample: int) -> bytes:
        file = listing.file(samples.files[sample].max())
        try:
            return read_image(listing.tree, file) if file else b""
        except BadImage:  # The job itself reports it.
            return b""

    # In the listing's order, which is the only quick one in a compressed tar.
    order, found = sorted(wanted, key=lambda sample: samples.files[sample].max()), {}
    contents = read_ahead(read, order, threads=listing.tree.most_requests)
    for sample, data in zip(order, contents, strict=True):
        try:
            small = Sample([data], _THUMBNAIL).render((_THUMBNAIL,), None).pixels()
        except BadImage:
            continue
        edges = np.hypot(*np.gradient(small.astype(float), axis=(0, 1))).sum(axis=2).ravel()
        if edges.std():
            # The root keeps one strong edge from outweighing all the others.
            found[sample] = np.sqrt(edges / edges.sum())
    return found


def _are_alike(ones: Array, others: Array) -> bool:
    """Whether each row of `ones` is clearly nearer to its own row of `others` than to the rest."""
    likeness = _distinctive(ones) @ _distinctive(others).T
    rest = likeness[~np.eye(len(ones), dtype=bool)]
    gain = likeness.diagonal().mean() - rest.mean()
    error = max(rest.std(), _USUAL_SPREAD) / np.sqrt(len(ones))
    # A few pairs are often alike by chance, so they need a wider margin. With this one, unrelated
    # photos pass about once in a thousand times.
    return bool(gain > (3.5 + 12 / len(ones)) * error)


def _distinctive(edges: Array) -> Array:
    """Without what the whole folder has in common, such as a frame, and scaled to correlate."""
    edges = edges - edges.mean(axis=0)
    edges -= edges.mean(axis=1, keepdims=True)
    return np.asarray(edges / np.maximum(np.linalg.norm(edges, axis=1, keepdims=True), 1e-6))
