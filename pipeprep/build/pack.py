"""`pack`: images and a label table into one store for each size."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipeprep.build.conversion import Conversion
from pipeprep.build.preparation import like_store, output_paths, scan
from pipeprep.build.recipes import Chain, plan_chains, row_shape
from pipeprep.build.reports import WriteReport, Written
from pipeprep.build.store_output import StoreOutput
from pipeprep.config.settings import PackSettings
from pipeprep.files.locations import open_tree
from pipeprep.imaging import codecs
from pipeprep.imaging.libraries import library_versions
from pipeprep.imaging.transform import load_transform
from pipeprep.model import conversions
from pipeprep.model.arrays import Array, blanks
from pipeprep.model.errors import DataError, UsageError
from pipeprep.model.labels import FOLD, named_column
from pipeprep.model.recipe import FREE_ASPECT_FITS
from pipeprep.model.wording import byte_size
from pipeprep.store.contents import ROW, Contents
from pipeprep.store.duplicates import duplicate_count
from pipeprep.store.formats.contract import Format
from pipeprep.store.stored import format_for, is_store_name
from pipeprep.system import disk
from pipeprep.system.progress import Progress
from pipeprep.tables.catalog import Catalog
from pipeprep.tables.folds import FoldSpec, draw_folds
from pipeprep.tables.groups import equal_pairs, group_numbers, joined


def pack(settings: PackSettings) -> WriteReport:
    """Write the images of `source` into `store`, or bring an existing store up to date.

    The keywords are the settings of `pipeprep pack`, with `_` for `-`. Raises UsageError, DataError
    (whose `faults` name every bad image) or StoreError; the finished work is kept.
    """
    started = time.perf_counter()
    progress = Progress(settings.quiet)
    paths = output_paths(settings.store, settings)
    if is_store_name(Path(settings.source)) and not is_store_name(Path(paths[0])):
        raise UsageError("the images come first, and then the store: pack SOURCE STORE")
    store_format = format_for(Path(paths[0]))
    _check_usage(settings, store_format)
    tree = open_tree(settings.source, settings.text_encoding)
    like, transform = like_store(settings), load_transform(settings.transform)

    with disk.writing(settings.store), ExitStack() as stack:
        outputs = [StoreOutput(path, settings, stack) for path in paths]
        catalog = scan(
            tree, [output.path for output in outputs], settings, settings, like, progress
        )
        # A tf.data buffer cannot mix shards that each hold one class.
        if settings.shuffle or (store_format.sharded and catalog.classes_are_folders):
            catalog = catalog.shuffled(settings.seed)
        chains = plan_chains(
            settings, catalog, like.steps if like else (), transform, store_format.encodings
        )
        folds = _fold_spec(settings, catalog)
        for output, chain in zip(outputs, chains, strict=True):
            output.adopt(chain, _plan(catalog, chain, like, folds, settings))

        conversion = Conversion(catalog, settings, progress, transform)
        _make_rows(conversion, outputs, folds, progress)
        conversion.refuse_faults(outputs, "was not written")

        finished = [_complete(conversion, output, folds) for output in outputs]
        written = [
            _summary(output, contents, output.publish(contents, conversion))
            for output, contents in zip(outputs, finished, strict=True)
        ]
    notes = [*catalog.notes, *_blank_groups(catalog, folds)]
    notes += [note for output in outputs for note in output.notes()]
    return WriteReport("pack", written, notes, time.perf_counter() - started)


def _check_usage(settings: PackSettings, store_format: Format) -> None:
    if settings.fit in FREE_ASPECT_FITS:
        raise UsageError(f"--fit {settings.fit} is for resize; a store's images are of one size")
    if settings.shards and not store_format.sharded:
        raise UsageError("--shards is for TFRecord stores, whose names end in .tfrec")
    if settings.group and not settings.folds:
        raise UsageError("--group needs --folds")


def _fold_spec(settings: PackSettings, catalog: Catalog) -> FoldSpec | None:
    if not settings.folds:
        return None
    if catalog.labels.folds is not None:
        raise UsageError(
            "the table has a fold column already; drop --folds to use it, or rename it"
        )
    group = settings.group and named_column(settings.group, catalog.labels.columns, "--group")
    if group and blanks(catalog.labels.columns[group]).all():
        raise DataError(f"--group {group}: the column is blank in every row")
    return FoldSpec(settings.folds, group, settings.seed)


def _blank_groups(catalog: Catalog, folds: FoldSpec | None) -> list[str]:
    if not (folds and folds.group and (count := blanks(catalog.labels.columns[folds.group]).sum())):
        return []
    return [f"{folds.group} is blank in {count:,} of {len(catalog):,} rows; each is its own group."]


def _plan(
    catalog: Catalog,
    chain: Chain,
    like: Contents | None,
    folds: FoldSpec | None,
    settings: PackSettings,
) -> Contents:
    shape = row_shape(catalog, chain.recipe, like.shape if like else None)
    try:
        chain.recipe.check_shape(shape)
    except UsageError:
        raise DataError("the images are too large to store as they are; give --size") from None
    return Contents(
        chain.steps,
        shape,
        catalog.labels,
        np.broadcast_to(np.zeros((), ROW), len(catalog)),
        left_out=catalog.left_out,
        folds=vars(folds) if folds else None,
        shards=settings.shards,
        libraries=library_versions(),
    )


def _make_rows(
    conversion: Conversion,
    outputs: Sequence[StoreOutput],
    folds: FoldSpec | None,
    progress: Progress,
) -> None:
    order = conversion.catalog.reading_order()
    in_order = bool((np.diff(order) > 0).all())
    for output in outputs:
        output.find_donors(conversion)
        if folds and output.format.sharded:
            # Records go into their fold's shard, so copies of a file must be known beforehand.
            _, size_of, uses = np.unique(conversion.sizes, return_inverse=True, return_counts=True)
            conversion.hash(uses[size_of] > 1)
            _draw_folds(conversion, output, folds, output.known_checksums(conversion))
        output.begin(conversion, None if in_order else order)
    disk.check_space(((output.workspace, output.least_bytes()) for output in outputs), "this")
    for output in outputs:
        if output.least_bytes():
            progress.notice(_expectation(conversion, output))
    conversion.render(outputs, order)
    if not in_order:
        for output in outputs:
            _write_again(conversion, output)


def _complete(conversion: Conversion, output: StoreOutput, folds: FoldSpec | None) -> Contents:
    if folds:
        expected = output.plan.labels.folds
        _draw_folds(conversion, output, folds, output.writer.entries["checksum"])
        # Different files that came out as the same pixels show only now.
        if expected is not None and np.any(output.plan.labels.folds != expected):
            _write_again(conversion, output)
    return output.complete(conversion)


def _write_again(conversion: Conversion, output: StoreOutput) -> None:
    """Start over with what has been written as a donor, so that nothing is decoded twice."""
    output.writer.close()
    output.find_donors(conversion)
    output.begin(conversion)


def _draw_folds(
    conversion: Conversion, output: StoreOutput, spec: FoldSpec, checksums: Array
) -> None:
    labels = conversion.catalog.labels
    copies = np.concatenate([equal_pairs(conversion.sources), equal_pairs(checksums)])
    groups = joined(group_numbers(labels, spec.group), copies)
    if output.fold_groups is None or not np.array_equal(groups, output.fold_groups):
        columns = labels.columns | {FOLD: draw_folds(labels, groups, spec, output.old_folds())}
        output.plan = replace(output.plan, labels=replace(labels, columns=columns))
        output.fold_groups = groups


def _expectation(conversion: Conversion, output: StoreOutput) -> str:
    count, plan = len(conversion.catalog), output.plan
    source_bytes = int(conversion.sizes.sum())
    copied = plan.recipe.encoding == "jpeg" and plan.recipe.size is None
    expected = min(count * output.row_bytes, source_bytes) if copied else count * output.row_bytes
    lines = [conversion.expectation(output, expected)]
    recipe = replace(plan.recipe, encoding="jpeg")
    as_jpeg = count * codecs.typical_bytes(recipe, plan.shape)
    if 2 * as_jpeg < expected and codecs.holds(
        "jpeg", recipe.dtype, recipe.depth, bool(recipe.channels)
    ):
        where = "" if "jpeg" in output.format.encodings else ".h5 with "
        lines.append(f"  ({where}--encoding jpeg: about {byte_size(as_jpeg)}, slower to read)")
    return "\n".join(lines)


def _summary(output: StoreOutput, contents: Contents, status: str) -> Written:
    folds = contents.labels.folds
    return Written(
        path=output.label,
        status=status,
        format=output.format.name,
        images=len(contents.rows),
        decoded=output.decoded,
        shape=list(contents.shape),
        dtype=contents.recipe.dtype,
        encoding=contents.recipe.encoding,
        bytes=output.format.size(output.path),
        source_bytes=contents.source_bytes,
        conversions=conversions.tally(contents.rows["conversions"]),
        skipped=contents.skipped,
        target=str(contents.labels.target) if contents.labels.target else None,
        id_column=contents.labels.id_column,
        folds=[] if folds is None else np.unique(folds, return_counts=True)[1].tolist(),
        duplicates=duplicate_count(contents.rows),
    )
