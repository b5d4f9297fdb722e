"""Masks from --masks, and those that `resize` left beside its images."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pipeprep.build.fields import Decoded
from pipeprep.build.job import Job
from pipeprep.build.masks.kind import Masks, samples_of_rows
from pipeprep.files import urls
from pipeprep.files.in_memory import InMemory
from pipeprep.files.listing import MISSING, Listing, Samples, list_images, read_image
from pipeprep.files.locations import open_tree
from pipeprep.files.tree import File, Tree
from pipeprep.imaging.codecs import decode_into
from pipeprep.imaging.mask_values import is_deep, read_mask
from pipeprep.imaging.orientation import upright
from pipeprep.imaging.registry import HEAD_BYTES, image_kind, open_picture
from pipeprep.model import limits
from pipeprep.model.arrays import Array, digests, texts, utf8
from pipeprep.model.errors import BadImage, DataError, Fault
from pipeprep.model.geometry import Geometry, Size
from pipeprep.model.labels import Labels
from pipeprep.model.masks import MASK, MaskRules
from pipeprep.model.schema import Field
from pipeprep.model.wording import counted, dimensions, listed
from pipeprep.tables.catalog import LEFT_OUT_FILE, LEFT_OUT_ID, Catalog
from pipeprep.tables.mask_files import MaskFolder, unmatched
from pipeprep.tables.run_rows import run_files

# A mask's conversions: its size showed that it was drawn upright, or its size could not show it.
_FOUND_UPRIGHT, _TAKEN_AS_STORED = 1, 2
_REMOTE_THREADS = 32


class MaskFiles(Masks):
    def __init__(self, folder: MaskFolder, rules: MaskRules, no_exif: bool) -> None:
        self.folder, self.rules, self._no_exif = folder, rules, no_exif

    def images_among(self, listing: Listing) -> Listing:
        return self.folder.images_among(listing)

    def find_sources(
        self, job: Job, listing: Listing, samples: Samples, images: Catalog
    ) -> tuple[Catalog, Catalog]:
        if not self.folder.is_source:
            tree = open_tree(self.folder.location, job.settings.text_encoding)
            inside = tuple(f"{name}/" for one in job.outputs if (name := one.name_within(tree)))
            with job.progress.bar("scanning") as advance:
                listing = list_images(tree, advance, inside)
        masks = self.folder.masks_among(listing)
        if not masks.names:
            ending = f" whose names end in {self.folder.suffix!r}" if self.folder.suffix else ""
            raise DataError(f"there are no masks in {masks.tree.label}{ending}")
        own_samples = samples_of_rows(samples, images)
        ids = dict(zip(own_samples.tolist(), texts(images.labels.ids), strict=True))
        paired = self.folder.pair(masks, samples, ids)
        found = paired[own_samples]
        lacking = np.flatnonzero(found == MISSING)
        spare = [masks.names[k] for k in np.setdiff1d(np.arange(len(masks.names)), paired)]
        is_mismatch = bool(spare or (len(lacking) and not job.settings.skip_bad))
        if len(lacking) == len(images) or (is_mismatch and not job.table.subset):
            names = list(map(images.name_of, lacking.tolist()))
            raise unmatched(masks, names, spare, len(images) - len(lacking))
        if job.table.subset and (spare or len(lacking)):
            names = [samples.names[sample] for sample in own_samples[lacking]]
            images, found = _without(images, lacking, names, spare), found[found != MISSING]
        own = Catalog(_read_ahead(masks), found[:, None], images.labels)
        self.deep = self._needs_16_bits(own)
        return images, own

    def _needs_16_bits(self, own: Catalog) -> bool:
        """Every header is read: an empty mask may be saved with fewer bits than the others."""
        if self.rules.mask_threshold or self.rules.mask_colors:
            return len(self.rules.mask_colors or ()) > 256
        tree = own.listing.tree
        files = [file for (file,) in own.files_of_rows(np.arange(len(own))) if file]
        if not tree.remote:
            return any(_has_16_bits(tree, file) for file in files)
        pool = ThreadPoolExecutor(_REMOTE_THREADS)
        try:
            return any(pool.map(partial(_has_16_bits, tree), files))
        finally:
            pool.shutdown(cancel_futures=True)

    def how_found(self, job: Job) -> dict[str, Any]:
        # Relative to the source, so that both may move together.
        location = self.folder.way_from_source or urls.redacted(self.folder.location)
        return {"masks": location, "mask_suffix": self.folder.suffix}

    def decode(self, field: Field, files: Sequence[bytes], geometry: Geometry) -> Decoded:
        values, own_tag = read_mask(files[0], self.rules.mask_threshold, self.rules.mask_colors)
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
        return Decoded(_of_size(upright(values, orientation), geometry.source_size), conversions)

    def check(self, entries: Array, labels: Labels) -> None:
        drawn_upright = texts(labels.ids[entries["conversions"] == _FOUND_UPRIGHT])
        unclear = texts(labels.ids[entries["conversions"] == _TAKEN_AS_STORED])
        if drawn_upright and unclear:
            raise DataError(
                f"some masks were drawn on the upright image ({listed(drawn_upright, 3)}), and "
                f"the size of {counted(len(unclear), 'other')} cannot show whether they were",
                [Fault(name, "has an image that is turned by its EXIF tag") for name in unclear],
                "If all were drawn on the images as a viewer shows them, add --mask-frame upright.",
            )


class ResizedMasks(MaskFiles):
    """Their values have been through the options already; only the geometry is still to do."""

    def __init__(
        self, source: str, made: Field, pad: int | None, runs: tuple[str, str | None] | None
    ) -> None:
        """`runs` are --rle and --rle-class, if the table that `resize` read is given again."""
        rules = MaskRules.of(made)
        rules = rules if pad is None else replace(rules, mask_pad=pad)
        super().__init__(MaskFolder(source, source, f"_{MASK}.png"), rules, no_exif=True)
        self._made, self._runs = made, runs
        self.columns = tuple(filter(None, runs or ()))

    def find_sources(
        self, job: Job, listing: Listing, samples: Samples, images: Catalog
    ) -> tuple[Catalog, Catalog]:
        images, own = super().find_sources(job, listing, samples, images)
        if self._runs and images.field_rows and listing.resized:
            ids, recorded = texts(images.labels.ids), listing.resized.files
            hashes = run_files(images.field_rows, ids, *self._runs).tokens
            files = own.files_of_rows(np.arange(len(own)))
            stale = [
                Fault(name, "has other runs in the table")
                for name, (file,), now in zip(ids, files, hashes, strict=True)
                if file and file.name in recorded and recorded[file.name].source != now
            ]
            if stale:
                advice = "Run `pipeprep resize` again."
                raise DataError(f"the masks in {listing.tree.label} are out of date", stale, advice)
        return images, own

    def how_found(self, job: Job) -> dict[str, Any]:
        runs, classes = self._runs or (None, None)
        return super().how_found(job) | {"rle": runs, "rle_class": classes}

    def _needs_16_bits(self, own: Catalog) -> bool:
        return self._made.dtype == "uint16"

    def decode(self, field: Field, files: Sequence[bytes], geometry: Geometry) -> Decoded:
        if not self.rules.channel_axis:
            return Decoded(_of_size(read_mask(files[0])[0], geometry.source_size))
        values = np.empty((*geometry.source_size, self._made.depth), self._made.dtype)
        open_picture(files[0])  # It checks the PNG's checksums.
        try:
            decode_into(values, files[0], "png")
        except (OSError, ValueError):
            raise BadImage("changed since `pipeprep resize` wrote it") from None
        return Decoded(values)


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


def _of_size(values: Array, size: Size) -> Array:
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
