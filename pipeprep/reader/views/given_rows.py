"""Which of a view's rows each of the user's values belongs to: by position, or by id."""

from typing import Any

import numpy as np

from pipeprep.model.arrays import Array, locate, text_array, texts
from pipeprep.model.errors import UsageError
from pipeprep.model.wording import counted, listed

_BY_POSITION = "To go by position, give .to_numpy()."


def for_each_row(given: Any, ids: Array, who: str) -> Array:
    """By position, except that a pandas object with ids for an index is matched to the ids."""
    try:
        values = np.asarray(given)
    except ValueError:
        raise UsageError(f"{who} has rows of different lengths") from None
    if values.dtype.kind == "U" and not isinstance(given, np.ndarray):
        values = np.array(given, object)  # Or a NaN among text would become "nan".
    if values.dtype == object and values.ndim == 1 and len(values) and np.ndim(values[0]):
        values = for_each_row(values.tolist(), values, who)
    if hasattr(given, "iloc"):
        values = values[_places_in_index(ids, given.index, who)]
    if values.ndim == 0 or len(values) != len(ids):
        found = counted(len(values), "value") if values.ndim else f"a {type(given).__name__}"
        raise UsageError(f"{who} has {found}, for {counted(len(ids), 'row')}")
    return values


def _places_in_index(ids: Array, index: Any, who: str) -> Array:
    positions = np.arange(len(index))
    only_numbers = index.name is None and index.dtype.kind in "iu"
    if only_numbers and np.array_equal(index, positions):
        return positions
    levels = [
        text_array(list(map(str, index.get_level_values(level)))) for level in range(index.nlevels)
    ]
    if any(np.array_equal(ids, level) for level in levels):
        return positions
    with_ids = [level for level in levels if (locate(ids, level) >= 0).all()]
    if len(with_ids) > 1:
        raise UsageError(f"{who} has an index with several levels that could be the ids")
    if only_numbers:
        if with_ids or _is_reordered(np.asarray(index)):
            raise UsageError(
                f"{who} has an index of numbers, {listed(index, 5)}, that may or may not tell "
                "its rows",
                advice=f"{_BY_POSITION} If they are ids, add .rename_axis('id'). If they are "
                "the rows of to_pandas(), add .sort_index().",
            )
        return positions
    try:
        return places_of(ids, (with_ids or levels)[0], f"{who} has an index that")
    except UsageError as error:
        error.advice = (
            f"An index that is text, or has a name, is matched to the ids. {_BY_POSITION}"
        )
        raise


def _is_reordered(numbers: Array) -> bool:
    """Filtering leaves an index rising, and pandas.concat restarts it at 0. Sorting does not."""
    after_falls = numbers[1:][numbers[1:] <= numbers[:-1]]
    return bool(len(after_falls) and (numbers[0] != 0 or after_falls.any()))


def places_of(wanted: Array, ids: Array, holder: str) -> Array:
    """Where each wanted id is. Raises UsageError unless it is there exactly once."""
    places = locate(wanted, ids)
    if len(missing := wanted[places < 0]):
        raise UsageError(
            f"{holder} lacks {counted(len(missing), 'id')}: {listed(texts(missing), 5)}",
            advice=f"Its ids are like: {listed(texts(ids[:3]))}",
        )
    firsts = len(ids) - 1 - locate(wanted, ids[::-1])
    if len(repeated := np.unique(wanted[firsts != places])):
        raise UsageError(
            f"{holder} has {counted(len(repeated), 'id')} more than once: "
            f"{listed(texts(repeated), 5)}",
            advice="Select from each store before joining them, or use subset with positions.",
        )
    return places
