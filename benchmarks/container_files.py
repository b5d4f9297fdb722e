"""A folder of photos as each kind of container, written by that kind's own library.

Each is made once, in a process of its own, which keeps the libraries out of the measured memory.
"""

import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path

_ROW_GROUP = 100  # rows, as the Hugging Face Hub has for images
_SHARD = 250  # rows, so that the workers of a peer have a shard each


def _photos(folder: Path, count: int):
    """Each with its key and label. Bytes after its end make it unlike its copies, for Parquet."""
    for row, path in enumerate(islice(cycle(sorted(folder.iterdir())), count)):
        yield f"{row:07}", path.read_bytes() + row.to_bytes(4), row % 5


def _batches(rows, size: int):
    while batch := list(islice(rows, size)):
        yield batch


def parquet(folder: Path, count: int, path: Path) -> None:
    import datasets
    import pyarrow as pa
    import pyarrow.parquet as pq

    labels = datasets.ClassLabel(names=list("abcde"))
    schema = datasets.Features({"image": datasets.Image(), "label": labels}).arrow_schema
    with pq.ParquetWriter(path, schema) as writer:
        for batch in _batches(_photos(folder, count), _ROW_GROUP):
            rows = [
                {"image": {"bytes": data, "path": f"{k}.jpg"}, "label": n} for k, data, n in batch
            ]
            writer.write_table(pa.Table.from_pylist(rows, schema))


def hdf5(folder: Path, count: int, path: Path) -> None:
    import h5py
    import numpy as np

    with h5py.File(path, "w") as file:
        for key, data, _ in _photos(folder, count):
            file[key] = np.void(data)


def tfrecords(folder: Path, count: int, path: Path) -> None:
    import tensorflow as tf

    path.mkdir()
    for number, batch in enumerate(_batches(_photos(folder, count), _SHARD)):
        with tf.io.TFRecordWriter(str(path / f"{number:03}.tfrec")) as writer:
            for key, data, label in batch:
                example = tf.train.Example()
                example.features.feature["image"].bytes_list.value.append(data)
                example.features.feature["image_name"].bytes_list.value.append(key.encode())
                example.features.feature["target"].int64_list.value.append(label)
                writer.write(example.SerializeToString())


def shards(folder: Path, count: int, path: Path) -> None:
    import webdataset

    path.mkdir()
    with webdataset.ShardWriter(str(path / "%03d.tar"), _SHARD, verbose=0) as writer:
        for key, data, label in _photos(folder, count):
            writer.write({"__key__": key, "jpg": data, "cls": label})


KINDS = {
    "Parquet": (parquet, ".parquet"),
    "HDF5": (hdf5, ".h5"),
    "TFRecords": (tfrecords, "_records"),
    "WebDataset": (shards, "_shards"),
}


def container(kind: str, folder: Path, count: int) -> Path:
    """So many of the folder's photos, repeated if need be."""
    write, ending = KINDS[kind]
    path = folder.with_name(f"{folder.name}_as_{count}{ending}")
    if not path.exists():
        staged = path.with_name(f"partial_{path.name}")
        shutil.rmtree(staged, ignore_errors=True)
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write, folder, count, staged).result()
        os.rename(staged, path)
    return path
