"""Which of a source's files are a job's images: by its channels, and by its pattern."""

from contextlib import suppress

from pipeprep.files.listing import Listing, Samples, group_samples
from pipeprep.files.patterns import Pattern
from pipeprep.model.errors import DataError, UsageError
from pipeprep.model.labels import Target, find_column
from pipeprep.model.recipe import Recipe
from pipeprep.packing.job import Job


def find_samples(job: Job, listing: Listing) -> Samples:
    channels = _channels(job, listing)
    if not listing.names:
        raise DataError(f"there are no images in {listing.tree.label}")
    if channels and listing.tree.is_one_stream:
        raise UsageError("--channels cannot read a compressed tar; decompress it to a plain .tar")
    pattern = Pattern(job.settings.pattern) if job.settings.pattern else _inherited(job, listing)
    return group_samples(listing, channels, job.table.subset, pattern)


def _channels(job: Job, listing: Listing) -> tuple[str, ...]:
    """As given, or else as in the --like store or the resized folder."""
    inherited = job.like_steps or listing.resized.steps or (Recipe(),)
    channels = job.settings.channels or inherited[-1].channels
    if job.like and channels != inherited[-1].channels:
        raise UsageError("--channels differs from the --like store's")
    if channels and job.settings.mode:
        raise UsageError("--channels sets the number of channels, so --mode cannot go with it")
    return Recipe(channels=channels).channels


def _inherited(job: Job, listing: Listing) -> Pattern | None:
    """That of the resized folder, or that of the --like store if it finds its classes here too."""
    if text := listing.resized.options.get("pattern"):
        return Pattern(text) if _columns_of_all(text, listing) else None
    like = job.like
    if not (like and like.labels.target) or job.table.labels or job.table.no_target:
        return None
    if text := like.options.get("pattern"):
        target, columns = like.labels.target, _columns_of_all(text, listing)
        if (name := find_column(target.columns[0], columns)) and _any_known(columns[name], target):
            return Pattern(text)
    return None


def _columns_of_all(text: str, listing: Listing) -> dict[str, list[str]]:
    """None of them, unless every file fits in one way."""
    with suppress(DataError):
        fitting, columns = listing.match(Pattern(text))
        if len(fitting) == len(listing.names):
            return columns
    return {}


def _any_known(values: list[str], target: Target) -> bool:
    return not set(values).isdisjoint(target.classes or ())


def is_unlabelled_test_set(job: Job, samples: Samples) -> bool:
    """Whether a pattern gave the --like store its target, and the folders here are no classes."""
    like, table = job.like, job.table
    if not (like and "pattern" in like.options) or samples.pattern or table.labels:
        return False
    known = set(like.labels.target.classes or ()) if like.labels.target else set()
    folders = {name.rpartition("/")[0] for name in samples.names}
    in_classes = sum(not known.isdisjoint(folder.split("/")) for folder in folders)
    return 2 * in_classes <= len(folders) and not (table.target or table.target_type)
