"""The catalog: each row that a job will write, with its files and its labels.

Without a table, `class_folders` makes the labels. With one, `readers` turn each file into a sheet
of text, `merge` makes the sheets one table, `matching` finds each row's image, and `labelling`
types the columns. `inference` decides what the target's cells are, and `numbers` encodes them.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from pipeprep.config.option import flag
from pipeprep.config.settings import TableSettings
from pipeprep.files.listing import (
    MISSING,
    Listing,
    Samples,
    default_ids,
    group_samples,
    natural_order,
    sample_tokens,
)
from pipeprep.files.tree import File
from pipeprep.model.arrays import Array, digests, locate, text_array, texts, utf8
from pipeprep.model.errors import DataError, UsageError
from pipeprep.model.labels import Labels, Target
from pipeprep.model.wording import counted, listed
from pipeprep.tables.labelling import ids_as_labels, table_labels
from pipeprep.tables.lists import read_sheets
from pipeprep.tables.merge import merge
from pipeprep.tables.readers.contract import Sheet
from pipeprep.tables.rows.field_columns import FieldColumns, FieldRows, without_columns
from pipeprep.tables.rows.matching import Matcher, choose_id_columns, join
from pipeprep.tables.rows.options import chosen_rows
from pipeprep.tables.targets.class_folders import folder_labels

# Ids and file names are hashed with different seeds. Otherwise a row that was left out for lack of
# an image would hide that image from `verify` when it arrives.
LEFT_OUT_ID, LEFT_OUT_FILE = 0, 1
_NO_FIELDS = FieldColumns()


@dataclass(frozen=True)
class Catalog:
    listing: Listing
    files: Array  # (rows, files a row): indices into the listing
    labels: Labels
    classes_are_folders: bool = False
    # Digests of the ids and file names that --subset passed over, so that `verify` can tell
    # them from additions.
    left_out: Array = field(default_factory=lambda: np.zeros(0, np.uint64))
    notes: tuple[str, ...] = ()
    field_rows: FieldRows | None = None  # the table, until the other fields have read it

    def __len__(self) -> int:
        return len(self.files)

    def files_of(self, row: int) -> list[File | None]:
        return self.files_of_rows(np.array([row]))[0]

    def files_of_rows(self, rows: Array) -> list[list[File | None]]:
        return [list(map(self.listing.file, indices)) for indices in self.files[rows].tolist()]

    def name_of(self, row: int) -> str:
        """The row's file, or with channels its id, as a message shows it."""
        if self.files.shape[1] == 1 and self.files[row, 0] != MISSING:
            return self.listing.tree.path_of(self.listing.names[self.files[row, 0]])
        return self.id_of(row)

    def id_of(self, row: int) -> str:
        """That of the row's file."""
        return texts(self.labels.originals[row : row + 1])[0]

    def sizes(self) -> Array:
        """Source bytes of each row."""
        sizes: Array = np.append(np.asarray(self.listing.sizes), 0)[self.files].sum(axis=1)
        return sizes

    def reading_order(self) -> Array:
        """The rows in the order that their tree reads quickest."""
        if not self.listing.tree.sequential:
            return np.arange(len(self))
        places = [self.listing.places[index][0] for index in self.files[:, 0].tolist()]
        return np.argsort(places, kind="stable")

    def tokens(self) -> Array:
        return sample_tokens(self.listing, self.files)

    def take(self, rows: Array) -> "Catalog":
        return replace(self, files=self.files[rows], labels=self.labels.take(rows))

    def shuffled(self, seed: int) -> "Catalog":
        """Ordered by a seeded hash of the id: the same everywhere, and stable as rows are added."""
        return self.take(np.argsort(digests(self.labels.ids.tolist(), seed + 1), kind="stable"))


def read_catalog(
    listing: Listing,
    channels: tuple[str, ...],
    settings: TableSettings,
    like: Labels | None = None,
    for_fields: FieldColumns = _NO_FIELDS,
) -> Catalog:
    if not listing.names:
        raise DataError(f"there are no images in {listing.tree.label}")
    if channels and listing.tree.sequential:
        raise UsageError("--channels cannot read a compressed tar; decompress it to a plain .tar")
    samples = group_samples(listing, channels, settings.subset)
    check_target_options(settings)
    if settings.labels:
        return from_tables(listing, samples, [], settings, like, for_fields)
    for name in ("id", "target", "multi_label", "names", "where", "fill_target"):
        if getattr(settings, name):
            raise UsageError(f"{flag(name)} needs a table: add --labels FILE")
    if settings.group_columns:
        raise UsageError("--group needs a table: add --labels FILE")
    if settings.target_type not in (None, "class"):
        raise UsageError(f"--target-type {settings.target_type} needs a table: add --labels FILE")
    # With a field as the target, a single folder such as images/ is not a class.
    if for_fields.give_target and len({name.partition("/")[0] for name in samples.names}) == 1:
        settings = settings.changed(no_target=True)
    return _from_folders(listing, samples, settings, like)


def check_target_options(settings: TableSettings) -> None:
    if settings.no_target and (settings.target or settings.multi_label or settings.target_type):
        raise UsageError("--no-target cannot go with --target, --target-type or --multi-label")
    if settings.multi_label and settings.target_type not in (None, "multi-label"):
        raise UsageError(f"--multi-label cannot go with --target-type {settings.target_type}")


def _from_folders(
    listing: Listing, samples: Samples, settings: TableSettings, like: Labels | None
) -> Catalog:
    if listing.tree.is_list:  # Their order is the user's, and their folders say nothing.
        if settings.target_type:
            raise UsageError("a list of paths has no classes; give a DataFrame with their labels")
        return Catalog(listing, samples.files, Labels(text_array(samples.names)))
    order = natural_order(samples.names)
    unordered = default_ids(samples)
    ids = [unordered[sample] for sample in order]
    if settings.no_target or not any("/" in name for name in ids):
        if settings.target_type and not like:
            raise UsageError("--target-type needs class folders, or a table: add --labels FILE")
        return Catalog(listing, samples.files[order], Labels(text_array(ids)))
    as_written = settings.target_type == "class"
    labels = folder_labels(listing, ids, as_written, like.target if like else None)
    return Catalog(listing, samples.files[order], labels, classes_are_folders=True)


def from_tables(
    listing: Listing,
    samples: Samples,
    sheets: list[Sheet],
    settings: TableSettings,
    like: Labels | None,
    for_fields: FieldColumns = _NO_FIELDS,
) -> Catalog:
    """`sheets` come before those of --labels."""
    matcher = Matcher(samples, listing.tree)
    given = read_sheets(settings.labels, settings.text_encoding, settings.names, matcher.count)
    tables = choose_id_columns(sheets + given, settings, samples, matcher)
    if like and not (settings.target or for_fields.columns):
        tables = _submissions_first(tables)
    table = merge([sheet for sheet, _ in tables], [id_column for _, id_column in tables])
    written, table = len(table.ids), for_fields.completed(table, samples, matcher, settings.subset)
    added = len(table.ids) - written
    whole = FieldRows(table, chosen_rows(table, settings.where))
    table, chosen = without_columns(
        whole, for_fields.columns, compare_others=not settings.no_target
    )
    table.needs_target = not for_fields.give_target
    rows, matched = join(table, samples, matcher, settings.subset, chosen)
    del matcher  # Its index of the names is large.
    ids = text_array([table.ids[row] for row in rows.tolist()])
    notes = [f"--assume-empty gave {counted(added, 'image')} a blank row."] if added else []
    if settings.no_target:
        labels = ids_as_labels(table, ids, rows, settings)
    else:
        labels = table_labels(table, ids, rows, settings, like)
        if labels.target is None and table.columns and table.needs_target and not like:
            notes.append(f"No target. Name one with --target; columns: {listed(table.columns, 30)}")
        notes += _similar_classes(labels.target)
    extra_rows = np.setdiff1d(np.flatnonzero(chosen), rows, assume_unique=True).tolist()
    extra_images = np.setdiff1d(np.arange(len(samples.names)), matched, assume_unique=True).tolist()
    if settings.where:
        notes.append(f"--where took {chosen.sum():,} of {counted(len(chosen), 'row')}.")
    if table.listed is not None:
        notes.append(f"The list chose {len(rows):,} of {counted(len(samples.names), 'image')}.")
    if settings.subset and (extra_rows or extra_images):
        notes.append(
            f"--subset left out {counted(len(extra_rows), 'row')} without an image and "
            f"{counted(len(extra_images), 'image')} without a row."
        )
    left_out = np.union1d(
        digests((utf8(table.ids[row]) for row in extra_rows), LEFT_OUT_ID),
        digests((utf8(samples.names[k]) for k in extra_images), LEFT_OUT_FILE),
    )
    return Catalog(listing, samples.files[matched], labels, False, left_out, tuple(notes), whole)


def _submissions_first(tables: list[tuple[Sheet, str]]) -> list[tuple[Sheet, str]]:
    """A sample submission gives only the ids and their order. Its other cells are placeholders."""
    submissions, others = [], []
    for sheet, id_column in tables:
        if sheet.is_submission:
            ids_alone = replace(sheet, columns={id_column: sheet.columns[id_column]})
            submissions.append((ids_alone, id_column))
        else:
            others.append((sheet, id_column))
    return submissions + others


def _similar_classes(target: Target | None) -> list[str]:
    """A note on classes that differ only in case or a full stop, which --target-type allows."""
    spellings: dict[str, list[str]] = {}
    for name in (target and target.classes) or ():
        spellings.setdefault(name.casefold().rstrip("."), []).append(name)
    alike = [" and ".join(names) for names in spellings.values() if len(names) > 1]
    return [f"Different classes, though spelt nearly alike: {listed(alike, 5)}."] if alike else []


def not_left_out(names: list[str], left_out: Array, seed: int) -> list[str]:
    """The names whose digests are not in a catalog's `left_out`."""
    passed_over = locate(digests(map(utf8, names), seed), left_out) >= 0
    return [name for name, known in zip(names, passed_over.tolist(), strict=True) if not known]
