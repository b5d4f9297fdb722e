"""`store.prepare`: a new image through a store's recipe."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pipeprep.config.kinds import possible_path
from pipeprep.fields import load_transform
from pipeprep.imaging.codecs import decode_into
from pipeprep.imaging.functions.fingerprint import check_given_again
from pipeprep.imaging.functions.user_decoder import load_decoder
from pipeprep.imaging.sample import Sample
from pipeprep.imaging.values import MISSED_VALUES
from pipeprep.model import conversions
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, UsageError
from pipeprep.model.recipe import Recipe, Steps
from pipeprep.model.schema import Field
from pipeprep.model.wording import dimensions, listed
from pipeprep.store.formats.contract import Stored


def prepare(
    stores: Sequence[Stored], field: Field, image: Any, transform: Any, decode: Any
) -> Array:
    steps, loaded = _common_steps(stores), load_transform(transform)
    check_given_again(steps, "transform", loaded, "it again as transform=")
    if loaded and not any(step.transform for step in steps):
        raise UsageError("this store was made without a transform")
    decoder = load_decoder(decode)
    check_given_again(steps, "decode", decoder, "it again as decode=")
    if decoder and not steps[0].decode:
        raise UsageError("this store was made without --decode")
    given = list(image) if isinstance(image, list | tuple) else [image]
    if len(given) != max(1, len(steps[0].channels)):
        raise UsageError(
            f"prepare needs a file for each of: {listed(steps[0].channels or ['image'])}"
        )
    if not all(
        isinstance(one, str | os.PathLike | bytes | bytearray | memoryview) for one in given
    ):
        raise UsageError(f"prepare takes a path or a file's bytes, not {type(given[0]).__name__}")
    files = [
        Path(possible_path(os.path.expanduser(one))).read_bytes()
        if isinstance(one, str | os.PathLike)
        else bytes(one)
        for one in given
    ]
    rendered = Sample(files, steps[0], decoder=decoder).render(steps, loaded)
    if rendered.conversions & conversions.NEARLY_BLANK:
        # One slice comes without its series, so it is sound only if the store has its like.
        seen = (conversions.union(one.contents.rows["conversions"]) for one in stores)
        if not any(bits & conversions.NEARLY_BLANK for bits in seen):
            raise BadImage(MISSED_VALUES)
    if field.size and rendered.shape != field.shape:
        raise BadImage(
            f"the image is {dimensions(rendered.shape)}, and this store, packed without "
            f"--size, holds {dimensions(field.shape)}"
        )
    prepared = np.empty(rendered.shape, field.dtype)
    decode_into(prepared, rendered.payloads[0], steps[-1].encoding)
    return prepared


def _common_steps(stores: Sequence[Stored]) -> Steps:
    """The first store's, if the others differ from them in no more than their encoding."""
    chains = [stored.contents.steps for stored in stores]
    decoded = {
        (*steps[:-1], replace(steps[-1], encoding="raw", quality=Recipe.quality))
        for steps in chains
    }
    if len(decoded) > 1:
        names = listed(stored.path.name for stored in stores)
        raise UsageError(f"{names} have different recipes; call prepare on one of them")
    return chains[0]
