"""The options that give rows their ids, targets, folds and order."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

from pipeprep.config.kinds import CELL, COLUMN, CONDITION, NAMES, TABLE, one_of, text, whole
from pipeprep.config.option import Frame, Group, Heading, Option, Tables, frozen, switch

NO_GROUP = "none"


@frozen
class TableOptions(Group):
    heading = Heading.TABLE

    _: KW_ONLY
    labels: Option[Tables, tuple[str | Frame, ...]] = Option(
        "A table with a row for each image: CSV, Parquet, xlsx, JSON, lines of `path label`, or a "
        "list of ids. Repeat it for several. Without it or --pattern, sub-folders are the classes.",
        TABLE,
        repeats=True,
    )
    target: Option[str | Sequence[str], tuple[str, ...]] = Option(
        "The column to learn; repeat it for several. Default: the one called target, label or "
        "class, or the only one beside the ids.",
        COLUMN,
        repeats=True,
    )
    id: Option[str, str | None] = Option(
        "The column that names the image files, or a template such as {patient}/{image}. If it is "
        "a column of --pattern, a row labels all the files that have its value. "
        "Default: the column whose values match the files.",
        text("COL"),
    )
    target_type: Option[str, str | None] = Option(
        "Say what each target is, where that is unclear: class, real (a number), multi-label "
        "(several classes) or vector (several numbers).",
        one_of(("class", "real", "multi-label", "vector")),
    )
    multi_label: Option[bool, bool] = switch("The same as --target-type multi-label.")
    fill_target: Option[str | float, str | None] = Option("Give blank targets this value.", CELL)
    no_target: Option[bool, bool] = switch("Store no target, as for a test set.")
    subset: Option[bool, bool] = switch(
        "Leave out rows that have no image, and images that have no row or annotation, instead of "
        "stopping."
    )
    where: Option[str | Sequence[str], tuple[str, ...]] = Option(
        "Take only the rows that match, as in split=train or fold!=0. Repeat it for several "
        "conditions.",
        CONDITION,
        repeats=True,
    )
    names: Option[str | Sequence[str], tuple[str, ...]] = Option(
        "Name the columns of a table that has no header, as in id,label.", NAMES, default=()
    )


@frozen
class FoldOptions(Group):
    heading = Heading.FOLDS

    _: KW_ONLY
    folds: Option[int, int | None] = Option(
        "Divide the rows into K folds for validation, each with the same mix of classes.",
        whole(2, 1000, "K"),
    )
    group: Option[str | Sequence[str], tuple[str, ...]] = Option(
        "With --folds, keep rows that share this column's value, such as a patient's, in one fold. "
        "Repeat it for several columns. The word none says that no rows belong together.",
        text("COL"),
        repeats=True,
    )
    stratify: Option[str | Sequence[str], tuple[str, ...]] = Option(
        "With --folds, give each fold the same mix of this column, instead of the target. Repeat "
        "it for several.",
        text("COL"),
        repeats=True,
    )
    duplicates: Option[str, str | None] = Option(
        "Which copies of an image stay in one fold: near (the default) includes those that were "
        "resized or saved again, and exact only identical ones.",
        one_of(("near", "exact")),
    )
    shuffle: Option[bool, bool] = switch("Store the rows in random order.")
    seed: Option[int, int] = Option(
        "The random seed of --folds and --shuffle. Default: 0.", whole(0), default=0
    )

    @property
    def group_columns(self) -> tuple[str, ...]:
        return tuple(name for name in self.group if name.lower() != NO_GROUP)
