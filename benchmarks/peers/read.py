"""Images a second from one reader: python read.py READER PATH THREADS [once]

Shuffled uint8 batches of 64.
"""

import json
import sys
from pathlib import Path

from recipes import data_loader, our_adapter
from timing import time_epochs

reader, path, threads = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
BATCH = 64


def ours(adapter, **options):
    return our_adapter(adapter)(path, BATCH, shuffle=True, **options)


def joined():
    import pipeprep

    stores = map(pipeprep.open, (path, path.with_stem(f"{path.stem}_2")))
    return our_adapter("Loader")(pipeprep.concat(stores), BATCH, shuffle=True)


class WholeStore:
    """An epoch of one batch, which a method of a view reads."""

    def __init__(self, method):
        import pipeprep

        self.store, self.method = pipeprep.open(path), method

    def __iter__(self):
        getattr(self.store.subset(slice(None)), self.method)()
        yield self.store, None


def our_dataset():
    from pipeprep.reader.torch import Dataset

    return data_loader(Dataset(path), BATCH, threads)


def ffcv(encoding):
    from with_ffcv import ffcv_loader

    loader = ffcv_loader(path, encoding, BATCH, threads)
    # It compiles its pipeline at the first batch, which is not to count against its first epoch.
    loader.indices, every_row = loader.indices[:BATCH], loader.indices
    loader.traversal_order.indices = loader.indices
    list(loader)
    loader.indices = loader.traversal_order.indices = every_row
    return loader


def tf_data():
    """The usual hand-written pipeline, over pipeprep's shards."""
    import tensorflow as tf

    manifest = json.loads((path / "manifest.json").read_text())
    features = {
        "image": tf.io.FixedLenFeature([], tf.string),
        "target": tf.io.FixedLenFeature([], tf.int64),
    }
    files = list(map(str, path.glob("*.tfrec")))
    records = tf.data.TFRecordDataset(files, num_parallel_reads=tf.data.AUTOTUNE).shuffle(2048)

    def raw_batch(batch):
        examples = tf.io.parse_example(batch, features)
        images = tf.io.decode_raw(examples["image"], tf.uint8)
        return tf.reshape(images, [-1, *manifest["shape"]]), examples["target"]

    def jpeg_sample(record):
        example = tf.io.parse_single_example(record, features)
        return tf.io.decode_jpeg(example["image"], 3), example["target"]

    if manifest["steps"][-1]["encoding"] == "raw":
        return records.batch(BATCH).map(raw_batch, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)
    return records.map(jpeg_sample, tf.data.AUTOTUNE).batch(BATCH).prefetch(tf.data.AUTOTUNE)


READERS = {
    "Loader": lambda: ours("Loader"),
    "Loader-ram": lambda: ours("Loader", cache="ram"),
    "Loader-rank": lambda: ours("Loader", rank=0, world_size=2),
    "Loader-joined": joined,
    "load": lambda: WholeStore("load"),
    "stats": lambda: WholeStore("stats"),
    "Dataset": our_dataset,
    "Batches": lambda: ours("Batches"),
    "tf_dataset": lambda: ours("tf_dataset"),
    "tfrecord_dataset": lambda: ours("tfrecord_dataset"),
    "ffcv-raw": lambda: ffcv("raw"),
    "ffcv-jpeg": lambda: ffcv("jpeg"),
    "tf.data": tf_data,
}
time_epochs(READERS[reader](), once="once" in sys.argv[4:])
