"""A container's own library resizes it: python resize_container.py PEER THREADS SOURCE OUT SIZE

Each crops and resizes in parallel, as its documentation shows, and keeps the result on disk, not
synced. Imports are not timed.
"""

import os
import sys
from functools import partial
from glob import glob

import numpy as np
from PIL import Image, ImageOps
from timing import time_call

peer, threads, source, out, size = sys.argv[1:]
threads, size = int(threads), int(size)
os.environ["HF_HUB_OFFLINE"] = "1"


def fitted(image):
    return ImageOps.fit(image.convert("RGB"), (size, size), Image.Resampling.BICUBIC)


def as_raw_row(row):
    return {"pixels": fitted(row["image"]).tobytes()}  # As an Image, it would be saved as a PNG.


def with_datasets(datasets):
    dataset = datasets.Dataset.from_parquet(source, cache_dir=out)
    dataset.map(as_raw_row, num_proc=threads, remove_columns="image")


def with_tf_data(tf):
    def resized(record):
        wanted = {"image": tf.io.FixedLenFeature([], tf.string)}
        image = tf.io.decode_jpeg(tf.io.parse_single_example(record, wanted)["image"], 3)
        side = tf.reduce_min(tf.shape(image)[:2])
        image = tf.image.resize_with_crop_or_pad(image, side, side)
        image = tf.image.resize(image, (size, size), "bicubic", antialias=True)
        return tf.saturate_cast(tf.round(image), tf.uint8)

    records = tf.data.TFRecordDataset(sorted(glob(f"{source}/*")))
    batches = records.map(resized, tf.data.AUTOTUNE).batch(64).prefetch(tf.data.AUTOTUNE)
    write(batches.as_numpy_iterator())


def as_array(sample):
    return np.asarray(fitted(sample["jpg"]))


def with_webdataset(wds):
    shards = wds.WebDataset(sorted(glob(f"{source}/*")), shardshuffle=False, empty_check=False)
    loader = wds.WebLoader(shards.decode("pil").map(as_array), batch_size=64, num_workers=threads)
    write(batch.numpy() for batch in loader)


def write(batches):
    with open(f"{out}/rows", "wb") as file:
        file.writelines(batches)


if __name__ == "__main__":
    library, job = {
        "datasets.map": ("datasets", with_datasets),
        "tf.data": ("tensorflow", with_tf_data),
        "WebLoader": ("webdataset", with_webdataset),
    }[peer]
    time_call(partial(job, __import__(library)))
