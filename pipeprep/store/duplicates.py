"""Images that are the same, or nearly so: within a store and between stores.

Identical images have the same stored bytes. Near-duplicates are found from signatures, which a
store with folds keeps, and which are otherwise taken from the stored pixels. The few pairs that
signatures bring together are then compared by their stored pixels.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from pipeprep.imaging.detail import details_agree, fine_thumbnail, is_blank, is_mostly_blank
from pipeprep.imaging.signature import SIGNATURE_BYTES, THUMBNAIL_BYTES, SignatureCollector
from pipeprep.model.arrays import Array, locate, split_by, texts
from pipeprep.model.errors import StoreError
from pipeprep.model.labels import Labels
from pipeprep.model.schema import Field
from pipeprep.model.wording import listed
from pipeprep.store.contents import Contents
from pipeprep.store.formats.contract import Stored
from pipeprep.store.payloads import read_payloads, runs_of, values_of
from pipeprep.system.executor import Threads, core_count, map_in_order
from pipeprep.system.open_files import PathOf
from pipeprep.tables.folds.drawing import UNASSIGNED
from pipeprep.tables.folds.groups import equal_pairs, joined
from pipeprep.tables.folds.near_duplicates import near_pairs

IdPairs = list[tuple[str, str]]
ImageOf = Callable[[int], Array]  # gives a row's stored pixels
# So few plain images may be copies of one swatch, and keeping them together costs nothing.
_FEW_BLANKS = 4
_FAR_MORE = 8


@dataclass(frozen=True)
class Duplicates:
    ids: list[str]
    labels: list[str]
    conflicting: bool  # whether their targets differ
    identical: bool  # False if some are only nearly the same


def blank_rows(checksums: Array, image_of: ImageOf, kept: Array, fold_count: int) -> Array:
    """Which rows are identical only because they show nothing, and so cannot leak.

    They are empty tiles, and placeholders: mostly blank, and either about to swamp a fold or
    spread over the `kept` folds already.
    """
    _, first_rows, image_of_row, uses = np.unique(
        checksums, return_index=True, return_inverse=True, return_counts=True
    )
    repeated = np.flatnonzero(uses > _FEW_BLANKS)
    if not len(repeated):
        return np.zeros(len(checksums), bool)
    placed = np.unique((image_of_row * fold_count + kept)[kept != UNASSIGNED])
    is_spread = np.bincount(placed // fold_count, minlength=len(uses)) > 1
    may_be_placeholder = is_spread | _swamp_a_fold(uses, fold_count)
    blank = np.zeros(len(uses), bool)
    for image in repeated.tolist():
        pixels = image_of(int(first_rows[image]))
        blank[image] = is_blank(pixels) or (may_be_placeholder[image] and is_mostly_blank(pixels))
    rows: Array = blank[image_of_row]
    return rows


def swamped_fold_notes(contents: Contents) -> list[str]:
    if not contents.folds or (folds := contents.labels.folds) is None:
        return []
    checksums, notes = contents.rows["checksum"], []
    images, uses = np.unique(checksums, return_counts=True)
    for image in images[_swamp_a_fold(uses, contents.folds["count"])]:
        rows = np.flatnonzero(checksums == image)
        if not np.ptp(folds[rows]):
            ids = listed(texts(contents.labels.ids[rows]), 3)
            notes.append(
                f"{len(rows):,} rows are one image, and fill much of fold {folds[rows[0]]}: {ids}. "
                "If it is a placeholder, leave those rows out and add --overwrite."
            )
    return notes


def _swamp_a_fold(uses: Array, fold_count: int) -> Array:
    """Which images would make up half a fold, and repeat far more than most do."""
    swamp: Array = uses > max(uses.sum() / fold_count / 2, _FAR_MORE * np.median(uses))
    return swamp


def near_duplicates(signatures: Array, image_of: ImageOf) -> Array:
    """Pairs of rows, (K, 2), closest first. Pages of text have like thumbnails, and are none."""
    pairs = near_pairs(signatures)
    hashes = signatures[:, THUMBNAIL_BYTES:][pairs]
    agree = (hashes[:, 0] == hashes[:, 1]).all(axis=1)
    thumbnail = lru_cache(1024)(lambda row: fine_thumbnail(image_of(row)))
    unsure = np.flatnonzero(~agree)
    # One set of copies after another, so that the cache holds them all.
    unsure = unsure[np.argsort(joined(np.arange(len(signatures)), pairs)[pairs[unsure, 0]])]
    agree[unsure] = [details_agree(*map(thumbnail, pair)) for pair in pairs[unsure].tolist()]
    confirmed: Array = pairs[agree]
    return confirmed


def duplicate_sets(
    entries: Array, labels: Labels, signatures: Array, image_of: ImageOf
) -> list[Duplicates]:
    """Those with conflicting labels come first."""
    checksums = entries["checksum"]
    pairs = np.concatenate([equal_pairs(checksums), near_duplicates(signatures, image_of)])
    sets = joined(np.arange(len(labels)), pairs)
    repeated = np.flatnonzero(np.bincount(sets)[sets] > 1)
    repeated = repeated[np.argsort(sets[repeated], kind="stable")]
    found = [
        Duplicates(
            texts(labels.ids[rows]),
            [labels.name_of_target(row) for row in rows],
            conflicting=_targets_differ(labels, rows),
            identical=bool((checksums[rows] == checksums[rows[0]]).all()),
        )
        for rows in split_by(repeated, sets[repeated])
    ]
    return sorted(found, key=lambda one: (not one.conflicting, one.ids))


def _targets_differ(labels: Labels, rows: Array) -> bool:
    """Row by row, since a large multi-label target is made dense only as it is read."""
    targets = labels.targets
    return targets is not None and any((targets[row] != targets[rows[0]]).any() for row in rows)


def shared_images(
    stores: tuple[Stored, Stored], signatures: tuple[Array, Array]
) -> tuple[IdPairs, IdPairs]:
    """Pairs of ids with the same source file or stored bytes, and then near-duplicates."""
    first, second = (one.contents for one in stores)

    def image_of(row: int) -> Array:
        one, place = (stores[0], row) if row < len(first) else (stores[1], row - len(first))
        (pixels,) = read_images(one.part_path, one.contents.schema[0], one.contents.rows[[place]])
        return pixels

    by_source, by_bytes = (
        locate(first.rows[name], second.rows[name]) for name in ("source", "checksum")
    )
    twins = np.where(by_source >= 0, by_source, by_bytes)
    pairs = near_duplicates(np.concatenate(signatures), image_of)
    sets = joined(np.arange(len(first) + len(second)), pairs)
    near_twins = np.where(twins < 0, locate(sets[: len(first)], sets[len(first) :]), -1)

    def named(partners: Array) -> IdPairs:
        rows = np.flatnonzero(partners >= 0)
        ids = texts(first.labels.ids[rows]), texts(second.labels.ids[partners[rows]])
        return list(zip(*ids, strict=True))

    return named(twins), named(near_twins)


def signatures_of(stored: Stored, rows: Array | slice = slice(None)) -> Array:
    contents = stored.contents
    if contents.signatures is not None:
        kept: Array = contents.signatures[rows]
        return kept
    return signatures_from_payloads(stored.part_path, contents.schema[0], contents.rows[rows])


def read_images(part_path: PathOf, image: Field, entries: Array) -> Iterator[Array]:
    sizes = entries[["height", "width"]].tolist()
    for payload, size in zip(read_payloads(part_path, entries), sizes, strict=True):
        if payload is None:
            raise StoreError("a stored image is damaged", advice="`pipeprep verify` names it.")
        yield values_of(image, payload, size)


def signatures_from_payloads(part_path: PathOf, image: Field, entries: Array) -> Array:
    def of_run(run: Array) -> Array:
        collector = SignatureCollector()
        for pixels in read_images(part_path, image, entries[run]):
            collector.add(pixels)
        return collector.result()

    if not len(entries):
        return np.empty((0, SIGNATURE_BYTES), np.uint8)
    threads = core_count()
    runs = runs_of(entries["length"])
    return np.concatenate(list(map_in_order(of_run, runs, Threads(threads), threads)))
