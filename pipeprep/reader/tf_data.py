"""tf.data: over any store through the shared reader, or over TFRecords in TensorFlow ops alone."""

from itertools import count
from typing import Any, Unpack

import numpy as np

from pipeprep.config.option import Location
from pipeprep.model.errors import UsageError, require
from pipeprep.reader.feed import FeedOptions, Normalize, as_store, scaling
from pipeprep.reader.numpy_feed import NumpyFeed, structured
from pipeprep.reader.order import Shuffle
from pipeprep.reader.store import Store
from pipeprep.store.formats.example import IMAGE

_SHUFFLE_BUFFER_BYTES = 1_000_000_000


def tf_dataset(
    store: Store | Location,
    batch_size: int,
    shuffle: Shuffle = False,
    seed: int = 0,
    drop_last: bool = False,
    normalize: Normalize = None,
    **options: Unpack[FeedOptions],
) -> Any:
    """The batches of `Batches` as a tf.data.Dataset of known length. Each pass is an epoch."""
    tf = require("tensorflow", "tensorflow", "tf_dataset")
    feed = NumpyFeed(store, batch_size, shuffle, seed, drop_last, normalize, **options)
    if not len(feed):
        raise UsageError(f"{len(feed.store)} rows make no batch of {batch_size}")
    first = feed.arrays(feed.batch(0, 0))
    leading = batch_size if drop_last else None
    specs = [
        tf.TensorSpec((leading, *part.shape[1:]), part.dtype) for part in tf.nest.flatten(first)
    ]
    structure = tf.nest.map_structure(lambda _: 0, first)
    epochs = count()

    def read(epoch: Any, index: Any) -> Any:
        return tf.nest.flatten(feed.arrays(feed.batch(int(epoch), int(index))))

    def tensors(epoch: Any, index: Any) -> Any:
        parts = tf.numpy_function(
            read, [epoch, index], [spec.dtype for spec in specs], stateful=False
        )
        for part, spec in zip(parts, specs, strict=True):
            part.set_shape(spec.shape)
        return tf.nest.pack_sequence_as(structure, parts)

    def one_pass(_: Any) -> Any:
        epoch = tf.numpy_function(lambda: np.int64(next(epochs)), [], tf.int64)
        return tf.data.Dataset.range(len(feed)).map(lambda index: (epoch, index))

    return (
        tf.data.Dataset.range(1)
        .flat_map(one_pass)
        .apply(tf.data.experimental.assert_cardinality(len(feed)))
        .map(tensors, num_parallel_calls=feed.threads or None)
        .prefetch(2)
    )


def tfrecord_dataset(
    store: Store | Location,
    batch_size: int,
    shuffle: bool = False,
    seed: int = 0,
    drop_last: bool = False,
    normalize: Normalize = None,
    location: str | None = None,
) -> Any:
    """A TFRecord store read by TensorFlow ops alone, with no Python in the graph, as TPUs need.

    `location` is a copy of the store's folder for TensorFlow to read instead, such as a gs:// URL.
    Shuffling mixes the shards through a buffer, so its order is not `tf_dataset`'s.
    """
    tf = require("tensorflow", "tensorflow", "tfrecord_dataset")
    view = as_store(store)
    if not view.stored.format.sharded:
        raise UsageError(f"{view.path.name} is not a TFRecord store; use tf_dataset")
    if not len(view) or (np.diff(np.sort(view.rows) if shuffle else view.rows) <= 0).any():
        raise UsageError("shards are read front to back, so the view must keep the store's order")
    all_rows, all_ids = view.stored.contents.rows, view.stored.contents.labels.ids
    wanted = np.zeros(len(all_rows), bool)
    wanted[view.rows] = True
    numbers, shard_of = np.unique(all_rows["part"][view.rows], return_inverse=True)
    shards = []
    for number in numbers.tolist():
        path = view.stored.parts[number]
        records = tf.data.TFRecordDataset(
            f"{location.rstrip('/')}/{path.name}" if location else str(path)
        )
        inside = all_rows["part"] == number
        if not wanted[inside].all():
            flagged = tf.data.Dataset.zip(
                records, tf.data.Dataset.from_tensor_slices(wanted[inside])
            )
            records = flagged.filter(lambda _, keep: keep).map(lambda record, _: record)
        expected = tf.data.Dataset.from_tensor_slices(all_ids[inside & wanted].astype(object))
        shards.append(tf.data.Dataset.zip(records, expected))
    choices = tf.data.Dataset.from_tensor_slices(shard_of.astype(np.int64))
    if shuffle:
        choices = choices.shuffle(len(view), seed)
    records = tf.data.Dataset.choose_from_datasets(shards, choices)
    if shuffle:
        room = max(1, int(_SHUFFLE_BUFFER_BYTES / all_rows["length"].mean()))
        records = records.shuffle(min(len(view), room), seed + 1)
    dataset = (
        records.apply(tf.data.experimental.assert_cardinality(len(view)))
        .map(_parser(tf, view), num_parallel_calls=tf.data.AUTOTUNE)
        .batch(batch_size, drop_remainder=drop_last)
    )
    factors = scaling(normalize, view)

    def finish(batch: dict[str, Any]) -> Any:
        # TensorFlow opens shards by name, and other folds can have the same names.
        same = tf.reduce_all(batch["image_name"] == batch["expected"])
        tf.debugging.Assert(same, [f"{view.path} has been replaced; open it again"])
        images = batch[IMAGE]
        if factors:
            images = tf.cast(images, tf.float32) * factors[0] + factors[1]
        return structured(images, None, batch.get("target"))

    return dataset.map(finish, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


def _parser(tf: Any, view: Store) -> Any:
    features = dict.fromkeys((IMAGE, "image_name"), tf.io.FixedLenFeature([], tf.string))
    if (targets := view.targets) is not None:
        features["target"] = tf.io.FixedLenFeature(targets.shape[1:], tf.as_dtype(targets.dtype))
    encoding, shape, dtype = view.recipe.encoding, view.image_shape, tf.as_dtype(view.dtype)

    def parse(record: Any, expected: Any) -> Any:
        example = tf.io.parse_single_example(record, features)
        if encoding == "jpeg":
            # The default is a faster, rougher transform than the other readers use.
            image = tf.io.decode_jpeg(example[IMAGE], shape[2], dct_method="INTEGER_ACCURATE")
        elif encoding == "png":
            image = tf.io.decode_png(example[IMAGE], 0 if shape[2] == 2 else shape[2], dtype)
        else:
            image = tf.io.decode_raw(example[IMAGE], dtype)
        return example | {IMAGE: tf.reshape(image, shape), "expected": expected}

    return parse
