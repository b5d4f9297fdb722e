"""The image formats: how each is told, and which decoder reads it.

A file is told by its first bytes; its name only says whether it claims to be an image. A new format
is a `Picture` in a module under `decoders/`, and a line in `FORMATS`. That module is imported when
the first such file is opened, so a format costs nothing until it is met.
"""

import re
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from pipeprep.imaging.extras import require_extra
from pipeprep.imaging.wanted import Wanted
from pipeprep.model import conversions
from pipeprep.model.errors import BadImage

if TYPE_CHECKING:
    from pipeprep.imaging.decoders.picture import Picture

HEAD_BYTES = 256  # enough for any signature
ARRAY_MARK = b"\x93pipeprep array "  # how pixels from an array begin; no file has it


class ImageFormat(NamedTuple):
    name: str
    signature: bytes  # a regular expression for the start of the file
    suffixes: str
    decoder: str | None = None  # module.Class under decoders/; without one it is named and refused
    extra: str | None = None  # of pipeprep, that the decoder needs
    # For a decoder that runs in a child process: the bit in `conversions` that its rows get.
    isolated: int = 0


# An old DICOM file has no preamble. It begins with one of the usual first tags, or else with any
# tag of the first groups, in either byte order, and soon has one of the standard's UIDs.
_DICOM = (
    rb".{128}DICM|\x02\0\0\0UL\x04\0|\x08\0[\0\x05\x08\x16]\0(?:(?:UL|CS|UI).\0|.\0\0\0)"
    rb"|(?:[\0\x02\x08]\0|\0\x08).{6,240}1\.2\.840\.10008\."
)
_DICOM_SUFFIXES = ".dcm .dicom"
_AVIF = rb".{4}ftyp(?:avi[fs]|m[is]f1(?:.{4}){1,6}?avi[fs])"
_HEIC = rb".{4}ftyp(?:hei[cxms]|hev[cx]|mif1|msf1)"
_CAMERA_RAW = ".arw .cr2 .cr3 .dng .nef .orf .pef .raf .rw2"
# The first match wins, so a format that can begin like a TIFF comes before TIFF.
FORMATS = (
    ImageFormat("array", ARRAY_MARK, "", "array.ArrayPicture"),
    ImageFormat("NumPy", b"\x93NUMPY", "", "array.NpyPicture"),
    ImageFormat("JPEG", rb"\xff\xd8\xff", ".jpg .jpeg .jpe .jfif .mpo", "jpeg.Jpeg"),
    ImageFormat("PNG", rb"\x89PNG\r\n\x1a\n", ".png", "png.Png"),
    ImageFormat("DICOM", _DICOM, _DICOM_SUFFIXES, "dicom.reader.Dicom", "dicom", conversions.DICOM),
    ImageFormat(
        "camera raw", rb"II\*\0.{4}CR|FUJIFILMCCD-RAW|IIRO|IIU\0|.{4}ftypcrx ", _CAMERA_RAW
    ),
    ImageFormat("TIFF", rb"II[*+]\0|MM\0[*+]", ".tif .tiff", "tiff.reader.Tiff"),
    ImageFormat("WebP", rb"RIFF.{4}WEBP", ".webp", "webp.WebP"),
    ImageFormat("BMP", rb"BM.{12}[\x0c\x10\x28\x34\x38\x40\x6c\x7c]\0\0\0", ".bmp", "bmp.Bmp"),
    ImageFormat("GIF", rb"GIF8[79]a", ".gif", "gif.Gif"),
    ImageFormat("AVIF", _AVIF, ".avif", "avif.Avif", None, conversions.BY_LIBAVIF),
    ImageFormat("HEIC", _HEIC, ".heic .heif .hif", "heic.Heic", "heif", conversions.BY_LIBHEIF),
    ImageFormat("JPEG 2000", rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51", ".jp2 .j2k"),
    ImageFormat("JPEG XL", rb"\xff\x0a|\0\0\0\x0cJXL ", ".jxl"),
    ImageFormat("Photoshop", rb"8BPS", ".psd"),
    ImageFormat("OpenEXR", rb"v/1\x01", ".exr"),
    ImageFormat("Netpbm", rb"P[1-6]\s+[#\d]", ".pbm .pgm .ppm .pnm", "netpbm.Netpbm"),
)
_MATCHERS = [(re.compile(one.signature, re.DOTALL).match, one) for one in FORMATS]

# Most raw formats are TIFF inside, where the first picture is only a thumbnail.
CAMERA_RAW_SUFFIXES = frozenset(_CAMERA_RAW.split())
# TGA and SVG have no signature that sets them apart from other files.
IMAGE_SUFFIXES = {".tga", ".svg"} | {suffix for one in FORMATS for suffix in one.suffixes.split()}

# Eight bits of grey, RGB or RGBA, and not interlaced.
_PLAIN_PNG = re.compile(rb"\x89PNG.{20}\x08[\x00\x02\x06]\0\0\0", re.DOTALL)
_LEAST_ISOLATED_PNG_BYTES = 100_000

_IMPOSTORS = {
    rb"\Z": "the file is empty",
    rb"\0{16}": "the file starts with zeros (an unfinished download or copy?)",
    rb"(?is).{0,200}<svg": "SVG is not supported; convert it to PNG",
    rb"(?i)(\xef\xbb\xbf)?\s*<": "this is an HTML or XML page, not an image (a failed download?)",
    rb"version https://git-lfs": "this is a Git LFS pointer, not an image; run `git lfs pull`",
}


def open_picture(
    data: bytes,
    *,
    use_profile: bool = True,
    keep_depth: bool = False,
    lenient: bool = False,
    wanted: Wanted = Wanted.VIEW,
) -> "Picture":
    """Read a file's header with its format's decoder. Raises BadImage with the cause."""
    found = _format_of(data)
    if found is None:
        for pattern, cause in _IMPOSTORS.items():
            if re.match(pattern, data):
                raise BadImage(cause)
        readable = ", ".join(one.name for one in FORMATS if one.decoder and one.suffixes)
        raise BadImage(f"the content is none of {readable}")
    if found.decoder is None:
        raise BadImage(
            f"{found.name} is not supported; convert it to JPEG, PNG or TIFF, or use --decode"
        )
    if found.extra:
        require_extra(found.extra, found.name)
    return _imported(found.decoder)(data, found.name, use_profile, keep_depth, lenient, wanted)


def needs_isolation(data: bytes, wanted: Wanted = Wanted.VIEW) -> bool:
    """Whether its decoder may crash, or holds the GIL. Raises MissingExtra if it is absent."""
    found = _format_of(data)
    if found is None:
        return False
    if found.extra:
        require_extra(found.extra, found.name)
    return bool(found.isolated) or (found.name == "TIFF" and wanted is not Wanted.VIEW)


def is_faster_isolated(data: bytes) -> bool:
    """Whether it is a PNG that kornia-rs would decode, and large enough to repay the trip there."""
    return len(data) >= _LEAST_ISOLATED_PNG_BYTES and bool(_PLAIN_PNG.match(data))


def optional_decoders(head: bytes, names: Iterable[str]) -> int:
    """The `conversions` bits of the decoders that files of these names, and this one, will need."""
    suffixes, first = {split_suffix(name)[1] for name in names}, _format_of(head)
    return sum(
        one.isolated for one in FORMATS if one is first or suffixes & set(one.suffixes.split())
    )


def is_named_like_dicom(name: str) -> bool:
    """Scanners often give their files no extension."""
    return split_suffix(name)[1] in ("", *_DICOM_SUFFIXES.split())


def image_kind(head: bytes) -> str | None:
    """The name of the format that begins so, whether or not it can be read."""
    found = _format_of(head)
    # Beside images, a .npy file is more likely their features.
    return found.name if found and found.name != "NumPy" else None


def split_suffix(name: str) -> tuple[str, str]:
    """(stem, lower-case extension). The tail of `scan.1.2.840` is no extension."""
    stem, dot, tail = name.rpartition(".")
    if dot and stem and stem[-1] != "/" and len(tail) <= 5 and tail.isalnum() and tail[0].isalpha():
        return stem, "." + tail.lower()
    return name, ""


def _format_of(head: bytes) -> ImageFormat | None:
    for matches, candidate in _MATCHERS:
        if matches(head):
            return candidate
    return None


@cache
def _imported(decoder: str) -> "type[Picture]":
    module, name = decoder.rsplit(".", 1)
    found: type[Picture] = getattr(import_module(f"pipeprep.imaging.decoders.{module}"), name)
    return found
