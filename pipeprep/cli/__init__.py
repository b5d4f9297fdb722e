"""The command line: parse, call one job, print its report."""

import os
import sys
import warnings


def main() -> None:
    # Nothing here multiplies large matrices, and starting OpenBLAS's threads is a visible delay.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Pillow warns of broken metadata and large images, both of which pipeprep handles itself.
    warnings.filterwarnings("ignore", module="PIL")
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    try:
        from pipeprep.cli.app import build_app

        build_app(sys.argv[1:2])(prog_name="pipeprep")
    except KeyboardInterrupt:
        sys.exit(130)
