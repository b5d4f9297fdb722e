"""The fields that a sample can have besides its image.

A new kind of field subclasses `FieldKind` in a file of its own. A function that gives an instance
to the jobs that ask for it joins `FIELD_KINDS` in `sources`. Every format then stores the field,
and resuming, updating, repairing and `verify` cover it.

Its own options go into its `Field`, so rows are reused only while those stay the same, and `--like`
does not repeat them. If it holds classes, a line in `strata` stratifies the folds by them.

The methods are in the order in which a build calls them.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from pipeprep.files.listing import Listing, Samples
from pipeprep.model.arrays import Array, texts
from pipeprep.model.errors import Fault
from pipeprep.model.geometry import Geometry, Size
from pipeprep.model.schema import Field
from pipeprep.packing.job import Job
from pipeprep.tables.catalog import Catalog

# Among a row's classes, it stands for content whose class has no name, or cannot be read.
UNNAMED = ""


class Decoded(NamedTuple):
    values: Array  # (H, W, C)
    conversions: int = 0  # bits of the kind's own choosing, kept in the row's index entry


class MadeRows(NamedTuple):
    """One field of an output whose rows have all been tried."""

    files: Catalog  # the field's own, for every planned row
    kept: Array  # the planned rows that were made. The next two members go with these.
    conversions: Array
    is_new: Array  # False for a row that an update takes over from the existing output
    skipped: dict[int, Fault]  # by planned row, those that --skip-bad newly leaves out

    def faults(self, chosen: Array, cause: str) -> list[Fault]:
        return [Fault(name, cause) for name in texts(self.files.labels.ids[self.kept[chosen]])]


def lossless_encoding(image: Field, encodings: Sequence[str]) -> str:
    """For a field beside this image: raw if both the image and the format's default are."""
    return "raw" if image.encoding == encodings[0] == "raw" else "png"


class FieldKind(ABC):
    """An instance serves one job. It is pickled for the workers, so it holds nothing large."""

    name: str
    default_fit: str | None = None
    # The table's columns that it reads. They are no labels, and an image may have several rows.
    columns: tuple[str, ...] = ()
    # Whether it is what a model learns, so that a table's only other column is not taken for that.
    is_target = False
    # Whether its sources count the pixels of the image's file, with no size of their own to check.
    counts_pixels = False

    def images_among(self, listing: Listing) -> Listing:
        """The source's listing less this field's own files."""
        return listing

    @abstractmethod
    def find_sources(
        self, job: Job, listing: Listing, samples: Samples, images: Catalog
    ) -> tuple[Catalog, Catalog]:
        """The rows of `images` that stay, and its own files for each of them."""

    def how_found(self, job: Job) -> dict[str, Any]:
        """What the output records so that `verify` can find those files again."""
        return {}

    @abstractmethod
    def field(self, image: Field, encodings: Sequence[str], old: Field | None) -> Field:
        """How it is stored in an output that takes these encodings, and so far has it as `old`."""

    def working_bytes(self, field: Field, files: Sequence[bytes], size: Size) -> int:
        """Roughly the most memory that its values take at once, beside an image of this size."""
        return 0

    @abstractmethod
    def decode(self, field: Field, files: Sequence[bytes], geometry: Geometry) -> Decoded:
        """One row's values, once for all sizes. `geometry` is the image's. Raises BadImage."""

    def fitted(self, field: Field, values: Array, geometries: Sequence[Geometry]) -> Array:
        """Those values as one output stores them, given what each step did to the image."""
        return values

    def check(self, rows: MadeRows) -> None:  # noqa: B027
        """Raise DataError for a fault that only all the rows together can show."""

    def classes_of(self, own: Catalog, row: int) -> set[str]:
        """The classes in a row's sources, which may be faulty, for --skip-bad to lose none."""
        return set()
