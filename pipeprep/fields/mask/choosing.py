"""The options for masks, with the files that they name, and the source that they ask for."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from pipeprep.config.option import flag
from pipeprep.config.pixel_options import pairs_in
from pipeprep.config.settings import BuildSettings
from pipeprep.fields.coco import is_coco
from pipeprep.fields.mask.from_coco import CocoMasks
from pipeprep.fields.mask.from_files import MaskFiles
from pipeprep.fields.mask.from_resized import ResizedMasks, has_values_as_drawn
from pipeprep.fields.mask.from_runs import RunLengths, Runs
from pipeprep.fields.mask.pairing import CLASS, MaskFolder
from pipeprep.fields.mask.rules import MaskRules, Pairs, mask_field
from pipeprep.fields.mask.source import MaskSource
from pipeprep.fields.source import FieldFiles, Inputs
from pipeprep.files import urls
from pipeprep.files.locations import location_from, read_file, relative_location
from pipeprep.model import limits
from pipeprep.model.errors import DataError, UsageError
from pipeprep.model.schema import Field
from pipeprep.model.wording import printable
from pipeprep.tables.readers.contract import TableFile

_FOR_FILES = ("masks", "mask_suffix", "mask_pattern", "mask_threshold", "mask_colors", "mask_map")
_FOR_RUNS = ("rle", "rle_order", "rle_class", "rle_relative")
_FOR_COCO = ("masks", "mask_map")
_FOR_BOTH = ("mask_pad",)
_COLOR = r"(?P<color>[0-9]{1,3}(?:[\s,]+[0-9]{1,3}){2})"
_COLOR_LINE = re.compile(rf"(?P<before>[^\d,][^,]*,)?\s*{_COLOR}(?:[\s,]+(?P<after>.*))?")
_COLORS_HEADER = re.compile(r"(?i).*\br(ed)?\W+g(reen)?\W+b(lue)?\b\D*")


def masks_for(given: Inputs) -> MaskSource | None:
    """The masks that the options ask for, or that a resized source has."""
    settings, source, listing = given.settings, given.source, given.listing
    for_files, for_runs = _given(settings, _FOR_FILES), _given(settings, _FOR_RUNS)
    if for_files and for_runs:
        raise UsageError(f"{for_files[0]} is for mask files, so {for_runs[0]} cannot go with it")
    if settings.mask_colors and (others := _given(settings, ("mask_threshold", "mask_map"))):
        raise UsageError(f"{others[0]} cannot go with --mask-colors")
    if given.no_exif and settings.mask_frame == "upright":
        raise UsageError(
            "with --no-exif the images are not turned, so upright masks would not lie on them",
            advice="Leave out --no-exif, or --mask-frame upright.",
        )
    pairs = _read_pairs(settings.mask_map, settings.text_encoding)
    rules = _rules(settings, pairs)
    made = mask_field(listing.resized.schema) if listing.resized else None
    if made and (not settings.masks or relative_location(settings.masks, source) == "."):
        return _of_resized_folder(given, made, rules, pairs)
    if runs := _runs(settings):
        if not settings.rle_order:
            raise UsageError(
                "--rle needs --rle-order: columns if the pixels are counted down the columns, "
                "rows if along the rows",
                advice="The data's description says which. Check with `pipeprep info --preview`.",
            )
        if listing.resized:
            raise UsageError(
                f"{source} was resized, and run lengths count the pixels of the originals",
                advice="Pack from the originals, or give --rle to `pipeprep resize`.",
            )
        return RunLengths(runs, rules)
    if settings.masks and is_coco(settings.masks):
        if others := _given(settings, [one for one in _FOR_FILES if one not in _FOR_COCO]):
            raise UsageError(f"{others[0]} is for mask files, and not for a COCO file")
        if listing.resized:
            raise UsageError(
                f"{source} was resized, and COCO's polygons lie on the originals",
                advice="Pack from the originals, or give --masks to `pipeprep resize`.",
            )
        encoding = settings.text_encoding
        return CocoMasks(settings.masks, source, rules, encoding, settings.assume_empty)
    if settings.masks or settings.mask_suffix or settings.mask_pattern:
        suffix, pattern = settings.mask_suffix or "", settings.mask_pattern
        if pattern and not pattern.endswith(suffix):
            raise UsageError("--mask-suffix is short for a --mask-pattern; give only one of them")
        location = settings.masks or source
        if column := listing.tree.column(location):
            location = column.label
        folder = MaskFolder(location, source, suffix, pattern)
        if settings.mask_colors and CLASS in folder.pattern.names:
            raise UsageError("with {class} each file is one class, so leave out --mask-colors")
        if made:
            raise UsageError(f"{source} has masks of its own from `resize`; leave out --masks")
        return MaskFiles(folder, rules, given.no_exif, pairs, settings.assume_empty)
    if idle := for_files + for_runs + _given(settings, _FOR_BOTH):
        needed = "--rle" if for_runs else "--masks, or --mask-suffix for masks beside their images"
        raise UsageError(f"{idle[0]} needs {needed}")
    return None


def refuse_options(settings: BuildSettings) -> None:
    if given := _given(
        settings, (*_FOR_FILES, *_FOR_RUNS, *_FOR_BOTH, "mask_frame", "assume_empty")
    ):
        raise UsageError(
            f"{given[0]} needs the original images; a source store's masks come as they are"
        )


def recorded_masks(
    how_found: dict[str, Any], source: str, moved_to: str | None
) -> FieldFiles | None:
    """Where the files are now: as given, or else where they were, seen from the source."""
    if "masks" not in how_found:
        if moved_to:
            raise UsageError("--masks: this was not made from mask files")
        return None
    location = moved_to or location_from(source, how_found["masks"])
    if is_coco(location):
        encoding = how_found.get("text_encoding")
        return CocoMasks(location, source, MaskRules(), encoding, "assume_empty" in how_found)
    folder = MaskFolder(location, source, how_found["mask_suffix"], how_found.get("mask_pattern"))
    return MaskFiles(folder, MaskRules(), False, assume_empty="assume_empty" in how_found)


def _given(settings: BuildSettings, names: Sequence[str]) -> list[str]:
    values = {flag(name): getattr(settings, name) for name in names}
    return [
        name for name, value in values.items() if value not in (None, ()) and value is not False
    ]


def _runs(settings: BuildSettings) -> Runs | None:
    if not settings.rle:
        return None
    return Runs(settings.rle, settings.rle_class, settings.rle_relative, settings.assume_empty)


def _rules(settings: BuildSettings, pairs: Pairs) -> MaskRules:
    colors = classes = None
    if settings.mask_colors:
        colors, classes = _read_colors(settings.mask_colors, settings.text_encoding)
    return MaskRules(
        mask_threshold=settings.mask_threshold,
        mask_colors=colors,
        mask_map=[[old, new] for old, new in pairs if old != new] or None,
        mask_frame=settings.mask_frame,
        mask_pad=settings.mask_pad or 0,
        rle_order=settings.rle_order,
        classes=classes,
    )


def _of_resized_folder(given: Inputs, made: Field, asked: MaskRules, pairs: Pairs) -> MaskSource:
    """The options that `resize` had may be given again, and are not applied twice."""
    settings, listing, rules = given.settings, given.listing, MaskRules.of(made)
    is_padded = listing.resized and any(step.fit == "pad" for step in listing.resized.steps)
    maps_padding = is_padded and dict(pairs).get(0)
    if has_values_as_drawn(made) and not maps_padding:
        rules = replace(rules, mask_threshold=asked.mask_threshold, mask_map=asked.mask_map)
    if settings.mask_pad is not None:
        rules = replace(rules, mask_pad=settings.mask_pad)
    for name in ("mask_threshold", "mask_colors", "mask_map", "mask_frame", "rle_order"):
        if getattr(asked, name) not in (None, getattr(rules, name)):
            raise UsageError(
                f"the masks in {given.source} were not resized with this {flag(name)}",
                advice="Leave it out, or give it to `pipeprep resize`.",
            )
    if settings.rle_class and not rules.channel_axis:
        raise UsageError(f"the masks in {given.source} were resized without --rle-class")
    return ResizedMasks(given.source, made, rules, pairs, _runs(settings))


def _read_colors(location: str, text_encoding: str | None) -> tuple[list[list[int]], list[str]]:
    """The colours and the names of a --mask-colors file."""
    label = printable(urls.redacted(location))
    names: dict[tuple[int, ...], str] = {}
    for number, line in _lines(location, label, text_encoding):
        found = _COLOR_LINE.fullmatch(line.strip())
        if not (found or names) and _COLORS_HEADER.fullmatch(line):
            continue
        color = tuple(map(int, re.findall("[0-9]+", found["color"]))) if found else ()
        if not found or max(color) > 255 or color in names:
            raise DataError(
                f"{label}, line {number}: {line[:60]!r} is not a new colour",
                advice="Write each class once, as `R G B name`, with numbers from 0 to 255.",
            )
        names[color] = (found["before"] or "").rstrip(", ") or found["after"] or ""
    if not 0 < len(names) <= 65536:
        raise DataError(f"{label} has {len(names):,} colours; --mask-colors takes 1 to 65,536")
    return list(map(list, names)), list(names.values())


def _read_pairs(given: Sequence[str], text_encoding: str | None) -> Pairs:
    """Those of --mask-map. Each of its values is some pairs, or a file of them."""
    pairs = (pair for one in given for pair in pairs_in(one) or _pairs_of_file(one, text_encoding))
    found: dict[int, int] = {}
    for old, new in pairs:
        if not 0 <= new <= 65535:
            raise UsageError(f"--mask-map {old}={new}: a new value must be from 0 to 65535")
        if found.setdefault(old, new) != new:
            raise UsageError(f"--mask-map has both {old}={found[old]} and {old}={new}")
    return tuple(sorted(found.items()))


def _pairs_of_file(location: str, text_encoding: str | None) -> list[tuple[int, int]]:
    label, pairs = printable(urls.redacted(location)), []
    for number, line in _lines(location, label, text_encoding):
        if (found := pairs_in(line.partition("#")[0])) is None:
            raise DataError(
                f"{label}, line {number}: {line[:60]!r} is not a pair of whole numbers",
                advice="Write each as OLD=NEW, as in 255=1. A comment begins with #.",
            )
        pairs += found
    if not pairs:
        raise DataError(f"{label} has no pairs; write them as in 255=1")
    return pairs


def _lines(location: str, label: str, text_encoding: str | None) -> Iterator[tuple[int, str]]:
    """With their numbers, less blank ones and comments."""
    data = read_file(location, limits.TABLE_FILE_BYTES, text_encoding)
    for number, line in enumerate(TableFile(label, data, text_encoding).text.splitlines(), 1):
        if line.strip() and not line.startswith("#"):
            yield number, line
