"""--decode, --bands and --window in a chain: they say how the *original* files are read.

So they belong to the step that reads those, and a later step must not repeat them. That one has
only to keep the planes apart, which it does by taking every band of the resized files.
"""

from dataclasses import replace
from typing import Any

from pipeprep.files.resize_record import ResizeRecord
from pipeprep.imaging.functions.fingerprint import Fingerprint
from pipeprep.imaging.registry import IMAGE_SUFFIXES, split_suffix
from pipeprep.model import conversions
from pipeprep.model.errors import UsageError
from pipeprep.model.recipe import ALL_BANDS, Recipe, Steps, differences
from pipeprep.packing.job import Job
from pipeprep.packing.plan.probe import Probe

FIELDS = ("window", "bands", "all_bands", "decode", "decode_hash")


def _options_of(step: Recipe) -> dict[str, Any]:
    return {name: getattr(step, name) for name in FIELDS}


def after(step: Recipe) -> dict[str, Any]:
    """The fields of a step that reads the files which `step` has written."""
    bands = tuple(range(1, step.depth + 1)) if step.planes and not step.channels else ()
    return _options_of(Recipe(bands=bands))


def continued(like: Steps, done: Steps, from_rows: bool) -> Steps:
    """The steps of a --like store, for a source that has read the originals already."""
    own = replace(like[0], **_options_of(done[0]))
    if own != like[0]:
        raise UsageError(
            "the source read its originals in another way than the --like store: "
            + differences((own,), like[:1]),
            advice="Pack from the originals.",
        )
    # A step that starts from a store's rows only carries these fields along.
    fields = _options_of(done[-1]) if from_rows else after(done[-1])
    return (replace(like[0], **fields), *like[1:])


def given_fields(job: Job, earlier: Steps, base: Recipe, probe: Probe) -> dict[str, Any]:
    """What this job's options change in its last step, `base`, which follows the `earlier` ones."""
    settings, decoder = job.settings, job.decoder
    first = earlier[0] if earlier else base
    given: dict[str, Any] = {}
    if decoder and not decoder.acts_like(Fingerprint.recorded((first,), "decode")):
        # A decoder of some other format is never handed a file that it was not written for.
        names = probe.images.listing.names
        reads_images = any(split_suffix(name)[1] in IMAGE_SUFFIXES for name in names)
        known = decoder.fingerprint() if reads_images else Fingerprint(decoder.name, decoder.code)
        given |= known.fields("decode")
    if settings.bands and settings.bands != (ALL_BANDS if first.all_bands else first.bands):
        given |= {"bands": settings.bands, "all_bands": settings.bands == ALL_BANDS}
    if settings.window and all(step.window != settings.window for step in (*earlier, base)):
        given["window"] = settings.window
    if earlier:
        _refuse_after_resize(given, earlier, probe.images.listing.resized)
    if given.get("all_bands"):
        reader = replace(base, decode=decoder.name if decoder else None, window=(), bands=(1,))
        count = probe.band_count(reader) or len(settings.window) or 1
        given["bands"] = tuple(range(1, count + 1))
    if "window" in given and not (settings.dtype or job.like):
        given["dtype"] = Recipe.dtype
    return given


def _refuse_after_resize(
    given: dict[str, Any], earlier: Steps, record: ResizeRecord | None
) -> None:
    """Only a window can come later, and only where the files still hold the original numbers."""
    changed = conversions.WIDENED | conversions.DICOM | conversions.WINDOWED
    keeps_numbers = (
        record is not None
        and all(step.dtype == "uint16" and not step.decode for step in earlier)
        and not any(file.conversions & changed for file in record.files.values())
    )
    for name in ("decode", "bands", "window"):
        if name in given and not (name == "window" and keeps_numbers):
            raise UsageError(
                f"--{name} says how to read the original files, and the source was made from "
                "those in another way",
                advice=f"Leave out --{name}, or give it to a run on the originals.",
            )
