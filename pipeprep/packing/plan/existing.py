"""What is at an output's path before a build."""

import os
from contextlib import suppress
from dataclasses import dataclass

from pipeprep.model.errors import StoreError
from pipeprep.model.sealed import NewerFormat
from pipeprep.packing.job import Output
from pipeprep.store.contents import Contents
from pipeprep.store.formats.contract import Stored
from pipeprep.system.cache import HashCache, stamp


@dataclass(frozen=True)
class Existing:
    output: Output
    present: bool  # whether pipeprep has written anything there
    stored: Stored | None  # None too if its manifest cannot be read
    stamp: int | None  # of its files' sizes and times
    cache: HashCache

    @property
    def contents(self) -> Contents | None:
        return self.stored.contents if self.stored else None

    @property
    def is_trusted(self) -> bool:
        """Whether its files are untouched since a build last found or left them whole."""
        return self.stamp is not None and self.stamp == self.cache.stamp

    def has_intact(self, *arrays: str) -> bool:
        return self.stored is not None and not set(arrays) & set(self.stored.damaged_arrays)

    def has_changed(self) -> bool:
        output = self.output
        present = output.format.holds_output(output.path, output.label)
        return present != self.present or (
            present and stamp_of(output, self.contents) != self.stamp
        )

    def touch(self) -> int | None:
        """Give an output that is whole the present time, so that make sees it as up to date.

        Returns the stamp to trust from now on. A read-only output stays as it is.
        """
        output = self.output
        if not output.path.is_file():  # A folder's own time is no part of the stamp.
            with suppress(OSError):
                os.utime(output.path)
            return self.stamp
        now = stamp_of(output, self.contents)
        if now != self.stamp:  # Another rank has touched it, or something has written to it.
            return HashCache(output.path).stamp
        with suppress(OSError):
            os.utime(output.path)
        return stamp_of(output, self.contents)


def open_existing(output: Output, overwrite: bool) -> Existing:
    cache = HashCache(output.path)
    if not output.format.holds_output(output.path, output.label):
        return Existing(output, False, None, None, cache)
    try:
        stored = output.format.read(output.path)
    except StoreError as error:
        # A folder's record is all that tells pipeprep's files from the user's.
        if output.format.in_place or (isinstance(error, NewerFormat) and not overwrite):
            raise
        return Existing(output, True, None, stamp_of(output, None), cache)
    return Existing(output, True, stored, stamp_of(output, stored.contents), cache)


def stamp_of(output: Output, contents: Contents | None) -> int | None:
    try:
        return stamp(output.format.files(output.path, contents))
    except OSError:
        return None
