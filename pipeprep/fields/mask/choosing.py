"""Which source of masks a job's options ask for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pipeprep.config.option import flag
from pipeprep.config.settings import BuildSettings
from pipeprep.fields.mask.color_list import Pairs, read_colors, read_pairs
from pipeprep.fields.mask.from_files import MaskFiles
from pipeprep.fields.mask.from_resized import ResizedMasks, has_values_as_drawn
from pipeprep.fields.mask.from_runs import RunLengths
from pipeprep.fields.mask.pairing import MaskFolder
from pipeprep.fields.mask.rules import MaskRules, mask_field
from pipeprep.fields.mask.source import MaskSource
from pipeprep.fields.source import Inputs
from pipeprep.files import urls
from pipeprep.files.locations import location_from, relative_location
from pipeprep.model.errors import UsageError
from pipeprep.model.schema import Field

_FOR_FILES = ("masks", "mask_suffix", "mask_threshold", "mask_colors", "mask_map")
_FOR_RUNS = ("rle", "rle_order", "rle_class")
_FOR_BOTH = ("mask_pad", "mask_frame")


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
    pairs = read_pairs(settings.mask_map, settings.text_encoding)
    rules = _rules(settings, pairs)
    made = mask_field(listing.resized.schema) if listing.resized else None
    if made and (not settings.masks or relative_location(settings.masks, source) == "."):
        return _of_resized_folder(given, made, rules, pairs)
    if settings.rle:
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
        return RunLengths(settings.rle, settings.rle_class, rules)
    if settings.masks or settings.mask_suffix:
        folder = MaskFolder(settings.masks or source, source, settings.mask_suffix or "")
        if folder.is_source and not folder.suffix:
            raise UsageError(
                "the masks are in the images' folder, so say how their names end, as in "
                "--mask-suffix _mask or --mask-suffix .png"
            )
        if made:
            raise UsageError(f"{source} has masks of its own from `resize`; leave out --masks")
        return MaskFiles(folder, rules, given.no_exif, pairs)
    if idle := for_files + for_runs + _given(settings, _FOR_BOTH):
        raise UsageError(f"{idle[0]} needs {'--rle' if for_runs else '--masks'}")
    return None


def refuse_options(settings: BuildSettings) -> None:
    for name, value in vars(settings).items():
        if name in _FOR_FILES + _FOR_RUNS + _FOR_BOTH and value not in (None, ()):
            raise UsageError(
                f"{flag(name)} needs the original images; a source store's masks come as they are"
            )


def recorded_masks(
    how_found: dict[str, Any], source: str, moved_to: str | None
) -> MaskFiles | None:
    """Where the files are now: as given, or else where they were, seen from the source."""
    if "masks" not in how_found:
        if moved_to:
            raise UsageError("--masks: this was not made from mask files")
        return None
    location = moved_to or how_found["masks"]
    if not (moved_to or urls.is_url(location)):
        location = location_from(source, location)
    return MaskFiles(MaskFolder(location, source, how_found["mask_suffix"]), MaskRules(), False)


def _given(settings: BuildSettings, names: Sequence[str]) -> list[str]:
    return [flag(name) for name in names if getattr(settings, name) not in (None, ())]


def _rules(settings: BuildSettings, pairs: Pairs) -> MaskRules:
    colors = classes = None
    if settings.mask_colors:
        colors, classes = read_colors(settings.mask_colors, settings.text_encoding)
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
    runs = (settings.rle, settings.rle_class) if settings.rle else None
    return ResizedMasks(given.source, made, rules, pairs, runs)
