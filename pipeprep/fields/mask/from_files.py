"""Masks from the files that --masks and --mask-pattern name."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pipeprep.config.option import flag
from pipeprep.fields import frames
from pipeprep.fields.mask import findings
from pipeprep.fields.mask.bundles import Member, bundled, members_of
from pipeprep.fields.mask.findings import SAMPLE_SIZE, WHITES, Look, look_of, looks_in
from pipeprep.fields.mask.headers import check_palettes, may_hide_soft_edges, read_headers
from pipeprep.fields.mask.offers import unmatched
from pipeprep.fields.mask.pairing import CLASS, Found, Images, MaskFolder
from pipeprep.fields.mask.rules import MaskRules, Pairs, mask_field
from pipeprep.fields.mask.source import MaskSource, planes_for, those_given
from pipeprep.fields.mask.values import (
    classes_of_colors,
    read_mask,
    replaced,
    working_bytes_per_pixel,
    wrong_size,
)
from pipeprep.fields.source import (
    UNNAMED,
    FieldFiles,
    FieldValues,
    Inputs,
    ListFolder,
    Paired,
    TriedRows,
    ids_by_sample,
)
from pipeprep.files.listing import MISSING, Listing, Samples, read_image
from pipeprep.files.locations import way_to
from pipeprep.imaging.orientation import upright
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, DataError, UsageError
from pipeprep.model.geometry import Geometry, Size
from pipeprep.model.schema import Field, Schema
from pipeprep.model.wording import counted, printable
from pipeprep.tables.catalog import Catalog


class MaskFiles(MaskSource, FieldFiles):
    a_file = "a mask"

    def __init__(
        self,
        folder: MaskFolder,
        rules: MaskRules,
        no_exif: bool,
        pairs: Pairs = (),
        assume_empty: bool = False,
    ) -> None:
        """Of the `pairs` of --mask-map, those that change nothing only answer a stop.

        They are not among the `rules`, so no row is made again for them.
        """
        self.folder, self.rules, self._no_exif = folder, rules, no_exif
        self._meant = {old for old, new in pairs if old == new}
        self._assume_empty, self._has_gray_palettes = assume_empty, False

    def images_among(self, listing: Listing) -> Listing:
        return self.folder.images_among(listing)

    def pair(
        self, listing: Listing, samples: Samples, ids: dict[int, str], list_folder: ListFolder
    ) -> Paired:
        files = self.folder.files(listing, list_folder)
        found = self.folder.pair(files, Images(samples, ids, self.folder.source), listing)
        return self._paired(found, len(samples.names))

    def _paired(self, found: Found, count: int) -> Paired:
        """One file for each of `count` samples, whether it has no mask, one or several."""
        masks, owners, planes, spare = found
        owned, files = np.flatnonzero(owners >= 0), np.full(count, MISSING)
        files[owners[owned]] = owned
        with_empty = self._assume_empty and len(owned) > 0
        if planes or with_empty or np.count_nonzero(files != MISSING) < len(owned):
            masks, files = bundled(masks, owners, planes, count, with_empty)
        return Paired(masks, files, spare)

    def find_files(
        self, given: Inputs, samples: Samples, images: Catalog
    ) -> tuple[Catalog, Catalog]:
        known = Images(samples, ids_by_sample(samples, images), self.folder.source)
        chosen, pattern = list(known.ids), self.folder.pattern
        files = self.folder.files(given.listing, given.list_folder)
        found = self.folder.pair(files, known, given.listing)
        paired = self._paired(found, len(samples.names))
        stop = partial(unmatched, given, known, files, pattern.text, found.spare)
        images, own = self.matched_rows(given, samples, paired, images, stop)
        _refuse_images_as_masks(images, own)
        if CLASS in pattern.names:
            planes = planes_for(found.planes, given.like, str(pattern))
            self.rules = replace(self.rules, classes=planes, channel_axis=True)
        used = np.flatnonzero(np.isin(found.owners, chosen))
        self._look_at_headers(found.masks.take(used.tolist()))
        notes = _unlike(self.rules, given.like)
        if (others := len(files.names) - len(found.masks.names)) and not self.folder.is_source:
            notes.append(f"Left out {counted(others, 'file')} that did not fit {pattern}.")
        if self._assume_empty and (count := len(np.setdiff1d(chosen, found.owners))):
            notes.append(f"--assume-empty gave {counted(count, 'image')} an empty mask.")
        return replace(images, notes=(*images.notes, *notes)), own

    def _look_at_headers(self, masks: Listing) -> None:
        """Every one is read: an empty mask may be saved with fewer bits than the others."""
        rules = self.rules
        if rules.mask_colors:
            self.deep = len(rules.mask_colors) > 256
            return
        deep, by_palette = read_headers(masks, bool(rules.mask_threshold))
        check_palettes(masks.tree, by_palette, self._meant)
        self._has_gray_palettes = any(map(may_hide_soft_edges, by_palette))
        maps_deep = any(new > 255 for _, new in rules.mask_map or ())
        self.deep = (deep or maps_deep) and not (rules.mask_threshold or rules.channel_axis)

    def how_found(self) -> dict[str, Any]:
        location = way_to(self.folder.location, self.folder.source)
        rarer = {"mask_pattern": self.folder.written, "assume_empty": self._assume_empty}
        return {"masks": location, "mask_suffix": self.folder.suffix} | those_given(rarer)

    def working_bytes(self, field: Field, files: Sequence[bytes], size: Size) -> int:
        return size[0] * size[1] * (working_bytes_per_pixel(files[0]) + 2 * field.pixel_bytes)

    def decode(self, field: Field, files: Sequence[bytes], geometry: Geometry) -> FieldValues:
        members, rules = members_of(files[0]), self.rules
        if len(members) == 1 and not members[0].name:
            return self._on_image(files[0], geometry)
        pairs = () if rules.mask_threshold else rules.mask_map or ()
        empty = next((new for old, new in pairs if old == 0), 0)  # what the background becomes
        planes = rules.classes if rules.channel_axis and rules.classes else [""]
        shape, found = (*geometry.source_size, len(planes)), []
        whole = np.full(shape, 0 if rules.channel_axis else empty, field.dtype)
        for name, plane, data in members:
            try:
                values, bits = self._on_image(data, geometry)
                own = whole[..., planes.index(plane)]
                if rules.channel_axis:
                    own |= _marked(values[..., 0], empty)
                else:
                    _merge(own, self.for_output(field, values)[..., 0], empty)
            except BadImage as error:
                which = "" if name == members[0].name else f"with {name}: "
                raise BadImage(f"{which}{error}") from None
            found.append(bits)
        return FieldValues(whole, findings.of_several(found))

    def _on_image(self, data: bytes, geometry: Geometry) -> FieldValues:
        values, own_tag, found = self._read(data, geometry.source_size)
        turn, shown = frames.drawn_frame(values.shape[:2], geometry, self.rules.mask_frame)
        if own_tag != 1 and not self._no_exif:
            turn, shown = own_tag, 0
        elif shown == frames.FRAME_UNCLEAR and np.array_equal(values, upright(values, turn)):
            shown = 0
        return FieldValues(of_size(upright(values, turn), geometry.source_size), found | shown)

    def _read(self, data: bytes, size: Size | None = None) -> tuple[Array, int, int]:
        """The values after the options, the file's own orientation, and its `findings`."""
        threshold, colors = self.rules.mask_threshold, self.rules.mask_colors
        as_saved, own_tag = read_mask(data, bool(threshold), bool(colors), size)
        if colors:
            return classes_of_colors(as_saved, colors), own_tag, 0
        values = replaced(as_saved, self.rules.mask_map or ())
        if threshold:
            found = findings.of_threshold(values, threshold)
            return (values >= threshold).view(np.uint8), own_tag, found
        look = look_of(values)
        if self.rules.mask_map and values.max() > 127:
            look = _look_before_map(as_saved, self.rules.mask_map)
        elif look is Look.CLASSES and self._has_gray_palettes:
            is_soft = look_of(read_mask(data, as_levels=True)[0]) is Look.SOFT
            look = Look.SOFT if is_soft else look
        return values, own_tag, findings.of_values(values, look)

    def check(self, rows: TriedRows) -> None:
        if self.rules.mask_colors:
            _refuse_unlisted_class(rows, self.rules.mask_colors)
        elif self.rules.mask_threshold:
            findings.check_threshold(rows, self.rules.mask_threshold, self._meant)
        elif rows.is_new.any() and self._meant.isdisjoint(WHITES) and not self.rules.channel_axis:
            findings.check_looks(rows, self._looks(rows))
        frames.check_frames(rows, "masks")

    def _looks(self, rows: TriedRows) -> Array:
        """Where rows do not record theirs, the largest files stand for them, as least empty."""
        looks = looks_in(rows.conversions)
        unknown = np.flatnonzero(looks == Look.UNKNOWN)
        sizes = rows.files.sizes()[rows.kept[unknown]]
        for place in unknown[np.argsort(-sizes, kind="stable")[:SAMPLE_SIZE]]:
            with suppress(BadImage):
                masks = _masks_of(rows.files, rows.kept[place])
                found = findings.of_several([self._read(one.data)[2] for one in masks])
                looks[place] = looks_in(np.array(found))
        return looks

    def classes_of(self, own: Catalog, row: int) -> set[str]:
        try:
            return {name for one in _masks_of(own, row) for name in self._classes_in(one)}
        except BadImage:
            return {UNNAMED}

    def _classes_in(self, mask: Member) -> set[str]:
        values = self._read(mask.data)[0]
        if mask.plane:
            return {mask.plane} if values.any() else set()
        present = np.flatnonzero(self.rules.pixel_counts(values)).tolist()
        if self.rules.channel_axis:
            return set(map(self.rules.name_of, present))
        return {UNNAMED if n in WHITES else self.rules.name_of(n) for n in present if n}


def _look_before_map(as_saved: Array, pairs: list[list[int]]) -> Look:
    """White that the map made is meant. But 255=1 leaves the greys of a soft mask behind."""
    peak = as_saved.max()
    if as_saved.dtype.kind == "i":
        as_saved = as_saved.clip(0, max(WHITES)).astype(np.uint16)
    look = look_of(as_saved)
    keeps_white = look is Look.WHITE and peak not in [old for old, _ in pairs]
    return look if keeps_white or look is Look.SOFT else Look.CLASSES_AND_WHITE


def _marked(values: Array, empty: int) -> Array:
    """Where the file of one class shows it, with whatever value."""
    is_marked: Array = values != empty
    if is_marked.any() and np.ptp(values[is_marked]):
        raise BadImage(
            "it has several values, and a plane says only yes or no; add --mask-threshold N"
        )
    return is_marked


def _merge(whole: Array, values: Array, empty: int) -> None:
    is_marked = values != empty
    if (clashes := is_marked & (whole != empty) & (whole != values)).any():
        y, x = np.argwhere(clashes)[0]
        raise BadImage(
            f"the image's masks have both {whole[y, x]} and {values[y, x]} at x={x} y={y}; narrow "
            "--mask-pattern, name {class} in it for planes, or add --mask-threshold N for one class"
        )
    np.copyto(whole, values, where=is_marked)


def _masks_of(own: Catalog, row: int) -> list[Member]:
    (file,) = own.files_of(row)
    if file is None:
        raise BadImage("the file is missing")
    return members_of(read_image(own.listing.tree, file))


def _refuse_unlisted_class(rows: TriedRows, colors: list[list[int]]) -> None:
    """A colour that covers a hundredth of several skipped masks is a class, and not a slip."""
    masks_with: Counter[int] = Counter()
    weights = np.array([1 << 16, 1 << 8, 1], np.uint32)
    for row in rows.skipped:
        with suppress(BadImage):
            for mask in _masks_of(rows.files, row):
                codes = read_mask(mask.data, as_colors=True)[0] @ weights
                found, counts = np.unique(codes, return_counts=True)
                large = found[100 * counts >= codes.size]
                masks_with.update(np.setdiff1d(large, np.array(colors) @ weights).tolist())
    for code, count in masks_with.most_common(1):
        if count > 1:
            color = " ".join(map(str, code.to_bytes(3)))
            raise DataError(
                f"--skip-bad would leave out every image whose mask has the colour {color}",
                rows.skipped.values(),
                "Add it to --mask-colors.",
            )


def _refuse_images_as_masks(images: Catalog, masks: Catalog) -> None:
    with suppress(OSError):  # They need not be local files.
        if os.path.samefile(images.name_of(0), masks.name_of(0)):
            raise UsageError(
                f"{printable(images.name_of(0))} would be its own mask",
                advice="Say how the masks' names end, as in --mask-suffix _mask.",
            )


def _unlike(rules: MaskRules, like: Schema) -> list[str]:
    """--like repeats only what is done to images."""
    field = mask_field(like)
    return [
        f"The masks of the --like store were made with another {flag(name)} than these."
        for name in ("mask_threshold", "mask_colors", "mask_map", "mask_pad")
        if field and getattr(MaskRules.of(field), name) != getattr(rules, name)
    ]


def of_size(values: Array, size: Size) -> Array:
    if values.shape[:2] != size:
        raise wrong_size(values.shape[:2], size)
    return values
