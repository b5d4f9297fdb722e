"""tf.data: over any store through the shared reader, or over TFRecords in TensorFlow ops alone."""

import os
from functools import partial
from itertools import count
from typing import Any, Unpack

import numpy as np

from pipeprep.config.for_python import for_python
from pipeprep.config.option import Location
from pipeprep.model.arrays import Array
from pipeprep.model.errors import UsageError, require
from pipeprep.model.schema import IMAGE
from pipeprep.reader.batches.arguments import check_flag, check_size, check_whole
from pipeprep.reader.batches.feed import FeedOptions, as_store
from pipeprep.reader.batches.layout import FEATURES, ROW, BatchLayout, Keys, Parts
from pipeprep.reader.batches.order import SEED_OF_RANKS, Shuffle
from pipeprep.reader.batches.scaling import Normalize, Scaling
from pipeprep.reader.changes.field_stages import ITEM_PADDING
from pipeprep.reader.tf.named_pair import for_fit
from pipeprep.reader.tf.numpy_feed import WHOLE_DTYPE, NumpyFeed, for_keras, is_one_of_several
from pipeprep.reader.tf.records import parser
from pipeprep.reader.views.store import Store
from pipeprep.store.formats.contract import Stored

_SHUFFLE_BUFFER_BYTES = 1_000_000_000
_MOST_OPEN_SHARDS = 64
_SEEDS = 2**31 - 1


def _drawn_seed(tf: Any) -> int:
    if is_one_of_several():
        return SEED_OF_RANKS
    with tf.init_scope():
        return int(tf.random.uniform((), maxval=_SEEDS, dtype=tf.int64))


def _shared_out(tf: Any, dataset: Any, is_one_share: bool = False) -> Any:
    """Have tf.distribute deal out batches. It would deal out files, which differ in length."""
    options, policy = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policy.OFF if is_one_share else policy.DATA
    return dataset.with_options(options)


def _arranged(tf: Any, layout: BatchLayout, parts: Parts) -> Any:
    return for_keras(layout, parts, lambda values: tf.cast(values, WHOLE_DTYPE))


@for_python
def tf_dataset(
    store: Store | Location,
    batch_size: int,
    shuffle: Shuffle = False,
    seed: int | None = None,
    drop_last: bool = False,
    normalize: Normalize = None,
    **options: Unpack[FeedOptions],
) -> Any:
    """The batches of `Batches` as a tf.data.Dataset of known length. Each pass is an epoch.

        model.fit(tf_dataset(store, 64, shuffle=True, augment=True, normalize="unit"), epochs=2)

    Arguments:
        store: A store, a view, or the path of a store.
        batch_size: The number of rows in a batch.
        shuffle: True, or "blocks" for a store on a spinning disk.
        seed: Decides the order and the augmentation.
            Without it, one is drawn from TensorFlow's generator.
        drop_last: Leave out a last batch that is not full.
        normalize: "unit" for floats on 0-1, "imagenet", or (mean, std) on 0-1.
        options: size, augment, views, each, transform, dtype, columns, fill, keys, balance,
            weights, epoch_size, epoch, rank, world_size, cache and threads.
            `pipeprep.reader.batches.feed.FeedOptions` describes each.
    """
    tf = require("tensorflow", "tensorflow", "tf_dataset")
    feed = NumpyFeed(store, batch_size, shuffle, seed, drop_last, normalize, **options)
    feed.draw_seed(lambda: _drawn_seed(tf))
    length = len(feed.order)
    if not length:
        raise UsageError(f"{len(feed.store)} rows make no batch of {batch_size}")
    pass_of = feed.recent_passes()
    layout, epochs = feed.layout, count(feed.first_epoch)

    def spec_of(name: str, part: Any) -> Any:
        shape = [batch_size if drop_last else None, *part.shape[1:]]
        if name in layout.with_items:
            shape[-2] = None  # Each batch is padded to its own longest.
        return tf.TensorSpec(shape, part.dtype)

    structure = {
        name: tf.nest.map_structure(partial(spec_of, name), part)
        for name, part in feed.parts(pass_of(feed.first_epoch).fetched(0)).items()
    }
    specs = tf.nest.flatten(structure)

    def read(epoch: Any, index: Any) -> Any:
        return tf.nest.flatten(feed.parts(pass_of(int(epoch)).fetched_in_order(int(index))))

    def tensors(epoch: Any, index: Any) -> Any:
        parts = tf.numpy_function(
            read, [epoch, index], [spec.dtype for spec in specs], stateful=False
        )
        for part, spec in zip(parts, specs, strict=True):
            part.set_shape(spec.shape)
        batch = _arranged(tf, layout, tf.nest.pack_sequence_as(structure, parts))
        # A dataset cannot tell who reads it. But only a model of several inputs needs names.
        return for_fit(layout.keys, batch) if FEATURES in layout.keys else batch

    def one_pass(_: Any) -> Any:
        epoch = tf.numpy_function(lambda: np.int64(next(epochs)), [], tf.int64)
        return tf.data.Dataset.range(length).map(lambda index: (epoch, index))

    dataset = (
        tf.data.Dataset.range(1)
        .flat_map(one_pass)
        .apply(tf.data.experimental.assert_cardinality(length))
        .map(tensors, num_parallel_calls=feed.threads or None)
        .prefetch(2)
    )
    return _shared_out(tf, dataset, is_one_share=feed.order.world_size > 1)


@for_python
def tfrecord_dataset(
    store: Store | Location,
    batch_size: int,
    shuffle: bool = False,
    seed: int | None = None,
    drop_last: bool = False,
    normalize: Normalize = None,
    location: str | None = None,
    epoch: int = 0,
    size: int | tuple[int, int] | None = None,
    keys: Keys = None,
) -> Any:
    """A TFRecord store read by TensorFlow ops alone, with no Python in the graph, as TPUs need.

        model.fit(tfrecord_dataset("train.tfrec", 64, shuffle=True, normalize="unit"), epochs=2)

    Arguments:
        store: A TFRecord store, its path, or a view of it. Unshuffled, a view must keep its order.
        batch_size: The number of rows in a batch.
        shuffle: Mix the shards through a buffer. The order is not `tf_dataset`'s.
        seed: Decides the order. Without it, one is drawn from TensorFlow's generator.
        drop_last: Leave out a last batch that is not full.
        normalize: "unit" for floats on 0-1, "imagenet", or (mean, std) on 0-1.
        location: A copy of the store's folder for TensorFlow to read instead, such as a gs:// URL.
        epoch: Gives a resumed run new orders, though not those of an unbroken run.
        size: A centre crop, as a number or (height, width).
        keys: Give dicts, with your names for "image", "target" and the other fields.
    """
    tf = require("tensorflow", "tensorflow", "tfrecord_dataset")
    view = as_store(store)
    batch_size, epoch = check_whole("batch_size", batch_size, 1), check_whole("epoch", epoch, 0)
    shuffle, drop_last = check_flag("shuffle", shuffle), check_flag("drop_last", drop_last)
    if seed is None:
        seed = _drawn_seed(tf) if shuffle else 0
    seed = check_whole("seed", seed, 0) + epoch * 1_000_003
    size = check_size(size, view.pixels.field.size)
    layout = BatchLayout(view, keys)
    if ROW in layout.keys:
        raise UsageError('tfrecord_dataset has no "row" for keys to name; use tf_dataset')
    factors = Scaling.of(normalize, view.pixels.field, transformed=False).before
    if len(view.all_stored) > 1 or view.relabelled or view.pixels.field.name != IMAGE:
        raise UsageError(
            "tfrecord_dataset reads the images and targets that one store's records hold, so it "
            "cannot serve a concatenation, with_targets, stacks or another field; use tf_dataset"
        )
    if not view.stored.format.sharded:
        raise UsageError(f"{view.path.name} is not a TFRecord store; use tf_dataset")
    rows = np.empty(len(view), np.int64)  # A concatenation numbers its rows in a way of its own.
    for _, places, numbers in view.pixels.origins(view.rows):
        rows[places] = numbers
    if not len(rows) or (np.diff(np.sort(rows) if shuffle else rows) <= 0).any():
        raise UsageError("shards are read front to back, so the view must keep the store's order")
    folder = view.path if location is None else location
    records = _records(tf, view.stored, rows, os.path.expanduser(folder), seed if shuffle else None)
    if shuffle:
        room = max(1, int(_SHUFFLE_BUFFER_BYTES / view.stored.contents.rows["length"].mean()))
        records = records.shuffle(min(len(view), room), seed + 1)
    records = records.apply(tf.data.experimental.assert_cardinality(len(view)))
    samples = records.map(parser(tf, view, size, layout), num_parallel_calls=tf.data.AUTOTUNE)
    if layout.with_items:
        pads = {
            name: tf.cast(ITEM_PADDING, spec.dtype) if name in layout.with_items else None
            for name, spec in samples.element_spec.items()
        }
        dataset = samples.padded_batch(batch_size, None, pads, drop_last)
    else:
        dataset = samples.batch(batch_size, drop_last)

    def finish(batch: dict[str, Any]) -> Any:
        # TensorFlow opens shards by name, and other folds can have the same names.
        same = tf.reduce_all(batch["image_name"] == batch["expected"])
        tf.debugging.Assert(same, [f"{view.path} has been replaced; open it again"])
        images = batch[IMAGE]
        if factors:
            images = tf.cast(images, tf.float32) * factors.scale + factors.shift
        return _arranged(tf, layout, batch | {IMAGE: images})

    dataset = dataset.map(finish, num_parallel_calls=tf.data.AUTOTUNE)
    return _shared_out(tf, dataset.prefetch(tf.data.AUTOTUNE))


def _records(tf: Any, stored: Stored, rows: Array, folder: str, seed: int | None) -> Any:
    """(record, expected id) for each of these rows: in order, or with a seed, mixed by shard."""
    contents, datasets = stored.contents, tf.data.Dataset
    parts = contents.rows["part"].astype(np.int64)
    # The other rows are read too, and are known by having no id.
    ids = np.full(len(parts), b"", object)
    ids[rows] = contents.labels.ids[rows]
    by_shard = np.argsort(parts, kind="stable")
    edges = tf.constant(np.searchsorted(parts[by_shard], np.arange(len(stored.parts) + 1)))
    paths = tf.constant([f"{folder.rstrip('/')}/{path.name}" for path in stored.parts])
    expected = tf.constant(ids[by_shard])

    def read(shard: Any) -> Any:
        names = datasets.from_tensor_slices(expected[edges[shard] : edges[shard + 1]])
        return datasets.zip(tf.data.TFRecordDataset(paths[shard]), names)

    shards = np.unique(parts[rows])
    if seed is None:
        lanes, lane_of_row = _lanes(parts[np.isin(parts, shards)])
        records = datasets.choose_from_datasets(
            [datasets.from_tensor_slices(lane).flat_map(read) for lane in lanes],
            datasets.from_tensor_slices(lane_of_row),
        )
    else:
        mixed = datasets.from_tensor_slices(shards).shuffle(len(shards), seed)
        records = mixed.interleave(read, min(len(shards), _MOST_OPEN_SHARDS))
    if np.isin(parts, shards).sum() > len(rows):
        records = records.filter(lambda _, name: name != b"")
    return records


def _lanes(shard_of_row: Array) -> tuple[list[Array], Array]:
    """Lists of shards that can be read one after another, and the list that has each row.

    The rows of several folds alternate, so a few shards must be open at once, but not all.
    """
    shards, firsts, place = np.unique(shard_of_row, return_index=True, return_inverse=True)
    lasts = len(place) - 1 - np.unique(place[::-1], return_index=True)[1]
    in_turn = np.argsort(firsts)
    lane_of, busy_until = np.zeros(len(shards), np.int64), np.full(len(shards), -1)
    for shard in in_turn:
        lane_of[shard] = np.argmax(busy_until < firsts[shard])
        busy_until[lane_of[shard]] = lasts[shard]
    lanes = [shards[in_turn[lane_of[in_turn] == lane]] for lane in range(lane_of.max() + 1)]
    return lanes, lane_of[place]
