"""What only its rows show about a file: which tiles are blank or lost, and its true size."""

from dataclasses import replace

import numpy as np

from pipeprep.fields import record_features
from pipeprep.model.arrays import Array
from pipeprep.model.regions import BLANK
from pipeprep.packing.inputs.scan import Scan
from pipeprep.packing.output.write import Written, WrittenOutput
from pipeprep.packing.plan.planning import Plan
from pipeprep.packing.plan.provisional import provisional_folds
from pipeprep.packing.plan.reuse import RowPlaces
from pipeprep.store.contents import empty_index


def by_whole_files(plan: Plan, written: Written) -> tuple[Plan, Written]:
    """Both as if the blank tiles had never been planned, and a bad file had given no rows."""
    if (survey := plan.survey) is None or (parts := plan.scan.parts) is None:
        return plan, written
    is_blank = np.zeros(len(parts), bool)
    for output in written.outputs:
        is_blank[[row for row, cause in output.faults.items() if cause == BLANK]] = True
    outputs = [_failing_together(output, parts["file"]) for output in written.outputs]
    for output in outputs:
        is_blank[list(output.faults)] = False
    if is_blank.any() or survey.has_guesses:
        has_its_size = is_blank | _were_made_at(parts["size"], outputs[0].row_places)
        survey = survey.with_findings(is_blank, has_its_size)
    plan = replace(plan, survey=survey)
    if not is_blank.any():
        return plan, Written(written.hashes, outputs)
    scan, kept = survey.rows, np.flatnonzero(~is_blank)
    position = np.cumsum(~is_blank) - 1
    for number, output in enumerate(outputs):
        faults = {int(position[row]): cause for row, cause in output.faults.items()}
        outputs[number] = WrittenOutput(output.row_places.take(kept), faults, output.decoded)
    return _for_rows(plan, scan, kept), Written(written.hashes[kept], outputs)


def contradicts_guess(plan: Plan) -> bool:
    """Whether a row that is there already came from an image of another size than was guessed."""
    if (parts := plan.scan.parts) is None or not parts["is_guess"].any():
        return False
    return any(
        (parts["is_guess"] & places.present & ~_were_made_at(parts["size"], places)).any()
        for places in (output.row_places for output in plan.outputs)
    )


def _were_made_at(sizes: Array, places: RowPlaces) -> Array:
    """For each row, whether it is there, and came from an image of that size."""
    found = np.zeros(len(sizes), bool)
    for number, donor in enumerate(places.donors):
        rows = np.flatnonzero(places.donor_of == number)
        index = donor.index[places.position[rows], 0]
        recorded = np.column_stack([index["source_height"], index["source_width"]])
        found[rows] = (recorded == sizes[rows]).all(axis=1)
    return found


def _failing_together(output: WrittenOutput, files: Array) -> WrittenOutput:
    causes = {files[row]: cause for row, cause in output.faults.items() if cause != BLANK}
    rows = np.flatnonzero(np.isin(files, list(causes)))
    faults = {row: causes[files[row]] for row in rows.tolist()}
    return WrittenOutput(output.row_places.without(rows), faults, output.decoded)


def _for_rows(plan: Plan, scan: Scan, kept: Array) -> Plan:
    """Folds and shards are drawn again, so that they are even."""
    existing, outputs = [output.existing for output in plan.outputs], []
    all_folds = provisional_folds(plan.job, scan.images.labels, existing)
    for output, folds in zip(plan.outputs, all_folds, strict=True):
        contents = replace(
            output.contents,
            labels=output.contents.labels.take(kept),
            index=empty_index(len(kept), output.contents.schema),
            skipped=list(scan.without_rows),
            left_out=scan.images.left_out,
        )
        contents = folds.added_to(contents, folds.folds) if folds else contents
        layout = plan.job.format.layout(contents, record_features)
        places = output.row_places.take(kept)
        outputs.append(
            replace(output, contents=contents, folds=folds, layout=layout, row_places=places)
        )
    dispatcher = replace(plan.dispatcher, scan=scan)
    return replace(plan, dispatcher=dispatcher, hashes=plan.hashes[kept], outputs=outputs)
