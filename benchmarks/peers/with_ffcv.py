"""FFCV's loader over the same pixels as a store's."""

import numpy as np
from ffcv.fields import IntField, RGBImageField
from ffcv.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder, SimpleRGBImageDecoder
from ffcv.loader import Loader, OrderOption
from ffcv.transforms import RandomHorizontalFlip, ToTensor, ToTorchImage
from ffcv.writer import DatasetWriter


def write_beton(path, images, labels, encoding, threads):
    mode = {"raw": "raw", "jpeg": "jpg"}[encoding]
    fields = {"image": RGBImageField(mode, jpeg_quality=95), "label": IntField()}
    samples = [(np.asarray(image), label) for image, label in zip(images, labels, strict=True)]
    DatasetWriter(str(path), fields, num_workers=threads).from_indexed_dataset(samples)


def crop_and_flip(size, area):
    return [RandomResizedCropRGBImageDecoder((size, size), scale=area), RandomHorizontalFlip()]


def ffcv_loader(store, encoding, batch_size, threads, steps=None):
    """`store` is an NPY store, which FFCV's own writer converts. By default it only decodes."""
    beton = store.with_suffix(f".{encoding}.beton")
    if not beton.exists():
        images = np.load(store, mmap_mode="r")
        write_beton(beton, images, [0] * len(images), encoding, threads)
    pipelines = {
        "image": [*(steps or [SimpleRGBImageDecoder()]), ToTensor(), ToTorchImage()],
        "label": [IntDecoder(), ToTensor()],
    }
    order = OrderOption.RANDOM
    return Loader(
        str(beton), batch_size, threads, order=order, drop_last=False, pipelines=pipelines
    )
