"""The command line: parse, call one job, print its report."""

import errno
import gc
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from pipeprep.system.streams import forgiving_streams, occupy_standard_descriptors

# A reader that has left, as `head` does. Windows says EINVAL.
_NO_READER = (errno.EPIPE, errno.EINVAL, errno.EBADF)


def main() -> None:
    # Nothing here multiplies large matrices, and starting OpenBLAS's threads is a visible delay.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Pillow warns of broken metadata and large images, both of which pipeprep handles itself.
    warnings.filterwarnings("ignore", module="PIL")
    # A job makes millions of small objects and next to no cycles; looking for them is a tenth of
    # start-up.
    gc.set_threshold(100_000)
    try:
        with _standard_streams():
            from pipeprep.cli.app import build_app

            build_app(sys.argv[1:2])(prog_name="pipeprep")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()  # Nor is there any point in a last collection.


@contextmanager
def _standard_streams() -> Iterator[None]:
    """Let the job finish whatever happens to its output. Only a report that is lost is an error."""
    occupy_standard_descriptors()
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")  # For text that the locale cannot spell.
    with forgiving_streams() as (stdout, stderr):
        try:
            yield
        finally:
            failure = stdout.failure
            lost = isinstance(failure, OSError) and failure.errno not in _NO_READER
            if lost:
                stderr.write(f"error: cannot write the report to stdout: {failure}\n")
            for forgiving in (stdout, stderr):
                if forgiving.failure:  # Python would try the unwritten text again as it exits.
                    os.dup2(os.open(os.devnull, os.O_WRONLY), forgiving.fileno())
            if lost:
                sys.exit(1)
