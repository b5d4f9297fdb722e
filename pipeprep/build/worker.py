"""What a worker does with a batch: read, hash and render. It writes nothing."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from pipeprep.files.listing import read_image
from pipeprep.files.tree import File, Tree
from pipeprep.imaging.libraries import library_versions
from pipeprep.imaging.render import Rendered, Sample, per_channel
from pipeprep.imaging.transform import Transform
from pipeprep.model.errors import BadImage, DataError, MissingExtra
from pipeprep.model.recipe import Steps
from pipeprep.system.memory import MemoryBudget, reuse_large_blocks

# Always taken in this order, so that they cannot deadlock.
_FILE_MEMORY = MemoryBudget(1_000_000_000)
_PIXEL_MEMORY = MemoryBudget(1_500_000_000)


class Task(NamedTuple):
    row: int
    files: Sequence[File | bytes | None]  # bytes if already read; None for a missing channel
    size: int
    outputs: Sequence[int]  # the chains to render; with none, the source is only hashed


class Made(NamedTuple):
    row: int
    source: int
    rendered: Rendered
    checksums: list[int]


class Results(NamedTuple):
    sources: dict[int, int]  # by row
    made: list[list[Made]]  # for each chain
    faults: list[tuple[int, int, str]]  # row, chain, cause
    tasks: int


@dataclass(frozen=True)
class Work:
    tree: Tree
    chains: Sequence[Steps] = ()
    channels: tuple[str, ...] = ()
    transform: Transform | None = None
    lenient: bool = False
    as_files: bool = False
    # Lets many threads wait on a network while only a few use the processor.
    turn: AbstractContextManager[Any] = nullcontext()  # noqa: RUF009


def run_batch(work: Work, tasks: Sequence[Task]) -> Results:
    reuse_large_blocks()
    results = Results({}, [[] for _ in work.chains], [], len(tasks))
    for task in tasks:
        try:
            with _FILE_MEMORY.reserve(task.size):
                _run_task(work, task, results)
        except BadImage as error:
            results.faults.extend((task.row, output, str(error)) for output in task.outputs)
        except MemoryError:
            name = next((file.name for file in task.files if isinstance(file, File)), "an image")
            raise DataError(f"out of memory on {name}", advice="Try fewer --jobs.") from None
    return results


def _run_task(work: Work, task: Task, results: Results) -> None:
    files = read_sample(work.tree, task.files, work.channels)
    source = results.sources[task.row] = source_hash(files)
    if not task.outputs:
        return
    sample = Sample(files, work.chains[0][0], work.lenient)
    needed = max(sample.working_bytes(work.chains[output][0]) for output in task.outputs)
    with work.turn, _PIXEL_MEMORY.reserve(needed):
        for output in task.outputs:
            try:
                rendered = sample.render(work.chains[output], work.transform, work.as_files)
            except (BadImage, MissingExtra) as error:
                results.faults.append((task.row, output, str(error)))
                continue
            checksums = list(map(xxh3_64_intdigest, rendered.payloads))
            results.made[output].append(Made(task.row, source, rendered, checksums))
        del sample  # Its decoded pixels must go before the reservation does.


def read_sample(
    tree: Tree, files: Sequence[File | bytes | None], channels: tuple[str, ...]
) -> list[bytes]:
    def read(file: File | bytes | None) -> bytes:
        if file is None:
            raise BadImage("the file is missing")
        return file if isinstance(file, bytes) else read_image(tree, file)

    return per_channel(read, files, channels) if channels else list(map(read, files))


def source_hash(files: Sequence[bytes]) -> int:
    return combined_hash(list(map(xxh3_64_intdigest, files)))


def combined_hash(hashes: Sequence[int]) -> int:
    """A sample's hash from those of its files."""
    if len(hashes) == 1:
        return hashes[0]
    return xxh3_64_intdigest(b"".join(value.to_bytes(8) for value in hashes))


def unfit_for(versions: dict[str, str], tree: Tree, file: File | None, digest: int) -> str | None:
    """Run on a cluster's worker: why it would not make the rows that this machine would."""
    for name, version in library_versions().items():
        if versions.get(name) != version:
            return f"has {name} {version}, not {versions.get(name)}"
    try:
        if file and source_hash([read_image(tree, file)]) != digest:
            return f"sees other content at {tree.path_of(file.name)}"
    except DataError:
        return f"cannot read {tree.label}"
    return None
