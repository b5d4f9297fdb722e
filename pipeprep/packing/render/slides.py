"""Tasks for a slide. Each reads one window of it, and makes the rows that lie there."""

import threading
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from pipeprep.imaging.parts.slide import Slide, Window
from pipeprep.imaging.source import CHANGED
from pipeprep.model.errors import BadImage
from pipeprep.model.geometry import FULL, geometry_for
from pipeprep.model.regions import Region, all_of, bounds_of
from pipeprep.packing.inputs.large_files import SampleFiles
from pipeprep.packing.render.row_maker import RowMaker
from pipeprep.packing.render.worker import (
    FieldArea,
    Task,
    TaskRow,
    Work,
    add_rows,
    decode_field,
    files_of,
)

_WINDOW_PIXELS = 4_000_000


def slide_tasks(whole: Task, hashes: list[int]) -> Iterator[Task]:
    """The rows that are wanted of a file, in runs of neighbours."""

    def window_of(row: TaskRow) -> tuple[int, int]:
        left, top, _, bottom = _region(row)
        return top, left * (bottom - top) // _WINDOW_PIXELS

    slide = _LazySlide(hashes)
    for _, rows in groupby((row for row in whole.rows if row.outputs), window_of):
        yield whole._replace(size=0, rows=list(rows), slide=slide)


def _region(row: TaskRow) -> Region:
    assert row.cutout
    return row.cutout.region


class _LazySlide:
    """It is opened once for all its tasks in a process. If that fails, they all get the fault."""

    def __init__(self, hashes: list[int]) -> None:
        self.hashes, self._lock = hashes, threading.Lock()
        self._opened: tuple[list[Slide], list[list[Slide] | FieldArea]] | str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _LazySlide, (self.hashes,)

    def render(self, work: Work, task: Task, makers: Sequence[RowMaker]) -> None:
        with self._lock:
            try:
                opened = self._opened = self._opened or _opened(work, task)
            except BadImage as error:
                opened = self._opened = str(error)
        if isinstance(opened, str):
            raise BadImage(opened)
        slides, others = opened
        left, top, right, bottom = bounds_of(map(_region, task.rows))
        area = left - left % FULL, top - top % FULL, right, bottom
        fields = [
            other if isinstance(other, FieldArea) else [one.window(area) for one in other]
            for other in others
        ]
        add_rows(work, task, makers, [Window(one, area) for one in slides], fields, self.hashes)


def _opened(work: Work, task: Task) -> tuple[list[Slide], list[list[Slide] | FieldArea]]:
    """The image, and each other field: as a slide if it is one too, and otherwise decoded."""
    images, *others = files_of(work, task, SampleFiles)
    if not (slides := images.slides(work.first_step)):
        raise BadImage(CHANGED)
    size = slides[0].size
    found: list[list[Slide] | FieldArea] = []
    for number, files in enumerate(others, 1):
        field_slides = files.slides(work.first_step)
        # A window would hide that its values were compressed with loss.
        if field_slides and field_slides[0].size == size and field_slides[0].is_lossless:
            found.append(field_slides)
        else:
            whole = geometry_for(size, 1, None, "")
            decoded = decode_field(work, task, number, files.whole(), whole)
            found.append(FieldArea(decoded, all_of(size)))
    return slides, found
