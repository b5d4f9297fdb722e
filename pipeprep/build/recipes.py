"""From options, a --like store and a resized source to the steps that a job will run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace

from pipeprep.build.worker import read_sample
from pipeprep.config.settings import BuildSettings
from pipeprep.imaging import codecs
from pipeprep.imaging.registry import open_picture
from pipeprep.imaging.render import Sample
from pipeprep.imaging.transform import Transform, check_given_again
from pipeprep.model.errors import BadImage, UsageError
from pipeprep.model.recipe import FREE_ASPECT_FITS, Recipe, Shape, Steps, differences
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


def planned_channels(settings: BuildSettings, done: Steps, like: Steps) -> tuple[str, ...]:
    given = settings.channels or (Recipe(), *done, *like)[-1].channels
    if like and given != like[-1].channels:
        raise UsageError("--channels differs from the --like store's")
    if given and settings.mode:
        raise UsageError("--channels sets the number of channels, so --mode cannot go with it")
    Recipe(channels=given)
    return given


def plan_chains(
    settings: BuildSettings,
    catalog: Catalog,
    like: Steps,
    transform: Transform | None,
    encodings: Sequence[str],
    as_files: bool = False,
) -> list[Chain]:
    """A chain for each size. `encodings` are those the output can have, the preferred first."""
    done = catalog.listing.resized.steps if catalog.listing.resized else ()
    *earlier, base = _inherited(done, like)
    check_given_again((*earlier, base), transform, "--transform again")
    given = {name: value for name in _OPTION_FIELDS if (value := getattr(settings, name))}
    if transform and all(step.transform_hash != transform.hash for step in done + like):
        for step in filter(lambda step: step.transform, done):
            raise UsageError(
                f"the source was resized with the transform {step.transform} as it then was, and a "
                "store can have only one; resize it again"
            )
        given |= {"transform": transform.name, "transform_hash": transform.hash}
    recipe = replace(base, **given)
    lossy = given.get("encoding") in ("jpeg", "webp")
    if not (done or like or lossy or "dtype" in given) and _all_deep(catalog):
        recipe = replace(recipe, dtype="uint16")
    chosen = "encoding" in given or (bool(like) and recipe.encoding in encodings)
    recipe = replace(recipe, encoding=_encoding(recipe, chosen, encodings, as_files))
    sizes = settings.size or [recipe.size]
    for size in set(settings.size) - {recipe.size}:
        for step in earlier:
            if step.size and (size[0] > step.size[0] or size[1] > step.size[1]):
                raise UsageError(
                    f"the --like store's images were first resized to {dimensions(step.size)}, so "
                    f"{dimensions(size)} would only enlarge them",
                    advice="Pack the training store at this size from its originals first.",
                )
    return [Chain(done, (*earlier, replace(recipe, size=size).canonical())) for size in sizes]


def _inherited(done: Steps, like: Steps) -> Steps:
    """The steps to run, before this job's own options have their say."""
    if not like:
        return (Recipe(**{name: getattr(done[-1], name) for name in _PASSED_ON if done}),)
    if len(like) > len(done) and like[: len(done)] == done:
        return like[len(done) :]
    for step in done:
        _check_leads_to(step, like)
    applied = {step.transform_hash for step in done}
    return tuple(
        replace(step, transform=None, transform_hash=None)
        if step.transform_hash in applied
        else step
        for step in like
    )


def _check_leads_to(resized: Recipe, like: Steps) -> None:
    """Its images may be larger than the --like store's, but must not have lost what those have."""
    wanted = like[0]
    (height, width), (least_height, least_width) = resized.size or (1, 1), wanted.size or (0, 0)
    same_frame = resized.fit == wanted.fit and height * least_width == width * least_height
    if (
        not (same_frame or resized.fit in FREE_ASPECT_FITS or not wanted.size)
        or height < least_height
        or width < least_width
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


def _readable_samples(catalog: Catalog) -> Iterator[list[bytes]]:
    for row in catalog.reading_order():
        try:
            yield read_sample(catalog.listing.tree, catalog.files_of(row), ())
        except BadImage:
            continue


def _all_deep(catalog: Catalog) -> bool:
    """Stops at the first 8-bit image, which is nearly always the first image."""
    found = False
    for files in _readable_samples(catalog):
        try:
            if not all(open_picture(data, use_profile=False).deep for data in files):
                return False
        except BadImage:
            continue
        found = True
    return found


def row_shape(catalog: Catalog, recipe: Recipe, like: Shape | None) -> Shape:
    """By the recipe's size; failing that, the --like store's or the first image's."""
    if size := recipe.size or (like and like[:2]):
        return size[0], size[1], recipe.depth
    for files in _readable_samples(catalog):
        try:
            return Sample(files, recipe).shape(recipe)
        except BadImage:
            continue
    return 1, 1, recipe.depth  # No image can be read, and the run will say why.
