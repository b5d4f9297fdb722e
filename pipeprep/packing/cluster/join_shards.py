"""For the commit of a cluster's build: the rows put in order, one shard at a time.

A file that holds exactly a shard is moved into place. Every other shard is first copied together
in a new piece, by a worker if the workers can write, and otherwise here.
"""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from os.path import getsize
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.errors import StoreError
from pipeprep.model.wording import byte_size, counted, printable
from pipeprep.packing.cluster.pieces import inbox_of, piece_writer, raise_if_full, why_unwritable
from pipeprep.packing.output.draft import DamagedDonor, Draft, PartPaths, copy_rows
from pipeprep.packing.plan.planning import Plan
from pipeprep.packing.settle.settling import Settled
from pipeprep.store.formats.contract import Layout
from pipeprep.store.payloads import members_by_part
from pipeprep.system import disk

# A worker takes several seconds to copy this much.
_LARGE_SHARD_BYTES = 2_000_000_000


class _Shard(NamedTuple):
    number: int
    members: Array  # positions among the output's rows


@dataclass(frozen=True)
class _CopyOrder:
    """All that is needed to make one shard from the donors."""

    inbox: Path
    layout: Layout
    entries: Array
    donor_of: Array
    paths: PartPaths


def joined_shards(plan: Plan, settled: Settled) -> tuple[Draft, Array]:
    """A synced draft that holds exactly the output's rows, and their index in it."""
    schema, rows = settled.contents.schema, settled.rows
    entries = plan.scan.journal_entries(schema, rows, settled.contents.index)
    shard_of = settled.layout.parts(rows, 0)
    shards = [_Shard(*shard) for shard in members_by_part(shard_of[:, 0])]
    files = {shard.number: file for shard in shards if (file := _exact_file(settled, shard))}
    if lacking := [shard for shard in shards if shard.number not in files]:
        copies = settled.plan.begin_draft(settled.layout)
        try:
            with inbox_of(copies) as inbox:
                names = _copy_shards(plan, settled, entries, lacking, inbox)
        finally:
            for piece in copies.pieces():
                if not piece.is_finished():  # Half a copy only takes space, which may be short.
                    piece.remove()
        for shard in lacking:
            piece = copies.piece(names[shard.number])
            entries[shard.members] = piece.journal(len(schema)).read()
            files[shard.number] = piece.part_path(shard.number)
    entries["index"]["part"] = shard_of
    return _draft_of_files(settled, entries, files), entries["index"]


def _exact_file(settled: Settled, shard: _Shard) -> str | Path | None:
    """A file that is the shard already, and that nothing writes to any more."""
    donor_of = settled.row_places.donor_of[settled.rows[shard.members]]
    donor = settled.row_places.donors[donor_of[0]]
    index = settled.contents.index[shard.members].ravel()
    part = int(index["part"][0])
    ends = index["offset"] + index["length"] + index["trail"]
    starts = index["offset"] - index["lead"]
    is_exact = (
        donor.can_give_away(part, settled.layout)
        and (donor_of == donor_of[0]).all()
        and (index["part"] == part).all()
        and starts[0] == 0
        and np.array_equal(starts[1:], ends[:-1])
        and ends[-1] == getsize(donor.part_path(part))
    )
    return donor.part_path(part) if is_exact else None


def _copy_shards(
    plan: Plan, settled: Settled, entries: Array, shards: list[_Shard], inbox: Path
) -> dict[int, str]:
    """For each shard's number, the name of a piece that holds it."""
    names: dict[int, str] = {}
    with plan.job.progress.bar("joining", sum(len(one.members) for one in shards)) as advance:
        for shard, name in _copy_on_workers(plan, settled, entries, shards, inbox):
            names[shard.number] = name
            advance(len(shard.members))
        for shard in shards:
            if shard.number not in names:
                names[shard.number] = _copy_shard(_order_for(settled, entries, shard, inbox))
                advance(len(shard.members))
    return names


def _copy_on_workers(
    plan: Plan, settled: Settled, entries: Array, shards: list[_Shard], inbox: Path
) -> Iterator[tuple[_Shard, str]]:
    if not plan.job.settings.scheduler:
        return
    notice, label = plan.job.progress.notice, settled.plan.output.label
    with plan.dispatcher.cluster(plan.dispatcher.plain_work) as cluster:
        if reason := why_unwritable(cluster, [inbox]):
            notice(printable(f"This process joins the shards of {label} itself, as {reason}."))
            return
        size = int(entries["index"]["length"].sum())
        count = len(np.unique(settled.layout.parts(settled.rows, 0)))
        if count < cluster.threads and size > count * _LARGE_SHARD_BYTES:
            notice(
                f"Joining {byte_size(size)} into {counted(count, 'shard')} takes one thread each, "
                f"of the cluster's {cluster.threads:,}. More --shards would be quicker."
            )
        orders = (_order_for(settled, entries, shard, inbox) for shard in shards)
        with closing(cluster.map(_try_to_copy, orders)) as results:
            for shard, result in zip(shards, results, strict=True):
                if isinstance(result, Exception):
                    raise_if_full(result)
                elif (inbox / result).is_dir():
                    yield shard, result


def _order_for(settled: Settled, entries: Array, shard: _Shard, inbox: Path) -> _CopyOrder:
    rows, own = settled.rows[shard.members], entries[shard.members]
    donor_of, paths = settled.row_places.donor_of[rows], []
    for number, donor in enumerate(settled.row_places.donors):
        parts = np.unique(own["index"]["part"][donor_of == number]).tolist()
        paths.append({part: donor.part_path(part) for part in parts}.__getitem__)
    return _CopyOrder(inbox, settled.layout.excerpt(rows), own, donor_of, paths)


def _try_to_copy(order: _CopyOrder) -> str | Exception:
    """Run on a worker. The fault may be in its view of the disk, so the coordinator tries next."""
    try:
        return _copy_shard(order)
    except (OSError, StoreError, DamagedDonor) as error:
        return error


def _copy_shard(order: _CopyOrder) -> str:
    """Returns the name of the new piece."""
    with piece_writer(order.inbox, order.layout, order.entries["index"].shape[1]) as writer:
        copy_rows(writer, np.arange(len(order.entries)), order.entries, order.donor_of, order.paths)
    return writer.draft.folder.name


def _draft_of_files(settled: Settled, entries: Array, files: dict[int, str | Path]) -> Draft:
    """The journal comes first, so that after a kill each file is found, moved or not."""
    draft = settled.plan.begin_draft(settled.layout)
    draft.parts.mkdir()
    journal = draft.journal(entries["index"].shape[1])
    journal.append(entries)
    disk.sync(journal.path)
    for number, file in files.items():
        disk.copy_permissions(journal.path, file)  # As we would set them, not a worker.
        disk.sync(file)
        disk.rename(file, draft.part_path(number))
    return draft
