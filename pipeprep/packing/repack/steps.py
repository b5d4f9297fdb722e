"""What a build has to do to a store's rows: nothing, or a step that starts from their values."""

from collections.abc import Sequence
from dataclasses import replace

from pipeprep.config.option import flag
from pipeprep.fields import kind_of
from pipeprep.fields.kind import FieldKind
from pipeprep.model.errors import UsageError
from pipeprep.model.recipe import Recipe, Steps
from pipeprep.model.schema import Field, Schema
from pipeprep.model.wording import listed
from pipeprep.store.contents import Contents

# Every other option says how a file becomes pixels, and the files are gone.
_CAN_CHANGE = "size fit filter exact mode dtype encoding quality transform transform_hash from_rows"


def unchanged_step(source: Contents) -> Recipe:
    """A step that would leave the rows as they are, for the job's options to alter."""
    return replace(source.recipe, transform=None, transform_hash=None, from_rows=True)


def steps_to_run(source: Contents, wanted: Steps, encodings: Sequence[str]) -> Steps:
    """`wanted` as it applies to the rows; no steps at all if they can be copied."""
    before, first = source.recipe, replace(wanted[0], from_rows=True)
    for name, value in vars(first).items():
        if name not in _CAN_CHANGE.split() and value != getattr(before, name):
            raise UsageError(
                f"{flag(name)} is not as the source store was made, and cannot be changed in it",
                advice="Pack from the originals.",
            )
    if before.dtype.startswith("float") and (
        first.mode != before.mode or not first.dtype.startswith("float")
    ):
        raise UsageError(
            f"the source store holds {before.dtype}, whose range of values is not known",
            advice="Pack from the originals to change --mode, or to store whole numbers.",
        )
    # At the same size no filter has anything to do.
    same = replace(unchanged_step(source), filter=first.filter, exact=first.exact)
    own_size = (
        replace(first, size=None).canonical() if first.size == source.schema[0].size else None
    )
    changes_nothing = len(wanted) == 1 and (first == same or own_size == unchanged_step(source))
    others = other_fields(source, source.schema[0], encodings)
    fits_output = all(field.encoding in encodings for field in others)
    if changes_nothing and fits_output and others == source.schema[1:]:
        return ()
    if unknown := [field.name for field in others if kind_of(field) is FieldKind]:
        raise UsageError(
            f"the source store's field {listed(unknown)} can be copied, but not made again",
            advice="Keep its size and encoding, or pack from the originals.",
        )
    return tuple(replace(step, from_rows=True) for step in wanted)


def other_fields(source: Contents, image: Field, encodings: Sequence[str]) -> Schema:
    """The source's fields after its image, as they are to be stored beside this one."""
    return tuple(kind_of(field).repacked(field, image, encodings) for field in source.schema[1:])
