"""From the options, a --like store and a resized source to the steps that a job will run.

A store's recipe is a *chain* of steps: one if it was packed from originals, and one more for each
resized folder or other store that changed the pixels on the way.
`--like` and `prepare` repeat the whole chain.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

from pipeprep.build import decoding
from pipeprep.build.job import Job
from pipeprep.build.probe import Probe
from pipeprep.build.repack.steps import steps_to_run, unchanged_step
from pipeprep.imaging import codecs
from pipeprep.imaging.transform import check_given_again
from pipeprep.imaging.user_decoder import check_decoder_given
from pipeprep.model.errors import UsageError
from pipeprep.model.geometry import Size, geometry_for
from pipeprep.model.recipe import FREE_ASPECT_FITS, MOST_STEPS, Recipe, Steps, differences
from pipeprep.model.wording import dimensions
from pipeprep.tables.catalog import Catalog

_OPTION_FIELDS = {field.name for field in fields(Recipe)} - {
    "size",
    "transform",
    "transform_hash",
    "from_rows",
    *decoding.FIELDS,
}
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
    store = job.source_store.contents if job.source_store else None
    done = store.steps if store else done
    if store and like in ((), done):
        earlier: list[Recipe] = []
        base = unchanged_step(store)
    else:
        *earlier, base = _inherited(done, like, settings.enlarge, store is not None)
    check_given_again((*earlier, base), transform, "--transform again")
    if not done:
        check_decoder_given((*earlier, base), job.decoder, "--decode again")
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
    given |= decoding.given_fields(job, (*done, *earlier), base, probe)
    recipe = replace(base, **given)
    if settings.mode and recipe.planes not in (0, Recipe(mode=settings.mode).depth):
        raise UsageError("--bands, or several windows, set the channels; leave out --mode")
    lossy = given.get("encoding") in ("jpeg", "webp")
    if not (done or like or lossy or "dtype" in given) and probe.all_deep(recipe):
        recipe = replace(recipe, dtype="uint16")
    chosen = "encoding" in given or (bool(like) and recipe.encoding in encodings)
    if store and recipe.encoding in encodings:
        chosen = chosen or codecs.holds(recipe.encoding, recipe.dtype, recipe.depth, False)
    recipe = replace(recipe, encoding=_encoding(recipe, chosen, encodings, job.format.in_place))
    sizes: Sequence[Size | None] = settings.size or [recipe.size]
    if recipe.fit in FREE_ASPECT_FITS and None in sizes:
        raise UsageError(f"--fit {recipe.fit} needs --size, the length of that side")
    chains = [Chain(done, (*earlier, replace(recipe, size=size).canonical())) for size in sizes]
    shrunk = {(file.height, file.width) for file in record.files.values()} if record else set()
    if store:
        chains = [Chain(done, steps_to_run(store, chain.todo, encodings)) for chain in chains]
        shrunk = set(store.rows[["height", "width"]].tolist())
    if max(len(chain.steps) for chain in chains) > MOST_STEPS:
        raise UsageError(f"a recipe has at most {MOST_STEPS} steps; start from the originals")
    # Steps that a store already has were asked for once, and need not be asked for again.
    accepted = [like, *(old.steps for old in probe.existing)]
    for chain in chains:
        if chain.todo and chain.steps not in accepted and not settings.enlarge:
            _refuse_enlarging(chain, shrunk - {(0, 0)})
    return chains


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
    if not like:
        if not done:
            return (Recipe(),)
        passed_on = {name: getattr(done[-1], name) for name in _PASSED_ON}
        return (Recipe(**passed_on, **decoding.after(done[-1])),)
    rest = like[len(done) :]
    if rest and like[: len(done)] == done and (from_rows or not rest[0].from_rows):
        return rest
    for step in done:
        _check_leads_to(step, like, enlarge)
    if done:
        like = decoding.continued(like, done, from_rows)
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
    planes = bool(recipe.planes)
    depth = 1 if recipe.channels and as_files else recipe.depth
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
            f"{recipe.encoding} cannot hold {depth} channels of {recipe.dtype}; "
            f"use --encoding {' or '.join(able)}"
        )
    if chosen:
        return recipe.encoding
    # Planes are measurements, so they are compressed with loss only on request.
    return next((name for name in able if not (planes and name == "jpeg")), able[0])
