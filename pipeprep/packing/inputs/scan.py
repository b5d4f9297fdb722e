"""The files that a build reads, and how it knows whether they have changed.

A source is known by its *hash*, which takes a read of the whole file. Its *token* is a digest of
its path, inode, size and times, which takes none. A hash noted beside a token holds for as long as
the token does. In both, 0 means not known.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from xxhash import xxh3_64_intdigest

from pipeprep import fields
from pipeprep.containers.opening import Choice, list_source, open_beside
from pipeprep.containers.tree import Column
from pipeprep.fields.source import FieldSource, Inputs
from pipeprep.files.listing import MISSING, Listing, Samples, read_image
from pipeprep.files.tree import File, Tree
from pipeprep.imaging.sample import per_channel
from pipeprep.model.arrays import Array, digests, locate
from pipeprep.model.errors import BadImage, Fault, UsageError
from pipeprep.model.labels import Labels
from pipeprep.model.schema import IMAGE, Schema
from pipeprep.packing.inputs.samples import find_samples, is_unlabelled_test_set
from pipeprep.packing.job import Job
from pipeprep.packing.output.draft import row_entry
from pipeprep.tables.catalog import Catalog, CatalogReader
from pipeprep.tables.readers.contract import Sheet
from pipeprep.tables.rows.field_columns import FieldColumns
from pipeprep.tables.targets.offers import refuse_patient_folders

# What a survey finds out about one of a file's tiles or boxes.
PART = np.dtype(
    [
        ("key", "<u8"),  # a digest of the hashes of its file's sources
        ("file", "<i8"),  # the number of its file among the job's
        ("number", "<i8"),  # among the parts of that file
        ("size", "<i8", (2,)),  # of that file's image
        ("is_guess", "?"),  # whether that size is yet to be borne out
        ("region", "<i8", (4,)),
        ("class", "<i8"),
        ("in_slide", "?"),
        ("is_blank", "?"),  # A file without boxes has one blank part.
        ("is_bad", "?"),  # A file that cannot be read has one part, with no region.
    ]
)


@dataclass(frozen=True)
class Scan:
    """Tokens and hashes have a line for each row, and a column for each catalog."""

    catalogs: tuple[Catalog, ...]  # that of the images, and then one for each of `kinds`
    kinds: tuple[FieldSource, ...] = ()
    # Where files give several rows: a PART for each row, their hashes, and files that give none.
    parts: Array | None = None
    hashes: Array | None = None
    without_rows: tuple[Fault, ...] = ()

    def __len__(self) -> int:
        return len(self.images)

    @property
    def images(self) -> Catalog:
        return self.catalogs[0]

    @property
    def store_rows(self) -> Array:
        """Where the source is a store, each row's number in it."""
        return self.images.files[:, 0]

    @cached_property
    def ids(self) -> Array:
        """The digest of each row's id."""
        return digests(self.images.labels.ids.tolist())

    @cached_property
    def tokens(self) -> Array:
        return np.column_stack([catalog.tokens() for catalog in self.catalogs])

    @cached_property
    def sizes(self) -> Array:
        """Source bytes of each row. Those of a file with several rows count for the first."""
        sizes: Array = np.sum([catalog.sizes() for catalog in self.catalogs], axis=0)
        if self.parts is not None:
            sizes[np.diff(self.parts["file"], prepend=-1) == 0] = 0
        return sizes

    def reading_order(self) -> Array:
        """That of the images, unless only another field must be read in order."""
        in_order = (one for one in self.catalogs if one.listing.tree.sequential)
        return next(in_order, self.images).reading_order()

    def columns_for(self, schema: Schema) -> list[int]:
        """For each field, the column of its source."""
        names = [IMAGE, *(kind.name for kind in self.kinds)]
        # A store's fields all come from its one row.
        return [names.index(field.kind) if self.kinds else 0 for field in schema]

    def excerpt(self, rows: Array) -> "Scan":
        """These rows alone, with no more than a cluster's worker needs to make them."""
        return Scan(tuple(_excerpt(catalog, rows) for catalog in self.catalogs), self.kinds)

    def journal_entries(self, schema: Schema, rows: Array, index: Array) -> Array:
        entries = np.zeros(len(rows), row_entry(len(schema)))
        entries["id"], entries["index"] = self.ids[rows], index
        entries["tokens"] = self.tokens[rows][:, self.columns_for(schema)]
        return entries

    def with_noted_hashes(self, hashes: Array, noted_tokens: Array, noted_hashes: Array) -> Array:
        """`hashes`, with the unknown ones filled in from those noted beside tokens."""
        found = locate(self.tokens, noted_tokens.ravel())
        known = (found >= 0) & (self.tokens != 0) & (hashes == 0)
        filled = hashes.copy()
        filled[known] = noted_hashes.ravel()[found[known]]
        return filled


def _excerpt(catalog: Catalog, rows: Array) -> Catalog:
    files = catalog.files[rows]
    present = files != MISSING
    listing = catalog.listing.take(files[present].tolist())
    listing.resized = listing.resized.excerpt(listing.names)
    files[present] = np.arange(len(listing.names))
    return Catalog(listing, files, Labels(catalog.labels.ids[rows]))


def scan_files(job: Job, listing: Listing) -> Scan:
    """The rows, from the source's files."""
    like = job.like.labels if job.like else None
    given = field_inputs(job, listing)
    kinds = fields.sources_for(given)
    image_files = images_among(listing, kinds)
    samples = find_samples(job, image_files)
    table = job.table.changed(no_target=True) if is_unlabelled_test_set(job, samples) else job.table
    columns = tuple(name for kind in kinds for name in kind.columns)
    give_target, checks = any(kind.is_target for kind in kinds), [k.check_table for k in kinds]
    class_option = next((kind.class_option for kind in kinds if kind.columns), "")
    for_fields = FieldColumns(columns, give_target, job.settings.assume_empty, checks, class_option)
    if not job.table.labels or columns:  # A field's table need not have a row for each sample.
        for known in fields.kinds():
            known.check_samples(given, samples)
    if not table.labels and any(kind.reads_id_option for kind in kinds):
        table = table.changed(id=None)
    inside = _table_inside(job, image_files, samples)
    images = CatalogReader(image_files, samples, table, like, for_fields).read(inside)
    if isinstance(listing.tree, Column) and (job.settings.image or job.settings.field_columns):
        images = replace(images, options=images.options | {"image": listing.tree.name})
    images = in_order(job, images)
    others: list[Catalog] = []
    for kind in kinds:
        images, own = kind.find_files(given, samples, images)
        others = [one.take(locate(own.labels.ids, one.labels.ids)) for one in others] + [own]
    if table.folds:  # Last, as the stop for files that do not pair offers a --group too.
        refuse_patient_folders(images.paths(), images.labels, table, give_target)
    return Scan((replace(images, field_rows=None), *others), kinds)


def _table_inside(job: Job, listing: Listing, samples: Samples) -> Sheet | None:
    """A container's own table. Bare keys that are paths are read as those of a folder are."""
    tree = listing.tree
    if not isinstance(tree, Column):
        if job.settings.image:
            raise UsageError(f"--image is for images inside other files, not for {tree.label}")
        return None
    are_paths = tree.has_only_keys and any("/" in name for name in samples.names)
    if are_paths or samples.files.shape[1] > 1 or not job.format.holds_table:
        return None
    return tree.table_of([listing.places[index] for index in samples.files[:, 0].tolist()])


def images_among(listing: Listing, kinds: Sequence[FieldSource]) -> Listing:
    """A source's files, less those of the other fields."""
    for kind in kinds:
        listing = kind.images_among(listing)
    return listing


def in_order(job: Job, images: Catalog) -> Catalog:
    # A tf.data buffer cannot mix shards that each hold one class.
    if job.table.shuffle or (job.format.sharded and images.sorted_by_class):
        return images.shuffled(job.table.seed)
    return images


def read_sample(
    tree: Tree,
    files: Sequence[File | None],
    names: tuple[str, ...] = (),
    any_kind: bool = False,
) -> list[bytes]:
    """With `names`, one for each file, a fault says which file it is in."""

    def read(file: File | None) -> bytes:
        if file is None:
            raise BadImage("the file is missing")
        return read_image(tree, file, any_kind)

    return per_channel(read, files, names) if names else list(map(read, files))


def source_hash(files: Sequence[bytes]) -> int:
    return combined_hash(list(map(xxh3_64_intdigest, files)))


def combined_hash(hashes: Sequence[int]) -> int:
    """A source's hash from those of its files."""
    if len(hashes) == 1:
        return hashes[0]
    return xxh3_64_intdigest(b"".join(value.to_bytes(8) for value in hashes))


def field_inputs(job: Job, listing: Listing) -> Inputs:
    def list_folder(location: str) -> Listing:
        tree = open_beside(listing.tree, location, job.settings.text_encoding)
        with job.progress.bar("scanning") as advance:
            return list_source(tree, Choice(), advance, job.outputs_within(tree))

    return Inputs(
        job.settings,
        job.tree.label,
        listing,
        list_folder,
        like=job.like.schema if job.like else (),
        no_exif=job.settings.no_exif or any(step.no_exif for step in job.like_steps),
        subset=job.table.subset,
        keeps_file_names=not job.format.holds_table,
        parsed={},
    )
