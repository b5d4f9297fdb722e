"""Where one job gets a field's values from, and how `verify` compares them with a store's.

Options that decide the values go into the `Field`, so rows are reused only while those stay the
same, and `--like` does not repeat them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pipeprep.config.settings import BuildSettings
from pipeprep.files.listing import MISSING, Listing, Samples
from pipeprep.model.arrays import Array, digests, locate, text_array, texts, utf8
from pipeprep.model.errors import DataError, Fault, UsageError, of_both_kinds
from pipeprep.model.geometry import Geometry, Size
from pipeprep.model.labels import Labels
from pipeprep.model.regions import NO_BOXES
from pipeprep.model.schema import Field, Schema
from pipeprep.model.wording import counted
from pipeprep.store.contents import Contents
from pipeprep.tables.catalog import LEFT_OUT_FILE, LEFT_OUT_ID, Catalog, not_left_out
from pipeprep.tables.merge import Table

ListFolder = Callable[[str], Listing]
# Gives the hash of each row's files, or 0 for a row that is not chosen or cannot be read.
HashRows = Callable[[Catalog, Array], Array]
# Among a row's classes, it stands for content whose class has no name, or cannot be read.
UNNAMED = ""


class Inputs(NamedTuple):
    """What a job was given."""

    settings: BuildSettings
    source: str  # as the user wrote it
    listing: Listing  # of the whole source
    list_folder: ListFolder
    like: Schema  # empty without --like
    no_exif: bool
    subset: bool
    keeps_file_names: bool  # whether the output is a resized folder
    parsed: dict[Any, Any]  # by location, a file that one field has read and a later one may need


class Paired(NamedTuple):
    listing: Listing  # of the field's own files
    files: Array  # for each sample its file's place in the listing, or MISSING
    spare: list[str]  # the files that belong to no image


class FieldValues(NamedTuple):
    values: Array  # (H, W, C)
    conversions: int = 0  # bits of the kind's own choosing, kept in the row's index entry


class TriedRows(NamedTuple):
    """One field of an output whose rows have all been tried."""

    files: Catalog  # the field's own, for every planned row
    kept: Array  # the planned rows that were made. The next two members go with these.
    conversions: Array
    is_new: Array  # False for a row that an update takes over from the existing output
    skipped: dict[int, Fault]  # by planned row, those that --skip-bad newly leaves out

    def faults(self, chosen: Array, cause: str) -> list[Fault]:
        return [Fault(name, cause) for name in texts(self.files.labels.ids[self.kept[chosen]])]


def samples_of_rows(samples: Samples, images: Catalog) -> Array:
    """Which of the samples each row is."""
    return locate(images.files.max(axis=1), samples.files.max(axis=1))


def ids_by_sample(samples: Samples, images: Catalog) -> dict[int, str]:
    chosen = samples_of_rows(samples, images).tolist()
    return dict(zip(chosen, texts(images.labels.ids), strict=True))


class FieldSource(ABC):
    """It is pickled for the workers, so it holds nothing large.

    The methods are in the order in which a job calls them.
    """

    name: str  # that of its kind
    # The table's columns that it reads. They are no labels, and an image may have several rows.
    columns: tuple[str, ...] = ()
    class_option = "--rle-class"  # the one that names a column with the class of each such row
    # Whether it is what a model learns, so that a table's only other column is not taken for that.
    is_target = False
    reads_id_option = False  # whether --id may be for a table of its own

    def images_among(self, listing: Listing) -> Listing:
        """The source's listing less this field's own files."""
        return listing

    def check_table(self, table: Table, unlisted: list[str]) -> None:  # noqa: B027
        """Raise DataError for a fault in its `columns`. `unlisted` are the images with no row."""

    @abstractmethod
    def find_files(
        self, given: Inputs, samples: Samples, images: Catalog
    ) -> tuple[Catalog, Catalog]:
        """The rows of `images` that stay, and its own files for each of them."""

    def how_found(self) -> dict[str, Any]:
        """What the output records so that `verify` can find those files again."""
        return {}

    @abstractmethod
    def field(self, image: Field, encodings: Sequence[str], old: Field | None) -> Field:
        """How it is stored in an output that takes these encodings, and so far has it as `old`."""

    def working_bytes(self, field: Field, files: Sequence[bytes], size: Size) -> int:
        """Roughly the most memory that its values take at once, beside an image of this size."""
        return 0

    def check_decoded(self, name: str, image_file: bytes, size: Size) -> None:  # noqa: B027
        """Raise BadImage if the values would not lie on what --decode made of an image's file."""

    @abstractmethod
    def decode(self, field: Field, files: Sequence[bytes], geometry: Geometry) -> FieldValues:
        """One row's values on its upright image, once for all sizes. Raises BadImage."""

    def for_output(self, field: Field, values: Array) -> Array:
        """Those values as one output holds them, before they follow the image's geometry."""
        return values

    def check(self, rows: TriedRows) -> None:  # noqa: B027
        """Raise DataError for a fault that only all the rows together can show."""

    def classes_of(self, own: Catalog, row: int) -> set[str]:
        """The classes in a row's sources, which may be faulty, for --skip-bad to lose none."""
        return set()


class FieldFiles(FieldSource):
    """A source with a file for each image."""

    a_file = "a file"  # what messages call one
    option: str  # the one that names them, without its dashes

    @abstractmethod
    def pair(
        self, listing: Listing, samples: Samples, ids: dict[int, str], list_folder: ListFolder
    ) -> Paired:
        """Each sample's file. `listing` is the whole source's, and `ids` are by sample."""

    def find_files(
        self, given: Inputs, samples: Samples, images: Catalog
    ) -> tuple[Catalog, Catalog]:
        paired = self.pair(
            given.listing, samples, ids_by_sample(samples, images), given.list_folder
        )

        def unmatched(lacking: list[str]) -> DataError:
            advice = (
                "Check that the annotations belong to these images, and name them as their files "
                "are."
            )
            if matched := len(images) - len(lacking):
                advice = "If those images show nothing, add --assume-empty. " * bool(lacking)
                advice += f"--subset keeps the {matched:,} that match."
            label = paired.listing.tree.label
            return DataError(*mismatch(label, self.a_file, lacking, paired.spare), advice)

        return self.matched_rows(given, samples, paired, images, unmatched)

    def matched_rows(
        self,
        given: Inputs,
        samples: Samples,
        paired: Paired,
        images: Catalog,
        unmatched: Callable[[list[str]], DataError],
    ) -> tuple[Catalog, Catalog]:
        """The result of `find_files`. `unmatched` makes the stop from the images without a file."""
        chosen, spare = samples_of_rows(samples, images), paired.spare
        own = Catalog(paired.listing, paired.files[chosen, None], images.labels)
        has_file = own.files[:, 0] != MISSING
        lacking = np.flatnonzero(~has_file)
        is_mismatch = bool(spare or (len(lacking) and not given.settings.skip_bad))
        if not has_file.any() or (is_mismatch and not given.subset):
            raise unmatched(list(map(images.name_of, lacking.tolist())))
        if not (given.subset and (spare or len(lacking))):
            return images, own
        # They are recorded, so that `verify` does not call them additions.
        left_out = [
            images.left_out,
            digests(images.labels.ids[lacking].tolist(), LEFT_OUT_ID),
            digests(map(utf8, [samples.names[k] for k in chosen[lacking]] + spare), LEFT_OUT_FILE),
        ]
        note = (
            f"--subset left out {counted(len(lacking), 'image')} without {self.a_file} and "
            f"{counted(len(spare), self.a_file.split()[1])} without an image."
        )
        images = replace(
            images, left_out=np.unique(np.concatenate(left_out)), notes=(*images.notes, note)
        )
        return images.take(np.flatnonzero(has_file)), own.take(np.flatnonzero(has_file))

    def changes(
        self,
        contents: Contents,
        listing: Listing,
        samples: Samples,
        sample_of_row: Array,
        list_folder: ListFolder,
        hashed: HashRows,
    ) -> list[Fault]:
        """How its files differ from those that the rows were made from.

        `sample_of_row` goes on with the skipped files, of which those without boxes are compared.
        It is negative for an image that has gone, which is reported already.
        """
        ids = texts(contents.labels.ids) + [fault.name for fault in contents.skipped]
        is_compared = [True] * len(contents) + [one.cause == NO_BOXES for one in contents.skipped]
        rows = np.flatnonzero((sample_of_row >= 0) & is_compared)
        by_sample = {int(sample_of_row[row]): ids[row] for row in rows}
        try:
            paired = self.pair(listing, samples, by_sample, list_folder)
        except UsageError as error:
            cause = f"were not found ({error.headline}); name them with --{self.option}"
            return [Fault(f"the {self.option}", cause)]
        except DataError as error:
            cause = f"cannot be read now: {error.headline}"
            return [Fault(f"the {self.option}", cause), *error.faults]
        found = paired.files[sample_of_row[rows]]
        is_there = found != MISSING
        labels = Labels(text_array(ids)[rows])
        hashes = hashed(Catalog(paired.listing, found[:, None], labels), is_there)
        stored = stored_entries(contents, self.name)["source"][rows[rows < len(contents)]]
        is_same = np.isin(hashes, contents.left_out)
        is_same[: len(stored)] = hashes[: len(stored)] == stored
        changes = [
            Fault(ids[rows[k]], f"has its {self.name} {'changed' if is_there[k] else 'removed'}")
            for k in np.flatnonzero(~is_same)
        ]
        spare = not_left_out(paired.spare, contents.left_out, LEFT_OUT_FILE)
        return changes + [Fault(name, f"is {self.a_file} without an image") for name in spare]


def mismatch(
    label: str, a_file: str, lacking: list[str], spare: list[str]
) -> tuple[str, list[Fault]]:
    """The headline and the faults for images without a file, and files without an image."""
    noun = a_file.split()[1]
    headline = (
        f"{label} and the images do not match: {counted(len(lacking), 'image')} without {a_file}, "
        f"{counted(len(spare), noun)} without an image"
    )
    no_file = [Fault(name, f"has no {noun}") for name in lacking]
    return headline, of_both_kinds(no_file, [Fault(name, "has no image") for name in spare])


def stored_entries(contents: Contents, kind: str) -> Array:
    """Each row's index entry for the field of this kind."""
    entries: Array = contents.index[:, [one.kind for one in contents.schema].index(kind)]
    return entries


def changed_in_table(contents: Contents, kind: str, now: Listing, table: Table) -> list[Fault]:
    """`now` has a file for each row, made from the table. Rows that it lacks are reported apart."""
    ids, listed_now = texts(contents.labels.ids), set(table.ids)
    hashes = stored_entries(contents, kind)["source"].tolist()
    return [
        Fault(name, f"has its {kind} changed in the table")
        for name, token, stored in zip(ids, now.tokens, hashes, strict=True)
        if token != stored and name in listed_now
    ]
