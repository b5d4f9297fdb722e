"""Whether a field was drawn on an image's pixels as they are stored, or as EXIF turns them."""

from typing import TYPE_CHECKING

from pipeprep.imaging.registry import CAMERA_RAW_SUFFIXES, open_picture
from pipeprep.imaging.wanted import Wanted
from pipeprep.model.errors import BadImage, DataError, MissingExtra
from pipeprep.model.geometry import Geometry, Size, swaps_axes
from pipeprep.model.wording import counted, dimensions, listed

if TYPE_CHECKING:
    from pipeprep.fields.source import TriedRows

# Bits of the field's `conversions`, for an image that its EXIF tag turns.
DRAWN_UPRIGHT, FRAME_UNCLEAR, DRAWN_AS_STORED = 1, 2, 16


def drawn_frame(size: Size | None, geometry: Geometry, frame: str | None) -> tuple[int, int]:
    """The turn that is still due to what was drawn at this size, and the bit that says why."""
    if frame or geometry.orientation == 1:
        return 1 if frame == "upright" else geometry.orientation, 0
    if size is None or size[0] == size[1] or not swaps_axes(geometry.orientation):
        return geometry.orientation, FRAME_UNCLEAR
    if size == geometry.source_size:
        return 1, DRAWN_UPRIGHT
    return geometry.orientation, DRAWN_AS_STORED


def stated_size(height: float, width: float) -> Size | None:
    """Annotations that do not state their image's size have 0."""
    return (round(height), round(width)) if height > 0 and width > 0 else None


def drawn_size(stated: Size | None, geometry: Geometry, turn: int) -> Size:
    """That of the image before the turn. Raises BadImage if an annotation states another."""
    size = geometry.source_size[::-1] if swaps_axes(turn) else geometry.source_size
    if stated and stated != size:
        raise BadImage(
            f"the annotation is for an image {in_words(stated)}, and this one is {in_words(size)}; "
            "give the images that it was drawn on, or correct the size"
        )
    return size


def in_words(size: Size) -> str:
    return f"{size[1]} wide and {size[0]} high"


def check_frames(rows: "TriedRows", plural: str) -> None:
    """Sizes that all show the stored pixels settle it for the other rows."""
    unclear, drawn_upright, drawn_as_stored = (
        rows.conversions & bit != 0 for bit in (FRAME_UNCLEAR, DRAWN_UPRIGHT, DRAWN_AS_STORED)
    )
    if not drawn_upright.any():
        unclear &= rows.is_new & ~drawn_as_stored.any()
    if not unclear.any():
        return
    others = listed(fault.name for fault in rows.faults(drawn_upright & ~unclear, "")[:3])
    raise DataError(
        f"for {counted(int(unclear.sum()), 'image')}, the {plural} cannot show whether it was "
        "upright when they were drawn" + (f", as it was for {others}" if others else ""),
        rows.faults(unclear, "has an image that is turned by its EXIF tag"),
        "If all were drawn on the images as a viewer shows them, add --mask-frame upright; if on "
        "the pixels as stored, --mask-frame stored. Check with `pipeprep info --preview`.",
    )


def check_size_kept(name: str, image_file: bytes, size: Size, frame: str | None) -> None:
    """By --decode. Only a file that pipeprep reads itself has a size to compare."""
    if name.lower().endswith(tuple(CAMERA_RAW_SUFFIXES)):  # Its first page is a thumbnail.
        return
    try:
        picture = open_picture(image_file, use_profile=False, keep_depth=True, wanted=Wanted.BANDS)
    except (BadImage, MissingExtra):
        return
    is_turned = swaps_axes(picture.orientation) and frame == "upright"
    own = (picture.width, picture.height) if is_turned else (picture.height, picture.width)
    if own != size:
        raise BadImage(
            f"it counts the pixels of a file of {dimensions(own)}, and --decode gives "
            f"{dimensions(size)}; keep the size there, and change the image in --transform"
        )
