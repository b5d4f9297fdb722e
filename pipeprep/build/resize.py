"""`resize`: a folder of smaller images, with the same tree and stems."""

import os
import time
from contextlib import ExitStack
from pathlib import Path

from pipeprep.build.conversion import Conversion
from pipeprep.build.folder_output import FolderOutput
from pipeprep.build.preparation import inner_path, like_store, output_paths, scan
from pipeprep.build.recipes import plan_chains
from pipeprep.build.reports import WriteReport, Written
from pipeprep.config.settings import ResizeSettings, TableSettings
from pipeprep.files.folder import Folder
from pipeprep.files.locations import open_tree
from pipeprep.imaging.codecs import SUFFIXES
from pipeprep.imaging.transform import load_transform
from pipeprep.model import conversions
from pipeprep.model.errors import UsageError
from pipeprep.store.stored import is_store_name
from pipeprep.system import disk
from pipeprep.system.progress import Progress


def resize(settings: ResizeSettings) -> WriteReport:
    """Write a smaller copy of each image of `source` into the folder `output`.

    The keywords are the settings of `pipeprep resize`, with `_` for `-`. Raises as `pack` does.
    """
    started = time.perf_counter()
    progress = Progress(settings.quiet)
    paths = output_paths(settings.output, settings)
    if is_store_name(Path(paths[0])):
        raise UsageError(f"resize writes a folder of images; for {paths[0]}, use `pipeprep pack`")
    tree = open_tree(settings.source, settings.text_encoding)
    like, transform = like_store(settings), load_transform(settings.transform)
    like_steps = like.steps[:1] if like else ()
    if not settings.size and not (like_steps and like_steps[0].size):
        raise UsageError("resize needs --size")
    for path in map(os.path.realpath, paths):
        if isinstance(tree, Folder) and Path(os.path.realpath(tree.root)).is_relative_to(path):
            raise UsageError(
                f"the output would hold the source, {tree.label}; choose another folder"
            )

    with disk.writing(settings.output), ExitStack() as stack:
        outputs = [FolderOutput(path, settings, stack) for path in paths]
        catalog = scan(
            tree,
            [out.path for out in outputs],
            TableSettings(no_target=True),
            settings,
            like,
            progress,
        )
        for out in outputs:
            if isinstance(tree, Folder) and any(map(out.holds, tree.link_targets)):
                raise UsageError(f"{tree.label} has links into {out.label}; choose another output")
        chains = plan_chains(
            settings, catalog, like_steps, transform, list(SUFFIXES), as_files=True
        )
        conversion = Conversion(catalog, settings, progress, transform)
        for out, chain in zip(outputs, chains, strict=True):
            out.adopt(chain, conversion, inside_source=inner_path(tree, out.path) is not None)
            if out.missing.any():
                progress.notice(conversion.expectation(out, len(catalog) * out.row_bytes))
        disk.check_space(((out.workspace, out.least_bytes()) for out in outputs), "this")

        conversion.render(outputs, catalog.reading_order(), as_files=True)
        conversion.refuse_faults(outputs, "is not complete")
        written = [_summary(out, out.publish(), conversion) for out in outputs]
    return WriteReport("resize", written, [], time.perf_counter() - started)


def _summary(output: FolderOutput, status: str, conversion: Conversion) -> Written:
    recipe, kept = output.chain.recipe, ~output.missing
    return Written(
        path=output.label,
        status=status,
        format="folder",
        images=int(kept.sum()),
        decoded=output.decoded,
        shape=[*(recipe.size or ()), recipe.depth],
        dtype=recipe.dtype,
        encoding=recipe.encoding,
        bytes=int(output.files["size"].reshape(len(kept), -1)[kept].sum()),
        source_bytes=int(conversion.sizes[kept].sum()),
        conversions=conversions.tally(output.files["conversions"].reshape(len(kept), -1)[kept, 0]),
        skipped=conversion.skipped(output),
        fit=recipe.fit,
    )
