"""Tell images by their first bytes, and know which file names claim to be one."""

import re

HEAD_BYTES = 256
READABLE = ("JPEG", "PNG", "TIFF", "WebP", "BMP", "GIF")

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "DICOM": rb".{128}DICM",
    "camera raw": rb"II\*\0.{4}CR|FUJIFILMCCD-RAW|IIRO|IIU\0|.{4}ftypcrx ",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "WebP": rb"RIFF.{4}WEBP",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "GIF": rb"GIF8[79]a",
    "AVIF": rb".{4}ftypavi[fs]",
    "HEIC": rb".{4}ftyp(?:hei[cxms]|hev[cx]|mif1|msf1)",
    "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "Photoshop": rb"8BPS",
    "OpenEXR": rb"v/1\x01",
    "Netpbm": rb"P[1-6]\s+[#\d]",
}
_PATTERNS = {kind: re.compile(signature, re.DOTALL) for kind, signature in _SIGNATURES.items()}

# Most raw formats are TIFF inside, where the first picture is only a thumbnail.
CAMERA_RAW_SUFFIXES = frozenset(".arw .cr2 .cr3 .dng .nef .orf .pef .raf .rw2".split())
IMAGE_SUFFIXES = CAMERA_RAW_SUFFIXES | frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .tif .tiff .webp .bmp .gif .heic .heif .avif .dcm .dicom "
    ".jp2 .j2k .jxl .psd .exr .pbm .pgm .ppm .pnm .tga .svg".split()
)


def image_kind(head: bytes) -> str | None:
    for kind, pattern in _PATTERNS.items():
        if pattern.match(head):
            return kind
    return None


def split_suffix(name: str) -> tuple[str, str]:
    """(stem, lower-case extension). The tail of `scan.1.2.840` is no extension."""
    stem, dot, tail = name.rpartition(".")
    if dot and stem and stem[-1] != "/" and len(tail) <= 5 and tail.isalnum() and tail[0].isalpha():
        return stem, "." + tail.lower()
    return name, ""
