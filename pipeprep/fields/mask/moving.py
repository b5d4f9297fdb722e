"""A mask on its image's way through the steps: their geometry, and the user's transform."""

from collections.abc import Sequence

from pipeprep.fields.mask.rules import MaskRules
from pipeprep.imaging import nearest
from pipeprep.imaging.functions.transform import Transform
from pipeprep.model.arrays import Array
from pipeprep.model.geometry import Geometry, geometry_for
from pipeprep.model.recipe import Steps
from pipeprep.model.schema import Field


class MovingMask:
    """`first` is the geometry of the first of `steps`. At most one of them has the transform."""

    def __init__(
        self,
        values: Array,
        field: Field,
        first: Geometry,
        steps: Steps,
        transform: Transform | None,
    ) -> None:
        self._values, self._field, self._transform = values, field, transform
        self._rules = MaskRules.of(field)
        geometries = [first]
        for step in steps[1:]:
            geometries.append(geometry_for(geometries[-1].canvas_size, 1, step.size, step.fit))
        split = next((number for number, step in enumerate(steps, 1) if step.transform), 0)
        self._before, self._after = geometries[:split], geometries[split:]

    def transform(self, image: Array) -> Array:
        """To be called in place of the user's function, which then gets the mask as well."""
        assert self._transform
        mask = self._moved(self._before)
        image, mask = self._transform.with_mask(
            image, mask if self._rules.channel_axis else mask[..., 0]
        )
        self._values = mask.reshape(*mask.shape[:2], -1)
        return image

    def finished(self) -> Array:
        """The mask to store, once the image has been through all the steps."""
        return self._moved(self._after)

    def _moved(self, geometries: Sequence[Geometry]) -> Array:
        values = self._values
        for geometry in geometries:
            values = nearest.fitted(values, geometry, self._rules.mask_pad, self._field.dtype)
        return values
