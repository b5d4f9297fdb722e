"""A user's function can change in ways that no recipe shows, so a few old rows are made again."""

import io
from contextlib import closing
from dataclasses import replace

import numpy as np
from PIL import Image

from pipeprep.imaging.functions.fingerprint import TOLERANCE, level_of
from pipeprep.model.arrays import Array, texts
from pipeprep.model.errors import Fault, StoreError
from pipeprep.model.schema import IMAGE, Field
from pipeprep.packing.plan.planning import OutputPlan, Plan
from pipeprep.packing.plan.reuse import Donor
from pipeprep.store.payloads import read_rows, values_of

_ROWS, _REPEATS = 8, 16
# Two resizing libraries round differently, and a lossy encoding adds to that.
_OTHER_LIBRARIES_TOLERANCE = 3

_Row = list[Array]  # the values of each field


def with_checked_donors(plan: Plan) -> Plan:
    """Raises if an existing output has other rows than this job makes. Such a draft is left out."""
    outputs = [_checked(plan, number) for number in range(len(plan.outputs))]
    return replace(plan, outputs=outputs)


def _checked(plan: Plan, number: int) -> OutputPlan:
    output = plan.outputs[number]
    names = [step.transform for step in output.steps]
    names += [step.decode for step in output.steps if not step.from_rows]
    if not any(names):
        return output
    row_places, kept = output.row_places, list[Donor]()
    donor_of = np.full_like(row_places.donor_of, -1)
    for place, donor in enumerate(row_places.donors):
        rows = np.flatnonzero(row_places.donor_of == place)
        changed = _changed(plan, number, donor, rows[:: -(-len(rows) // _ROWS) or 1])
        if not changed:
            donor_of[rows] = len(kept)
            kept.append(donor)
        elif not donor.draft:
            raise StoreError(
                f"{output.output.label} was made with another recipe: "
                f"{' or '.join(filter(None, names))} now gives other results",
                [Fault(name, "is not as stored") for name in changed],
                "Add --overwrite to replace it, or choose another name.",
            )
    return replace(output, row_places=replace(row_places, donors=kept, donor_of=donor_of))


def _changed(plan: Plan, number: int, donor: Donor, rows: Array) -> list[str]:
    """The ids of those that differ by more than a random function's results do among themselves."""
    if not len(rows):
        return []
    output = plan.outputs[number]
    schema, old = output.contents.schema, output.existing.contents
    places = output.row_places.position[rows]
    index, source = donor.index[places], None if donor.draft else output.existing.stored
    found = source.read_rows(places) if source else read_rows(donor.part_path, index)
    stored = {
        row: list(map(_values, schema, entries, payloads))
        for row, entries, payloads in zip(rows.tolist(), index, found, strict=True)
        if payloads
    }
    tolerance = np.array([TOLERANCE if field.kind == IMAGE else 0 for field in schema])
    if old and not donor.draft and old.libraries.items() - output.contents.libraries.items():
        tolerance *= _OTHER_LIBRARIES_TOLERANCE / TOLERANCE
    first, spread = _remade(plan, number, rows), np.zeros(len(schema))
    gaps = {row: _gaps(values, first[row]) for row, values in stored.items() if row in first}
    for _ in range(_REPEATS):
        if all((gap <= tolerance + 2 * spread).all() for gap in gaps.values()):
            break
        for row, values in _remade(plan, number, rows).items():
            spread = np.maximum(spread, _gaps(first.get(row, values), values))
    alike = [row for row, gap in gaps.items() if (gap <= tolerance + 2 * spread).all()]
    return texts(output.contents.labels.ids[[row for row in stored if row not in alike]])


def _remade(plan: Plan, number: int, rows: Array) -> dict[int, _Row]:
    """A row that cannot be made now is missing."""
    needs = np.zeros((len(plan.scan), len(plan.outputs)), bool)
    needs[rows, number] = True
    schema, found = plan.outputs[number].contents.schema, {}
    with closing(plan.render(needs)) as batches:
        for batch in batches:
            made = batch.made[number]
            payloads = iter(made.payloads)
            for row, entries in zip(made.rows.tolist(), made.index, strict=True):
                found[row] = list(map(_values, schema, entries, payloads))
    return found


def _values(field: Field, entry: Array, payload: bytes) -> Array:
    if field.encoding == "webp":
        return np.asarray(Image.open(io.BytesIO(payload)).convert("RGBA"))
    return values_of(field, payload, (int(entry["height"]), int(entry["width"])))


def _gaps(first: _Row, second: _Row) -> Array:
    """For each field, the root mean square of the differences, in levels."""
    gaps = np.full(len(first), np.inf)
    for number, (one, other) in enumerate(zip(first, second, strict=True)):
        if one.shape == other.shape:
            difference = np.nan_to_num(one.astype(np.float32)) - np.nan_to_num(other)
            squares = np.square(difference, dtype=np.float64)
            gaps[number] = np.sqrt(squares.sum() / max(1, one.size)) / level_of(one)
    return gaps
