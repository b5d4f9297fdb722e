"""From the options, a --like store and a resized source to the steps that a job will run.

A store's recipe is a *chain* of steps: one if it was packed from originals, and two if it came
from a resized folder. `--like` and `prepare` repeat the whole chain.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

from pipeprep.build.job import Job
from pipeprep.build.probe import Probe
from pipeprep.files.resize_record import ResizeRecord
from pipeprep.imaging import codecs
from pipeprep.imaging.transform import check_given_again
from pipeprep.model.errors import UsageError
from pipeprep.model.geometry import Size, geometry_for
from pipeprep.model.recipe import FREE_ASPECT_FITS, Recipe, Steps, differences
from pipeprep.model.wording import dimensions
from pipeprep.tables.catalog import Catalog

_OPTION_FIELDS = {field.name for field in fields(Recipe)} - {"size", "transform", "transform_hash"}
_PASSED_ON = ("mode", "channels", "dtype", "quality", "no_exif", "no_icc")


@dataclass(frozen=True)
class Chain:
    done: Steps  # by `resize`, before this job
    todo: Steps

    @property
    def steps(self) -> Steps:
        return self.done + self.todo

    @property
    def recipe(self) -> Recipe:
        return self.todo[-1]


def plan_chains(job: Job, images: Catalog, probe: Probe, default_fit: str | None) -> list[Chain]:
    """A chain for each size."""
    settings, like, transform, encodings = (
        job.settings,
        job.like_steps,
        job.transform,
        job.format.encodings,
    )
    record = images.listing.resized
    done = record.steps if record else ()
    *earlier, base = _inherited(done, like, settings.enlarge)
    check_given_again((*earlier, base), transform, "--transform again")
    given = {name: value for name in _OPTION_FIELDS if (value := getattr(settings, name))}
    if default_fit and not like:
        given.setdefault("fit", default_fit)
    if transform and all(step.transform_hash != transform.hash for step in done + like):
        if step := next((step for step in done if step.transform), None):
            raise UsageError(
                f"the source was resized with the transform {step.transform} as it then was, and a "
                "store can have only one; resize it again"
            )
        given |= {"transform": transform.name, "transform_hash": transform.hash}
    recipe = replace(base, **given)
    lossy = given.get("encoding") in ("jpeg", "webp")
    if not (done or like or lossy or "dtype" in given) and probe.all_deep():
        recipe = replace(recipe, dtype="uint16")
    chosen = "encoding" in given or (bool(like) and recipe.encoding in encodings)
    recipe = replace(recipe, encoding=_encoding(recipe, chosen, encodings, job.format.in_place))
    sizes: Sequence[Size | None] = settings.size or [recipe.size]
    if recipe.fit in FREE_ASPECT_FITS and None in sizes:
        raise UsageError(f"--fit {recipe.fit} needs --size, the length of that side")
    chains = [Chain(done, (*earlier, replace(recipe, size=size).canonical())) for size in sizes]
    # Steps that a store already has were asked for once, and need not be asked for again.
    accepted = [like, *(old.steps for old in probe.existing)]
    for chain in chains:
        if chain.steps not in accepted and not settings.enlarge:
            _refuse_enlarging(chain, record)
    return chains


def fit_notes(fit: str | None, done: Steps) -> list[str]:
    """A crop cannot be padded back, nor padding or stretching cropped away."""
    if not (fit and done) or done[-1].fit in (fit, *FREE_ASPECT_FITS):
        return []
    return [
        f"The source was resized with --fit {done[-1].fit}, which --fit {fit} cannot undo. "
        "For that, start from the originals."
    ]


def _refuse_enlarging(chain: Chain, record: ResizeRecord | None) -> None:
    """Enlarging what `resize` has shrunk gives blurred images that look like a larger store."""
    *earlier, recipe = chain.steps
    if not (earlier and earlier[-1].size and recipe.size):
        return
    shrunk = {earlier[-1].size}
    if record and len(chain.todo) == 1:
        shrunk = {(file.height, file.width) for file in record.files.values()} - {(0, 0)} or shrunk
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


def _inherited(done: Steps, like: Steps, enlarge: bool) -> Steps:
    """The steps to run, before this job's own options have their say."""
    if not like:
        return (Recipe(**{name: getattr(done[-1], name) for name in _PASSED_ON if done}),)
    if len(like) > len(done) and like[: len(done)] == done:
        return like[len(done) :]
    for step in done:
        _check_leads_to(step, like, enlarge)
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


def _encoding(recipe: Recipe, chosen: bool, encodings: Sequence[str], as_files: bool) -> str:
    planes = bool(recipe.channels)
    depth = 1 if planes and as_files else recipe.depth
    able = [name for name in encodings if codecs.holds(name, recipe.dtype, depth, planes)]
    if chosen and recipe.encoding not in encodings:
        raise UsageError(
            f"this output takes --encoding {' or '.join(encodings)}, not {recipe.encoding}"
        )
    if not able:
        raise UsageError(f"image files cannot hold {recipe.dtype}; give it to `pack` instead")
    if chosen and recipe.encoding not in able:
        raise UsageError(
            f"{recipe.encoding} cannot hold {depth} channels of {recipe.dtype}; "
            f"use --encoding {' or '.join(able)}"
        )
    if chosen:
        return recipe.encoding
    # Planes are measurements, so they are compressed with loss only on request.
    return next((name for name in able if not (planes and name == "jpeg")), able[0])
