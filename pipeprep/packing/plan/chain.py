"""From the options, a --like store and a resized source to the steps that a job will run.

A store's recipe is a *chain* of steps: one if it was packed from originals, and one more for each
resized folder or other store that changed the pixels on the way.
`--like` and `prepare` repeat the whole chain.

--decode, --bands and --window say how the *original* files are read, so a later step must not
repeat them. It has only to keep the planes apart, by taking every band of the resized files.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pipeprep.files.resize_record import ResizeRecord
from pipeprep.imaging import codecs
from pipeprep.imaging.functions.fingerprint import (
    ROLES,
    Fingerprint,
    check_given_again,
    with_record_of,
)
from pipeprep.imaging.registry import IMAGE_SUFFIXES, split_suffix
from pipeprep.model import conversions
from pipeprep.model.errors import UsageError
from pipeprep.model.geometry import Size, geometry_for
from pipeprep.model.recipe import (
    ALL_BANDS,
    FREE_ASPECT_FITS,
    MOST_STEPS,
    Recipe,
    Steps,
    differences,
)
from pipeprep.model.schema import Field
from pipeprep.model.wording import counted, dimensions
from pipeprep.packing.inputs.scan import Scan
from pipeprep.packing.inputs.source import Source
from pipeprep.packing.job import Job
from pipeprep.packing.plan.probe import Probe
from pipeprep.store.formats.contract import Format

_PARTS_FIELDS = ("crop", "margin", "tile", "overlap")
_READING_FIELDS = ("window", "bands", "all_bands", "decode", "decode_hash", *_PARTS_FIELDS)
_SET_APART = ("size", "transform", "transform_hash", "from_rows", *_READING_FIELDS)
_OPTION_FIELDS = vars(Recipe()).keys() - _SET_APART
_PASSED_ON = ("mode", "channels", "dtype", "quality", "no_exif", "no_icc")


@dataclass(frozen=True)
class Chain:
    done: Steps  # before this job, by `resize` or for a source store
    todo: Steps  # none where a store's rows are copied

    @property
    def steps(self) -> Steps:
        return self.done + self.todo

    @property
    def recipe(self) -> Recipe:
        return self.steps[-1]


def plan_chains(job: Job, source: Source, scan: Scan, probe: Probe) -> list[Chain]:
    """A chain for each size."""
    done, source_sizes = source.history(scan)
    job = _like_in_terms_of(done, job)
    inherited = _inherited(done, job.like_steps, job.settings.enlarge, not source.holds_originals)
    check_given_again(inherited, "transform", job.transform, "--transform again")
    if not done:
        check_given_again(inherited, "decode", job.decoder, "--decode again")
    recipe = _last_step(job, done, inherited, probe, source.default_fit(job, scan))
    sizes: Sequence[Size | None] = job.settings.size or [recipe.size]
    if recipe.fit in FREE_ASPECT_FITS and None in sizes:
        raise UsageError(f"--fit {recipe.fit} needs --size, the length of that side")
    todos = [(*inherited[:-1], replace(recipe, size=size).canonical()) for size in sizes]
    chains = [Chain(done, source.steps_to_run(job, todo)) for todo in todos]
    for old in () if job.settings.overwrite else probe.existing:
        chains = [_as_update_of(old.steps, chain, job) for chain in chains]
    if max(len(chain.steps) for chain in chains) > MOST_STEPS:
        raise UsageError(f"a recipe has at most {MOST_STEPS} steps; start from the originals")
    # Steps that a store already has were asked for once, and need not be asked for again.
    accepted = [job.like_steps, *(old.steps for old in probe.existing)]
    for chain in chains:
        if chain.todo and chain.steps not in accepted and not job.settings.enlarge:
            _refuse_enlarging(chain, source_sizes - {(0, 0)})
    return chains


def _like_in_terms_of(done: Steps, job: Job) -> Job:
    """The source and the --like store may each have their own record of one function."""
    if not job.like:
        return job
    like = job.like.steps
    for role in ROLES:
        ours, theirs = Fingerprint.recorded(done, role), Fingerprint.recorded(like, role)
        if ours and theirs and ours.acts_like(theirs):
            like = with_record_of(done, like, role)
    return replace(job, like=replace(job.like, steps=like))


def _as_update_of(old: Steps, chain: Chain, job: Job) -> Chain:
    """An output keeps its record of a function that has the same code and acts the same."""
    if old[-1].size != chain.recipe.size or old == chain.steps:
        return chain
    for role, given in zip(ROLES, (job.transform, job.decoder), strict=True):
        recorded = Fingerprint.recorded(old, role)
        if not (given and recorded) or Fingerprint.recorded(chain.done, role):
            continue
        if recorded.code in ("", given.code) and given.acts_like(recorded):
            chain = replace(chain, todo=with_record_of(old, chain.todo, role))
    return chain


def _last_step(
    job: Job, done: Steps, inherited: Steps, probe: Probe, default_fit: str | None
) -> Recipe:
    """The last of the inherited steps, as the job's options change it, all but its size."""
    settings, like, base = job.settings, job.like_steps, inherited[-1]
    given = {name: value for name in _OPTION_FIELDS if (value := getattr(settings, name))}
    if default_fit and not (like and base.size):
        given.setdefault("fit", default_fit)
    given |= _given_reading(job, done + inherited[:-1], base, probe)
    recipe = replace(base, **given)
    if recipe.takes_parts and not job.format.holds_table:
        raise UsageError(
            "resize keeps each image whole, so it cannot take --crop or --tile",
            advice="Give them to `pipeprep pack`, with the originals as its source.",
        )
    if settings.mode and recipe.planes not in (0, Recipe(mode=settings.mode).depth):
        raise UsageError("--bands, or several windows, set the channels; leave out --mode")
    lossy = given.get("encoding") in ("jpeg", "webp")
    if not (done or like or lossy or "dtype" in given) and probe.all_deep(recipe):
        recipe = replace(recipe, dtype="uint16")
    recipe = replace(recipe, **_new_transform(job, done, recipe))
    chosen = "encoding" in given or _inherits_encoding(job, recipe)
    return replace(recipe, encoding=_encoding(recipe, chosen, job.format))


def _new_transform(job: Job, done: Steps, recipe: Recipe) -> dict[str, Any]:
    """The recipe's fields for the job's transform, unless another step has it already."""
    transform = job.transform
    if not transform or transform.acts_like(
        Fingerprint.recorded(done + job.like_steps, "transform")
    ):
        return {}
    if step := next((step for step in done if step.transform), None):
        raise UsageError(
            f"the source was resized with the transform {step.transform} as it then was, and a "
            "store can have only one; resize it again"
        )
    return transform.fingerprint(recipe.depth, recipe.dtype).fields("transform")


def _inherits_encoding(job: Job, recipe: Recipe) -> bool:
    """Whether that of the --like store or the source store stands."""
    if recipe.encoding not in job.format.encodings:
        return False
    still_holds = codecs.holds(recipe.encoding, recipe.dtype, recipe.depth, False)
    return bool(job.like_steps or (recipe.from_rows and still_holds))


def fit_notes(fit: str | None, done: Steps) -> list[str]:
    """A crop cannot be padded back, nor padding or stretching cropped away."""
    if not (fit and done) or done[-1].fit in (fit, *FREE_ASPECT_FITS):
        return []
    return [
        f"The source was resized with --fit {done[-1].fit}, which --fit {fit} cannot undo. "
        "For that, start from the originals."
    ]


def _refuse_enlarging(chain: Chain, source_sizes: set[Size]) -> None:
    """Enlarging what `resize` has shrunk gives blurred images that look like a larger store."""
    *earlier, recipe = chain.steps
    if not (earlier and earlier[-1].size and recipe.size):
        return
    shrunk = {earlier[-1].size}
    if source_sizes and len(chain.todo) == 1:
        shrunk = source_sizes
    for size in sorted(shrunk):
        geometry = geometry_for(size, 1, recipe.size, recipe.fit)
        (left, top, right, bottom), (height, width) = geometry.box, geometry.scaled_size
        if height > bottom - top + 0.5 or width > right - left + 0.5:
            whose = "source" if len(chain.todo) == 1 else "--like store"
            raise UsageError(
                f"the {whose}'s images were resized to {dimensions(size)} first, so "
                f"{dimensions(recipe.size)} would only enlarge them",
                advice="Start from the originals, choose a smaller --size, or add --enlarge.",
            )


def _inherited(done: Steps, like: Steps, enlarge: bool, from_rows: bool) -> Steps:
    """The steps to run, before this job's own options have their say."""
    if from_rows and like in ((), done):
        return (done[-1].repeated_on_rows(),)
    if not like:
        if not done:
            return (Recipe(),)
        passed_on = {name: getattr(done[-1], name) for name in _PASSED_ON}
        return (Recipe(**passed_on, **_reading_after(done[-1])),)
    rest = like[len(done) :]
    if rest and like[: len(done)] == done and (from_rows or not rest[0].from_rows):
        return rest
    for step in done:
        _check_leads_to(step, like, enlarge)
    if done:
        like = _continued(like, done, from_rows)
    applied = {step.transform_hash for step in done}
    return tuple(
        replace(step, transform=None, transform_hash=None)
        if step.transform_hash in applied
        else step
        for step in like
    )


def _check_leads_to(resized: Recipe, like: Steps, enlarge: bool) -> None:
    """Its images may be larger than the --like store's, but must not have lost what those have."""
    wanted = like[0]
    (height, width), (least_height, least_width) = resized.size or (1, 1), wanted.size or (0, 0)
    same_frame = resized.fit == wanted.fit and height * least_width == width * least_height
    if (
        not (same_frame or resized.fit in FREE_ASPECT_FITS or not wanted.size)
        or ((height < least_height or width < least_width) and not enlarge)
        or resized.depth < wanted.depth
        or (resized.no_exif, resized.no_icc) != (wanted.no_exif, wanted.no_icc)
        or resized.transform_hash not in (None, *(step.transform_hash for step in like))
    ):
        how = differences((replace(resized, encoding=wanted.encoding),), (wanted,))
        raise UsageError(
            f"the source was resized in another way than the --like store: {how}",
            advice="Pack from the originals, or resize them with the same --like.",
        )


def _encoding(recipe: Recipe, chosen: bool, output_format: Format) -> str:
    planes, encodings = bool(recipe.planes), output_format.encodings
    depth = output_format.image_fields(Field.of_image(recipe, None), recipe)[0].depth
    # Three bands or windows are often meant as a picture in false colours.
    apart = bool(recipe.channels) or (planes and depth != 3)
    able = [name for name in encodings if codecs.holds(name, recipe.dtype, depth, apart)]
    if chosen and recipe.encoding not in encodings:
        raise UsageError(
            f"this output takes --encoding {' or '.join(encodings)}, not {recipe.encoding}"
        )
    if not able:
        what = f"{depth} channels" if depth > 4 else recipe.dtype
        raise UsageError(f"image files cannot hold {what}; give it to `pack` instead")
    if chosen and recipe.encoding not in able:
        raise UsageError(
            f"{recipe.encoding} cannot hold {counted(depth, 'channel')} of {recipe.dtype}; "
            f"use --encoding {' or '.join(able)}"
        )
    if chosen:
        return recipe.encoding
    # Planes are measurements, so they are compressed with loss only on request.
    return next((name for name in able if not (planes and name == "jpeg")), able[0])


def _reading_of(step: Recipe) -> dict[str, Any]:
    return {name: getattr(step, name) for name in _READING_FIELDS}


def _reading_after(step: Recipe) -> dict[str, Any]:
    """The fields of a step that reads the files which `step` has written."""
    bands = tuple(range(1, step.depth + 1)) if step.planes and not step.channels else ()
    return _reading_of(Recipe(bands=bands))


def _continued(like: Steps, done: Steps, from_rows: bool) -> Steps:
    """The steps of a --like store, for a source that has read the originals already."""
    own = replace(like[0], **_reading_of(done[0]))
    if own != like[0]:
        raise UsageError(
            "the source read its originals in another way than the --like store: "
            + differences((own,), like[:1]),
            advice="Pack from the originals.",
        )
    # A step that starts from a store's rows only carries these fields along.
    fields = _reading_of(done[-1]) if from_rows else _reading_after(done[-1])
    return (replace(like[0], **fields), *like[1:])


def _given_reading(job: Job, earlier: Steps, base: Recipe, probe: Probe) -> dict[str, Any]:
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
    for name in _PARTS_FIELDS:
        if (value := getattr(settings, name)) not in (None, getattr(first, name)):
            given[name] = value
    if earlier:
        _refuse_after_resize(given, earlier, probe.images.listing.resized)
    if given.get("all_bands"):
        reader = replace(base, decode=decoder.name if decoder else None, window=(), bands=(1,))
        reader = replace(reader, **{name: given[name] for name in _PARTS_FIELDS if name in given})
        count = probe.band_count(reader) or len(settings.window) or 1
        given["bands"] = tuple(range(1, count + 1))
    if "window" in given and not (settings.dtype or job.like):
        given["dtype"] = Recipe.dtype
    return given


def _refuse_after_resize(given: dict[str, Any], earlier: Steps, record: ResizeRecord) -> None:
    """Only a window can come later, and only where the files still hold the original numbers."""
    changed = conversions.WIDENED | conversions.DICOM | conversions.WINDOWED
    keeps_numbers = (
        record
        and all(step.dtype == "uint16" and not step.decode for step in earlier)
        and not any(file.conversions & changed for file in record.files.values())
    )
    for name in ("decode", "bands", "window", *_PARTS_FIELDS):
        if name in given and not (name == "window" and keeps_numbers):
            raise UsageError(
                f"--{name} says how to read the original files, and the source was made from "
                "those in another way",
                advice=f"Leave out --{name}, or give it to a run on the originals.",
            )
