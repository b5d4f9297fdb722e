"""`Dataset`: a store's samples one at a time, for a stock DataLoader."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from pipeprep.config.option import Location
from pipeprep.imaging.functions.transform import check_takes_mask
from pipeprep.imaging.pixels import as_image
from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError
from pipeprep.model.wording import dimensions
from pipeprep.reader.batches.arguments import check_columns, check_transform
from pipeprep.reader.batches.feed import as_store
from pipeprep.reader.batches.keys import Keys, check_keys, keyed
from pipeprep.reader.batches.scaling import Normalize, Scaling, check_transformed
from pipeprep.reader.batches.transforming import WITHOUT_MASKS, is_albumentations, transformed
from pipeprep.reader.changes.mask_stages import gives_masks
from pipeprep.reader.pixels.planes import planes_of
from pipeprep.reader.pytorch.ops import Values, signed, torch
from pipeprep.reader.views.store import Store
from pipeprep.reader.views.table import Fill, feature_matrix


class Dataset(torch.utils.data.Dataset[Any]):
    """Samples of `(image, target)`, or the image alone without a target, for a stock DataLoader.

        batches = DataLoader(Dataset(store, lambda image: image.flip(2), "unit"), 64, shuffle=True)

    Workers receive the store's path and open it themselves, under any start method. Where the store
    has masks, the mask takes the target's place, and `transform(image, mask=mask)` returns both.

    Arguments:
        store: A store, a view, or the path of a store.
        transform: A function for each image. With `normalize` it gets the image on 0-1.
        normalize: "unit" for floats on 0-1, "imagenet", or (mean, std), which come last.
        image: A CHW "tensor", an HWC "numpy" array or a "pil" image.
        columns: Table columns to give as features. The image becomes `(image, features)`.
        fill: A number for blank features, or a dict of one for each column.
        keys: Give dicts, with your names for "image", "target", "mask", "features" and "row".
    """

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
        self._form = image
        names = check_columns(columns, fill)
        self._features = feature_matrix(self.store.labels, names, fill) if names else None
        self._keys = check_keys(keys, bool(names))
        self._has_masks = gives_masks(self.store, self._keys)
        _check_form(image, self.store, normalize, self._has_masks)
        if self._has_masks and transform is not None:
            check_takes_mask("transform", transform, "image", way_out=WITHOUT_MASKS)
        self._seeded_with: int | None = None
        # `transform` may be set or cleared later, so both ways to scale are kept.
        self._plain, self._around_transform = (
            Values(self.store, Scaling.of(normalize, self.store, split), None, torch.device("cpu"))
            for split in (False, True)
        )
        self._after = Scaling.of(normalize, self.store, transformed=True).after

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
        rows = np.asarray(indices)
        images, masks = self._images(rows), self._masks(rows)
        if self.transform is not None:
            self._seed_worker(self.transform)
            for k, image in enumerate(images):
                if masks is None:
                    image = _image_through(self.transform, image)
                else:
                    image, masks[k] = _pair_through(self.transform, image, masks[k])
                images[k] = self._with_mean_and_std(image)
        features, targets = (
            None if values is None else torch.from_numpy(values[rows])
            for values in (self._features, self.store.labels.targets)
        )
        if self._keys:
            parts = {"image": images, "target": targets, "mask": masks, "features": features}
            batch = keyed(self._keys, row=(rows % len(self)).tolist(), **parts)
            return [{name: part[k] for name, part in batch.items()} for k in range(len(rows))]
        inputs = images if features is None else list(zip(images, features, strict=True))
        wanted = targets if masks is None else masks
        return inputs if wanted is None else list(zip(inputs, wanted, strict=True))

    def _images(self, rows: Array) -> list[Any]:
        read = self.store[rows]
        if self._form == "pil":
            return [as_image(image) for image in read]
        values = self._plain if self.transform is None else self._around_transform
        # Rows of their own shapes each make a batch of one.
        stacks = [image[None] for image in read] if isinstance(read, list) else [read]
        scaled = (values.scaled(torch.from_numpy(signed(stack))) for stack in stacks)
        if self._form == "numpy":
            return [image for stack in scaled for image in stack.numpy()]
        return [image for stack in scaled for image in stack.permute(0, 3, 1, 2)]

    def _masks(self, rows: Array) -> list[Any] | None:
        """As tensors, they have the types that PyTorch's losses take."""
        if not self._has_masks or self.store.masks is None:
            return None
        masks = self.store.masks[rows]
        if self._form == "numpy":
            return list(masks)
        if self._form == "pil":
            return [as_image(mask[..., None]) for mask in masks]
        if self.store.masks.rules.channel_axis:
            return [torch.from_numpy(mask.astype(np.float32)).permute(2, 0, 1) for mask in masks]
        return [torch.from_numpy(mask.astype(np.int64)) for mask in masks]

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


def _image_through(transform: Callable[..., Any], image: Any) -> Any:
    return transform(image=image)["image"] if is_albumentations(transform) else transform(image)


def _pair_through(transform: Callable[..., Any], image: Any, mask: Any) -> tuple[Any, Any]:
    if is_albumentations(transform):
        result = transform(image=image, mask=mask)
        return result["image"], result["mask"]
    return transformed(transform, image, mask)


def _check_form(form: str, store: Store, normalize: Normalize, has_masks: bool) -> None:
    if form not in ("tensor", "numpy", "pil"):
        raise UsageError(f'image is "tensor", "numpy" or "pil", not {form!r}')
    if form != "pil":
        return
    if normalize is not None:
        raise UsageError("a PIL image cannot hold the floats of normalize; do it in the transform")
    if has_masks and store.masks is not None and store.masks.rules.channel_axis:
        raise UsageError('a PIL image cannot hold the planes of these masks; use image="numpy"')
    depth = store.image_shape[2]
    # Pillow would take the last of two or four channels or bands for transparency.
    is_color = depth == 3 or (depth == 4 and not planes_of(store.all_stored))
    is_grey = depth == 1 and store.dtype != np.float16
    if not (is_grey or (is_color and store.dtype == np.uint8)):
        raise UsageError(
            f"a PIL image cannot hold {dimensions(store.image_shape)} {store.dtype}; "
            f'use image="numpy"'
        )
