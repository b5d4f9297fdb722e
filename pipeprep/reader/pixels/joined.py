"""The pixels of several stores as one source, in which their rows are numbered end to end."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import Fault, UsageError
from pipeprep.model.schema import Field
from pipeprep.model.wording import dimensions, plural
from pipeprep.reader.pixels.planes import ChannelOptions, are_at_odds
from pipeprep.reader.pixels.source import LeastDetail, Origin, PixelSource, RowPixels


def join_pixels(views: Sequence[tuple[PixelSource, Array]]) -> tuple[PixelSource, Array]:
    """One source for all these rows, and their numbers in it. No source is in it twice."""
    starts: dict[PixelSource, int] = {}
    rows = []
    for pixels, own_rows in views:
        shares = pixels.shares(own_rows) if isinstance(pixels, JoinedPixels) else None
        numbers = np.empty(len(own_rows), np.int64)
        for source, places, inside in shares or [(pixels, np.arange(len(own_rows)), own_rows)]:
            start = starts.setdefault(source, sum(known.count for known in starts))
            numbers[places] = start + inside
        rows.append(numbers)
    sources = list(starts)
    return sources[0] if len(sources) == 1 else JoinedPixels(sources), np.concatenate(rows)


class JoinedPixels(PixelSource):
    def __init__(self, sources: list[PixelSource]) -> None:
        files = dict.fromkeys(one for source in sources for one in source.files)
        counts = [source.count for source in sources]
        size = sum(source.total_bytes for source in sources)
        super().__init__(files, _common_field(sources), sum(counts), size)
        self._sources, self._starts = sources, np.cumsum([0, *counts])
        self.decodes = any(source.decodes for source in sources)
        self.row_bytes = sum(source.row_bytes * source.count for source in sources) // self.count

    def __reduce__(self) -> tuple[Any, ...]:
        return JoinedPixels, (self._sources,)

    def shares(self, rows: Array) -> list[tuple[PixelSource, Array, Array]]:
        """Each source that has some of these rows, their places in `rows`, and its own numbers."""
        owners = self._starts[1:].searchsorted(rows, side="right")
        shares = []
        for owner in np.bincount(owners).nonzero()[0].tolist():
            (places,) = (owners == owner).nonzero()
            shares.append((self._sources[owner], places, rows[places] - self._starts[owner]))
        return shares

    def other_field(self, name: str) -> PixelSource:
        return JoinedPixels([source.other_field(name) for source in self._sources])

    def origins(self, rows: Array, unread: bool = False) -> list[Origin]:
        return [
            (files, places[among], numbers)
            for source, places, inside in self.shares(rows)
            for files, among, numbers in source.origins(inside, unread)
        ]

    def read_into(self, out: Array | list[Array], rows: Array) -> None:
        for source, places, inside in self.shares(rows):
            source.read_to_places(out, places, inside)

    def one_by_one(self, rows: Array, needs: LeastDetail | None = None) -> Iterator[RowPixels]:
        readers = np.empty(len(rows), object)
        for source, places, inside in self.shares(rows):
            readers[places] = source.one_by_one(inside, needs and needs.of(places))
        return map(next, readers)


def _common_field(sources: list[PixelSource]) -> Field:
    """Rows of one shape may join rows that have their own, but not rows of another one shape."""
    fields = [source.field for source in sources]
    sizes = {field.size for field in fields}
    stored = [source.files[0].stored for source in sources]
    options = [ChannelOptions.of(one) for one in stored]
    if (
        len({(field.dtype, field.depth) for field in fields}) > 1
        or (len(sizes) > 1 and None not in sizes)
        or are_at_odds(options)
    ):
        faults = []
        for one, field, channels in zip(stored, fields, options, strict=True):
            named = f" ({channels})" if any(channels) else ""
            faults.append(Fault(one.path.name, f"{dimensions(field.shape)} {field.dtype}{named}"))
        raise UsageError(
            f"these stores cannot be joined: their {plural(fields[0].name)} differ in size, "
            "channels, window or dtype",
            faults,
            "Pack the others with --like the first, or with the same options.",
        )
    return replace(fields[0], size=None if None in sizes else fields[0].size)
