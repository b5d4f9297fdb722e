"""The settings of each command. Every option is declared here and nowhere else.

A field gives its flag, its TOML key, its Python keyword and the help for all three. Options for
pixels read as None when they were not given, since `--like` or a resized folder then supplies them.
"""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, fields
from inspect import getattr_static
from typing import Any, ClassVar, Protocol, Self, TypeVar, dataclass_transform

from pipeprep.config.option import (
    BANDS,
    CELL,
    COLUMN,
    CONDITION,
    ENCODING_NAME,
    FUNCTION,
    LIKE,
    NAMES,
    SIZE,
    SOURCE,
    TABLE,
    WINDOW,
    Argument,
    Frame,
    Location,
    Option,
    Origin,
    one_of,
    path,
    switch,
    text,
    whole,
)
from pipeprep.model import limits
from pipeprep.model.recipe import CHOICES, Recipe

T = TypeVar("T")
Size = int | str | tuple[int, int]
Function = str | Callable[[Any], Any]
TARGET_TYPES = ("class", "real", "multi-label", "vector")
_SOURCE = "The images: a folder, a path inside a zip or tar, or a URL."
_STORE = "The store. Its name ends in .h5, .npy or .tfrec (a folder of shards)."


class DataFrame(Protocol):
    """That of pandas, which need not be installed."""

    @property
    def iloc(self) -> Any: ...


Tables = Location | DataFrame | Sequence[Location | DataFrame]
Images = Location | DataFrame | Iterable[Location]


@dataclass_transform()
def _frozen(cls: type[T]) -> type[T]:
    # Under a plain `@dataclass(frozen=True)`, mypy gives inherited options their unparsed type.
    return dataclass(frozen=True)(cls)


def _choice(name: str, purpose: str, default: str = "") -> Option[str, str | None]:
    choices = CHOICES[name]
    default = default or getattr(Recipe, name)
    return Option(f"{purpose}: {', '.join(choices)}. Default: {default}.", one_of(choices))


@_frozen
class Settings:
    command: ClassVar[str]

    _: KW_ONLY
    config: Option[Location, str | None] = Option(
        "Read options from a TOML file; those given here win.", path("FILE")
    )
    quiet: Option[bool, bool] = switch("Show no progress.")

    @classmethod
    def options(cls) -> dict[str, Option[Any, Any]]:
        return {field.name: getattr_static(cls, field.name) for field in fields(cls)}

    def changed(self, **values: Any) -> Self:
        """A copy with other values, which are given as the code reads them."""
        other = copy(self)
        vars(other).update(values)
        return other


@_frozen
class SourceSettings(Settings):
    """For every command that reads source images."""

    _: KW_ONLY
    jobs: Option[int, int | None] = Option("Local workers. Default: all cores.", whole(1, 1024))
    text_encoding: Option[str, str | None] = Option(
        "For a table, or names in a zip, that are not Unicode, as in cp1252.", ENCODING_NAME
    )


@_frozen
class TableSettings(SourceSettings):
    """How rows get their ids and targets."""

    _: KW_ONLY
    labels: Option[Tables, tuple[str | Frame, ...]] = Option(
        "A table with a row per image: CSV, Parquet, xlsx, JSON Lines or `path label`. May repeat.",
        TABLE,
        repeats=True,
    )
    names: Option[str | Sequence[str], tuple[str, ...]] = Option(
        "The columns of a table with no header, as in id,label.", NAMES, default=()
    )
    where: Option[str | Sequence[str], tuple[str, ...]] = Option(
        "Take only these rows, as in split=train or fold!=0. May repeat.", CONDITION, repeats=True
    )
    id: Option[str, str | None] = Option(
        "The id column, or a template such as {patient}/{image}. Default: the column that names "
        "the files.",
        text("COL"),
    )
    target: Option[str | Sequence[str], tuple[str, ...]] = Option(
        "The column to learn. May repeat. Default: target, label or class.", COLUMN, repeats=True
    )
    target_type: Option[str, str | None] = Option(
        f"What the target's cells are, where that is unclear: {', '.join(TARGET_TYPES)}.",
        one_of(TARGET_TYPES),
    )
    fill_target: Option[str | float, str | None] = Option("The value for blank targets.", CELL)
    multi_label: Option[bool, bool] = switch("Each target cell lists several classes.")
    no_target: Option[bool, bool] = switch("Take only ids and order from the table or folders.")
    subset: Option[bool, bool] = switch("Keep the rows and images that match; leave out the rest.")
    folds: Option[int, int | None] = Option("Add a stratified `fold` column.", whole(2, 1000, "K"))
    group: Option[str, str | None] = Option(
        "Keep rows that share this column's value in one fold.", text("COL")
    )
    duplicates: Option[str, str | None] = Option(
        "Which copies share a fold: near (saved again or resized) or exact. Default: near.",
        one_of(("near", "exact")),
    )
    seed: Option[int, int] = Option("For --folds and --shuffle. Default: 0.", whole(0), default=0)
    shuffle: Option[bool, bool] = switch("Store the rows in a seeded random order.")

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


@_frozen
class BuildSettings(SourceSettings):
    """What `resize` and `pack` share."""

    _: KW_ONLY
    size: Option[Size | Sequence[Size], tuple[tuple[int, int], ...]] = Option(
        "N or HxW. May repeat, with {size} in the output path.", SIZE, repeats=True
    )
    fit: Option[str, str | None] = _choice(
        "fit", "How to reach the size (the last two keep the aspect)"
    )
    filter: Option[str, str | None] = _choice("filter", "Resampling (the last two imply --exact)")
    exact: Option[bool, bool] = switch("Decode in full and resize with Pillow, pixel for pixel.")
    mode: Option[str, str | None] = _choice("mode", "Colour")
    channels: Option[str | Sequence[str], tuple[str, ...] | None] = Option(
        "Stack <id>_<name>.* files into one sample, as in red,green,blue.", NAMES
    )
    bands: Option[int | str | Sequence[int], tuple[int, ...] | str | None] = Option(
        "Which bands or channel pages of a TIFF: all, or as in 4,3,2.", BANDS
    )
    window: Option[str | Sequence[str], tuple[str, ...]] = Option(
        "The values to show from black to white, or minmax. May repeat, for a channel each.",
        WINDOW,
        repeats=True,
    )
    decode: Option[Function, Function | None] = Option(
        "Your own step from a file's bytes to an array.", FUNCTION
    )
    dtype: Option[str, str | None] = _choice(
        "dtype", "Values", "uint8, or uint16 if every image is 16-bit"
    )
    encoding: Option[str, str | None] = _choice(
        "encoding", "Compression (webp: resize only)", "raw in .h5 and .npy, otherwise jpeg"
    )
    quality: Option[int, int | None] = Option(
        f"For jpeg and webp. Default: {Recipe.quality}.", whole(1, 100)
    )
    no_exif: Option[bool, bool] = switch("Do not turn images upright by their EXIF tag.")
    no_icc: Option[bool, bool] = switch("Do not convert colour profiles to sRGB.")
    transform: Option[Function, Function | None] = Option(
        "Your own step on each resized array.", FUNCTION
    )
    masks: Option[Location, str | None] = Option(
        "A mask file for each image, named like it. The default fit is then stretch.", path("DIR")
    )
    mask_suffix: Option[str, str | None] = Option(
        "How masks' names end, as in _mask. Alone: they lie among the images.", text("TEXT")
    )
    mask_threshold: Option[int, int | None] = Option(
        "Mask values from N up become 1, and the rest 0.", whole(1, 65535)
    )
    mask_colors: Option[Location, str | None] = Option(
        "For colour masks: lines of `R G B name`, numbered from 0.", path("FILE")
    )
    mask_pad: Option[int, int | None] = Option(
        "What padding holds in a mask. Default: 0.", whole(0, 65535)
    )
    mask_frame: Option[str, str | None] = Option(
        "Where EXIF turns an image, what its mask was drawn on: stored or upright.",
        one_of(("stored", "upright")),
    )
    rle: Option[str, str | None] = Option("The table's column of run-length masks.", text("COL"))
    rle_order: Option[str, str | None] = Option(
        "How the runs count pixels: down the columns, or along the rows.",
        one_of(("columns", "rows")),
    )
    rle_class: Option[str, str | None] = Option(
        "The column of each run's class. Each class gets a plane.", text("COL")
    )
    like: Option[Location, str | None] = Option(
        "Take recipe, classes and column types from this store, or from its `info --json`.",
        LIKE,
    )
    enlarge: Option[bool, bool] = switch(
        "Allow a size larger than that of a resized folder or source store."
    )
    skip_bad: Option[bool, bool] = switch("Leave out images that cannot be used, and record them.")
    lenient: Option[bool, bool] = switch("Accept damaged JPEGs that still decode.")
    overwrite: Option[bool, bool] = switch("Replace pipeprep's own output where an update cannot.")
    scheduler: Option[str, str | None] = Option(
        "Run on the Dask cluster at this address.", text("ADDRESS")
    )


@_frozen
class ResizeSettings(BuildSettings):
    command = "resize"

    source: Option[Location, str] = Argument(_SOURCE, path("SOURCE"))
    output: Option[Location, str] = Argument("The folder to write.", path("OUTPUT"))
    _: KW_ONLY
    labels: Option[Tables, tuple[str | Frame, ...]] = Option(
        "With --rle: the table that has the runs. May repeat.", TABLE, repeats=True
    )
    id: Option[str, str | None] = Option("With --rle: the table's id column.", text("COL"))
    subset: Option[bool, bool] = switch("Keep the images and masks that match; leave out the rest.")


@_frozen
class PackSettings(TableSettings, BuildSettings):
    command = "pack"

    source: Option[Images, Origin] = Argument(
        "The images: a folder, a path inside a zip or tar, a URL, or a store. From Python, also a "
        "list of paths, a DataFrame with a column of them, or some rows of an open store.",
        SOURCE,
    )
    store: Option[Location, str] = Argument(_STORE, path("STORE"))
    _: KW_ONLY
    shards: Option[int, int | None] = Option(
        "TFRecord files. Default: about 128 MB each.", whole(1, limits.SHARDS)
    )


@_frozen
class VerifySettings(SourceSettings):
    command = "verify"

    _: KW_ONLY
    store: Option[Location | Sequence[Location], tuple[str, ...]] = Argument(
        "The stores or resized folders.", path("STORE"), repeats=True
    )
    source: Option[Images, Origin | None] = Option("Also compare with the images here.", SOURCE)
    masks: Option[Location, str | None] = Option(
        "With --source: where the mask files are, if they have moved.", path("DIR")
    )
    labels: Option[Tables, tuple[str | Frame, ...]] = Option(
        "Also compare with this table. May repeat.", TABLE, repeats=True
    )
    strict: Option[bool, bool] = switch("Fail too if stores share images or differ in classes.")


@_frozen
class InfoSettings(Settings):
    command = "info"

    store: Option[Location, str] = Argument(_STORE, path("STORE"))
    _: KW_ONLY
    preview: Option[Location, str | None] = Option(
        "Draw a contact sheet with ids and labels.", path("FILE.png")
    )
    csv: Option[Location, str | None] = Option(
        "Export the table, safe to open in a spreadsheet.", path("FILE")
    )


@_frozen
class BenchSettings(SourceSettings):
    command = "bench"

    store: Option[Location, str] = Argument("A store, or a folder of images.", path("STORE"))
    _: KW_ONLY
    batch_size: Option[int, int] = Option("Images in a batch. Default: 64.", whole(1), default=64)


COMMANDS: dict[str, type[Settings]] = {
    settings.command: settings
    for settings in (ResizeSettings, PackSettings, VerifySettings, InfoSettings, BenchSettings)
}
