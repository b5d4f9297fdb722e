"""From an adapter's arguments to its `Order`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pipeprep.model import limits
from pipeprep.model.arrays import Array, blanks, is_text, texts
from pipeprep.model.errors import UsageError
from pipeprep.model.labels import named_column
from pipeprep.model.wording import listed
from pipeprep.reader.batches.arguments import check_flag, check_ranks, check_whole, is_flag
from pipeprep.reader.batches.order import Order, Shuffle
from pipeprep.reader.views.given_rows import for_each_row
from pipeprep.reader.views.store import Store

# Ranks must agree on the order, and cannot count on their generators being seeded alike.
SEED_OF_RANKS = 0
_BLOCK_BYTES = 4_000_000


def checked_order(
    store: Store,
    batch_size: int,
    shuffle: Shuffle,
    seed: int | None,
    drop_last: bool,
    options: Mapping[str, Any],
) -> Order:
    if is_flag(shuffle):
        shuffle = bool(shuffle)
    elif not isinstance(shuffle, str) or shuffle != "blocks":
        raise UsageError(f'shuffle is True, False or "blocks", not {shuffle!r}')
    drop_last = check_flag("drop_last", drop_last)
    classes = _classes(store) if check_flag("balance", options.get("balance")) else None
    weights = None if options.get("weights") is None else _weights(store, options["weights"])
    drawn = classes is not None or weights is not None
    if classes is not None and weights is not None:
        raise UsageError("balance and weights each decide how often a row comes; give one of them")
    if drawn and shuffle == "blocks":
        raise UsageError('balance and weights draw rows from anywhere, so cannot go with "blocks"')
    epoch_size = options.get("epoch_size")
    if epoch_size is not None:
        epoch_size = check_whole("epoch_size", epoch_size, 1)
        if epoch_size > limits.EPOCH_ROWS:
            raise UsageError(
                f"epoch_size must be at most {limits.EPOCH_ROWS:,}, not {epoch_size:,}",
                advice="For an endless stream, go through the epochs one after another.",
            )
        if not len(store):
            raise UsageError("epoch_size needs rows to draw, and this view is empty")
    return Order(
        len(store),
        check_whole("batch_size", batch_size, 1),
        shuffle,
        SEED_OF_RANKS if seed is None else check_whole("seed", seed, 0),
        drop_last,
        *check_ranks(options.get("rank"), options.get("world_size")),
        classes,
        block_rows=max(1, int(_BLOCK_BYTES / store.pixels.payload_bytes)),
        training=bool(shuffle) or drop_last or drawn or epoch_size is not None,
        weights=weights,
        epoch_size=epoch_size,
    )


def _classes(store: Store) -> Array:
    classes = store.labels.class_of_rows()
    if classes is None:
        target = store.labels.target or "none"
        raise UsageError(f"balance needs classes, and this store's target is {target}")
    return classes


def _weights(store: Store, given: Any) -> Array:
    if isinstance(given, str):
        cells = store.labels.columns[named_column(given, store.labels.columns, "weights=")]
        if is_text(cells):
            raise UsageError(f"weights needs numbers, and the column {given!r} is text")
        given = np.where(blanks(cells), np.nan, cells)
    elif hasattr(given, "iloc"):
        given = for_each_row(given, store.labels.ids, "weights")
    try:
        weights = np.asarray(given).astype(np.float64)
    except (TypeError, ValueError):
        raise UsageError(
            f"weights is a column's name, or a number for each row, not {type(given).__name__}"
        ) from None
    if weights.shape != (len(store),):
        raise UsageError(
            f"weights needs a number for each of this view's {len(store):,} rows, not an array of "
            f"shape {weights.shape}"
        )
    if (wrong := ~np.isfinite(weights) | (weights < 0)).any():
        names = listed(texts(store.labels.ids[wrong]), 5)
        raise UsageError(f"weights must be finite, from 0 and not blank, unlike those of {names}")
    if not weights.any():
        raise UsageError("the weights are all 0, so no row can be drawn")
    return weights
