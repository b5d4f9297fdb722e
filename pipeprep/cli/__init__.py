"""The command line: parse, call one job, print its report."""

import gc
import os
import sys
import warnings


def main() -> None:
    # Nothing here multiplies large matrices, and starting OpenBLAS's threads is a visible delay.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Pillow warns of broken metadata and large images, both of which pipeprep handles itself.
    warnings.filterwarnings("ignore", module="PIL")
    # A job makes millions of small objects and next to no cycles; looking for them is a tenth of
    # start-up.
    gc.set_threshold(100_000)
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    try:
        from pipeprep.cli.app import build_app

        build_app(sys.argv[1:2])(prog_name="pipeprep")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()  # Nor is there any point in a last collection.
