"""The first steps of both `resize` and `pack`."""

import os
from collections.abc import Sequence
from pathlib import Path

from pipeprep.build.recipes import planned_channels
from pipeprep.config.resolve import sized_paths
from pipeprep.config.settings import BuildSettings, TableSettings
from pipeprep.files import urls
from pipeprep.files.folder import Folder
from pipeprep.files.listing import list_images
from pipeprep.files.names import from_system
from pipeprep.files.tree import Tree
from pipeprep.model.errors import UsageError
from pipeprep.model.recipe import CHOICES, Recipe
from pipeprep.store.contents import Contents
from pipeprep.store.fetch import local_store
from pipeprep.store.stored import open_whole
from pipeprep.system.progress import Progress
from pipeprep.tables.catalog import Catalog, read_catalog


def output_paths(template: str, settings: BuildSettings) -> list[str]:
    """Also checks the recipe's options, so that a mistyped one fails before any scanning."""
    if urls.is_url(template):
        raise UsageError("the output must be a local path; upload it afterwards")
    choices = {name: value for name in CHOICES if (value := getattr(settings, name))}
    for size in settings.size or [None]:
        Recipe(size=size, **choices)
    return sized_paths(template, settings.size)


def like_store(settings: BuildSettings) -> Contents | None:
    return open_whole(local_store(settings.like)).contents if settings.like else None


def inner_path(tree: Tree, path: Path) -> str | None:
    """Where a local path lies within a source folder, if it does."""
    if isinstance(tree, Folder) and path.is_relative_to(root := os.path.realpath(tree.root)):
        return from_system(path.relative_to(root).as_posix())
    return None


def scan(
    tree: Tree,
    outputs: Sequence[Path],
    table: TableSettings,
    settings: BuildSettings,
    like: Contents | None,
    progress: Progress,
) -> Catalog:
    exclude = tuple(f"{inner}/" for path in outputs if (inner := inner_path(tree, path)))
    with progress.bar("scanning") as advance:
        listing = list_images(tree, advance, exclude)
    done = listing.resized.steps if listing.resized else ()
    channels = planned_channels(settings, done, like.steps if like else ())
    return read_catalog(listing, channels, table, like.labels if like else None)
