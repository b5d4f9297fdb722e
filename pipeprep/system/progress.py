"""Progress and notices, on stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], object]


class Progress:
    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet

    def notice(self, message: str) -> None:
        if not self._quiet:
            print(message, file=sys.stderr, flush=True)

    @contextmanager
    def bar(self, activity: str, total: int | None = None) -> Iterator[Advance]:
        """Yields a function to call with each number of images done."""
        watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        if self._quiet or not watched or total == 0:
            yield lambda count: None
            return
        from tqdm import tqdm

        with tqdm(desc=activity, total=total, unit=" images", leave=False, smoothing=0.1) as bar:
            yield bar.update
