"""The colour space of a HEIC or AVIF that names it by numbers (ITU-T H.273), with no profile."""

import struct
from functools import cache

from pipeprep.imaging.decoders.picture import Picture
from pipeprep.model import conversions
from pipeprep.model.errors import BadImage

# Red, green and blue in XYZ, adapted to D50 as a profile has them.
_COLORANTS = {
    9: ((0.67348, 0.27904, -0.00193), (0.16566, 0.67534, 0.02998), (0.12505, 0.04561, 0.79684)),
    12: ((0.51512, 0.24120, -0.00105), (0.29198, 0.69225, 0.04189), (0.15710, 0.06657, 0.78407)),
}  # BT.2020 and Display P3
# BT.709, unspecified and BT.601. Browsers show all of these as sRGB, and video's curves too.
_SRGB_PRIMARIES = (0, 1, 2, 5, 6, 7)
_SRGB_CURVES = (0, 1, 2, 4, 6, 7, 13, 14, 15)


def adopt_nclx(picture: Picture, primaries: int, transfer: int) -> None:
    if not picture.use_profile:
        return
    if transfer not in _SRGB_CURVES:
        raise BadImage(
            f"HDR or linear {picture.kind} is not supported, as viewers differ on its tones; "
            "export it as SDR, or take its values as they are with --no-icc"
        )
    if primaries in _COLORANTS:
        picture.adopt_profile(_profile(primaries), "RGB")
    elif primaries not in _SRGB_PRIMARIES:
        picture.conversions |= conversions.PROFILE_IGNORED


@cache
def _profile(primaries: int) -> bytes:
    """sRGB's, with other colorants."""
    from PIL import ImageCms

    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    for tag, xyz in zip((b"rXYZ", b"gXYZ", b"bXYZ"), _COLORANTS[primaries], strict=True):
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(value * 65536) for value in xyz))
    return bytes(profile)
