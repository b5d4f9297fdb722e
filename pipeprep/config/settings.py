"""The settings of each command: its arguments, the groups of options it takes, and its own."""

from collections.abc import Sequence
from copy import copy
from dataclasses import KW_ONLY, fields
from inspect import getattr_static
from typing import Any, ClassVar, Self

from pipeprep.config.kinds import ANNOTATIONS, ENCODING_NAME, LIKE, SOURCE, TABLE, path, text, whole
from pipeprep.config.label_options import FoldOptions, TableOptions
from pipeprep.config.option import (
    Argument,
    DataFrame,
    Frame,
    Group,
    Heading,
    Images,
    Location,
    Option,
    Origin,
    Tables,
    frozen,
    switch,
)
from pipeprep.config.pixel_options import (
    BoxOptions,
    MaskOptions,
    PartOptions,
    PixelOptions,
    ScanOptions,
    StorageOptions,
)
from pipeprep.model import limits
from pipeprep.model.errors import UsageError


@frozen
class Settings(Group):
    heading = Heading.GENERAL
    command: ClassVar[str]
    # The options that most users need. They leave their own headings and come first.
    main: ClassVar[tuple[str, ...]] = ()

    _: KW_ONLY
    config: Option[Location, str | None] = Option(
        "Read arguments and options from a TOML file. Those given here win.", path("FILE")
    )
    quiet: Option[bool, bool] = switch("Show no progress.")

    @classmethod
    def options(cls) -> dict[str, Option[Any, Any]]:
        return {field.name: getattr_static(cls, field.name) for field in fields(cls)}

    @classmethod
    def sections(cls) -> dict[Heading, list[Option[Any, Any]]]:
        """The options under each heading that has any."""
        options = cls.options()
        sections: dict[Heading, list[Option[Any, Any]]] = {heading: [] for heading in Heading}
        sections[Heading.MAIN] = [options.pop(name) for name in cls.main]
        for option in options.values():
            sections[option.heading].append(option)
        return {heading: listed for heading, listed in sections.items() if listed}

    def changed(self, **values: Any) -> Self:
        """A copy with other values, which are given as the code reads them."""
        other = copy(self)
        vars(other).update(values)
        return other


@frozen
class SourceSettings(Settings):
    """For every command that reads source images."""

    _: KW_ONLY
    jobs: Option[int, int | None] = Option(
        "The number of workers on this machine. Default: one for each core.", whole(1, 1024)
    )
    text_encoding: Option[str, str | None] = Option(
        "The encoding of a table, or of the names in a zip, that is not Unicode, as in cp1252.",
        ENCODING_NAME,
    )


@frozen
class TableSettings(TableOptions, FoldOptions, SourceSettings):
    """How rows get their ids, targets and folds."""

    def recorded(self) -> dict[str, Any]:
        """How the table was read, for `verify` to read it again, as JSON values."""
        options = {
            "text_encoding": self.text_encoding,
            "names": list(self.names),
            "where": list(self.where),
            "id": self.id if "{" in (self.id or "") else None,
            "fill_target": self.fill_target,
        }
        return {name: value for name, value in options.items() if value}


@frozen
class StopOptions(Group):
    heading = Heading.STOPS

    _: KW_ONLY
    skip_bad: Option[bool, bool] = switch("Leave out images that cannot be used, and list them.")
    assume_empty: Option[bool, bool] = switch(
        "Give an empty mask, or no boxes, to images that the annotations leave out."
    )
    lenient: Option[bool, bool] = switch("Accept damaged JPEGs that still decode.")
    overwrite: Option[bool, bool] = switch(
        "Replace the output, even if that changes its pixels or removes rows, labels or folds. "
        "Files that pipeprep did not write are never replaced."
    )


@frozen
class FindingOptions(Group):
    heading = Heading.SOURCE

    _: KW_ONLY
    pattern: Option[str, str | None] = Option(
        "Take the files whose paths look like this, and read labels from the paths, as in "
        "'{patient}/{label}/*'. Each {name} becomes a column. {name:d} matches only digits; "
        "{name:path} and **/ cross folders.",
        text("PATTERN"),
    )
    image: Option[str, str | None] = Option(
        "The column, data set or feature with the images, in a source such as Parquet that has "
        "several.",
        text("NAME"),
    )


@frozen
class BuildSettings(
    SourceSettings,
    FindingOptions,
    PixelOptions,
    PartOptions,
    StorageOptions,
    MaskOptions,
    ScanOptions,
    StopOptions,
):
    """What `resize` and `pack` share."""

    _: KW_ONLY
    like: Option[Location, str | None] = Option(
        "For a test or validation set: treat the images, and number the classes, as in this "
        "training store. A file saved from `info --json` also works.",
        LIKE,
    )
    scheduler: Option[str, str | None] = Option(
        "Run on the Dask cluster at this address.", text("ADDRESS")
    )

    @property
    def field_columns(self) -> tuple[str, ...]:
        """What may name the source's other columns of images."""
        return (self.masks,) if self.masks else ()


@frozen
class ResizeSettings(BuildSettings):
    command = "resize"
    main = ("size", "fit", "encoding", "quality")
    heading = Heading.TABLE

    source: Option[Images, Origin] = Argument(
        "The images: a folder, a path inside a zip or tar, a URL, or files that hold images, such "
        "as Parquet.",
        SOURCE,
    )
    output: Option[Location, str] = Argument("The folder to write.", path("OUTPUT"))
    _: KW_ONLY
    labels: Option[Tables, tuple[str | Frame, ...]] = Option(
        "With --rle, the table that has the runs. Repeat it for several.", TABLE, repeats=True
    )
    id: Option[str, str | None] = Option(
        "With --rle, the column that names the image files.", text("COL")
    )
    subset: Option[bool, bool] = switch(
        "Leave out images that have no mask, and masks that have no image, instead of stopping."
    )

    def table_settings(self) -> TableSettings:
        """A table is read only for its run lengths. A config file may hold `labels` for `pack`."""
        has_masks = bool(self.rle or self.masks or self.mask_suffix or self.mask_pattern)
        has_table = bool(self.labels or self.id)
        is_idle = (has_table and not self.rle) or (self.subset and not has_masks)
        if is_idle and not self.config:
            raise UsageError(
                "resize takes --labels and --id only with --rle, and --subset with masks"
            )
        tables: Any = self.labels if self.rle else None  # already parsed
        return TableSettings(
            no_target=True,
            labels=tables,
            id=self.id if self.rle else None,
            subset=self.subset and has_masks,
            text_encoding=self.text_encoding,
        )


@frozen
class PackSettings(BuildSettings, TableSettings, BoxOptions):
    command = "pack"
    main = ("size", "labels", "target", "folds", "group", "like")
    heading = Heading.STORAGE

    source: Option[Images, Origin] = Argument(
        "The images: a folder, a path inside a zip or tar, a URL, another store, or Parquet, HDF5, "
        ".npy, TFRecord or WebDataset files.",
        SOURCE,
    )
    store: Option[Location, str] = Argument(
        "The store to write. Its ending picks the format: .h5 (if in doubt), .npy, or .tfrec for "
        "a folder of TFRecord shards.",
        path("STORE"),
    )
    _: KW_ONLY
    shards: Option[int, int | None] = Option(
        "The number of files in a .tfrec store, a multiple of --folds. Default: about 128 MB each.",
        whole(1, limits.SHARDS),
    )


@frozen
class VerifySettings(SourceSettings):
    command = "verify"
    heading = Heading.MAIN

    _: KW_ONLY
    store: Option[Location | Sequence[Location], tuple[str, ...]] = Argument(
        "One or more stores or resized folders.", path("STORE"), repeats=True
    )
    source: Option[Images, Origin | None] = Option(
        "Also report images here that were added, removed or changed since packing.", SOURCE
    )
    labels: Option[Tables, tuple[str | Frame, ...]] = Option(
        "Also report rows of this table that differ from the store's. Repeat it for several.",
        TABLE,
        repeats=True,
    )
    masks: Option[Location, str | None] = Option(
        "With --source, where the masks are, if they have moved.", path("SOURCE")
    )
    boxes: Option[Location | DataFrame, str | Frame | None] = Option(
        "With --source, the annotations of the boxes, if they have moved.", ANNOTATIONS
    )
    strict: Option[bool, bool] = switch(
        "Also fail if the stores share images or near-duplicates, or have different classes."
    )

    def check_moved_fields(self) -> None:
        if (self.masks or self.boxes) and not (self.source or self.config):
            option = "--masks" if self.masks else "--boxes"
            raise UsageError(f"{option} needs --source, to tell which image each belongs to")


@frozen
class InfoSettings(Settings):
    command = "info"
    heading = Heading.MAIN

    store: Option[Location, str] = Argument("The store to describe.", path("STORE"))
    _: KW_ONLY
    preview: Option[Location, str | None] = Option(
        "Draw a sheet of sample images, with their ids, labels, masks and boxes.", path("FILE.png")
    )
    csv: Option[Location, str | None] = Option(
        "Write the store's table as a CSV that is safe to open in a spreadsheet.", path("FILE")
    )


@frozen
class BenchSettings(SourceSettings):
    command = "bench"
    heading = Heading.MAIN

    store: Option[Location, str] = Argument("A store, or a folder of images.", path("STORE"))
    _: KW_ONLY
    batch_size: Option[int, int] = Option(
        "The number of images in a batch. Default: 64.", whole(1), default=64
    )


COMMANDS: dict[str, type[Settings]] = {
    settings.command: settings
    for settings in (PackSettings, ResizeSettings, VerifySettings, InfoSettings, BenchSettings)
}
