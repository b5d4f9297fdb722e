"""Keras 3 on any back end: `Batches`; and for TensorFlow, `tf_dataset` and `tfrecord_dataset`."""

import threading
from collections.abc import Iterator
from typing import Any, Unpack

from pipeprep.config.option import Location
from pipeprep.model.errors import require
from pipeprep.reader.feed import FeedOptions, Normalize
from pipeprep.reader.numpy_feed import NumpyFeed
from pipeprep.reader.order import Shuffle
from pipeprep.reader.store import Store
from pipeprep.reader.tf_data import tf_dataset, tfrecord_dataset

keras = require("keras", "keras", "pipeprep.reader.keras")

__all__ = ["Batches", "tf_dataset", "tfrecord_dataset"]
# Keras reads up to this many batches before the first epoch, to learn their shapes.
_PROBED = {0, 1}


class Batches(keras.utils.PyDataset):  # type: ignore[misc,name-defined]
    """NHWC batches of `(images, targets)`, or the images alone without a target.

    With `columns`, the input is `(images, features)`. `batches[i]` is the same until the pass ends;
    then the epoch advances and the samples are shuffled again.
    """

    def __init__(
        self,
        store: Store | Location,
        batch_size: int,
        shuffle: Shuffle = False,
        seed: int = 0,
        drop_last: bool = False,
        normalize: Normalize = None,
        **options: Unpack[FeedOptions],
    ) -> None:
        self._feed = NumpyFeed(store, batch_size, shuffle, seed, drop_last, normalize, **options)
        super().__init__(workers=max(1, self._feed.threads), max_queue_size=self._feed.threads + 2)
        self.store, self.epoch = self._feed.store, 0
        self._served: set[int] = set()
        self._overdue = False
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._feed)

    def __getitem__(self, index: int) -> Any:
        index = range(len(self))[index]
        with self._lock:
            if self._overdue and len(self._served) == len(self):
                self._advance()
            self._served.add(index)
            epoch = self.epoch
        return self._feed.arrays(self._feed.batch(epoch, index))

    def __iter__(self) -> Iterator[Any]:
        epoch = self.epoch
        self._advance()
        return self._feed.stream(self._feed.arrays, epoch)

    def on_epoch_end(self) -> None:
        """Keras also calls this before the first epoch and, with `steps_per_epoch`, mid-pass."""
        with self._lock:
            if len(self._served) == len(self):
                self._advance()
            elif self._served <= _PROBED:
                self._served.clear()
            else:
                self._overdue = True  # Reshuffling now would repeat some samples and skip others.

    def _advance(self) -> None:
        self.epoch, self._served, self._overdue = self.epoch + 1, set(), False
