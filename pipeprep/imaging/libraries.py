"""The libraries whose versions decide a row's bytes."""

from functools import cache
from importlib.metadata import version

import PIL
import simplejpeg

from pipeprep.imaging.resample import RESIZER
from pipeprep.version import VERSION


@cache
def library_versions() -> dict[str, str]:
    return {
        "pipeprep": VERSION,
        "pillow": PIL.__version__,
        "simplejpeg": simplejpeg.__version__,
        "resizer": f"{RESIZER} {version(RESIZER)}" if RESIZER == "cykooz.resizer" else RESIZER,
    }
