"""New images through a store's recipe, exactly as it would hold them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pipeprep.config.kinds import possible_path
from pipeprep.fields import load_transform
from pipeprep.imaging.codecs import decode_into
from pipeprep.imaging.decoders.array import as_file
from pipeprep.imaging.functions.fingerprint import check_given_again
from pipeprep.imaging.functions.user_decoder import load_decoder
from pipeprep.imaging.sample import Rendered, Sample
from pipeprep.imaging.values import MISSED_VALUES
from pipeprep.model import conversions
from pipeprep.model.arrays import Array
from pipeprep.model.errors import BadImage, UsageError
from pipeprep.model.recipe import Recipe, Steps
from pipeprep.model.schema import Field
from pipeprep.model.wording import dimensions, listed
from pipeprep.store.contents import Contents
from pipeprep.store.formats.contract import Stored


class Preparer:
    def __init__(self, stores: Sequence[Contents], field: Field, transform: Any, decode: Any):
        """The stores have one recipe, as `of_one_recipe` checks. `field` is their image."""
        self._stores, self.field, self.steps = stores, field, stores[0].steps
        self._transform, self._decoder = load_transform(transform), load_decoder(decode)
        check_given_again(self.steps, "transform", self._transform, "it again as transform=")
        if self._transform and not any(step.transform for step in self.steps):
            raise UsageError("this store was made without a transform")
        check_given_again(self.steps, "decode", self._decoder, "it again as decode=")
        if self._decoder and not self.steps[0].decode:
            raise UsageError("this store was made without --decode")

    def rows(self, image: Any) -> list[tuple[Array, bytes]]:
        """The pixels and the payload of each. Only --tile makes several of one image."""
        steps = self.steps
        given = list(image) if isinstance(image, list | tuple) else [image]
        if len(given) != max(1, len(steps[0].channels)):
            names = listed(steps[0].channels or ["image"])
            raise UsageError(f"prepare needs a file for each of: {names}")
        sample = Sample(list(map(_as_bytes, given)), steps[0], decoder=self._decoder)
        cutouts = sample.cutouts()
        return [self._row(sample.render(steps, self._transform, cutout=one)) for one in cutouts]

    def _row(self, rendered: Rendered) -> tuple[Array, bytes]:
        steps, field = self.steps, self.field
        if rendered.conversions & conversions.NEARLY_BLANK:
            # One slice comes without its series, so it is sound only if the store has its like.
            seen = (conversions.union(one.rows["conversions"]) for one in self._stores)
            if not any(bits & conversions.NEARLY_BLANK for bits in seen):
                raise BadImage(MISSED_VALUES)
        if field.size and rendered.shape != field.shape:
            raise BadImage(
                f"the image is {dimensions(rendered.shape)}, and this store, packed without "
                f"--size, holds {dimensions(field.shape)}"
            )
        pixels = np.empty(rendered.shape, field.dtype)
        decode_into(pixels, rendered.payloads[0], steps[-1].encoding)
        return pixels, rendered.payloads[0]


def _as_bytes(image: Any) -> bytes:
    if isinstance(image, str | os.PathLike):
        return Path(possible_path(os.path.expanduser(image))).read_bytes()
    return as_file(image.read() if hasattr(image, "read") else image)


def of_one_recipe(stores: Sequence[Stored]) -> list[Contents]:
    """Their contents, if their steps differ in no more than the encoding."""
    decoded: set[Steps] = {
        (*steps[:-1], replace(steps[-1], encoding="raw", quality=Recipe.quality))
        for steps in (stored.contents.steps for stored in stores)
    }
    if len(decoded) > 1:
        names = listed(stored.path.name for stored in stores)
        raise UsageError(f"{names} have different recipes; call prepare on one of them")
    return [stored.contents for stored in stores]
