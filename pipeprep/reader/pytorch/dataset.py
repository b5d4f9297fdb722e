"""`Dataset`: a store's samples one at a time, for a stock DataLoader."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from pipeprep.config.for_python import for_python
from pipeprep.config.option import Location
from pipeprep.fields import kind_of
from pipeprep.imaging.pixels import as_image
from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError
from pipeprep.model.schema import IMAGE
from pipeprep.model.wording import dimensions
from pipeprep.reader.batches.arguments import check_transform
from pipeprep.reader.batches.feed import as_store
from pipeprep.reader.batches.layout import ROW, BatchLayout, Keys, Parts, is_albumentations
from pipeprep.reader.batches.scaling import Normalize, Scaling, check_transformed
from pipeprep.reader.pixels.planes import planes_of
from pipeprep.reader.pytorch.ops import TensorScaler, for_loss, signed, torch
from pipeprep.reader.views.store import Store
from pipeprep.reader.views.table import Fill
from pipeprep.system.memory import reuse_large_blocks

_LARGE_ROW_VALUES = 40_000


class Dataset(torch.utils.data.Dataset[Any]):
    """Samples of `(image, target)`, or the image alone without a target, for a stock DataLoader.

        batches = DataLoader(Dataset(store, lambda image: image.flip(2), "unit"), 64, shuffle=True)

    Workers receive the store's path and open it themselves, under any start method. A row's other
    field, if any, takes the target's place. `transform` gets it by its name, and returns both.
    Of a stack, it gets all the images at once, as (S, C, H, W).

    Arguments:
        store: A store, a view, or the path of a store.
        transform: A function for each image. With `normalize` it gets the image on 0-1.
        normalize: "unit" for floats on 0-1, "imagenet", or (mean, std), which come last.
        image: A CHW "tensor", an HWC "numpy" array or a "pil" image.
        columns: Table columns to give as features. The image becomes `(image, features)`.
        fill: A number for blank features, or a dict of one for each column.
        keys: Give dicts, with your names for "image", "target", "features", "row" and any field.
    """

    @for_python
    def __init__(
        self,
        store: Store | Location,
        transform: Callable[..., Any] | None = None,
        normalize: Normalize = None,
        *,
        image: Literal["tensor", "numpy", "pil"] = "tensor",
        columns: Sequence[str] | str | None = None,
        fill: Fill = None,
        keys: Keys = None,
    ) -> None:
        self.store, self.transform = as_store(store), check_transform(transform)
        if is_albumentations(transform) and image != "numpy":
            raise UsageError('albumentations works on arrays: add image="numpy"')
        if self.store.rows.ndim > 1 and (image == "pil" or is_albumentations(transform)):
            raise UsageError(
                "a transform gets a whole stack, and neither PIL nor albumentations takes one",
                advice="Use a Loader, whose each= gets every image of a stack with one seed.",
            )
        self._form = image
        reuse_large_blocks()
        self._layout = layout = BatchLayout(self.store, keys, columns, fill)
        self._fields = {name: self.store.field(name) for name in layout.fields}
        _check_form(image, self.store, normalize)
        # Asked for now, so that a field that a PIL image cannot hold is refused now.
        self._as_pil = {
            name: kind_of(field).pil_maker(field)
            for name, field in layout.fields.items()
            if image == "pil"
        }
        layout.check_function("transform", transform, "image")
        self._seeded_with: int | None = None
        # `transform` may be set or cleared later, so both ways to scale are kept.
        whole, split = (Scaling.of(normalize, self.store.pixels.field, t) for t in (False, True))
        self._plain = TensorScaler(self.store, whole, None, torch.device("cpu"))
        self._around_transform = TensorScaler(self.store, split, None, torch.device("cpu"))
        self._after = split.after

    def __len__(self) -> int:
        return len(self.store)

    def __getitem__(self, index: int) -> Any:
        return self._samples([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """What a DataLoader calls. It reads the batch at once, unless a subclass has a say."""
        if type(self).__getitem__ is not Dataset.__getitem__:
            return [self[index] for index in indices]
        return self._samples(indices)

    def _samples(self, indices: Sequence[int]) -> list[Any]:
        rows, layout = np.asarray(indices), self._layout
        parts: Parts = {IMAGE: self._images(rows)}
        parts |= {name: self._field(name, rows) for name in layout.fields}
        for name, values in layout.labels(rows).items():
            parts[name] = values.tolist() if name == ROW else torch.from_numpy(values)
        if self.transform is not None:
            self._transform_each(self.transform, parts)
        return layout.samples(parts, _as_whole)

    def _transform_each(self, transform: Callable[..., Any], parts: Parts) -> None:
        self._seed_worker(transform)
        layout, images = self._layout, parts[IMAGE]
        if is_albumentations(transform):
            transform = partial(layout.through_albumentations, transform)
        if not layout.fields:
            images[:] = [self._with_mean_and_std(transform(image)) for image in images]
            return
        for index, image in enumerate(images):
            result = transform(image, **{name: parts[name][index] for name in layout.fields})
            for name, values in layout.result_parts("transform", result).items():
                parts[name][index] = values
            images[index] = self._with_mean_and_std(images[index])

    def _images(self, rows: Array) -> list[Any]:
        read = self.store[rows]
        if self._form == "pil":
            return [as_image(image) for image in read]
        scaler = self._plain if self.transform is None else self._around_transform

        def scaled(images: Array) -> Any:
            values = scaler.scaled(torch.from_numpy(signed(images)))
            return values.numpy() if self._form == "numpy" else values.movedim(-1, -3)

        return _converted(scaled, read)

    def _field(self, name: str, rows: Array) -> list[Any]:
        field = self._layout.fields[name]

        def shaped(values: Array) -> Any:
            values = kind_of(field).shaped(field, values)
            is_tensor = self._form == "tensor"
            return for_loss(field, torch.from_numpy(signed(values))) if is_tensor else values

        values = _converted(shaped, self._fields[name][rows])
        return list(map(self._as_pil[name], values)) if self._form == "pil" else values

    def _seed_worker(self, transform: Any) -> None:
        """An albumentations pipeline holds its generator, so all the workers would draw alike."""
        worker = torch.utils.data.get_worker_info()
        if worker and worker.seed != self._seeded_with and hasattr(transform, "set_random_seed"):
            transform.set_random_seed(worker.seed + (getattr(transform, "seed", None) or 0))
            self._seeded_with = worker.seed

    def _with_mean_and_std(self, image: Any) -> Any:
        if self._after and self._form == "numpy" and isinstance(image, np.ndarray):
            check_transformed(image, image.dtype.kind == "f", -1, len(self._after.scale))
            return image * self._after.scale + self._after.shift
        return self._around_transform.with_mean_and_std(image)


def _converted(convert: Callable[[Array], Any], read: Array | list[Any]) -> list[Any]:
    """Large rows go singly, since a whole batch of their floats would take fresh pages."""
    if isinstance(read, list) or read[:1].size > _LARGE_ROW_VALUES:
        return [_converted(convert, row) if type(row) is list else convert(row) for row in read]
    return list(convert(read))


def _as_whole(values: Any) -> Any:
    return values.long() if isinstance(values, torch.Tensor) else values.astype(np.int64)


def _check_form(form: str, store: Store, normalize: Normalize) -> None:
    if form not in ("tensor", "numpy", "pil"):
        raise UsageError(f'image is "tensor", "numpy" or "pil", not {form!r}')
    if form != "pil":
        return
    if normalize is not None:
        raise UsageError("a PIL image cannot hold the floats of normalize; do it in the transform")
    depth = store.image_shape[2]
    # Pillow would take the last of two or four channels or bands for transparency.
    is_color = depth == 3 or (depth == 4 and not planes_of(store.all_stored))
    is_grey = depth == 1 and store.dtype != np.float16
    if not (is_grey or (is_color and store.dtype == np.uint8)):
        raise UsageError(
            f"a PIL image cannot hold {dimensions(store.image_shape)} {store.dtype}; "
            f'use image="numpy"'
        )
