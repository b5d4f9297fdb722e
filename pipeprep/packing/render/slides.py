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
    Cut,
    FieldArea,
    Task,
    Work,
    add_rows,
    decode_field,
    files_of,
)

_WINDOW_PIXELS = 4_000_000


def slide_tasks(whole: Task, hashes: list[int]) -> Iterator[Task]:
    """The rows that are wanted of a file, in runs of neighbours."""

    def window_of(cut: Cut) -> tuple[int, int]:
        left, top, _, bottom = _region(cut)
        return top, left * (bottom - top) // _WINDOW_PIXELS

    slide = _SharedSlide(hashes)
    for _, cuts in groupby((cut for cut in whole.cuts if cut.outputs), window_of):
        yield Task(whole.files, 0, list(cuts), slide)


def _region(cut: Cut) -> Region:
    assert cut.cutout
    return cut.cutout.region


class _SharedSlide:
    """It is opened once for all its tasks in a process."""

    def __init__(self, hashes: list[int]) -> None:
        self.hashes, self._lock = hashes, threading.Lock()
        self._opened: tuple[list[Slide], list[list[Slide] | FieldArea]] | str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _SharedSlide, (self.hashes,)

    def render(self, work: Work, task: Task, makers: Sequence[RowMaker]) -> None:
        with self._lock:
            try:
                opened = self._opened = self._opened or _opened(work, task)
            except BadImage as error:
                opened = self._opened = str(error)
        if isinstance(opened, str):
            raise BadImage(opened)
        (slides, others), (left, top, right, bottom) = opened, bounds_of(map(_region, task.cuts))
        area = left - left % FULL, top - top % FULL, right, bottom
        fields = [
            [one.window(area) for one in own] if isinstance(own, list) else own for own in others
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
        own = files.slides(work.first_step)
        # A window would hide that its values were compressed with loss.
        if own and own[0].size == size and own[0].is_lossless:
            found.append(own)
        else:
            whole = geometry_for(size, 1, None, "")
            decoded = decode_field(work, task, number, files.whole(), whole)
            found.append(FieldArea(decoded, all_of(size)))
    return slides, found
