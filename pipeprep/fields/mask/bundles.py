"""All the masks of one image as one file, so that they are hashed, sent and read like any other.

A *bundle* is a mark, a line of JSON with each mask's name, plane and length, and then their bytes.
It may hold none. A lone mask without a plane stays as it is, and so keeps its hash.
"""

import json
from collections.abc import Iterator, Sequence
from io import BytesIO
from typing import NamedTuple

import numpy as np

from pipeprep.files.listing import MISSING, Listing
from pipeprep.files.tree import UNKNOWN, File, Tree, token
from pipeprep.model.arrays import Array

_MARK = b"\0pipeprep masks\n"


class Member(NamedTuple):
    name: str  # empty for a lone mask
    plane: str
    data: bytes


class _Bundles(Tree):
    """A file's `place` is its turn to be read, and the plane and the file of each of its masks."""

    def __init__(self, tree: Tree) -> None:
        self._tree, self.label = tree, tree.label
        self.remote, self.most_requests = tree.remote, tree.most_requests
        self.sequential = tree.sequential

    def walk(self) -> Iterator[tuple[File, int]]:
        return iter(())

    def read(self, file: File, most: int | None = None) -> bytes:
        members = [
            Member(own.name, plane, self._tree.read(own, most)) for plane, own in file.place[1]
        ]
        if len(members) == 1 and not members[0].plane:
            return members[0].data
        header = json.dumps([(name, plane, len(data)) for name, plane, data in members])
        return b"".join([_MARK, header.encode(), b"\n", *(one.data for one in members)])[:most]

    def path_of(self, name: str) -> str:
        return self._tree.path_of(name)


def bundled(
    masks: Listing, owners: Array, planes: Sequence[str], count: int, with_empty: bool
) -> tuple[Listing, Array]:
    """A file for each of `count` images, and its place or MISSING. `owners` are by mask."""
    own: dict[int, list[int]] = {image: [] for image in range(count) if with_empty}
    for index in sorted(np.flatnonzero(owners >= 0).tolist(), key=masks.names.__getitem__):
        own.setdefault(owners[index], []).append(index)
    listing, places = Listing(_Bundles(masks.tree)), np.full(count, MISSING)
    for image, indices in sorted(own.items()):
        files = [File(masks.names[k], masks.sizes[k], masks.places[k]) for k in indices]
        members = list(zip([planes[k] if planes else "" for k in indices], files, strict=True))
        tokens, places[image] = [masks.tokens[k] for k in indices], len(listing.names)
        identity = repr(([(plane, file.name) for plane, file in members], tokens))
        name, size = files[0].name if files else "", sum(file.size for file in files)
        bundle = File(name, size, (min(indices, default=0), members))
        listing.add(bundle, UNKNOWN if UNKNOWN in tokens else token(identity))
    return listing, places


def members_of(data: bytes) -> list[Member]:
    if not data.startswith(_MARK):
        return [Member("", "", data)]
    file = BytesIO(data[len(_MARK) :])
    return [
        Member(name, plane, file.read(size)) for name, plane, size in json.loads(file.readline())
    ]
