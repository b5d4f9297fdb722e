"""A kind of field that pipeprep knows nothing of: one class, and one line to register it.

The points of the image `a` are in `points/a.txt`, with a line of `x y label` for each.
"""

import os
from contextlib import contextmanager
from unittest import mock

import numpy as np
from PIL import ImageDraw

import pipeprep
from pipeprep import fields
from pipeprep.fields.kind import FieldKind
from pipeprep.fields.source import FieldFiles, FieldValues, Paired
from pipeprep.files.folder import Folder
from pipeprep.files.listing import MISSING, Listing
from pipeprep.model.schema import Field
from tests.drawing import put
from tests.helpers import packed

FOLDER = "points"


class KeyPoints(FieldKind, FieldFiles):
    name = option = "points"
    plural = "key points"
    in_batches = has_items = True

    @classmethod
    def source_for(cls, given):
        if given.listing.resized:
            raise pipeprep.UsageError("the points lie on the originals")
        return cls() if os.path.isdir(FOLDER) else None

    @classmethod
    def recorded_source(cls, how_found, source, settings):
        return None if how_found is None else cls()

    def pair(self, listing, samples, ids, list_folder):
        files = Listing.of_every_file(Folder(FOLDER))
        places = {name.removesuffix(".txt"): place for place, name in enumerate(files.names)}
        found = [places.pop(stem, MISSING) for stem in samples.stems]
        return Paired(files, np.array(found), [files.names[place] for place in places.values()])

    def field(self, image, encodings, old):
        return Field(self.name, self.name, "float32", "raw", 3, None, {"items": True})

    def decode(self, field, files, geometry):
        try:
            return FieldValues(np.array(files[0].split(), np.float32).reshape(-1, 1, 3))
        except ValueError:
            raise pipeprep.BadImage("each line needs three numbers") from None

    @classmethod
    def fitted(cls, field, values, geometry):
        corner, end = np.reshape(geometry.box, (2, 2))
        values = values[((values[:, 0, :2] >= corner) & (values[:, 0, :2] <= end)).all(axis=1)]
        scale = geometry.scaled_size[::-1] / (end - corner)
        values[..., :2] = (values[..., :2] - corner) * scale + geometry.offset[::-1]
        return values

    @classmethod
    def drawn(cls, field, values, tile, size):
        for x, y, _ in values[:, 0] * tile.width / size[1]:
            ImageDraw.Draw(tile).point((x, y), "red")
        return tile

    @classmethod
    def moved(cls, field, items, matrix, size):
        items = items.copy()
        items[:, :2] = items[:, :2] @ matrix[:, :2].T + matrix[:, 2]
        return items[((items[:, :2] >= 0) & (items[:, :2] <= size[::-1])).all(axis=1)]

    @classmethod
    def moved_in_graph(cls, field, items, matrix, size, tf):
        places = tf.matmul(items[:, :2], matrix[:, :2], transpose_b=True) + matrix[:, 2]
        inside = tf.reduce_all((places >= 0) & (places <= size[::-1]), axis=1)
        return tf.concat([places, items[:, 2:]], 1)[inside]


@contextmanager
def registered():
    """Keep this open for as long as the store is read."""
    with mock.patch.dict(fields._by_name()):
        fields.register(KeyPoints)
        yield


def put_points(points):
    """`points` has a (K, 3) array for each image's name, less its extension."""
    for name, own in points.items():
        put(f"{FOLDER}/{name}.txt", "".join(f"{x} {y} {label}\n" for x, y, label in own))


def packed_with_points(source, path, points, **options):
    put_points(points)
    return packed(source, path, **options)
