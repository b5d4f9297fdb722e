"""Masks from the files that --masks and --mask-suffix name."""

import os
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pipeprep.build.fields import Decoded
from pipeprep.build.job import Job
from pipeprep.build.masks.kind import MaskKind, samples_of_rows
from pipeprep.config.option import flag
from pipeprep.files import urls
from pipeprep.files.in_memory import InMemory
from pipeprep.files.listing import MISSING, Listing, Samples, read_image
from pipeprep.files.locations import open_tree
from pipeprep.files.scan import list_images
from pipeprep.files.tree import File, Tree
from pipeprep.imaging.mask_values import is_deep, read_mask
from pipeprep.imaging.orientation import upright
from pipeprep.imaging.registry import HEAD_BYTES, image_kind
from pipeprep.model import limits
from pipeprep.model.arrays import Array, digests, texts, utf8
from pipeprep.model.errors import BadImage, DataError, Fault, UsageError
from pipeprep.model.geometry import Geometry, Size
from pipeprep.model.labels import Labels
from pipeprep.model.masks import MaskRules, mask_field
from pipeprep.model.schema import Field
from pipeprep.model.wording import counted, dimensions, listed, printable
from pipeprep.store.contents import Contents
from pipeprep.system.executor import NETWORK_THREADS, Threads, map_in_order
from pipeprep.tables.catalog import LEFT_OUT_FILE, LEFT_OUT_ID, Catalog
from pipeprep.tables.mask_files import MaskFolder, spare_masks, unmatched

# A mask's conversions: its size showed that it was drawn upright, or its size could not show it;
# some of its values reached the threshold, or it had values and none did.
_FOUND_UPRIGHT, _TAKEN_AS_STORED, _REACHED, _FELL_SHORT = 1, 2, 4, 8


class MaskFiles(MaskKind):
    def __init__(self, folder: MaskFolder, rules: MaskRules, no_exif: bool) -> None:
        self.folder, self.rules, self._no_exif = folder, rules, no_exif

    def images_among(self, listing: Listing) -> Listing:
        return self.folder.images_among(listing)

    def find_sources(
        self, job: Job, listing: Listing, samples: Samples, images: Catalog
    ) -> tuple[Catalog, Catalog]:
        masks = self.folder.masks(listing, partial(_list_folder, job))
        if not masks.names:
            ending = f" whose names end in {self.folder.suffix!r}" if self.folder.suffix else ""
            raise DataError(f"there are no masks in {masks.tree.label}{ending}")
        own_samples = samples_of_rows(samples, images)
        ids = dict(zip(own_samples.tolist(), texts(images.labels.ids), strict=True))
        paired = self.folder.pair(masks, samples, ids)
        found = paired[own_samples]
        lacking = np.flatnonzero(found == MISSING)
        spare = spare_masks(masks, paired, listing)
        is_mismatch = bool(spare or (len(lacking) and not job.settings.skip_bad))
        if len(lacking) == len(images) or (is_mismatch and not job.table.subset):
            names = list(map(images.name_of, lacking.tolist()))
            raise unmatched(masks, names, spare, len(images) - len(lacking))
        if job.table.subset and (spare or len(lacking)):
            names = [samples.names[sample] for sample in own_samples[lacking]]
            images, found = _without(images, lacking, names, spare), found[found != MISSING]
        own = Catalog(_read_ahead(masks), found[:, None], images.labels)
        _refuse_images_as_masks(images, own)
        self.deep = self._needs_16_bits(own)
        return replace(images, notes=(*images.notes, *_unlike(self.rules, job.like))), own

    def _needs_16_bits(self, own: Catalog) -> bool:
        """Every header is read: an empty mask may be saved with fewer bits than the others."""
        if self.rules.mask_threshold or self.rules.mask_colors:
            return len(self.rules.mask_colors or ()) > 256
        tree = own.listing.tree
        files = [file for (file,) in own.files_of_rows(np.arange(len(own))) if file]
        if not tree.remote:
            return any(_has_16_bits(tree, file) for file in files)
        pool, look = Threads(NETWORK_THREADS), partial(_has_16_bits, tree)
        with closing(map_in_order(look, files, pool, 4 * NETWORK_THREADS)) as answers:
            return any(answers)

    def how_found(self, job: Job) -> dict[str, Any]:
        # Relative to the source, so that both may move together.
        location = self.folder.way_from_source or urls.redacted(self.folder.location)
        return {"masks": location, "mask_suffix": self.folder.suffix}

    def decode(self, field: Field, files: Sequence[bytes], geometry: Geometry) -> Decoded:
        threshold = self.rules.mask_threshold
        values, own_tag = read_mask(files[0], bool(threshold), self.rules.mask_colors)
        orientation, frame, conversions = geometry.orientation, self.rules.mask_frame, 0
        if own_tag != 1 and not self._no_exif:
            orientation = own_tag
        elif frame == "upright":
            orientation = 1
        elif orientation != 1 and not frame:
            if values.shape[:2] == geometry.source_size:
                fits_turned = upright(values, orientation).shape == values.shape
                conversions = _TAKEN_AS_STORED if fits_turned else _FOUND_UPRIGHT
            orientation = 1 if conversions == _FOUND_UPRIGHT else orientation
        if threshold:
            if peak := int(values.max()):
                conversions |= _REACHED if peak >= threshold else _FELL_SHORT
            values = (values >= threshold).view(np.uint8)
        return Decoded(of_size(upright(values, orientation), geometry.source_size), conversions)

    def check(self, entries: Array, labels: Labels) -> None:
        def ids_with(bit: int) -> list[str]:
            return texts(labels.ids[entries["conversions"] & bit != 0])

        if (emptied := ids_with(_FELL_SHORT)) and not ids_with(_REACHED):
            raise DataError(
                f"--mask-threshold {self.rules.mask_threshold} would leave every mask empty",
                [Fault(name, "has a mask with only lower values") for name in emptied],
                "Lower it. For masks of 0 and 1, leave it out.",
            )
        drawn_upright, unclear = ids_with(_FOUND_UPRIGHT), ids_with(_TAKEN_AS_STORED)
        if drawn_upright and unclear:
            raise DataError(
                f"some masks were drawn on the upright image ({listed(drawn_upright, 3)}), and "
                f"the size of {counted(len(unclear), 'other')} cannot show whether they were",
                [Fault(name, "has an image that is turned by its EXIF tag") for name in unclear],
                "If all were drawn on the images as a viewer shows them, add --mask-frame upright.",
            )


def _list_folder(job: Job, location: str) -> Listing:
    tree = open_tree(location, job.settings.text_encoding)
    with job.progress.bar("scanning") as advance:
        return list_images(tree, advance, job.outputs_within(tree))


def _refuse_images_as_masks(images: Catalog, masks: Catalog) -> None:
    with suppress(OSError):  # They need not be local files.
        if os.path.samefile(images.name_of(0), masks.name_of(0)):
            raise UsageError(
                f"{printable(images.name_of(0))} would be its own mask",
                advice="Say how the masks' names end, as in --mask-suffix _mask.",
            )


def _unlike(rules: MaskRules, like: Contents | None) -> list[str]:
    """--like repeats only what is done to images."""
    field = mask_field(like.schema) if like else None
    return [
        f"The masks of the --like store were made with another {flag(name)} than these."
        for name in ("mask_threshold", "mask_colors", "mask_pad")
        if field and getattr(MaskRules.of(field), name) != getattr(rules, name)
    ]


def _read_ahead(masks: Listing) -> Listing:
    """Masks are wanted in the order of their images, and a compressed tar cannot go back."""
    if not masks.tree.sequential:
        return masks
    contents: list[bytes | OSError] = [b""] * len(masks.names)
    for index in sorted(range(len(contents)), key=lambda index: masks.places[index][0]):
        file = File(masks.names[index], masks.sizes[index], masks.places[index])
        try:
            if file.size <= limits.IMAGE_FILE_BYTES:
                contents[index] = masks.tree.read(file)
        except OSError as error:
            contents[index] = error
    return replace(masks, tree=InMemory(masks.tree.label), places=contents)


def _has_16_bits(tree: Tree, file: File) -> bool:
    try:
        head = tree.read(file, HEAD_BYTES)
        return is_deep(head if image_kind(head) in ("PNG", "GIF") else read_image(tree, file))
    except (OSError, BadImage):
        return False  # It is reported when its row is made.


def of_size(values: Array, size: Size) -> Array:
    if values.shape[:2] != size:
        raise BadImage(
            f"it is {dimensions(values.shape[:2])} and its image is {dimensions(size)}; use the "
            "images that it was drawn on, and let pipeprep resize both"
        )
    return values


def _without(images: Catalog, rows: Array, names: list[str], spare: list[str]) -> Catalog:
    """Less the rows that have no mask, recorded so that `verify` does not call them additions."""
    left_out = [
        images.left_out,
        digests(images.labels.ids[rows].tolist(), LEFT_OUT_ID),
        digests(map(utf8, names + spare), LEFT_OUT_FILE),
    ]
    note = (
        f"--subset left out {counted(len(rows), 'image')} without a mask and "
        f"{counted(len(spare), 'mask')} without an image."
    )
    kept = images.take(np.setdiff1d(np.arange(len(images)), rows))
    return replace(kept, left_out=np.unique(np.concatenate(left_out)), notes=(*kept.notes, note))
