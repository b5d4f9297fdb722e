"""Progress and notices, on stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pipeprep.system.streams import ForgivingStream

Advance = Callable[[int], object]


class Progress:
    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet

    def notice(self, message: str) -> None:
        if not self._quiet:
            ForgivingStream(sys.stderr).write(f"{message}\n")

    @contextmanager
    def bar(self, activity: str, total: int | None = None) -> Iterator[Advance]:
        """Yields a function to call with each number of images done."""
        stderr = ForgivingStream(sys.stderr)
        watched = stderr.isatty() or "ipykernel" in sys.modules
        if self._quiet or not watched or total == 0:
            yield lambda count: None
            return
        from tqdm import tqdm

        with tqdm(
            desc=activity,
            total=total,
            unit=" images",
            leave=False,
            smoothing=0.1,
            file=stderr,
            dynamic_ncols=True,
        ) as bar:
            yield bar.update
