"""`Batches`, for Keras 3 on any back end.

Keras tells a dataset little. `fit` asks for every index once in a pass, in an order of its own,
and with `steps_per_epoch` a pass spans several of its epochs. Its workers would begin the pass
again at each of those. So Batches has no Keras workers, and reads ahead by itself: the indices of
a shuffled pass are given the batches in the order of asking, which also keeps "blocks" together.
"""

import random
import threading
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any, Unpack

import numpy as np

from pipeprep.config.for_python import for_python
from pipeprep.config.option import Location
from pipeprep.model.errors import require
from pipeprep.reader.batches.feed import FeedOptions, Pass
from pipeprep.reader.batches.order import Shuffle
from pipeprep.reader.batches.prefetch import interruptible
from pipeprep.reader.batches.scaling import Normalize
from pipeprep.reader.tf.named_pair import for_fit
from pipeprep.reader.tf.numpy_feed import NumpyFeed, is_one_of_several, processes
from pipeprep.reader.views.store import Store

keras = require("keras", "keras", "the Keras reader")


class Batches(keras.utils.PyDataset):  # type: ignore[misc,name-defined]
    """NHWC batches of `(images, targets)`, or the images alone without a target.

        model.fit(Batches(store, 64, shuffle=True, augment=True, normalize="unit"), epochs=2)

    A row's other field, if any, takes the target's place, and goes through `transform` and `each`.
    With `keys` a batch is a dict, which Keras gets as `(inputs, targets)` under those names.
    `batches[i]` is the same until the pass ends; then `epoch` advances and the samples are shuffled
    again. To resume, give `epoch=` or use `callback()`.

    Arguments:
        store: A store, a view, or the path of a store.
        batch_size: The number of rows in a batch.
        shuffle: True, or "blocks" for a store on a spinning disk.
        seed: Decides the order and the augmentation.
            Without it, one is drawn from the generator that `keras.utils.set_random_seed` seeds.
        drop_last: Leave out a last batch that is not full.
        normalize: "unit" for floats on 0-1, "imagenet", or (mean, std) on 0-1.
        options: size, augment, views, each, transform, dtype, columns, fill, keys, balance,
            weights, epoch_size, epoch, rank, world_size, cache and threads.
            `pipeprep.reader.batches.feed.FeedOptions` describes each.
    """

    @for_python
    def __init__(
        self,
        store: Store | Location,
        batch_size: int,
        shuffle: Shuffle = False,
        seed: int | None = None,
        drop_last: bool = False,
        normalize: Normalize = None,
        **options: Unpack[FeedOptions],
    ) -> None:
        super().__init__()
        self._feed = NumpyFeed(store, batch_size, shuffle, seed, drop_last, normalize, **options)
        if not is_one_of_several():
            self._feed.draw_seed(lambda: random.getrandbits(62))
        self.store, self.epoch = self._feed.store, self._feed.first_epoch
        self._length = len(self._feed.order)
        self._places: dict[int, int] = {}  # for each index served in this pass, its batch
        self._skipped = 0  # batches used before a resume in the middle of a pass
        self._driven = False  # whether Keras is making this pass
        self._in_turn = False  # whether each new index gets the next batch
        self._counted = False  # whether Keras has counted the batches since the last was served
        self._is_for_keras = False  # whether Keras has ever counted them
        self._offered: dict[int, Any] = {}  # a batch that `for` has read already
        self._reader = _Reader(self._feed)

    def __len__(self) -> int:
        return self._length

    @property
    def num_batches(self) -> int:
        """Keras reads this, and then calls `on_epoch_end`, when it gives up a pass."""
        self._counted = self._is_for_keras = True
        return len(self)

    def __getitem__(self, index: int) -> Any:
        index = range(self._length)[index]
        if (offered := self._offered.pop(index, None)) is not None:
            return offered
        batch, keys = self._read(index), self._feed.layout.keys
        return for_fit(keys, batch) if keys and self._is_for_keras else batch

    def _read(self, index: int) -> Any:
        next_place = self._skipped + len(self._places)
        place = self._places.setdefault(index, next_place if self._in_turn else index)
        self._counted = False
        later, place = divmod(place, self._length)
        if self._in_turn or (self._driven and self.workers <= 1 and not self.use_multiprocessing):
            return self._reader.read(self.epoch + later, place)
        parts = self._feed.parts(self._reader.pass_of(self.epoch + later).fetched(place))
        # Keras takes any length that its first two batches share for fixed. So the padded lists
        # get an even length in one, and an odd length in the other.
        for name in self._feed.layout.with_items if self._is_for_keras else ():
            pads = np.zeros((parts[name].ndim, 2), int)
            pads[-2, 1] = (parts[name].shape[-2] + index) % 2
            parts[name] = np.pad(parts[name], pads, constant_values=-1)
        return self._feed.arranged(parts)

    def __iter__(self) -> Iterator[Any]:
        return interruptible(self._pass())

    def _pass(self) -> Generator[Any, None, None]:
        epoch = self.epoch
        self._start(epoch + 1)
        with closing(Pass.of_epoch(self._feed, epoch).stream(self._feed.arrays)) as batches:
            for index, batch in enumerate(batches):
                self._offered = {index: batch}  # It goes through a subclass's __getitem__.
                batch, self._offered = self[index], {}
                yield batch

    def on_epoch_begin(self) -> None:
        """Keras calls this at the start of each of its epochs."""
        if not self._driven:
            self._places, self._driven = {}, True
            # Several workers or processes each ask for some of the indices, in no common order.
            alone = self.workers <= 1 and not self.use_multiprocessing and processes() == 1
            self._in_turn = alone and self._feed.order.is_random

    def on_epoch_end(self) -> None:
        """Keras also calls this before the first epoch and, with `steps_per_epoch`, mid-pass."""
        served = len(self._places)
        whole = served >= max(1, self._length // processes())
        if self._counted:
            # Before it trains, Keras looks at a batch or two to learn their shapes.
            trained = self._driven and (whole or served > 1)
            self._start(self.epoch + 1 if trained else self.epoch)
        elif whole:
            self._start(self.epoch + 1)

    def _start(self, epoch: int) -> None:
        self.epoch, self._places = epoch, {}
        self._driven = self._in_turn = self._counted = False
        self._reader.stop()

    def callback(self) -> Any:
        """A callback for `fit` that starts these batches where its first epoch belongs.

            model.fit(batches, epochs=9, initial_epoch=7, callbacks=[batches.callback()])

        That is the epoch that BackupAndRestore has restored, or `initial_epoch`.
        """
        return _Resume(self)

    def _resume(self, epoch: int, steps: int | None) -> None:
        # Keras cuts an epoch short where a pass ends, so each pass begins with an epoch.
        length = max(1, self._length // processes())
        steps = steps or length
        passes, epochs = divmod(epoch, -(-length // steps))
        self._start(passes)
        self._skipped = epochs * steps


class _Resume(keras.callbacks.Callback):  # type: ignore[misc,name-defined]
    def __init__(self, batches: Batches) -> None:
        super().__init__()
        self._batches, self._first = batches, True

    def on_train_begin(self, logs: Any = None) -> None:
        self._first = True

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._first and epoch:
            self._batches._resume(epoch, self.params.get("steps"))
        self._first = False


class _Reader:
    """Gives any batch, and reads ahead on threads for as long as they are asked for in order."""

    def __init__(self, feed: NumpyFeed) -> None:
        self._feed, self._lock = feed, threading.RLock()
        self.pass_of = feed.recent_passes()
        self._ahead: Generator[Any, None, None] | None = None
        self._expected: tuple[int, int] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Reader, (self._feed,)

    def read(self, epoch: int, index: int) -> Any:
        one_pass = self.pass_of(epoch)
        with self._lock:
            in_order = self._expected in (None, (epoch, index)) or index == 0
            if self._expected != (epoch, index):
                self.stop()
            self._expected = None  # A stream that raises has ended.
            if in_order:
                self._ahead = self._ahead or one_pass.stream(self._feed.arrays, index)
                batch = next(self._ahead)
            else:
                batch = self._feed.arrays(one_pass.fetched(index))
            self._expected = epoch, index + 1
            return batch

    def stop(self) -> None:
        with self._lock:
            if self._ahead:
                self._ahead.close()
            self._ahead = self._expected = None
