"""Images a second from one reader: python read.py READER PATH THREADS

Shuffled uint8 batches of 64. Prints the first epoch's rate and the best of the later ones.
"""

import json
import sys
import time
from pathlib import Path

reader, path, threads = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
BATCH = 64


def pipeprep_loader(cache=None):
    from pipeprep.reader.torch import Loader

    return Loader(path, BATCH, shuffle=True, cache=cache)


def pipeprep_keras(adapter):
    from pipeprep.reader import keras

    return getattr(keras, adapter)(path, BATCH, shuffle=True)


def pipeprep_dataset():
    from torch.utils.data import DataLoader

    from pipeprep.reader.torch import Dataset

    return DataLoader(
        Dataset(path), BATCH, shuffle=True, num_workers=threads, persistent_workers=True
    )


def ffcv(mode):
    """`path` is an NPY store of the same pixels, which FFCV's own writer converts."""
    import numpy as np
    from ffcv.fields import IntField, RGBImageField
    from ffcv.fields.decoders import IntDecoder, SimpleRGBImageDecoder
    from ffcv.loader import Loader, OrderOption
    from ffcv.transforms import ToTensor, ToTorchImage
    from ffcv.writer import DatasetWriter

    beton = path.with_suffix(f".{mode}.beton")
    if not beton.exists():
        fields = {"image": RGBImageField(mode, jpeg_quality=95), "label": IntField()}
        samples = [(np.asarray(image), 0) for image in np.load(path, mmap_mode="r")]
        DatasetWriter(str(beton), fields, num_workers=threads).from_indexed_dataset(samples)
    pipelines = {
        "image": [SimpleRGBImageDecoder(), ToTensor(), ToTorchImage()],
        "label": [IntDecoder(), ToTensor()],
    }
    return Loader(
        str(beton), BATCH, threads, order=OrderOption.RANDOM, drop_last=False, pipelines=pipelines
    )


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


batches = {
    "Loader": pipeprep_loader,
    "Loader-ram": lambda: pipeprep_loader("ram"),
    "Dataset": pipeprep_dataset,
    "Batches": lambda: pipeprep_keras("Batches"),
    "tf_dataset": lambda: pipeprep_keras("tf_dataset"),
    "tfrecord_dataset": lambda: pipeprep_keras("tfrecord_dataset"),
    "ffcv-raw": lambda: ffcv("raw"),
    "ffcv-jpeg": lambda: ffcv("jpg"),
    "tf.data": tf_data,
}[reader]()
rates, timed = [], 0
# An epoch of small images takes milliseconds, so two of them would measure mostly chance.
while len(rates) < 3 or timed < 2:
    started = time.perf_counter()
    count = sum(len(images) for images, _ in batches)
    took = time.perf_counter() - started
    timed += took if rates else 0
    rates.append(count / took)
print(json.dumps({"first": rates[0], "best": max(rates[1:])}))
