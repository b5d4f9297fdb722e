"""The fields that a sample can have besides its image.

A new kind of field subclasses `FieldKind` in a file of its own, and joins `FIELD_KINDS`. Every
format then stores it, and resuming, updating, repairing and `verify` cover it.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from pipeprep.config.settings import BuildSettings
from pipeprep.model.arrays import Array
from pipeprep.model.geometry import Geometry
from pipeprep.model.schema import Field
from pipeprep.tables.catalog import Catalog


class FieldKind(ABC):
    """Instances are pickled for the workers."""

    name: str

    @abstractmethod
    def find_sources(self, settings: BuildSettings, images: Catalog) -> Catalog | None:
        """Its files for each row of `images`, or None if this job does not ask for the field."""

    @abstractmethod
    def field(self, image: Field, encodings: Sequence[str]) -> Field:
        """How it is stored beside this image, in an output that takes these encodings."""

    @abstractmethod
    def render(self, field: Field, files: Sequence[bytes], geometries: Sequence[Geometry]) -> Array:
        """One row's (H, W, C) values, given what each step did to its image. Raises BadImage."""


FIELD_KINDS: list[FieldKind] = []
