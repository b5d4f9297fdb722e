"""`Augment`, for the `augment=` of any reader."""

from pipeprep.reader.changes.augment import Augment

__all__ = ["Augment"]
