"""`keys=`: samples and batches as dicts, under the names that a model or a trainer expects."""

from collections.abc import Mapping, Sequence
from typing import Any

from pipeprep.model.errors import UsageError
from pipeprep.model.wording import listed

Keys = Mapping[str, str] | Sequence[str] | None
_PARTS = ("image", "target", "mask", "features", "row")


def check_keys(keys: Any, has_features: bool) -> dict[str, str]:
    """The key of each part that is wanted; empty for tuples. A list names parts as they are."""
    if keys is None:
        return {}
    if isinstance(keys, list | tuple):
        keys = {str(part): part for part in keys}
    if not isinstance(keys, Mapping) or not keys or not all(part in _PARTS for part in keys):
        raise UsageError(f"keys is a dict that names some of {listed(_PARTS)}, not {keys!r}")
    if len({name for name in keys.values() if isinstance(name, str)}) < len(keys):
        raise UsageError(f"keys must give each part a name of its own, not {keys!r}")
    if has_features != ("features" in keys):
        raise UsageError('with keys, columns=[...] and a key for "features" go together')
    return dict(keys)


def keyed(keys: dict[str, str], **parts: Any) -> dict[str, Any]:
    """A part that the store lacks is left out, so that the same keys serve a test store."""
    return {name: parts[part] for part, name in keys.items() if parts.get(part) is not None}
