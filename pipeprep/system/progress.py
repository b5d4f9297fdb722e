"""Progress and notices, on stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pipeprep.config.for_python import with_keywords
from pipeprep.system.streams import ForgivingStream

Advance = Callable[[int], object]


class Progress:
    def __init__(self, quiet: bool) -> None:
        self._quiet, self._in_notebook = quiet, "ipykernel" in sys.modules

    def notice(self, message: str) -> None:
        if not self._quiet:
            shown = with_keywords(message, []) if self._in_notebook else message
            ForgivingStream(sys.stderr).write(f"{shown}\n")

    @contextmanager
    def bar(self, activity: str, total: int | None = None) -> Iterator[Advance]:
        """Yields a function to call with each number of images done."""
        stderr = ForgivingStream(sys.stderr)
        watched = stderr.isatty() or self._in_notebook
        if self._quiet or not watched or total == 0:
            yield lambda count: None
            return
        from tqdm import tqdm

        with tqdm(
            desc=activity,
            total=total,
            unit=" images",
            leave=False,
            delay=0.5 if self._in_notebook else 0,  # A cleared bar leaves a blank block there.
            smoothing=0.1,
            file=stderr,
            dynamic_ncols=True,
        ) as bar:
            yield bar.update
