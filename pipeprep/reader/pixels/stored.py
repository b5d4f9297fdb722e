"""One field of one store, decoded from its files."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np

from pipeprep.fields import kind_of
from pipeprep.imaging.codecs import decode_jpeg_into, empty_for_jpeg
from pipeprep.model.arrays import Array
from pipeprep.model.errors import MissingExtra, StoreError, UsageError
from pipeprep.model.wording import listed
from pipeprep.reader.pixels.mapped import MappedFiles
from pipeprep.reader.pixels.source import LeastDetail, Origin, PixelSource, RowPixels

# Rows are read this much at a time, so that each is still in the processor's cache when used.
_RUN_BYTES = 2_000_000
# Below this side, a JPEG's scales round to the same sizes, and one cannot be asked for.
_LEAST_SHRUNK_SIDE = 8
_SHRINKS = np.array([1, 2, 4, 8])
# The steps from which a JPEG is decoded at 1/2, 1/4 and 1/8. Those scales only average squares of
# pixels, so they are close to a full decode only if the resize has some shrinking left to do.
_SHRINKING_STEPS = np.array([2.25, 5, 12])
# Random crops take half scale as soon as it covers them, since few leave the resize so little.
_RANDOM_CROP_SHRINKING_STEPS = np.array([2, 5, 12])
# From this step on, the resize smooths a JPEG's colours, and its decoder need not.
_SMOOTHING_STEP = 1.3


class StoredPixels(PixelSource):
    def __init__(self, files: MappedFiles, name: str) -> None:
        if name not in files.fields:
            raise UsageError(f"there is no field {name!r}, only {listed(files.fields)}")
        contents, number = files.stored.contents, files.fields.index(name)
        size = int(contents.index[:, number]["length"].sum())
        super().__init__([files], contents.schema[number], len(contents), size)
        self._files, self.decodes = files, self.field.encoding != "raw"
        self._decode_payload = kind_of(self.field).decode_payload
        sizes = self.sizes(np.arange(1 if self.field.size else self.count))
        self.row_bytes = max(1, int(sizes.prod(axis=1).mean() * self.field.pixel_bytes))

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredPixels, (self._files, self.field.name)

    def other_field(self, name: str) -> PixelSource:
        return StoredPixels(self._files, name)

    def origins(self, rows: Array, unread: bool = False) -> list[Origin]:
        return [(self._files, np.arange(len(rows)), rows)]

    def read_into(self, out: Array | list[Array], rows: Array) -> None:
        cells = self._files.cells(self.field.name, rows)
        if self.decodes:
            for index, payload in enumerate(self._files.payloads(cells)):
                self._decode(out[index], payload, cells[index])
        elif isinstance(out, list):
            self._files.copy_into([one.reshape(-1).view(np.uint8) for one in out], cells)
        else:
            self._files.copy_into(out.reshape(len(cells), -1).view(np.uint8), cells)

    def one_by_one(self, rows: Array, needs: LeastDetail | None = None) -> Iterator[RowPixels]:
        needs = needs if self.field.encoding == "jpeg" else None
        step = max(1, int(_RUN_BYTES / (self.payload_bytes if needs else self.row_bytes)))
        for start in range(0, len(rows), step):
            run = slice(start, start + step)
            if needs:
                yield from self._needed_of_jpegs(rows[run], needs.of(run))
            else:
                yield from map(RowPixels, self.read(rows[run]))

    def _needed_of_jpegs(self, rows: Array, needs: LeastDetail) -> Iterator[RowPixels]:
        cells = self._files.cells(self.field.name, rows)
        files = self._files.payloads(cells)
        decoded = needed_of_jpegs(files, self.sizes(rows), self.field.depth, needs)
        for cell in cells.tolist():
            try:
                yield next(decoded)
            except ValueError as error:
                raise self._undecodable(cell, error) from None

    def _decode(self, out: Array, payload: bytes, cell: int) -> None:
        try:
            self._decode_payload(self.field, out, payload)
        except (MissingExtra, MemoryError):
            raise
        except Exception as error:  # Each decoder has its own exceptions.
            raise self._undecodable(cell, error) from None

    def _undecodable(self, cell: int, error: Exception) -> StoreError:
        return self._files.checksums.damaged(cell, f"cannot be decoded ({error})")


def needed_of_jpegs(
    files: list[bytes], sizes: Array, depth: int, needs: LeastDetail
) -> Iterator[RowPixels]:
    least_steps = _SHRINKING_STEPS if needs.exact else _RANDOM_CROP_SHRINKING_STEPS
    shrinks = _SHRINKS[np.searchsorted(least_steps, needs.steps + 1e-9)]
    shrinks[sizes.max(axis=1) < _LEAST_SHRUNK_SIDE] = 1
    rough = (needs.steps / shrinks >= _SMOOTHING_STEP) & (not needs.exact)
    plans = zip(files, sizes.tolist(), shrinks.tolist(), rough.tolist(), strict=True)
    # The views of a row follow one another, and share a decode where they need the same.
    for (file, (height, width), shrink, is_rough), alike in groupby(plans):
        pixels = empty_for_jpeg((math.ceil(height / shrink), math.ceil(width / shrink), depth))
        decode_jpeg_into(pixels, file, shrink > 1, rough=is_rough)
        for _ in alike:
            yield RowPixels(pixels, shrink)
