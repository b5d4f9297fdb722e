"""The catalog: each row that a job will write, with its files and its labels.

`readers` turn each table into a sheet of text, `merge` makes the sheets one table, `matching` finds
each row's image, `own_columns` adds what a pattern read from the paths, and `labelling` types the
columns. `inference` decides what the target's cells are, and `numbers` encodes them. With neither
a table nor a pattern, `class_folders` makes the labels.
"""

from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from pipeprep.config.option import flag
from pipeprep.config.settings import TableSettings
from pipeprep.files.listing import MISSING, Listing, Samples, file_ids, natural_order, sample_tokens
from pipeprep.files.tree import File
from pipeprep.model.arrays import Array, digests, locate, text_array, texts, utf8
from pipeprep.model.errors import UsageError
from pipeprep.model.labels import Labels, Target
from pipeprep.model.wording import counted, listed
from pipeprep.tables.labelling import ids_as_labels, table_labels
from pipeprep.tables.lists import only_chooses, read_sheets
from pipeprep.tables.merge import Table, merge
from pipeprep.tables.readers.contract import FRAME, Sheet
from pipeprep.tables.rows.field_columns import FieldColumns, without_columns
from pipeprep.tables.rows.matching import Matcher, choose_id_columns, join
from pipeprep.tables.rows.options import chosen_rows
from pipeprep.tables.rows.own_columns import (
    chosen_with,
    own_as_table,
    own_names_in,
    own_sheet,
    row_for_each_file,
    rows_of_unfit_files,
    rows_without_their_files,
    with_own_columns,
)
from pipeprep.tables.targets.class_folders import ClassFolders, folder_labels
from pipeprep.tables.targets.offers import refuse_options_for_columns, way_to_a_target

# Ids and file names are hashed with different seeds. Otherwise a row that was left out for lack of
# an image would hide that image from `verify` when it arrives.
LEFT_OUT_ID, LEFT_OUT_FILE = 0, 1


@dataclass(frozen=True)
class Catalog:
    listing: Listing
    files: Array  # (rows, files a row): indices into the listing
    labels: Labels
    sorted_by_class: bool = False  # as far as that follows from their paths
    # Digests of the ids and file names that --subset passed over, so that `verify` can tell
    # them from additions.
    left_out: Array = field(default_factory=lambda: np.zeros(0, np.uint64))
    notes: tuple[str, ...] = ()
    advice: str = ""  # on how to get a target, if one may be wanted
    field_rows: Table | None = None  # the whole table, until the other fields have read it
    options: dict[str, object] = field(default_factory=dict)  # what `verify` must know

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

    def paths(self) -> list[str]:
        """A file of each row, inside the source."""
        return [self.listing.names[file] for file in self.files.max(axis=1).tolist()]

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


@dataclass(frozen=True)
class CatalogReader:
    listing: Listing
    samples: Samples
    settings: TableSettings
    like: Labels | None = None
    for_fields: FieldColumns = field(default_factory=FieldColumns)

    def read(self, inside: Sheet | None = None) -> Catalog:
        """`inside` is a container's table, with a row for each sample."""
        samples, settings = self.samples, self.settings
        check_target_options(settings)
        own = own_sheet(samples.columns, len(samples.names)) if samples.pattern else None
        options: dict[str, object] = {}
        if settings.labels:
            if inside and (columns := dict(list(inside.columns.items())[1:])):
                own = replace(inside, columns=columns | samples.columns)
            catalog = self.from_tables([], own, may_use_folders=True)
        elif inside:
            catalog, options = self.from_sheet(inside, own), {"table_inside": True}
        elif given := [name for name in ("id", "names") if getattr(settings, name)]:
            raise UsageError(f"{flag(given[0])} needs a table: add --labels FILE")
        else:
            catalog = self._from_own_columns(own) if own else self._from_folders()
        if not (catalog.labels.target or self.like) and self._wants_target:
            catalog = replace(catalog, advice=way_to_a_target(catalog.paths(), catalog.labels))
        notes = catalog.notes
        if unfit := sorted(samples.unfit):
            notes += (f"--pattern left out {counted(len(unfit), 'file')}: {listed(unfit, 3)}",)
        options |= {"pattern": samples.pattern.text} if samples.pattern else {}
        return replace(catalog, notes=notes, options=catalog.options | options)

    @property
    def _wants_target(self) -> bool:
        return not (self.settings.no_target or self.for_fields.give_target)

    @property
    def _like_target(self) -> Target | None:
        return self.like.target if self.like else None

    def _order(self) -> list[int]:
        """Of the samples, where no table gives one."""
        names = self.samples.names
        return list(range(len(names))) if self.listing.tree.is_list else natural_order(names)

    def _folders(self) -> ClassFolders:
        return ClassFolders(self.listing, self.samples, self.settings, self.for_fields.give_target)

    def _from_folders(self) -> Catalog:
        listing, settings = self.listing, self.settings
        refuse_options_for_columns(listing.tree, self.samples, settings)
        if listing.tree.is_list and settings.target_type:
            raise UsageError("a list of paths has no classes; give a DataFrame with their labels")
        as_written, classes = settings.target_type == "class", None
        if not (settings.no_target or listing.tree.is_list):
            classes = self._folders().classes(as_written, self._like_target)
        order, ids = self._order(), file_ids(listing.tree, self.samples)
        files, ids = self.samples.files[order], [ids[sample] for sample in order]
        if classes is None:
            if settings.target_type and not self.like:
                raise UsageError("--target-type needs class folders, or a table: add --labels FILE")
            return Catalog(listing, files, Labels(text_array(ids)))
        labels = folder_labels(ids, [classes[k] for k in order], as_written, self._like_target)
        return Catalog(listing, files, labels, sorted_by_class=True)

    def _from_own_columns(self, own: Sheet) -> Catalog:
        samples, settings = self.samples, self.settings
        table = own_as_table(own, file_ids(self.listing.tree, samples))
        table.own, table.needs_target = list(own.columns), not self.for_fields.give_target
        table.chosen, order = chosen_rows(table, settings.where), np.array(self._order())
        rows = order[table.chosen[order]]
        labels = table_labels(table, text_array(table.ids)[rows], rows, settings, self.like)
        left_out = digests(map(utf8, compress(samples.names, ~table.chosen)), LEFT_OUT_FILE)
        return Catalog(
            self.listing,
            samples.files[rows],
            replace(labels, id_column=None),
            sorted_by_class=labels.target is not None,
            left_out=np.unique(left_out),
            notes=(*_similar_classes(labels.target), *_where_notes(settings, table.chosen)),
        )

    def from_sheet(self, sheet: Sheet, own: Sheet | None = None) -> Catalog:
        """For a table that the source brings with it, whose id column is known."""
        reader = replace(self, settings=self.settings.changed(id=sheet.id_column))
        return reader.from_tables([sheet], own)

    def from_tables(
        self, sheets: list[Sheet], own: Sheet | None = None, may_use_folders: bool = False
    ) -> Catalog:
        """`sheets` come before those of --labels. Folders may label the rows of a list of ids."""
        samples, settings, like = self.samples, self.settings, self.like
        tree, for_fields = self.listing.tree, self.for_fields
        matcher = Matcher(samples, tree)
        sheets = sheets + read_sheets(
            settings.labels, settings.text_encoding, settings.names, matcher.count
        )
        lacks_target = self._wants_target and not own and all(map(only_chooses, sheets))
        if may_use_folders and lacks_target and not tree.is_list:
            own = self._folders().for_lists(self._like_target)
            if own and not (like or settings.target_type or settings.multi_label):
                settings = settings.changed(target_type="class")
        by_value = settings.id if own and own_names_in(settings.id, own.columns) else None
        if own and by_value:
            names = file_ids(tree, samples)
            sheets = [row_for_each_file(sheet, by_value, own, names) for sheet in sheets]
        else:
            sheets = choose_id_columns(sheets, settings, samples, matcher)
        notes: list[str] = []
        if like and not (settings.target or for_fields.columns):
            sheets, notes = _submissions_first(sheets, like.target.columns if like.target else [])
        written = merge(sheets)
        whole = for_fields.completed(written, samples, matcher, settings.subset)
        if added := len(whole.ids) - len(written.ids):
            notes.append(f"--assume-empty gave {counted(added, 'image')} a blank row.")
        spared, passed_over = np.zeros(len(samples.names), bool), set()
        if own:
            found = matcher.match(whole.ids)
            whole = with_own_columns(whole, own, found)
            whole.chosen, spared = chosen_with(whole, own, found, settings.where)
            whole.chosen &= ~rows_of_unfit_files(whole, found, samples, tree)
            passed_over = set(compress(whole.ids, ~whole.chosen))
            passed_over |= rows_without_their_files(by_value, own, found) if by_value else set()
        else:
            whole.chosen = chosen_rows(whole, settings.where)
        table = without_columns(whole, for_fields, compare_others=not settings.no_target)
        table.needs_target = not for_fields.give_target
        rows, matched = join(table, samples, matcher, settings.subset, spared)
        del matcher  # Its index of the names is large.
        ids = text_array([table.ids[row] for row in rows.tolist()])
        if settings.no_target:
            labels = ids_as_labels(table, ids, rows, settings)
        elif own and table.own == list(table.columns):
            # The classes come from every file, so that the lists of all splits number them alike.
            columns = {name: own.columns[name] for name in table.own}
            every = replace(table, ids=samples.stems, columns=columns, sheets=())
            labels = table_labels(every, ids, matched, settings, like)
        else:
            labels = table_labels(table, ids, rows, settings, like)
        left_out, on_left_out = self._left_out(table, rows, matched, passed_over)
        notes += _similar_classes(labels.target) + _where_notes(settings, table.chosen)
        from_paths = table.own if own and not own.gives_way else []
        options = {"own_columns": table.own, "id": by_value}
        return Catalog(
            self.listing,
            samples.files[matched],
            labels,
            sorted_by_class=bool(labels.target and labels.target.columns[0] in from_paths),
            left_out=left_out,
            notes=(*notes, *on_left_out),
            field_rows=whole,
            options={name: value for name, value in options.items() if value},
        )

    def _left_out(
        self, table: Table, rows: Array, matched: Array, passed_over: set[str]
    ) -> tuple[Array, list[str]]:
        """The digests of the ids and files that the join did not keep, and notes on them."""
        names, notes = self.samples.names, []
        extra_rows = np.setdiff1d(np.flatnonzero(table.chosen), rows, assume_unique=True).tolist()
        extra_images = np.setdiff1d(np.arange(len(names)), matched, assume_unique=True).tolist()
        if table.listed is not None:
            notes.append(f"The list chose {len(rows):,} of {counted(len(names), 'image')}.")
        if self.settings.subset and (extra_rows or extra_images):
            notes.append(
                f"--subset left out {counted(len(extra_rows), 'row')} without an image and "
                f"{counted(len(extra_images), 'image')} without a row."
            )
        ids = digests(map(utf8, passed_over.union(table.ids[k] for k in extra_rows)), LEFT_OUT_ID)
        files = digests((utf8(names[k]) for k in extra_images), LEFT_OUT_FILE)
        return np.union1d(ids, files), notes


def check_target_options(settings: TableSettings) -> None:
    if settings.no_target and (settings.target or settings.multi_label or settings.target_type):
        raise UsageError("--no-target cannot go with --target, --target-type or --multi-label")
    if settings.multi_label and settings.target_type not in (None, "multi-label"):
        raise UsageError(f"--multi-label cannot go with --target-type {settings.target_type}")


def _where_notes(settings: TableSettings, chosen: Array) -> list[str]:
    took = f"--where took {chosen.sum():,} of {counted(len(chosen), 'row')}."
    return [took] if settings.where else []


def _submissions_first(sheets: list[Sheet], targets: list[str]) -> tuple[list[Sheet], list[str]]:
    """A sample submission gives only the ids and their order. Its other cells are placeholders."""
    submissions, others = [], []
    for sheet in sheets:
        if sheet.is_submission(targets):
            submissions.append(replace(sheet, columns={sheet.id_column: sheet.ids}))
        else:
            others.append(sheet)
    note = "Rows that all have one target were taken for a sample submission; --target keeps it."
    return submissions + others, [note] * any(sheet.label == FRAME for sheet in submissions)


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
