"""The extras that decoders need, each asked for in one message."""

from importlib.util import find_spec

from pipeprep.model.errors import MissingExtra
from pipeprep.model.installing import install_command

_EXTRAS = {
    "dicom": ("pydicom", "imagecodecs"),
    "heif": ("pillow_heif",),
    "tiff": ("tifffile", "imagecodecs"),
}


def require_extra(extra: str, purpose: str) -> None:
    """Imports nothing, as it may be a child process that uses the libraries."""
    if missing := [module for module in _EXTRAS[extra] if not find_spec(module)]:
        raise MissingExtra(
            f"{purpose} needs pipeprep's `{extra}` extra: {install_command(*missing)}"
        )
