"""What a build was asked to do, before any image has been looked at."""

import os
from dataclasses import dataclass
from pathlib import Path

from pipeprep.config.resolve import sized_paths
from pipeprep.config.settings import BuildSettings, TableSettings
from pipeprep.fields import load_transform
from pipeprep.files import urls
from pipeprep.files.tree import Tree
from pipeprep.imaging.functions.transform import Transform
from pipeprep.imaging.functions.user_decoder import UserDecoder, load_decoder
from pipeprep.model.errors import UsageError
from pipeprep.model.recipe import Recipe, Steps
from pipeprep.store.contents import Contents
from pipeprep.store.formats.contract import Format
from pipeprep.store.like import read_like
from pipeprep.system.progress import Progress


@dataclass(frozen=True)
class Output:
    """A store or a resized folder that is to be brought up to date."""

    label: str  # as the user wrote it
    path: Path  # with links resolved
    format: Format

    @property
    def workspace(self) -> Path:
        return self.format.workspace(self.path)


@dataclass(frozen=True)
class Job:
    settings: BuildSettings
    table: TableSettings
    tree: Tree
    template: str  # the output's path, with {size} in it if there are several
    outputs: tuple[Output, ...]  # one for each size
    like: Contents | None
    transform: Transform | None
    decoder: UserDecoder | None
    shards: int | None

    @property
    def format(self) -> Format:
        return self.outputs[0].format

    @property
    def progress(self) -> Progress:
        return Progress(self.settings.quiet)

    @property
    def can_delegate(self) -> bool:
        """Whether there are workers that might write shards themselves."""
        return bool(self.settings.scheduler) and self.format.sharded

    @property
    def like_steps(self) -> Steps:
        """A resized folder takes the first step alone, and leaves the rest to `pack`."""
        steps = self.like.steps if self.like else ()
        return steps if self.format.holds_table else steps[:1]

    def outputs_within(self, tree: Tree) -> tuple[str, ...]:
        """The prefixes of the outputs that lie in a source folder, for its scan to pass over."""
        return tuple(f"{name}/" for output in self.outputs if (name := tree.name_of(output.path)))


def make_job(
    settings: BuildSettings,
    table: TableSettings,
    tree: Tree,
    template: str,
    output_format: Format,
    shards: int | None = None,
) -> Job:
    if urls.is_url(template):
        raise UsageError("the output must be a local path; upload it afterwards")
    for size in settings.size:  # So that a size past the limit fails before a long scan.
        Recipe(size=size, fit=settings.fit or Recipe.fit)
    outputs = tuple(
        Output(label, Path(os.path.realpath(label)), output_format)
        for label in sized_paths(template, settings.size)
    )
    decoder = load_decoder(settings.decode)
    like = read_like(settings.like) if settings.like else None
    functions = load_transform(settings.transform), decoder and decoder.for_processes()
    return Job(settings, table, tree, template, outputs, like, *functions, shards)
