"""Containers as their own libraries write them. Each writer gives the source to pack."""

import os
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from tests.drawing import encoded, photo, put

os.environ["HF_HUB_OFFLINE"] = os.environ["HF_DATASETS_DISABLE_PROGRESS_BARS"] = "1"
CLASSES = ["zebra", "ant", "moth"]  # not in the order of their names


def png(image):
    return encoded(Image.fromarray(np.asarray(image)), "PNG")


def drawn(count=12, first=0):
    """Pixels by id. The ids are row numbers, which every container can give."""
    return {str(n): np.asarray(photo(40, 32, seed=first + n)) for n in range(count)}


def mask_of(pixels):
    return (pixels[..., 0] // 90).astype(np.uint8)


def label_of(name):
    return int(name) % 3


def folder(images, path="folder"):
    for name, pixels in images.items():
        put(f"{path}/{name}.png", png(pixels))
    return path


def labels(images, path="labels.csv"):
    return put(path, "id,label\n" + "".join(f"{n},{label_of(n)}\n" for n in reversed(images)))


def dataset(images, masks=False, **columns):
    import datasets

    cells = {"image": [{"bytes": png(one), "path": None} for one in images.values()]}
    if masks:
        cells["outline"] = [{"bytes": png(mask_of(one)), "path": None} for one in images.values()]
    features = dict.fromkeys(cells, datasets.Image()) | {
        "label": datasets.ClassLabel(names=CLASSES)
    }
    cells |= {"label": list(map(label_of, images))} | columns
    made = datasets.Dataset.from_dict(cells)
    return made.cast(datasets.Features(made.features | features))


def parquet(images, masks=False, path="data.parquet", **columns):
    dataset(images, masks, **columns).to_parquet(path, batch_size=5)
    return path


def halves(images):
    items = list(images.items())
    return enumerate([dict(items[:7]), dict(items[7:])])


def parquet_folder(images, masks=False):
    for number, half in halves(images):
        parquet(half, masks, str(put(f"data/train-0000{number}-of-00002.parquet", b"")))
    put("data/README.md", "# A data set")
    return "data"


def hdf5_keys(images, masks=False):
    with h5py.File("data.hdf5", "w") as file:
        for name, pixels in images.items():
            file[f"image/{name}" if masks else name] = np.void(png(pixels))
            if masks:
                file[f"outline/{name}"] = np.frombuffer(png(mask_of(pixels)), np.uint8)
    return "data.hdf5"


def hdf5_array(images, masks=False, **layout):
    with h5py.File("data.h5", "w") as file:
        file.create_dataset("image", data=np.stack([*images.values()]), **layout)
        if masks:
            file.create_dataset("outline", data=[*map(mask_of, images.values())], **layout)
    return "data.h5"


def hdf5_chunks(images, masks=False):
    return hdf5_array(images, masks, chunks=True, compression="gzip")


def npy(images, masks=False):
    np.save("data.npy", np.stack([*images.values()]))
    if masks:
        np.save("outline.npy", np.stack([*map(mask_of, images.values())]))
    return "data.npy"


def example(**features):
    import tensorflow as tf

    message = tf.train.Example()
    for name, value in features.items():
        values = value if isinstance(value, list) else [value]
        kind = {bytes: "bytes", float: "float", int: "int64"}[type(values[0]) if values else int]
        getattr(message.features.feature[name], f"{kind}_list").value.extend(values)
    return message.SerializeToString()


def write_records(path, examples, compression=""):
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(put(path, b"")), compression) as writer:
        for one in examples:
            writer.write(one)
    return path


def tfrecords(images, masks=False, compression=""):
    def of(name, pixels):
        others = {"outline": png(mask_of(pixels))} if masks else {}
        return example(image=png(pixels), image_name=name.encode(), target=label_of(name), **others)

    for number, half in halves(images):
        write_records(
            f"records/ld{number:02}-{len(half)}.tfrec", map(of, half, half.values()), compression
        )
    return "records"


def gzip_records(images, masks=False):
    return tfrecords(images, masks, "GZIP")


def write_shard(path, samples):
    import webdataset

    with webdataset.TarWriter(str(put(path, b""))) as writer:
        for sample in samples:
            writer.write(sample)
    return path


def _samples(images, masks):
    for name, pixels in images.items():
        others = {"outline.png": png(mask_of(pixels))} if masks else {}
        yield {"__key__": name, "png": png(pixels), "cls": label_of(name), **others}


def shards(images, masks=False):
    for number, half in halves(images):
        write_shard(f"shards/{number:06}.tar", _samples(half, masks))
    return "shards"


def gzip_shard(images, masks=False):
    return write_shard("shard.tar.gz", _samples(images, masks))


def mapping(images, masks=False):
    if masks:
        return {name: {"image": png(one), "outline": mask_of(one)} for name, one in images.items()}
    return {name: png(pixels) for name, pixels in images.items()}


def pictures(images, masks=False):
    made = [Image.fromarray(one) for one in images.values()]
    if masks:
        return [
            {"image": one, "outline": Image.fromarray(mask_of(np.asarray(one)))} for one in made
        ]
    return made


FILES = [
    parquet,
    parquet_folder,
    hdf5_keys,
    hdf5_array,
    hdf5_chunks,
    npy,
    tfrecords,
    gzip_records,
    shards,
    gzip_shard,
]
WRITERS = [*FILES, mapping, pictures, dataset]
WITH_LABELS = [parquet, parquet_folder, tfrecords, gzip_records, shards, gzip_shard, dataset]


def masks_option(writer):
    return {npy: "outline.npy", shards: "outline.png", gzip_shard: "outline.png"}.get(
        writer, "outline"
    )


def remove(source):
    if isinstance(source, str) and Path(source).is_dir():
        for file in Path(source).iterdir():
            file.unlink()
