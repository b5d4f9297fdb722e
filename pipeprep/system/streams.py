"""Standard streams that are closed, broken or full. None of these may stop or harm a job."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO


def occupy_standard_descriptors() -> None:
    """Put the null device on any of descriptors 0 to 2 that is closed.

    Otherwise a store could be opened as number 2, and a C library's warning be written into it.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


class ForgivingStream:
    """A text stream that drops what it cannot write, and keeps the error in `failure`."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream
        self.failure: OSError | ValueError | None = None

    def write(self, text: str) -> int:
        try:
            if self._stream is not None:
                self._stream.write(text)
                self._stream.flush()
        except (OSError, ValueError) as error:  # ValueError: it has been closed
            self.failure = error
        return len(text)

    def flush(self) -> None:
        """Nothing to do, since `write` flushes."""

    def isatty(self) -> bool:
        try:
            return self._stream is not None and self._stream.isatty()
        except (AttributeError, OSError, ValueError):  # A logger may have only `write`.
            return False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def forgiving_streams() -> Iterator[tuple[ForgivingStream, ForgivingStream]]:
    """Make stdout and stderr forgiving, for code that uses them without asking if they work."""
    stdout, stderr = ForgivingStream(sys.stdout), ForgivingStream(sys.stderr)
    with redirect_stdout(stdout), redirect_stderr(stderr):
        yield stdout, stderr
