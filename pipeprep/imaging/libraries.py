"""The libraries whose versions decide a row's bytes."""

from functools import cache
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec

import numpy
import PIL
import simplejpeg
from PIL import features

from pipeprep.imaging.resample import RESIZER
from pipeprep.model import conversions
from pipeprep.version import VERSION

# Pillow-SIMD and distributions' builds link the system's, so Pillow's version does not fix these.
_INSIDE_PILLOW = ("jpg", "libjpeg_turbo", "zlib", "libtiff", "webp", "littlecms2")
_ABSENT = "none"
# By the bit that their rows have in `conversions`. libheif is inside pillow-heif's wheels.
_OPTIONAL = {
    conversions.DICOM: "pydicom",
    conversions.BY_LIBHEIF: "pillow-heif",
    conversions.BY_TIFFFILE: "tifffile",
}


def versions_for(done: int) -> dict[str, str]:
    """`library_versions`, and those of the optional decoders that these conversions show."""
    optional = {name: _installed(name) for bit, name in _OPTIONAL.items() if done & bit}
    if done & conversions.BY_LIBAVIF:
        avif = features.version("avif") if find_spec("PIL._avif") else None
        optional["pillow's avif"] = avif or _ABSENT
    return library_versions() | optional


def _installed(distribution: str) -> str:
    try:
        return version(distribution)
    except PackageNotFoundError:
        return _ABSENT


@cache
def library_versions() -> dict[str, str]:
    """Every installation gives the same names, so that any two can be compared."""
    return {
        "pipeprep": VERSION,
        "pillow": PIL.__version__,
        "simplejpeg": simplejpeg.__version__,
        "resizer": f"{RESIZER} {version(RESIZER)}" if RESIZER == "cykooz.resizer" else RESIZER,
        "numpy": numpy.__version__,
        "isal": version("isal") if find_spec("isal") else _ABSENT,
        "imagecodecs": version("imagecodecs") if find_spec("imagecodecs") else _ABSENT,
        **{f"pillow's {name}": features.version(name) or _ABSENT for name in _INSIDE_PILLOW},
    }
