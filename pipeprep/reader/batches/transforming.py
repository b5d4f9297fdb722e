"""Calling the user's functions. Beside masks, one also gets `mask=` and returns both."""

from collections.abc import Callable
from typing import Any

from pipeprep.model.errors import UsageError

WITHOUT_MASKS = "Or give keys= that name no mask."


def is_albumentations(transform: Any) -> bool:
    """Its transforms take keywords alone, and return a dict."""
    return any(kind.__module__.startswith("albumentations.") for kind in type(transform).__mro__)


def checked_pair(name: str, result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise UsageError(f"{name} must return (image, mask), not {type(result).__name__}")
    if result[1] is None:
        raise UsageError(f"{name} must return (image, mask), and its mask was None")
    return result[0], result[1]


def transformed(
    transform: Callable[..., Any], images: Any, masks: Any, views: int = 0
) -> tuple[Any, Any]:
    """The transform of arrays or tensors. `masks` may be None, and then stays so.

    It gets the views of all the samples as one batch; `in_views` sorts them again.
    """
    if views:
        images = images.reshape(-1, *images.shape[2:])
        masks = None if masks is None else masks.reshape(-1, *masks.shape[2:])
    if masks is None:
        return transform(images), None
    return checked_pair("transform", transform(images, mask=masks))


def in_views(batch: Any, count: int, views: int) -> Any:
    """What `transformed` gave for `count` samples, with an axis for their views if they had one."""
    if batch is None or not views:
        return batch
    shape = tuple(getattr(batch, "shape", ()))
    if shape[:1] != (count * views,):
        raise UsageError("with views, transform must return one array, with every image in it")
    return batch.reshape(count, views, *shape[1:])
