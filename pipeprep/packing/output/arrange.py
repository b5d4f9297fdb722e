"""For the commit: a draft that holds exactly the output's rows, in their order and layout."""

from collections.abc import Sequence
from contextlib import ExitStack, closing

import numpy as np

from pipeprep.model.arrays import Array
from pipeprep.model.schema import PLACE
from pipeprep.packing.inputs.sources import Sources
from pipeprep.packing.output.draft import LARGEST_WRITE_BYTES, Draft, DraftWriter
from pipeprep.packing.settle.settling import Settled
from pipeprep.store.formats.contract import IN_PLACE
from pipeprep.store.payloads import read_rows, runs_of
from pipeprep.system.open_files import PathOf

PartPaths = Sequence[PathOf]  # one for each donor


class DamagedDonor(Exception):
    """A payload differs from its checksum, though the plan took it for intact."""


def arranged(sources: Sources, settled: Settled) -> tuple[Draft, Array]:
    """The synced draft, and the rows' index in it. Rows that are not in position are copied."""
    rows, index, supply = settled.rows, settled.contents.index, settled.supply
    if ready := _rows_in_position(settled):
        writer = supply.donors[-1].writer_after(ready, settled.layout)
    else:
        draft = settled.plan.begin_draft(settled.layout)
        writer = DraftWriter.of_new(draft, settled.layout, index.shape[1])
    with closing(writer):
        rest = rows[ready:]
        entries = sources.journal_entries(settled.contents.schema, rest, index[ready:])
        paths = [donor.part_path for donor in supply.donors]
        copy_rows(writer, rest, entries, supply.donor_of[rest], paths)
        writer.sync()
    return writer.draft, writer.entries()["index"] if len(rest) else index


def staged_changes(settled: Settled) -> tuple[Draft, Array]:
    """The same for an output that is updated in place. Its one draft holds only what changes."""
    donors, index = settled.supply.donors, settled.contents.index.copy()
    for number, donor in enumerate(donors):
        if not donor.draft:
            index["part"][settled.supply.donor_of[settled.rows] == number] = IN_PLACE
    newest = donors[-1]
    if newest.draft and not settled.decoded:  # A killed run may not have synced it.
        with closing(newest.writer_after(len(newest.ids), settled.layout)) as writer:
            writer.sync()
    return newest.draft or settled.plan.begin_draft(settled.layout), index


def copy_rows(
    writer: DraftWriter, rows: Array, entries: Array, donor_of: Array, paths: PartPaths
) -> None:
    """Append these planned rows, whose journal entries say where their donors have them."""
    index = entries["index"]
    with ExitStack() as stack:
        donors = [
            stack.enter_context(closing(read_rows(path, index[donor_of == number])))
            for number, path in enumerate(paths)
        ]
        for run in runs_of(index["length"].sum(axis=1), LARGEST_WRITE_BYTES):
            own, payloads = entries[run], []
            for donor in donor_of[run].tolist():
                if (row := next(donors[donor])) is None:
                    raise DamagedDonor
                payloads += row
            for name in PLACE:
                own["index"][name] = 0
            writer.append(rows[run], own, payloads)


def _rows_in_position(settled: Settled) -> int:
    """How many rows the newest draft has, if they are the output's first, in its layout."""
    supply, rows = settled.supply, settled.rows
    theirs = supply.donor_of[rows] == len(supply.donors) - 1
    count = int(np.count_nonzero(theirs))
    is_a_beginning = (
        supply.donors[-1].can_go_on_under(settled.layout)
        and theirs[:count].all()
        and np.array_equal(supply.position[rows[:count]], np.arange(count))
        and np.array_equal(
            settled.contents.index["part"][:count], settled.layout.parts(rows[:count], 0)
        )
    )
    return count if is_a_beginning else 0
