"""A store as the source of a build: a tree in which each row is a file, named by its id."""

import errno
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipeprep.files import urls
from pipeprep.files.listing import Listing, Samples, group_samples
from pipeprep.files.tree import File, Tree
from pipeprep.imaging.registry import IMAGE_SUFFIXES, split_suffix
from pipeprep.model.arrays import Array, locate, text_array, texts
from pipeprep.model.errors import StoreError
from pipeprep.store.formats.tfrecord import TFRecord
from pipeprep.store.manifest import REPAIR
from pipeprep.store.opening import is_store_name, local_store, open_stored
from pipeprep.store.payloads import read_payloads


def names_store(location: str) -> bool:
    """A folder of images may be called like a store."""
    path = Path(urls.redacted(location))
    if urls.is_url(location):
        return is_store_name(path)
    return is_store_name(path) and (path.is_file() or TFRecord().owns(path))


class StoreRows(Tree):
    def __init__(self, location: str, ids: Sequence[str] | None = None) -> None:
        """With `ids`, it has only those rows, in that order."""
        self.label = urls.redacted(location)
        self.stored = open_stored(local_store(location))
        if self.stored.opening_faults:
            raise StoreError(f"{self.label} is damaged", self.stored.opening_faults, REPAIR)
        self.contents = whole = self.stored.contents
        self.places = np.arange(len(whole))  # of its rows in the store
        if ids is not None:
            self.places = locate(text_array(list(ids)), whole.labels.ids)
            if (self.places < 0).any():
                raise StoreError(f"{self.label} has lost rows since it was opened; open it again")
            labels, index = whole.labels.take(self.places), whole.index[self.places]
            self.contents = replace(whole, labels=labels, index=index, signatures=None)

    def ids_outside_view(self) -> Array:
        return np.delete(self.stored.contents.labels.ids, self.places)

    def walk(self) -> Iterator[tuple[File, int]]:
        sizes = self.contents.index["length"].sum(axis=1).tolist()
        tokens = self.contents.row_digests().tolist()
        for row, name in enumerate(texts(self.contents.labels.ids)):
            yield File(name, sizes[row], row), tokens[row]

    def read(self, file: File, most: int | None = None) -> bytes:
        (payload,) = read_payloads(self.stored.part_path, self.contents.rows[[file.place]])
        if payload is None:
            raise OSError(errno.EIO, "it is damaged")
        return payload[:most]

    def samples(self) -> tuple[Listing, Samples]:
        """Both are in the store's order. The tail of an id such as `scan.v2` is no extension."""
        listing = Listing.of_every_file(self)
        samples = group_samples(listing, (), subset=False)
        samples.stems = [
            stem if split_suffix(name)[1] in IMAGE_SUFFIXES else name
            for name, stem in zip(samples.names, samples.stems, strict=True)
        ]
        return listing, samples
